// Chooses the loops of a nest on a GPU, where the range has a point for each thread, or for each team of threads that
// shares a reduction. Neighbouring threads should touch neighbouring memory, so a sum along rows gets a team for each
// row.

#include "ir/scatter.h"
#include "kernel/work.h"
#include "schedule/loops.h"

namespace hotforge::schedule {
namespace {

using kernel::kBlockThreads;
using kernel::kWarp;
using kernel::power_of_two_from;

/// Enough to hide the latency of memory.
constexpr int64_t kManyThreads = 2 * kernel::kManyBlocks * kBlockThreads;
constexpr int64_t kElementsPerThread = 4;

void add_outer(Loops& loops, const LoopAxis& axis) {
  loops.outer.push_back({length(loops.axes), length(loops.axes) + 1, axis.extent, false});
  loops.axes.push_back(axis);
}

Loops scatter_loops(const ir::Graph& graph, const ir::Node& scatter, const std::vector<LoopAxis>& axes) {
  const Dims& dims = graph.type(scatter.operands.back()).dims;
  const ir::ScatterAxes apart(graph, scatter);
  const bool never_collide = scatter.attributes->in_gpu_form || apart.one_window_per_batch;
  const Dims independent = never_collide ? sequence(0, length(dims)) : join(apart.batch, apart.free);
  Loops loops{.by_runs = scatter.attributes->in_gpu_form};
  for (const bool parallel : {true, false}) {
    for (int64_t axis = 0, position = 0; axis < length(dims); ++axis) {
      if (dims[axis] > 1 && contains(independent, axis) == parallel) add_outer(loops, axes[position]);
      position += static_cast<int>(dims[axis] > 1);
    }
    if (parallel) loops.parallel = loops.outer.size();
  }
  return loops;
}

/// A thread takes four neighbours where there is work to spare, so that its accesses are vectors.
Loops map_loops(const Nest& nest, std::vector<LoopAxis> axes, bool is_light) {
  const bool unroll = is_light && !axes.empty() && axes.back().extent % kElementsPerThread == 0 &&
                      product(nest.domain) >= kElementsPerThread * kManyThreads;
  if (unroll) axes.back() = {axes.back().domain_axis, axes.back().extent / kElementsPerThread, kElementsPerThread};
  Loops loops;
  for (const LoopAxis& axis : axes) add_outer(loops, axis);
  loops.parallel = loops.outer.size();
  if (!unroll) return loops;
  loops.unrolled.push_back({length(axes), length(axes) + 1, kElementsPerThread, false});
  loops.axes.push_back({axes.back().domain_axis, kElementsPerThread});
  return loops;
}

/// Neighbouring threads read neighbouring elements: along a row they are one team, and down columns they are not.
int64_t choose_team(int64_t results, int64_t length, bool along_rows) {
  const int64_t to_fill = power_of_two_from(ceil_div(kManyThreads, results));
  if (along_rows)
    return std::min({kBlockThreads, power_of_two_from(ceil_div(length, 2)),
                     std::max(to_fill, power_of_two_from(ceil_div(length, 16)))});
  return std::min(
      {kBlockThreads / std::min(kWarp, power_of_two_from(results)), power_of_two_from(ceil_div(length, 8)), to_fill});
}

Loops reduction_loops(const Nest& nest, const std::vector<LoopAxis>& axes, bool keeps_order) {
  Loops loops;
  int64_t results = 1;
  Run reduced{.extent = 1, .reduced = true};
  for (const LoopAxis& axis : axes) {
    if (!axis.reduced) {
      add_outer(loops, axis);
    } else if (nest.chunk > 0 && axis.domain_axis == nest.reduced[0]) {
      loops.outer.push_back({0, 0, ceil_div(axis.extent, nest.chunk), false});
    }
  }
  for (const Run& run : loops.outer) results *= run.extent;
  loops.parallel = loops.outer.size();
  reduced.first_axis = length(loops.axes);
  for (const LoopAxis& axis : axes) {
    if (!axis.reduced) continue;
    loops.axes.push_back(axis);
    reduced.extent *= axis.extent;
  }
  reduced.end_axis = length(loops.axes);
  if (nest.chunk > 0) {
    loops.blocked_axis = reduced.first_axis;
    loops.block = reduced.extent / nest.domain[nest.reduced[0]] * nest.chunk;
  }
  const int64_t team =
      keeps_order ? 1 : choose_team(results, nest.chunk > 0 ? loops.block : reduced.extent, axes.back().reduced);
  if (team == 1) {
    loops.serial.push_back(reduced);
  } else {
    loops.vector = reduced;
    loops.lanes = static_cast<int32_t>(team);
    loops.lanes_apart = !axes.back().reduced;
  }
  return loops;
}

}  // namespace

Loops gpu_loops(const ir::Graph& graph, const Nest& nest, bool is_light) {
  const ir::Node& root = graph[nest.tasks[0].root];
  if (root.op == ir::Op::Scatter) return scatter_loops(graph, root, axes_of(nest));
  if (nest.reduced.empty()) return map_loops(nest, axes_of(nest), is_light);
  return reduction_loops(nest, axes_of(nest), root.op == ir::Op::Reduce);
}

}  // namespace hotforge::schedule
