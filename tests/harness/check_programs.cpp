#include "harness/check_programs.h"

#include <gtest/gtest.h>

#include "harness/random_program.h"
#include "ir/print.h"

namespace hotforge::tests {
namespace {

constexpr int kSteps = 24;

uint64_t setting(const char* name, uint64_t unset) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : unset;
}

std::string outcome(uint64_t seed, bool exact, int steps, Check check) {
  Random random(seed);
  try {
    return check(random_program(seed, exact, steps), random);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

void check_programs(uint64_t count, bool exact, Check check) {
  const uint64_t first = setting("FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("SEEDS", count); ++seed) {
    if (outcome(seed, exact, kSteps, check).empty()) continue;
    int steps = 0;
    while (steps < kSteps && outcome(seed, exact, steps, check).empty()) ++steps;
    ADD_FAILURE() << "seed " << seed << ": " << outcome(seed, exact, steps, check) << "\n"
                  << ir::print(random_program(seed, exact, steps));
  }
}

}  // namespace hotforge::tests
