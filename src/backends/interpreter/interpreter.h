#pragma once

#include "backends/interpreter/handlers.h"

namespace hotforge::interpreter {

/// A kernel, ready to run a tile at a time with one dispatch for each instruction.
class Program {
 public:
  Program(const kernel::Kernel& kernel, Isa isa);

  void run(void* const* buffers, int64_t begin, int64_t end) const;

 private:
  std::vector<Action> actions_;
  /// The first registers: the range, then the constants.
  std::vector<uint64_t> preset_;
  int64_t register_bytes_ = 0;
};

}  // namespace hotforge::interpreter
