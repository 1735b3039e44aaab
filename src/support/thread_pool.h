#pragma once

#include <cstdint>
#include <functional>

#include "support/function_ref.h"

namespace hotforge {

constexpr int kMaxThreads = 256;

/// Runs `body(task)` for each task below `tasks` on up to `threads` threads, the caller among them, and rethrows the
/// first exception. Thread t starts on the t-th share of the tasks, so that repeated calls find their data in its
/// cache, and then helps the others. A nested or concurrent call runs on its caller alone.
void parallel_for(int threads, int64_t tasks, FunctionRef<void(int64_t)> body);

/// While one exists, this thread's `parallel_for` uses the pool of that number, so that devices that run side by side
/// each have workers. Pool 0 is the usual one.
class PoolChoice {
 public:
  explicit PoolChoice(int number);
  ~PoolChoice();
  PoolChoice(const PoolChoice&) = delete;
  PoolChoice& operator=(const PoolChoice&) = delete;

 private:
  int saved_;
};

/// Starts a detached thread that receives no signals. Returns false if the system refuses.
bool start_thread(const char* name, std::function<void()> body);

/// While one exists, the pool leaves a core to the thread that made it.
class ReservedCore {
 public:
  ReservedCore();
  ~ReservedCore();
  ReservedCore(const ReservedCore&) = delete;
  ReservedCore& operator=(const ReservedCore&) = delete;
};

}  // namespace hotforge
