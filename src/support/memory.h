#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace hotforge {

constexpr int64_t kAlignment = 64;

/// A GPU's memory, whose addresses the host cannot read. Transfers keep their order with the kernels that were
/// launched.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  /// Throws an out-of-memory Error.
  virtual std::byte* take(int64_t capacity) = 0;
  virtual void give_back(std::byte* data, int64_t capacity) noexcept = 0;
  /// The host's side of a transfer is done with when it returns.
  virtual void upload(void* to, const void* from, int64_t bytes) = 0;
  virtual void download(void* to, const void* from, int64_t bytes) = 0;
  /// Until all that was launched has run. Throws if some of it failed.
  virtual void wait() = 0;
};

/// Uninitialised, aligned memory from a pool, so that a repeated call takes no page faults.
class Allocation {
 public:
  Allocation() = default;
  /// Throws an out-of-memory Error.
  explicit Allocation(int64_t bytes, DeviceMemory* device = nullptr);
  /// For memory that goes back before long. It may take a much larger block, or enlarge a smaller one, whose pages have
  /// been touched already.
  static Allocation brief(int64_t bytes);
  Allocation(Allocation&& other) noexcept { *this = std::move(other); }
  Allocation& operator=(Allocation&& other) noexcept;
  ~Allocation();

  std::byte* data() const { return data_; }
  int64_t capacity() const { return capacity_; }
  /// Null for the host's memory.
  DeviceMemory* device() const { return device_; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
  DeviceMemory* device_ = nullptr;
};

Allocation upload(DeviceMemory& device, const void* from, int64_t bytes);
Allocation download(DeviceMemory& device, const void* from, int64_t bytes);

/// Memory that a thread keeps between uses, growing as needed. Contents do not survive growth.
class Scratch {
 public:
  template <class T>
  T* get(int64_t count) {
    const auto bytes = count * static_cast<int64_t>(sizeof(T));
    if (bytes > memory_.capacity()) [[unlikely]]
      memory_ = Allocation(bytes);
    return memory_.as<T>();
  }

 private:
  Allocation memory_;
};

struct MemoryStats {
  int64_t bytes_in_use = 0;
  int64_t peak_bytes_in_use = 0;
  int64_t allocations = 0;
  int64_t largest_allocation = 0;
  int64_t pooled_bytes = 0;
};

MemoryStats memory_stats();

}  // namespace hotforge
