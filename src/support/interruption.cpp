#include "support/interruption.h"

namespace hotforge {
namespace { thread_local const FunctionRef<void()>* current = nullptr; }  // namespace

void interruption_point() {
  if (current != nullptr) (*current)();
}

InterruptionCheck::InterruptionCheck(FunctionRef<void()> check)
    : check_(check), outer_(std::exchange(current, &check_)) {}
InterruptionCheck::~InterruptionCheck() { current = outer_; }

}  // namespace hotforge
