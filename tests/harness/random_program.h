#pragma once

#include "harness/run.h"

namespace hotforge::tests {

/// With `exact`, every float stays a small whole number if the inputs are, so that no optimisation may change a value.
/// `steps` is roughly the number of ops; the same seed with fewer steps gives a prefix of the same program.
ir::Program random_program(uint64_t seed, bool exact, int steps);

}  // namespace hotforge::tests
