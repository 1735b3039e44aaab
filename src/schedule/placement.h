#pragma once

#include <vector>

#include "ir/view.h"
#include "kernel/plan.h"
#include "schedule/fusion_policy.h"

namespace hotforge::schedule {

/// Where a node's elements come from.
enum class Place : uint8_t {
  Dead,
  Inline,   ///< Computed inside each kernel that reads it.
  Root,     ///< Computed by loops of its own, which it may share with other roots.
  InPlace,  ///< A root that starts as a copy of its operand, and changes part of that.
  Alias,    ///< A contiguous part of another node's memory.
  Opaque,   ///< Already in memory, or put there by a routine or by control flow.
};

struct Placement {
  std::vector<Place> places;
  /// Whether something other than a kernel reads the node, so that it has to exist in memory.
  std::vector<bool> pinned;
  std::vector<kernel::Stop> stops;
  /// Whether it is a pad whose kernel writes only its operand's elements, and leaves the margins to a routine.
  std::vector<bool> framed;
};

/// Decides, in one pass from the results back, which nodes are fused into their users.
Placement place_nodes(const ir::Graph& graph, bool fuse, const FusionPolicy& policy = {});

/// The memory that an opaque node reads for one operand.
ir::View operand_view(const ir::Graph& graph, const ir::Node& node, int operand);

/// The memory that an alias is part of.
ir::View alias_view(const ir::Graph& graph, ir::Value alias);

/// How many elements each element of a Fold combines.
int64_t fold_length(const ir::Graph& graph, const ir::Node& fold);

}  // namespace hotforge::schedule
