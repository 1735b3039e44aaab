#pragma once

#include <atomic>
#include <memory>

#include "kernel/native_loop.h"
#include "kernel/routine.h"

/// Binds a plan to code and threads, and runs it. Nothing here needs a graph or a compiler, so this folder and those
/// below it are all that a compiled library holds.
namespace hotforge::exec {

/// How much a caller wants code to go native.
enum class Urgency : uint8_t {
  Never,
  FirstCall,  ///< The program may never run again, so only code that has already cost a compile's time is compiled.
  Repeated,
  Inlined,  ///< The kernel's loop will be compiled whole, so only code that serves other sizes too is worth having.
};

/// What runs a kernel or a whole loop. By itself it is native code that exists already; the JIT adds an interpreter.
class Code {
 public:
  explicit Code(void* entry = nullptr) : entry_(entry) {}
  virtual ~Code() = default;
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  /// A KernelFunction or a LoopFunction. Null until the code is native.
  void* entry() const { return entry_.load(std::memory_order_acquire); }

  /// Whether it runs as native code, its own or some that it shares.
  virtual bool is_native() const { return entry() != nullptr; }
  /// For a kernel that has no entry.
  virtual void run(void* const* /*buffers*/, int64_t /*begin*/, int64_t /*end*/) { bug("a kernel has no code"); }
  /// Told the nanoseconds that are about to be spent for want of native code.
  virtual void warm(double /*nanoseconds*/, Urgency /*urgency*/) {}

 protected:
  std::atomic<void*> entry_;
};

/// Where the code of a plan's steps comes from.
class Linker {
 public:
  virtual ~Linker() = default;
  virtual std::shared_ptr<Code> kernel_code(const kernel::Step& step) = 0;
  /// If not, loops are walked step by step.
  virtual bool has_loop_code() const { return true; }
  virtual std::shared_ptr<Code> loop_code(const kernel::Step& step, kernel::NativeLoop loop) = 0;
  virtual std::unique_ptr<kernel::Routine> routine(const kernel::Step& step) = 0;
};

}  // namespace hotforge::exec
