#include "support/memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "support/containers.h"
#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/thread_pool.h"

namespace hotforge {
namespace {

constexpr int64_t kHugePage = 2 << 20;
/// In a virtual machine the first touch of a huge page can take 9 ms, six times that of as many small ones, which only
/// a very large array earns back.
constexpr int64_t kHugePagesFrom = 256 << 20;
constexpr int64_t kLargeBytes = 1 << 20;
constexpr int64_t kPooledLargeBytes = int64_t{1} << 30;
/// A decoder frees its whole key/value cache with each token, in blocks of one size.
constexpr int64_t kPooledBytesPerClass = 64 << 20;
/// Brief memory may use a block that is this many times too large, or too small.
constexpr int64_t kLargestMisfit = 8;
constexpr int kClassesPerDoubling = 4;
/// A block that lies unused for one whole period goes back to the system. Faulting a gigabyte in again takes about a
/// third of this, so a program that pauses for longer loses little.
constexpr std::chrono::milliseconds kIdlePeriod{750};
/// Less than this is not worth a thread.
constexpr int64_t kLeastIdleBytes = 4 << 20;
/// The address sanitizer has to see where each block ends, and when it is freed.
constexpr bool kPoolsSmallBlocks = !__has_feature(address_sanitizer);

int64_t round_to_class(int64_t bytes) {
  if (bytes >= kLargeBytes) return round_up(bytes, kHugePage);
  if (!kPoolsSmallBlocks) return std::max<int64_t>(bytes, 4);
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes)) / kClassesPerDoubling;
  return round_up(std::max<int64_t>(bytes, 1), std::max(step, kAlignment));
}

int class_of(int64_t capacity) {
  const int doubling = static_cast<int>(std::bit_width<uint64_t>(capacity)) - 1;
  return doubling * kClassesPerDoubling + static_cast<int>(capacity >> (doubling - 2)) % kClassesPerDoubling;
}

std::byte* map_large(int64_t capacity) {
  void* mapped = mmap(nullptr, capacity + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto skip = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
  std::byte* data = static_cast<std::byte*>(mapped) + skip;
  if (skip > 0) munmap(mapped, skip);
  munmap(data + capacity, kHugePage - skip);
  if (capacity >= kHugePagesFrom) madvise(data, capacity, MADV_HUGEPAGE);
  return data;
}

class Pool {
 public:
  /// Raises `capacity` if it gives more.
  std::byte* take(int64_t& capacity, bool is_brief) {
    const std::lock_guard lock(mutex_);
    std::byte* data = capacity > kLargeBytes ? take_large(capacity, is_brief) : take_small(capacity);
    if (data == nullptr) return nullptr;
    stats_.bytes_in_use += capacity;
    stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
    stats_.largest_allocation = std::max(stats_.largest_allocation, capacity);
    ++stats_.allocations;
    return data;
  }

  void give_back(std::byte* data, int64_t capacity) {
    const std::lock_guard lock(mutex_);
    stats_.bytes_in_use -= capacity;
    stats_.pooled_bytes += capacity;
    if (capacity > kLargeBytes) {
      large_.push_back({data, capacity, period_});
      large_bytes_ += capacity;
      trim_large(kPooledLargeBytes);
    } else if (auto& blocks = small_[class_of(capacity)];
               kPoolsSmallBlocks && length(blocks) * capacity < kPooledBytesPerClass) {
      blocks.push_back({data, capacity, period_});
    } else {
      stats_.pooled_bytes -= capacity;
      freed_bytes_ += capacity;
      std::free(data);
    }
    if (!sweeping_ && is_worth_sweeping()) start_sweeping();
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  struct Block {
    std::byte* data;
    int64_t capacity;
    int64_t period;  ///< In which it was given back.
  };
  /// The oldest first.
  using Blocks = std::vector<Block>;

  bool is_worth_sweeping() const { return stats_.pooled_bytes + freed_bytes_ >= kLeastIdleBytes; }

  /// The thread exists only while there is something to give back.
  void start_sweeping() noexcept {
    try {
      sweeping_ = start_thread("idle-memory", [this] {
        do {
          std::this_thread::sleep_for(kIdlePeriod);
        } while (sweep());
      });
    } catch (const std::bad_alloc&) {
      sweeping_ = false;
    }
    if (!sweeping_) trim_large(0);
  }

  /// Ends a period. Returns whether there is more to wait for.
  bool sweep() {
    std::unique_lock lock(mutex_);
    int64_t idle_bytes = 0;
    for (const Block& block : large_) idle_bytes += block.period < period_ ? block.capacity : 0;
    trim_large(large_bytes_ - idle_bytes);
    for (Blocks& blocks : small_) {
      auto oldest = blocks.begin();
      for (; oldest != blocks.end() && oldest->period < period_; ++oldest) {
        stats_.pooled_bytes -= oldest->capacity;
        freed_bytes_ += oldest->capacity;
        std::free(oldest->data);
      }
      blocks.erase(blocks.begin(), oldest);
    }
    ++period_;
    const bool trims = std::exchange(freed_bytes_, 0) >= kLargeBytes;
    const bool goes_on = sweeping_ = is_worth_sweeping();
    lock.unlock();
    // By itself the C library returns only the end of its heap.
    if (trims) malloc_trim(0);
    return goes_on;
  }

  /// The child has no thread, and would hold its copies of these blocks for ever.
  void after_fork() {
    sweeping_ = false;
    trim_large(0);
  }

  std::byte* take_small(int64_t capacity) {
    auto& blocks = small_[class_of(capacity)];
    if (void* fresh = nullptr; blocks.empty())
      return posix_memalign(&fresh, kAlignment, capacity) == 0 ? static_cast<std::byte*>(fresh) : nullptr;
    std::byte* data = blocks.back().data;
    blocks.pop_back();
    stats_.pooled_bytes -= capacity;
    return data;
  }

  /// The smallest that is large enough, or else the largest. Of equal ones, the last to come back.
  Blocks::iterator closest_large(int64_t capacity) {
    const auto distance = [&](const Block& block) {
      return std::pair(block.capacity < capacity, std::abs(block.capacity - capacity));
    };
    return large_.empty() ? large_.end()
                          : std::ranges::min_element(large_.rbegin(), large_.rend(), {}, distance).base() - 1;
  }

  std::byte* take_large(int64_t& capacity, bool is_brief) {
    if (const auto found = closest_large(capacity); found != large_.end()) {
      const Block block = *found;
      const bool fits = is_brief
                            ? std::max(block.capacity, capacity) / kLargestMisfit < std::min(block.capacity, capacity)
                            : block.capacity == capacity;
      void* data = !fits                        ? MAP_FAILED
                   : block.capacity >= capacity ? block.data
                                                : mremap(block.data, block.capacity, capacity, MREMAP_MAYMOVE);
      if (data != MAP_FAILED) {
        large_.erase(found);
        large_bytes_ -= block.capacity;
        stats_.pooled_bytes -= block.capacity;
        if (block.capacity < kHugePagesFrom && capacity >= kHugePagesFrom) madvise(data, capacity, MADV_HUGEPAGE);
        capacity = std::max(capacity, block.capacity);
        return static_cast<std::byte*>(data);
      }
    }
    // Blocks of other sizes stay only up to the peak that the program has needed at once.
    trim_large(stats_.peak_bytes_in_use);
    if (std::byte* data = map_large(capacity)) return data;
    trim_large(0);
    return map_large(capacity);
  }

  void trim_large(int64_t limit) {
    auto oldest = large_.begin();
    for (; large_bytes_ > limit; ++oldest) {
      munmap(oldest->data, oldest->capacity);
      large_bytes_ -= oldest->capacity;
      stats_.pooled_bytes -= oldest->capacity;
    }
    large_.erase(large_.begin(), oldest);
  }

  ForkSafeMutex mutex_{ForkSafeMutex::Level::Leaf, [this] { after_fork(); }};
  std::array<Blocks, size_t{21} * kClassesPerDoubling> small_;
  Blocks large_;
  int64_t large_bytes_ = 0;
  int64_t freed_bytes_ = 0;  ///< Handed to the C library in this period.
  int64_t period_ = 0;
  bool sweeping_ = false;
  MemoryStats stats_;
};

Pool& pool() {
  static auto* instance = new Pool;
  return *instance;
}

}  // namespace

Allocation::Allocation(int64_t bytes, DeviceMemory* device) : capacity_(round_to_class(bytes)), device_(device) {
  data_ = device != nullptr ? device->take(capacity_) : pool().take(capacity_, false);
  if (data_ == nullptr) throw Error(ErrorKind::OutOfMemory, fmt::format("out of memory allocating {} bytes", bytes));
}

Allocation Allocation::brief(int64_t bytes) {
  Allocation memory;
  memory.capacity_ = round_to_class(bytes);
  memory.data_ = pool().take(memory.capacity_, true);
  return memory.data_ != nullptr ? std::move(memory) : Allocation(bytes);
}

Allocation& Allocation::operator=(Allocation&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(capacity_, other.capacity_);
  std::swap(device_, other.device_);
  return *this;
}

Allocation::~Allocation() {
  if (data_ != nullptr) device_ != nullptr ? device_->give_back(data_, capacity_) : pool().give_back(data_, capacity_);
}

Allocation upload(DeviceMemory& device, const void* from, int64_t bytes) {
  Allocation copy(bytes, &device);
  device.upload(copy.data(), from, bytes);
  return copy;
}

Allocation download(DeviceMemory& device, const void* from, int64_t bytes) {
  Allocation copy(bytes);
  device.download(copy.data(), from, bytes);
  return copy;
}

MemoryStats memory_stats() { return pool().stats(); }

}  // namespace hotforge
