#pragma once

#include <functional>

#include "kernel/work.h"

namespace hotforge::kernel {

/// A call is planned as one piece of unknown cost, unless its target has been given a rule here. That may be done only
/// while the library loads.
void set_call_range(std::string target, std::function<WorkRange(const ForeignCall&)> rule);

}  // namespace hotforge::kernel
