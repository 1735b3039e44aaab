#pragma once

#include "kernel/plan.h"

namespace hotforge::schedule {

/// Gives each temporary an offset in the arena, reusing the memory of those that are no longer live. Where that
/// many threads could run steps side by side, it spends some memory on keeping them independent.
void assign_offsets(kernel::Plan& plan, int threads);

}  // namespace hotforge::schedule
