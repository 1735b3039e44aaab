#include <bit>
#include <cstring>

#include "drivers/cuda_toolkit.h"
#include "drivers/driver.h"

namespace hotforge::drivers {
namespace {

using cuda::Context;
using cuda::Handle;

cuda::Pointer on_device(const void* address) { return reinterpret_cast<uintptr_t>(address); }

class CudaModule : public Module {
 public:
  CudaModule(const Context& cu, Handle stream, const std::string& binary) : cu_(cu), stream_(stream) {
    cu.call("loading code", cu.cuModuleLoadData, &module_, binary.data());
  }
  ~CudaModule() override {
    // Its kernels may still be queued.
    cu_.dispose(cu_.cuStreamSynchronize, stream_);
    cu_.dispose(cu_.cuModuleUnload, module_);
  }
  CudaModule(const CudaModule&) = delete;
  CudaModule& operator=(const CudaModule&) = delete;

  KernelHandle kernel(const std::string& name, int64_t shared_bytes) override {
    Handle function = nullptr;
    cu_.call("finding a kernel", cu_.cuModuleGetFunction, &function, module_, name.c_str());
    if (shared_bytes > cuda::kUnaskedSharedBytes)
      cu_.call("asking for shared memory", cu_.cuFuncSetAttribute, function, cuda::kDynamicSharedBytes, shared_bytes);
    return function;
  }

 private:
  const Context& cu_;
  Handle stream_;
  Handle module_ = nullptr;
};

/// All products share one workspace. One may be several kernels that keep partial sums there, so nothing that could use
/// it may be queued between them.
struct Multiplier {
  std::mutex queueing;
  std::optional<cuda::Blas> blas;
  Allocation workspace;
};

class Graph : public Recording {
 public:
  Graph(const Context& cu, Handle stream, Multiplier& multiplier, Handle graph)
      : cu_(cu), stream_(stream), multiplier_(multiplier) {
    cu.call("instantiating a graph", cu.cuGraphInstantiateWithFlags, &executable_, graph, 0);
  }
  ~Graph() override { cu_.dispose(cu_.cuGraphExecDestroy, executable_); }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  void replay() override {
    const std::lock_guard lock(multiplier_.queueing);
    cu_.call("launching a graph", cu_.cuGraphLaunch, executable_, stream_);
  }

 private:
  const Context& cu_;
  Handle stream_;
  Multiplier& multiplier_;
  Handle executable_ = nullptr;
};

class Stream : public Queue {
 public:
  Stream(const Context& cu, Multiplier& multiplier) : cu_(cu), multiplier_(multiplier) {
    cu.call("creating a stream", cu.cuStreamCreate, &handle, cuda::kNonBlocking);
  }

  void launch(KernelHandle kernel, const Grid& grid, std::span<void* const> arguments) override {
    SmallVector<void*, 64> places;
    for (void* const& argument : arguments)
      places.push_back(const_cast<void**>(&argument));  // NOLINT(bugprone-multi-level-implicit-pointer-conversion)
    if (!grid.waits_by_itself || !starts_early_) {
      return cu_.call("launching a kernel", cu_.cuLaunchKernel, kernel, grid.blocks, 1, 1, grid.threads, 1, 1,
                      grid.shared_bytes, handle, places.data(), nullptr);
    }
    static constexpr cuda::LaunchAttribute kEarly{cuda::kMayStartEarly, {1}};
    const cuda::LaunchConfig config{{static_cast<unsigned>(grid.blocks), 1, 1},
                                    {static_cast<unsigned>(grid.threads), 1, 1},
                                    static_cast<unsigned>(grid.shared_bytes),
                                    handle,
                                    &kEarly,
                                    1};
    cu_.call("launching a kernel", cu_.cuLaunchKernelEx, &config, kernel, places.data(), nullptr);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) cu_.call("copying", cu_.cuMemcpyDtoDAsync_v2, on_device(to), on_device(from), bytes, handle);
  }

  void multiply(const BlasProduct& product, std::span<void* const> buffers) override {
    const std::lock_guard lock(multiplier_.queueing);
    const Context::Current current(cu_);
    multiplier_.blas->multiply(product, buffers, multiplier_.workspace.data(), handle);
  }

  void wait() const { cu_.call("waiting for the GPU", cu_.cuStreamSynchronize, handle); }

  Handle handle = nullptr;

 private:
  const Context& cu_;
  Multiplier& multiplier_;
  /// Hopper can, and graphs keep it from CUDA 12.3 on.
  bool starts_early_ = cu_.cuLaunchKernelEx != nullptr && cu_.limits.architecture >= 90 && cu_.version >= 12030;
};

class Event : public Fence {
 public:
  Event(const Context& cu, Handle stream) : cu_(cu) {
    cu.call("creating an event", cu.cuEventCreate, &event_, cuda::kUntimed);
    cu.call("waiting for the GPU", cu.cuEventRecord, event_, stream);
  }
  ~Event() override { cu_.dispose(cu_.cuEventDestroy_v2, event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  bool has_passed() override {
    const Context::Current current(cu_);
    const cuda::Status status = cu_.cuEventQuery(event_);
    if (status != cuda::kNotReady) cu_.check(status, "waiting for the GPU");
    return status == 0;
  }
  void wait() override { cu_.call("waiting for the GPU", cu_.cuEventSynchronize, event_); }

 private:
  const Context& cu_;
  Handle event_ = nullptr;
};

/// For a driver without events: a byte that is sent to the device and back arrives after all the work before it.
class Echo : public Fence {
 public:
  Echo(const Context& cu, Handle stream, DeviceMemory& memory) : cu_(cu), stream_(stream), place_(1, &memory) {}

  bool has_passed() override { return false; }
  void wait() override {
    static constexpr uint8_t kSent = 1;
    std::atomic<uint8_t> received{0};
    cu_.call("waiting for the GPU", cu_.cuMemcpyHtoDAsync_v2, on_device(place_.data()), &kSent, 1, stream_);
    cu_.call("waiting for the GPU", cu_.cuMemcpyDtoHAsync_v2, &received, on_device(place_.data()), 1, stream_);
    if (received != kSent) cu_.call("waiting for the GPU", cu_.cuStreamSynchronize, stream_);
  }

 private:
  const Context& cu_;
  Handle stream_;
  Allocation place_;
};

/// The driver may read the host's memory after an upload has returned, and does if that is page-locked. So small
/// transfers go through page-locked memory of our own, which is also the fastest way, and large ones are waited for.
class Transfers {
 public:
  Transfers(const Context& cu, const Stream& stream) : cu_(cu), stream_(stream) {
    const Context::Current current(cu);
    if (cu.cuMemHostAlloc == nullptr || cu.cuMemHostAlloc(&ring_, kRingBytes, 0) != 0) ring_ = nullptr;
  }

  void upload(void* to, const void* from, int64_t bytes) {
    if (!is_staged(bytes)) {
      send(to, from, bytes);
      return stream_.wait();
    }
    const std::lock_guard lock(mutex_);
    send(to, std::memcpy(next_place(bytes), from, bytes), bytes);
  }

  void download(void* to, const void* from, int64_t bytes) {
    if (!is_staged(bytes)) return receive(to, from, bytes);
    const std::lock_guard lock(download_mutex_);
    void* place = static_cast<std::byte*>(ring_) + kRingBytes - kLargestStaged;
    receive(place, from, bytes);
    std::memcpy(to, place, bytes);
  }

 private:
  static constexpr int64_t kLargestStaged = 256 << 10;
  /// Its last part is for downloads.
  static constexpr int64_t kRingBytes = 8 * kLargestStaged;

  bool is_staged(int64_t bytes) const { return ring_ != nullptr && bytes <= kLargestStaged; }

  void* next_place(int64_t bytes) {
    if (used_ + bytes > kRingBytes - kLargestStaged) {
      stream_.wait();
      used_ = 0;
    }
    return static_cast<std::byte*>(ring_) + std::exchange(used_, used_ + round_up(bytes, kAlignment));
  }

  void send(void* to, const void* from, int64_t bytes) const {
    cu_.call("copying to the GPU", cu_.cuMemcpyHtoDAsync_v2, on_device(to), from, bytes, stream_.handle);
  }

  void receive(void* to, const void* from, int64_t bytes) const {
    cu_.call("copying from the GPU", cu_.cuMemcpyDtoHAsync_v2, to, on_device(from), bytes, stream_.handle);
    stream_.wait();
  }

  const Context& cu_;
  const Stream& stream_;
  void* ring_ = nullptr;
  std::mutex mutex_;
  std::mutex download_mutex_;
  int64_t used_ = 0;
};

class Cuda : public Driver {
 public:
  std::string description() const override {
    return fmt::format("{} (CUDA, sm_{})", cu_.name, cu_.limits.architecture);
  }
  GpuLimits limits() const override { return cu_.limits; }
  Queue& queue() override { return stream_; }

  std::string compiler_identity() const override { return compiler_.identity(); }
  std::string compile(const std::string& source) override { return compiler_.compile(source); }
  std::unique_ptr<Module> load(const std::string& binary) override {
    return std::make_unique<CudaModule>(cu_, stream_.handle, binary);
  }

  const BlasProduct* prepare(const kernel::TiledProduct& product, const std::array<int64_t, 3>& offsets) override {
    const Context::Current current(cu_);
    std::call_once(blas_opened_, [&] {
      try {
        multiplier_.blas.emplace(cu_);
      } catch (const Error&) {
        return;
      }
      multiplier_.workspace = Allocation(cuda::Blas::kWorkspaceBytes, this);
    });
    return multiplier_.blas ? multiplier_.blas->prepare(product, offsets) : nullptr;
  }

  /// Recording has a stream of its own, so that the work of other threads stays out of it.
  std::unique_ptr<Recording> record(FunctionRef<void(Queue&)> work) override {
    const std::lock_guard lock(recorder_mutex_);
    const Context::Current current(cu_);
    cu_.check(cu_.cuStreamBeginCapture_v2(recorder_.handle, cuda::kRelaxedCapture), "starting to record");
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
    return std::make_unique<Graph>(cu_, stream_.handle, multiplier_, graph);
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) transfers_.upload(to, from, bytes);
  }
  void download(void* to, const void* from, int64_t bytes) override {
    bytes > 0 ? transfers_.download(to, from, bytes) : wait();
  }
  void wait() override { stream_.wait(); }

 private:
  std::byte* allocate(int64_t bytes) override {
    const Context::Current current(cu_);
    cuda::Pointer address = 0;
    const cuda::Status status = cu_.cuMemAlloc_v2(&address, bytes);
    if (status == cuda::kOutOfMemory) return nullptr;
    cu_.check(status, "allocating");
    return std::bit_cast<std::byte*>(address);
  }
  void release(std::byte* data) override { cu_.call("freeing memory", cu_.cuMemFree_v2, on_device(data)); }

  std::unique_ptr<Fence> fence() override {
    if (cu_.cuEventCreate == nullptr) return std::make_unique<Echo>(cu_, stream_.handle, *this);
    return std::make_unique<Event>(cu_, stream_.handle);
  }

  Context cu_;
  cuda::Compiler compiler_{cu_};
  std::once_flag blas_opened_;
  Multiplier multiplier_;
  Stream stream_{cu_, multiplier_};
  Transfers transfers_{cu_, stream_};
  std::mutex recorder_mutex_;
  Stream recorder_{cu_, multiplier_};
};

}  // namespace

std::unique_ptr<Driver> open_cuda() { return std::make_unique<Cuda>(); }

}  // namespace hotforge::drivers
