#pragma once

#include "partition/propagate.h"

namespace hotforge::partition {

/// Rewrites a program on whole arrays as the graph that each device runs on its shards.
ir::Graph localise(const ir::ShardedProgram& program, const Assignment& assignment);

}  // namespace hotforge::partition
