#pragma once

#include "kernel/math.h"

/// Angles that are large for f32 are common in audio and in long contexts, and are ordinary ones for f64.
namespace hotforge::kernel::math {

/// sin(x + shift pi) of an f64, to the precision of f32: Taylor's series, from the nearest zero.
template <class V>
HOTFORGE_INLINE V short_sine(V x, double shift) {
  constexpr auto kSeries =
      std::array{-1 / 6.0, 1 / 120.0, -1 / 5040.0, 1 / 362880.0, -1 / 39916800.0, 1 / 6227020800.0};
  constexpr double kRounder = Format<V>::kRounder;
  const V shifted =
      shift == 0 ? fma(x, std::numbers::inv_pi, kRounder) : fma(x, std::numbers::inv_pi, shift) + kRounder;
  const V turns = shift == 0 ? shifted - kRounder : shifted - kRounder - shift;
  const V r = fma(turns, -2 * Table<V>::kHalfPi[1], fma(turns, -2 * Table<V>::kHalfPi[0], x));
  const V z = r * r;
  return as<double>(bits(fma(z * r, horner<0>(z, kSeries), r)) ^ bits(shifted) << 63);
}

/// The sine, cosine or tangent of an f32 up to f64's kLargeAngle.
template <class V>
HOTFORGE_INLINE V of_large_angle(Op op, V x) {
  const auto sine = short_sine(to<double>(x), op == Op::Cos ? 0.5 : 0);
  return to<float>(op == Op::Tan ? sine / short_sine(to<double>(x), 0.5) : sine);
}

}  // namespace hotforge::kernel::math
