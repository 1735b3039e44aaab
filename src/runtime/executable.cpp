#include "runtime/executable.h"

#include "runtime/background.h"
#include "runtime/cpu_call.h"
#include "runtime/dump.h"
#include "runtime/gpu_program.h"
#include "runtime/linker.h"
#include "runtime/planning.h"
#include "runtime/trace.h"

namespace hotforge::runtime {
namespace {

using kernel::Storage;

/// A call's memory is allocated all at once, so a failure is put down to the op with the largest result.
Error blame_largest_array(const Error& error, const kernel::Plan& plan) {
  const kernel::Step* culprit = nullptr;
  int64_t largest = -1;
  kernel::for_each_step(plan.steps, [&](const kernel::Step& step) {
    for (const kernel::Access& access : step.accesses) {
      if (!access.writes || access.bytes <= largest || plan.storages[access.storage].kind == Storage::Kind::Scratch)
        continue;
      largest = access.bytes;
      culprit = &step;
    }
  });
  return culprit != nullptr ? error.at(culprit->location, ir::info(culprit->op).name) : error;
}

bool is_worth_watching(const kernel::Steps& steps) {
  constexpr double kWatchedCost = 1e7;  // A few milliseconds.
  double cost = 0;
  kernel::for_each_step(steps, [&](const kernel::Step& step) {
    const bool unknown = step.kind == kernel::Step::Kind::While || step.op == ir::Op::CustomCall;
    cost += unknown ? kWatchedCost : step.cost;
  });
  return cost >= kWatchedCost;
}

/// Whether most of the program's work is shared among as many threads as there are cores.
bool fills_cores(const exec::Program& program, int threads) {
  static const int cores = available_cores();
  if (threads < cores) return false;
  double balance = 0;
  exec::for_each_task(program.body(), [&](const exec::Task& task) {
    if (task.step->kind == kernel::Step::Kind::Group) {
      // Its members are counted too, as serial.
      balance += task.pieces >= cores ? 2 * task.step->cost : 0;
    } else if (task.blocks.empty()) {
      balance += task.pieces >= cores ? task.step->cost : -task.step->cost;
    }
  });
  return balance > 0;
}

}  // namespace

Executable::Executable(ir::Program program, const Options& options) : options_(options), name_(program.name) {
  if (!options.trace_file.empty()) trace_to_file(options.trace_file);
  const int64_t begin = now();
  const FloatMode mode(FloatMode::Subnormals::Keep);
  Dump dump(options, program);
  dump_folder_ = dump.folder();
  graph_ = std::move(program.graph);
  plan_ = make_plan(graph_, program.donated, options,
                    [&](const auto& pass, const auto&, const ir::Graph& graph) { dump.graph(pass.name(), graph); });
  if (const Observers observers; observers) observers.compiled("plan", name_, {begin, now()});
  prepare(dump);
}

Executable::Executable(std::shared_ptr<const Executable> planned, Tier tier,
                       const std::function<void(ir::Graph&, kernel::Plan&)>& change)
    : options_(planned->options_),
      name_(planned->name_),
      planned_(std::move(planned)),
      graph_(planned_->graph_),
      plan_(planned_->plan_) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  options_.tier = tier;
  if (change) change(graph_, plan_);
  Dump nowhere;
  prepare(nowhere);
}

void Executable::prepare(Dump& dump) {
  static std::atomic<int64_t> made{0};
  serial_ = made++;
  if (options_.device == DeviceKind::Cpu) {
    program_.emplace(link(plan_, options_));
    fills_cores_ = fills_cores(*program_, options_.threads);
  } else {
    const gpu::Target target(options_.device, plan_.target.limits);
    gpu_ = std::make_shared<const GpuProgram>(*this,
                                              gpu::make_program(plan_, target, gpu_choices(options_).merge_launches));
  }
  dump.plan(*this);

  bytes_ = ir::total_nodes(graph_) * 500;
  for (const Storage& storage : plan_.storages) bytes_ += storage.kind == Storage::Kind::Constant ? storage.bytes : 0;
  may_take_long_ = is_worth_watching(plan_.steps);
  if (options_.tier == Tier::Native) make_native();
}

Executable::~Executable() = default;

void Executable::run(std::span<const Argument> arguments, std::span<Allocation> results, kernel::HostChannels* host,
                     Residence residence) const {
  const Observers observers;
  if (!observers && dump_folder_.empty()) [[likely]]
    return dispatch(arguments, results, host, residence);
  if (!dump_folder_.empty() && !has_dumped_.exchange(true)) dump_arguments(dump_folder_, *this, arguments);
  const int64_t begin = now();
  try {
    dispatch(arguments, results, host, residence);
  } catch (const Error&) {
    // The call that fails is the one worth replaying, unless it may have overwritten its arguments.
    if (!dump_folder_.empty() && std::ranges::none_of(arguments, [](const Argument& x) { return x.donor != nullptr; }))
      dump_arguments(dump_folder_, *this, arguments);
    throw;
  }
  if (observers) observers.program_ran(*this, {begin, now()});
}

void Executable::dispatch(std::span<const Argument> arguments, std::span<Allocation> results,
                          kernel::HostChannels* host, Residence residence) const {
  try {
    if (gpu_) return gpu_->run(arguments, results, host, residence);
    const BusyCores busy(fills_cores_);
    const bool repeated = has_run_.load(std::memory_order_relaxed);
    call_on_cpu(*this, arguments, results, host,
                options_.tier != Tier::Auto ? Urgency::Never
                : repeated                  ? Urgency::Repeated
                                            : Urgency::FirstCall);
    if (!repeated) has_run_ = true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory) throw;
    throw blame_largest_array(error, plan_);
  }
}

void Executable::make_native() const {
  if (!program_) return;
  exec::for_each_task(program_->body(), [](const exec::Task& task) {
    if (Code* code = code_of(task); code != nullptr && !task.inlined) code->make_native();
  });
}

int64_t Executable::native_bytes() const {
  int64_t total = 0;
  if (!program_) return total;
  exec::for_each_task(program_->body(), [&](const exec::Task& task) {
    const Code* code = code_of(task);
    if (task.code && code->entry() == nullptr) code = static_cast<const KernelCode*>(code)->general_code();
    if (code != nullptr) total += code->native_bytes();
  });
  return total;
}

}  // namespace hotforge::runtime
