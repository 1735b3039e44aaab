#include "runtime/linker.h"

#include "library/foreign.h"

namespace hotforge::runtime {
namespace {

using kernel::Step;

class JitLinker : public exec::Linker {
 public:
  explicit JitLinker(const Options& options) : options_(options) {}

  std::shared_ptr<exec::Code> kernel_code(const Step& step) override {
    return KernelCode::get(step, options_, program_);
  }
  bool has_loop_code() const override { return options_.tier != Tier::Interpreter; }
  std::shared_ptr<exec::Code> loop_code(const Step& step, kernel::NativeLoop loop) override {
    return LoopCode::get(step, std::move(loop), options_);
  }
  std::unique_ptr<kernel::Routine> routine(const Step& step) override { return bind_routine(step, options_.isa); }

 private:
  static inline std::atomic<int64_t> programs_{0};

  const Options& options_;
  int64_t program_ = ++programs_;
};

}  // namespace

std::unique_ptr<kernel::Routine> bind_routine(const Step& step, Isa isa) {
  try {
    return library::bind_any(*step.work, isa, step.location);
  } catch (const Error& error) {
    throw error.at(step.location, ir::info(step.op).name);
  }
}

exec::Program link(const kernel::Plan& plan, const Options& options) {
  JitLinker linker(options);
  return {plan, options.threads, linker};
}

}  // namespace hotforge::runtime
