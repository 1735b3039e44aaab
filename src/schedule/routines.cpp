#include "schedule/routines.h"

#include "library/collective.h"
#include "library/library.h"

namespace hotforge::schedule {
namespace {

using ir::Axes;
using ir::Graph;
using ir::Node;
using ir::Op;
using ir::View;

/// Into how many parts the `leading` axes of a view cut its base, each part staying within its own memory.
int64_t local_parts(const Graph& graph, const View& view, const Dims& leading) {
  const Axes outer = view.pick(leading).merged();
  const Axes inner = view.pick(other_axes(length(view.axes.sizes), leading));
  int64_t reach = view.offset;
  for (const Axes* axes : {&outer, &inner}) {
    for (size_t i = 0; i < axes->sizes.size(); ++i) {
      if (axes->strides[i] < 0) return 1;
      reach += (axes->sizes[i] - 1) * axes->strides[i];
    }
  }
  int64_t parts = 1;
  for (size_t i = 0; i < outer.sizes.size(); ++i) {
    reach -= (outer.sizes[i] - 1) * outer.strides[i];
    if (outer.strides[i] * outer.sizes[i] * parts != graph.type(view.base).elements() || reach >= outer.strides[i])
      break;
    parts *= outer.sizes[i];
  }
  return parts;
}

BoundRoutine bind_product(const Graph& graph, const Node& node, const Target& target) {
  const bool packed = node.op == Op::PackedDot;
  const View lhs = operand_view(graph, node, 0);
  const View rhs = operand_view(graph, node, 1);
  const Dims& batch = node.list(0);
  const Dims& contracted = node.list(packed ? int{ir::pack::kContract} : int{ir::dot::kLhsContract});
  const Dims rows = other_axes(length(lhs.axes.sizes), join(batch, contracted));
  const Dims rhs_batch = packed ? sequence(0, length(batch)) : node.list(ir::dot::kRhsBatch);
  library::Product product{node.type.dtype,      lhs.offset, lhs.pick(batch),    lhs.pick(rows),
                           lhs.pick(contracted), rhs.offset, rhs.pick(rhs_batch)};
  product.columns = node.type.elements() / (product.lhs_batch.elements() * product.rows.elements());
  if (packed) {
    product.panel = rhs.axes.sizes.back();
  } else if (const Axes depth = rhs.pick(node.list(ir::dot::kRhsContract)).merged(); !depth.sizes.empty()) {
    product.rhs_depth_stride = depth.strides[0];
  }
  auto routine = library::make_product(product, target.isa, target.threads);
  const int64_t extent = routine->extent;
  if (!library::splits_rows(product, target.threads)) return {std::move(routine), {}};
  return {std::move(routine), {local_parts(graph, lhs, join(batch, rows)), local_parts(graph, rhs, rhs_batch), extent}};
}

BoundRoutine bind_pack(const Graph& graph, const Node& node, const Target& target) {
  const View source = operand_view(graph, node, 0);
  const Dims& batch = node.list(ir::pack::kBatch);
  const Dims& depth = node.list(ir::pack::kContract);
  const Dims columns = other_axes(length(source.axes.sizes), join(batch, depth));
  auto routine = library::make_pack({node.type.dtype, source.offset, source.pick(batch), source.pick(depth),
                                     source.pick(columns), node.number(ir::pack::kPanel)},
                                    target.isa);
  const int64_t extent = routine->extent;
  return {std::move(routine), {local_parts(graph, source, batch), extent}};
}

BoundRoutine bind_transpose(const Graph& graph, const Node& node, const Target& target) {
  View source = operand_view(graph, node, 0);
  source.axes = source.pick(node.list()).merged();
  auto routine = library::make_transpose(ir::byte_size(node.type.dtype), source.offset, source.axes, target.isa);
  const int64_t extent = routine->extent;
  return {std::move(routine),
          {local_parts(graph, source, sequence(0, std::max<int64_t>(0, index_of(source.axes.strides, 1)))), extent}};
}

/// For a routine whose range runs over the leading axes of every buffer.
BoundRoutine by_rows(std::shared_ptr<const kernel::Routine> routine, size_t buffers, int64_t rows) {
  return {std::move(routine), Dims(buffers, rows)};
}

}  // namespace

BoundRoutine bind_routine(const Graph& graph, const Node& node, const Target& target) {
  if (node.op == Op::CustomCall)
    return {library::make_custom_call(node.attributes->target, graph.types(node.operands), node.results()), {}};
  if (node.op == Op::DeviceId) return {library::make_device_id(), {}};
  const ir::Type& input = graph.type(node.operands[0]);
  if (ir::is_collective(node.op)) return {library::make_collective(node, input), {}};
  const auto leading = [&](int64_t axes) { return product(sublist(input.dims, 0, axes)); };
  switch (node.op) {
    case Op::Dot:
    case Op::PackedDot: return bind_product(graph, node, target);
    case Op::Pack: return bind_pack(graph, node, target);
    case Op::Transpose: return bind_transpose(graph, node, target);
    case Op::Scan:
      return by_rows(
          library::make_scan(input, node.number(ir::scan::kAxis), static_cast<Op>(node.number(ir::scan::kCombiner)),
                             node.number(ir::scan::kReverse) != 0, target.isa),
          2, leading(node.number(ir::scan::kAxis)));
    case Op::ArgSort:
      return by_rows(library::make_arg_sort(input, node.number(), target.isa), 2, leading(input.rank() - 1));
    case Op::Fft:
      return {library::make_fft(static_cast<ir::FftType>(node.number(ir::fft::kType)), input, node.type,
                                node.list(ir::fft::kLength), target.isa),
              {}};
    case Op::Cholesky: return {library::make_cholesky(input, target.isa), {}};
    case Op::TriangularSolve:
      return {library::make_triangular_solve(node.type, node.number(ir::solve::kLower) != 0,
                                             node.number(ir::solve::kUnitDiagonal) != 0, target.isa),
              {}};
    case Op::Lu: return {library::make_lu(input, target.isa), {}};
    default: bug("there is no routine for {}", ir::info(node.op).name);
  }
}

}  // namespace hotforge::schedule
