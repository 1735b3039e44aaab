#pragma once

#include <chrono>
#include <cstdint>

namespace hotforge {

/// Nanoseconds on a steady clock.
inline int64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace hotforge
