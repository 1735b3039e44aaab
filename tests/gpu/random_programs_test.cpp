// TEST_DEVICE=cuda runs these on CUDA.

#include <gtest/gtest.h>

#include "harness/check_programs.h"
#include "harness/reference.h"

namespace hotforge::tests {
namespace {

TEST(GpuPrograms, AgreeWithTheReference) {
  check_programs(12, [](const Trial& trial, Random& random) {
    const char* name = std::getenv("TEST_DEVICE");
    const DeviceKind device =
        name != nullptr && name == device_name(DeviceKind::Cuda) ? DeviceKind::Cuda : DeviceKind::OpenCl;
    const auto level = random() % 8 == 0 ? passes::Level::O0 : passes::Level::O3;
    return violation(run({.graph = trial.program.graph}, {.level = level, .device = device}, trial.inputs),
                     reference(trial.program.graph, trial.inputs));
  });
}

}  // namespace
}  // namespace hotforge::tests
