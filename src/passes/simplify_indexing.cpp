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

/// `x.at[window].add(y)` over most of x becomes arithmetic on all of it. Each element of x is then read once, at its
/// own index, so a chain of such updates fuses into one kernel.
Value simplify_update(Builder& b, const Node& node) {
  const Value target = node.operands[0];
  const Node& update = b[node.operands[1]];
  if (update.type == node.type) return node.operands[1];
  if (!(ir::is_combiner(update.op) || update.op == Op::Sub) || 2 * update.type.elements() < node.type.elements())
    return kNoValue;
  const auto is_window = [&](Value value) {
    const Node& slice = b[value];
    if (slice.op != Op::Slice || slice.operands[0] != target || !all_equal(slice.list(ir::slice::kStrides), 1))
      return false;
    return std::ranges::equal(
        slice.list(ir::slice::kStart), std::span(node.operands.data(), node.operands.size()).subspan(2),
        [&](int64_t start, Value given) { return ir::splat_value(b.graph(), given) == static_cast<double>(start); });
  };
  const auto window = std::ranges::find_if(update.operands, is_window);
  if (window == update.operands.end()) return kNoValue;
  Dims high = node.type.dims;
  for (size_t axis = 0; axis < high.size(); ++axis) high[axis] -= b[*window].list(ir::slice::kLimit)[axis];
  const auto padded = [&](Value x) {
    return b.pad(x, b.splat({b.dtype(x), {}}, 0), b[*window].list(ir::slice::kStart), high);
  };
  Values operands = update.operands;
  for (Value& operand : operands) operand = operand == *window ? target : padded(operand);
  const Value inside = padded(b.splat(update.type.with(DType::Bool), 1));
  return b.add(Op::Select, {inside, b.add(update.op, operands), target});
}

/// The start on each axis of a gather or scatter that has only one.
std::optional<Values> single_start(Builder& b, const Node& node, Value indices) {
  const Dims& map = node.list(kIndexMap);
  for (int64_t axis = 0; axis < b.rank(indices); ++axis) {
    if (axis != node.number(kVectorAxis) && b.dims(indices)[axis] != 1) return std::nullopt;
  }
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
  const int64_t count = length(node.results());
  const std::optional<Values> starts = single_start(b, node, node.operands[count]);
  if (!starts) return kNoValue;
  const Dims& dims = b.dims(node.operands[0]);
  Dims sizes(dims.size(), 1);
  const Dims spanned = other_axes(length(dims), join(node.list(kCollapsed), node.list(kOperandBatch)));
  for (size_t i = 0; i < spanned.size(); ++i)
    sizes[spanned[i]] = b.dims(node.operands.back())[node.list(kWindowAxes)[i]];
  Expr inside{&b, b.splat({}, 1)};
  for (const int64_t axis : node.list(kIndexMap)) {
    const std::optional<double> known = ir::splat_value(b.graph(), (*starts)[axis]);
    if (known >= 0 && known <= static_cast<double>(dims[axis] - sizes[axis])) continue;
    const Expr start = inside.wrap((*starts)[axis]).to(DType::I64).as(DType::U64);
    inside = inside & (start <= start.like_bits(dims[axis] - sizes[axis]));
  }
  Values targets = sublist(node.operands, 0, count);
  Values arguments;
  for (const Value target : targets)
    arguments.push_back(b.add(Op::DynamicSlice, concat({target}, *starts), std::vector<Dims>{sizes}));
  for (int64_t i = 0; i < count; ++i) arguments.push_back(b.reshape(node.operands[count + 1 + i], sizes));
  const Values combined = b.map(node.region(), arguments);
  for (int64_t i = 0; i < count; ++i) {
    const Value patch = b.add(Op::Select, {b.broadcast(inside, sizes), combined[i], arguments[i]});
    targets[i] = b.add(Op::DynamicUpdate, concat({targets[i], patch}, *starts));
  }
  return b.tuple(targets);
}

}  // namespace

Value simplify_indexing(Builder& b, const Node& node) {
  switch (node.op) {
    case Op::DynamicSlice: return simplify_dynamic_slice(b, node);
    case Op::DynamicUpdate: return simplify_update(b, node);
    case Op::Gather: return simplify_gather(b, node);
    case Op::Scatter: return simplify_scatter(b, node);
    default: return kNoValue;
  }
}

}  // namespace hotforge::passes
