#pragma once

#include <algorithm>
#include <cstring>

#include "ir/packing.h"
#include "library/lanes.h"
#include "library/lookahead.h"

/// The inner loops of products whose right operand is packed in words; see ir/packing.h.
namespace hotforge::library {

using ir::kNarrowPanel;

/// Rows of the left operand are filled with zeros to a multiple of this, and blocks of the depth start at one.
constexpr int64_t kDepthMultiple = 64;
/// A multiplier may read this many rows at a time, and there is memory for them.
constexpr int64_t kRowMultiple = 32;
/// After each row, for a multiplier's own use. It also keeps rows out of each other's cache sets.
constexpr int64_t kRowMargin = 64;
constexpr int64_t kPrefetchWords = kStreamAhead / 4;

/// weight = (code - zero) * scale. Both arrays are [panel, block of the depth, column].
struct Scales {
  const float* scales = nullptr;
  const float* zeros = nullptr;
  bool one_zero = false;  ///< Then `zeros` has just that.
  int64_t blocks = 0;
  int64_t block = 0;
  int64_t first = 0;  ///< Where in the whole depth this block of the product starts.

  int64_t position(int64_t column, int64_t number) const {
    return (column / kNarrowPanel * blocks + number) * kNarrowPanel + column % kNarrowPanel;
  }
};

/// c = a b, or c += a b, on one thread.
struct NarrowBlock {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const std::byte* a;  ///< In the form that the multiplier asks for.
  int64_t a_stride;    ///< In bytes.
  const uint32_t* b;
  int64_t panel_stride;
  void* c;  ///< Of f32 or i32.
  int64_t c_stride;
  bool adds;
  int64_t chain;  ///< The depth of one chain of FMAs.
  Scales scales;
  std::byte* scratch;  ///< kScratchBytes of it.
  /// The next block, as large, if it should be fetched meanwhile.
  const uint32_t* next_b = nullptr;
  /// Only for a multiplier that `reads_in_place`: where each row starts, and where each run of it does from there.
  const int64_t* row_offsets = nullptr;
  const int64_t* depth_offsets = nullptr;
  int64_t run = 0;  ///< Whole words.

  static constexpr int64_t kMostRows = 192;
  static constexpr int64_t kMostColumns = 512;
  static constexpr int64_t kLongestRowBytes = 64 << 10;
  static constexpr int64_t kScratchBytes = 128 << 10;

  const uint32_t* words(int64_t column) const {
    return b + column / kNarrowPanel * panel_stride + column % kNarrowPanel;
  }
  /// For a tile of this many rows and columns, which takes one word of each column in a step.
  HOTFORGE_INLINE Lookahead lookahead(int64_t row, int64_t tile_rows, int64_t column, int64_t tile_columns) const {
    if (next_b == nullptr) return {b, 0, 0, 0, 0, 0};
    const int64_t steps = panel_stride / kNarrowPanel;
    return {next_b + column * steps, 4 * tile_columns, steps, rows, row, tile_rows};
  }
  template <class T>
  const T* row(int64_t number) const {
    return reinterpret_cast<const T*>(a + number * a_stride);
  }
  /// For a multiplier that `reads_in_place`: where the row is now, whether it was gathered or not.
  const std::byte* start_of_row(int64_t number) const {
    return run > 0 ? a + row_offsets[number] : row<std::byte>(number);
  }
  template <class T>
  T* result(int64_t row, int64_t column) const {
    return static_cast<T*>(c) + row * c_stride + column;
  }
};

struct Multiplier {
  void (*multiply)(const NarrowBlock&) = nullptr;
  /// Turns a row into the form that `multiply` reads. Null if that is the row as it is.
  void (*prepare)(const std::byte* given, std::byte* row, int64_t depth) = nullptr;
  int64_t prepared_bytes = 0;  ///< Of an element then.
  bool reads_in_place = false;
};

/// The best one for each number of rows. All give the same bits.
struct Multipliers {
  Multiplier few;
  Multiplier many = few;
  int64_t fewest_of_many = 0;
  /// Faster than `many` where a sample of a panel's weights says so.
  Multiplier by_small_weights;
  bool (*has_small_weights)(const uint32_t* panel, int64_t words) = nullptr;
};

Multipliers byte_multipliers(ir::DType lhs, ir::DType rhs, Isa isa);
Multipliers bf16_multipliers(Isa isa);
/// Floats by weights that widen to f32. With `code_bits`, those are unsigned codes with Scales.
Multipliers widening_multipliers(ir::DType lhs, ir::DType rhs, int64_t code_bits, Isa isa);
/// f32 by codes of 4 bits, where each kRoundedRun of a row may first be rounded to 8-bit multiples of its own scale.
Multipliers nibble_multipliers(Isa isa);

/// Whether both give the same bits on a fixed set of blocks. Code for instructions that few machines have is used only
/// once it has passed this on the machine at hand. The left operand is U8 for any bytes, BF16, or F32 for nibbles.
bool agree(const Multiplier& candidate, const Multiplier& portable, ir::DType lhs);

/// Keeps the compiler from holding what was stored in registers, which a tile has none to spare of.
HOTFORGE_INLINE void forget_memory() { asm volatile("" : : : "memory"); }

/// Calls `visit(i, c, count)` for each vector of a tile's results, row by row. `count` of its lanes are in the block.
template <int kRows, int kVectors, int kLanes, class T = float, class Visit>
HOTFORGE_INLINE void for_each_result(const NarrowBlock& block, int64_t row, int64_t column, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t first = column + int64_t{i % kVectors} * kLanes;
    visit(i, block.result<T>(row + i / kVectors, first), (i + 1) % kVectors != 0 ? kLanes : block.columns - first);
  }
}

/// Calls `tile.run<rows, vectors>(block, row, column)` all over a block. A few rows of `a` stay in the first-level
/// cache while `b` passes by. Only a tile's last vector may be partly outside the block.
template <class Tile>
class TileWalk {
 public:
  HOTFORGE_INLINE static void run(const Tile& tile, const NarrowBlock& block) {
    rows_from<Tile::kRows>(tile, block, 0);
  }

 private:
  template <int kRows>
  HOTFORGE_INLINE static void rows_from(const Tile& tile, const NarrowBlock& block, int64_t row) {
    for (; row + kRows <= block.rows; row += kRows) columns_from<kRows, Tile::vectors(kRows)>(tile, block, row, 0);
    if constexpr (kRows > 1) rows_from<kRows / 2>(tile, block, row);
  }

  template <int kRows, int kVectors>
  HOTFORGE_INLINE static void columns_from(const Tile& tile, const NarrowBlock& block, int64_t row, int64_t column) {
    for (; column + int64_t{kVectors - 1} * Tile::kLanes < block.columns; column += int64_t{kVectors} * Tile::kLanes)
      tile.template run<kRows, kVectors>(block, row, column);
    if constexpr (kVectors > 1) columns_from<kRows, kVectors / 2>(tile, block, row, column);
  }
};

}  // namespace hotforge::library
