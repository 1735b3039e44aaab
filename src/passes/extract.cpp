#include "passes/extract.h"

#include <queue>
#include <unordered_map>

#include "passes/rewrite.h"

namespace hotforge::passes {

Extract extract(const Graph& graph, const Values& roots, FunctionRef<bool(Value)> given) {
  Extract part;
  Values inner;
  std::priority_queue<Value> pending(roots.begin(), roots.end());
  for (Value last = kNoValue; !pending.empty();) {
    const Value value = pending.top();
    pending.pop();
    if (std::exchange(last, value) == value) continue;
    const bool is_source = graph[value].op == Op::Parameter || given(value);
    (is_source ? part.sources : inner).push_back(value);
    if (is_source) continue;
    for (const Value operand : graph[value].operands) pending.push(operand);
  }
  std::ranges::reverse(part.sources);
  Builder b(graph.types(part.sources), nullptr, Builder::Duplicates::Keep);
  std::unordered_map<Value, Value> mapped;
  for (Value i = 0; i < length(part.sources); ++i) mapped[part.sources[i]] = i;
  for (auto value = inner.rbegin(); value != inner.rend(); ++value) {
    Node node = graph[*value];
    for (Value& operand : node.operands) operand = mapped[operand];
    mapped[*value] = b.insert(std::move(node));
  }
  Values results = roots;
  for (Value& result : results) result = mapped[result];
  part.graph = b.finish(std::move(results));
  return part;
}

Graph close_over(const Graph& graph, const Values& roots,
                 FunctionRef<std::shared_ptr<const ir::Literal>(Value)> literal_of) {
  const Extract part = extract(graph, roots, [](Value) { return false; });
  Builder b({}, nullptr, Builder::Duplicates::Keep);
  Values arguments;
  for (const Value source : part.sources) arguments.push_back(add_constant(b, graph.type(source), literal_of(source)));
  return b.finish(b.inline_call(part.graph, arguments));
}

Value add_constant(Builder& b, const Type& type, std::shared_ptr<const ir::Literal> literal) {
  return b.add(Op::Constant, {}, ir::Attributes{.literal = std::move(literal)}, type);
}

}  // namespace hotforge::passes
