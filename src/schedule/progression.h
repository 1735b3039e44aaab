#pragma once

#include "ir/graph.h"

namespace hotforge::schedule {

/// An array of integers that rise or fall evenly along each axis.
struct Progression {
  int64_t first = 0;
  Dims steps;

  /// The least and the greatest element, in an array of this shape.
  std::pair<int64_t, int64_t> extremes(const Dims& dims) const;
};

/// Entry `component` of each index vector of a gather or scatter, if counters and constants make it a progression, as
/// in `x[160 * arange(frames)[:, None] + arange(400)]`. Its step along the vector axis is 0.
std::optional<Progression> progression_of_indices(const ir::Graph& graph, ir::Value indices, int64_t vector_axis,
                                                  int64_t component);

}  // namespace hotforge::schedule
