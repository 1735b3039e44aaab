#pragma once

#include <atomic>

#include "runtime/executable.h"

namespace hotforge::pjrt {

/// Guesses whether a program's next call will take more than a moment: at first from its plan, and then from its last.
class Pace {
 public:
  explicit Pace(const runtime::Executable& executable);

  /// Callbacks and other effects happen on the caller's thread, before the call returns. A GPU has its own queue.
  bool may_be_queued() const { return may_be_queued_; }
  /// If so, its calls need not be timed.
  bool is_always_brief() const { return is_always_brief_; }

  /// The largest of the integer scalars among the arguments, if a loop's length is unknown. It may well be that length.
  double size_of(std::span<const runtime::Argument> arguments) const;
  bool will_take_long(double size) const;
  void record(int64_t nanoseconds, double size) const;
  int64_t last_nanoseconds() const { return last_nanoseconds_.load(std::memory_order_relaxed); }

 private:
  bool may_be_queued_;
  bool is_always_brief_;
  bool looks_long_;
  std::vector<std::pair<size_t, ir::DType>> counts_;
  mutable std::atomic<int64_t> last_nanoseconds_{0};
  mutable std::atomic<double> last_size_{1};
};

}  // namespace hotforge::pjrt
