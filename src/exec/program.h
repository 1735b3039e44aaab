#pragma once

#include "exec/code.h"
#include "kernel/sections.h"

namespace hotforge::exec {

struct Task;

struct Block {
  std::vector<Task> tasks;
  std::vector<kernel::Section> sections;
  /// For each section, whether it was over too soon last time to be worth a second thread.
  mutable std::vector<std::atomic<bool>> was_brief;
};

/// A loop's native form, and the tasks that it calls out for.
struct CompiledLoop {
  std::shared_ptr<Code> code;
  std::vector<kernel::StorageId> storages;
  std::vector<const Task*> calls;
};

/// A step of a plan, with its code and its cut into pieces.
struct Task {
  const kernel::Step* step = nullptr;
  std::shared_ptr<Code> code;
  std::unique_ptr<kernel::Routine> routine;
  std::vector<Block> blocks;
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

  /// Of its kernel or its loop. Null for any other step.
  Code* any_code() const { return loop ? loop->code.get() : code.get(); }
};

/// A plan that is bound to its code and to a number of threads. Any number of threads may run it at once.
class Program {
 public:
  /// The plan has to outlive this.
  Program(const kernel::Plan& plan, int threads, Linker& linker);

  const kernel::Plan& plan() const { return plan_; }
  const Block& body() const { return body_; }

  /// A call's memory is a table with the address of each storage, and then the arena.
  int64_t call_bytes() const { return table_bytes_ + plan_.arena_bytes; }
  /// Returns the table, in which the caller has to enter the `external` storages: the parameters and outputs.
  void** start_table(std::byte* memory) const;
  const std::vector<kernel::StorageId>& external() const { return external_; }

 private:
  const kernel::Plan& plan_;
  Block body_;
  int64_t table_bytes_;
  std::vector<kernel::StorageId> internal_;
  std::vector<kernel::StorageId> external_;
};

template <class Visit>
void for_each_task(const Block& block, const Visit& visit) {
  for (const Task& task : block.tasks) {
    visit(task);
    for (const Block& inner : task.blocks) for_each_task(inner, visit);
  }
}

}  // namespace hotforge::exec
