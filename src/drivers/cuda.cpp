#include <bit>

#include "drivers/cuda_toolkit.h"
#include "drivers/driver.h"
#include "drivers/shared_library.h"

namespace hotforge::drivers {
namespace {

using cuda::Handle;

cuda::Pointer on_device(const void* address) { return reinterpret_cast<uintptr_t>(address); }

/// The driver's functions, and the primary context of the first device.
class Context : public cuda::DriverApi {
 public:
  Context() {
    const SharedLibrary library({"libcuda.so.1"}, "The device cuda needs NVIDIA's driver");
#define BIND(name, ...) library.bind(name, #name);
    HOTFORGE_CUDA_DRIVER(BIND)
#undef BIND
    check(cuInit(0), "starting", ErrorKind::FailedPrecondition);
    int device = 0;
    check(cuDeviceGet(&device, 0), "looking for a GPU", ErrorKind::FailedPrecondition);
    check(cuDeviceGetName(name.data(), static_cast<int>(name.size()) - 1, device), "naming the GPU");
    for (const int part : {cuda::kMajorVersion, cuda::kMinorVersion}) {
      int digit = 0;
      check(cuDeviceGetAttribute(&digit, part, device), "asking for the GPU's version");
      architecture = 10 * architecture + digit;
    }
    check(cuDevicePrimaryCtxRetain(&context_, device), "creating a context");
  }

  /// Another library may have changed the thread's context since the last call.
  const Context& current() const {
    check(cuCtxSetCurrent(context_), "selecting the context");
    return *this;
  }

  void check(cuda::Status status, std::string_view doing, ErrorKind kind = ErrorKind::Internal) const {
    if (status == 0) return;
    const char* text = nullptr;
    cuGetErrorString(status, &text);
    throw Error(status == cuda::kOutOfMemory ? ErrorKind::OutOfMemory : kind,
                fmt::format("CUDA error {} while {}: {}", status, doing, text != nullptr ? text : "unknown"));
  }

  /// For destructors. A context that has failed stays failed, so the next call reports it.
  void dispose(cuda::Status (*destroy)(Handle), Handle handle) const noexcept {
    if (cuCtxSetCurrent(context_) == 0) destroy(handle);
  }

  std::array<char, 256> name{};
  int architecture = 0;

 private:
  Handle context_ = nullptr;
};

class CudaModule : public Module {
 public:
  CudaModule(const Context& cu, Handle stream, const std::string& binary) : cu_(cu), stream_(stream) {
    cu.check(cu.current().cuModuleLoadData(&module_, binary.data()), "loading code");
  }
  ~CudaModule() override {
    // Its kernels may still be queued.
    cu_.dispose(cu_.cuStreamSynchronize, stream_);
    cu_.dispose(cu_.cuModuleUnload, module_);
  }
  CudaModule(const CudaModule&) = delete;
  CudaModule& operator=(const CudaModule&) = delete;

  KernelHandle kernel(const std::string& name) override {
    Handle function = nullptr;
    cu_.check(cu_.current().cuModuleGetFunction(&function, module_, name.c_str()), "finding a kernel");
    return function;
  }

 private:
  const Context& cu_;
  Handle stream_;
  Handle module_ = nullptr;
};

class Graph : public Recording {
 public:
  Graph(const Context& cu, Handle stream, Handle graph) : cu_(cu), stream_(stream) {
    cu.check(cu.cuGraphInstantiateWithFlags(&executable_, graph, 0), "instantiating a graph");
  }
  ~Graph() override { cu_.dispose(cu_.cuGraphExecDestroy, executable_); }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  void replay() override { cu_.check(cu_.current().cuGraphLaunch(executable_, stream_), "launching a graph"); }

 private:
  const Context& cu_;
  Handle stream_;
  Handle executable_ = nullptr;
};

struct Multiplier {
  cuda::Blas blas;
  Allocation workspace;
};

class Stream : public Queue {
 public:
  Stream(const Context& cu, const std::unique_ptr<Multiplier>& multiplier) : cu_(cu), multiplier_(multiplier) {
    cu.check(cu.current().cuStreamCreate(&handle, cuda::kNonBlocking), "creating a stream");
  }

  void launch(KernelHandle kernel, int64_t blocks, int64_t threads, std::span<void* const> arguments) override {
    SmallVector<void*, 64> places;
    for (void* const& argument : arguments)
      places.push_back(const_cast<void**>(&argument));  // NOLINT(bugprone-multi-level-implicit-pointer-conversion)
    cu_.check(cu_.current().cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, handle, places.data(), nullptr),
              "launching a kernel");
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0)
      cu_.check(cu_.current().cuMemcpyDtoDAsync_v2(on_device(to), on_device(from), bytes, handle), "copying");
  }

  void multiply(const kernel::TiledProduct& product, std::span<void* const> buffers) override {
    cu_.current();
    multiplier_->blas.multiply(product, buffers, multiplier_->workspace.data(), handle);
  }

  Handle handle = nullptr;

 private:
  const Context& cu_;
  const std::unique_ptr<Multiplier>& multiplier_;
};

class Cuda : public Driver {
 public:
  std::string description() const override {
    return fmt::format("{} (CUDA, sm_{})", cu_.name.data(), cu_.architecture);
  }
  Queue& queue() override { return stream_; }

  std::string compiler_identity() const override {
    return fmt::format("{} sm_{}", compiler_.version(), cu_.architecture);
  }
  std::string compile(const std::string& source) override { return compiler_.compile(source, cu_.architecture); }
  std::unique_ptr<Module> load(const std::string& binary) override {
    return std::make_unique<CudaModule>(cu_, stream_.handle, binary);
  }

  bool has_blas() override {
    std::call_once(blas_opened_, [&] {
      cu_.current();
      try {
        multiplier_ = std::make_unique<Multiplier>();
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::FailedPrecondition) return;
        throw;
      }
      multiplier_->workspace = Allocation(cuda::Blas::kWorkspaceBytes, this);
    });
    return multiplier_ != nullptr;
  }

  /// Recording has a stream of its own, so that the work of other threads stays out of it.
  std::unique_ptr<Recording> record(FunctionRef<void(Queue&)> work) override {
    const std::lock_guard lock(recorder_mutex_);
    cu_.check(cu_.current().cuStreamBeginCapture_v2(recorder_.handle, cuda::kRelaxedCapture), "starting to record");
    std::exception_ptr failure;
    try {
      work(recorder_);
    } catch (...) {
      failure = std::current_exception();
    }
    Handle graph = nullptr;
    const cuda::Status status = cu_.cuStreamEndCapture(recorder_.handle, &graph);
    const std::unique_ptr<void, cuda::Status (*)(Handle)> owner(graph, cu_.cuGraphDestroy);
    if (failure) std::rethrow_exception(failure);
    cu_.check(status, "recording");
    return std::make_unique<Graph>(cu_, stream_.handle, graph);
  }

  /// The driver has taken its own copy of pageable memory by the time this returns.
  void upload(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0)
      cu_.check(cu_.current().cuMemcpyHtoDAsync_v2(on_device(to), from, bytes, stream_.handle), "copying to the GPU");
  }

  void download(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0)
      cu_.check(cu_.current().cuMemcpyDtoHAsync_v2(to, on_device(from), bytes, stream_.handle), "copying from the GPU");
    wait();
  }

  void wait() override { cu_.check(cu_.current().cuStreamSynchronize(stream_.handle), "waiting for the GPU"); }

 private:
  std::byte* allocate(int64_t bytes) override {
    cuda::Pointer address = 0;
    const cuda::Status status = cu_.current().cuMemAlloc_v2(&address, bytes);
    if (status == cuda::kOutOfMemory) return nullptr;
    cu_.check(status, "allocating");
    return std::bit_cast<std::byte*>(address);
  }
  void release(std::byte* data) override { cu_.check(cu_.current().cuMemFree_v2(on_device(data)), "freeing memory"); }

  Context cu_;
  cuda::Compiler compiler_;
  std::once_flag blas_opened_;
  std::unique_ptr<Multiplier> multiplier_;
  Stream stream_{cu_, multiplier_};
  std::mutex recorder_mutex_;
  Stream recorder_{cu_, multiplier_};
};

}  // namespace

std::unique_ptr<Driver> open_cuda() { return std::make_unique<Cuda>(); }

}  // namespace hotforge::drivers
