// Subnormals are where a compiler's algebra and the hardware part, and random inputs seldom bring two together.

#include <gtest/gtest.h>

#include "harness/math_samples.h"
#include "ir/builder.h"

namespace hotforge::tests {
namespace {

using ir::DType;
using ir::Op;
using runtime::Tier;

enum class Subnormals : uint8_t { Kept, Zeroed };

std::vector<uint64_t> edge_values(DType dtype, Subnormals subnormals) {
  const uint64_t least_normal = uint64_t{1} << ir::info(dtype).mantissa_bits;
  const uint64_t infinity = ir::encode(dtype, INFINITY);
  std::vector<uint64_t> values = {0, least_normal, infinity - 1, infinity, ir::encode(dtype, NAN)};
  for (const double number : {0.5, 1.0, 3.0}) values.push_back(ir::encode(dtype, number));
  for (const uint64_t bits : {uint64_t{1}, least_normal - 1})
    values.push_back(subnormals == Subnormals::Kept ? bits : 0);
  for (const uint64_t bits : std::vector(values)) values.push_back(bits | uint64_t{1} << (ir::info(dtype).bits - 1));
  return values;
}

Arrays every_pair(DType dtype, Subnormals subnormals) {
  const std::vector<uint64_t> values = edge_values(dtype, subnormals);
  Arrays pairs(2, {{dtype, {length(values) * length(values)}}, {}});
  for (const uint64_t& x : values) {
    for (const uint64_t& y : values) {
      pairs[0].bytes.append(reinterpret_cast<const char*>(&x), ir::byte_size(dtype));
      pairs[1].bytes.append(reinterpret_cast<const char*>(&y), ir::byte_size(dtype));
    }
  }
  return pairs;
}

std::vector<Op> float_ops() {
  std::vector<Op> ops;
  for (int i = 0; i < length(ir::kOps); ++i) {
    const auto op = static_cast<Op>(i);
    const bool needs_more = op == Op::Select || op == Op::Convert || op == Op::Bitcast || op == Op::ReducePrecision;
    if (ir::has_trait(op, ir::kElementwise) && ir::accepts(op, DType::F32) && !needs_more) ops.push_back(op);
  }
  return ops;
}

/// The op on two values, and on one value twice, where a compiler knows more.
ir::Program program_for(Op op, const ir::Type& type) {
  ir::Builder b({type, type});
  const int arity = ir::info(op).arity;
  return {.graph = b.finish({b.add(op, sublist(ir::Values{0, 1, 0}, 0, arity)), b.add(op, ir::Values(arity, 1))})};
}

TEST(EdgeValues, GiveTheSameBitsInEveryTierAndIsa) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    const Arrays inputs = every_pair(dtype, Subnormals::Kept);
    for (const Op op : float_ops()) {
      const ir::Program program = program_for(op, inputs[0].type);
      const Arrays want = run(program, {.tier = Tier::Native}, inputs);
      for (int level = 0; level <= static_cast<int>(best_isa()); ++level) {
        const auto isa = static_cast<Isa>(level);
        for (const Tier tier : {Tier::Interpreter, Tier::Native}) {
          EXPECT_EQ(difference(run(program, {.tier = tier, .isa = isa}, inputs), want, Match::Bits), "")
              << ir::info(op).name << (tier == Tier::Native ? " native on " : " interpreted on ") << isa_name(isa);
        }
      }
    }
  }
}

TEST(EdgeValues, MathFunctionsSeeASubnormalAsZero) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    const Arrays inputs = every_pair(dtype, Subnormals::Kept);
    for (const MathFunction& function : kMathFunctions) {
      const runtime::Executable executable(math_program(function.op, inputs[0].type), {.tier = Tier::Interpreter});
      const Array got = run(executable, inputs)[0];
      const Array want = run(executable, every_pair(dtype, Subnormals::Zeroed))[0];
      for (int64_t i = 0; i < got.type.elements(); ++i) {
        // A function that is the identity near zero may return its argument.
        const bool is_passed_on = want[i] == 0 && got.bits(i) == inputs[0].bits(i);
        EXPECT_TRUE(got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i])) || is_passed_on) << fmt::format(
            "{}({}, {}) is {}, not {}", ir::info(function.op).name, inputs[0][i], inputs[1][i], got[i], want[i]);
      }
    }
  }
}

}  // namespace
}  // namespace hotforge::tests
