#include "runtime/frame.h"

#include <cstring>
#include <utility>

#include "support/interruption.h"
#include "support/thread_pool.h"

namespace hotforge::runtime {
namespace {

using kernel::Access;
using kernel::Step;
using kernel::Storage;
using kernel::StorageId;

using Buffers = SmallVector<void*, 24>;

int64_t table_bytes(const kernel::Plan& plan) {
  return round_up(length(plan.storages) * static_cast<int64_t>(sizeof(void*)), kAlignment);
}

}  // namespace

void copy_bytes(void* to, const void* from, int64_t bytes, int threads) {
  constexpr int64_t kPiece = 128 << 10;
  if (bytes < 2 * kPiece) {
    if (bytes > 0) std::memcpy(to, from, bytes);
    return;
  }
  parallel_for(threads, ceil_div(bytes, kPiece), [&](int64_t piece) {
    std::memcpy(static_cast<std::byte*>(to) + piece * kPiece, static_cast<const std::byte*>(from) + piece * kPiece,
                std::min(kPiece, bytes - piece * kPiece));
  });
}

Frame::Frame(const Executable& executable, std::span<const Argument> arguments, kernel::HostChannels* host)
    : executable_(executable),
      plan_(executable.plan_),
      context_{executable.options_.threads, host},
      urgency_(executable.has_run_.load(std::memory_order_relaxed) ? Urgency::Repeated : Urgency::FirstCall),
      interrupts_(executable.may_take_long_),
      memory_(table_bytes(plan_) + plan_.arena_bytes),
      table_(memory_.as<void*>()),
      arguments_(arguments) {
  std::byte* arena = memory_.data() + table_bytes(plan_);
  for (const StorageId id : executable.used_storages_) {
    const Storage& storage = plan_.storages[id];
    if (storage.kind == Storage::Kind::Temporary) {
      table_[id] = arena + storage.offset;
    } else if (storage.kind == Storage::Kind::Constant) {
      table_[id] = const_cast<std::byte*>(storage.literal->data());
    } else if (storage.kind == Storage::Kind::Parameter &&
               (!storage.written || arguments[storage.index].donor != nullptr)) {
      table_[id] = const_cast<void*>(arguments[storage.index].data);
    } else {
      table_[id] = owned_.emplace_back(id, Allocation(storage.bytes)).second.data();
      if (storage.kind == Storage::Kind::Parameter)
        copy_bytes(table_[id], arguments[storage.index].data, storage.bytes, context_.threads);
    }
  }
}

void Frame::run(std::span<Allocation> results) {
  const FloatMode mode(FloatMode::Subnormals::Flush);
  const auto check = [this] { check_interrupt(); };
  const InterruptionCheck in_routines(check);
  run(executable_.tasks_);
  if (urgency_ == Urgency::FirstCall) executable_.has_run_ = true;
  for (size_t i = 0; i < results.size(); ++i) {
    const StorageId id = plan_.results[i];
    const auto own = std::ranges::lower_bound(owned_, id, {}, [](const auto& entry) { return entry.first; });
    results[i] =
        std::move(own != owned_.end() && own->first == id ? own->second : *arguments_[plan_.storages[id].index].donor);
  }
}

void Frame::run(const std::vector<Task>& tasks) {
  for (const Task& task : tasks) run(task);
}

void Frame::check_interrupt() const {
  if (interrupts_.flag().load(std::memory_order_relaxed) != 0) [[unlikely]]
    InterruptWatch::handle();
}

void Frame::run(const Task& task) {
  check_interrupt();
  if (!observers_) [[likely]]
    return perform(task);
  const int64_t begin = now();
  perform(task);
  report(task, begin, false);
}

void Frame::report(const Task& task, int64_t begin, bool one_tile) const {
  const int64_t end = now();
  const Code* code = task.loop ? static_cast<const Code*>(task.loop->code.get()) : task.code.get();
  const std::string_view tier = code != nullptr      ? (code->entry() != nullptr ? "native" : "interpreter")
                                : task.step->routine ? "library"
                                                     : "runtime";
  observers_.step_ran({executable_, *task.step, tier, {begin, end}, one_tile});
}

void Frame::perform(const Task& task) {
  const Step& step = *task.step;
  switch (step.kind) {
    case Step::Kind::Kernel: return run_leaf(task);
    case Step::Kind::Routine: try { return run_leaf(task);
      } catch (const Interrupted&) {
        throw;
      } catch (const Error& error) {
        throw error.at(step.location, step.routine->name());
      }
    case Step::Kind::Copy:
      return copy_bytes(address(step.accesses[0]), address(step.accesses[1]), step.accesses[0].bytes, context_.threads);
    case Step::Kind::Swap: return std::swap(table_[step.accesses[0].storage], table_[step.accesses[1].storage]);
    case Step::Kind::While: return run_loop(task);
    case Step::Kind::Case:
      return run(task.blocks[std::min<size_t>(*static_cast<const uint32_t*>(address(step.accesses[0])),
                                              task.blocks.size() - 1)]);
    case Step::Kind::Group: return run_group(task);
  }
}

void Frame::warm(const Task& task) const {
  if (task.code && task.code->entry() == nullptr && !task.inlined && executable_.options_.tier == Tier::Auto)
    task.code->warm(task.saving, urgency_);
}

void Frame::run_range(const Task& task, void* const* buffers, int64_t begin, int64_t end) const {
  task.code ? task.code->run(buffers, begin, end) : task.step->routine->run(buffers, begin, end, context_);
}

template <class Body>
void Frame::run_pieces(const Task& task, const Body& body) {
  for (int64_t first = 0; first < task.pieces; first += task.round) {
    check_interrupt();
    parallel_for(context_.threads, std::min(task.round, task.pieces - first), [&](int64_t piece) {
      const int64_t begin = (first + piece) * task.piece;
      body(begin, std::min(task.step->extent, begin + task.piece));
    });
  }
}

void Frame::run_leaf(const Task& task) {
  warm(task);
  const Step& step = *task.step;
  Buffers buffers;
  for (const Access& access : step.accesses) buffers.push_back(address(access));
  if (task.pieces == 1) return run_range(task, buffers.data(), 0, step.extent);
  run_pieces(task, [&](int64_t begin, int64_t end) { run_range(task, buffers.data(), begin, end); });
}

void Frame::run_group(const Task& group) {
  for (const Task& member : group.blocks[0]) warm(member);
  run_pieces(group, [&](int64_t begin, int64_t end) { run_tiles(group, begin, end); });
}

void Frame::run_tiles(const Task& group, int64_t begin, int64_t end) const {
  thread_local Scratch thread_memory;
  const Step& step = *group.step;
  const auto scratch = reinterpret_cast<uintptr_t>(thread_memory.get<std::byte>(step.scratch_bytes));
  Buffers buffers;
  for (int64_t first = begin; first < end; first += step.grain) {
    for (const Task& member : group.blocks[0]) {
      buffers.clear();
      for (const Access& access : member.step->accesses) {
        // A step indexes the whole array, so it gets the address at which this tile would put element 0.
        const Storage& storage = plan_.storages[access.storage];
        const bool tiled = storage.kind == Storage::Kind::Scratch;
        buffers.push_back(tiled ? std::bit_cast<void*>(scratch + storage.offset - first * (storage.bytes / step.extent))
                                : address(access));
      }
      const int64_t scale = member.step->extent / step.extent;
      const int64_t started = observers_ ? now() : 0;
      run_range(member, buffers.data(), first * scale, std::min(first + step.grain, end) * scale);
      if (observers_) [[unlikely]]
        report(member, started, true);
    }
  }
}

void Frame::run_loop(const Task& task) {
  SmallVector<std::pair<const Step*, void*>, 4> homes;
  for (auto last = task.step->blocks[1].rbegin(); last != task.step->blocks[1].rend(); ++last) {
    if (last->kind == Step::Kind::Swap) homes.emplace_back(&*last, table_[last->accesses[0].storage]);
    if (last->kind != Step::Kind::Swap && last->kind != Step::Kind::Copy) break;
  }
  iterate(task);
  for (const auto& [swap, home] : homes) {
    void*& carry = table_[swap->accesses[0].storage];
    if (carry == home) continue;
    copy_bytes(home, carry, swap->accesses[0].bytes, context_.threads);
    std::swap(carry, table_[swap->accesses[1].storage]);
  }
}

void Frame::iterate(const Task& task) {
  const bool may_tier_up = task.loop && executable_.options_.tier == Tier::Auto;
  for (;;) {
    if (task.loop && task.loop->code->entry() != nullptr) return run_native(*task.loop);
    run(task.blocks[0]);
    if (*static_cast<const uint8_t*>(address(task.step->accesses[0])) == 0) return;
    run(task.blocks[1]);
    if (may_tier_up) task.loop->code->warm(task.saving, urgency_);
    check_interrupt();
  }
}

struct Frame::NativeCall : kernel::LoopContext {
  Frame* frame;
  const CompiledLoop* loop;
  std::exception_ptr error;
};

void Frame::run_native(const CompiledLoop& loop) {
  // Native code has no unwind tables, so an exception is carried across it.
  const auto run_step = [](kernel::LoopContext* context, int32_t number) {
    auto* call = static_cast<NativeCall*>(context);
    try {
      number == kernel::kHandleInterrupt ? InterruptWatch::handle() : call->frame->run(*call->loop->calls[number]);
      return true;
    } catch (...) {
      call->error = std::current_exception();
      return false;
    }
  };
  NativeCall call{{table_, loop.storages.data(), run_step, &interrupts_.flag()}, this, &loop, nullptr};
  if (!reinterpret_cast<native::LoopFunction>(loop.code->entry())(&call)) std::rethrow_exception(call.error);
}

}  // namespace hotforge::runtime
