#include "exec/frame.h"

#include <cstring>
#include <utility>

#include "support/clock.h"
#include "support/interruption.h"
#include "support/thread_pool.h"

namespace hotforge::exec {
namespace {

using kernel::Access;
using kernel::Step;
using kernel::Storage;

/// About what it takes to wake a worker.
constexpr int64_t kBriefNanoseconds = 50'000;

std::byte* tile_memory(int64_t bytes) {
  thread_local Scratch memory;
  return memory.get<std::byte>(bytes);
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

Workspace::Workspace(const Program& program) {
  const auto raise = [](int64_t& most, int64_t bytes) { most = std::max(most, round_up(bytes, kAlignment)); };
  for_each_task(program.body(), [&](const Task& task) {
    raise(pointer_bytes, length(task.step->accesses) * static_cast<int64_t>(sizeof(void*)));
    raise(tile_bytes, task.step->scratch_bytes);
    if (task.routine) raise(routine_bytes, task.routine->workspace_bytes());
  });
}

Frame::Frame(const Program& program, void** table, const CallOptions& options)
    : program_(program),
      table_(table),
      options_(options),
      context_{options.threads, options.host},
      interrupted_(options.interrupt_flag != nullptr ? *options.interrupt_flag : stopped_) {
  if (const Workspace* sizes = options.workspace)
    context_.workspace = options.workspace_memory + sizes->pointer_bytes + sizes->tile_bytes;
}

void Frame::run() {
  const FloatMode mode(FloatMode::Subnormals::Flush);
  const auto check = [this] { check_interrupt(); };
  const FunctionRef<void()> in_routines(check);
  context_.check_interrupt = &in_routines;
  run(program_.body());
}

void Frame::run(const Block& block) {
  int64_t next = 0;
  for (size_t number = 0; number < block.sections.size() && context_.threads > 1; ++number) {
    const std::vector<int32_t>& bounds = block.sections[number].bounds;
    run(block, std::exchange(next, bounds.back()), bounds.front());
    run_section(block, number);
  }
  run(block, next, length(block.tasks));
}

void Frame::run(const Block& block, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) run(block.tasks[i]);
}

void Frame::run_section(const Block& block, size_t number) {
  const kernel::Section& section = block.sections[number];
  std::atomic<bool>& was_brief = block.was_brief[number];
  const auto run_strand = [&](int64_t strand) {
    try {
      run(block, section.bounds[strand], section.bounds[strand + 1]);
    } catch (const Interrupted&) {
      // If another strand has failed, its error is the one that counts.
      if (stopped_.exchange(1) == 0) throw;
    } catch (...) {
      stopped_ = 1;
      throw;
    }
  };
  const auto while_idle = [&] {
    if (stopped_ == 0) check_interrupt();
  };
  const int64_t began = now();
  if (was_brief.load(std::memory_order_relaxed)) {
    run(block, section.bounds.front(), section.bounds.back());
  } else {
    parallel_graph(context_.threads, section.later, run_strand, while_idle);
  }
  if (stopped_ != 0) throw Interrupted();
  was_brief.store(now() - began < kBriefNanoseconds, std::memory_order_relaxed);
}

void Frame::check_interrupt() {
  if ((interrupted_.load(std::memory_order_relaxed) | stopped_.load(std::memory_order_relaxed)) != 0) [[unlikely]]
    handle_interrupt();
}

/// Only the calling thread can ask the host program whether to go on.
void Frame::handle_interrupt() {
  if (stopped_ != 0) throw Interrupted();
  if (std::this_thread::get_id() != caller_) return;
  try {
    options_.interrupt_handler();
  } catch (const Interrupted&) {
    stopped_ = 1;
    throw;
  }
}

void Frame::run(const Task& task) {
  check_interrupt();
  if (options_.watcher == nullptr) [[likely]]
    return perform(task);
  const int64_t began = now();
  perform(task);
  options_.watcher->ran(task, began, false);
}

void Frame::perform(const Task& task) {
  const Step& step = *task.step;
  switch (step.kind) {
    case Step::Kind::Kernel: return run_leaf(task);
    case Step::Kind::Routine: try { return run_leaf(task);
      } catch (const Interrupted&) {
        throw;
      } catch (const Error& error) {
        throw error.at(step.location, kernel::name_of(*step.work));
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
  if (task.code && task.code->entry() == nullptr && options_.urgency != Urgency::Never)
    task.code->warm(task.saving, task.inlined ? Urgency::Inlined : options_.urgency);
}

void Frame::run_range(const Task& task, void* const* buffers, int64_t begin, int64_t end) const {
  if (!task.code) return task.routine->run(buffers, begin, end, context_);
  if (void* native = task.code->entry()) return reinterpret_cast<kernel::KernelFunction>(native)(buffers, begin, end);
  task.code->run(buffers, begin, end);
}

/// For the addresses of the step's buffers.
void** Frame::room_for(const Step& step, Pointers& own) const {
  if (options_.workspace != nullptr) return reinterpret_cast<void**>(options_.workspace_memory);
  own.resize(step.accesses.size(), boost::container::default_init);
  return own.data();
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
  Pointers own;
  void** buffers = room_for(step, own);
  for (void** next = buffers; const Access& access : step.accesses) *next++ = address(access);
  if (task.pieces == 1) return run_range(task, buffers, 0, step.extent);
  run_pieces(task, [&](int64_t begin, int64_t end) { run_range(task, buffers, begin, end); });
}

void Frame::run_group(const Task& group) {
  for (const Task& member : group.blocks[0].tasks) warm(member);
  run_pieces(group, [&](int64_t begin, int64_t end) { run_tiles(group, begin, end); });
}

void Frame::run_tiles(const Task& group, int64_t begin, int64_t end) const {
  const Step& step = *group.step;
  const auto scratch = reinterpret_cast<uintptr_t>(options_.workspace != nullptr
                                                       ? options_.workspace_memory + options_.workspace->pointer_bytes
                                                       : tile_memory(step.scratch_bytes));
  Pointers own;
  for (int64_t first = begin; first < end; first += step.grain) {
    for (const Task& member : group.blocks[0].tasks) {
      void** buffers = room_for(*member.step, own);
      for (void** next = buffers; const Access& access : member.step->accesses) {
        // A step indexes the whole array, so it gets the address at which this tile would put element 0.
        const Storage& storage = program_.plan().storages[access.storage];
        const bool tiled = storage.kind == Storage::Kind::Scratch;
        *next++ = tiled ? std::bit_cast<void*>(scratch + storage.offset - first * (storage.bytes / step.extent))
                        : address(access);
      }
      const int64_t scale = member.step->extent / step.extent;
      const int64_t started = options_.watcher != nullptr ? now() : 0;
      run_range(member, buffers, first * scale, std::min(first + step.grain, end) * scale);
      if (options_.watcher != nullptr) [[unlikely]]
        options_.watcher->ran(member, started, true);
    }
  }
}

void Frame::run_loop(const Task& task) {
  using Home = std::pair<const Step*, void*>;
  const kernel::Steps& body = task.step->blocks[1];
  const auto ending = std::find_if(body.rbegin(), body.rend(), [](const Step& step) {
    return step.kind != Step::Kind::Swap && step.kind != Step::Kind::Copy;
  });
  const auto swaps = static_cast<size_t>(std::ranges::count(body.rbegin(), ending, Step::Kind::Swap, &Step::kind));
  // On the stack, for the calls that may allocate nothing. Only large carries are swapped, so they are few.
  const std::span homes(static_cast<Home*>(__builtin_alloca(swaps * sizeof(Home))), swaps);
  Home* next = homes.data();
  for (auto last = body.rbegin(); last != ending; ++last) {
    if (last->kind == Step::Kind::Swap) *next++ = {&*last, table_[last->accesses[0].storage]};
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
  const bool may_tier_up = task.loop && options_.urgency != Urgency::Never;
  for (;;) {
    if (task.loop && task.loop->code->entry() != nullptr) return run_native(*task.loop);
    run(task.blocks[0]);
    if (*static_cast<const uint8_t*>(address(task.step->accesses[0])) == 0) return;
    run(task.blocks[1]);
    if (may_tier_up) task.loop->code->warm(task.saving, options_.urgency);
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
      number == kernel::kHandleInterrupt ? call->frame->handle_interrupt()
                                         : call->frame->run(*call->loop->calls[number]);
      return true;
    } catch (...) {
      call->error = std::current_exception();
      return false;
    }
  };
  const std::atomic<int32_t>* flag = std::this_thread::get_id() == caller_ ? &interrupted_ : &stopped_;
  NativeCall call{{table_, loop.storages.data(), run_step, flag}, this, &loop, nullptr};
  if (!reinterpret_cast<kernel::LoopFunction>(loop.code->entry())(&call)) std::rethrow_exception(call.error);
}

}  // namespace hotforge::exec
