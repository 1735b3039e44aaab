#include "passes/simplify.h"

#include "passes/algebra.h"
#include "passes/passes.h"

namespace hotforge::passes {
namespace {

constexpr int64_t kCheapBranchCost = 24;
constexpr int64_t kSmallArray = 64;

bool is_cheap(const Graph& branch) {
  int64_t cost = 0;
  for (Value value = branch.parameter_count; value < branch.size(); ++value) {
    const Node& node = branch[value];
    const bool plain =
        node.op == Op::Constant || ir::has_trait(node.op, ir::kElementwise) || ir::has_trait(node.op, ir::kMovement);
    if (!plain || node.type.elements() > kSmallArray) return false;
    cost += ir::info(node.op).cost;
  }
  return cost <= kCheapBranchCost;
}

/// A known index picks its branch, and two cheap branches become selects, which fuse and need no prediction.
Value simplify_case(Builder& b, const Node& node) {
  const Values captured = sublist(node.operands, 1, length(node.operands));
  const uint64_t last = node.attributes->regions.size() - 1;
  if (const std::optional<uint64_t> index = last == 0 ? 0 : ir::splat_bits(b.graph(), node.operands[0])) {
    return b.tuple(b.inline_call(node.region(static_cast<int64_t>(std::min(*index, last))), captured));
  }
  const auto is_small = [](const Type& type) {
    return type.elements() > 0 && type.elements() <= kSmallArray && !ir::is_complex(type.dtype);
  };
  if (last > 1 || !is_cheap(node.region(0)) || !is_cheap(node.region(1)) ||
      !std::ranges::all_of(node.results(), is_small))
    return kNoValue;
  const Node& index = b[node.operands[0]];
  const Value second = index.op == Op::Convert && b.dtype(index.operands[0]) == DType::Bool
                           ? index.operands[0]
                           : Value{ne(Expr{&b, node.operands[0]}, 0)};
  Values results = b.inline_call(node.region(0), captured);
  const Values others = b.inline_call(node.region(1), captured);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = b.add(Op::Select, {b.broadcast(second, b.dims(results[i])), others[i], results[i]});
  return b.tuple(results);
}

}  // namespace

PassStats simplify(Graph& graph) {
  const Algebra algebra(Stage::Simplify);
  return rewrite(graph, [&](Builder& b, const Node& node) {
    // Hoisting brings these together.
    if ((node.op == Op::Real || node.op == Op::Imag) && b[node.operands[0]].op == Op::Complex)
      return b[node.operands[0]].operands[static_cast<int>(node.op == Op::Imag)];
    if (ir::has_trait(node.op, ir::kElementwise)) return algebra.apply(b, node);
    if (node.op == Op::Case) return simplify_case(b, node);
    const Value simpler = simplify_movement(b, node);
    return simpler != kNoValue ? simpler : simplify_indexing(b, node);
  });
}

}  // namespace hotforge::passes
