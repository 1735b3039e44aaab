#include <unordered_map>

#include "ir/view.h"
#include "passes/inference.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// convolution * scale + shift, where the two are vectors over the output channels, or absent.
struct Scaled {
  Node convolution;
  Value scale = kNoValue;
  Value shift = kNoValue;

  int64_t channel_axis() const { return convolution.list(ir::conv::kOutput).back(); }

  void apply(Builder& b, Op op, Value vector) {
    if (shift != kNoValue) {
      shift = b.add(op, {shift, vector});
    } else if (op != Op::Mul) {
      shift = op == Op::Add ? vector : b.add(Op::Neg, {vector});
    }
    if (op == Op::Mul) scale = scale == kNoValue ? vector : b.add(op, {scale, vector});
  }

  Value build(Builder& b) const {
    Node node = convolution;
    Value& kernel = node.operands[1];
    if (scale != kNoValue)
      kernel = b.add(Op::Mul, {kernel, b.broadcast(scale, b.dims(kernel), {node.list(ir::conv::kKernel).back()})});
    const Value result = b.insert(node);
    return shift == kNoValue ? result : b.add(Op::Add, {result, b.broadcast(shift, node.type.dims, {channel_axis()})});
  }
};

/// The vector that `value` repeats along every other axis, if it does.
Value channel_vector(Builder& b, Value value, int64_t axis) {
  const ir::View view = ir::deepest_view(b.graph(), value);
  const int64_t channels = view.axes.sizes[axis];
  const int64_t elements = b.type(view.base).elements();
  if (elements == 1) return b.broadcast(b.reshape(view.base, {}), {channels});
  const ir::Axes others = view.pick(other_axes(b.rank(value), {axis})).merged();
  const bool plain = elements == channels && view.axes.strides[axis] == 1 && all_equal(others.strides, 0);
  return plain ? b.reshape(view.base, {channels}) : kNoValue;
}

void fold_in_graph(Graph& graph, PassStats& stats) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<int32_t> uses = ir::count_uses(graph);
  Builder b(graph.parameter_types());
  std::vector<Value> mapped(graph.size());
  std::unordered_map<Value, Scaled> chains;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& old = graph[value];
    Node node = old;
    for (Value& operand : node.operands) operand = mapped[operand];
    if (node.op == Op::Convolution && constant[old.operands[1]] && node.type.elements() > 0 &&
        (node.type.dtype == DType::F32 || node.type.dtype == DType::F64) &&
        b.dtype(node.operands[1]) == node.type.dtype)
      chains[value] = {node};
    mapped[value] = value < graph.parameter_count ? value : b.insert(node);
    const int sides = node.op == Op::Add || node.op == Op::Mul ? 2 : node.op == Op::Sub ? 1 : 0;
    for (int side = 0; side < sides; ++side) {
      const Value inner = old.operands[side];
      if (!chains.contains(inner) || uses[inner] > 1 || !constant[old.operands[1 - side]]) continue;
      Scaled chain = chains[inner];
      b.location = chain.convolution.location;
      const Value vector = channel_vector(b, node.operands[1 - side], chain.channel_axis());
      if (vector == kNoValue) continue;
      chain.apply(b, node.op, vector);
      mapped[value] = chain.build(b);
      chains[value] = chain;
      ++stats.nodes_fused;
    }
  }
  Values results = graph.results;
  for (Value& result : results) result = mapped[result];
  graph = b.finish(std::move(results));
}

}  // namespace

PassStats fold_scales(Graph& graph) {
  PassStats stats;
  for_each_graph(graph, [&](Graph& each) { fold_in_graph(each, stats); });
  return stats;
}

}  // namespace hotforge::passes
