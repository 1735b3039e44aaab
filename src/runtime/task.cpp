#include "runtime/task.h"

#include <unordered_map>

namespace hotforge::runtime {
namespace {

using kernel::Step;

/// Spare pieces let a thread that falls behind be helped.
constexpr int64_t kPiecesPerThread = 8;
constexpr double kLeastPieceCost = 50'000;
/// Roughly a twentieth of a second of one thread, and a few milliseconds.
constexpr double kRoundCost = 1e8;
constexpr double kWatchedCost = 1e7;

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
  for (const std::vector<Task>& block : task.blocks) {
    for (const Task& inner : block)
      saving += inner.inlined ? inner.saving + (inner.loop ? 0 : inlined_saving(inner)) : 5;
  }
  return saving;
}

void bind_loop(const kernel::Plan& plan, Task& task, const Options& options) {
  kernel::LoopBinding binding;
  task.loop = std::make_unique<CompiledLoop>(
      LoopCode::get(*task.step, kernel::extract_loop(plan, *task.step, binding), options));
  task.loop->storages = std::move(binding.storages);
  std::unordered_map<const Step*, const Task*> tasks;
  for (const std::vector<Task>& block : task.blocks)
    for_each_task(block, [&](const Task& inner) { tasks[inner.step] = &inner; });
  for (const Step* step : binding.calls) task.loop->calls.push_back(tasks.at(step));
}

}  // namespace

std::vector<Task> make_tasks(const kernel::Plan& plan, const kernel::Steps& steps, const Options& options,
                             bool in_compiled_loop) {
  std::vector<Task> tasks(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    Task& task = tasks[i];
    task.step = &step;
    task.inlined = in_compiled_loop && kernel::is_inlined(step);
    task.saving = step.kernel ? interpreter_time(*step.kernel) : 10;
    if (step.kernel) task.code = KernelCode::get(step, options);
    cut_into_pieces(task, options.threads);
    cut_into_rounds(task, options.threads);
    // An inlined loop has a function of its own too, since the outer one can take over only between its iterations.
    const bool compiled_loop =
        step.kind == Step::Kind::While && options.tier != Tier::Interpreter && kernel::can_compile_loop(step);
    for (const kernel::Steps& block : step.blocks)
      task.blocks.push_back(make_tasks(plan, block, options, task.inlined || compiled_loop));
    if (!compiled_loop) continue;
    task.saving = inlined_saving(task);
    bind_loop(plan, task, options);
  }
  return tasks;
}

bool may_take_long(const kernel::Steps& steps) {
  double cost = 0;
  kernel::for_each_step(steps, [&](const Step& step) {
    const bool unknown = step.kind == Step::Kind::While || step.op == ir::Op::CustomCall;
    cost += unknown ? kWatchedCost : step.cost;
  });
  return cost >= kWatchedCost;
}

}  // namespace hotforge::runtime
