#pragma once

#include <numbers>

#include "kernel/math_tables.h"
#include "kernel/number.h"

/// The math functions of f32 and f64, in primitive ops without branches. They assume that subnormals flush to zero.
namespace hotforge::kernel::math {

template <class V>
struct Format {
  using T = Literal<V>;
  using Bits = BitsOf<T>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  static constexpr Bits kBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  /// Adding this rounds to an integer, and leaves that integer in the low bits.
  static constexpr T kRounder = T{1.5} * static_cast<T>(Bits{1} << kMantissa);
  /// The arguments whose exponential is a normal number.
  static constexpr T kExpLow = kSingle ? -0x1.5d589ep+6 : -0x1.6232bdd7abcd2p+9;
  static constexpr T kExpHigh = kSingle ? 0x1.62e42ep+6 : 0x1.62e42fefa39efp+9;
  /// Up to here, three floats of pi / 2 reduce an angle accurately.
  static constexpr T kLargeAngle = kSingle ? 0x1p+16 : 0x1p+40;
};

template <class V>
using Table = Tables<Literal<V>>;

/// A number held as the unrounded sum of two.
template <class V>
struct Wide {
  V high;
  V low;
};

/// Exact when |a| >= |b| or a is 0.
template <class V>
HOTFORGE_INLINE Wide<V> wide_sum(V a, V b) {
  const V sum = a + b;
  return {sum, (a - sum) + b};
}

template <class V>
HOTFORGE_INLINE Wide<V> wide_product(V a, V b) {
  const V product = a * b;
  return {product, fma(a, b, -product)};
}

template <class V>
HOTFORGE_INLINE V flip_sign(V x, V sign) {
  return as<Literal<V>>(bits(x) ^ (bits(sign) & Format<V>::kSign));
}

template <class V>
HOTFORGE_INLINE Mask<V> sign_bit_set(V x) {
  return as<std::make_signed_t<BitsOf<Literal<V>>>>(x) < 0;
}

template <size_t kFirst, class V, size_t N>
HOTFORGE_INLINE V horner(V x, const std::array<Literal<V>, N>& c) {
  if constexpr (kFirst + 1 == N) {
    return x.like(std::get<kFirst>(c));
  } else {
    return fma(horner<kFirst + 1>(x, c), x, std::get<kFirst>(c));
  }
}

/// Estrin's scheme for `kCount` terms from `kFirst` on. `powers` holds x, x^2, x^4 and so on.
template <size_t kFirst, size_t kCount, class V, size_t N>
HOTFORGE_INLINE V estrin(const std::array<V, 5>& powers, const std::array<Literal<V>, N>& c) {
  if constexpr (kCount == 1) {
    return std::get<0>(powers).like(std::get<kFirst>(c));
  } else {
    constexpr size_t kLow = std::bit_floor(kCount - 1);
    const V high = estrin<kFirst + kLow, kCount - kLow>(powers, c);
    return fma(high, std::get<std::countr_zero(kLow)>(powers), estrin<kFirst, kLow>(powers, c));
  }
}

/// A long polynomial trades a few multiplications for a much shorter chain. Its largest terms still come last.
template <size_t kLong = 8, class V, size_t N>
HOTFORGE_INLINE V polynomial(V x, const std::array<Literal<V>, N>& c) {
  if constexpr (N < kLong) {
    return horner<0>(x, c);
  } else {
    const V x2 = x * x;
    const V x4 = x2 * x2;
    const V x8 = x4 * x4;
    return fma(estrin<1, N - 1>(std::array{x, x2, x4, x8, x8 * x8}, c), x, std::get<0>(c));
  }
}

/// x = n ln 2 + r.
template <class V>
struct ExpParts {
  V r;
  decltype(bits(V{})) exponent;  ///< n, in the position of a float's exponent.
};

template <class V>
HOTFORGE_INLINE ExpParts<V> split_exp(V x) {
  using F = Format<V>;
  const V shifted = fma(x, std::numbers::log2e, F::kRounder);
  const V n = shifted - F::kRounder;
  return {fma(n, -Table<V>::kLn2[1], fma(n, -Table<V>::kLn2[0], x)), bits(shifted) << F::kMantissa};
}

/// For an exponential that is a normal number.
template <class V>
HOTFORGE_INLINE V normal_exp(ExpParts<V> parts) {
  const V mantissa = fma(fma(polynomial(parts.r, Table<V>::kExp), parts.r, 1), parts.r, 1);
  return as<Literal<V>>(bits(mantissa) + parts.exponent);
}

template <class V>
HOTFORGE_INLINE V finish_exp(V x, ExpParts<V> parts) {
  using F = Format<V>;
  return select(x < F::kExpLow, 0, select(x <= F::kExpHigh, normal_exp(parts), x + F::kInfinity));
}

template <class V>
HOTFORGE_INLINE V exp(V x) {
  return finish_exp(x, split_exp(x));
}

template <class V>
HOTFORGE_INLINE V exp(Wide<V> x) {
  const ExpParts<V> parts = split_exp(x.high);
  return finish_exp(x.high, {parts.r + x.low, parts.exponent});
}

/// Whole numbers leave nothing for the polynomial, so their powers are exact.
template <class V>
HOTFORGE_INLINE V exp2(V x) {
  using F = Format<V>;
  using Limits = std::numeric_limits<Literal<V>>;
  const V shifted = x + F::kRounder;
  const V fraction = x - (shifted - F::kRounder);
  const V r = fma(fraction, Table<V>::kLn2[0], fraction * Table<V>::kLn2[1]);
  const V usual = normal_exp<V>({r, bits(shifted) << F::kMantissa});
  return select(x < Limits::min_exponent - 1, 0, select(x < Limits::max_exponent, usual, x + F::kInfinity));
}

/// (e^x - 1) * scale for a power of two `scale`, where 2^n * scale does not overflow.
template <class V>
HOTFORGE_INLINE V scaled_expm1(V x, Literal<V> scale) {
  const auto [r, exponent] = split_exp(x);
  const V power = as<Literal<V>>(exponent + scalar::bits(scale));
  return fma(power, fma(r * r, polynomial(r, Table<V>::kExp), r), power - scale);
}

template <class V>
HOTFORGE_INLINE V expm1(V x) {
  using F = Format<V>;
  const V inside = select(abs(x) < 0x1p-60, x, 2 * scaled_expm1(x, 0.5));
  return select(x < -40, -1, select(x <= F::kExpHigh, inside, x + F::kInfinity));
}

template <class V>
HOTFORGE_INLINE V tanh(V x) {
  const V a = abs(x);
  const V grown = scaled_expm1(a + a, 1);
  return flip_sign(select(a > (Format<V>::kSingle ? 9.02 : 19.1), 1, grown / (grown + 2)), x);
}

template <class V>
HOTFORGE_INLINE V logistic(V x) {
  return 1 / (1 + exp(-x));
}

/// x = 2^k (1 + f), with 1 + f within a factor of the square root of 2 from 1.
template <class V>
struct LogParts {
  V k;
  V f;
};

template <class V>
HOTFORGE_INLINE LogParts<V> split_log(V x) {
  using F = Format<V>;
  using T = Literal<V>;
  const auto start = scalar::bits(static_cast<T>(std::numbers::sqrt2 / 2));
  const auto moved = bits(x) + (scalar::bits(T{1}) - start);
  const V k = as<T>((moved >> F::kMantissa) + scalar::bits(F::kRounder)) - (F::kRounder + F::kBias);
  return {k, as<T>((moved & ((typename F::Bits{1} << F::kMantissa) - 1)) + start) - 1};
}

/// k ln 2 + log(1 + f) + correction, by the series of atanh(f / (2 + f)).
template <class V>
HOTFORGE_INLINE V finish_log(V k, V f, V correction) {
  const V s = f / (2 + f);
  const V z = s * s;
  const V half_square = f * 0.5 * f;
  const V small = fma(s, fma(z, polynomial(z, Table<V>::kLog), half_square), fma(k, Table<V>::kLn2[1], correction));
  return fma(k, Table<V>::kLn2[0], f - (half_square - small));
}

/// For a positive, finite number.
template <class V>
HOTFORGE_INLINE V regular_log(V x) {
  const auto [k, f] = split_log(x);
  return finish_log(k, f, x.like(0));
}

/// The logarithm of x where x is not positive and finite, and otherwise `regular`.
template <class V>
HOTFORGE_INLINE V log_edges(V x, V regular) {
  using F = Format<V>;
  return select(x > 0, select(x < F::kInfinity, regular, F::kInfinity),
                select(eq(x, 0), x.like(-F::kInfinity), F::kNan));
}

template <class V>
HOTFORGE_INLINE V log(V x) {
  return log_edges(x, regular_log(x));
}

/// A power of two has f = 0, so its logarithm is exact.
template <class V>
HOTFORGE_INLINE V log2(V x) {
  // What rounding takes from log2(e).
  constexpr Literal<V> kLost = Format<V>::kSingle ? 0x1.4ae0cp-26 : 0x1.777d0ffda0d24p-56;
  const auto [k, f] = split_log(x);
  const V s = f / (2 + f);
  const V z = s * s;
  const V half_square = f * 0.5 * f;
  const V rest = fma(s, fma(z, polynomial(z, Table<V>::kLog), half_square), -half_square);
  return log_edges(x, k + fma(f, std::numbers::log2e, fma(rest, std::numbers::log2e, f * kLost)));
}

template <class V>
HOTFORGE_INLINE V log1p(V x) {
  const V u = 1 + x;
  const auto [k, f] = split_log(u);
  const V lost = select(k > 1, 1 - (u - x), x - (u - 1)) / u;
  const Mask<V> near_zero = eq(k, 0);
  const V g = select(near_zero, x, f);
  const V s = g / (2 + g);
  const V z = s * s;
  const V half_square = g * 0.5 * g;
  const V small =
      fma(s, fma(z, polynomial(z, Table<V>::kLog), half_square), fma(k, Table<V>::kLn2[1], select(near_zero, 0, lost)));
  // The two large terms are added exactly, which is what keeps this under 1 ulp.
  const Wide<V> scaled = wide_product(k, x.like(Table<V>::kLn2[0]));
  const Wide<V> large = wide_sum(scaled.high, g);
  const V regular = large.high + ((large.low + scaled.low + small) - half_square);
  return select(abs(x) < 0x1p-60, x, log_edges(u, regular));
}

template <class V>
struct PreciseLog {
  Wide<V> value;  ///< To about 64 bits. The low part may reach 2^-12 of the high one.
  V estimate;     ///< To 18 bits, and ready sooner.
};

/// For a positive, finite f64.
template <class V>
HOTFORGE_INLINE PreciseLog<V> precise_log(V x) {
  const auto [k, f] = split_log(x);
  const Wide<V> divisor = wide_sum(x.like(2), f);
  const V inverse = 1 / divisor.high;
  const V s = f / divisor.high;
  const V s_low = fma(-s, divisor.low, fma(-s, divisor.high, f)) * inverse;
  const Wide<V> z = wide_product(s, s);
  const Wide<V> third = wide_product(s, x.like(Table<V>::kTwoThirds[0]));
  const Wide<V> cubic = wide_product(third.high, z.high);
  const V cubic_low = fma(third.high, z.low, fma(fma(s, Table<V>::kTwoThirds[1], third.low), z.high, cubic.low));
  const V slope = fma(fma(z.high, 2, 2), z.high, 2);
  const V rest = fma(z.high * z.high * s, polynomial(z.high, Table<V>::kPreciseLog), fma(s_low, slope, cubic_low));
  const Wide<V> scaled = wide_product(k, x.like(Table<V>::kLn2[0]));
  const Wide<V> first = wide_sum(scaled.high, s + s);
  const Wide<V> second = wide_sum(first.high, cubic.high);
  const V low = (fma(k, Table<V>::kLn2[1], scaled.low) + first.low + second.low) + rest;
  return {{second.high, low}, fma(z.high * z.high, s * 0.4, second.high)};
}

template <class V>
HOTFORGE_INLINE V pow(V x, V y) {
  using F = Format<V>;
  const V a = abs(x);
  const Mask<V> whole = eq(floor(y), y);
  const V sign = select(whole & ne(floor(y * 0.5), y * 0.5), x, 0);
  const Mask<V> undefined = (x < 0) & (a < F::kInfinity) & ~whole;
  const Mask<V> one = eq(y, 0) | eq(x, 1) | (eq(a, 1) & eq(abs(y), F::kInfinity));
  const auto or_exact = [&](V magnitude) HOTFORGE_ALWAYS_INLINE {
    return select(one, 1, select(undefined, F::kNan, flip_sign(magnitude, sign)));
  };
  if constexpr (F::kSingle) {
    return or_exact(to<float>(exp(to<double>(y) * log(to<double>(a)))));
  } else {
    // A serial loop waits for this whole chain, so every edge is settled beside it and only one select follows it.
    const auto [logarithm, estimate] = precise_log(a);
    const Wide<V> product = wide_product(y, logarithm.high);
    const V shifted = fma(estimate, y * std::numbers::log2e, F::kRounder);
    const V n = shifted - F::kRounder;
    const V r =
        fma(y, logarithm.low, fma(n, -Table<V>::kLn2[0], product.high) + fma(n, -Table<V>::kLn2[1], product.low));
    const V usual = normal_exp<V>({r, (bits(shifted) << F::kMantissa) + (bits(sign) & F::kSign)});
    const V power = y * log_edges(a, logarithm.high + logarithm.low);
    const Mask<V> in_range = (power >= F::kExpLow) & (power <= F::kExpHigh);
    return select(in_range & ~undefined & ne(a, 1), usual,
                  or_exact(select(eq(power, 0), 1, select(power < 0, 0, power + F::kInfinity))));
  }
}

template <class V>
HOTFORGE_INLINE V cbrt(V x) {
  const V a = abs(x);
  const V guess = exp(log(a) * (1.0 / 3));
  const V root = fma(a / (guess * guess) - guess, 1.0 / 3, guess);
  return flip_sign(select((a > 0) & (a < Format<V>::kInfinity), root, guess), x);
}

/// An angle as a count of quarter turns, in the low bits, and what is left.
template <class V>
struct Angle {
  decltype(bits(V{})) quarters;
  Wide<V> rest;
};

template <class V>
HOTFORGE_INLINE Angle<V> split_angle(V x) {
  using F = Format<V>;
  const V shifted = fma(x, 2 * std::numbers::inv_pi, F::kRounder);
  const V n = shifted - F::kRounder;
  const V exact = fma(n, -Table<V>::kHalfPi[0], x);
  const Wide<V> second = wide_product(n, x.like(-Table<V>::kHalfPi[1]));
  // Exact even if the first term is the smaller, because its last bit is the coarser.
  const Wide<V> r = wide_sum(exact, second.high);
  return {bits(shifted), {r.high, fma(n, -Table<V>::kHalfPi[2], second.low) + r.low}};
}

template <class V>
HOTFORGE_INLINE Wide<V> small_sin(Wide<V> r) {
  const V z = r.high * r.high;
  return {r.high, fma(z * r.high, polynomial(z, Table<V>::kSin), r.low)};
}

template <class V>
HOTFORGE_INLINE Wide<V> small_cos(Wide<V> r) {
  const V z = r.high * r.high;
  return {z.like(1), fma(z, fma(z, polynomial(z, Table<V>::kCos), -0.5), -(r.high * r.low))};
}

template <Op kOp, class V>
HOTFORGE_INLINE V trigonometric(Angle<V> angle) {
  const Wide<V> sine = small_sin(angle.rest);
  const Wide<V> cosine = small_cos(angle.rest);
  const auto quarters = kOp == Op::Cos ? angle.quarters + 1 : angle.quarters;
  const Mask<V> odd = ne(quarters & 1, 0);
  if constexpr (kOp == Op::Tan) {
    const Wide<V> top = wide_sum(select(odd, -cosine.high, sine.high), select(odd, -cosine.low, sine.low));
    const Wide<V> bottom = wide_sum(select(odd, sine.high, cosine.high), select(odd, sine.low, cosine.low));
    const V inverse = 1 / bottom.high;
    const V ratio = top.high * inverse;
    return fma(fma(-ratio, bottom.low, fma(-ratio, bottom.high, top.high) + top.low), inverse, ratio);
  } else {
    const V value = select(odd, cosine.high + cosine.low, sine.high + sine.low);
    return flip_sign(value, as<Literal<V>>(quarters << (8 * sizeof(Literal<V>) - 2)));
  }
}

/// quarters pi / 2 + t + t z p(z), rounded about once. Unless `quarters` is 0, t is the smaller term.
template <class V, size_t N>
HOTFORGE_INLINE V turned(V quarters, V t, V z, const std::array<Literal<V>, N>& p) {
  const V sum = fma(quarters, Table<V>::kHalfPi[0], t);
  const V lost = fma(quarters, Table<V>::kHalfPi[1], fma(quarters, Table<V>::kHalfPi[0], -sum) + t);
  return sum + fma(t * z, polynomial<6>(z, p), lost);
}

/// Near 1, asin(a) = pi / 2 - 2 asin(sqrt((1 - a) / 2)). The root's rounding counts half from a result of one half on.
template <Op kOp, class V>
HOTFORGE_INLINE V inverse_sine(V x) {
  const V a = abs(x);
  const Mask<V> is_near_one = a > 0.5625;
  const V z = select(is_near_one, fma(a, -0.5, 0.5), a * a);
  const V root = sqrt(z);
  if constexpr (kOp == Op::Asin)
    return flip_sign(turned(select(is_near_one, x.like(1), 0), select(is_near_one, root * -2, a), z, Table<V>::kAsin),
                     x);
  const V quarters = select(is_near_one, 1 - flip_sign(x.like(1), x), 1);
  return turned(quarters, select(is_near_one, flip_sign(root + root, x), -x), z, Table<V>::kAsin);
}

/// The angle is measured from 0, pi / 4 or pi / 2. The second is used only where the result is above one half, so that
/// the roundings of the quotient count half.
template <class V>
HOTFORGE_INLINE V atan(V x) {
  const V a = abs(x);
  const Mask<V> is_past_first = a > 0.5625;
  const Mask<V> is_past_second = a > 2;
  const V sine = select(is_past_first, x.like(1), 0);
  const V cosine = select(is_past_second, 0, x.like(1));
  const V t = (select(is_past_second, 0, a) - sine) / (select(is_past_first, a, 0) + cosine);
  return flip_sign(turned(fma(sine - cosine, 0.5, 0.5), t, t * t, Table<V>::kWiderAtan), x);
}

template <class V>
HOTFORGE_INLINE V atan2(V y, V x) {
  using F = Format<V>;
  const Mask<V> steep = abs(y) > abs(x);
  const V longer = select(steep, abs(y), abs(x));
  const V shorter = select(steep, abs(x), abs(y));
  // Scaling keeps the sum and the residuals below in range. Zeros and infinities become an equivalent pair.
  const Mask<V> edge = (eq(longer, 0) | eq(longer, F::kInfinity)) & eq(shorter, shorter);
  const V scale = select(longer > 0x1p+20, 0.25, x.like(0x1p+60));
  const V large = select(edge, 1, longer * scale);
  const V small = select(edge, select(eq(shorter, F::kInfinity), 1, x.like(0)), shorter * scale);
  // Past a ratio of one half, the angle is measured from the diagonal.
  const Mask<V> diagonal = small + small > large;
  const V top = select(diagonal, small - large, small);
  const Wide<V> bottom = wide_sum(large, select(diagonal, small, 0));
  const V t = top / bottom.high;
  const V z = t * t;
  const V lost = fma(-t, bottom.low, fma(-t, bottom.high, top)) / bottom.high;
  const V tail = fma(t * z, polynomial(z, Table<V>::kAtan), fma(-z, lost, lost));
  const Mask<V> left = sign_bit_set(x);
  const Mask<V> subtract = steep ^ left;
  const V quarters =
      select(steep, 1, select(left, x.like(2), 0)) + select(diagonal, select(subtract, x.like(-0.5), 0.5), 0);
  const Wide<V> base = wide_product(quarters, x.like(Table<V>::kHalfPi[0]));
  const Wide<V> sum = wide_sum(base.high, select(subtract, -t, t));
  return flip_sign(sum.high + (fma(quarters, Table<V>::kHalfPi[1], sum.low + base.low) + select(subtract, -tail, tail)),
                   y);
}

/// erfc of a number that is not negative. p approximates (1 + 2a) exp(a^2) erfc(a) - 1.
template <class V>
HOTFORGE_INLINE V positive_erfc(V a) {
  constexpr bool kSingle = Format<V>::kSingle;
  const V u = a / (a + (kSingle ? 2 : 4));
  const V p = u * polynomial(fma(u, 2, -1), Table<V>::kErfc);
  const V decay = exp(wide_product(a, -a));
  return select(a > (kSingle ? 10 : 27), 0, fma(p, decay, decay) / fma(a, 2, 1));
}

template <class V>
HOTFORGE_INLINE V erfc(V x) {
  const V value = positive_erfc(abs(x));
  return select(x < 0, 2 - value, value);
}

template <class V>
HOTFORGE_INLINE V erf(V x) {
  V far;
  if constexpr (Format<V>::kSingle) {
    // Beside 1, erfc needs few digits, which the square of a short polynomial has.
    const V root = horner<0>(select(abs(x) < 4, abs(x), 4) - 1, Table<V>::kRootOfErfc);
    far = fma(-root, root, 1);
  } else {
    far = 1 - positive_erfc(abs(x));
  }
  return select(abs(x) >= 1, flip_sign(far, x), fma(x, polynomial(x * x, Table<V>::kErf), x));
}

template <class V>
HOTFORGE_INLINE V erf_inv(V x) {
  using F = Format<V>;
  const V gap = fma(-x, x, 1);
  const V w = -regular_log(gap);
  const V root = sqrt(w);
  V tail = polynomial(root - 3, Table<V>::kErfInvTail);
  if constexpr (!F::kSingle) tail = select(w < 16, tail, polynomial(root - 5, Table<V>::kErfInvFarTail));
  const V ratio = select(w < 5, polynomial(w - 2.5, Table<V>::kErfInvCentre), tail);
  return x * select(gap > 0, ratio, select(eq(gap, 0), x.like(F::kInfinity), F::kNan));
}

/// sin(pi r) / pi, for r from 0 to one half.
template <class V>
HOTFORGE_INLINE V sin_pi_over_pi(V r) {
  return fma(r * r * r, polynomial(r * r, Table<V>::kSinPi), r);
}

/// Of an f64. A small argument is moved to near 2, and a negative one is reflected.
template <class V>
HOTFORGE_INLINE V lgamma(V x) {
  const V y = select(x < 0, 1 - x, x);
  const V n = floor(y + 0.75);
  const V t = y - n;
  const V above = select(n > 2, y - 1, 1) * select(n > 3, y - 2, 1) * select(n > 4, y - 3, 1);
  const Mask<V> large = n > 5;
  const V logarithm = regular_log(select(large, y, select(n > 1, above, select(n > 0, y, fma(y, y, y)))));
  const V near = fma(t, polynomial(t, Table<V>::kLgammaNearTwo), select(n > 1, logarithm, -logarithm));
  const V inverse = 1 / y;
  const V series = fma(inverse, polynomial(inverse * inverse, Table<V>::kStirling), Table<V>::kStirlingOffset[0]);
  const V direct = select(large, fma(y - 0.5, logarithm - 1, series), near);
  const V fraction = abs(x) - floor(abs(x));
  const V gap = select(fraction < 0.5, fraction, 1 - fraction);
  const V reflected = select(gap > 0, -regular_log(sin_pi_over_pi(gap)) - direct, Format<V>::kInfinity);
  return select(x <= 0, reflected, direct);
}

/// Of an f64. A small argument is moved to between 1 and 2, and its steps are summed as one fraction.
template <class V>
HOTFORGE_INLINE V digamma(V x) {
  const V y = select(x < 0, 1 - x, x);
  const V n = floor(y);
  const V t = y - n;
  const Mask<V> large = n > 5;
  V top = select(n > 1, 1, select(n > 0, 0, x.like(-1)));
  V bottom = select(n > 1, y - 1, y);
  const auto step_down = [&](double step) HOTFORGE_ALWAYS_INLINE {
    top = select(n > step, fma(top, y - step, bottom), top);
    bottom = select(n > step, bottom * (y - step), bottom);
  };
  step_down(2), step_down(3), step_down(4);
  const V ratio = select(large, 1, top) / select(large, y, bottom);
  const V from_root = (t - Table<V>::kDigammaRoot[0]) - Table<V>::kDigammaRoot[1];
  const V near = fma(from_root, polynomial(t - 0.5, Table<V>::kDigammaNearRoot), ratio);
  const V far = fma(-ratio, fma(ratio, polynomial(ratio * ratio, Table<V>::kDigammaFar), 0.5), regular_log(y));
  const V direct = select(large, select(y < Format<V>::kInfinity, far, y), near);
  const V fraction = abs(x) - floor(abs(x));
  const V gap = select(fraction < 0.5, fraction, 1 - fraction);
  const V cotangent = flip_sign(sin_pi_over_pi(0.5 - gap) / sin_pi_over_pi(gap), 0.5 - fraction);
  return select(x <= 0, select(gap > 0, fma(cotangent, std::numbers::pi, direct), Format<V>::kNan), direct);
}

/// The f32 that carries an f16's encoding has these bits beside it, which keep it from being subnormal.
constexpr uint32_t kHalfCarrier = 0x4b000000;

/// This and `to_half` give the bits of F16C's instructions, NaNs included.
template <class V>
HOTFORGE_INLINE V from_half(V carrier) {
  const auto magnitude = bits(carrier) & 0x7fff;
  const auto subnormal = bits(to<float>(as<int32_t>(magnitude)) * 0x1p-24);
  const auto special = (magnitude << 13) | select(magnitude > 0x7c00, 0x7fc00000, magnitude.like(0x7f800000));
  const auto normal = (magnitude << 13) + ((127 - 15) << 23);
  return as<float>(select(magnitude < 0x400, subnormal, select(magnitude < 0x7c00, normal, special)) |
                   (bits(carrier) & 0x8000) << 16);
}

template <class V>
HOTFORGE_INLINE V to_half(V x) {
  const auto magnitude = bits(x) & 0x7fffffff;
  // Adding one half leaves a subnormal's rounded encoding in the low bits.
  const auto subnormal = bits(abs(x) + 0.5) - scalar::bits(0.5F);
  const auto normal = minimum((magnitude - ((127 - 15) << 23) + ((magnitude >> 13) & 1) + 0xfff) >> 13, 0x7c00);
  const auto code = select(magnitude > 0x7f800000, ((magnitude >> 13) & 0x3ff) | 0x7e00,
                           select(magnitude < (127 - 14) << 23, subnormal, normal));
  return as<float>(code | ((bits(x) >> 16) & 0x8000) | kHalfCarrier);
}

template <class V>
HOTFORGE_INLINE V remainder(V x, V y) {
  const V rest = fma(-floor(abs(x) / abs(y)), abs(y), abs(x));
  return flip_sign(abs(select(rest < 0, rest + abs(y), rest)), x);
}

/// Whether `op`, on floats, is defined here rather than being a primitive.
constexpr bool is_function(Op op) { return ir::has_trait(op, ir::kFunction); }

/// Whether some arguments need `rare_result`.
constexpr bool has_rare_path(Op op) { return op == Op::Rem || op == Op::Sin || op == Op::Cos || op == Op::Tan; }

template <Op kOp, class V>
HOTFORGE_INLINE V evaluate(V x, V y) {
  if constexpr (kOp == Op::Rem) return remainder(x, y);
  if constexpr (kOp == Op::Pow) return pow(x, y);
  if constexpr (kOp == Op::Asin || kOp == Op::Acos) return inverse_sine<kOp>(x);
  if constexpr (kOp == Op::Atan) return atan(x);
  if constexpr (kOp == Op::Atan2) return atan2(x, y);
  if constexpr (kOp == Op::Rsqrt) return 1 / sqrt(x);
  if constexpr (kOp == Op::Cbrt) return cbrt(x);
  if constexpr (kOp == Op::Exp) return exp(x);
  if constexpr (kOp == Op::Exp2) return exp2(x);
  if constexpr (kOp == Op::Expm1) return expm1(x);
  if constexpr (kOp == Op::Log) return log(x);
  if constexpr (kOp == Op::Log2) return log2(x);
  if constexpr (kOp == Op::Log1p) return log1p(x);
  if constexpr (kOp == Op::Sin || kOp == Op::Tan) return select(eq(x, 0), x, trigonometric<kOp>(split_angle(x)));
  if constexpr (kOp == Op::Cos) return trigonometric<kOp>(split_angle(x));
  if constexpr (kOp == Op::Tanh) return tanh(x);
  if constexpr (kOp == Op::Logistic) return logistic(x);
  if constexpr (kOp == Op::Erf) return erf(x);
  if constexpr (kOp == Op::Erfc) return erfc(x);
  if constexpr (kOp == Op::ErfInv) return erf_inv(x);
  if constexpr (kOp == Op::FromHalf || kOp == Op::ToHalf) {
    if constexpr (Format<V>::kSingle) return kOp == Op::FromHalf ? from_half(x) : to_half(x);
    if constexpr (!Format<V>::kSingle) return to<double>(evaluate<kOp>(to<float>(x), to<float>(y)));
  }
  // Their terms cancel near their zeros, which f32 has too few bits for.
  if constexpr (kOp == Op::Lgamma || kOp == Op::Digamma) {
    if constexpr (Format<V>::kSingle) return to<float>(evaluate<kOp>(to<double>(x), to<double>(y)));
    if constexpr (!Format<V>::kSingle) return kOp == Op::Lgamma ? lgamma(x) : digamma(x);
  }
}

template <Op kOp, class V>
HOTFORGE_INLINE Mask<V> is_rare(V x, V y) {
  if constexpr (kOp == Op::Rem) {
    constexpr auto kTiny = std::numeric_limits<Literal<V>>::min() * Format<V>::kRounder;
    return ~((abs(x) < abs(y) * (Format<V>::kRounder / 4)) & (abs(y) > kTiny) & (abs(y) < Format<V>::kInfinity));
  } else {
    return abs(x) > Format<V>::kLargeAngle;
  }
}

/// The slow, scalar path for huge angles and quotients.
double rare_result(Op op, double x, double y);

struct Expansion {
  Emitter::Handle value;
  Emitter::Handle is_rare;  ///< Only if the op has a rare path.
};
Expansion expand(Emitter& emitter, Op op, DType type, Emitter::Handle x, Emitter::Handle y);

}  // namespace hotforge::kernel::math
