#include <bit>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace hotforge::passes {
namespace {

/// (x << n) | (x >> (width - n)).
Value match_rotation(Builder& b, const Node& node) {
  for (int side = 0; side < 2; ++side) {
    const Node& left = b[node.operands[side]];
    const Node& right = b[node.operands[1 - side]];
    if (left.op != Op::Shl || right.op != Op::ShrLogical || left.operands[0] != right.operands[0]) continue;
    const std::optional<double> up = ir::splat_value(b.graph(), left.operands[1]);
    const std::optional<double> down = ir::splat_value(b.graph(), right.operands[1]);
    if (up > 0 && down > 0 && *up + *down == ir::info(node.type.dtype).bits) return b.add(Op::Rotl, left.operands);
  }
  return kNoValue;
}

Value reduce(Builder& b, const Node& node) {
  if (node.op == Op::Or) return match_rotation(b, node);
  if (node.op != Op::Div && node.op != Op::Rem && node.op != Op::Pow) return kNoValue;
  const std::optional<double> constant = ir::splat_value(b.graph(), node.operands[1]);
  if (!constant) return kNoValue;
  const Expr x{&b, node.operands[0]};
  if (ir::is_unsigned(x.dtype())) {
    const uint64_t divisor = *ir::splat_bits(b.graph(), node.operands[1]);
    if (!std::has_single_bit(divisor)) return kNoValue;
    return node.op == Op::Div ? x >> std::countr_zero(divisor) : x & x.like_bits(divisor - 1);
  }
  if (!ir::is_float(x.dtype())) return kNoValue;
  // Only the inverse of a power of two is exact.
  if (int exponent = 0;
      node.op == Op::Div && std::abs(std::frexp(*constant, &exponent)) == 0.5 && std::abs(exponent) < 100)
    return x * (1 / *constant);
  if (node.op != Op::Pow) return kNoValue;
  if (constant == 1) return x;
  if (constant == 2) return x * x;
  if (constant == 3) return x * x * x;
  if (constant == -1) return 1 / x;
  return constant == 0.5 ? select(eq(x, -INFINITY), INFINITY, abs(sqrt(x))) : kNoValue;
}

}  // namespace

PassStats reduce_strength(Graph& graph) { return rewrite(graph, reduce); }

}  // namespace hotforge::passes
