#pragma once

#include "kernel/plan.h"

/// What the compiler did, for people to read.
namespace hotforge::inspect {

/// The nodes of `step.origin.graph` that the step computes, in order. Constants are left out.
ir::Values nodes_of(const kernel::Step& step);

/// What one run of a step does, roughly. A math function counts as one operation.
struct Work {
  double flops = 0;
  double bytes = 0;
};
Work work_of(const kernel::Step& step);

/// For each array that the step writes, why it was not fused into its users.
std::vector<std::string> boundaries_of(const kernel::Step& step);

/// If the step is a gather that partitioning had to add, what it gathers. Otherwise empty.
std::string gather_of(const kernel::Step& step);

}  // namespace hotforge::inspect
