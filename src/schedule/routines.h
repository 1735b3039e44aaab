#pragma once

#include "schedule/placement.h"
#include "schedule/schedule.h"

namespace hotforge::schedule {

/// A routine's buffers are the node's operands, each as `operand_view` has it, and then its results.
struct Described {
  /// One, but for a sort on a GPU.
  std::vector<kernel::Work> passes;
  Dims parts;  ///< For each buffer, if any; see kernel::Access::parts.
};

/// Describes the routine that computes an opaque node.
Described describe_routine(const ir::Graph& graph, const ir::Node& node, const Target& target);

}  // namespace hotforge::schedule
