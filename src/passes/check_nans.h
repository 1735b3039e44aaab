#pragma once

#include "ir/graph.h"

namespace hotforge::passes {

/// Follows each op with a call that fails if the op made a NaN from operands that held none. It comes before all other
/// passes, while the ops are still the user's.
void insert_nan_checks(ir::Graph& graph);

}  // namespace hotforge::passes
