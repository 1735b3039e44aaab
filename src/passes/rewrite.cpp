#include "passes/rewrite.h"

#include "passes/passes.h"

namespace hotforge::passes {
namespace {

Graph rebuild(const Graph& graph, const ir::Rule& rule, Value first_invariant, PassStats& stats) {
  Builder builder(graph.parameter_types(), rule ? &rule : nullptr);
  builder.first_invariant = first_invariant;
  const std::vector<bool> live = find_live(graph);
  std::vector<Value> mapped(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    mapped[value] = value;
    if (value < graph.parameter_count || !live[value]) continue;
    Node node = graph[value];
    for (Value& operand : node.operands) operand = mapped[operand];
    if (node.has_regions()) {
      std::vector<ir::Region> regions;
      for (const ir::Region& region : node.attributes->regions) {
        const Value invariant =
            node.op == Op::While ? static_cast<Value>(node.results().size()) : region->parameter_count;
        regions.push_back(std::make_shared<const Graph>(rebuild(*region, rule, invariant, stats)));
      }
      node = with_regions(std::move(node), std::move(regions));
    }
    builder.location = node.location;
    try {
      mapped[value] = builder.insert(std::move(node));
    } catch (const Error& error) {
      throw error.at(graph[value].location, ir::info(graph[value].op).name);
    }
  }
  stats.nodes_modified += builder.rewrites;
  Values results = graph.results;
  for (Value& result : results) result = mapped[result];
  return builder.finish(std::move(results));
}

}  // namespace

PassStats rewrite(Graph& graph, const ir::Rule& rule) {
  PassStats stats;
  graph = rebuild(graph, rule, graph.parameter_count, stats);
  return stats;
}

PassStats merge_duplicates(Graph& graph) { return rewrite(graph, {}); }

void for_each_graph(Graph& graph, FunctionRef<void(Graph&)> transform) {
  for (Node& node : graph.nodes) {
    if (!node.has_regions()) continue;
    std::vector<ir::Region> regions;
    for (const ir::Region& region : node.attributes->regions) {
      Graph inner = *region;
      for_each_graph(inner, transform);
      regions.push_back(std::make_shared<const Graph>(std::move(inner)));
    }
    node = with_regions(std::move(node), std::move(regions));
  }
  transform(graph);
}

std::vector<bool> find_live(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const Value result : graph.results) live[result] = true;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    if (!live[value] && !(graph.has_effects && ir::has_effects(graph[value]))) continue;
    live[value] = true;
    for (const Value operand : graph[value].operands) live[operand] = true;
  }
  return live;
}

Node with_regions(Node node, std::vector<ir::Region> regions) {
  ir::Attributes attributes = *node.attributes;
  attributes.regions = std::move(regions);
  node.attributes = std::make_shared<const ir::Attributes>(std::move(attributes));
  return node;
}

Values counted_loop(Builder& b, int64_t trips, const Values& values, size_t carries,
                    FunctionRef<Values(Builder&, Value, const Values&)> body) {
  const Values operands = concat({b.splat({DType::I32, {}}, 0)}, values);
  const std::vector<Type> types = b.graph().types(operands);
  ir::Attributes attributes;
  attributes.regions.push_back(
      b.region(types, [&](Builder& inner, const Values& all) { return Values{Expr{&inner, all[0]} < trips}; }));
  attributes.regions.push_back(b.region(types, [&](Builder& inner, const Values& all) {
    const Values next = body(inner, all[0], sublist(all, 1, length(all)));
    return concat({Expr{&inner, all[0]} + 1}, next);
  }));
  return sublist(b.results(b.add(Op::While, operands, std::move(attributes), {})), 1,
                 static_cast<int64_t>(carries) + 1);
}

std::vector<Type> scalar_types(const Builder& b, const Values& values) {
  std::vector<Type> types;
  for (const Value value : values) types.push_back({b.dtype(value), {}});
  return types;
}

}  // namespace hotforge::passes
