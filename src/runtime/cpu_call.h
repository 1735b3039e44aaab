#pragma once

#include "runtime/executable.h"

namespace hotforge::runtime {

/// One call of an executable on the CPU: finds memory for its arrays, and runs its frame.
void call_on_cpu(const Executable& executable, std::span<const Argument> arguments, std::span<Allocation> results,
                 kernel::HostChannels* host, exec::Urgency urgency);

}  // namespace hotforge::runtime
