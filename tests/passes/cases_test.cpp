// Each file in cases/ names its passes in its first line. The printed result must hold each CHECK in order, and no
// CHECK-NOT between the neighbouring CHECKs; and it must compute what the input does, in both tiers.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <utility>

#include "harness/run.h"
#include "import/import.h"
#include "ir/print.h"
#include "ir/verify.h"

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
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator(TESTS_DIR "/passes/cases")) {
    SCOPED_TRACE(file.path().filename().string());
    ++files;
    const std::string source = (std::ostringstream() << std::ifstream(file.path()).rdbuf()).str();
    const ir::Program before = import::read_program(source, file.path().string());
    ir::Program after = before;
    passes::PassManager manager;
    std::istringstream names(source.substr(0, source.find('\n')).substr(source.find(':') + 1));
    for (std::string name; names >> name;)
      manager.add(passes::make_pass(name, {best_isa(), runtime::constant_evaluator(best_isa())}));
    const passes::PassStats stats =
        manager.run(after.graph, [](const auto&, const auto&, const ir::Graph& graph) { ir::verify(graph); });
    EXPECT_GT(stats.nodes_removed + stats.nodes_fused + stats.nodes_modified, 0);
    check_text(source, ir::print(after));

    Random random(0);
    const Arrays inputs = inputs_for(before.graph, whole_numbers, random);
    const Arrays want = run(before, {.tier = runtime::Tier::Interpreter, .level = passes::Level::O0}, inputs);
    for (const auto tier : {runtime::Tier::Interpreter, runtime::Tier::Native}) {
      EXPECT_EQ(difference(run(after, {.tier = tier, .level = passes::Level::O0}, inputs), want, Match::Bits), "");
    }
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace hotforge::tests
