// A complex array that a loop carries or a branch returns becomes two real ones. In memory its parts alternate, so each
// trip would otherwise take them apart and put them together again, and could update neither in place on its own.

#include "passes/expand.h"
#include "passes/passes.h"

namespace hotforge::passes {
namespace {

/// A routine reads and writes the parts together, so what it gives stays whole.
bool comes_from_routine(const Graph& region, Value value) {
  while (region[value].op == Op::Reshape) value = region[value].operands[0];
  const Op op = region[region[value].op == Op::Result ? region[value].operands[0] : value].op;
  return op == Op::Fft || op == Op::ColumnFft || op == Op::TriangularSolve || op == Op::Cholesky || op == Op::Lu ||
         op == Op::CustomCall;
}

/// `marks` may be shorter than `values`.
Values split(Builder& b, const Values& values, const std::vector<bool>& marks) {
  Values parts;
  for (size_t i = 0; i < values.size(); ++i) {
    const bool marked = i < marks.size() && marks[i];
    if (marked) parts.push_back(b.add(Op::Real, {values[i]}));
    parts.push_back(marked ? b.add(Op::Imag, {values[i]}) : values[i]);
  }
  return parts;
}

Values rejoin(Builder& b, const Values& parts, const std::vector<bool>& marks) {
  Values values;
  for (size_t next = 0; next < parts.size(); ++next) {
    const bool marked = values.size() < marks.size() && marks[values.size()];
    values.push_back(marked ? b.add(Op::Complex, {parts[next], parts[next + 1]}) : parts[next]);
    next += static_cast<size_t>(marked);
  }
  return values;
}

Value split_control(Builder& b, const Node& node) {
  const bool is_loop = node.op == Op::While;
  const std::vector<ir::Region>& regions = node.attributes->regions;
  std::vector<bool> results;
  for (const Type& type : node.results()) {
    const auto is_whole = [&](const ir::Region& region) {
      return comes_from_routine(*region, region->results[results.size()]);
    };
    results.push_back(ir::is_complex(type.dtype) && std::none_of(regions.begin() + is_loop, regions.end(), is_whole));
  }
  // A carry that never changes is left to be hoisted.
  for (Value i = 0; is_loop && i < length(results); ++i) results[i] = results[i] && node.region(1).results[i] != i;
  const Values given = sublist(node.operands, is_loop ? 0 : 1, length(node.operands));
  std::vector<bool> parameters = results;
  if (!is_loop) {
    parameters.clear();
    for (const Value operand : given)
      parameters.push_back(ir::is_complex(b.dtype(operand)) && !comes_from_routine(b.graph(), operand));
  }
  if (std::ranges::count(results, true) == 0) return kNoValue;

  const Values operands = split(b, given, parameters);
  ir::Attributes attributes;
  for (const ir::Region& region : regions) {
    const bool is_test = is_loop && attributes.regions.empty();
    attributes.regions.push_back(b.region(b.graph().types(operands), [&](Builder& inner, const Values& all) {
      const Values values = inner.inline_call(*region, rejoin(inner, all, parameters));
      return is_test ? values : split(inner, values, results);
    }));
  }
  const Value control =
      b.add(node.op, is_loop ? operands : concat({node.operands[0]}, operands), std::move(attributes), {});
  return b.tuple(rejoin(b, b.results(control), results));
}

}  // namespace

PassStats split_complex(Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) {
    return node.op == Op::While || node.op == Op::Case ? split_control(b, node) : kNoValue;
  });
}

}  // namespace hotforge::passes
