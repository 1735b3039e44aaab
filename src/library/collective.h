#pragma once

#include "ir/graph.h"
#include "library/library.h"

namespace hotforge::library {

/// These hand their work to the call's kernel::Peers.
RoutinePointer make_device_id();
RoutinePointer make_collective(const ir::Node& node, const ir::Type& operand);

}  // namespace hotforge::library
