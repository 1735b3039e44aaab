#pragma once

#include "kernel/plan.h"

namespace hotforge::inspect {

/// What keeps a step on the CPU from the usual speed, whatever its data.
std::vector<std::string> slow_paths_of(const kernel::Step& step);

/// What it means if the step has left the usual path of a math function. Empty if it has no such function.
std::string rare_path_of(const kernel::Step& step);

}  // namespace hotforge::inspect
