// Private to the Python package, like the functions of exports.cpp.

#include "runtime/gpu_kernels.h"

/// In the order of the fields of hotforge.DeviceStats.
extern "C" [[gnu::visibility("default")]] const char* hotforge_python_device_stats(int64_t* out) {
  const hotforge::runtime::GpuStats& stats = hotforge::runtime::gpu_stats();
  for (const auto* count : {&stats.launches, &stats.replays, &stats.host_steps, &stats.compiles, &stats.disk_hits})
    *out++ = *count;
  return nullptr;
}
