#pragma once

#include <thread>

#include "exec/program.h"

namespace hotforge::exec {

/// Told of each step that a call has run, from any thread.
class StepWatcher {
 public:
  virtual ~StepWatcher() = default;
  /// A member of a group is reported for each tile.
  virtual void ran(const Task& task, int64_t began, bool one_tile) const = 0;
};

/// All the memory that steps would otherwise allocate, for a call on one thread.
struct Workspace {
  /// Also has each routine make its tables.
  explicit Workspace(const Program& program);
  int64_t bytes() const { return pointer_bytes + tile_bytes + routine_bytes; }

  int64_t pointer_bytes = 0;
  int64_t tile_bytes = 0;
  int64_t routine_bytes = 0;
};

struct CallOptions {
  int threads = 1;
  kernel::HostChannels* host = nullptr;
  Urgency urgency = Urgency::Never;
  /// When the flag is up, the calling thread calls the handler, which throws Interrupted or lowers it.
  const std::atomic<int32_t>* interrupt_flag = nullptr;
  void (*interrupt_handler)() = nullptr;
  const StepWatcher* watcher = nullptr;
  /// With these, `threads` has to be 1.
  const Workspace* workspace = nullptr;
  std::byte* workspace_memory = nullptr;
};

/// One call of a program: the walk through its tasks.
class Frame {
 public:
  Frame(const Program& program, void** table, const CallOptions& options);

  void run();

 private:
  struct NativeCall;
  using Pointers = SmallVector<void*, 24>;

  void* address(const kernel::Access& access) const {
    return static_cast<std::byte*>(table_[access.storage]) + access.offset;
  }
  void** room_for(const kernel::Step& step, Pointers& own) const;
  void run(const Block& block);
  void run(const Block& block, int64_t begin, int64_t end);
  void run_section(const Block& block, size_t number);
  void run(const Task& task);
  void perform(const Task& task);
  void run_range(const Task& task, void* const* buffers, int64_t begin, int64_t end) const;
  void check_interrupt();
  void handle_interrupt();
  template <class Body>
  void run_pieces(const Task& task, const Body& body);
  void run_leaf(const Task& task);
  void run_group(const Task& group);
  void run_tiles(const Task& group, int64_t begin, int64_t end) const;
  void run_loop(const Task& task);
  void iterate(const Task& task);
  void run_native(const CompiledLoop& loop);
  void warm(const Task& task) const;

  const Program& program_;
  void** table_;
  const CallOptions& options_;
  kernel::CallContext context_;
  /// Tells the other threads of a section that the call has failed.
  std::atomic<int32_t> stopped_{0};
  const std::atomic<int32_t>& interrupted_;
  std::thread::id caller_ = std::this_thread::get_id();
};

/// Copies, on several threads if it is worth it.
void copy_bytes(void* to, const void* from, int64_t bytes, int threads);

}  // namespace hotforge::exec
