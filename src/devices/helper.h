#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "support/cpu.h"

namespace hotforge::devices {

/// Spins for about as long as it takes to put a thread to sleep and wake it, or until `done()`.
template <class Done>
void spin_briefly(const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  for (int spins = 1; !done(); ++spins) {
    spin_pause();
    if (spins % 64 != 0) continue;
    if (std::chrono::steady_clock::now() >= deadline) return;
    // The thread that is waited for may need this very core.
    std::this_thread::yield();
  }
}

/// A thread that runs devices for one call after another. Unlike a worker of the pool, it may block.
class Helper {
 public:
  class Job {
   public:
    virtual void work() noexcept = 0;
    /// The helper's last use of the job. By then another call can have the helper.
    virtual void leave() noexcept = 0;

   protected:
    ~Job() = default;
  };

  /// Hands the job to an idle helper or a new one, which spins for a while afterwards if `spins`. Returns null if the
  /// system gives no more threads.
  static Helper* offer(Job& job, bool spins);
  /// Takes the job back, if the helper has not started on it.
  bool withdraw(Job& job);

 private:
  [[noreturn]] void serve();
  void become_idle();

  std::atomic<Job*> job_{nullptr};
  std::atomic<uint32_t> offers_{0};
  std::atomic<bool> spins_{false};
};

}  // namespace hotforge::devices
