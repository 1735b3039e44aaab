#pragma once

#include "schedule/schedule.h"

namespace hotforge::schedule {

/// Fuses by tiles. Neighbouring steps that pass rows to each other become a Group, which takes a few rows through all
/// of them while those rows are in cache. An array that never leaves its group shrinks to one tile per thread.
void form_groups(kernel::Plan& plan, int threads);

/// How many accesses there are to each storage.
std::vector<int32_t> count_uses(const kernel::Plan& plan);

}  // namespace hotforge::schedule
