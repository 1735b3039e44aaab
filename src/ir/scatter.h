#pragma once

#include "ir/graph.h"

namespace hotforge::ir {

/// Which of a scatter's updates can go to the same element. Axes are those of the updates, unless said otherwise.
struct ScatterAxes {
  ScatterAxes(const Graph& graph, const Node& scatter);

  Dims enumerating;  ///< Those that go with the axes of the indices.
  Dims spanned;      ///< For each window axis, the target's axis that it lies along.
  /// For each batching axis of the target. Updates never collide along these.
  Dims batch;
  /// The window axes along which they never do, and the target's axes under those.
  Dims free, free_in_target;
  /// Then they never collide at all.
  bool one_window_per_batch;
};

}  // namespace hotforge::ir
