#include "harness/shrink.h"

#include "passes/rewrite.h"

namespace hotforge::tests {
namespace {

using ir::Graph;
using ir::Value;
using Accept = FunctionRef<bool(const Graph&)>;

/// The live nodes, with the users of `from` reading `to`. A `to` of kNoValue is a new last parameter.
Graph rebuilt(const Graph& graph, Value from = ir::kNoValue, Value to = ir::kNoValue) {
  std::vector<ir::Type> parameters = graph.parameter_types();
  if (from != ir::kNoValue && to == ir::kNoValue) parameters.push_back(graph.type(from));
  ir::Builder b(parameters, nullptr, ir::Builder::Duplicates::Keep);
  const std::vector<bool> live = passes::find_live(graph);
  std::vector<Value> mapped(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    ir::Node node = graph[value];
    for (Value& operand : node.operands) operand = mapped[operand];
    if (value == from) {
      mapped[value] = to == ir::kNoValue ? graph.parameter_count : mapped[to];
    } else if (value < graph.parameter_count || live[value]) {
      mapped[value] = value < graph.parameter_count ? value : b.insert(node);
    }
  }
  ir::Values results;
  for (const Value result : graph.results) results.push_back(mapped[result]);
  Graph result = b.finish(results);
  return from == ir::kNoValue ? result : rebuilt(result);
}

bool is_array(const Graph& graph, Value value) { return !ir::has_trait(graph[value].op, ir::kMultiple); }

/// Offers the graph with one node, here or in a region, replaced by an earlier value of its type.
bool skip_a_node(const Graph& graph, Accept accept) {
  for (Value value = graph.size() - 1; value >= graph.parameter_count; --value) {
    const ir::Node& node = graph[value];
    for (Value other = 0; other < value && is_array(graph, value); ++other) {
      if ((other < graph.parameter_count || contains(node.operands, other)) && is_array(graph, other) &&
          graph.type(other) == node.type && accept(rebuilt(graph, value, other)))
        return true;
    }
    // Only bodies and branches: a loop must still end, and a reducer still be associative.
    if (node.op != ir::Op::While && node.op != ir::Op::Case) continue;
    for (size_t i = node.op == ir::Op::While ? 1 : 0; i < node.attributes->regions.size(); ++i) {
      const auto accept_region = [&](const Graph& region) {
        if (node.op == ir::Op::While &&
            (region[region.results[0]].op != ir::Op::Add || region[region.results[0]].operands[0] != 0 ||
             ir::splat_bits(region, region[region.results[0]].operands[1]) != 1))
          return false;
        std::vector<ir::Region> regions = node.attributes->regions;
        regions[i] = std::make_shared<const Graph>(region);
        Graph changed = graph;
        changed.nodes[value] = passes::with_regions(node, regions);
        return accept(changed);
      };
      if (skip_a_node(rebuilt(*node.attributes->regions[i]), accept_region)) return true;
    }
  }
  return false;
}

std::optional<Trial> smaller(const Trial& trial, FunctionRef<bool(const Trial&)> fails) {
  const Graph& graph = trial.program.graph;
  Trial candidate = trial;
  const auto accept = [&](const Graph& changed) {
    candidate.program.graph = changed;
    return fails(candidate);
  };
  const auto returning = [&](const ir::Values& results) {
    Graph changed = graph;
    changed.results = results;
    return rebuilt(changed);
  };
  for (Value value = 0; value < graph.size(); ++value) {
    if (is_array(graph, value) && graph.results != ir::Values{value} && accept(returning({value}))) return candidate;
  }
  for (int64_t i = 0; graph.results.size() > 1 && i < length(graph.results); ++i) {
    if (accept(returning(pick(graph.results, other_axes(length(graph.results), {i}))))) return candidate;
  }
  for (Value value = graph.size() - 1; value >= graph.parameter_count; --value) {
    if (!is_array(graph, value)) continue;
    try {
      const runtime::Options plain{.tier = runtime::Tier::Interpreter, .level = passes::Level::O0};
      candidate.inputs.push_back(run({.graph = returning({value})}, plain, trial.inputs)[0]);
    } catch (const Error&) {
      continue;
    }
    if (accept(rebuilt(graph, value))) return candidate;
    candidate.inputs.pop_back();
  }
  return skip_a_node(graph, accept) ? std::optional(candidate) : std::nullopt;
}

}  // namespace

Trial shrink(Trial trial, FunctionRef<bool(const Trial&)> fails) {
  while (std::optional<Trial> next = smaller(trial, fails)) trial = std::move(*next);
  return trial;
}

}  // namespace hotforge::tests
