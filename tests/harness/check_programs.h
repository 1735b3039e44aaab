#pragma once

#include "harness/run.h"

namespace hotforge::tests {

/// Returns what is wrong, or nothing.
using Check = std::string (*)(const ir::Program&, Random&);

/// Checks random programs, and reports the shortest failing prefix of each that fails. FIRST_SEED and SEEDS in the
/// environment choose other programs, for a longer hunt.
void check_programs(uint64_t count, bool exact, Check check);

}  // namespace hotforge::tests
