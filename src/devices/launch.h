#pragma once

#include "devices/cluster.h"
#include "kernel/peers.h"

namespace hotforge::devices {

/// How many threads each of a call's devices gets.
inline int threads_per_device(int budget, int64_t local_devices) {
  return static_cast<int>(std::max<int64_t>(1, budget / std::max<int64_t>(1, local_devices)));
}

/// Runs one call on those of a program's devices that are in this process, with at most `threads` at work at a time.
/// `processes` has the process of each of the program's devices. `body(i, peers)` runs the i-th local one. Once a
/// device fails the others are stopped, and the first error is thrown.
void launch(Cluster& cluster, std::span<const int> processes, int threads,
            FunctionRef<void(int64_t, kernel::Peers&)> body);

}  // namespace hotforge::devices
