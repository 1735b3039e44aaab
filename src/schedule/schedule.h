#pragma once

#include "ir/graph.h"
#include "kernel/plan.h"
#include "schedule/fusion_policy.h"
#include "support/cpu.h"

namespace hotforge::schedule {

/// Neither the ISA nor the thread count may change the bits that a plan computes.
struct Target {
  Isa isa = Isa::Portable;
  int threads = 1;
  bool fuse = true;
  bool gpu = false;
  FusionPolicy fusion;       ///< If `fuse` is set.
  int64_t shared_bytes = 0;  ///< What a GPU's block may have.
};

/// Turns an expanded graph into steps over planned memory. `donated` marks the parameters that may be overwritten.
kernel::Plan schedule(const ir::Graph& graph, const std::vector<bool>& donated, const Target& target);

}  // namespace hotforge::schedule
