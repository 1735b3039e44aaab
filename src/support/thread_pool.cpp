#include "support/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <utility>

#include "support/cpu.h"

namespace hotforge {
namespace {

/// Long enough to bridge the Python between two calls; waking a parked thread costs about as much.
constexpr std::chrono::microseconds kSpinTime{100};
constexpr size_t kStackBytes = 16 << 20;

std::atomic<int> reserved_cores{0};
thread_local int chosen_pool = 0;

class Pool {
 public:
  bool try_run(int threads, int64_t tasks, const FunctionRef<void(int64_t)>& body) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    while (started_ < threads &&
           start_thread("hotforge-worker", [this, id = started_, number = chosen_pool] { work(id, number); }))
      ++started_;
    threads = std::min(threads, started_);
    for (int id = 0; id < threads; ++id) {
      shares_[id].next.store(tasks * id / threads, std::memory_order_relaxed);
      shares_[id].end = tasks * (id + 1) / threads;
    }
    body_ = &body;
    threads_ = threads;
    for (int id = 1; id < threads; ++id) {
      if (shares_[id].state.exchange(kOffered, std::memory_order_acq_rel) == kParked) futex(id, FUTEX_WAKE_PRIVATE, 1);
    }
    drain(0);
    for (int id = 1; id < threads; ++id) join(id);
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  enum State : uint8_t { kIdle, kParked, kOffered, kWorking };

  struct alignas(128) Share {
    std::atomic<uint32_t> state{kIdle};
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  void futex(int id, int operation, uint32_t value) {
    syscall(SYS_futex, &shares_[id].state, operation, value, nullptr, nullptr, 0);
  }

  void drain(int id) {
    for (int turn = 0; turn < threads_; ++turn) {
      Share& share = shares_[(id + turn) % threads_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task >= share.end) break;
        try {
          (*body_)(task);
        } catch (...) {
          if (!failed_.exchange(true)) error_ = std::current_exception();
        }
      }
    }
  }

  /// Withdraws the offer from a worker that has not taken it, so a join never waits for a sleeping thread.
  void join(int id) {
    std::atomic<uint32_t>& state = shares_[id].state;
    uint32_t seen = state.load(std::memory_order_acquire);
    if (seen == kOffered && state.compare_exchange_strong(seen, kIdle, std::memory_order_acq_rel)) return;
    for (int spins = 1; state.load(std::memory_order_acquire) == kWorking; ++spins) {
      spin_pause();
      if (spins % 1024 == 0) sched_yield();
    }
  }

  void await_offer(int id) {
    std::atomic<uint32_t>& state = shares_[id].state;
    auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 1;; ++spins) {
      uint32_t seen = state.load(std::memory_order_relaxed);
      if (seen == kOffered && state.compare_exchange_strong(seen, kWorking, std::memory_order_acq_rel)) return;
      spin_pause();
      if (spins % 64 != 0 || std::chrono::steady_clock::now() < deadline) continue;
      seen = kIdle;
      state.compare_exchange_strong(seen, kParked);
      futex(id, FUTEX_WAIT_PRIVATE, kParked);
      deadline = std::chrono::steady_clock::now() + kSpinTime;
    }
  }

  [[noreturn]] void work(int id, int pool_number) {
    const PoolChoice choice(pool_number);
    const FloatMode mode(FloatMode::Subnormals::Flush);
    for (;;) {
      await_offer(id);
      drain(id);
      shares_[id].state.store(kIdle, std::memory_order_release);
    }
  }

  std::array<Share, kMaxThreads> shares_;
  const FunctionRef<void(int64_t)>* body_ = nullptr;
  int threads_ = 0;
  alignas(128) std::atomic<bool> busy_{false};
  int started_ = 1;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

std::array<std::atomic<Pool*>, kMaxThreads> pools{};

Pool& pool() {
  std::atomic<Pool*>& slot = pools[chosen_pool];
  if (Pool* existing = slot.load(std::memory_order_acquire)) return *existing;
  // A forked child has no workers: it abandons the parent's pools.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    for (std::atomic<Pool*>& each : pools) each = nullptr;
    reserved_cores = 0;
  });
  auto fresh = std::make_unique<Pool>();
  Pool* first = nullptr;
  return slot.compare_exchange_strong(first, fresh.get()) ? *fresh.release() : *first;
}

}  // namespace

void parallel_for(int threads, int64_t tasks, FunctionRef<void(int64_t)> body) {
  if (const int reserved = reserved_cores.load(std::memory_order_relaxed); reserved > 0) {
    static const int cores = available_cores();
    threads = std::min(threads, cores - reserved);
  }
  threads = static_cast<int>(std::min<int64_t>({threads, tasks, kMaxThreads}));
  if (threads > 1 && pool().try_run(threads, tasks, body)) return;
  for (int64_t task = 0; task < tasks; ++task) body(task);
}

bool start_thread(const char* name, std::function<void()> body) {
  struct Start {
    const char* name;
    std::function<void()> body;
  };
  auto* start = new Start{name, std::move(body)};
  const auto entry = [](void* argument) -> void* {
    const std::unique_ptr<Start> owned(static_cast<Start*>(argument));
    pthread_setname_np(pthread_self(), owned->name);
    owned->body();
    return nullptr;
  };
  sigset_t all;
  sigset_t saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  const bool started = pthread_create(&thread, &attributes, entry, start) == 0;
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  if (!started) delete start;
  return started;
}

PoolChoice::PoolChoice(int number) : saved_(std::exchange(chosen_pool, number % kMaxThreads)) {}
PoolChoice::~PoolChoice() { chosen_pool = saved_; }

ReservedCore::ReservedCore() { ++reserved_cores; }
ReservedCore::~ReservedCore() { --reserved_cores; }

}  // namespace hotforge
