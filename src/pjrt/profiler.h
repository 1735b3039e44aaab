#pragma once

#include "pjrt/abi.h"

namespace hotforge::pjrt {

/// The extension through which jax.profiler collects hotforge's trace. It ends the chain.
PJRT_Extension_Base* profiler_extension();

}  // namespace hotforge::pjrt
