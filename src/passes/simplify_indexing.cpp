#include "passes/simplify.h"

namespace hotforge::passes {
namespace {

using namespace ir::indexing;

Value simplify_dynamic_slice(Builder& b, const Node& node) {
  const Dims& dims = b.dims(node.operands[0]);
  Dims start(dims.size(), 0);
  Dims limit = node.type.dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == limit[axis]) continue;
    const std::optional<double> known = ir::splat_value(b.graph(), node.operands[axis + 1]);
    if (!known) return kNoValue;
    start[axis] = static_cast<int64_t>(std::clamp<double>(*known, 0, static_cast<double>(dims[axis] - limit[axis])));
    limit[axis] += start[axis];
  }
  return b.slice(node.operands[0], start, limit);
}

/// The start on each axis of a gather or scatter that has only one.
std::optional<Values> single_start(Builder& b, const Node& node, Value indices) {
  const Dims& map = node.list(kIndexMap);
  if (b.type(indices).elements() != length(map) || map.empty()) return std::nullopt;
  Values starts(b.rank(node.operands[0]), b.splat({b.dtype(indices), {}}, 0));
  for (int64_t i = 0; i < length(map); ++i)
    starts[map[i]] = b.reshape(b.slice_axis(b.reshape(indices, {length(map)}), 0, i, i + 1), {});
  return starts;
}

Value simplify_gather(Builder& b, const Node& node) {
  const std::optional<Values> starts =
      contains(node.list(kSliceSizes), 0) ? std::nullopt : single_start(b, node, node.operands[1]);
  if (!starts) return kNoValue;
  return b.reshape(
      b.add(Op::DynamicSlice, concat({node.operands[0]}, *starts), std::vector<Dims>{node.list(kSliceSizes)}),
      node.type.dims);
}

Value simplify_scatter(Builder& b, const Node& node) {
  const std::optional<Values> starts =
      node.results().size() == 1 ? single_start(b, node, node.operands[1]) : std::nullopt;
  if (!starts) return kNoValue;
  const Value target = node.operands[0];
  const Dims& dims = b.dims(target);
  Dims sizes(dims.size(), 1);
  const Dims spanned = other_axes(length(dims), join(node.list(kCollapsed), node.list(kOperandBatch)));
  for (size_t i = 0; i < spanned.size(); ++i) sizes[spanned[i]] = b.dims(node.operands[2])[node.list(kWindowAxes)[i]];
  Expr inside{&b, b.splat({}, 1)};
  for (const int64_t axis : node.list(kIndexMap)) {
    const Expr start = inside.wrap((*starts)[axis]).to(DType::I64).as(DType::U64);
    inside = inside & (start <= start.like_bits(dims[axis] - sizes[axis]));
  }
  const Value old = b.add(Op::DynamicSlice, concat({target}, *starts), std::vector<Dims>{sizes});
  const Value combined = b.map(node.region(), {old, b.reshape(node.operands[2], sizes)})[0];
  return b.tuple({b.add(Op::DynamicUpdate,
                        concat({target, b.add(Op::Select, {b.broadcast(inside, sizes), combined, old})}, *starts))});
}

}  // namespace

Value simplify_indexing(Builder& b, const Node& node) {
  switch (node.op) {
    case Op::DynamicSlice: return simplify_dynamic_slice(b, node);
    case Op::DynamicUpdate: return b.type(node.operands[1]) == node.type ? node.operands[1] : kNoValue;
    case Op::Gather: return simplify_gather(b, node);
    case Op::Scatter: return simplify_scatter(b, node);
    default: return kNoValue;
  }
}

}  // namespace hotforge::passes
