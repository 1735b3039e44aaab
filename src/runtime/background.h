#pragma once

#include <memory>

#include "runtime/code.h"

namespace hotforge::runtime {

/// Queues code for the one compiler thread, which takes the hottest first and skips what has been dropped.
void compile_in_background(std::weak_ptr<Code> code);

/// Queued, or being compiled.
int64_t pending_compiles();

}  // namespace hotforge::runtime
