#pragma once

#include <atomic>
#include <unordered_map>

#include "backends/gpu/function.h"
#include "drivers/driver.h"
#include "runtime/options.h"

namespace hotforge::runtime {

struct LoadedKernel {
  std::shared_ptr<drivers::Module> module;
  drivers::KernelHandle handle;
};

/// By name.
using LoadedKernels = std::unordered_map<std::string, std::shared_ptr<const LoadedKernel>>;

/// What a launch runs.
struct ChosenKernel {
  gpu::FunctionPointer function;
  std::vector<uint64_t> sizes;  ///< Its first argument, if it takes them.
};

/// For each of one program's kernels. Where an earlier program had the same one for other sizes, it is a kernel that
/// takes as arguments all the sizes that have differed so far.
std::vector<ChosenKernel> share_across_sizes(const std::vector<gpu::FunctionPointer>& kernels, DeviceKind device);

/// Takes each kernel from another live program, or from disk, or compiles it.
LoadedKernels load_kernels(const std::vector<gpu::FunctionPointer>& kernels, const Options& options);

/// Shares the memory of another live program's constant, or uploads it.
std::shared_ptr<const Allocation> load_constant(const ir::Literal& literal, DeviceKind device);

struct GpuStats {
  std::atomic<int64_t> compiles{0};
  std::atomic<int64_t> disk_hits{0};
  /// Of kernels, copies and BLAS calls, replayed or not.
  std::atomic<int64_t> launches{0};
  std::atomic<int64_t> replays{0};
  std::atomic<int64_t> host_steps{0};
};
GpuStats& gpu_stats();

}  // namespace hotforge::runtime
