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
  /// What it is named after: the first step to use it.
  struct Name {
    ir::Op op;
    Location location;
  };

  /// What it needs of the options.
  struct Setting {
    Setting(const Options& options)
        : isa(options.isa), tier(options.tier), cache_dir(options.cache_dir), is_model(options.weights != nullptr) {}

    Isa isa;
    Tier tier;
    std::string cache_dir;
    bool is_model;
  };

  /// `compile_time` is an estimate, in nanoseconds.
  Code(Name name, Digest digest, double compile_time, Setting setting);
  ~Code() override;

  /// Records nanoseconds about to be spent in the interpreter. Warm code is looked for on disk, and hot code is queued
  /// for the background compiler. The figures are estimates, so every run of a program queues the same code.
  void warm(double nanoseconds, Urgency urgency) override;

  /// Loads the code from disk or compiles it, on this thread.
  void make_native();

  /// Makes an object file the native code, unless there is some.
  void install(const std::string& object);

  /// Time lost for want of this code, relative to the time that compiling would take.
  double heat() const { return spent_.load(std::memory_order_relaxed) / compile_time_; }
  int64_t native_bytes() const { return native_bytes_; }

  virtual std::string compile(native::Format format) const = 0;

 protected:
  /// Returns the heat before.
  double spend(double nanoseconds);
  /// Loads the code if it is on disk. Only the first call looks.
  bool find_on_disk();
  /// Only the first call does.
  void queue();
  virtual void stored_on_disk() {}

  Name name_;
  Digest digest_;
  Setting setting_;
  std::atomic<double> spent_{0};

 private:
  bool load_from_disk();
  std::string name() const;

  double compile_time_;
  std::atomic<bool> searched_disk_{false};
  std::atomic<bool> queued_{false};
  std::atomic<int64_t> native_bytes_{0};
  std::unique_ptr<native::LoadedCode> loaded_;
};

class GeneralCode;

/// A kernel for one set of sizes. It runs in the interpreter, then in the general code that serves all sizes if it is
/// one of several, and at last in code of its own if that pays.
class KernelCode : public Code {
 public:
  /// `program` numbers the program that asks.
  static std::shared_ptr<KernelCode> get(const kernel::Step& step, const Options& options, int64_t program);
  KernelCode(const kernel::Step& step, const Options& options, int64_t program = 0);
  ~KernelCode() override;

  bool is_native() const override;
  void run(void* const* buffers, int64_t begin, int64_t end) override;
  void warm(double nanoseconds, Urgency urgency) override;
  std::string compile(native::Format format) const override { return native::compile(*kernel_, setting_.isa, format); }

  /// Null until the kernel has run in a program that may tier up.
  const Code* general_code() const;
  /// Compiles the general code on this thread, and uses it from now on.
  void make_general();

 private:
  struct General;

  const General& general();
  const interpreter::Program* assemble();
  void stored_on_disk() override;

  std::shared_ptr<const kernel::Kernel> kernel_;
  int64_t program_;
  std::atomic<const interpreter::Program*> interpreted_{nullptr};
  std::atomic<const General*> general_{nullptr};
  std::atomic<int64_t> general_calls_{0};
};

class LoopCode : public Code {
 public:
  static std::shared_ptr<LoopCode> get(const kernel::Step& step, kernel::NativeLoop loop, const Options& options);
  LoopCode(const kernel::Step& step, kernel::NativeLoop loop, const Options& options);

  std::string compile(native::Format format) const override { return native::compile(loop_, setting_.isa, format); }
  const kernel::NativeLoop& loop() const { return loop_; }

 private:
  kernel::NativeLoop loop_;
};

struct CodeStats {
  int64_t entries =
      0;  ///< Kernels that differ only in their sizes count once, unless they have native code of their own.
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
