#pragma once

#include "schedule/placement.h"
#include "schedule/schedule.h"

namespace hotforge::schedule {

/// A routine's buffers are the node's operands, each as `operand_view` has it, and then its results.
struct BoundRoutine {
  std::shared_ptr<const kernel::Routine> routine;
  Dims parts;  ///< For each buffer, if any; see kernel::Access::parts.
};

/// Binds the library routine that computes an opaque node.
BoundRoutine bind_routine(const ir::Graph& graph, const ir::Node& node, const Target& target);

}  // namespace hotforge::schedule
