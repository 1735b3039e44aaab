#pragma once

#include "kernel/plan.h"

namespace hotforge::schedule {

/// On a GPU, makes a Group of each product and the kernel that next reads its elements in order. The product's threads
/// then run the kernel on their sums. A result that nothing else reads becomes Scratch, and is never stored.
void attach_epilogues(kernel::Plan& plan);

}  // namespace hotforge::schedule
