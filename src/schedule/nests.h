#pragma once

#include "schedule/placement.h"

namespace hotforge::schedule {

/// The work of one root, or of one piece of a root that is a concatenation or a framed pad.
struct Task {
  ir::Value root;
  ir::Value piece = ir::kNoValue;
  Dims piece_start;
};

/// Tasks that share their loops, and so become one kernel.
struct Nest {
  Dims domain;  ///< Without axes of size 1.
  Dims reduced;
  int64_t chunk = 0;  ///< Of the first reduced axis; see Op::Fold.
  std::vector<Task> tasks;
};

/// A nest, or else one opaque node.
struct Unit {
  Nest nest;
  ir::Value opaque = ir::kNoValue;
};

struct Fusion {
  Placement placement;
  std::vector<Unit> units;  ///< In the order in which they run.
  /// Whether a root is read outside its own nest. One that is not stays in registers.
  std::vector<bool> stored;
  bool fixes_sums = false;  ///< As in FusionPolicy.
};

/// Orders the roots and opaque nodes of a graph, and merges roots with the same loops.
Fusion fuse(const ir::Graph& graph, bool enabled, const FusionPolicy& policy = {});

/// The operand, or the root itself, whose shape is the domain of a task.
ir::Value domain_value(const ir::Graph& graph, const Placement& placement, const Task& task);

/// The node whose memory holds `value`, and the offset there in bytes.
std::pair<ir::Value, int64_t> resolve_alias(const ir::Graph& graph, const Placement& placement, ir::Value value);

}  // namespace hotforge::schedule
