#include "ir/cost.h"

#include <cmath>

namespace hotforge::ir {

double count_operations(const Graph& graph, const Node& node) {
  const auto elements = [&](size_t operand) {
    return static_cast<double>(graph.type(node.operands[operand]).elements());
  };
  const auto own = static_cast<double>(node.type.elements());
  const auto side = [&] { return static_cast<double>(graph.type(node.operands[0]).dims.back()); };
  switch (node.op) {
    case Op::Fma: return 2 * own;
    case Op::Fold:
    case Op::Reduce:
    case Op::Scan: return elements(0);
    case Op::Scatter: return elements(node.operands.size() - 1);
    case Op::Dot:
    case Op::PackedDot:
    case Op::ScaledDot: {
      const Dims& contracted = node.list(node.op == Op::Dot ? int{dot::kLhsContract} : int{pack::kContract});
      return 2 * own * static_cast<double>(product(pick(graph.type(node.operands[0]).dims, contracted)));
    }
    case Op::Winograd: return 2 * 4 * own * side();
    case Op::Attention: {
      const auto keys = static_cast<double>(graph.type(node.operands[1]).dims[node.number()]);
      return 2 * keys * (elements(0) + own);
    }
    case Op::Fft:
    case Op::ColumnFft: return 4 * elements(0) * std::log2(product(node.list(fft::kLength)));
    case Op::Cholesky: return own * side() / 3;
    case Op::TriangularSolve: return own * side();
    case Op::Lu: return 2 * elements(0) * side() / 3;
    default: return has_trait(node.op, kElementwise) && node.op != Op::Bitcast ? own : 0;
  }
}

Cost count_operations(const Graph& graph) {
  Cost total;
  for (const Node& node : graph.nodes) {
    const bool transcendental = node.op == Op::Sqrt || (has_trait(node.op, kFunction) && node.op != Op::Rem);
    (transcendental ? total.transcendentals : total.flops) += count_operations(graph, node);
    if (node.op != Op::While && node.op != Op::Case) continue;
    for (const Region& region : node.attributes->regions) {
      const Cost inner = count_operations(*region);
      total = {total.flops + inner.flops, total.transcendentals + inner.transcendentals};
    }
  }
  return total;
}

}  // namespace hotforge::ir
