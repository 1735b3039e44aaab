#pragma once

#include "ir/graph.h"

namespace hotforge::partition {

/// Merges small, independent all-reduces, such as those of a model's gradients, so that devices meet less often.
void combine_all_reduces(ir::Graph& graph);

}  // namespace hotforge::partition
