#pragma once

#include <map>
#include <mutex>

#include "drivers/cuda_abi.h"
#include "kernel/device_routine.h"

/// The libraries that come with the CUDA toolkit, or from NVIDIA's Python packages.
namespace hotforge::drivers::cuda {

/// NVRTC. It needs no GPU.
class Compiler {
 public:
  Compiler();
  std::string version() const;
  /// `architecture` is 90 for sm_90.
  std::string compile(const std::string& source, int architecture) const;

 private:
  CompilerApi api_;
};

/// cuBLASLt, at full precision. The device's context must be current.
class Blas {
 public:
  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  /// Throws a FailedPrecondition error if the library is missing.
  Blas();
  void multiply(const kernel::TiledProduct& product, std::span<void* const> buffers, void* workspace, Handle stream);

 private:
  /// For the transposed product, because cuBLAS is column-major.
  struct Plan {
    Handle operation = nullptr;
    Handle a = nullptr;
    Handle b = nullptr;
    Handle result = nullptr;
    Algorithm algorithm{};
  };
  Plan make_plan(const kernel::TiledProduct& product, const std::array<uint32_t, 3>& alignments) const;

  BlasApi api_;
  Handle handle_ = nullptr;
  std::mutex mutex_;
  std::map<Dims, Plan> plans_;
};

}  // namespace hotforge::drivers::cuda
