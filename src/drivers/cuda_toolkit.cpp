#include "drivers/cuda_toolkit.h"

#include <dlfcn.h>

#include <filesystem>
#include <numeric>

#include "drivers/shared_library.h"
#include "support/function_ref.h"

namespace hotforge::drivers::cuda {
namespace {

using ir::DType;

template <class Function>
std::filesystem::path folder_holding(Function* function) {
  Dl_info library{};
  return dladdr(reinterpret_cast<void*>(function), &library) != 0
             ? std::filesystem::path(library.dli_fname).parent_path()
             : std::filesystem::path();
}

/// Calls `open` with each place until it does not throw: where the dynamic loader looks, then the toolkit, then pip's
/// packages beside hotforge's own. Returns why the first failed if all do.
std::optional<std::string> open_first(const Context& cu, std::string_view library, std::string_view package,
                                      FunctionRef<void(const std::string&)> open) {
  std::vector<std::string> folders = {""};
  if (const char* home = std::getenv("CUDA_HOME")) folders.push_back(fmt::format("{}/lib64/", home));
  folders.emplace_back("/usr/local/cuda/lib64/");
  for (const std::string_view name : {std::string_view("cu13"), package})
    folders.push_back(fmt::format("{}/nvidia/{}/lib/", folder_holding(&open_first).parent_path().string(), name));
  // CUDA 13 needs a driver of its own generation, and dropped the GPUs before Turing.
  const int newest = cu.version >= 13000 && cu.limits.architecture >= 75 ? 13 : 12;
  std::optional<std::string> reason;
  for (const std::string& folder : folders) {
    for (int version = newest; version >= 12; --version) {
      try {
        open(fmt::format("{}{}.so.{}", folder, library, version));
        return std::nullopt;
      } catch (const Error& error) {
        if (!reason) reason = error.what();
      }
    }
  }
  return reason;
}

void check(Status status, std::string_view library, std::string_view doing) {
  if (status != 0) throw Error(ErrorKind::Internal, fmt::format("{} error {} while {}", library, status, doing));
}

void check_blas(Status status) { check(status, "cuBLASLt", "multiplying matrices"); }

int type_code(DType dtype) {
  switch (dtype) {
    case DType::I8: return kI8;
    case DType::I32: return kI32;
    case DType::F16: return kF16;
    case DType::BF16: return kBF16;
    case DType::F32: return kF32;
    case DType::F64: return kF64;
    default: bug("cuBLASLt does not take {}", dtype);
  }
}

int compute_code(const kernel::TiledProduct& product) {
  if (product.sum_type() == DType::F32) return product.allows_tf32 ? kComputeTf32 : kComputeF32;
  return product.sum_type() == DType::F64 ? kComputeF64 : kComputeI32;
}

}  // namespace

#define BIND(name, ...) library.bind(api_.name, #name);
#define BIND_OPTIONAL(name, ...) library.bind_optional(api_.name, #name);

Compiler::Compiler(const Context& cu) : architecture_(cu.limits.architecture) {
  if (const auto reason = open_first(cu, "libnvrtc", "cuda_nvrtc", [&](const std::string& file) { open(file); })) {
    throw Error(ErrorKind::FailedPrecondition,
                fmt::format("{}The device cuda needs an NVRTC for sm_{} and a driver of CUDA {}: set CUDA_HOME, or "
                            "`pip install nvidia-cuda-nvrtc-cu12`",
                            *reason, architecture_, cu.version / 1000));
  }
}

void Compiler::open(const std::string& file) {
  const SharedLibrary library(file);
  HOTFORGE_NVRTC(BIND)
  HOTFORGE_NVRTC_OPTIONAL(BIND_OPTIONAL)
  check(api_.nvrtcVersion(&major_, &minor_), "NVRTC", "asking for its version");
  require(knows_architecture(), "NVRTC {}.{} does not know this GPU. ", major_, minor_);
  // NVRTC opens this by its bare name, and some of its packages have no search path that leads there.
  const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", major_, minor_);
  dlopen((folder_holding(api_.nvrtcVersion) / builtins).c_str(), RTLD_LAZY | RTLD_LOCAL);
}

Blas::Blas(const Context& cu) {
  const auto open = [&](const std::string& file) {
    const SharedLibrary library(file);
    HOTFORGE_CUBLAS(BIND)
    check(api_.cublasLtCreate(&handle_), "cuBLASLt", "starting");
  };
  if (const auto reason = open_first(cu, "libcublasLt", "cublas", open))
    throw Error(ErrorKind::FailedPrecondition, *reason);
}

#undef BIND
#undef BIND_OPTIONAL

bool Compiler::knows_architecture() const {
  int count = 0;
  if (api_.nvrtcGetNumSupportedArchs == nullptr || api_.nvrtcGetNumSupportedArchs(&count) != 0) return true;
  std::vector<int> known(count);
  check(api_.nvrtcGetSupportedArchs(known.data()), "NVRTC", "listing its targets");
  return contains(known, architecture_);
}

std::string Compiler::compile(const std::string& source) const {
  Handle program = nullptr;
  check(api_.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr), "NVRTC",
        "creating a program");
  const auto destroy = [this](Handle* finished) { api_.nvrtcDestroyProgram(finished); };
  const std::unique_ptr<Handle, decltype(destroy)> owner(&program, destroy);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture_);
  std::vector options = {target.c_str(), "--fmad=false", "--ftz=true", "--disable-warnings"};
  // It leaves out the declarations of textures and of the device runtime, which take a fifth of a small kernel's time.
  if (std::pair(major_, minor_) >= std::pair(12, 4)) options.push_back("--minimal");
  const Status status = api_.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  check((status == 0 ? api_.nvrtcGetCUBINSize : api_.nvrtcGetProgramLogSize)(program, &size), "NVRTC",
        "sizing its output");
  std::string output(size, '\0');
  check((status == 0 ? api_.nvrtcGetCUBIN : api_.nvrtcGetProgramLog)(program, output.data()), "NVRTC",
        "giving its output");
  check(status, "NVRTC", fmt::format("compiling for sm_{}: {}", architecture_, status == 0 ? "" : output.c_str()));
  return output;
}

std::optional<BlasProduct> Blas::plan(const kernel::TiledProduct& product,
                                      const std::array<uint32_t, 3>& alignments) const {
  const auto batch = static_cast<int32_t>(product.lhs.batch.elements());
  const auto layout = [&](DType dtype, int64_t rows, int64_t columns, int64_t leading, int64_t batch_stride) {
    Handle made = nullptr;
    check_blas(api_.cublasLtMatrixLayoutCreate(&made, type_code(dtype), rows, columns, leading));
    check_blas(api_.cublasLtMatrixLayoutSetAttribute(made, kBatchCount, &batch, sizeof(batch)));
    check_blas(api_.cublasLtMatrixLayoutSetAttribute(made, kBatchStride, &batch_stride, sizeof(batch_stride)));
    return made;
  };
  const int64_t size = ir::byte_size(product.lhs.dtype);
  BlasProduct plan{.sum_type = product.sum_type(),
                   .operand_bytes = {product.lhs.offset * size, product.rhs.offset * size}};
  check_blas(api_.cublasLtMatmulDescCreate(&plan.operation, compute_code(product), type_code(plan.sum_type)));
  const auto operand = [&](int transpose, const ir::Axes& batches, const ir::Axes& rows, const ir::Axes& columns) {
    const int64_t batch_stride = batches.strides.empty() ? 0 : batches.strides[0];
    if (rows.strides[0] == 1 && columns.strides[0] >= rows.sizes[0])
      return layout(product.lhs.dtype, rows.sizes[0], columns.sizes[0], columns.strides[0], batch_stride);
    check_blas(api_.cublasLtMatmulDescSetAttribute(plan.operation, transpose, &kTransposed, sizeof(kTransposed)));
    return layout(product.lhs.dtype, columns.sizes[0], rows.sizes[0], rows.strides[0], batch_stride);
  };
  plan.a = operand(kTransposeA, product.rhs.batch, product.rhs.free, product.rhs.depth);
  plan.b = operand(kTransposeB, product.lhs.batch, product.lhs.depth, product.lhs.free);
  const int64_t rows = product.lhs.free.elements();
  const int64_t columns = product.rhs.free.elements();
  plan.result = layout(product.dtype, columns, rows, columns, rows * columns);

  Handle preference = nullptr;
  check_blas(api_.cublasLtMatmulPreferenceCreate(&preference));
  const std::unique_ptr<void, Status (*)(Handle)> owner(preference, api_.cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](int name, auto value) {
    check_blas(api_.cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(value)));
  };
  prefer(kMaxWorkspace, uint64_t{kWorkspaceBytes});
  // The other schemes round partial sums to the result's type.
  prefer(kReductionSchemes, uint32_t{kReduceInSumType});
  prefer(kAlignmentOfA, alignments[1]);
  prefer(kAlignmentOfB, alignments[0]);
  prefer(kAlignmentOfC, alignments[2]);
  prefer(kAlignmentOfD, alignments[2]);
  Heuristic best{};
  int found = 0;
  const Status status = api_.cublasLtMatmulAlgoGetHeuristic(handle_, plan.operation, plan.a, plan.b, plan.result,
                                                            plan.result, preference, 1, &best, &found);
  plan.algorithm = best.algorithm;
  return status == 0 && found > 0 ? std::optional(plan) : std::nullopt;
}

const BlasProduct* Blas::prepare(const kernel::TiledProduct& product, const std::array<int64_t, 3>& offsets) {
  const int64_t size = ir::byte_size(product.lhs.dtype);
  const auto alignment = [](int64_t offset) { return static_cast<uint32_t>(std::gcd(offset, 16)); };
  const std::array alignments = {alignment(offsets[0] + product.lhs.offset * size),
                                 alignment(offsets[1] + product.rhs.offset * size), alignment(offsets[2])};
  Dims key = {type_code(product.lhs.dtype), type_code(product.dtype), compute_code(product)};
  append(key, alignments);
  for (const auto* x : {&product.lhs, &product.rhs}) {
    key.push_back(x->offset);
    for (const ir::Axes* axes : {&x->batch, &x->free, &x->depth})
      append(key, Dims{axes->elements(), axes->strides.empty() ? 0 : axes->strides[0]});
  }
  const std::lock_guard lock(mutex_);
  if (!plans_.contains(key)) plans_.emplace(key, plan(product, alignments));
  const std::optional<BlasProduct>& planned = plans_.at(key);
  return planned ? &*planned : nullptr;
}

void Blas::multiply(const BlasProduct& product, std::span<void* const> buffers, void* workspace, Handle stream) const {
  const auto operand = [&](int i) { return static_cast<std::byte*>(buffers[i]) + product.operand_bytes[i]; };
  const uint64_t one = ir::encode(product.sum_type, 1);
  const uint64_t zero = 0;
  check_blas(api_.cublasLtMatmul(handle_, product.operation, &one, operand(1), product.a, operand(0), product.b, &zero,
                                 buffers[2], product.result, buffers[2], product.result, &product.algorithm, workspace,
                                 kWorkspaceBytes, stream));
}

}  // namespace hotforge::drivers::cuda
