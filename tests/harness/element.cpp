#include "harness/element.h"

#include <bit>
#include <complex>
#include <cstring>

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Op;
using Complex = std::complex<long double>;
using Wide = __int128;

Wide wide_value(DType dtype, uint64_t bits) {
  return ir::is_signed(dtype) ? Wide{ir::integer_value(dtype, bits)} : Wide{bits};
}

uint64_t integer_power(Wide base, Wide exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent > 0; exponent /= 2, square *= square)
    result *= exponent % 2 == 1 ? square : 1;
  return result;
}

uint64_t on_integers(Op op, DType dtype, uint64_t x, uint64_t y) {
  const Wide a = wide_value(dtype, x);
  const Wide b = wide_value(dtype, y);
  const uint64_t width = ir::info(dtype).bits;
  switch (op) {
    case Op::Add: return dtype == DType::Bool ? x | y : x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return b == 0 ? -1 : a / b;
    case Op::Rem: return b == 0 ? a : a % b;
    case Op::Max: return std::max(a, b);
    case Op::Min: return std::min(a, b);
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::Shl: return y < width ? x << y : 0;
    case Op::ShrLogical: return y < width ? x >> y : 0;
    case Op::ShrArithmetic: return ir::integer_value(ir::signed_type(width), x) >> std::min(y, width - 1);
    case Op::Pow: return integer_power(a, b);
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::Neg: return -x;
    case Op::Abs: return a < 0 ? -a : a;
    case Op::Not: return ~x;
    case Op::Popcount: return std::popcount(x);
    case Op::Clz: return width - std::bit_width(x);
    case Op::Sign: return a < 0 ? -1 : a > 0 ? 1 : 0;
    default: bug("the reference has no {} on integers", ir::info(op).name);
  }
}

Complex complex_function(Op op, Complex z, Complex w) {
  switch (op) {
    case Op::Sqrt: return std::sqrt(z);
    case Op::Rsqrt: return 1.0L / std::sqrt(z);
    case Op::Cbrt: return std::exp(std::log(z) / 3.0L);
    case Op::Exp: return std::exp(z);
    case Op::Exp2: return std::exp(z * std::log(2.0L));
    case Op::Expm1: return std::exp(z) - 1.0L;
    case Op::Log: return std::log(z);
    case Op::Log2: return std::log(z) / std::log(2.0L);
    case Op::Log1p: return std::log(z + 1.0L);
    case Op::Sin: return std::sin(z);
    case Op::Cos: return std::cos(z);
    case Op::Tan: return std::tan(z);
    case Op::Tanh: return std::tanh(z);
    case Op::Logistic: return 1.0L / (std::exp(-z) + 1.0L);
    case Op::Pow: return std::exp(w * std::log(z));
    case Op::Atan2: return Complex(0, -1) * std::log((w + Complex(0, 1) * z) / std::sqrt(z * z + w * w));
    case Op::Sign: return z / std::abs(z);
    default: bug("the reference has no {} on complex numbers", ir::info(op).name);
  }
}

/// Only for moderate arguments. The margin grows with the function's condition, and swallows a branch cut.
Element complex_math(Op op, DType part, const Element& a, const Element& b) {
  const auto is_plain = [](Range x) { return x.is_point() && x.largest() < 30 && (x.low == 0 || x.largest() > 1e-3); };
  if (!std::ranges::all_of(std::array{a.re, a.im, b.re, b.im}, is_plain)) return Element::any();
  const Complex z(a.re.low, a.im.low);
  const Complex w(b.re.low, b.im.low);
  const Complex value = complex_function(op, z, w);
  const long double nudge = 32 * epsilon(part);
  long double margin = nudge * std::max(std::abs(value), 1.0L);
  for (const Complex factor : {Complex(1 + nudge, nudge), Complex(1, -nudge)})
    margin += std::abs(complex_function(op, z * factor, w * std::conj(factor)) - value);
  if (!(margin < 1e15) || z == 0.0L) return Element::any();
  return {rounded(part, value.real() - margin, value.real() + margin),
          rounded(part, value.imag() - margin, value.imag() + margin)};
}

bool is_moderate(const Element& z) {
  const double size = std::max(z.re.largest(), z.im.largest());
  return z.re.is_finite() && z.im.is_finite() && size < 1e12 && (size == 0 || size > 1e-12);
}

Element on_complex(Op op, DType dtype, const Element& a, const Element& b) {
  const DType part = ir::real_type(dtype);
  const auto norm = [&](const Element& z) {
    RangeSum sum(part);
    for (const Range x : {compute(Op::Abs, part, z.re), compute(Op::Abs, part, z.im)}) sum.add_product(x, x);
    return sum.result(part);
  };
  switch (op) {
    case Op::Real: return {a.re};
    case Op::Imag: return {a.im};
    case Op::Add:
    case Op::Sub:
    case Op::Neg: return {compute(op, part, a.re, b.re), compute(op, part, a.im, b.im)};
    default: break;
  }
  if (!is_moderate(a) || !is_moderate(b)) return Element::any();
  switch (op) {
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le: {
      const std::optional<bool> tie = compare(Op::Eq, part, a.re, b.re);
      return !tie ? Element::any() : Element::truth(compare(op, part, *tie ? a.im : a.re, *tie ? b.im : b.re));
    }
    case Op::Max:
    case Op::Min: {
      const Element less = on_complex(Op::Lt, dtype, a, b);
      if (less.is_any() || on_complex(Op::Ne, dtype, a, b).bits == 0) return Element::any();
      return (less.bits != 0) == (op == Op::Min) ? a : b;
    }
    case Op::Abs: {
      const Range size = compute(Op::Sqrt, part, compute(Op::Max, part, norm(a), Range::of(0)));
      return {widened(part, size, 4 * epsilon(part) * size.largest())};
    }
    case Op::Mul: {
      Total total(Op::Add, dtype);
      total.add_product(a, b);
      return total.result();
    }
    case Op::Div: {
      Total total(Op::Add, dtype);
      total.add_product(a, {b.re, compute(Op::Neg, part, b.im)});
      const Range re = compute(Op::Div, part, total.result().re, norm(b));
      const Range im = compute(Op::Div, part, total.result().im, norm(b));
      const double margin = 8 * epsilon(part) * (re.largest() + im.largest()) + 1e-30;
      return re.is_finite() && im.is_finite() ? Element{widened(part, re, margin), widened(part, im, margin)}
                                              : Element::any();
    }
    default: return complex_math(op, part, a, b);
  }
}

std::optional<uint64_t> encoding(DType dtype, const Element& x) {
  if (x.is_any() || (ir::is_float(dtype) && (x.re.is_nan() || !x.re.is_point()))) return std::nullopt;
  return ir::is_float(dtype) ? ir::encode(dtype, x.re.low) : x.bits;
}

uint64_t order_key(DType dtype, uint64_t bits) {
  const uint64_t sign = uint64_t{1} << (ir::info(dtype).bits - 1);
  if (ir::is_float(dtype)) return (bits & sign) != 0 ? ir::truncate_bits(dtype, ~bits) : bits | sign;
  return ir::is_signed(dtype) ? bits ^ sign : bits;
}

}  // namespace

Element Element::read(DType dtype, const void* data) {
  const DType part = ir::real_type(dtype);
  const auto bits = [&](int64_t index) {
    uint64_t value = 0;
    std::memcpy(&value, static_cast<const char*>(data) + index * ir::byte_size(part), ir::byte_size(part));
    return value;
  };
  if (dtype <= DType::U64) return integer(dtype, bits(0));
  return {Range::of(ir::decode(part, bits(0))), Range::of(dtype == part ? 0 : ir::decode(part, bits(1)))};
}

Element Element::number(DType dtype, double value) { return convert(DType::F64, dtype, {Range::of(value)}); }

Element convert(DType from, DType to, const Element& x) {
  if (from == to) return x;
  if (x.re.is_any()) return Element::any();
  const DType source = ir::real_type(from);
  const DType target = ir::real_type(to);
  if (from <= DType::U64) {
    const Wide value = wide_value(from, x.bits);
    if (to <= DType::U64) return Element::integer(to, to == DType::Bool ? value != 0 : value);
    // A narrow float may be reached through f32.
    const Range direct = rounded(target, value, value);
    const Range twice = rounded(target, static_cast<float>(value), static_cast<float>(value));
    return {!ir::is_narrow_float(to) || direct.holds(twice.low) ? direct : Range::any()};
  }
  if (to == DType::Bool) return Element::truth(compare(Op::Ne, source, x.re, {}));
  if (ir::is_integer(to)) {
    const auto saturate = [&](long double value) -> Wide {
      if (std::isnan(value)) return 0;
      return static_cast<Wide>(
          std::clamp<long double>(value, wide_value(to, ir::lowest_bits(to)), wide_value(to, ir::highest_bits(to))));
    };
    return saturate(x.re.low) == saturate(x.re.high) ? Element::integer(to, saturate(x.re.low)) : Element::any();
  }
  const auto part = [&](Range range) {
    if (range.is_nan() && ir::info(target).specials == ir::Specials::None) return Range::any();
    range = flushed(source, range);
    return flushed(target, rounded(target, range.low, range.high));
  };
  return {part(x.re), ir::is_complex(to) ? part(x.im) : Range{}};
}

Element compute(Op op, DType dtype, const Element& a, const Element& b, const Element& c) {
  if (op == Op::Select) return a.is_any() ? a : a.bits != 0 ? b : c;
  if (ir::is_complex(dtype)) return on_complex(op, dtype, a, b);
  if (a.is_any() || b.is_any()) return Element::any();
  if (!ir::is_float(dtype))
    return Element::integer(ir::is_comparison(op) ? DType::Bool : dtype, on_integers(op, dtype, a.bits, b.bits));
  if (ir::is_comparison(op)) return Element::truth(compare(op, dtype, a.re, b.re));
  switch (op) {
    case Op::IsFinite: return a.re.is_finite() || a.re.is_point() ? Element::truth(a.re.is_finite()) : Element::any();
    case Op::Real: return a;
    case Op::Imag: return {};
    case Op::Complex: return {a.re, b.re};
    default: return {compute(op, dtype, a.re, b.re, c.re)};
  }
}

Element compute(const ir::Graph& graph, const ir::Node& node, std::span<const Element> operands) {
  const DType dtype = graph.type(node.operands.back()).dtype;
  const Element& x = operands[0];
  switch (node.op) {
    case Op::Convert: return convert(dtype, node.type.dtype, x);
    case Op::ReducePrecision: return {reduce_precision(dtype, x.re, node.number(0), node.number(1))};
    case Op::Bitcast:
    case Op::OrderKey: {
      std::optional<uint64_t> bits = encoding(dtype, x);
      if (bits && node.op == Op::OrderKey) bits = order_key(dtype, *bits);
      return bits ? Element::read(node.type.dtype, &*bits) : Element::any();
    }
    default:
      return compute(node.op, dtype, x, operands.size() > 1 ? operands[1] : Element{},
                     operands.size() > 2 ? operands[2] : Element{});
  }
}

Total::Total(Op combiner, DType dtype, DType working)
    : combiner_(combiner), dtype_(dtype), working_(working), re_(working), im_(working) {}

void Total::add(const Element& x) {
  ++count_;
  if (is_float_sum()) {
    re_.add(x.re);
    if (ir::is_complex(dtype_)) im_.add(x.im);
    return;
  }
  const bool multiplies_floats = combiner_ == Op::Mul && ir::is_float(dtype_);
  running_ = running_ ? compute(combiner_, multiplies_floats ? DType::F64 : dtype_, *running_, x) : x;
  if (!multiplies_floats) return;
  large_ *= x.re.is_finite() ? std::max(1.0, x.re.largest()) : INFINITY;
  if (x.re.largest() != 0) small_ *= std::min(1.0, x.re.smallest());
}

void Total::add_product(const Element& x, const Element& y) {
  if (!is_float_sum()) return add(compute(Op::Mul, dtype_, x, y));
  re_.add_product(x.re, y.re);
  if (!ir::is_complex(dtype_)) return;
  const bool finite = x.re.is_finite() && x.im.is_finite() && y.re.is_finite() && y.im.is_finite();
  re_.add_product(finite ? Range{-x.im.high, -x.im.low} : Range::any(), y.im);
  im_.add_product(finite ? x.re : Range::any(), y.im);
  im_.add_product(x.im, y.re);
}

Element Total::result() const {
  const DType part = ir::real_type(dtype_);
  if (is_float_sum()) return {re_.result(part), part == dtype_ ? Range{} : im_.result(part)};
  if (!running_) {
    const uint64_t identity = ir::identity_bits(combiner_, dtype_);
    return Element::read(dtype_, &identity);
  }
  if (combiner_ != Op::Mul || !ir::is_float(dtype_)) return *running_;
  const Range product = running_->re;
  const double error = 2 * static_cast<double>(count_) * epsilon(working_);
  if (large_ > largest_finite(working_) / 2 || small_ < 8 / largest_finite(working_) || error > 0.5)
    return Element::any();
  return {product.largest() == 0 ? rounded(dtype_, product.low, product.high)
                                 : widened(dtype_, product, error * product.largest())};
}

}  // namespace hotforge::tests
