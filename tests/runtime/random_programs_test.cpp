#include <gtest/gtest.h>

#include "harness/check_programs.h"
#include "import/import.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace hotforge::tests {
namespace {

using passes::Level;
using runtime::Tier;

TEST(RandomPrograms, EveryLevelGivesTheSameValues) {
  check_programs(1500, true, [](const ir::Program& program, Random& random) {
    const Arrays inputs = exact_inputs(program.graph, random);
    const Arrays plain = run({.graph = program.graph}, {.tier = Tier::Interpreter, .level = Level::O0}, inputs);
    const Level level = random() % 4 == 0 ? static_cast<Level>(1 + random() % 2) : Level::O3;
    const runtime::Executable optimised(program, {.tier = Tier::Interpreter, .level = level, .threads = 2});
    ir::verify(optimised.graph());
    return difference(run(optimised, inputs), plain, Match::Values);
  });
}

TEST(RandomPrograms, TiersGiveTheSameBits) {
  check_programs(250, false, [](const ir::Program& program, Random& random) {
    const Arrays inputs = wild_inputs(program.graph, random);
    const Isa isa = std::min(best_isa(), random() % 2 == 0 ? Isa::Avx512 : static_cast<Isa>(random() % 2));
    return difference(run(program, {.tier = Tier::Native, .isa = isa, .threads = 2}, inputs),
                      run(program, {.tier = Tier::Interpreter}, inputs), Match::Bits);
  });
}

TEST(RandomPrograms, ThreadCountsAndIsasGiveTheSameBits) {
  check_programs(800, false, [](const ir::Program& program, Random& random) {
    const Arrays inputs = wild_inputs(program.graph, random);
    const int threads = random() % 2 == 0 ? 2 : 3 + static_cast<int>(random() % 6);
    const Isa isa = std::min(best_isa(), static_cast<Isa>(random() % 3));
    return difference(run(program, {.tier = Tier::Interpreter, .isa = isa, .threads = threads}, inputs),
                      run(program, {.tier = Tier::Interpreter}, inputs), Match::Bits);
  });
}

TEST(RandomPrograms, PrintedProgramsGiveTheSameBits) {
  check_programs(200, true, [](const ir::Program& program, Random& random) {
    const Arrays inputs = exact_inputs(program.graph, random);
    const runtime::Executable optimised(program, {.tier = Tier::Interpreter});
    return difference(run(import::read_program(ir::print(optimised.graph())), {.tier = Tier::Interpreter}, inputs),
                      run(optimised, inputs), Match::Values);
  });
}

}  // namespace
}  // namespace hotforge::tests
