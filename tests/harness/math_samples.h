#pragma once

#include "harness/run.h"

namespace hotforge::tests {

struct MathFunction {
  ir::Op op;
  double scale;  ///< Of the arguments that matter most.
};

constexpr auto kMathFunctions = std::to_array<MathFunction>(
    {{ir::Op::Sqrt, 4},    {ir::Op::Rsqrt, 4},  {ir::Op::Cbrt, 8},  {ir::Op::Exp, 750},      {ir::Op::Exp2, 1100},
     {ir::Op::Expm1, 750}, {ir::Op::Log, 3},    {ir::Op::Log2, 3},  {ir::Op::Log1p, 1},      {ir::Op::Sin, 1e5},
     {ir::Op::Cos, 1e5},   {ir::Op::Tan, 1e5},  {ir::Op::Tanh, 20}, {ir::Op::Logistic, 100}, {ir::Op::Erf, 6},
     {ir::Op::Erfc, 27},   {ir::Op::ErfInv, 1}, {ir::Op::Asin, 1},  {ir::Op::Acos, 1},       {ir::Op::Atan, 4},
     {ir::Op::Atan2, 4},   {ir::Op::Pow, 200},  {ir::Op::Rem, 1e3}});

/// The op, on as many of two parameters as it takes.
ir::Program math_program(ir::Op op, const ir::Type& type);

/// Every pair of special values, then random ones over all exponents, near 1, and near multiples of pi / 2.
Arrays math_samples(const MathFunction& function, const ir::Type& type, Random& random);

/// Infinite where a NaN, an infinity or the sign of a zero is wrong.
double error_in_ulps(ir::DType dtype, double got, long double exact);

}  // namespace hotforge::tests
