// HOTFORGE_TEST_DEVICE=cuda runs these on CUDA.

#include <gtest/gtest.h>

#include "harness/check_programs.h"

namespace hotforge::tests {
namespace {

TEST(RandomPrograms, AGpuGivesTheSameValues) {
  check_programs(12, true, [](const ir::Program& program, Random& random) {
    const char* name = std::getenv("HOTFORGE_TEST_DEVICE");
    const DeviceKind device =
        name != nullptr && name == device_name(DeviceKind::Cuda) ? DeviceKind::Cuda : DeviceKind::OpenCl;
    const Arrays inputs = exact_inputs(program.graph, random);
    const auto level = random() % 8 == 0 ? passes::Level::O0 : passes::Level::O3;
    return difference(run({.graph = program.graph}, {.level = level, .device = device}, inputs),
                      run(program, {.tier = runtime::Tier::Interpreter}, inputs), Match::Values);
  });
}

}  // namespace
}  // namespace hotforge::tests
