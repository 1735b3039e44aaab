#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "kernel/work.h"
#include "support/device.h"
#include "support/function_ref.h"

/// One interface over CUDA and OpenCL. Any thread may use it.
namespace hotforge::drivers {

/// Valid while its Module lives.
using KernelHandle = void*;

class Module {
 public:
  virtual ~Module() = default;
  /// Its launches may ask for up to `shared_bytes`.
  virtual KernelHandle kernel(const std::string& name, int64_t shared_bytes) = 0;
};

struct Grid {
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  /// The kernel begins by waiting for the one before it, so the device may start it early.
  bool waits_by_itself = false;
};

/// A product that the vendor's BLAS has found an algorithm for. It lives as long as the driver.
struct BlasProduct;

/// Work runs in the order in which it is queued, and the calls do not wait for it.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void launch(KernelHandle kernel, const Grid& grid, std::span<void* const> arguments) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void multiply(const BlasProduct& product, std::span<void* const> buffers);
};

/// A place in the queue. Both calls throw if work before it failed.
class Fence {
 public:
  virtual ~Fence() = default;
  virtual bool has_passed() = 0;
  virtual void wait() = 0;
};

/// Queued work that can be queued again at the price of one launch.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

/// With one queue, a block that is given back may be reused at once: later work cannot overtake its last user.
class Driver : public DeviceMemory {
 public:
  /// Opens the first device of its kind, once. Throws if there is none.
  static Driver& open(DeviceKind device);

  virtual std::string description() const = 0;
  virtual GpuLimits limits() const = 0;
  virtual Queue& queue() = 0;
  /// Makes sure that queued work starts without anybody waiting for it.
  virtual void flush() {}

  /// Whether all that is queued is done within a moment. If not, `done` is called on another thread when it is, with
  /// the error if it failed.
  bool finishes_now(std::function<void(const Error*)> done);

  /// What a binary depends on, besides its source. Empty if `compile` leaves the work to `load`.
  virtual std::string compiler_identity() const = 0;
  virtual std::string compile(const std::string& source) = 0;
  virtual std::unique_ptr<Module> load(const std::string& binary) = 0;

  /// Null if there is no BLAS, or it cannot do this. `offsets` are those of the three buffers from aligned addresses.
  virtual const BlasProduct* prepare(const kernel::TiledProduct&, const std::array<int64_t, 3>& /*offsets*/) {
    return nullptr;
  }
  /// Runs nothing. Null if the driver cannot record.
  virtual std::unique_ptr<Recording> record(FunctionRef<void(Queue&)>) { return nullptr; }

  std::byte* take(int64_t capacity) override;
  void give_back(std::byte* data, int64_t capacity) noexcept override;

 protected:
  /// Null if the device is full.
  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void release(std::byte* data) = 0;
  virtual std::unique_ptr<Fence> fence() = 0;

 private:
  struct Waiter {
    std::unique_ptr<Fence> fence;
    std::function<void(const Error*)> done;
  };

  void release_pool();
  [[noreturn]] void watch();

  std::mutex waiters_mutex_;
  std::condition_variable has_waiters_;
  std::deque<Waiter> waiters_;
  bool is_watched_ = false;

  std::mutex mutex_;
  /// The lowest address is reused first, so that a repeated call soon gets the addresses that it was recorded with.
  std::map<int64_t, std::set<std::byte*>> pool_;
  int64_t pooled_bytes_ = 0;
  int64_t bytes_in_use_ = 0;
  int64_t peak_bytes_ = 0;
};

std::unique_ptr<Driver> open_cuda();
std::unique_ptr<Driver> open_opencl();

}  // namespace hotforge::drivers
