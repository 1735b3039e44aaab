// The gradient of a loop that reads table[i] adds, on each trip, an array of zeros with one row set to a running total.
// That is quadratic. Here the row is added to the total in place.
//
// Adding +0 changes only -0, and a sum is -0 only if all its terms are. So this holds for a total that starts at +0.

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// Bounds the search through a tree of sums, which may share its branches.
constexpr int kDeepestSum = 8;

bool is_zeros(const Graph& graph, Value value) { return ir::splat_bits(graph, value) == 0; }

bool is_sparse(const Graph& graph, Value value, int depth = 0) {
  const Node& node = graph[value];
  if (node.op == Op::Add) {
    return depth < kDeepestSum && is_sparse(graph, node.operands[0], depth + 1) &&
           is_sparse(graph, node.operands[1], depth + 1);
  }
  if (node.op == Op::DynamicUpdate) return is_zeros(graph, node.operands[0]);
  if (node.op != Op::Result) return false;
  const Node& scatter = graph[node.operands[0]];
  if (scatter.op != Op::Scatter || scatter.operands.size() != 3) return false;
  // A narrow total would swallow small updates that only count together.
  const bool may_collide = graph.type(scatter.operands[1]).elements() > length(scatter.list(ir::indexing::kIndexMap));
  return is_zeros(graph, scatter.operands[0]) && ir::combiner_of(scatter.region()) == Op::Add &&
         !(may_collide && ir::is_narrow_float(node.type.dtype));
}

Value add_sparse(Builder& b, Value total, Value term) {
  const Node& node = b[term];
  if (node.op == Op::Add) return add_sparse(b, add_sparse(b, total, node.operands[0]), node.operands[1]);
  if (node.op == Op::Result) {
    const Node& scatter = b[node.operands[0]];
    return b.result(b.add_like(scatter, {total, scatter.operands[1], scatter.operands[2]}, {}), 0);
  }
  const Value patch = node.operands[1];
  const Values starts = sublist(node.operands, 2, length(node.operands));
  const Value old = b.add(Op::DynamicSlice, concat({total}, starts), std::vector<Dims>{b.dims(patch)});
  return b.add(Op::DynamicUpdate, concat({total, b.add(Op::Add, {old, patch})}, starts));
}

/// For each value of a loop's body, whether it is a carry that starts at +0 and is only added to, or one such plus
/// more.
std::vector<bool> find_totals(const Builder& b, const Node& loop) {
  const Graph& body = loop.region(1);
  std::vector<Value> carry_of(body.size(), kNoValue);
  for (Value value = 0; value < body.size(); ++value) {
    if (value < length(body.results) && is_zeros(b.graph(), loop.operands[value])) carry_of[value] = value;
    if (body[value].op == Op::Add)
      carry_of[value] = std::max(carry_of[body[value].operands[0]], carry_of[body[value].operands[1]]);
  }
  std::vector<bool> totals(body.size());
  for (Value value = 0; value < body.size(); ++value)
    totals[value] = carry_of[value] != kNoValue && carry_of[body.results[carry_of[value]]] == carry_of[value];
  return totals;
}

Value rebuild_loop(Builder& b, const Node& loop) {
  const Graph& body = loop.region(1);
  const std::vector<bool> totals = find_totals(b, loop);
  const auto side_of_total = [&](const Node& node) {
    for (int side = 0; node.op == Op::Add && side < 2; ++side) {
      if (totals[node.operands[side]] && is_sparse(body, node.operands[1 - side])) return side;
    }
    return -1;
  };
  if (std::ranges::none_of(body.nodes, [&](const Node& node) { return side_of_total(node) >= 0; })) return kNoValue;
  Builder inner(body.parameter_types());
  Values mapped = inner.parameters();
  for (Value value = body.parameter_count; value < body.size(); ++value) {
    Node node = body[value];
    const int side = side_of_total(node);
    for (Value& operand : node.operands) operand = mapped[operand];
    inner.location = node.location;
    mapped.push_back(side < 0 ? inner.insert(std::move(node))
                              : add_sparse(inner, node.operands[side], node.operands[1 - side]));
  }
  Values results = body.results;
  for (Value& result : results) result = mapped[result];
  return b.insert(
      with_regions(loop, {loop.attributes->regions[0], std::make_shared<const Graph>(inner.finish(results))}));
}

}  // namespace

PassStats add_sparse_sums(Graph& graph) {
  return rewrite(graph,
                 [](Builder& b, const Node& node) { return node.op == Op::While ? rebuild_loop(b, node) : kNoValue; });
}

}  // namespace hotforge::passes
