#include "runtime/executable.h"

#include "runtime/dump.h"
#include "runtime/frame.h"
#include "runtime/gpu_program.h"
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

}  // namespace

passes::Evaluator constant_evaluator(Isa isa) {
  return [isa](ir::Graph graph) {
    const Executable executable({.graph = std::move(graph)},
                                {.tier = Tier::Interpreter, .level = passes::Level::O0, .isa = isa});
    const ir::Graph& optimised = executable.graph();
    std::vector<Allocation> results(optimised.results.size());
    executable.run({}, results);
    std::vector<std::shared_ptr<const ir::Literal>> literals;
    literals.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i)
      literals.push_back(
          std::make_shared<const ir::Literal>(results[i].data(), optimised.type(optimised.results[i]).bytes()));
    return literals;
  };
}

Executable::Executable(ir::Program program, const Options& options) : options_(options) {
  const FloatMode mode(FloatMode::Subnormals::Keep);
  Dump dump(options.dump_dir, program);
  graph_ = std::move(program.graph);
  passes::PassManager pipeline(options.level, {options.isa, constant_evaluator(options.isa), options.device});
  const bool fuse = options.level >= passes::Level::O2;
  if (fuse && options.device != DeviceKind::Cpu) pipeline.add(make_gpu_pass(options.device));
  pipeline.run(graph_, [&](const auto& pass, const auto&, const ir::Graph& graph) { dump.graph(pass.name(), graph); });
  plan_ = schedule::schedule(
      graph_, program.donated,
      {.isa = options.isa, .threads = options.threads, .fuse = fuse, .gpu = options.device != DeviceKind::Cpu});
  for (const kernel::StorageId id : plan_.results) plan_.storages[id].written = true;
  if (options.device == DeviceKind::Cpu) {
    dump.plan(plan_, options.isa);
    tasks_ = make_tasks(plan_, plan_.steps, options);
  } else {
    gpu_ = make_gpu_program(plan_, options, dump);
  }

  bytes_ = ir::total_nodes(graph_) * 500;
  for (kernel::StorageId id = 0; id < length(plan_.storages); ++id) {
    const Storage& storage = plan_.storages[id];
    if (storage.kind != Storage::Kind::Unused && storage.kind != Storage::Kind::Scratch) used_storages_.push_back(id);
    if (storage.kind == Storage::Kind::Constant) bytes_ += storage.bytes;
  }
  kernel::for_each_step(plan_.steps,
                        [&](const kernel::Step& step) { has_loops_ |= step.kind == kernel::Step::Kind::While; });
  if (options.tier == Tier::Native) make_native();
}

Executable::~Executable() = default;

void Executable::run(std::span<const Argument> arguments, std::span<Allocation> results, kernel::HostChannels* host,
                     Residence residence) const {
  try {
    gpu_ ? run_on_gpu(*gpu_, arguments, results, host, residence) : Frame(*this, arguments, host).run(results);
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
