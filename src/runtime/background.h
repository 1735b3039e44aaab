#pragma once

#include <memory>

#include "runtime/code.h"

namespace hotforge::runtime {

/// Queues code for the one compiler thread, which takes the hottest first and skips what has been dropped. Code that
/// is not yet hot enough to repay a core waits until one is free.
void compile_in_background(std::weak_ptr<Code> code);

/// While one is set, and for a moment after, a call has work for every core.
class BusyCores {
 public:
  explicit BusyCores(bool are_busy);
  ~BusyCores();
  BusyCores(const BusyCores&) = delete;
  BusyCores& operator=(const BusyCores&) = delete;

 private:
  bool are_busy_;
};

/// Queued, or being compiled.
int64_t pending_compiles();

}  // namespace hotforge::runtime
