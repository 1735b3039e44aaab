#include "drivers/driver.h"

#include <chrono>
#include <utility>

#include "support/thread_pool.h"

namespace hotforge::drivers {

void Queue::multiply(const BlasProduct&, std::span<void* const>) { bug("this driver has no BLAS"); }

Driver& Driver::open(DeviceKind device) {
  if (device == DeviceKind::Metal)
    unsupported("Metal has no runtime yet; `hotforge emit --target metal` prints its source");
  // A failed start is tried again at the next call. A driver is never closed, because buffers may outlive anything.
  if (device == DeviceKind::Cuda) {
    static Driver* const cuda = open_cuda().release();
    return *cuda;
  }
  static Driver* const opencl = open_opencl().release();
  return *opencl;
}

bool Driver::finishes_now(std::function<void(const Error*)> done) {
  // Handing over to another thread and back costs tens of microseconds, which would double the time of a short call.
  constexpr std::chrono::microseconds kMoment{200};
  std::unique_ptr<Fence> end = fence();
  const auto deadline = std::chrono::steady_clock::now() + kMoment;
  do {
    if (end->has_passed()) return true;
  } while (std::chrono::steady_clock::now() < deadline);
  const std::lock_guard lock(waiters_mutex_);
  is_watched_ = is_watched_ || start_thread("hotforge-gpu", [this] { watch(); });
  if (!is_watched_) throw Error(ErrorKind::OutOfMemory, "cannot start the thread that waits for the GPU");
  waiters_.push_back({std::move(end), std::move(done)});
  has_waiters_.notify_one();
  return false;
}

void Driver::watch() {
  for (;;) {
    std::unique_lock lock(waiters_mutex_);
    has_waiters_.wait(lock, [&] { return !waiters_.empty(); });
    const Waiter waiter = std::move(waiters_.front());
    waiters_.pop_front();
    lock.unlock();
    std::optional<Error> failure;
    try {
      waiter.fence->wait();
    } catch (const Error& error) {
      failure = error;
    }
    waiter.done(failure ? &*failure : nullptr);
  }
}

std::byte* Driver::take(int64_t capacity) {
  constexpr int64_t kAlwaysKept = 256 << 20;
  const std::lock_guard lock(mutex_);
  std::byte* data = nullptr;
  if (std::set<std::byte*>& blocks = pool_[capacity]; !blocks.empty()) {
    data = blocks.extract(blocks.begin()).value();
    pooled_bytes_ -= capacity;
  } else {
    if (pooled_bytes_ > std::max(2 * peak_bytes_, kAlwaysKept)) release_pool();
    data = allocate(capacity);
  }
  if (data == nullptr) {
    release_pool();
    data = allocate(capacity);
  }
  if (data == nullptr) {
    throw Error(ErrorKind::OutOfMemory, fmt::format("out of memory on {}: allocating {} bytes, with {} in use",
                                                    description(), capacity, bytes_in_use_));
  }
  bytes_in_use_ += capacity;
  peak_bytes_ = std::max(peak_bytes_, bytes_in_use_);
  return data;
}

void Driver::give_back(std::byte* data, int64_t capacity) noexcept {
  const std::lock_guard lock(mutex_);
  pool_[capacity].insert(data);
  pooled_bytes_ += capacity;
  bytes_in_use_ -= capacity;
}

void Driver::release_pool() {
  wait();
  for (const auto& [capacity, blocks] : std::exchange(pool_, {})) {
    for (std::byte* data : blocks) release(data);
  }
  pooled_bytes_ = 0;
}

}  // namespace hotforge::drivers
