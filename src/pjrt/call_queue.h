#pragma once

#include <atomic>

#include "pjrt/objects.h"

/// The calls that run after their caller has gone on. Each calling thread has a queue of its own, with a thread that
/// runs its calls in order, so that two callers do not wait for each other.
///
/// `fork` waits for all calls, and `exit` ends them. Ctrl-C ends those of the main thread whose results are dropped, or
/// that run for much longer than they ever did; the others finish, so that a handler can still save its state.
namespace hotforge::pjrt {

class QueuedCall {
 public:
  virtual ~QueuedCall() = default;
  /// Ends early once `cancelled` is raised. Whatever happens, it leaves its outcome with its outputs.
  virtual void run() noexcept = 0;

  std::atomic<int32_t> cancelled{0};
  const PJRT_Client* client = nullptr;
  std::vector<std::weak_ptr<Block>> outputs;
  /// What the last call of its program took, or 0.
  int64_t usual_nanoseconds = 0;
};

/// Waits while this thread's queue is full. If the system gives no thread, the call runs on this one.
void enqueue(const std::shared_ptr<QueuedCall>& call);

/// Whether this thread is running a queued call, behind which it would wait for ever.
bool is_queue_thread();

/// Ends the client's calls, or with null all, and waits until they have.
void cancel_calls(const PJRT_Client* client);

}  // namespace hotforge::pjrt
