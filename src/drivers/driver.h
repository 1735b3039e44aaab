#pragma once

#include <map>
#include <mutex>
#include <set>

#include "kernel/device_routine.h"
#include "support/device.h"
#include "support/function_ref.h"

/// One interface over CUDA and OpenCL. Any thread may use it.
namespace hotforge::drivers {

/// Valid while its Module lives.
using KernelHandle = void*;

class Module {
 public:
  virtual ~Module() = default;
  virtual KernelHandle kernel(const std::string& name) = 0;
};

/// Work runs in the order in which it is queued, and the calls do not wait for it.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void launch(KernelHandle kernel, int64_t blocks, int64_t threads, std::span<void* const> arguments) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  /// Only if the driver has a BLAS, and the product suits it.
  virtual void multiply(const kernel::TiledProduct& product, std::span<void* const> buffers);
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
  virtual Queue& queue() = 0;

  /// What a binary depends on, besides its source. Empty if `compile` leaves the work to `load`.
  virtual std::string compiler_identity() const = 0;
  virtual std::string compile(const std::string& source) = 0;
  virtual std::unique_ptr<Module> load(const std::string& binary) = 0;

  virtual bool has_blas() { return false; }
  /// Runs nothing. Null if the driver cannot record.
  virtual std::unique_ptr<Recording> record(FunctionRef<void(Queue&)>) { return nullptr; }

  std::byte* take(int64_t capacity) override;
  void give_back(std::byte* data, int64_t capacity) noexcept override;

 protected:
  /// Null if the device is full.
  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void release(std::byte* data) = 0;

 private:
  void release_pool();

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
