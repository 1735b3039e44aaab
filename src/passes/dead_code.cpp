#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// The carries that a used result, the test or an effect depends on.
Dims needed_carries(const Node& loop, std::vector<bool> needed) {
  const Graph& body = loop.region(1);
  const std::vector<bool> tested = find_live(loop.region(0));
  std::vector<bool> seen(body.size());
  std::vector<Value> pending;
  for (Value value = 0; value < body.size(); ++value) {
    if (value < length(needed) ? needed[value] || tested[value] : ir::has_effects(body[value]))
      pending.push_back(value);
  }
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (seen[value]) continue;
    seen[value] = true;
    append(pending, body[value].operands);
    if (value < length(needed)) pending.push_back(body.results[value]);
  }
  Dims carries;
  for (int64_t i = 0; i < length(needed); ++i) {
    if (seen[i]) carries.push_back(i);
  }
  return carries;
}

/// Keeps the nodes that `graph.results` and the effects need, and the parameters listed.
Graph compacted(const Graph& graph, const Dims& parameters) {
  const std::vector<bool> live = find_live(graph);
  Builder b(pick(graph.parameter_types(), parameters), nullptr, Builder::Duplicates::Keep);
  std::vector<Value> mapped(graph.size());
  for (Value i = 0; i < length(parameters); ++i) mapped[parameters[i]] = i;
  for (Value value = graph.parameter_count; value < graph.size(); ++value) {
    if (!live[value]) continue;
    Node node = graph[value];
    for (Value& operand : node.operands) operand = mapped[operand];
    mapped[value] = b.insert(std::move(node));
  }
  Values results = graph.results;
  for (Value& result : results) result = mapped[result];
  return b.finish(results);
}

void prune(Graph& graph);

/// Drops the results that nothing reads and the operands that no region does. Returns the results that stay.
Dims prune_regions(Node& node, const std::vector<bool>& used) {
  const bool is_loop = node.op == Op::While;
  const bool is_control = is_loop || node.op == Op::Case;
  Dims kept;
  for (int64_t i = 0; i < length(used) && !is_loop; ++i) {
    if (used[i] || !is_control) kept.push_back(i);
  }
  if (is_loop) kept = needed_carries(node, used);
  std::vector<Graph> regions;
  std::vector<bool> read(node.region().parameter_count, !is_control);
  for (const ir::Region& region : node.attributes->regions) {
    Graph& inner = regions.emplace_back(*region);
    if (is_control && !(is_loop && regions.size() == 1)) inner.results = pick(inner.results, kept);
    prune(inner);
    const std::vector<bool> live = find_live(inner);
    for (size_t i = 0; i < read.size(); ++i) read[i] = read[i] || live[i];
  }
  Dims parameters = is_loop ? kept : Dims{};
  for (int64_t i = is_loop ? length(used) : 0; i < length(read); ++i) {
    if (read[i]) parameters.push_back(i);
  }
  ir::Attributes attributes{node.attributes->lists, {}, pick(node.results(), kept)};
  for (const Graph& inner : regions)
    attributes.regions.push_back(std::make_shared<const Graph>(compacted(inner, parameters)));
  node.attributes = std::make_shared<const ir::Attributes>(std::move(attributes));
  if (is_loop) node.operands = pick(node.operands, parameters);
  if (node.op == Op::Case)
    node.operands = concat({node.operands[0]}, pick(sublist(node.operands, 1, length(node.operands)), parameters));
  return kept;
}

/// Works from the results back, so that each loop or branch knows which of its results are read.
void prune(Graph& graph) {
  std::vector<bool> live(graph.size());
  std::vector<Values> readers(graph.size());
  for (const Value result : graph.results) live[result] = true;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    Node& node = graph.nodes[value];
    if (!live[value] && !ir::has_effects(node)) continue;
    if (node.op == Op::Result) readers[node.operands[0]].push_back(value);
    if (node.has_regions() && ir::has_trait(node.op, ir::kMultiple) && node.op != Op::Sort) {
      std::vector<bool> used(node.results().size());
      for (const Value reader : readers[value]) used[graph[reader].number()] = true;
      const Dims kept = prune_regions(node, used);
      for (const Value reader : readers[value]) {
        const int64_t position = std::ranges::lower_bound(kept, graph[reader].number()) - kept.begin();
        graph.nodes[reader].attributes = std::make_shared<const ir::Attributes>(ir::Attributes{.lists = {{position}}});
      }
    }
    for (const Value operand : node.operands) live[operand] = true;
  }
}

}  // namespace

PassStats remove_dead_code(Graph& graph) {
  prune(graph);
  graph = compacted(graph, sequence(0, graph.parameter_count));
  return {};
}

}  // namespace hotforge::passes
