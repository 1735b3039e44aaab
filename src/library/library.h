#pragma once

#include <memory>

#include "ir/view.h"
#include "kernel/routine.h"
#include "support/cpu.h"

/// Precompiled routines. Each takes its inputs and then its outputs, and gives the same bits for every ISA and thread
/// count. Arrays are row-major unless strides are given.
namespace hotforge::library {

using RoutinePointer = std::unique_ptr<kernel::Routine>;

/// out[batch, row, column] = sum over depth of lhs[batch, row, depth] * rhs[batch, depth, column], in f32 or f64.
struct Product {
  ir::DType dtype;
  int64_t lhs_offset;
  ir::Axes lhs_batch;
  ir::Axes rows;
  ir::Axes depth;
  int64_t rhs_offset;
  ir::Axes rhs_batch;
  int64_t columns = 0;
  /// The right operand is packed in panels this wide; or, if 0, has contiguous rows this far apart.
  int64_t panel = 0;
  int64_t rhs_depth_stride = 0;
};
RoutinePointer make_product(const Product& product, Isa isa, int threads);
/// Whether the routine's range runs over batch and rows, rather than over batch and columns.
bool splits_rows(const Product& product, int threads);

struct Packing {
  ir::DType dtype;
  int64_t offset;
  ir::Axes batch;
  ir::Axes depth;
  ir::Axes columns;
  int64_t panel;
};
RoutinePointer make_pack(const Packing& packing, Isa isa);

/// Copies a view, one of whose axes other than the last has stride 1. The range runs over the axes up to that one.
RoutinePointer make_transpose(int64_t element_bytes, int64_t offset, const ir::Axes& axes, Isa isa);

RoutinePointer make_scan(const ir::Type& type, int64_t axis, ir::Op combiner, bool reverse, Isa isa);
RoutinePointer make_arg_sort(const ir::Type& keys, int64_t count, Isa isa);
RoutinePointer make_fft(ir::FftType kind, const ir::Type& input, const ir::Type& output, const Dims& lengths, Isa isa);

/// Reads and writes the upper triangle. A matrix that is not positive definite gives NaN.
RoutinePointer make_cholesky(const ir::Type& type, Isa isa);
/// Solves a x = b, where b has this type.
RoutinePointer make_triangular_solve(const ir::Type& type, bool lower, bool unit_diagonal, Isa isa);
RoutinePointer make_lu(const ir::Type& type, Isa isa);

/// A host transfer, or a target registered through the FFI.
RoutinePointer make_custom_call(std::shared_ptr<const ir::CallTarget> target, std::vector<ir::Type> operands,
                                const std::vector<ir::Type>& results);

}  // namespace hotforge::library
