#pragma once

#include "harness/run.h"

namespace hotforge::tests {

struct Trial {
  ir::Program program;
  Arrays inputs;
};

/// A program of about `steps` ops, with inputs. For an even seed every float stays a small whole number, so that the
/// reference knows long sums exactly. An odd seed brings all math functions and special values.
Trial random_trial(uint64_t seed, int steps = 20);

}  // namespace hotforge::tests
