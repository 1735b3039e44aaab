#pragma once

#include "passes/rewrite.h"

namespace hotforge::passes {

/// A transform as stages of small transforms, each a fold that kernels can compute.
Value expand_fft(Builder& b, const Node& node);

}  // namespace hotforge::passes
