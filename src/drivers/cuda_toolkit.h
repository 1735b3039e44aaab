#pragma once

#include <map>
#include <mutex>

#include "drivers/cuda_context.h"

/// The libraries that come with the CUDA toolkit, or from NVIDIA's Python packages.
namespace hotforge::drivers {

/// For the transposed product, because cuBLAS is column-major.
struct BlasProduct {
  cuda::Handle operation = nullptr;
  cuda::Handle a = nullptr;
  cuda::Handle b = nullptr;
  cuda::Handle result = nullptr;
  cuda::Algorithm algorithm{};
  ir::DType sum_type = ir::DType::F32;
  std::array<int64_t, 2> operand_bytes{};  ///< From the start of each operand's buffer to its first element.
};

namespace cuda {

/// The newest NVRTC that both the driver and the GPU can use.
class Compiler {
 public:
  explicit Compiler(const Context& cu);
  /// Its version and its target.
  std::string identity() const { return fmt::format("{}.{} sm_{}", major_, minor_, architecture_); }
  std::string compile(const std::string& source) const;

 private:
  void open(const std::string& file);
  bool knows_architecture() const;

  CompilerApi api_;
  int architecture_;
  int major_ = 0;
  int minor_ = 0;
};

/// cuBLASLt. The device's context must be current.
class Blas {
 public:
  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  /// Throws if the library is missing or does not start.
  explicit Blas(const Context& cu);
  /// As Driver::prepare.
  const BlasProduct* prepare(const kernel::TiledProduct& product, const std::array<int64_t, 3>& offsets);
  void multiply(const BlasProduct& product, std::span<void* const> buffers, void* workspace, Handle stream) const;

 private:
  std::optional<BlasProduct> plan(const kernel::TiledProduct& product, const std::array<uint32_t, 3>& alignments) const;

  BlasApi api_;
  Handle handle_ = nullptr;
  std::mutex mutex_;
  std::map<Dims, std::optional<BlasProduct>> plans_;
};

}  // namespace cuda
}  // namespace hotforge::drivers
