#include "kernel/math.h"

#include <cmath>
#include <utility>

namespace hotforge::kernel::math {
namespace {

using Double = Direct<double>;

/// 64 bits of 2 / pi, starting `position` bits into the table.
uint64_t table_bits(int position) {
  const auto pair = static_cast<unsigned __int128>(kTwoOverPi[position / 64]) << 64 | kTwoOverPi[position / 64 + 1];
  return static_cast<uint64_t>(pair >> (64 - position % 64));
}

/// Multiplies by 2 / pi in integers, keeping only the bits that matter modulo 4. For positive x.
Angle<Double> split_large_angle(double x) {
  using Wider = unsigned __int128;
  int exponent = 0;
  const auto mantissa = static_cast<uint64_t>(std::ldexp(std::frexp(x, &exponent), 53));
  const int first = exponent - 53 + 62;
  const Wider turns = (static_cast<Wider>(mantissa * table_bits(first)) << 64) +
                      static_cast<Wider>(mantissa) * table_bits(first + 64) +
                      (static_cast<Wider>(mantissa) * table_bits(first + 128) >> 64);
  const auto fraction = static_cast<__int128>(turns << 2) / 2;
  const auto high = static_cast<double>(fraction);
  const auto low = static_cast<double>(fraction - static_cast<__int128>(high));
  const auto& half_pi = Tables<double>::kHalfPi;
  const Wide<Double> rest = wide_product(Double{high * 0x1p-127}, Double{half_pi[0]});
  return {{static_cast<uint64_t>(turns >> 126) + static_cast<uint64_t>(fraction < 0)},
          {rest.high, rest.low + (high * half_pi[1] + low * half_pi[0]) * 0x1p-127}};
}

template <Op kOp, class V>
void expand_if(Op op, V x, V y, Expansion& out) {
  if constexpr (is_function(kOp)) {
    if (op != kOp) return;
    out.value = evaluate<kOp>(x, y).value;
    if constexpr (has_rare_path(kOp)) out.is_rare = is_rare<kOp>(x, y).value;
  }
}

template <class V, size_t... kOps>
Expansion expand_any(Op op, V x, V y, std::index_sequence<kOps...>) {
  Expansion out{};
  (expand_if<static_cast<Op>(kOps)>(op, x, y, out), ...);
  return out;
}

}  // namespace

double rare_result(Op op, double x, double y) {
  if (op == Op::Rem) return std::fmod(x, y);
  if (!std::isfinite(x)) return Format<Double>::kNan;
  const Angle<Double> angle = split_large_angle(std::abs(x));
  if (op == Op::Cos) return trigonometric<Op::Cos>(angle).value;
  return flip_sign(op == Op::Sin ? trigonometric<Op::Sin>(angle) : trigonometric<Op::Tan>(angle), Double{x}).value;
}

Expansion expand(Emitter& emitter, Op op, DType type, Emitter::Handle x, Emitter::Handle y) {
  constexpr auto kAll = std::make_index_sequence<ir::kOps.size()>();
  if (type == DType::F32) return expand_any(op, Symbolic<float>{&emitter, x}, {&emitter, y}, kAll);
  return expand_any(op, Symbolic<double>{&emitter, x}, {&emitter, y}, kAll);
}

}  // namespace hotforge::kernel::math
