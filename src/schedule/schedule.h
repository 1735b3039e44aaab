#pragma once

#include "ir/graph.h"
#include "kernel/plan.h"
#include "schedule/fusion_policy.h"

namespace hotforge::schedule {

/// Turns an expanded graph into steps over storages. `donated` marks the parameters that may be overwritten. The plan
/// does not depend on the number of threads, and cannot run until it has been through `lay_out`.
kernel::Plan schedule(const ir::Graph& graph, const std::vector<bool>& donated, const Target& target,
                      const FusionPolicy& fusion);

/// Fits a plan to that many threads: cuts its products, forms its groups, and places its temporaries. It needs no graph
/// and changes no bit of a result. The plan then runs on any number of threads, and best on these.
void lay_out(kernel::Plan& plan, int threads, const FusionPolicy& fusion);

}  // namespace hotforge::schedule
