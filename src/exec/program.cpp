#include "exec/program.h"

#include <unordered_map>

namespace hotforge::exec {
namespace {

using kernel::Step;
using kernel::Storage;

/// Spare pieces let a thread that falls behind be helped.
constexpr int64_t kPiecesPerThread = 8;
constexpr double kLeastPieceCost = 50'000;
/// Roughly a twentieth of a second of one thread.
constexpr double kRoundCost = 1e8;

void cut_into_pieces(Task& task, int threads) {
  const Step& step = *task.step;
  task.piece = step.extent;
  if (threads > 1 && step.cost >= kernel::kParallelCost) {
    const auto useful_threads = static_cast<int64_t>(std::min<double>(threads, 2 * step.cost / kernel::kParallelCost));
    const auto each =
        static_cast<int64_t>(std::clamp<double>(step.cost / kLeastPieceCost / threads, 1, kPiecesPerThread));
    const int64_t grains = ceil_div(step.extent, step.grain);
    task.piece = step.grain * ceil_div(grains, useful_threads * std::clamp<int64_t>(grains / useful_threads, 1, each));
    // A few coarse grains are shared evenly instead, at the price of a ragged edge.
    if (step.kind == Step::Kind::Routine && grains < 4 * useful_threads)
      task.piece = ceil_div(step.extent, std::min(grains, useful_threads));
  }
  task.round = task.pieces = ceil_div(step.extent, task.piece);
}

/// A very long step takes several rounds, each of which keeps all threads busy.
void cut_into_rounds(Task& task, int threads) {
  const Step& step = *task.step;
  const int64_t grains = ceil_div(step.extent, step.grain);
  const auto rounds = static_cast<int64_t>(std::min(step.cost / kRoundCost, static_cast<double>(grains)) / threads);
  if (rounds < 2) return;
  task.round = threads == 1 ? 1 : threads * std::min(kPiecesPerThread, grains / rounds / threads);
  task.piece = step.grain * ceil_div(grains, rounds * task.round);
  task.pieces = ceil_div(step.extent, task.piece);
}

double inlined_saving(const Task& task) {
  double saving = 0;
  for (const Block& block : task.blocks) {
    for (const Task& inner : block.tasks)
      saving += inner.inlined ? inner.saving + (inner.loop ? 0 : inlined_saving(inner)) : 5;
  }
  return saving;
}

/// What the interpreter is expected to take for a whole kernel, in nanoseconds.
double interpreter_time(const kernel::Kernel& kernel) { return 20 + 4 * kernel.dispatches + 0.3 * kernel.cost; }

class Binder {
 public:
  Binder(const kernel::Plan& plan, int threads, Linker& linker) : plan_(plan), threads_(threads), linker_(linker) {}

  /// `in_compiled_loop` says that the steps are directly inside a loop that will become one function.
  Block bind(const kernel::Steps& steps, bool in_loop, bool in_compiled_loop, bool in_group) const {
    Block block{std::vector<Task>(steps.size())};
    for (size_t i = 0; i < steps.size(); ++i) bind(steps[i], in_loop, in_compiled_loop, block.tasks[i]);
    if (in_compiled_loop || in_group) return block;
    block.sections = kernel::SectionFinder(plan_, threads_, kernel::SectionFinder::Memory::Placed).find(steps, in_loop);
    block.was_brief = std::vector<std::atomic<bool>>(block.sections.size());
    return block;
  }

 private:
  void bind(const Step& step, bool in_loop, bool in_compiled_loop, Task& task) const {
    task.step = &step;
    task.inlined = in_compiled_loop && kernel::is_inlined(step);
    task.saving = step.kernel ? interpreter_time(*step.kernel) : 10;
    if (step.kernel) task.code = linker_.kernel_code(step);
    if (step.work) task.routine = linker_.routine(step);
    cut_into_pieces(task, threads_);
    cut_into_rounds(task, threads_);
    // An inlined loop has a function of its own too, since the outer one can take over only between its iterations.
    const bool is_loop = step.kind == Step::Kind::While;
    const bool compiled_loop = is_loop && linker_.has_loop_code() && kernel::can_compile_loop(step);
    for (const kernel::Steps& block : step.blocks)
      task.blocks.push_back(
          bind(block, in_loop || is_loop, task.inlined || compiled_loop, step.kind == Step::Kind::Group));
    if (!compiled_loop) return;
    task.saving = inlined_saving(task);
    bind_loop(task);
  }

  void bind_loop(Task& task) const {
    kernel::LoopBinding binding;
    task.loop =
        std::make_unique<CompiledLoop>(linker_.loop_code(*task.step, kernel::extract_loop(plan_, *task.step, binding)));
    task.loop->storages = std::move(binding.storages);
    std::unordered_map<const Step*, const Task*> tasks;
    for (const Block& block : task.blocks) for_each_task(block, [&](const Task& inner) { tasks[inner.step] = &inner; });
    for (const Step* step : binding.calls) task.loop->calls.push_back(tasks.at(step));
  }

  const kernel::Plan& plan_;
  int threads_;
  Linker& linker_;
};

}  // namespace

Program::Program(const kernel::Plan& plan, int threads, Linker& linker)
    : plan_(plan),
      body_(Binder(plan, threads, linker).bind(plan.steps, false, false, false)),
      table_bytes_(round_up(length(plan.storages) * static_cast<int64_t>(sizeof(void*)), kAlignment)) {
  for (kernel::StorageId id = 0; id < length(plan.storages); ++id) {
    const Storage::Kind kind = plan.storages[id].kind;
    if (kind == Storage::Kind::Temporary || kind == Storage::Kind::Constant) internal_.push_back(id);
    if (kind == Storage::Kind::Parameter || kind == Storage::Kind::Output) external_.push_back(id);
  }
}

void** Program::start_table(std::byte* memory) const {
  auto** table = reinterpret_cast<void**>(memory);
  for (const kernel::StorageId id : internal_) {
    const Storage& storage = plan_.storages[id];
    table[id] = storage.kind == Storage::Kind::Constant ? const_cast<std::byte*>(storage.literal->data())
                                                        : memory + table_bytes_ + storage.offset;
  }
  return table;
}

}  // namespace hotforge::exec
