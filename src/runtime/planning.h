#pragma once

#include "kernel/plan.h"
#include "runtime/options.h"

namespace hotforge::runtime {

Target target_of(const Options& options);

/// Those that were given, or else those that follow from the level and the fusion strategy.
GpuChoices gpu_choices(const Options& options);

/// Optimises the graph in place, schedules it, and lays the plan out for `options.threads`. The origins of the steps
/// point into the graph. The target need not be this machine.
kernel::Plan make_plan(ir::Graph& graph, const std::vector<bool>& donated, const Options& options,
                       const passes::PassManager::Observer& after_pass = {});

}  // namespace hotforge::runtime
