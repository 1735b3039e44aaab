#pragma once

#include "passes/pass.h"
#include "schedule/fusion_policy.h"

namespace hotforge::runtime {

/// The last pass for a GPU, on a graph that the others have lowered. It has products write their results in the order
/// in which they are wanted, and records on each graph which nodes share a launch. Without it every op has its own.
/// `nodes_fused` counts the ops that lose theirs, and `nodes_modified` the transposes that go.
std::unique_ptr<passes::OptimizationPass> make_gpu_pass(DeviceKind device, const schedule::FusionPolicy& policy = {});

}  // namespace hotforge::runtime
