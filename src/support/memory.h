#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace hotforge {

constexpr int64_t kAlignment = 64;

/// Uninitialised, aligned memory from a pool, so that a repeated call takes no page faults.
class Allocation {
 public:
  Allocation() = default;
  /// Throws an out-of-memory Error.
  explicit Allocation(int64_t bytes);
  Allocation(Allocation&& other) noexcept { *this = std::move(other); }
  Allocation& operator=(Allocation&& other) noexcept;
  ~Allocation();

  std::byte* data() const { return data_; }
  int64_t capacity() const { return capacity_; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
};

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
