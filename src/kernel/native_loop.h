#pragma once

#include <atomic>

#include "kernel/plan.h"

namespace hotforge::kernel {

constexpr int32_t kHandleInterrupt = -1;

/// What a native loop is called with. It starts at the loop's test, and returns false if it was stopped.
struct LoopContext {
  void** table;               ///< The address of each storage of the plan.
  const StorageId* storages;  ///< The plan's number for each of the loop's storages.
  /// Runs one of the steps that the loop calls out for, or kHandleInterrupt. Returns false to stop the loop.
  bool (*run_step)(LoopContext*, int32_t call);
  const std::atomic<int32_t>* interrupted;
};

using KernelFunction = void (*)(void* const* buffers, int64_t begin, int64_t end);
using LoopFunction = bool (*)(LoopContext*);

/// A While step cut loose from its plan, to be compiled as one function. Small kernels, copies, branches and inner
/// loops become part of that function; for any other step it calls the runtime.
struct NativeLoop {
  struct Memory {
    int64_t bytes = 0;
    bool on_stack = false;
    bool outlives = false;  ///< It holds a value before or after the loop.
    bool written = false;
    bool swapped = false;
  };

  /// Accesses use the loop's own storage numbers. A step to call out for is a Routine whose extent is its call number.
  Step loop;
  std::vector<Memory> storages;
  int64_t size = 0;  ///< As Kernel::size.
  Digest digest;
};

/// Ties a NativeLoop to one plan.
struct LoopBinding {
  std::vector<StorageId> storages;
  std::vector<const Step*> calls;
};

/// Whether the loop is small enough to compile whole.
bool can_compile_loop(const Step& loop);

/// Whether a step directly inside a compiled loop or branch becomes part of the loop's function.
bool is_inlined(const Step& step);

NativeLoop extract_loop(const Plan& plan, const Step& loop, LoopBinding& binding);

}  // namespace hotforge::kernel
