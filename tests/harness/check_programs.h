#pragma once

#include "harness/random_program.h"

namespace hotforge::tests {

/// Returns what is wrong, or nothing.
using Check = std::string (*)(const Trial&, Random&);

/// Checks random programs, and reports each that fails, shrunk. FIRST_SEED and SEEDS in the environment choose other
/// programs, for a longer hunt.
void check_programs(uint64_t count, Check check);

}  // namespace hotforge::tests
