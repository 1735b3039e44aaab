#include "runtime/executable.h"

#include "passes/check_nans.h"
#include "runtime/dump.h"
#include "runtime/frame.h"
#include "runtime/gpu_program.h"
#include "runtime/trace.h"
#include "schedule/schedule.h"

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

bool fuses(const Options& options) {
  return options.level >= passes::Level::O2 && options.fusion.strategy != schedule::FusionPolicy::Strategy::None;
}

GpuChoices gpu_choices(const Options& options) {
  return options.gpu.value_or(GpuChoices{fuses(options), fuses(options), fuses(options)});
}

}  // namespace

passes::Evaluator constant_evaluator(Isa isa) {
  return [isa](ir::Graph graph) {
    const Executable executable({.name = "constants", .graph = std::move(graph)},
                                {.tier = Tier::Interpreter, .level = passes::Level::O0, .isa = isa});
    const ir::Graph& optimised = executable.graph();
    std::vector<Allocation> results(optimised.results.size());
    executable.run({}, results);
    std::vector<std::shared_ptr<const ir::Literal>> literals;
    literals.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i)
      literals.push_back(ir::Literal::adopt(std::move(results[i]), optimised.type(optimised.results[i]).bytes()));
    return literals;
  };
}

Executable::Executable(ir::Program program, const Options& options) : options_(options), name_(program.name) {
  if (!options.trace_file.empty()) trace_to_file(options.trace_file);
  const int64_t begin = now();
  const FloatMode mode(FloatMode::Subnormals::Keep);
  Dump dump(options, program);
  dump_folder_ = dump.folder();
  graph_ = std::move(program.graph);
  if (options.check_nans) passes::insert_nan_checks(graph_);
  const kernel::GpuLimits limits = gpu_limits(options.device);
  const GpuChoices choices = gpu_choices(options);
  const bool gpu = options.device != DeviceKind::Cpu;
  passes::PassManager pipeline(options.level, {options.isa, constant_evaluator(options.isa), options.device,
                                               options.weights, limits.has_matrix_units() && choices.use_matrix_units});
  if (gpu && choices.choose_layouts) pipeline.add(passes::make_pass("absorb-transposes", {}));
  pipeline.run(graph_, [&](const auto& pass, const auto&, const ir::Graph& graph) { dump.graph(pass.name(), graph); });
  plan_ = schedule::schedule(graph_, program.donated,
                             {.isa = options.isa,
                              .threads = options.threads,
                              .fuse = gpu ? choices.fuse_ops : fuses(options),
                              .gpu = gpu,
                              .fusion = options.fusion,
                              .shared_bytes = limits.shared_bytes});
  for (const kernel::StorageId id : plan_.results) plan_.storages[id].written = true;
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
    tasks_ = make_tasks(plan_, plan_.steps, options_);
  } else {
    const gpu::Target target(options_.device, gpu_limits(options_.device));
    gpu_ = std::make_shared<const GpuProgram>(*this,
                                              gpu::make_program(plan_, target, gpu_choices(options_).merge_launches));
  }
  dump.plan(*this);

  bytes_ = ir::total_nodes(graph_) * 500;
  for (kernel::StorageId id = 0; id < length(plan_.storages); ++id) {
    const Storage& storage = plan_.storages[id];
    if (storage.kind != Storage::Kind::Unused && storage.kind != Storage::Kind::Scratch) used_storages_.push_back(id);
    if (storage.kind == Storage::Kind::Constant) bytes_ += storage.bytes;
  }
  may_take_long_ = may_take_long(plan_.steps);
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
    gpu_ ? gpu_->run(arguments, results, host, residence) : Frame(*this, arguments, host).run(results);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory) throw;
    throw blame_largest_array(error, plan_);
  }
}

void Executable::make_native() const {
  for_each_task(tasks_, [](const Task& task) {
    if (task.inlined) return;
    if (task.code) task.code->make_native();
    if (task.loop) task.loop->code->make_native();
  });
}

int64_t Executable::native_bytes() const {
  int64_t total = 0;
  for_each_task(tasks_, [&](const Task& task) {
    total += task.code ? task.code->native_bytes() : task.loop ? task.loop->code->native_bytes() : 0;
  });
  return total;
}

}  // namespace hotforge::runtime
