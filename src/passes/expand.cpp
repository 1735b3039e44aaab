#include "passes/expand.h"

#include <cmath>

#include "ir/packing.h"
#include "ir/scatter.h"
#include "passes/passes.h"

namespace hotforge::passes {
namespace {

Expr sign(Expr x) {
  if (ir::is_unsigned(x.dtype())) return ne(x, 0).to(x.dtype());
  if (ir::is_signed(x.dtype())) return select(x < 0, -1, ne(x, 0).to(x.dtype()));
  // Not x itself where it equals zero: a subnormal does too.
  return select(is_nan(x), x, copy_sign(select(eq(x, 0), 0, x.like(1)), x));
}

/// The largest float below one half makes the sum round the right way.
Expr round_away(Expr x) {
  const Expr almost_half = x.like_bits(ir::encode(x.dtype(), 0.5) - 1);
  return copy_sign((abs(x) + almost_half).apply(Op::Floor), x);
}

Expr order_key(Expr x, DType key) {
  if (x.dtype() == DType::Bool || ir::is_unsigned(x.dtype()) || ir::is_unsigned_float(x.dtype()))
    return (ir::is_float(x.dtype()) ? bits_of(x) : x).to(key);
  const Expr bits = bits_of(x);
  const Expr top = bits.like_bits(uint64_t{1} << (ir::info(x.dtype()).bits - 1));
  if (!ir::is_float(x.dtype())) return (bits ^ top).to(key);
  return (bits ^ (bits.apply(Op::ShrArithmetic, bits.like(ir::info(x.dtype()).bits - 1)) | top)).to(key);
}

Expr reduce_precision(Expr x, int64_t exponent_bits, int64_t mantissa_bits) {
  const ir::DTypeInfo& format = ir::info(x.dtype());
  Expr bits = bits_of(x);
  const auto word = [&](uint64_t value) { return bits.like_bits(value); };
  if (const int64_t dropped = format.mantissa_bits - mantissa_bits; dropped > 0) {
    const uint64_t last = uint64_t{1} << dropped;
    bits = (bits + ((bits >> dropped) & 1) + word(last / 2 - 1)) & word(-last);
  }
  if (exponent_bits < format.exponent_bits) {
    const int64_t bias = (int64_t{1} << (exponent_bits - 1)) - 1;
    const Expr infinity = word(((uint64_t{1} << format.exponent_bits) - 1) << format.mantissa_bits);
    const Expr exponent = (bits & infinity) >> format.mantissa_bits;
    const Expr zero = bits & word(uint64_t{1} << (format.exponent_bits + format.mantissa_bits));
    bits = select(exponent > format.bias + bias, zero | infinity,
                  select(exponent <= std::max<int64_t>(0, format.bias - bias), zero, bits));
  }
  return select(is_nan(x), x, bits.as(x.dtype()));
}

Expr integer_power(Expr base, Expr exponent) {
  const int bits = ir::info(base.dtype()).bits;
  const std::optional<double> known = ir::splat_value(base.builder->graph(), exponent);
  Expr result = base.like(1);
  Expr square = base;
  for (int bit = 0; bit < bits && !(known && *known >= 0 && *known < std::ldexp(1, bit));
       ++bit, square = square * square) {
    result = select(ne((exponent >> bit) & 1, 0), result * square, result);
  }
  return ir::is_signed(base.dtype()) ? select((exponent < 0) & ne(abs(base), 1), 0, result) : result;
}

Value expand_elementwise(Builder& b, const Node& node) {
  const Expr x{&b, node.operands[0]};
  const DType dtype = x.dtype();
  if (node.op == Op::OrderKey) return order_key(x, node.type.dtype);
  if (node.op == Op::ReducePrecision) return reduce_precision(x, node.number(0), node.number(1));
  if (has_expanded_type(b[x])) return kNoValue;
  switch (node.op) {
    case Op::Sign: return sign(x);
    case Op::RoundAway: return round_away(x);
    case Op::IsFinite: return abs(x) < INFINITY;
    case Op::Real: return x;
    case Op::Imag: return x.like(0);
    case Op::Pow: return ir::is_integer(dtype) ? integer_power(x, x.wrap(node.operands[1])) : kNoValue;
    default: return kNoValue;
  }
}

bool is_empty(const Builder& b, Value value) { return b.type(value).elements() == 0; }

/// For a node with results to compute, but an operand without elements.
Value expand_empty_operand(Builder& b, const Node& node) {
  switch (node.op) {
    case Op::Concatenate: {
      Values pieces = node.operands;
      pieces.erase(std::remove_if(pieces.begin(), pieces.end(), [&](Value piece) { return is_empty(b, piece); }),
                   pieces.end());
      return b.concatenate(pieces, node.number());
    }
    case Op::Pad: return b.broadcast(node.operands[1], node.type.dims);
    case Op::DynamicUpdate: return node.operands[0];
    case Op::Scatter:
      if (!is_empty(b, node.operands[0]) && !is_empty(b, node.operands.back())) return kNoValue;
      return b.tuple(sublist(node.operands, 0, length(node.results())));
    case Op::Gather: return is_empty(b, node.operands[0]) ? b.splat(node.type, 0) : kNoValue;
    case Op::Fold: return b.identity(static_cast<Op>(node.number(ir::fold::kCombiner)), node.type);
    // The padding of an empty input still meets the weights, which may not be finite.
    case Op::Convolution: return is_empty(b, node.operands[1]) ? b.splat(node.type, 0) : kNoValue;
    case Op::Dot:
    case Op::PackedDot:
    case Op::ScaledDot:
    case Op::Fft: return b.splat(node.type, 0);
    default: return kNoValue;
  }
}

/// Gives both operands the type that the sum is kept in.
Value expand_dot(Builder& b, const Node& node) {
  DType sum = node.type.dtype;
  for (const Value operand : node.operands) {
    const DType dtype = b.dtype(operand);
    if (!ir::is_complex(sum) && dtype >= DType::F32) sum = std::max(sum, dtype);
    if (!ir::is_complex(sum) && ir::is_narrow_float(dtype)) sum = std::max(sum, DType::F32);
  }
  if (ir::is_narrow_float(sum)) sum = DType::F32;
  if (ir::is_narrow_integer(sum)) sum = DType::I8;
  if (sum == node.type.dtype && sum == b.dtype(node.operands[0]) && sum == b.dtype(node.operands[1])) return kNoValue;
  const Value lhs = b.convert(node.operands[0], sum);
  return b.convert(b.add_like(node, {lhs, b.convert(node.operands[1], sum)}, {sum, {}}), node.type.dtype);
}

/// A sum in bf16 stops growing at 256 times its terms. A few updates do not repay converting the whole array, though.
Value scatter_in_f32(Builder& b, const Node& node) {
  const Type& type = node.results()[0];
  const std::optional<Op> combiner = ir::combiner_of(node.region());
  if (!combiner || !ir::is_half(type.dtype) || ir::ScatterAxes(b.graph(), node).one_window_per_batch ||
      4 * b.type(node.operands[2]).elements() < type.elements())
    return kNoValue;
  const Type wide{DType::F32, {}};
  const ir::Region region =
      b.region({wide, wide}, [&](Builder& inner, const Values& pair) { return Values{inner.add(*combiner, pair)}; });
  const Values operands = {b.convert(node.operands[0], DType::F32), node.operands[1],
                           b.convert(node.operands[2], DType::F32)};
  const Value totals = b.add(Op::Scatter, operands, ir::Attributes{node.attributes->lists, {region}}, {});
  return b.tuple({b.convert(b.result(totals, 0), type.dtype)});
}

/// Leaves nothing but elementwise ops, constants and barriers in the region of a scatter or a reduction.
Value flatten_region(Builder& b, const Node& node) {
  const Graph& region = node.region();
  const std::vector<bool> live = find_live(region);
  for (Value value = region.parameter_count; value < region.size(); ++value) {
    const Op op = region[region[value].op == Op::Result ? region[value].operands[0] : value].op;
    const bool plain = op == Op::Constant || op == Op::Barrier || ir::has_trait(op, ir::kElementwise);
    if (!live[value] || (plain && region[value].type.rank() == 0)) continue;
    return b.insert(with_regions(node, {b.region(region.parameter_types(), [&](Builder& inner, const Values& all) {
                                   return inner.map(region, all);
                                 })}));
  }
  return kNoValue;
}

}  // namespace

Value expand_composite(Builder& b, const Node& node) {
  if (!ir::has_trait(node.op, ir::kMultiple) && node.type.elements() == 0)
    return node.op == Op::Constant ? kNoValue : b.constant(node.type, nullptr);
  if (ir::has_trait(node.op, ir::kElementwise)) return expand_elementwise(b, node);
  if (std::ranges::any_of(node.operands, [&](Value operand) { return is_empty(b, operand); })) {
    if (const Value value = expand_empty_operand(b, node); value != kNoValue) return value;
  }
  switch (node.op) {
    case Op::Map: return b.map(node.region(), node.operands)[0];
    case Op::Dot: return expand_dot(b, node);
    case Op::Attention: return expand_attention(b, node);
    case Op::Scatter:
    case Op::Reduce: {
      const Value value = node.op == Op::Reduce ? expand_reduce(b, node) : scatter_in_f32(b, node);
      return value != kNoValue ? value : flatten_region(b, node);
    }
    case Op::Fold:
      return product(pick(b.dims(node.operands[0]), node.list())) == 1 ? b.reshape(node.operands[0], node.type.dims)
                                                                       : kNoValue;
    case Op::Scan: return expand_scan(b, node);
    case Op::ReduceWindow: return expand_reduce_window(b, node);
    case Op::SelectAndScatter: return expand_select_and_scatter(b, node);
    case Op::Convolution: return expand_convolution(b, node);
    case Op::Winograd: return expand_winograd(b, node);
    case Op::Sort: return expand_sort(b, node);
    case Op::TopK: return expand_top_k(b, node);
    case Op::Threefry: return expand_threefry(b, node);
    case Op::RandomBits: return expand_random_bits(b, node);
    case Op::Cholesky: return expand_cholesky(b, node);
    case Op::TriangularSolve: return expand_triangular_solve(b, node);
    case Op::Lu: return expand_lu(b, node);
    default: return kNoValue;
  }
}

PassStats expand(Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) {
    return node.op == Op::ColumnFft ? expand_column_fft(b, node) : expand_composite(b, node);
  });
}

bool has_expanded_type(const Node& node) {
  const DType dtype = node.type.dtype;
  return ir::is_complex(dtype) || ir::is_narrow_float(dtype) || ir::is_narrow_integer(dtype);
}

PassStats expand_types(Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) {
    for (const auto rule : {expand_composite, expand_complex, expand_narrow}) {
      if (const Value value = rule(b, node); value != kNoValue) return value;
    }
    return kNoValue;
  });
}

}  // namespace hotforge::passes
