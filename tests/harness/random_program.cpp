#include "harness/random_program.h"

#include "harness/generator.h"

namespace hotforge::tests {

using ir::Builder;
using ir::DType;
using ir::Expr;
using ir::Op;
using ir::Type;
using ir::Value;
using ir::Values;

void Generator::grow(int steps) {
  using G = Generator;
  static constexpr std::array kCommon = {
      &G::unary,       &G::unary,     &G::binary,    &G::binary,    &G::binary,  &G::binary, &G::choose,
      &G::convert,     &G::reshape,   &G::transpose, &G::broadcast, &G::slice,   &G::pad,    &G::fold,
      &G::concatenate, &G::normalise, &G::dynamic,   &G::gather,    &G::scatter, &G::dot,    &G::control};
  static constexpr std::array kRare = {&G::bits,   &G::map,  &G::arg_extreme, &G::windows, &G::scan,
                                       &G::unpool, &G::sort, &G::convolution, &G::fft,     &G::linear_algebra};
  for (int step = 0; step < steps; ++step) {
    const uint64_t move = style_.focus.empty() ? random_() : one_of(style_.focus);
    const bool rare = move % (style_.focus.empty() ? 6 : 3) == 0;
    const Value made = (this->*(rare ? kRare[move / 6 % kRare.size()] : kCommon[move / 6 % kCommon.size()]))(recent());
    const Dims& dims = b_.dims(made);
    if (fits(dims) && length(dims) <= 6 && (product(dims) > 0 || one_in(3))) pool_.push_back(made);
  }
}

Expr Generator::recent() {
  return {&b_, pool_[pool_.size() - 1 - below(one_in(3) ? length(pool_) : std::min<int64_t>(3, length(pool_)))]};
}

Type Generator::random_type(Random& random, int64_t most_elements) {
  static constexpr std::array<int64_t, 18> kSizes = {1,  2,  3,  4,  5,   7,   8,   12,   16,
                                                     17, 31, 48, 64, 100, 256, 700, 1025, 20'011};
  Type type{random_dtype(random), {}};
  const size_t choices = random() % 2 == 0 ? 8 : kSizes.size();
  for (uint64_t rank = random() % 5; rank > 0; --rank) {
    const int64_t size = random() % 4 == 0 ? 1 + static_cast<int64_t>(random() % 300) : kSizes[random() % choices];
    if (type.elements() * size <= most_elements) type.dims.push_back(size);
  }
  if (random() % 100 == 0) type.dims.push_back(0);
  return type;
}

DType Generator::random_dtype(Random& random) {
  static constexpr std::array kCommon = {DType::F32, DType::F32, DType::F32,  DType::F32, DType::F32, DType::F64,
                                         DType::F64, DType::I32, DType::I32,  DType::I64, DType::U32, DType::U8,
                                         DType::C64, DType::F16, DType::Bool, DType::BF16};
  const DType dtype =
      random() % 5 == 0 ? static_cast<DType>(random() % ir::kDTypeCount) : kCommon[random() % kCommon.size()];
  // These have no negative numbers, so they are only converted to and from.
  return ir::is_unsigned_float(dtype) ? DType::C128 : dtype;
}

Dims Generator::shuffled(Dims dims) {
  for (int64_t i = length(dims) - 1; i > 0; --i) std::swap(dims[i], dims[below(i + 1)]);
  return dims;
}

Expr Generator::constant(const Type& type) {
  if (type.elements() <= 64 && one_in(3)) {
    const Array array = style_.whole_numbers ? whole_numbers(type, random_) : wild_numbers(type, random_);
    return {&b_, b_.constant(type, array.bytes.data())};
  }
  static constexpr std::array<double, 14> kValues = {0, 1, 2, 3, -1, -0.0, 4, 5, 0.5, 8, 31, 0.1, INFINITY, NAN};
  const size_t choices = type.dtype <= DType::U64 ? 11 : style_.whole_numbers ? 8 : kValues.size();
  return {&b_, b_.splat(type, kValues[below(static_cast<int64_t>(choices))])};
}

Expr Generator::like(const Type& type) {
  Expr x = recent();
  for (int tries = 0; tries < 4 && x.type().dims != type.dims; ++tries) x = recent();
  if (one_in(7) || (x.type().dims != type.dims && x.type().elements() == 0)) return constant(type);
  if (x.type().dims == type.dims) return cast(x, type.dtype);
  Dims axes;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (!one_in(3)) axes.push_back(axis);
  }
  while (product(pick(type.dims, axes)) > x.type().elements()) axes.erase(axes.begin() + below(length(axes)));
  const Dims part = pick(type.dims, axes);
  const int64_t first = below(x.type().elements() - product(part) + 1);
  const Value flat = b_.reshape(x, {x.type().elements()});
  const Value piece = b_.reshape(b_.slice_axis(flat, 0, first, first + product(part)), part);
  return cast(x.wrap(b_.broadcast(piece, type.dims, axes)), type.dtype);
}

Expr Generator::tame(Expr x) const {
  if (!style_.whole_numbers || x.dtype() <= DType::U64) return x;
  if (ir::is_complex(x.dtype())) return tame(x.apply(Op::Real)).apply(Op::Complex, tame(x.apply(Op::Imag)));
  return minimum(maximum(x, -6), 6);
}

Expr Generator::without_nan(Expr x) { return x.dtype() <= DType::U64 ? x : select(is_nan(x), 0, x); }

Expr Generator::cast(Expr x, DType dtype) const {
  return dtype == x.dtype() ? x : tame((dtype == DType::F4E2M1FN ? without_nan(x) : x).to(dtype));
}

Op Generator::op_for(DType dtype, std::vector<Op> exact_ops, const std::vector<Op>& inexact_ops) {
  if (dtype <= DType::U64 || (!style_.whole_numbers && dtype != DType::F4E2M1FN)) append(exact_ops, inexact_ops);
  std::erase_if(exact_ops, [&](Op op) { return !ir::accepts(op, dtype); });
  return one_of(exact_ops);
}

Value Generator::unary(Expr x) {
  if (style_.whole_numbers && ir::is_complex(x.dtype()))
    return x.apply(one_of(std::array{Op::Neg, Op::Real, Op::Imag}));
  return x.apply(op_for(
      x.dtype(),
      {Op::Neg, Op::Abs, Op::Not, Op::Popcount, Op::Clz, Op::Floor, Op::Ceil, Op::RoundEven, Op::RoundAway, Op::Sign,
       Op::Real, Op::Imag, Op::IsFinite},
      {Op::Sqrt, Op::Rsqrt, Op::Cbrt, Op::Exp,  Op::Exp2, Op::Expm1, Op::Log,      Op::Log2, Op::Log1p, Op::Sin,
       Op::Cos,  Op::Tan,   Op::Tanh, Op::Asin, Op::Acos, Op::Atan,  Op::Logistic, Op::Erf,  Op::Erfc,  Op::ErfInv}));
}

Value Generator::binary(Expr x) {
  const Expr y = one_in(12) ? x : like(x.type());
  if (ir::is_float(x.dtype()) && one_in(20))
    return tame(ir::is_narrow_float(x.dtype()) || one_in(2) ? x * y + like(x.type()) : fma(x, y, like(x.type())));
  if (ir::is_float(x.dtype()) && !ir::is_narrow_float(x.dtype()) && one_in(40)) return x.apply(Op::Complex, y);
  const Op op = op_for(x.dtype(),
                       {Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Max, Op::Min, Op::And, Op::Or, Op::Xor,
                        Op::Shl, Op::ShrLogical, Op::ShrArithmetic},
                       {Op::Div, Op::Rem, Op::Atan2, Op::Pow});
  return tame(one_in(4) ? y.apply(op, x) : x.apply(op, y));
}

Value Generator::choose(Expr x) {
  const Expr y = like(x.type());
  const Expr test = x.apply(one_of(std::array{Op::Eq, Op::Ne, Op::Lt, Op::Le}), y);
  if (one_in(8)) return test;
  return select(one_in(8) ? ~test : test, x, one_in(2) ? y : like(x.type()));
}

Value Generator::convert(Expr x) {
  if (ir::is_float(x.dtype()) && !style_.whole_numbers && one_in(12))
    return x.to(one_in(2) ? DType::F8E8M0FNU : DType::F8E5M3FNU).to(DType::F32);
  const DType dtype = random_dtype(random_);
  return one_in(6) ? cast(cast(x, dtype), x.dtype()) : cast(x, dtype);
}

Value Generator::bits(Expr x) {
  const int width = ir::info(x.dtype()).bits;
  if (x.dtype() == DType::Bool || ir::is_complex(x.dtype()) || one_in(5)) {
    const Type words = x.type().with(DType::U32);
    const Values operands = {like(words), like(words), like(words), cast(x, DType::U32)};
    return b_.result(b_.add(Op::Threefry, operands), below(2));
  }
  if (ir::is_integer(x.dtype()) && one_in(3)) {
    const int64_t turn = below(width);
    return x << turn | x >> (width - turn);
  }
  if (x.dtype() >= DType::BF16 && one_in(3)) return b_.add(Op::ReducePrecision, {x}, {{3 + below(9)}, {1 + below(30)}});
  if (width >= 16 && one_in(3)) return b_.reinterpret(without_nan(x), {DType::U8, join(x.type().dims, {width / 8})});
  if (one_in(3)) return without_nan(x).apply(Op::OrderKey);
  const DType other = random_dtype(random_);
  if (!style_.whole_numbers && !ir::is_complex(other) && ir::info(other).bits == width) return without_nan(x).as(other);
  return without_nan(x).as(ir::signed_type(width));
}

Value Generator::map(Expr x) {
  const Expr y = like(x.type());
  const ir::Region region = b_.region({{x.dtype(), {}}, {x.dtype(), {}}}, [&](Builder& inner, const Values& pair) {
    const Expr a{&inner, pair[0]}, c{&inner, pair[1]};
    return Values{select(a < c, a, c + 1)};
  });
  return tame(x.wrap(b_.add(Op::Map, {x, y}, ir::Attributes{{sequence(0, x.type().rank())}, {region}}, x.type())));
}

Values Generator::nested(Builder& inner, const std::vector<Type>& results) {
  Generator generator(inner, random_, {style_.whole_numbers, style_.most_elements, style_.focus, style_.depth + 1});
  generator.grow(static_cast<int>(below(8)));
  Values values;
  for (const Type& type : results) {
    // Parameters returned as they are, or in another's place, test how carries share memory.
    const auto parameter = static_cast<Value>(below(inner.graph().parameter_count));
    values.push_back(inner.type(parameter) == type && one_in(2) ? parameter : generator.like(type));
  }
  return values;
}

Value Generator::control(Expr x) {
  if (style_.depth >= 2) return binary(x);
  if (one_in(4)) {
    const Values passed = b_.results(b_.add(Op::Barrier, {recent(), x}));
    pool_.push_back(passed[0]);
    return passed[1];
  }
  const Values carries = {x, like(x.type()), recent()};
  const std::vector<Type> results = b_.graph().types(carries);
  Values operands = {b_.splat({DType::I32, {}}, 0)};
  append(operands, carries);
  operands.push_back(recent());
  std::vector<Type> types = b_.graph().types(operands);
  ir::Attributes attributes;
  const bool is_loop = !one_in(3);
  if (is_loop) {
    attributes.regions.push_back(b_.region(types, [&](Builder& inner, const Values& all) {
      const Expr counter{&inner, all[0]};
      const Expr counting = counter < below(5);
      if (!one_in(4)) return Values{counting};
      return Values{counting & ((counter < 1) | counter.wrap(nested(inner, {{DType::Bool, {}}})[0]))};
    }));
    attributes.regions.push_back(b_.region(types, [&](Builder& inner, const Values& all) {
      Values next = nested(inner, results);
      next.insert(next.begin(), Expr{&inner, all[0]} + 1);
      return next;
    }));
  } else {
    operands[0] = one_in(2) ? scalar(DType::I32) : scalar(DType::Bool).to(DType::I32);
    types.erase(types.begin());
    for (int64_t left = one_in(10) ? 1 : 2 + below(2); left > 0; --left)
      attributes.regions.push_back(
          b_.region(types, [&](Builder& inner, const Values&) { return nested(inner, results); }));
  }
  const Values made = b_.results(b_.add(is_loop ? Op::While : Op::Case, operands, std::move(attributes), {}));
  pool_.insert(pool_.end(), made.end() - 3, made.end() - 1);
  return made.back();
}

Trial random_trial(uint64_t seed, int steps) {
  Random random(seed);
  const uint64_t scale = random() % 20;
  Generator::Style style{seed % 2 == 0, scale == 0 ? 150'000 : scale < 4 ? 20'000 : 2'000};
  for (uint64_t moves = seed % 4 < 2 ? 0 : 1 + random() % 5; moves > 0; --moves) style.focus.push_back(random());
  if (!style.focus.empty()) steps = std::min(steps, static_cast<int>(2 * style.focus.size() + random() % 6));
  std::vector<Type> parameters = {Generator::random_type(random, style.most_elements),
                                  Generator::random_type(random, style.most_elements)};
  parameters.push_back(parameters[1]);
  Trial trial;
  for (const Type& type : parameters) {
    trial.inputs.push_back(style.whole_numbers ? whole_numbers(type, random) : wild_numbers(type, random));
    trial.program.donated.push_back(random() % 2 == 0);
  }
  Builder b(parameters, nullptr, Builder::Duplicates::Keep);
  Generator generator(b, random, style);
  Values results;
  // Some results come early, before roundings have made the reference vague.
  for (int part = 0; part < 4; ++part) {
    generator.grow((steps + part) / 4);
    if (part == 3 || random() % 2 == 0) results.push_back(generator.recent());
  }
  results.push_back(generator.recent());
  trial.program.graph = b.finish(results);
  return trial;
}

}  // namespace hotforge::tests
