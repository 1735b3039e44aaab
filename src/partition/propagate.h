#pragma once

#include <unordered_map>

#include "partition/partition.h"

namespace hotforge::partition {

/// The sharding that each value should have.
struct Assignment {
  const ir::Sharding& of(const ir::Graph& graph, ir::Value value, int64_t result = 0) const {
    return shardings[slots.at(&graph)[value] + result];
  }

  std::vector<ir::Sharding> shardings;
  /// For each node, the position in `shardings` of its first result.
  std::unordered_map<const ir::Graph*, std::vector<int64_t>> slots;
  std::vector<Distribution> parameters;
  std::vector<Distribution> results;
};

/// Spreads the annotations forwards and backwards through the program, until nothing changes.
Assignment propagate(const ir::ShardedProgram& program, const Freedom& freedom);

/// Whether any shard of the value can be made on the spot, so that it needs no sharding of its own.
bool is_made_on_demand(const ir::Graph& graph, ir::Value value);

}  // namespace hotforge::partition
