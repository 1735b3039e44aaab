#pragma once

#include "backends/gpu/commands.h"
#include "runtime/executable.h"

namespace hotforge::inspect {

/// What the runtime starts as one: a step on the CPU, or a command on a GPU.
struct Unit {
  std::string name;
  kernel::Step::Kind kind;
  /// One, except for a launch, which has all that was merged into it and all that is inside those.
  std::vector<const kernel::Step*> steps;
  const gpu::Command* command = nullptr;
  std::vector<Unit> inner;
};

/// In the order in which they run.
std::vector<Unit> units_of(const runtime::Executable& executable);

}  // namespace hotforge::inspect
