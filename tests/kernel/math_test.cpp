// The reference is the C library in long double, which has 11 more bits than f64. tools/check_math.cpp goes further.

#include <gtest/gtest.h>

#include "harness/exact_math.h"
#include "harness/math_samples.h"

namespace hotforge::tests {
namespace {

TEST(Math, FunctionsMeetTheirBoundsAndAgreeAcrossTiers) {
  for (const MathFunction& function : kMathFunctions) {
    for (const ir::DType dtype : {ir::DType::F32, ir::DType::F64}) {
      const ir::Type type{dtype, {function.op == ir::Op::ErfInv ? 20'000 : 100'000}};
      const ir::Program program = math_program(function.op, type);
      Random random(1);
      const Arrays inputs = math_samples(function, type, random);
      const Arrays got = run(program, {.tier = runtime::Tier::Interpreter}, inputs);
      EXPECT_EQ(difference(run(program, {.tier = runtime::Tier::Native}, inputs), got, Match::Bits), "")
          << ir::info(function.op).name;
      std::pair<double, int64_t> worst{0, 0};
      for (int64_t i = 0; i < type.elements(); ++i) {
        const long double exact = exact_value(function.op, inputs[0][i], inputs[1][i]);
        worst = std::max(worst, {error_in_ulps(dtype, got[0][i], exact), i});
      }
      EXPECT_LE(worst.first, allowed_ulps(function.op)) << fmt::format(
          "{} {} at ({}, {})", ir::info(function.op).name, dtype, inputs[0][worst.second], inputs[1][worst.second]);
    }
  }
}

TEST(Math, InverseErfMeetsItsBoundWhereItsLastPolynomialStarts) {
  const ir::Type type{ir::DType::F64, {}};
  constexpr double kX = 0.9999999828627698;
  Random random(0);
  Arrays inputs = inputs_for(math_program(ir::Op::ErfInv, type).graph, whole_numbers, random);
  std::memcpy(inputs[0].bytes.data(), &kX, sizeof(kX));
  const Array got = run(math_program(ir::Op::ErfInv, type), {.tier = runtime::Tier::Interpreter}, inputs)[0];
  EXPECT_LE(error_in_ulps(type.dtype, got[0], inverse_erf<long double>(kX)), allowed_ulps(ir::Op::ErfInv));
}

}  // namespace
}  // namespace hotforge::tests
