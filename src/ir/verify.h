#pragma once

#include "ir/graph.h"

namespace hotforge::ir {

/// Checks a node against its operands in `graph` and returns the types of its results. What the operands leave open,
/// such as the shape of a broadcast, is taken from the node. Every index that a later stage relies on is checked here.
SmallVector<Type, 1> infer_types(const Graph& graph, const Node& node);

/// Checks SSA order and the type of every node, in regions too.
void verify(const Graph& graph);

/// The number of places for a window along one axis.
int64_t window_count(int64_t size, int64_t window, int64_t stride, int64_t dilation);

}  // namespace hotforge::ir
