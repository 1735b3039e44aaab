#include "runtime/relinker.h"

#include "ir/builder.h"
#include "runtime/gpu_program.h"
#include "runtime/linker.h"

namespace hotforge::runtime {
namespace {

using exec::Task;
using kernel::Step;
using kernel::Storage;
using kernel::StorageId;

StorageId add_storage(kernel::Plan& plan, Storage storage) {
  plan.storages.push_back(std::move(storage));
  return static_cast<StorageId>(plan.storages.size()) - 1;
}

Step copy_step(StorageId to, int64_t to_offset, StorageId from, int64_t from_offset, int64_t bytes) {
  return {.kind = Step::Kind::Copy,
          .accesses = {{to, to_offset, bytes, false, true}, {from, from_offset, bytes, true, false}}};
}

/// Moves all that `steps` touch into the arena, and drops the rest. Temporaries keep their places, and so do a GPU's
/// small constants among themselves, because its code may count on their distances.
void move_to_arena(kernel::Plan& plan, const kernel::Steps& steps, const gpu::Program* gpu) {
  std::vector<bool> touched(plan.storages.size());
  kernel::for_each_step(steps, [&](const Step& step) {
    for (const kernel::Access& access : step.accesses) touched[access.storage] = true;
  });
  const bool keeps_tiles = gpu != nullptr || steps[0].kind == Step::Kind::Group;
  const int64_t constants = plan.arena_bytes = round_up(plan.arena_bytes, kAlignment);
  plan.arena_bytes += gpu != nullptr ? gpu->constant_bytes : 0;
  for (size_t id = 0; id < touched.size(); ++id) {
    Storage& storage = plan.storages[id];
    if (!touched[id]) storage = {Storage::Kind::Unused};
    if (!touched[id] || storage.kind == Storage::Kind::Temporary) continue;
    if (storage.kind == Storage::Kind::Scratch && keeps_tiles) continue;
    const bool is_small = gpu != nullptr && gpu->constant_offsets[id] >= 0;
    storage = {.bytes = storage.bytes, .offset = is_small ? constants + gpu->constant_offsets[id] : plan.arena_bytes};
    if (!is_small) plan.arena_bytes += round_up(storage.bytes, kAlignment);
  }
}

/// Outputs start as zeros, since a kernel may write only some of their elements. Returns the place of `steps`.
size_t surround_with_copies(kernel::Plan& plan, const kernel::Steps& steps, const std::vector<Port>& inputs,
                            const std::vector<Port>& outputs) {
  plan.steps.clear();
  plan.results.clear();
  for (const auto& [storage, offset, type] : outputs) {
    const std::vector<std::byte> zeros(type.bytes());
    const StorageId source = add_storage(plan, {.kind = Storage::Kind::Constant,
                                                .bytes = type.bytes(),
                                                .literal = std::make_shared<ir::Literal>(zeros.data(), type.bytes())});
    plan.steps.push_back(copy_step(storage, offset, source, 0, type.bytes()));
  }
  for (int32_t index = 0; const auto& [storage, offset, type] : inputs) {
    const StorageId source =
        add_storage(plan, {.kind = Storage::Kind::Parameter, .bytes = type.bytes(), .index = index++});
    plan.steps.push_back(copy_step(storage, offset, source, 0, type.bytes()));
  }
  const size_t first = plan.steps.size();
  append(plan.steps, steps);
  for (const auto& [storage, offset, type] : outputs) {
    plan.results.push_back(add_storage(plan, {.kind = Storage::Kind::Output, .bytes = type.bytes(), .written = true}));
    plan.steps.push_back(copy_step(plan.results.back(), 0, storage, offset, type.bytes()));
  }
  return first;
}

}  // namespace

Relinker::Relinker(const std::shared_ptr<const Executable>& original)
    : copy_(std::make_shared<Executable>(original, original->options().tier)) {
  for (size_t i = 0; i < copy_->plan_.steps.size(); ++i) pair_steps(original->plan().steps[i], copy_->plan_.steps[i]);
  if (original->gpu() == nullptr) return;
  gpu_ = copy_->gpu()->program();
  pair_commands(original->gpu()->commands(), gpu_.commands);
}

Relinker::Relinker(const std::shared_ptr<const Executable>& original, Launchable only, const std::vector<Port>& inputs,
                   const std::vector<Port>& outputs) {
  const std::vector<const Step*> chosen = only.command != nullptr ? only.command->steps : std::vector{only.step};
  size_t first = 0;
  copy_ = std::make_shared<Executable>(original, original->options().tier, [&](ir::Graph& graph, kernel::Plan& plan) {
    std::vector<ir::Type> types;
    for (const Port& input : inputs) types.push_back(input.type);
    graph = ir::Builder(types).finish({});
    kernel::Steps steps;
    for (const Step* step : chosen) steps.push_back(*step);
    move_to_arena(plan, steps, only.command != nullptr ? &original->gpu()->program() : nullptr);
    first = surround_with_copies(plan, steps, inputs, outputs);
  });
  kernel::Steps& steps = copy_->plan_.steps;
  for (size_t i = 0; i < chosen.size(); ++i) pair_steps(*chosen[i], steps[first + i]);
  if (only.command == nullptr) return;

  gpu_.constant_offsets.assign(copy_->plan_.storages.size(), -1);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i == first) gpu_.commands.push_back(*only.command);
    if (i < first || i >= first + chosen.size()) gpu_.commands.push_back({gpu::Command::Kind::Copy, {&steps[i]}});
  }
  gpu::Command& command = *(commands_[only.command] = &gpu_.commands[first]);
  for (const Step*& step : command.steps) step = steps_.at(step);
}

void Relinker::pair_steps(const Step& old, Step& copy) {
  steps_[&old] = &copy;
  for (size_t block = 0; block < old.blocks.size(); ++block) {
    for (size_t i = 0; i < old.blocks[block].size(); ++i) pair_steps(old.blocks[block][i], copy.blocks[block][i]);
  }
}

void Relinker::pair_commands(const gpu::Commands& old, gpu::Commands& copies) {
  for (size_t i = 0; i < old.size(); ++i) {
    commands_[&old[i]] = &copies[i];
    for (size_t block = 0; block < old[i].blocks.size(); ++block)
      pair_commands(old[i].blocks[block], copies[i].blocks[block]);
  }
}

Task& Relinker::task_of(Launchable where) const {
  const Task* found = nullptr;
  exec::for_each_task(copy_->program_->body(),
                      [&](const Task& task) { found = task.step == steps_.at(where.step) ? &task : found; });
  require(!found->inlined, "it is part of its loop's function, so change the loop's code");
  return const_cast<Task&>(*found);
}

void Relinker::set_source(gpu::Command& command, std::string source) const {
  // Programs share kernels by name, so the name has to follow the text.
  const std::string& old_name = command.launch.kernel->name;
  const std::string name = fmt::format("given_{}", Digest::of(source.data(), source.size()).to_string());
  require(source.find(old_name) != source.npos, "the source has to define {}", old_name);
  for (size_t at = 0; (at = source.find(old_name, at)) != source.npos;) source.replace(at, old_name.size(), name);
  command.launch.kernel = std::make_shared<const gpu::Function>(
      gpu::Function{name, std::move(source), {}, command.launch.shared_bytes, true});
}

void Relinker::set_code(Launchable where, const std::string& code) {
  if (where.command != nullptr) {
    require(where.command->launch.kernel != nullptr, "it has no code of its own");
    return set_source(*commands_.at(where.command), code);
  }
  Task& task = task_of(where);
  Step& step = *steps_.at(where.step);
  const Options& options = copy_->options_;
  require(task.code || task.loop, "it has no code of its own");
  if (options.tier == Tier::Interpreter) {
    step.kernel = std::make_shared<const kernel::Kernel>(kernel::parse(code, step.kernel->buffers));
    require(step.kernel->extent == step.extent, "its range has to stay {}", step.extent);
    task.code = std::make_shared<KernelCode>(step, options);
    return;
  }
  const std::string object = native::assemble(code, options.isa);
  if (task.loop) {
    task.loop->code = std::make_shared<LoopCode>(step, static_cast<const LoopCode*>(code_of(task))->loop(), options);
  } else {
    task.code = std::make_shared<KernelCode>(step, options);
  }
  code_of(task)->install(object);
}

void Relinker::set_geometry(Launchable where, Geometry geometry) {
  const auto [blocks, threads, shared_bytes] = geometry;
  require(blocks > 0 && threads > 0 && blocks <= INT32_MAX && shared_bytes >= 0, "a launch has no empty or huge size");
  if (where.command != nullptr) {
    gpu::Command& command = *commands_.at(where.command);
    require(command.launch.kernel != nullptr, "it is not launched");
    const GpuLimits limits = gpu_limits(copy_->options_.device);
    require(threads <= limits.threads && shared_bytes <= limits.shared_bytes,
            "a block of this GPU has at most {} threads and {} shared bytes", limits.threads, limits.shared_bytes);
    command.launch = {command.launch.kernel, blocks, threads, shared_bytes, command.launch.arguments};
    return set_source(command,
                      fmt::format("{}// {} shared bytes\n",
                                  gpu::source_of({&command.launch.kernel, 1}, copy_->options_.device), shared_bytes));
  }
  Task& task = task_of(where);
  const Step& step = *task.step;
  require(step.kernel || step.work || step.kind == Step::Kind::Group, "it is not launched");
  require(ceil_div(step.extent, threads) == blocks, "{} pieces of {} are not its {} iterations", blocks, threads,
          step.extent);
  require(shared_bytes == step.scratch_bytes, "its shared bytes have to stay {}", step.scratch_bytes);
  task.round = task.pieces = blocks;
  task.piece = std::min(threads, step.extent);
}

std::shared_ptr<const Executable> Relinker::finish() {
  if (copy_->gpu() != nullptr) {
    copy_->gpu_ = std::make_shared<const GpuProgram>(*copy_, std::move(gpu_));
    copy_->gpu_->load();
  }
  return std::move(copy_);
}

}  // namespace hotforge::runtime
