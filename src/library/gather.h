#pragma once

#include "ir/type.h"
#include "support/cpu.h"

namespace hotforge::library {

/// Some rows or columns of a product's operand, over a part of its depth. Element k of line i is at
/// line_offsets[i] + depth_offsets[k].
struct Lines {
  const std::byte* data;
  ir::DType dtype;
  const int64_t* line_offsets;
  int64_t count;
  const int64_t* depth_offsets;
  int64_t depth;
};

/// Makes each line contiguous, `stride` bytes after the one before.
void gather_lines(const Lines& lines, std::byte* to, int64_t stride, Isa isa);

/// The bytes of one panel of ir::Op::Pack.
int64_t panel_bytes(ir::DType dtype, int64_t depth, int64_t panel);
/// Writes the lines as such panels. Of a plain type, the columns past them stay unwritten.
void pack_panels(const Lines& lines, std::byte* to, int64_t panel, Isa isa);

}  // namespace hotforge::library
