#include "drivers/cuda_toolkit.h"

#include <dlfcn.h>

#include <filesystem>
#include <numeric>

#include "drivers/shared_library.h"

namespace hotforge::drivers::cuda {
namespace {

/// Where the dynamic loader looks, then the toolkit, then pip's packages beside hotforge's own.
std::vector<std::string> places_of(std::string_view library, std::string_view package) {
  std::vector<std::string> folders = {""};
  if (const char* home = std::getenv("CUDA_HOME")) folders.push_back(fmt::format("{}/lib64/", home));
  folders.emplace_back("/usr/local/cuda/lib64/");
  if (Dl_info own{}; dladdr(reinterpret_cast<void*>(&places_of), &own) != 0) {
    const std::string site = std::filesystem::path(own.dli_fname).parent_path().parent_path();
    for (const std::string_view name : {std::string_view("cu13"), package})
      folders.push_back(fmt::format("{}/nvidia/{}/lib/", site, name));
  }
  std::vector<std::string> files;
  for (const std::string& folder : folders) {
    for (const int version : {13, 12}) files.push_back(fmt::format("{}{}.so.{}", folder, library, version));
  }
  return files;
}

void check(Status status, std::string_view library, std::string_view doing) {
  if (status != 0) throw Error(ErrorKind::Internal, fmt::format("{} error {} while {}", library, status, doing));
}

void check_blas(Status status) { check(status, "cuBLASLt", "multiplying matrices"); }

uint32_t alignment_of(const void* address) { return std::gcd(reinterpret_cast<uintptr_t>(address), 16); }

}  // namespace

#define BIND(name, ...) library.bind(api_.name, #name);

Compiler::Compiler() {
  const SharedLibrary library(
      places_of("libnvrtc", "cuda_nvrtc"),
      "The device cuda needs NVRTC 12 or 13: set CUDA_HOME, or `pip install nvidia-cuda-nvrtc`");
  HOTFORGE_NVRTC(BIND)
}

Blas::Blas() {
  const SharedLibrary library(places_of("libcublasLt", "cublas"), "");
  HOTFORGE_CUBLAS(BIND)
  check(api_.cublasLtCreate(&handle_), "cuBLASLt", "starting");
}

#undef BIND

std::string Compiler::version() const {
  int major = 0;
  int minor = 0;
  check(api_.nvrtcVersion(&major, &minor), "NVRTC", "asking for its version");
  return fmt::format("{}.{}", major, minor);
}

std::string Compiler::compile(const std::string& source, int architecture) const {
  Handle program = nullptr;
  check(api_.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr), "NVRTC",
        "creating a program");
  const auto destroy = [this](Handle* finished) { api_.nvrtcDestroyProgram(finished); };
  const std::unique_ptr<Handle, decltype(destroy)> owner(&program, destroy);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options = {target.c_str(), "--fmad=false", "--ftz=true", "--disable-warnings"};
  const Status status = api_.nvrtcCompileProgram(program, options.size(), options.data());
  size_t size = 0;
  check((status == 0 ? api_.nvrtcGetCUBINSize : api_.nvrtcGetProgramLogSize)(program, &size), "NVRTC",
        "sizing its output");
  std::string output(size, '\0');
  check((status == 0 ? api_.nvrtcGetCUBIN : api_.nvrtcGetProgramLog)(program, output.data()), "NVRTC",
        "giving its output");
  check(status, "NVRTC", fmt::format("compiling for sm_{}: {}", architecture, status == 0 ? "" : output.c_str()));
  return output;
}

Blas::Plan Blas::make_plan(const kernel::TiledProduct& product, const std::array<uint32_t, 3>& alignments) const {
  const bool single = product.dtype == ir::DType::F32;
  const int type = single ? kF32 : kF64;
  const auto batch = static_cast<int32_t>(product.lhs.batch.elements());
  const auto layout = [&](int64_t rows, int64_t columns, int64_t leading, int64_t batch_stride) {
    Handle made = nullptr;
    check_blas(api_.cublasLtMatrixLayoutCreate(&made, type, rows, columns, leading));
    check_blas(api_.cublasLtMatrixLayoutSetAttribute(made, kBatchCount, &batch, sizeof(batch)));
    check_blas(api_.cublasLtMatrixLayoutSetAttribute(made, kBatchStride, &batch_stride, sizeof(batch_stride)));
    return made;
  };
  Plan plan;
  check_blas(api_.cublasLtMatmulDescCreate(&plan.operation, single ? kComputeF32 : kComputeF64, type));
  const auto operand = [&](int transpose, const ir::Axes& batches, const ir::Axes& rows, const ir::Axes& columns) {
    const int64_t batch_stride = batches.strides.empty() ? 0 : batches.strides[0];
    if (rows.strides[0] == 1 && columns.strides[0] >= rows.sizes[0])
      return layout(rows.sizes[0], columns.sizes[0], columns.strides[0], batch_stride);
    check_blas(api_.cublasLtMatmulDescSetAttribute(plan.operation, transpose, &kTransposed, sizeof(kTransposed)));
    return layout(columns.sizes[0], rows.sizes[0], rows.strides[0], batch_stride);
  };
  plan.a = operand(kTransposeA, product.rhs.batch, product.rhs.free, product.rhs.depth);
  plan.b = operand(kTransposeB, product.lhs.batch, product.lhs.depth, product.lhs.free);
  const int64_t rows = product.lhs.free.elements();
  const int64_t columns = product.rhs.free.elements();
  plan.result = layout(columns, rows, columns, rows * columns);

  Handle preference = nullptr;
  check_blas(api_.cublasLtMatmulPreferenceCreate(&preference));
  const std::unique_ptr<void, Status (*)(Handle)> owner(preference, api_.cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](int name, auto value) {
    check_blas(api_.cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(value)));
  };
  prefer(kMaxWorkspace, uint64_t{kWorkspaceBytes});
  prefer(kAlignmentOfA, alignments[1]);
  prefer(kAlignmentOfB, alignments[0]);
  prefer(kAlignmentOfC, alignments[2]);
  prefer(kAlignmentOfD, alignments[2]);
  Heuristic best{};
  int found = 0;
  check_blas(api_.cublasLtMatmulAlgoGetHeuristic(handle_, plan.operation, plan.a, plan.b, plan.result, plan.result,
                                                 preference, 1, &best, &found));
  if (found == 0) bug("cuBLASLt has no algorithm for a product of {} by {}", rows, columns);
  plan.algorithm = best.algorithm;
  return plan;
}

void Blas::multiply(const kernel::TiledProduct& product, std::span<void* const> buffers, void* workspace,
                    Handle stream) {
  const int64_t size = ir::byte_size(product.dtype);
  const void* lhs = static_cast<std::byte*>(buffers[0]) + product.lhs.offset * size;
  const void* rhs = static_cast<std::byte*>(buffers[1]) + product.rhs.offset * size;
  const std::array alignments = {alignment_of(lhs), alignment_of(rhs), alignment_of(buffers[2])};
  Dims key = {size, alignments[0], alignments[1], alignments[2]};
  for (const auto* x : {&product.lhs, &product.rhs}) {
    for (const ir::Axes* axes : {&x->batch, &x->free, &x->depth})
      append(key, Dims{axes->elements(), axes->strides.empty() ? 0 : axes->strides[0]});
  }
  const std::lock_guard lock(mutex_);
  if (!plans_.contains(key)) plans_.emplace(key, make_plan(product, alignments));
  const Plan& plan = plans_.at(key);
  static constexpr std::array kSingle = {1.0F, 0.0F};
  static constexpr std::array kDouble = {1.0, 0.0};
  const auto factor = [&](int i) { return size == 4 ? static_cast<const void*>(&kSingle[i]) : &kDouble[i]; };
  check_blas(api_.cublasLtMatmul(handle_, plan.operation, factor(0), rhs, plan.a, lhs, plan.b, factor(1), buffers[2],
                                 plan.result, buffers[2], plan.result, &plan.algorithm, workspace, kWorkspaceBytes,
                                 stream));
}

}  // namespace hotforge::drivers::cuda
