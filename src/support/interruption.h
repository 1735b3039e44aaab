#pragma once

#include "support/function_ref.h"

namespace hotforge {

/// For a routine that may run long and cannot be cut into pieces. Throws if the call on this thread is to end.
void interruption_point();

/// While one exists, that is up to `check`.
class InterruptionCheck {
 public:
  explicit InterruptionCheck(FunctionRef<void()> check);
  ~InterruptionCheck();
  InterruptionCheck(const InterruptionCheck&) = delete;
  InterruptionCheck& operator=(const InterruptionCheck&) = delete;

 private:
  FunctionRef<void()> check_;
  const FunctionRef<void()>* outer_;
};

}  // namespace hotforge
