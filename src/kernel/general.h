#pragma once

#include "kernel/kernel.h"

namespace hotforge::kernel {

/// A kernel whose sizes are arguments, and the values that make it do what one particular kernel does, bit for bit.
/// Kernels that differ only in their sizes give the same general kernel, and so can share its native code.
///
/// It has one more buffer, for `sizes`. It has no extent and its buffers have no length, so a guarded Load names the
/// number of elements in its args[1]. The interpreter cannot run it.
struct GeneralKernel {
  Kernel kernel;
  std::vector<int64_t> sizes;
  /// Roughly the nanoseconds by which it is slower than the particular kernel, over that one's whole extent.
  double overhead = 0;
};

GeneralKernel generalise(const Kernel& kernel);

inline bool is_general(const Kernel& kernel) { return kernel.extent == 0; }

}  // namespace hotforge::kernel
