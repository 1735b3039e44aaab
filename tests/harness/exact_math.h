#pragma once

#include <cmath>

#include "ir/op.h"

namespace hotforge::tests {

/// The error that docs/support.md allows a math function, in units in the last place.
constexpr double allowed_ulps(ir::Op op) {
  switch (op) {
    case ir::Op::Rem: return 0;
    case ir::Op::Sqrt: return 0.5;
    case ir::Op::Log1p: return 1;
    case ir::Op::Expm1:
    case ir::Op::Tanh:
    case ir::Op::Logistic:
    case ir::Op::Erf:
    case ir::Op::Erfc:
    case ir::Op::ErfInv: return 4;
    default: return 2;
  }
}

/// Newton's method, on the logarithm of erfc in the tails, where it is nearly straight.
template <class T>
T inverse_erf(T y) {
  const T size = std::abs(y);
  if (y == 0 || !(size < 1)) return y == 0 ? y : size == 1 ? y * INFINITY : NAN;
  T x = size < 0.5 ? size : std::sqrt(-std::log(1 - size));
  for (int step = 0; step < 7; ++step) {
    const T slope = static_cast<T>(1.1283791670955125738961589L) * std::exp(-x * x);
    x += size < 0.5 ? (size - std::erf(x)) / slope : std::log(std::erfc(x) / (1 - size)) * std::erfc(x) / slope;
  }
  return std::copysign(x, y);
}

/// A math function from the C library, in the precision of T.
template <class T = long double>
T exact_value(ir::Op op, std::type_identity_t<T> x, std::type_identity_t<T> y = 0) {
  switch (op) {
    case ir::Op::Pow: return std::pow(x, y);
    case ir::Op::Asin: return std::asin(x);
    case ir::Op::Acos: return std::acos(x);
    case ir::Op::Atan: return std::atan(x);
    case ir::Op::Atan2: return std::atan2(x, y);
    case ir::Op::Rem: return std::fmod(x, y);
    case ir::Op::Sqrt: return std::sqrt(x);
    case ir::Op::Rsqrt: return 1 / std::sqrt(x);
    case ir::Op::Cbrt: return std::cbrt(x);
    case ir::Op::Exp: return std::exp(x);
    case ir::Op::Exp2: return std::exp2(x);
    case ir::Op::Expm1: return std::expm1(x);
    case ir::Op::Log: return std::log(x);
    case ir::Op::Log2: return std::log2(x);
    case ir::Op::Log1p: return std::log1p(x);
    case ir::Op::Sin: return std::sin(x);
    case ir::Op::Cos: return std::cos(x);
    case ir::Op::Tan: return std::tan(x);
    case ir::Op::Tanh: return std::tanh(x);
    case ir::Op::Logistic: return 1 / (1 + std::exp(-x));
    case ir::Op::Erf: return std::erf(x);
    case ir::Op::Erfc: return std::erfc(x);
    case ir::Op::ErfInv: return inverse_erf(x);
    default: bug("{} is not a math function", ir::info(op).name);
  }
}

}  // namespace hotforge::tests
