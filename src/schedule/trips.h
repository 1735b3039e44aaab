#pragma once

#include "ir/graph.h"

namespace hotforge::schedule {

/// The number of times that a While runs its body, if it counts from one constant to another.
std::optional<int64_t> count_trips(const ir::Graph& graph, const ir::Node& loop);

}  // namespace hotforge::schedule
