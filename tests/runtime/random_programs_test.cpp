#include <gtest/gtest.h>

#include <set>

#include "harness/check_programs.h"
#include "harness/reference.h"
#include "harness/shrink.h"
#include "import/import.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "passes/rewrite.h"

namespace hotforge::tests {
namespace {

using ir::Op;
using passes::Level;
using runtime::Tier;

runtime::Options any_machine(Tier tier, Level level, Random& random) {
  const Isa isa = std::min(best_isa(), random() % 2 == 0 ? Isa::Avx512 : static_cast<Isa>(random() % 2));
  return {
      .tier = tier, .level = level, .isa = isa, .threads = 1 + static_cast<int>(random() % 2 == 0 ? 1 : random() % 8)};
}

Level any_level(Random& random) { return random() % 3 == 0 ? static_cast<Level>(random() % 3) : Level::O3; }

/// A level has to satisfy the reference, and then give the same bits in `tier` on another ISA and thread count.
template <Tier kTier>
std::string check_level(const Trial& trial, Random& random) {
  const Level level = any_level(random);
  const runtime::Executable executable(trial.program, any_machine(Tier::Interpreter, level, random));
  ir::verify(executable.graph());
  const Arrays got = run(executable, trial.inputs);
  const std::string wrong = violation(got, reference(trial.program.graph, trial.inputs));
  if (!wrong.empty()) return fmt::format("at level {}, {}", static_cast<int>(level), wrong);
  const runtime::Options other = any_machine(kTier, level, random);
  const std::string different = difference(run(trial.program, other, trial.inputs), got, Match::Bits);
  return different.empty() ? ""
                           : fmt::format("on {} with {} threads, {}", isa_name(other.isa), other.threads, different);
}

TEST(RandomPrograms, TheInterpreterAgreesWithTheReference) { check_programs(2000, check_level<Tier::Interpreter>); }

TEST(RandomPrograms, NativeCodeGivesTheSameBits) { check_programs(150, check_level<Tier::Native>); }

/// The kernels stay alive, so that a program runs code that was compiled for the sizes of an earlier one.
TEST(RandomPrograms, KernelsWithSizeArgumentsGiveTheSameBits) {
  static std::deque<runtime::Executable> earlier;
  check_programs(50, [](const Trial& trial, Random& random) {
    runtime::Options options = any_machine(Tier::Auto, Level::O3, random);
    const runtime::Executable& executable = earlier.emplace_back(trial.program, options);
    exec::for_each_task(executable.program()->body(), [](const exec::Task& task) {
      if (task.code) static_cast<runtime::KernelCode&>(*task.code).make_general();
    });
    options.tier = Tier::Interpreter;
    return difference(run(executable, trial.inputs), run(trial.program, options, trial.inputs), Match::Bits);
  });
  earlier.clear();
}

TEST(RandomPrograms, PrintedProgramsGiveTheSameValues) {
  check_programs(200, [](const Trial& trial, Random&) {
    const runtime::Executable optimised(trial.program, {.tier = Tier::Interpreter});
    return violation(run(import::read_program(ir::print(optimised.graph())), {.tier = Tier::Interpreter}, trial.inputs),
                     reference(trial.program.graph, trial.inputs));
  });
}

TEST(Harness, TheGeneratorReachesEveryOpAndType) {
  // Made only by passes or for several devices, or defined only by what XLA does.
  std::set ops = {Op::Tuple,     Op::Rotl,       Op::Windows,    Op::ArgSort,   Op::Pack,      Op::PackedDot,
                  Op::Winograd,  Op::RandomBits, Op::CustomCall, Op::Annotate,  Op::DeviceId,  Op::AllReduce,
                  Op::AllGather, Op::AllToAll,   Op::Permute,    Op::Attention, Op::ScaledDot, Op::ColumnFft};
  // Only kernels hold the first two. The reference takes functions to be monotonic, which the others are not.
  ops.insert({Op::FromHalf, Op::ToHalf, Op::Lgamma, Op::Digamma});
  std::set<ir::DType> dtypes;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    const ir::Graph graph = random_trial(seed).program.graph;
    const std::vector<bool> live = passes::find_live(graph);
    for (ir::Value value = 0; value < graph.size(); ++value) {
      if (!live[value]) continue;
      ops.insert(graph[value].op);
      dtypes.insert(graph.type(value).dtype);
    }
  }
  for (int op = 0; op < length(ir::kOps); ++op) EXPECT_TRUE(ops.contains(static_cast<Op>(op))) << ir::kOps[op].name;
  EXPECT_EQ(dtypes.size(), ir::kDTypeCount);
}

TEST(Harness, TheReferenceNoticesMostChangedElements) {
  Random random(0);
  int changed = 0, noticed = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const Trial trial = random_trial(seed);
    Arrays got = run(trial.program, {.tier = Tier::Interpreter}, trial.inputs);
    Array& last = got.back();
    if (last.bytes.empty()) continue;
    const ir::DType part = ir::real_type(last.type.dtype);
    const int64_t at = static_cast<int64_t>(random() % last.type.elements());
    const double old = ir::decode(part, last.bits(at));
    const uint64_t bits =
        part <= ir::DType::U64 ? last.bits(at) ^ 1 : ir::encode(part, std::abs(old) > 0 ? old * 0.5 : 1);
    std::memcpy(&last.bytes[at * ir::byte_size(part)], &bits, ir::byte_size(part));
    ++changed;
    noticed += violation(got, reference(trial.program.graph, trial.inputs)).empty() ? 0 : 1;
  }
  RecordProperty("noticed", fmt::format("{} of {}", noticed, changed));
  EXPECT_GT(noticed, 0.85 * changed);
}

TEST(Harness, ShrinkingLeavesTheOpThatMatters) {
  const auto has_dot = [](const Trial& trial) {
    const ir::Graph& graph = trial.program.graph;
    const std::vector<bool> live = passes::find_live(graph);
    for (ir::Value value = 0; value < graph.size(); ++value) {
      if (live[value] && graph[value].op == Op::Dot) return true;
    }
    return false;
  };
  uint64_t seed = 0;
  while (!has_dot(random_trial(seed))) ++seed;
  const ir::Graph small = shrink(random_trial(seed), has_dot).program.graph;
  EXPECT_EQ(small.size(), small.parameter_count + 1);
}

}  // namespace
}  // namespace hotforge::tests
