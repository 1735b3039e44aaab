#pragma once

#include "kernel/plan.h"

namespace hotforge::aot {

/// Where the plans have kernels that differ only in their sizes, gives their steps one general kernel, and their sizes
/// as a constant.
void share_kernels(std::span<kernel::Plan> plans);

}  // namespace hotforge::aot
