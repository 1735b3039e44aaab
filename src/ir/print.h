#pragma once

#include <string>

#include "ir/graph.h"

namespace hotforge::ir {

/// StableHLO text in MLIR's generic syntax, which any StableHLO parser reads. hotforge's own ops print as custom calls.
std::string print(const Program& program);
std::string print(const Graph& graph);

}  // namespace hotforge::ir
