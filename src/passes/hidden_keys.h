#pragma once

#include "passes/cutting.h"
#include "passes/known_range.h"

namespace hotforge::passes {

/// The positions on `axis` of a Select outside which, within `box`, it gives only a filler such as minus infinity.
std::pair<int64_t, int64_t> visible_span(const Graph& graph, Value select, Box box, int64_t axis);

/// Cuts a web at the ends of that span. Outside it, what is the same for all positions is computed for one.
void skip_hidden(Graph& graph, const Web& web, Value select, int64_t axis);

}  // namespace hotforge::passes
