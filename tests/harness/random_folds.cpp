#include <numeric>

#include "harness/generator.h"
#include "ir/verify.h"

namespace hotforge::tests {

using ir::Builder;
using ir::Expr;
using ir::Op;
using ir::Value;

Op Generator::combiner(DType dtype) {
  if (ir::is_complex(dtype)) return Op::Add;
  return op_for(dtype, {Op::Add, Op::Add, Op::Max, Op::Min, Op::Xor, Op::And, Op::Or}, {Op::Mul});
}

/// Select stands for taking the second value.
ir::Region Generator::combining(DType dtype, Op op) const {
  // An integer op may hide behind two negations, so that nothing recognises it.
  const bool disguised = dtype <= DType::U64 && random_() % 4 == 0;
  return b_.region({{dtype, {}}, {dtype, {}}}, [&](Builder& inner, const Values& pair) {
    const Expr combined{&inner, op == Op::Select ? pair[1] : inner.add(op, pair)};
    return Values{disguised ? ~~combined : combined};
  });
}

/// How often an initial value counts is left open, so only an op to which that makes no difference gets any but its
/// identity.
Value Generator::initial_value(DType dtype, Op op) {
  if (op != Op::Add && op != Op::Mul && op != Op::Xor && one_in(3)) return scalar(dtype);
  return op == Op::Add ? b_.splat({dtype, {}}, 0) : b_.splat_bits({dtype, {}}, ir::identity_bits(op, dtype));
}

Value Generator::fold(Expr x) {
  const Op op = combiner(x.dtype());
  const Values operands = {x, initial_value(x.dtype(), op)};
  const ir::Attributes attributes{{some_axes(x.type().rank())}, {combining(x.dtype(), op)}};
  return tame(x.wrap(b_.result(b_.add(Op::Reduce, operands, attributes, {}), 0)));
}

Value Generator::normalise(Expr x) {
  const int64_t rank = x.type().rank();
  const Dims axes = one_in(2) && rank > 0 ? Dims{rank - 1} : some_axes(rank);
  const Expr total = tame(x.wrap(b_.fold(combiner(x.dtype()), x, axes)));
  return tame(x * x.wrap(b_.broadcast(total, x.type().dims, other_axes(rank, axes))));
}

/// As JAX writes argmax and argmin, or with ties going to the last position.
Value Generator::arg_extreme(Expr x) {
  if (x.type().rank() == 0 || ir::is_complex(x.dtype())) return fold(x);
  const int64_t axis = below(x.type().rank());
  const Op extreme = one_in(2) ? Op::Max : Op::Min;
  const bool first = !one_in(3);
  const Type value{x.dtype(), {}}, position{DType::I32, {}};
  const ir::Region region = b_.region({value, position, value, position}, [&](Builder& inner, const Values& all) {
    const Expr a{&inner, all[0]}, i{&inner, all[1]}, c{&inner, all[2]}, j{&inner, all[3]};
    const Expr wins = (extreme == Op::Max ? a > c : a < c) | is_nan(a);
    return Values{select(wins, a, c), select(wins | (eq(a, c) & (first ? i < j : i > j)), i, j)};
  });
  const Values operands = {first ? x : without_nan(x), b_.iota(x.type().with(DType::I32), axis),
                           b_.splat_bits(value, ir::identity_bits(extreme, x.dtype())), b_.splat(position, 0)};
  const Value made = b_.add(Op::Reduce, operands, ir::Attributes{{{axis}}, {region}}, {});
  // Which of two zeros is kept is left open.
  return one_in(3) ? Value{abs(x.wrap(b_.result(made, 0)).to(DType::F64))} : b_.result(made, 1);
}

Value Generator::windows(Expr x) {
  Dims sizes, strides, spacing, dilations, padding;
  for (const int64_t size : x.type().dims) {
    sizes.push_back(one_in(2) || product(sizes) > 8 ? 1 : 1 + below(std::min<int64_t>(size, 4)));
    strides.push_back(one_in(2) ? sizes.back() : 1 + below(2));
    for (Dims* list : {&spacing, &dilations}) list->push_back(one_in(8) ? 2 : 1);
    for (int side = 0; side < 2; ++side) padding.push_back(one_in(3) ? below(4) - 1 : 0);
  }
  const Op op = combiner(x.dtype());
  const Values operands = {x, initial_value(x.dtype(), op)};
  const ir::Attributes attributes{{sizes, strides, spacing, dilations, padding}, {combining(x.dtype(), op)}};
  return tame(x.wrap(b_.result(b_.add(Op::ReduceWindow, operands, attributes, {}), 0)));
}

Value Generator::scan(Expr x) {
  const int64_t rank = x.type().rank();
  if (rank == 0) return reshape(x);
  const int64_t axis = below(rank);
  const int64_t size = x.type().dims[axis];
  const Op op = combiner(x.dtype());
  const int64_t reverse = below(2);
  if (size == 0 || !fits({x.type().elements(), size}, 4))
    return tame(x.wrap(b_.add(Op::Scan, {x}, {{axis}, {static_cast<int64_t>(op)}, {reverse}})));
  const Dims ones(rank, 1);
  Dims sizes = ones, padding(2 * rank, 0);
  sizes[axis] = size;
  padding[2 * axis + reverse] = size - 1;
  const Values operands = {x, initial_value(x.dtype(), op)};
  const ir::Attributes attributes{{sizes, ones, ones, ones, padding}, {combining(x.dtype(), op)}};
  return tame(x.wrap(b_.result(b_.add(Op::ReduceWindow, operands, attributes, {}), 0)));
}

/// The gradient of a pooling.
Value Generator::unpool(Expr x) {
  if (ir::is_complex(x.dtype()) || x.type().elements() == 0) return x;
  const bool tiles = one_in(2);
  Dims sizes, strides, padding, counts;
  for (const int64_t size : x.type().dims) {
    sizes.push_back(product(sizes) > 4 ? 1 : 1 + below(std::min<int64_t>(size, 3)));
    strides.push_back(tiles ? sizes.back() : 1 + below(3));
    const Dims edges = {tiles ? 0 : below(sizes.back()), tiles ? 0 : below(sizes.back())};
    append(padding, edges);
    counts.push_back(ir::window_count(size + edges[0] + edges[1], sizes.back(), strides.back(), 1));
  }
  const std::vector<Type> pair(2, {x.dtype(), {}});
  const ir::Region keeps = b_.region(pair, [&](Builder& inner, const Values& all) {
    return Values{inner.add(Op::Le, one_in(2) ? all : Values{all[1], all[0]})};
  });
  const ir::Region adds =
      b_.region(pair, [](Builder& inner, const Values& all) { return Values{inner.add(Op::Add, all)}; });
  const Values operands = {without_nan(x), like({x.dtype(), counts}), b_.splat(pair[0], 0)};
  return tame(
      x.wrap(b_.add(Op::SelectAndScatter, operands, ir::Attributes{{sizes, strides, padding}, {keeps, adds}}, {})));
}

Value Generator::sort(Expr x) {
  const int64_t rank = x.type().rank();
  if (rank == 0 || x.type().elements() > 30'000) return reshape(x);
  const Expr keys = without_nan(x);
  if (!ir::is_complex(x.dtype()) && one_in(4)) {
    const Value made = b_.add(Op::TopK, {keys}, {Dims{below(std::min<int64_t>(x.type().dims.back(), 40) + 1)}});
    return b_.result(made, below(2));
  }
  const int64_t axis = below(rank);
  const int64_t form = below(ir::is_complex(x.dtype()) ? 3 : 5);
  const Values operands = {keys,
                           one_in(2) ? b_.iota(x.type().with(DType::I32), axis) : like(x.type().with(DType::I32))};
  const Type key{x.dtype(), {}}, tag{DType::I32, {}};
  const ir::Region less = b_.region({key, key, tag, tag}, [&](Builder& inner, const Values& all) -> Values {
    const Expr a{&inner, all[0]}, c{&inner, all[1]}, i{&inner, all[2]}, j{&inner, all[3]};
    switch (form) {
      case 0: return {a < c};
      case 1: return {a > c};
      case 2: return {(a < c) | (eq(a, c) & (i > j))};
      case 3: return {a.apply(Op::OrderKey) < c.apply(Op::OrderKey)};
      // No key stands behind this one.
      default: return {~(c <= a)};
    }
  });
  return b_.result(b_.add(Op::Sort, operands, ir::Attributes{{{axis}}, {less}}, {}), below(2));
}

Value Generator::dot(Expr x) {
  const Dims axes = shuffled(sequence(0, x.type().rank()));
  const int64_t used = below(std::min<int64_t>(length(axes), 3) + 1);
  const int64_t batch = below(one_in(8) ? used + 1 : used);
  Dims wanted = pick(x.type().dims, sublist(axes, 0, used));
  const int64_t shared = product(wanted);
  for (int64_t free = one_in(5) ? below(3) : 1; free > 0; --free)
    wanted.push_back(one_of(std::array{1, 2, 5, 16, 33, 70, 130}));
  if (!fits(wanted, 4) || !fits({x.type().elements(), product(wanted) / std::max<int64_t>(shared, 1)}, 20)) return x;
  const Dims order = shuffled(sequence(0, length(wanted)));
  const Dims place = inverse_permutation(order);
  Values operands = {x, like({x.dtype(), pick(wanted, order)})};
  std::vector<Dims> lists = {sublist(axes, 0, batch), sublist(place, 0, batch), sublist(axes, batch, used),
                             sublist(place, batch, used)};
  if (one_in(3)) {
    std::swap(operands[0], operands[1]);
    lists = {lists[1], lists[0], lists[3], lists[2]};
  }
  DType result = x.dtype();
  if (one_in(3)) result = ir::is_narrow_float(result) ? DType::F32 : std::max(result, DType::I32);
  if (!ir::is_complex(result) && one_in(3)) {
    result = one_in(3) ? DType::I32 : DType::F32;
    for (Value& operand : operands) operand = through_narrow_type(x.wrap(operand), result);
  }
  return tame(x.wrap(b_.add(Op::Dot, operands, lists, {result, {}})));
}

/// As weights and activations are stored: in bytes, halves, or codes with scales along some axes.
Value Generator::through_narrow_type(Expr x, DType wide) {
  const DType narrow = one_of(wide == DType::I32 ? std::vector{DType::I8, DType::U8}
                                                 : std::vector{DType::BF16, DType::BF16, DType::F16, DType::F32,
                                                               DType::I8, DType::U8, DType::I4, DType::U4});
  const Expr widened = cast(x, narrow).to(wide);
  if (wide == DType::I32 || ir::is_float(narrow) || one_in(4)) return widened;
  const Dims& dims = x.type().dims;
  const Dims axes = other_axes(length(dims), some_axes(length(dims)));
  const auto spread = [&](DType dtype) {
    return x.wrap(b_.broadcast(like({dtype, pick(dims, axes)}).to(wide), dims, axes));
  };
  return (one_in(2) ? widened : widened - spread(narrow)) * spread(DType::I4);
}

Value Generator::convolution(Expr x) {
  while (x.type().rank() < 2) x = x.wrap(reshape(x));
  const int64_t rank = x.type().rank();
  const Dims input_order = shuffled(sequence(0, rank));
  const Dims input = pick(x.type().dims, input_order);
  const auto divisor = [&](int64_t size) {
    return std::gcd(size, one_in(2) ? std::max<int64_t>(size, 1) : 1 + below(4));
  };
  const int64_t feature_groups = one_in(3) ? divisor(input.back()) : 1;
  const int64_t batch_groups = feature_groups == 1 && one_in(5) ? divisor(input[0]) : 1;
  Dims kernel = {input.back() / feature_groups}, strides, padding, dilations, spacing, reversal;
  for (int64_t axis = 1; axis < rank - 1; ++axis) {
    kernel.push_back(1 + below(std::min<int64_t>(input[axis] + 1, 4)));
    strides.push_back(one_in(3) ? 1 + below(3) : 1);
    for (int side = 0; side < 2; ++side) padding.push_back(one_in(2) ? 0 : below(4) - 1);
    for (Dims* list : {&dilations, &spacing}) list->push_back(one_in(4) ? 2 + below(2) : 1);
    reversal.push_back(one_in(5) ? 1 : 0);
  }
  kernel.push_back(feature_groups * batch_groups * one_of(std::array{1, 1, 2, 5, 16}));
  if (!fits(kernel) || !fits({x.type().elements() / std::max<int64_t>(input.back(), 1), product(kernel)}, 8)) return x;
  const Dims kernel_order = shuffled(sequence(0, rank));
  const Values operands = {x, like({x.dtype(), pick(kernel, inverse_permutation(kernel_order))})};
  return tame(x.wrap(b_.add(Op::Convolution, operands,
                            {input_order,
                             kernel_order,
                             shuffled(sequence(0, rank)),
                             strides,
                             padding,
                             dilations,
                             spacing,
                             reversal,
                             {feature_groups},
                             {batch_groups}},
                            x.type())));
}

Value Generator::fft(Expr x) {
  const int64_t rank = x.type().rank();
  if (style_.whole_numbers || rank == 0 || x.type().elements() == 0) return dot(x);
  const int64_t kind = below(4);
  Dims lengths = sublist(x.type().dims, rank - 1 - below(std::min<int64_t>(rank, 3)), rank);
  if (kind == ir::kInverseRealFft) lengths.back() = std::max<int64_t>(1, 2 * lengths.back() - 1 - below(2));
  if (x.type().elements() * std::ranges::max(lengths) > 1'200'000) return x;
  const DType complex = ir::complex_type(x.dtype());
  return b_.add(Op::Fft, {cast(x, kind == ir::kRealFft ? ir::real_type(complex) : complex)}, {{kind}, lengths});
}

/// So well conditioned that every way to factorise it agrees closely.
Expr Generator::dominant_diagonal(const Type& type) {
  const Type real = type.with(ir::real_type(type.dtype));
  const auto bounded = [&] { return minimum(maximum(without_nan(like(real)), -1), 1); };
  const auto position = [&](int64_t axis) { return Expr{&b_, b_.iota(type.with(DType::I32), type.rank() - axis)}; };
  const Expr re = select(eq(position(1), position(2)), 8 * std::ranges::max(type.dims) + 1, bounded());
  return ir::is_complex(type.dtype) ? re.apply(Op::Complex, select(eq(position(1), position(2)), 0, bounded())) : re;
}

Value Generator::linear_algebra(Expr x) {
  if (style_.whole_numbers) return convolution(x);
  const DType dtype = x.dtype() >= DType::F32 ? x.dtype() : DType::F32;
  const auto some_size = [&] { return one_in(8) ? below(80) : 1 + below(12); };
  const int64_t size = some_size();
  const Dims batch = one_in(2) || size > 20 ? Dims{} : Dims{1 + below(one_in(4) ? 20 : 3)};
  const int64_t form = below(3);
  const Type square{dtype, join(batch, {size, size})};
  if (form == 0) {
    const int64_t lower = below(2);
    const Expr factor = x.wrap(b_.add(Op::Cholesky, {dominant_diagonal(square)}, {Dims{lower}}));
    const auto position = [&](int64_t axis) { return x.wrap(b_.iota(square.with(DType::I32), length(batch) + axis)); };
    return select(position(lower) <= position(1 - lower), factor, 0);
  }
  if (form == 1) {
    Value matrix = dominant_diagonal(one_in(3) ? Type{dtype, join(batch, {size, some_size()})} : square);
    if (one_in(2)) matrix = b_.reverse(matrix, {length(batch)});
    return b_.result(b_.add(Op::Lu, {matrix}), one_in(2) ? 0 : 1 + below(2));
  }
  const int64_t left = below(2), unit = below(2), others = some_size();
  const Expr factors = dominant_diagonal(square);
  const Values operands = {unit != 0 ? factors * (1.0 / 512) : factors,
                           like({dtype, join(batch, left != 0 ? Dims{size, others} : Dims{others, size})})};
  return b_.add(Op::TriangularSolve, operands, {{left}, {below(2)}, {unit}, {1 + below(3)}});
}

}  // namespace hotforge::tests
