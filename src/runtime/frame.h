#pragma once

#include "runtime/executable.h"
#include "runtime/interrupt.h"
#include "runtime/observer.h"
#include "runtime/task.h"

namespace hotforge::runtime {

/// One call of an executable: its memory, and the walk through its tasks.
class Frame {
 public:
  Frame(const Executable& executable, std::span<const Argument> arguments, kernel::HostChannels* host);

  void run(std::span<Allocation> results);

 private:
  struct NativeCall;

  void* address(const kernel::Access& access) const {
    return static_cast<std::byte*>(table_[access.storage]) + access.offset;
  }
  void run(const std::vector<Task>& tasks);
  void run(const Task& task);
  void perform(const Task& task);
  void report(const Task& task, int64_t begin, bool one_tile) const;
  void run_range(const Task& task, void* const* buffers, int64_t begin, int64_t end) const;
  void check_interrupt() const;
  template <class Body>
  void run_pieces(const Task& task, const Body& body);
  void run_leaf(const Task& task);
  void run_group(const Task& group);
  void run_tiles(const Task& group, int64_t begin, int64_t end) const;
  void run_loop(const Task& task);
  void iterate(const Task& task);
  void run_native(const CompiledLoop& loop);
  void warm(const Task& task) const;

  const Executable& executable_;
  const kernel::Plan& plan_;
  kernel::CallContext context_;
  Urgency urgency_;
  InterruptWatch interrupts_;
  Observers observers_;
  Allocation memory_;  ///< The table, and then the arena.
  void** table_;
  std::span<const Argument> arguments_;
  /// Outputs, and copies of arguments that the plan overwrites, by storage.
  SmallVector<std::pair<kernel::StorageId, Allocation>, 8> owned_;
};

}  // namespace hotforge::runtime
