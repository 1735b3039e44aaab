#pragma once

#include <cstddef>

namespace hotforge::pjrt {

/// Adds the extension through which jax.profiler collects hotforge's trace. jaxlib crashes unless its table has exactly
/// the size that it was built with, so only a client that knows that size gets one.
void offer_profiler(size_t table_bytes);

}  // namespace hotforge::pjrt
