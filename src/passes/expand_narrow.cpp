#include "passes/expand.h"

namespace hotforge::passes {
namespace {

DType widened(DType dtype) {
  if (ir::is_narrow_float(dtype)) return DType::F32;
  return !ir::is_narrow_integer(dtype) ? dtype : ir::is_signed(dtype) ? DType::I8 : DType::U8;
}

/// Ops that see the bits of an integer must not see those that widening adds.
Expr operand_for(Op op, Expr x, size_t position) {
  const bool is_shift = op == Op::Shl || op == Op::ShrLogical || op == Op::ShrArithmetic;
  if (!is_shift && op != Op::Popcount && op != Op::Clz) return x.to(widened(x.dtype()));
  const int bits = ir::info(x.dtype()).bits;
  return x.as(op == Op::ShrArithmetic && position == 0 ? ir::signed_type(bits) : ir::unsigned_type(bits)).to(DType::I8);
}

/// The product is exact in f64. The sum is rounded to an odd mantissa there, so that narrowing it is the one rounding.
Expr fused_multiply_add(Expr a, Expr b, Expr c) {
  const Expr product = a.to(DType::F64) * b.to(DType::F64);
  const Expr addend = c.to(DType::F64);
  const Expr sum = product + addend;
  const Expr taken = sum - product;
  const Expr lost = (product - (sum - taken)) + (addend - taken);
  const Expr towards_zero = bits_of(sum) - ne(lost < 0, sum < 0).to(DType::U64);
  return select(abs(lost) > 0, (towards_zero | 1).as(DType::F64), sum).to(a.dtype());
}

}  // namespace

Value expand_narrow(Builder& b, const Node& node) {
  if (node.op == Op::Iota && widened(node.type.dtype) != node.type.dtype)
    return b.convert(b.iota(node.type.with(DType::I64), node.number()), node.type.dtype);
  const bool computes =
      ir::has_trait(node.op, ir::kElementwise)
          ? node.op != Op::Convert && node.op != Op::Bitcast && node.op != Op::Select
          : node.op == Op::Fold || node.op == Op::Cholesky || node.op == Op::TriangularSolve || node.op == Op::Lu;
  if (node.op == Op::Scatter &&
      widened(b.dtype(node.operands[node.results().size()])) != b.dtype(node.operands[node.results().size()])) {
    Values operands = node.operands;
    operands[node.results().size()] = b.convert(operands[node.results().size()], DType::I32);
    return b.add_like(node, operands, {});
  }
  if (node.op == Op::Gather || node.op == Op::DynamicSlice || node.op == Op::DynamicUpdate) {
    Values operands = node.operands;
    for (size_t i = node.op == Op::DynamicUpdate ? 2 : 1; i < operands.size(); ++i)
      operands[i] = b.convert(operands[i], widened(b.dtype(operands[i])));
    return operands == node.operands ? kNoValue : b.add_like(node, operands, node.type);
  }
  if (!computes) return kNoValue;
  const DType dtype = b.dtype(node.operands[0]);
  if (widened(dtype) == dtype) return kNoValue;
  const Expr x{&b, node.operands[0]};
  if (node.op == Op::Fma) return fused_multiply_add(x, x.wrap(node.operands[1]), x.wrap(node.operands[2]));
  if ((node.op == Op::Neg || node.op == Op::Abs) && ir::is_float(dtype) &&
      ir::info(dtype).specials == ir::Specials::Ieee) {
    const uint64_t sign = uint64_t{1} << (ir::info(dtype).bits - 1);
    const Expr bits = bits_of(x);
    return (node.op == Op::Neg ? bits ^ bits.like_bits(sign) : bits & bits.like_bits(sign - 1)).as(dtype);
  }
  Values operands;
  for (const Value operand : node.operands) operands.push_back(operand_for(node.op, x.wrap(operand), operands.size()));
  Values results = b.results(b.add_like(node, operands, {}));
  if (node.op == Op::Clz) results[0] = x.wrap(results[0]) - (8 - ir::info(dtype).bits);
  results[0] = b.convert(results[0], node.op == Op::Lu ? dtype : node.type.dtype);
  return node.op == Op::Lu ? b.tuple(results) : results[0];
}

}  // namespace hotforge::passes
