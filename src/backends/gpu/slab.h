#pragma once

#include "backends/gpu/dialect.h"
#include "backends/gpu/function.h"

namespace hotforge::gpu {

/// A part of a product's operand in shared memory: `width` rows or columns, by `depth`. It keeps the order that the
/// operand has in memory, so that a thread copies up to 16 bytes at a time.
struct Slab {
  /// `alignment` is that of the operand's buffer.
  Slab(const kernel::TiledProduct::Operand& x, int64_t alignment, int64_t tile_width, int64_t tile_depth)
      : Slab(x, alignment, tile_width, tile_depth, runs_along_depth(x)) {}
  Slab(kernel::TiledProduct::Operand x, int64_t alignment, int64_t tile_width, int64_t tile_depth, bool by_depth);

  static bool runs_along_depth(const kernel::TiledProduct::Operand& x);

  int64_t element_bytes() const { return ir::byte_size(operand.dtype); }
  int64_t bytes() const { return (along_depth ? width : depth) * pitch; }

  /// The address of an element, given expressions for the slab's own and for a position in it.
  std::string address(std::string_view slab, std::string_view free, std::string_view deep) const;

  /// The whole block copies from the buffer `from`, for the `batch` in scope. What is past the operand's end becomes 0.
  void write_copy(Writer& out, const Target& target, std::string_view to, std::string_view from,
                  std::string_view first_free, std::string_view first_depth) const;

  kernel::TiledProduct::Operand operand;
  int64_t width;
  int64_t depth;
  bool along_depth;  ///< Whether its lines run along the depth.
  int64_t pitch;     ///< Bytes from one line to the next.
  int64_t chunk;     ///< The elements of one copy.
};

/// Closes the group of the copies that were written since the last one.
void write_close_copies(Writer& out, const Target& target);
/// After this the whole block sees all groups but the latest `pending`.
void write_await_copies(Writer& out, const Target& target, int64_t pending);

}  // namespace hotforge::gpu
