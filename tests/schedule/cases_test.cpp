// Each file in cases/ gives a number of threads in its first line. Its plan must have the steps that the file expects,
// and must compute what the program does with nothing fused.

#include <gtest/gtest.h>

#include "harness/case_files.h"
#include "harness/random_program.h"
#include "import/import.h"
#include "kernel/plan_text.h"
#include "runtime/planning.h"

namespace hotforge::tests {
namespace {

using runtime::Tier;

std::string sections_text(const kernel::Plan& plan, int threads) {
  std::string text;
  for (const kernel::Section& section :
       kernel::SectionFinder(plan, threads, kernel::SectionFinder::Memory::Placed).find(plan.steps, false)) {
    for (size_t i = 0; i < section.later.size(); ++i)
      text += fmt::format("strand {} has steps {} to {}, and comes before [{}]\n", i, section.bounds[i],
                          section.bounds[i + 1] - 1, fmt::join(section.later[i], ", "));
  }
  return text;
}

TEST(Plans, Cases) {
  const std::vector<CaseFile> files = case_files("schedule/cases");
  EXPECT_FALSE(files.empty());
  for (const CaseFile& file : files) {
    const ir::Program program = import::read_program(file.source, file.path);
    const runtime::Executable fused(
        program, {.tier = Tier::Interpreter, .isa = Isa::Portable, .threads = std::stoi(file.words.at(0))});
    EXPECT_EQ(file.compare(outline(fused.plan()) + sections_text(fused.plan(), fused.options().threads)), "");
    Random random(0);
    const Arrays inputs = inputs_for(program.graph, whole_numbers, random);
    const Arrays want = run(program, {.tier = Tier::Interpreter, .level = passes::Level::O0}, inputs);
    EXPECT_EQ(difference(run(fused, inputs), want, Match::Values), "") << file.path;
  }
}

constexpr auto kNoConstant = [](kernel::StorageId id, int64_t) -> std::shared_ptr<const ir::Literal> {
  fail("constant {} was left out", id);
};

kernel::Plan reread(const kernel::Plan& plan) {
  return kernel::parse_plan(print(plan, {.constant_bytes = INT64_MAX}), kNoConstant);
}

TEST(Plans, OneThatIsPrintedAndReadGivesTheSameBits) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const Trial trial = random_trial(seed);
    const auto original = std::make_shared<const runtime::Executable>(
        trial.program, runtime::Options{.tier = Tier::Interpreter, .threads = 3});
    const runtime::Executable copy(original, Tier::Interpreter,
                                   [](ir::Graph&, kernel::Plan& plan) { plan = reread(plan); });
    ASSERT_EQ(difference(run(copy, trial.inputs), run(*original, trial.inputs), Match::Bits), "") << seed;
    // Reading renumbers a kernel's registers, once.
    ASSERT_EQ(print(reread(copy.plan())), print(copy.plan())) << seed;
    if (seed % 4 != 0) continue;
    ir::Graph graph = trial.program.graph;
    const kernel::Plan for_gpu = runtime::make_plan(graph, {}, {.device = DeviceKind::Metal});
    ASSERT_EQ(outline(reread(for_gpu)), outline(for_gpu)) << seed;
  }
}

TEST(Plans, AnErrorInTheTextNamesItsLine) {
  ir::Graph graph = random_trial(0).program.graph;
  const std::string text = print(runtime::make_plan(graph, {}, {}), {.constant_bytes = INT64_MAX});
  const size_t at = text.find(" op=");
  try {
    kernel::parse_plan(std::string(text).insert(at, " t99999[4]"), kNoConstant);
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.what(), fmt::format("line {} of the plan: there is no storage 99999",
                                        1 + std::count(text.data(), text.data() + at, '\n')));
  }
}

}  // namespace
}  // namespace hotforge::tests
