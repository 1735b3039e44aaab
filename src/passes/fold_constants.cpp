#include <cstring>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// Larger arrays are cheaper to compute in their consumers than to fold now and load later.
constexpr int64_t kLargestFolded = 512;

bool can_fold(const Graph& graph, const Node& node) {
  const bool plain = ir::has_trait(node.op, ir::kElementwise) || ir::has_trait(node.op, ir::kMovement) ||
                     node.op == Op::Constant || node.op == Op::Iota || node.op == Op::Fold || node.op == Op::Dot ||
                     node.op == Op::Reinterpret;
  return plain && node.type.elements() <= kLargestFolded && !ir::is_complex(node.type.dtype) &&
         std::ranges::all_of(node.operands,
                             [&](Value operand) { return graph.type(operand).elements() <= kLargestFolded; });
}

Value add_literal(Builder& b, const Type& type, const ir::Literal& literal) {
  const int64_t size = ir::byte_size(type.dtype);
  const bool uniform =
      type.elements() > 0 && std::memcmp(literal.data(), literal.data() + size, literal.size() - size) == 0;
  return uniform ? b.splat_bits(type, literal.bits(type.dtype)) : b.constant(type, literal.data());
}

void fold(Graph& graph, const Evaluator& evaluator, PassStats& stats) {
  std::vector<bool> known(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    known[value] = std::ranges::all_of(graph[value].operands, [&](Value operand) { return known[operand]; }) &&
                   can_fold(graph, graph[value]);
  }
  // The known values that something else reads, looking through broadcasts, which cost nothing.
  std::vector<bool> wanted(graph.size());
  for (const Value result : graph.results) wanted[result] = true;
  const std::vector<bool> live = find_live(graph);
  Values folded;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    const Op op = graph[value].op;
    if (known[value] && op != Op::Broadcast && op != Op::Constant && op != Op::Iota) {
      if (wanted[value]) folded.push_back(value);
    } else if (live[value] && (wanted[value] || !known[value])) {
      for (const Value operand : graph[value].operands) wanted[operand] = true;
    }
  }
  if (folded.empty()) return;

  Builder constants({}, nullptr, Builder::Duplicates::Keep);
  std::vector<Value> mapped(graph.size());
  const auto copy = [&](Builder& b, Value value) {
    Node node = graph[value];
    for (Value& operand : node.operands) operand = mapped[operand];
    mapped[value] = b.insert(std::move(node));
  };
  for (Value value = 0; value < graph.size(); ++value) {
    if (known[value]) copy(constants, value);
  }
  Values requested;
  for (const Value value : folded) requested.push_back(mapped[value]);
  const auto literals = evaluator(constants.finish(requested));
  stats.nodes_modified += length(folded);

  Builder b(graph.parameter_types());
  for (Value value = 0; value < graph.size(); ++value) {
    if (value < graph.parameter_count) {
      mapped[value] = value;
    } else if (!folded.empty() && folded.back() == value) {
      folded.pop_back();
      mapped[value] = add_literal(b, graph.type(value), *literals[folded.size()]);
    } else if (live[value] && (wanted[value] || !known[value])) {
      copy(b, value);
    }
  }
  Values results = graph.results;
  for (Value& result : results) result = mapped[result];
  graph = b.finish(results);
}

}  // namespace

PassStats fold_constants(Graph& graph, const PassOptions& options) {
  PassStats stats;
  for_each_graph(graph, [&](Graph& each) { fold(each, options.evaluator, stats); });
  return stats;
}

}  // namespace hotforge::passes
