#include "drivers/cuda_context.h"

#include "drivers/shared_library.h"

namespace hotforge::drivers::cuda {

Context::Context() {
  const SharedLibrary library("libcuda.so.1", "The device cuda needs NVIDIA's driver");
#define BIND(name, ...) library.bind(name, #name);
  HOTFORGE_CUDA_DRIVER(BIND)
#undef BIND
#define BIND(name, ...) library.bind_optional(name, #name);
  HOTFORGE_CUDA_OPTIONAL(BIND)
#undef BIND
  check(cuInit(0), "starting", ErrorKind::FailedPrecondition);
  check(cuDriverGetVersion(&version), "asking for the driver's version");
  int device = 0;
  check(cuDeviceGet(&device, 0), "looking for a GPU", ErrorKind::FailedPrecondition);
  std::array<char, 256> text{};
  check(cuDeviceGetName(text.data(), static_cast<int>(text.size()) - 1, device), "naming the GPU");
  name = text.data();
  const auto attribute = [&](int which) {
    int value = 0;
    check(cuDeviceGetAttribute(&value, which, device), "asking about the GPU");
    return value;
  };
  limits.architecture = 10 * attribute(kMajorVersion) + attribute(kMinorVersion);
  limits.threads = std::max<int64_t>(limits.threads, attribute(kMostThreads));
  limits.shared_bytes = cuFuncSetAttribute != nullptr ? attribute(kMostSharedBytes) : kUnaskedSharedBytes;
  check(cuDevicePrimaryCtxRetain(&context_, device), "creating a context");
}

Context::Current::Current(const Context& cu) : cu_(cu) {
  cu.check(cu.cuCtxPushCurrent_v2(cu.context_), "selecting the context");
}

Context::Current::~Current() {
  Handle popped = nullptr;
  cu_.cuCtxPopCurrent_v2(&popped);
}

void Context::check(Status status, std::string_view doing, ErrorKind kind) const {
  if (status == 0) return;
  const char* text = nullptr;
  cuGetErrorString(status, &text);
  throw Error(status == kOutOfMemory ? ErrorKind::OutOfMemory : kind,
              fmt::format("CUDA error {} while {}: {}", status, doing, text != nullptr ? text : "unknown"));
}

void Context::dispose(Status (*destroy)(Handle), Handle handle) const noexcept {
  if (cuCtxPushCurrent_v2(context_) != 0) return;
  destroy(handle);
  Handle popped = nullptr;
  cuCtxPopCurrent_v2(&popped);
}

}  // namespace hotforge::drivers::cuda
