#pragma once

#include "runtime/code.h"

namespace hotforge::runtime {

struct Task;

/// A loop's native form, and the tasks that it calls out for.
struct CompiledLoop {
  std::shared_ptr<LoopCode> code;
  std::vector<kernel::StorageId> storages;
  std::vector<const Task*> calls;
};

struct Task {
  const kernel::Step* step = nullptr;
  std::shared_ptr<KernelCode> code;
  std::vector<std::vector<Task>> blocks;
  /// Into how many pieces threads cut its range, and the length of one.
  int64_t pieces = 1;
  int64_t piece = 1;
  /// How many pieces run between two looks for Ctrl-C.
  int64_t round = 1;
  /// Interpreter time that the step, or one iteration of it, would save by being native.
  double saving = 0;
  /// It is part of an enclosing loop's function, and is not compiled on its own.
  bool inlined = false;
  std::unique_ptr<CompiledLoop> loop;
};

/// `in_compiled_loop` says that the steps are directly inside a loop that will become one function.
std::vector<Task> make_tasks(const kernel::Plan& plan, const kernel::Steps& steps, const Options& options,
                             bool in_compiled_loop = false);

/// Whether a call may last long enough to be worth watching for Ctrl-C, which takes a few system calls.
bool may_take_long(const kernel::Steps& steps);

template <class Visit>
void for_each_task(const std::vector<Task>& tasks, const Visit& visit) {
  for (const Task& task : tasks) {
    visit(task);
    for (const std::vector<Task>& block : task.blocks) for_each_task(block, visit);
  }
}

}  // namespace hotforge::runtime
