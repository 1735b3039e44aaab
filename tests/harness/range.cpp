#include "harness/range.h"

#include <cfloat>

#include "harness/exact_math.h"

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Op;

bool before(double a, double b) { return a < b || (a == b && std::signbit(a) && !std::signbit(b)); }
double least_normal(DType dtype) { return dtype == DType::F64 ? DBL_MIN : FLT_MIN; }
bool is_infinite(Range x) { return std::isinf(x.low) || std::isinf(x.high); }

double nearest(DType dtype, long double value) {
  if (dtype == DType::F32) return static_cast<float>(value);
  return dtype == DType::F64 ? static_cast<double>(value)
                             : ir::decode(dtype, ir::encode(dtype, static_cast<double>(value)));
}

double next_towards(DType dtype, double value, float target) {
  return dtype == DType::F64 ? std::nextafter(value, target) : std::nextafter(static_cast<float>(value), target);
}

/// For a function that is monotonic in each operand.
template <class Function>
Range at_corners(DType dtype, Range a, Range b, Function function) {
  Range result = Range::of(nearest(dtype, function(a.low, b.low)));
  if (a.is_point() && b.is_point()) return result;
  for (const double x : {a.low, a.high}) {
    for (const double y : {b.low, b.high}) {
      const double value = nearest(dtype, function(x, y));
      if (std::isnan(value)) return Range::any();
      if (before(value, result.low)) result.low = value;
      if (before(result.high, value)) result.high = value;
    }
  }
  return result;
}

Range multiply(DType dtype, Range a, Range b) {
  if (!(a.is_point() && b.is_point()) &&
      ((a.smallest() == 0 && is_infinite(b)) || (b.smallest() == 0 && is_infinite(a))))
    return Range::any();
  bool inexact = false;
  const Range product = at_corners(dtype, a, b, [&](double x, double y) {
    const double near = nearest(dtype, x * y);
    inexact |= std::isfinite(x) && std::isfinite(y) && (std::fma(x, y, -near) != 0 || (near == 0 && x != 0 && y != 0));
    return x * y;
  });
  if (!inexact || ir::is_narrow_float(dtype) || product.is_any()) return product;
  // A sum may take the product before it is rounded.
  return {next_towards(dtype, product.low, -INFINITY), next_towards(dtype, product.high, INFINITY)};
}

Range math_function(Op op, DType dtype, Range a, Range b) {
  const DType working = std::max(dtype, DType::F32);
  const bool point = a.is_point() && b.is_point();
  const bool periodic = op == Op::Sin || op == Op::Cos;
  if (!point && (op == Op::Tan || op == Op::Pow || op == Op::Atan2 || (op == Op::Rsqrt && !(a.low > 0))))
    return Range::any();
  const long double first = exact_value(op, a.low, b.low);
  const long double last = point ? first : exact_value(op, a.high, b.high);
  if (std::isnan(first) || std::isnan(last)) return point ? Range::of(NAN) : Range::any();
  long double low = last < first ? last : first;
  long double high = last < first ? first : last;
  if (low == high && std::signbit(high) && !std::signbit(low)) std::swap(low, high);
  if (periodic && !point) {
    low -= std::max(a.high - a.low, DBL_MIN);
    high += std::max(a.high - a.low, DBL_MIN);
  }
  const long double error = (allowed_ulps(op) + 0.5) * epsilon(working);
  const Range wide = flushed(working, rounded(working, low * (low < 0 ? 1 + error : 1 - error),  //
                                              high * (high < 0 ? 1 - error : 1 + error)));
  return rounded(dtype, wide.low, wide.high);
}

Range compute_flushed(Op op, DType dtype, Range a, Range b, Range c) {
  const auto corners = [&](auto function) { return at_corners(dtype, a, b, function); };
  const bool point = a.is_point() && b.is_point() && c.is_point();
  switch (op) {
    case Op::Add: return corners([](double x, double y) { return x + y; });
    case Op::Sub: return corners([](double x, double y) { return x - y; });
    case Op::Mul: return multiply(dtype, a, b);
    case Op::Div: return b.smallest() == 0 && !point ? Range::any() : corners([](double x, double y) { return x / y; });
    case Op::Rem: return point ? corners([](double x, double y) { return std::fmod(x, y); }) : Range::any();
    case Op::Max: return corners([](double x, double y) { return before(x, y) ? y : x; });
    case Op::Min: return corners([](double x, double y) { return before(x, y) ? x : y; });
    case Op::Sqrt: return corners([](double x, double) { return std::sqrt(x); });
    case Op::Floor: return corners([](double x, double) { return std::floor(x); });
    case Op::Ceil: return corners([](double x, double) { return std::ceil(x); });
    case Op::RoundEven: return corners([](double x, double) { return std::nearbyint(x); });
    case Op::RoundAway: return corners([](double x, double) { return std::round(x); });
    case Op::Sign: return corners([](double x, double) { return x == 0 ? x : std::copysign(1, x); });
    case Op::Fma:
      if (!point) return compute(Op::Add, dtype, compute(Op::Mul, dtype, a, b), c);
      return corners([&](double x, double y) {
        return dtype == DType::F64 ? std::fma(x, y, c.low)
                                   : std::fma(static_cast<float>(x), static_cast<float>(y), static_cast<float>(c.low));
      });
    default: return math_function(op, dtype, a, b);
  }
}

}  // namespace

bool Range::holds(double value) const {
  if (is_any()) return true;
  return is_nan() || std::isnan(value) ? is_nan() && std::isnan(value) : !before(value, low) && !before(high, value);
}

double epsilon(DType dtype) { return std::ldexp(1, -ir::info(dtype).mantissa_bits); }

double largest_finite(DType dtype) {
  return ir::decode(dtype, ir::highest_bits(dtype) - (ir::info(dtype).specials == ir::Specials::Ieee ? 1 : 0));
}

Range rounded(DType dtype, long double low, long double high) {
  if (low > high) return Range::any();
  const Range result{nearest(dtype, low), nearest(dtype, high)};
  if (!std::isnan(result.low) && !std::isnan(result.high)) return result;
  return low == high || std::isnan(low) ? Range::of(NAN) : Range::any();
}

Range widened(DType dtype, Range x, long double margin) {
  return x.is_finite() ? flushed(dtype, rounded(dtype, x.low - margin, x.high + margin)) : Range::any();
}

Range flushed(DType dtype, Range x) {
  const double least = least_normal(dtype);
  if (x.is_any()) return x;
  if (x.low != 0 && std::abs(x.low) <= least) x.low = x.low < 0 ? -least : 0.0;
  if (x.high != 0 && std::abs(x.high) <= least) x.high = x.high < 0 ? -0.0 : least;
  return x;
}

Range compute(Op op, DType dtype, Range a, Range b, Range c) {
  if (a.is_any() || b.is_any() || c.is_any()) return Range::any();
  if ((a.is_nan() || b.is_nan() || c.is_nan()) && op != Op::Pow) return Range::of(NAN);
  if (op == Op::Neg) return rounded(dtype, -a.high, -a.low);
  if (op == Op::Abs) return rounded(dtype, a.smallest(), a.largest());
  const Range result = compute_flushed(op, dtype, flushed(dtype, a), flushed(dtype, b), flushed(dtype, c));
  // Among zeros and subnormals, which all count as equal, the choice may be any of them.
  const double least = least_normal(dtype);
  const auto may_be_subnormal = [&](Range x) { return x.largest() > 0 && x.smallest() < least; };
  if ((op == Op::Max || op == Op::Min) && result.smallest() < least && (may_be_subnormal(a) || may_be_subnormal(b)))
    return {std::min(result.low, -least), std::max(result.high, least)};
  // A format without NaN turns it into a number, whose sign is that of the NaN.
  const bool hides_nan =
      ir::info(dtype).specials == ir::Specials::None && !compute(op, DType::F32, a, b, c).is_finite();
  return hides_nan ? Range::any() : flushed(dtype, result);
}

std::optional<bool> compare(Op op, DType dtype, Range a, Range b) {
  if (a.is_nan() || b.is_nan()) return op == Op::Ne;
  if (a.is_any() || b.is_any()) return std::nullopt;
  a = flushed(dtype, a);
  b = flushed(dtype, b);
  const bool below = a.high < b.low;
  const bool above = a.low > b.high;
  if (op == Op::Lt) return below || a.low >= b.high ? std::optional(below) : std::nullopt;
  if (op == Op::Le) return above || a.high <= b.low ? std::optional(!above) : std::nullopt;
  if (below || above) return op == Op::Ne;
  return a.low == a.high && b.low == b.high ? std::optional(op == Op::Eq) : std::nullopt;
}

std::optional<bool> precedes_in_total_order(Range a, Range b) {
  if (a.is_any() || b.is_any() || a.is_nan() || b.is_nan()) return std::nullopt;
  if (before(a.high, b.low)) return true;
  return before(a.low, b.high) ? std::nullopt : std::optional(false);
}

Range reduce_precision(DType dtype, Range x, int64_t exponent_bits, int64_t mantissa_bits) {
  if (x.is_any() || x.is_nan()) return x;
  if (const Range seen = flushed(dtype, x); seen.low != x.low || seen.high != x.high) return Range::any();
  return at_corners(dtype, x, {}, [&](double value, double) {
    if (value == 0 || std::isinf(value)) return value;
    const int shift = static_cast<int>(std::min<int64_t>(mantissa_bits, 52)) - std::ilogb(value);
    value = std::ldexp(std::nearbyint(std::ldexp(value, shift)), -shift);
    if (exponent_bits >= ir::info(dtype).exponent_bits) return value;
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const int exponent = std::ilogb(value);
    return exponent > bias ? std::copysign(INFINITY, value) : exponent <= -bias ? std::copysign(0.0, value) : value;
  });
}

void RangeSum::add_product(Range x, Range y) {
  ++count_;
  x = flushed(working_, x);
  y = flushed(working_, y);
  if (!x.is_finite() || !y.is_finite()) {
    const Range term = compute(Op::Mul, DType::F64, x, y);
    any_ |= !term.is_point();
    not_finite_ += term.low;
    return;
  }
  const long double low = x.low;
  const long double high = x.high;
  const auto [least, most] = std::minmax({low * y.low, low * y.high, high * y.low, high * y.high});
  low_ += least;
  high_ += most;
  magnitude_ += std::max(-least, most);
  whole_ = whole_ && least == most && x.low == std::floor(x.low) && y.low == std::floor(y.low);
}

Range RangeSum::result(DType dtype) const {
  const long double error = static_cast<double>(count_ + 2) * epsilon(working_);
  if (any_ || magnitude_ > largest_finite(working_) / 2) return Range::any();
  if (!std::isfinite(not_finite_)) return rounded(dtype, not_finite_, not_finite_);
  if (whole_ && magnitude_ * epsilon(working_) <= 2)
    return low_ == 0 ? rounded(dtype, -0.0, 0.0) : rounded(dtype, low_, low_);
  const long double margin = error * magnitude_ + 2 * count_ * least_normal(working_);
  return error > 0.5 ? Range::any() : flushed(dtype, rounded(dtype, low_ - margin, high_ + margin));
}

}  // namespace hotforge::tests
