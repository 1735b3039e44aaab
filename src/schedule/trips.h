#pragma once

#include "ir/graph.h"

namespace hotforge::schedule {

/// The number of times that a While runs its body, if it counts from one constant to another.
std::optional<int64_t> count_trips(const ir::Graph& graph, const ir::Node& loop);

/// For each carry of a While, whether the loop writes all its rows and reads none, so that its first value is never
/// seen. That is how `scan` gathers its outputs.
std::vector<bool> find_filled_carries(const ir::Graph& graph, const ir::Node& loop);

}  // namespace hotforge::schedule
