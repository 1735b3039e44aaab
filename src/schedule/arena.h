#pragma once

#include "kernel/plan.h"

namespace hotforge::schedule {

/// Gives each temporary an offset in the arena, reusing the memory of those that are no longer live.
void assign_offsets(kernel::Plan& plan);

}  // namespace hotforge::schedule
