#pragma once

#include "ir/graph.h"

namespace hotforge::passes {

/// Replaces hotforge's own ops by standard ones, but for those that CHLO has. Throws on one that has no standard form.
void make_portable(ir::Graph& graph);

}  // namespace hotforge::passes
