#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "backends/interpreter/interpreter.h"
#include "backends/llvm/native.h"
#include "exec/code.h"
#include "runtime/options.h"

namespace hotforge::runtime {

using exec::Urgency;

/// A kernel or a loop on its way from the interpreter to native code. Programs with the same one share it.
class Code : public exec::Code, public std::enable_shared_from_this<Code> {
 public:
  /// It is named after `step`, the first to use it.
  Code(const kernel::Step& step, Digest digest, int64_t size, const Options& options);
  ~Code() override;

  /// Records nanoseconds about to be spent in the interpreter. Warm code is looked for on disk, and hot code is queued
  /// for the background compiler. The figures are estimates, so every run of a program makes the same choices.
  void warm(double nanoseconds, Urgency urgency) override;

  /// Loads the code from disk or compiles it, on this thread.
  void make_native();

  /// Makes an object file the native code, unless there is some.
  void install(const std::string& object);

  /// Time spent in the interpreter, relative to the time that compiling would take.
  double heat() const { return spent_.load(std::memory_order_relaxed) / compile_time_; }
  int64_t native_bytes() const { return native_bytes_; }

  virtual std::string compile(native::Format format) const = 0;

 protected:
  Isa isa_;

 private:
  bool load_from_disk();
  std::string name() const;

  ir::Op op_;
  Location location_;
  Digest digest_;
  std::string cache_dir_;
  double compile_time_;
  std::atomic<double> spent_{0};
  std::atomic<bool> searched_disk_{false};
  std::atomic<bool> queued_{false};
  std::atomic<int64_t> native_bytes_{0};
  std::unique_ptr<native::LoadedCode> loaded_;
};

class KernelCode : public Code {
 public:
  static std::shared_ptr<KernelCode> get(const kernel::Step& step, const Options& options);
  KernelCode(const kernel::Step& step, const Options& options)
      : Code(step, step.kernel->digest, step.kernel->size, options), kernel_(step.kernel) {}
  ~KernelCode() override { delete interpreted_.load(); }

  void interpret(void* const* buffers, int64_t begin, int64_t end) override {
    const interpreter::Program* program = interpreted_.load(std::memory_order_acquire);
    (program != nullptr ? program : assemble())->run(buffers, begin, end);
  }

  std::string compile(native::Format format) const override { return native::compile(*kernel_, isa_, format); }

 private:
  const interpreter::Program* assemble();

  std::shared_ptr<const kernel::Kernel> kernel_;
  std::atomic<const interpreter::Program*> interpreted_{nullptr};
};

class LoopCode : public Code {
 public:
  static std::shared_ptr<LoopCode> get(const kernel::Step& step, kernel::NativeLoop loop, const Options& options);
  LoopCode(const kernel::Step& step, kernel::NativeLoop loop, const Options& options)
      : Code(step, loop.digest, loop.size, options), loop_(std::move(loop)) {}

  std::string compile(native::Format format) const override { return native::compile(loop_, isa_, format); }
  const kernel::NativeLoop& loop() const { return loop_; }

 private:
  kernel::NativeLoop loop_;
};

struct CodeStats {
  int64_t entries = 0;
  int64_t native = 0;
  int64_t native_bytes = 0;
  int64_t compiles = 0;
  int64_t disk_hits = 0;
  int64_t pending = 0;
};
CodeStats code_stats();

/// Code in use goes on working, but later programs no longer share it.
void forget_shared_code();

}  // namespace hotforge::runtime
