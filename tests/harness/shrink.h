#pragma once

#include "harness/random_program.h"
#include "support/function_ref.h"

namespace hotforge::tests {

/// A smaller trial that still `fails`: with fewer results, earlier results, nodes left out, and inputs in place of
/// whatever computed a value.
Trial shrink(Trial trial, FunctionRef<bool(const Trial&)> fails);

}  // namespace hotforge::tests
