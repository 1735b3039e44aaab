#include "harness/check_programs.h"

#include <gtest/gtest.h>

#include "harness/shrink.h"
#include "ir/print.h"

namespace hotforge::tests {
namespace {

uint64_t setting(const char* name, uint64_t unset) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : unset;
}

/// The first elements of the inputs that the program reads.
std::string inputs_of(const Trial& trial) {
  const std::vector<int32_t> uses = ir::count_uses(trial.program.graph);
  std::string text;
  for (size_t i = 0; i < trial.inputs.size(); ++i) {
    const Array& input = trial.inputs[i];
    if (uses[i] == 0) continue;
    const ir::DType part = ir::real_type(input.type.dtype);
    text += fmt::format("%arg{}:", i);
    for (int64_t j = 0; j < std::min<int64_t>(12, input.type.bytes() / ir::byte_size(part)); ++j)
      text += fmt::format(" {}", ir::decode(part, input.bits(j)));
    text += "\n";
  }
  return text;
}

}  // namespace

void check_programs(uint64_t count, Check check) {
  const uint64_t first = setting("FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("SEEDS", count); ++seed) {
    const auto outcome = [&](const Trial& trial) -> std::string {
      Random random(~seed);
      try {
        return check(trial, random);
      } catch (const Error& error) {
        return error.what();
      }
    };
    const Trial trial = random_trial(seed);
    if (outcome(trial).empty()) continue;
    const Trial small = shrink(trial, [&](const Trial& candidate) { return !outcome(candidate).empty(); });
    ADD_FAILURE() << "seed " << seed << ": " << outcome(small) << "\n" << ir::print(small.program) << inputs_of(small);
  }
}

}  // namespace hotforge::tests
