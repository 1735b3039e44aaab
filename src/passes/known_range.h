#pragma once

#include "ir/graph.h"

namespace hotforge::passes {

/// Some positions on each axis of an array.
struct Box {
  Dims start;
  Dims limit;
};

/// The one value that a boolean array has all over `box`, if counters and constants show that, as for a causal mask.
std::optional<bool> known_truth(const ir::Graph& graph, ir::Value value, const Box& box);

}  // namespace hotforge::passes
