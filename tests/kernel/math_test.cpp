// The reference is the C library in long double, which has 11 more bits than f64.

#include <gtest/gtest.h>

#include <cmath>

#include "harness/run.h"
#include "ir/builder.h"

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Op;
using Exact = long double;

Exact erf_inverse(Exact x, Exact) {
  if (!(std::abs(x) < 1)) return std::abs(x) == 1 ? x * INFINITY : NAN;
  Exact y = std::abs(x) < 0.5 ? 0 : std::sqrt(-std::log(1 - std::abs(x))) - 0.3L;
  for (int step = 0; step < 30; ++step)
    y -= (std::abs(x) < 0.5 ? std::erf(y) - std::abs(x) : (1 - std::abs(x)) - std::erfc(y)) * std::exp(y * y) *
         0.886226925452758013649L;
  return std::copysign(y, x);
}

struct Case {
  Op op;
  double ulps;
  double scale;  ///< Of the arguments that matter most.
  Exact (*exact)(Exact, Exact);
};

#define UNARY(expression) [](Exact x, Exact) { return expression; }
const std::vector<Case> kCases = {
    {Op::Log1p, 1, 1, UNARY(std::log1p(x))},
    {Op::Exp, 2, 750, UNARY(std::exp(x))},
    {Op::Log, 2, 3, UNARY(std::log(x))},
    {Op::Sin, 2, 1e5, UNARY(std::sin(x))},
    {Op::Cos, 2, 1e5, UNARY(std::cos(x))},
    {Op::Tan, 2, 1e5, UNARY(std::tan(x))},
    {Op::Atan2, 2, 4, atan2l},
    {Op::Pow, 2, 200, powl},
    {Op::Cbrt, 2, 8, UNARY(std::cbrt(x))},
    {Op::Rsqrt, 2, 4, UNARY(1 / std::sqrt(x))},
    {Op::Expm1, 4, 750, UNARY(std::expm1(x))},
    {Op::Tanh, 4, 20, UNARY(std::tanh(x))},
    {Op::Logistic, 4, 100, UNARY(1 / (1 + std::exp(-x)))},
    {Op::Erf, 4, 6, UNARY(std::erf(x))},
    {Op::Erfc, 4, 27, UNARY(std::erfc(x))},
    {Op::ErfInv, 4, 1, erf_inverse},
    {Op::Rem, 0, 1e3, fmodl},
};

/// Every pair of special values, then random ones over all exponents, near 1, and near multiples of pi / 2.
Array arguments(const ir::Type& type, double scale, int which, Random& random) {
  const std::vector<double> specials = {0.0, -0.0, 1,        -1,        2,   -2,   0.5,   -0.5,
                                        3,   -3,   INFINITY, -INFINITY, NAN, 1e30, -1e30, 1e-30};
  const double least_normal = ir::decode(type.dtype, uint64_t{1} << ir::info(type.dtype).mantissa_bits);
  Array array{type, {}};
  for (size_t i = 0; i < type.elements(); ++i) {
    const double unit = std::uniform_real_distribution<double>(-1, 1)(random);
    const std::array draws = {ir::decode(type.dtype, ir::truncate_bits(type.dtype, random())),
                              unit * scale,
                              unit * 2,
                              std::ldexp(unit * scale, -static_cast<int>(random() % 30)),
                              1 - std::ldexp(unit, -static_cast<int>(random() % 54)),
                              std::round(unit * scale) * M_PI_2};
    const double value = i < specials.size() * specials.size()
                             ? specials[(which == 0 ? i : i / specials.size()) % specials.size()]
                             : draws[random() % draws.size()];
    const uint64_t bits = ir::encode(type.dtype, std::abs(value) < least_normal ? std::copysign(0, value) : value);
    array.bytes.append(reinterpret_cast<const char*>(&bits), ir::byte_size(type.dtype));
  }
  return array;
}

double error_in_ulps(DType dtype, double got, Exact exact) {
  const ir::DTypeInfo& format = ir::info(dtype);
  const double nearest = ir::decode(dtype, ir::encode(dtype, static_cast<double>(exact)));
  if (std::isnan(got) || std::isnan(nearest)) return std::isnan(got) == std::isnan(nearest) ? 0 : INFINITY;
  if (std::isinf(nearest) || exact == 0)
    return got == nearest && std::signbit(got) == std::signbit(nearest) ? 0 : INFINITY;
  // Subnormals flush, and so may a result within rounding of them.
  if (got == 0 && std::abs(exact) < std::ldexp(1.001L, 1 - format.bias)) return 0;
  return static_cast<double>(std::abs(got - exact) / std::ldexp(1.0L, std::ilogb(exact) - format.mantissa_bits));
}

TEST(Math, FunctionsMeetTheirBoundsAndAgreeAcrossTiers) {
  for (const Case& function : kCases) {
    for (const DType dtype : {DType::F32, DType::F64}) {
      const ir::Type type{dtype, {function.op == Op::ErfInv ? 20'000 : 300'000}};
      ir::Builder b({type, type});
      const ir::Value result = b.add(function.op, sublist(b.parameters(), 0, ir::info(function.op).arity));
      const ir::Program program{.graph = b.finish({result})};
      Random random(1);
      const Arrays inputs = {arguments(type, function.scale, 0, random), arguments(type, function.scale, 1, random)};
      const Arrays got = run(program, {.tier = runtime::Tier::Interpreter}, inputs);
      EXPECT_EQ(difference(run(program, {.tier = runtime::Tier::Native}, inputs), got, Match::Bits), "")
          << ir::info(function.op).name;
      std::pair<double, int64_t> worst{0, 0};
      for (int64_t i = 0; i < type.elements(); ++i)
        worst = std::max(worst, {error_in_ulps(dtype, got[0][i], function.exact(inputs[0][i], inputs[1][i])), i});
      const std::string report = fmt::format("{} {}: {:.2f} ulp at ({}, {})", ir::info(function.op).name, dtype,
                                             worst.first, inputs[0][worst.second], inputs[1][worst.second]);
      EXPECT_LE(worst.first, function.ulps) << report;
      RecordProperty(fmt::format("{}_{}", ir::info(function.op).name, dtype), report);
    }
  }
}

}  // namespace
}  // namespace hotforge::tests
