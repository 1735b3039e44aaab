#pragma once

#include <semaphore.h>

#include <atomic>
#include <cstdint>

#include "support/interruption.h"

namespace hotforge::runtime {

/// Lets Ctrl-C reach a call on the main thread. While one of these exists there, SIGINT raises a flag and then goes on
/// to the handler that the process had installed. Without such a handler, the signal keeps its usual effect.
class InterruptWatch {
 public:
  explicit InterruptWatch(bool wanted);
  ~InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;

  const std::atomic<int32_t>& flag() const { return *flag_; }

  /// For when the flag is up. Throws, unless the host's own handler has dealt with the signal and wants to go on.
  static void handle();

 private:
  const std::atomic<int32_t>* flag_;
  bool installed_ = false;
};

/// What Ctrl-C means for the work that a thread leaves behind.
enum class Interrupts : uint8_t {
  Unseen,   ///< It is not the main thread, or the process has no handler.
  Handled,  ///< A Python handler of the program's own gets it, and may want to go on.
  Stop,
};

/// On the main thread, has every SIGINT post `listener`, until the process installs another handler.
Interrupts keep_watching_interrupts(sem_t& listener);

/// While one exists, the long calls that this thread runs end with Interrupted once `flag` is raised.
class Cancellation {
 public:
  explicit Cancellation(const std::atomic<int32_t>& flag);
  ~Cancellation();
  Cancellation(const Cancellation&) = delete;
  Cancellation& operator=(const Cancellation&) = delete;
};

}  // namespace hotforge::runtime
