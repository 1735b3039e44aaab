#include "ir/view.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

bool is_product(const Graph& graph, Value value) {
  while (graph[value].op == Op::Neg || ir::is_reindexing(graph[value].op)) value = graph[value].operands[0];
  return graph[value].op == Op::Mul;
}

void contract(Graph& graph, PassStats& stats) {
  const std::vector<int32_t> uses = ir::count_uses(graph);
  const auto fused_side = [&](const Node& sum) {
    if ((sum.op != Op::Add && sum.op != Op::Sub) || !ir::is_float(sum.type.dtype)) return -1;
    for (const int side : {0, 1}) {
      // Of two products, rounding only one would keep equal ones from cancelling: sqrt(a * a - b * b) would be NaN.
      const Value product = sum.operands[side];
      if (graph[product].op == Op::Mul && uses[product] == 1 && !is_product(graph, sum.operands[1 - side])) return side;
    }
    return -1;
  };
  std::vector<bool> absorbed(graph.size());
  const int64_t before = stats.nodes_fused;
  for (const Node& node : graph.nodes) {
    if (const int side = fused_side(node); side >= 0) {
      absorbed[node.operands[side]] = true;
      ++stats.nodes_fused;
    }
  }
  if (stats.nodes_fused == before) return;
  Builder b(graph.parameter_types(), nullptr, Builder::Duplicates::Keep);
  Values mapped = b.parameters();
  mapped.resize(graph.size());
  for (Value value = graph.parameter_count; value < graph.size(); ++value) {
    if (absorbed[value]) continue;
    Node node = graph[value];
    int negated = -1;
    if (const int side = fused_side(node); side >= 0) {
      if (node.op == Op::Sub) negated = side == 0 ? 2 : 1;
      node.op = Op::Fma;
      node.operands = concat(graph[node.operands[side]].operands, {node.operands[1 - side]});
    }
    for (Value& operand : node.operands) operand = mapped[operand];
    b.location = node.location;
    if (negated >= 0) node.operands[negated] = b.add(Op::Neg, {node.operands[negated]});
    mapped[value] = b.insert(std::move(node));
  }
  graph = b.finish(pick(mapped, Dims(graph.results.begin(), graph.results.end())));
}

}  // namespace

PassStats contract_multiplies(Graph& graph) {
  PassStats stats;
  for_each_graph(graph, [&](Graph& each) { contract(each, stats); });
  return stats;
}

}  // namespace hotforge::passes
