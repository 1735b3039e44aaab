// Each file in cases/ names its passes in its first line, after `gpu` or `model` for those that need one. They must
// print what the file expects, and the result must compute what the input does, in both tiers. A file may also name
// what it is about, so that a refresh cannot lose it: the result must hold each CHECK in order, and no CHECK-NOT
// between the neighbouring CHECKs.

#include <gtest/gtest.h>

#include <set>
#include <sstream>
#include <utility>

#include "harness/case_files.h"
#include "harness/run.h"
#include "import/import.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "passes/weight_cache.h"

namespace hotforge::tests {
namespace {

void check_text(const std::string& source, std::string_view printed) {
  std::istringstream lines(source);
  std::vector<std::string> forbidden;
  const auto check_absent = [&](std::string_view text) {
    for (const std::string& words : std::exchange(forbidden, {}))
      EXPECT_EQ(text.find(words), std::string::npos) << words << " is in\n" << text;
  };
  for (std::string line; std::getline(lines, line);) {
    const std::string words = line.substr(std::min(line.size(), line.find(": ") + 2));
    if (line.starts_with("// CHECK-NOT: ")) forbidden.push_back(words);
    if (!line.starts_with("// CHECK: ")) continue;
    const size_t found = printed.find(words);
    ASSERT_NE(found, std::string::npos) << words << " is not in\n" << printed;
    check_absent(printed.substr(0, found));
    printed.remove_prefix(found + words.size());
  }
  check_absent(printed);
}

TEST(Passes, Cases) {
  std::set<std::string> tested;
  for (const CaseFile& file : case_files("passes/cases")) {
    SCOPED_TRACE(file.path);
    const ir::Program before = import::read_program(file.source, file.path);
    ir::Program after = before;
    passes::PassManager manager;
    // The ISA decides the width of a packed operand, and so the text.
    passes::PassOptions options{{}, runtime::constant_evaluator(best_isa())};
    for (const std::string& name : file.words) {
      if (name == "gpu") {
        options.target = {.device = DeviceKind::Cuda, .matrix_units = true};
      } else if (name == "model") {
        options.weights = std::make_shared<passes::WeightCache>(1);
      } else {
        manager.add(passes::make_pass(*tested.insert(name).first, options));
      }
    }
    const passes::PassStats stats =
        manager.run(after.graph, [](const auto&, const auto&, const ir::Graph& graph) { ir::verify(graph); });
    EXPECT_GT(stats.nodes_removed + stats.nodes_fused + stats.nodes_modified, 0);
    check_text(file.source, ir::print(after));
    EXPECT_EQ(file.compare(ir::print(after)), "");
    // The CPU has no code for this form, whose values the tests of the GPU check.
    if (contains(file.words, "attention")) continue;

    Random random(0);
    const Arrays inputs = inputs_for(before.graph, whole_numbers, random);
    const Arrays want = run(before, {.tier = runtime::Tier::Interpreter, .level = passes::Level::O0}, inputs);
    for (const auto tier : {runtime::Tier::Interpreter, runtime::Tier::Native}) {
      EXPECT_EQ(difference(run(after, {.tier = tier, .level = passes::Level::O0}, inputs), want, Match::Bits), "");
    }
  }
  for (const std::string& name : passes::pass_names()) EXPECT_TRUE(tested.contains(name)) << name << " has no case";
}

}  // namespace
}  // namespace hotforge::tests
