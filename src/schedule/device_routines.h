#pragma once

#include "kernel/device_routine.h"
#include "schedule/placement.h"

namespace hotforge::schedule {

using DeviceRoutines = std::vector<std::shared_ptr<const kernel::DeviceRoutine>>;

/// What computes an opaque node on a GPU: one routine, the passes of a sort, or none if the host has to.
DeviceRoutines bind_device_routines(const ir::Graph& graph, const ir::Node& node);

/// The number of times that a While runs its body, if it counts from one constant to another.
std::optional<int64_t> count_trips(const ir::Graph& graph, const ir::Node& loop);

}  // namespace hotforge::schedule
