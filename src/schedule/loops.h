#pragma once

#include <vector>

#include "kernel/kernel.h"
#include "schedule/nests.h"

namespace hotforge::schedule {

/// An axis of a nest's domain, or a factor of one.
struct LoopAxis {
  int64_t domain_axis;
  int64_t extent;
  int64_t step = 1;  ///< What one iteration adds to the index along the domain's axis.
  bool reduced = false;
};

/// Neighbouring axes that one counter runs through.
struct Run {
  int64_t first_axis;
  int64_t end_axis;
  int64_t extent;
  bool reduced;
};

/// The loops of a nest, from the outside in: `outer`; the vector loop if it is not reduced; `serial`; the vector loop
/// if it is reduced. The body has a copy for each iteration of `unrolled`.
struct Loops {
  std::vector<LoopAxis> axes;
  std::vector<Run> outer;
  std::optional<Run> vector;
  std::vector<Run> serial;
  std::vector<Run> unrolled;
  /// How many leading `outer` loops make up the range that threads share.
  size_t parallel = 0;
  /// The run that is cut into blocks, and their length. An entry of `outer` with no axes counts the blocks.
  int64_t blocked_axis = -1;
  int64_t block = 0;
  int32_t lanes = 0;
  bool lanes_apart = false;
  bool on_gpu = false;
  /// For a scatter with sorted indices: each run of equal ones is applied at its first position.
  bool by_runs = false;
};

/// One serial loop for each axis: the form that is lowered to find out how a nest uses its axes.
Loops plain_loops(const std::vector<LoopAxis>& axes);

std::vector<LoopAxis> axes_of(const Nest& nest);

/// Splits an axis that the probe divides, so that its accesses become affine. Returns whether it did. The nest's
/// chunks stay whole.
bool split_divided_axis(const kernel::Kernel& probe, int64_t chunk, std::vector<LoopAxis>& axes);

struct Constraints {
  /// Iterations write the same elements, so they keep their order and only this many leading axes run in parallel.
  std::optional<int64_t> independent_axes;
  bool vectorise = true;
  bool vectorise_reduced = true;
  /// The nest rounds as it folds, and the axes before the folded ones must not change how.
  bool fixed_order = false;
};

/// Chooses the loops from the strides in the probe, whose loop i + 1 runs over axis i. The choice fixes the order of
/// every sum, so it may depend on nothing but the program.
Loops choose_loops(const Nest& nest, const std::vector<LoopAxis>& axes, const kernel::Kernel* probe,
                   const Constraints& constraints);

/// The range has a point for each thread, or for each team of threads that shares a reduction; see gpu::emit_kernel.
/// Only a nest that `is_light` is unrolled.
Loops gpu_loops(const ir::Graph& graph, const Nest& nest, bool is_light);

}  // namespace hotforge::schedule
