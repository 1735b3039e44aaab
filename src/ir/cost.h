#pragma once

#include "ir/graph.h"

namespace hotforge::ir {

struct Cost {
  double flops = 0;
  double transcendentals = 0;
};

/// Counts the arithmetic of an expanded graph. Each region counts once, however often it runs.
Cost count_operations(const Graph& graph);
/// Both kinds together, outside the regions of loops and branches.
double count_operations(const Graph& graph, const Node& node);

}  // namespace hotforge::ir
