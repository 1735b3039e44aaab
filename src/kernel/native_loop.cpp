#include "kernel/native_loop.h"

#include <unordered_map>

namespace hotforge::kernel {
namespace {

/// Beyond this, a call costs nothing beside the kernel.
constexpr double kInlinedCost = 2500;
constexpr int64_t kInlinedInnerLoopSize = 600;
constexpr int64_t kLargestLoopSize = 30'000;
constexpr int64_t kLargestStackStorage = 1024;
constexpr int64_t kStackBytes = 128 << 10;

int64_t inlined_size(const Step& step) {
  int64_t size = step.kernel ? step.kernel->size : 4;
  for (const Steps& block : step.blocks) {
    for (const Step& inner : block) size += is_inlined(inner) ? inlined_size(inner) : 4;
  }
  return size;
}

class Extractor {
 public:
  Extractor(const Plan& plan, LoopBinding& binding) : plan_(plan), binding_(binding) {}

  NativeLoop run(const Step& loop) {
    result_.loop = copy(loop, true);
    for (size_t i = 1; i < loop.accesses.size(); ++i) {
      if (const auto known = numbers_.find(loop.accesses[i].storage); known != numbers_.end())
        result_.storages[known->second].outlives = true;
    }
    int64_t stack = 0;
    for (NativeLoop::Memory& memory : result_.storages) {
      memory.on_stack =
          memory.on_stack && memory.bytes <= kLargestStackStorage && (stack += memory.bytes) <= kStackBytes;
      hasher_.add(memory.bytes, memory.on_stack, memory.outlives);
    }
    result_.size = inlined_size(loop);
    result_.digest = hasher_.finish();
    return std::move(result_);
  }

 private:
  Access renumber(Access access, bool from_outside) {
    const auto [entry, is_new] = numbers_.try_emplace(access.storage, binding_.storages.size());
    if (is_new) {
      binding_.storages.push_back(access.storage);
      const Storage& storage = plan_.storages[access.storage];
      result_.storages.push_back(
          {.bytes = storage.bytes, .on_stack = true, .outlives = storage.kind == Storage::Kind::Constant});
    }
    access.storage = entry->second;
    result_.storages[access.storage].on_stack &= !from_outside;
    result_.storages[access.storage].written |= access.writes;
    hasher_.add(access.storage, access.offset, access.bytes, access.writes);
    return access;
  }

  Step call_out(const Step& step) {
    Step call{.kind = Step::Kind::Routine, .extent = length(binding_.calls)};
    binding_.calls.push_back(&step);
    const auto note = [&](const Step& user) {
      for (const Access& access : user.accesses) call.accesses.push_back(renumber(access, true));
    };
    note(step);
    if (step.kind == Step::Kind::Group) for_each_step(step.blocks[0], note);
    hasher_.add(call.kind, call.accesses.size());
    return call;
  }

  Step copy(const Step& step, bool inlined) {
    if (!inlined) return call_out(step);
    Step own{.kind = step.kind, .kernel = step.kernel, .extent = step.extent};
    const size_t used = step.blocks.empty() ? step.accesses.size() : 1;
    hasher_.add(step.kind, used, step.blocks.size());
    if (step.kernel) hasher_.add_digest(step.kernel->digest);
    for (size_t i = 0; i < used; ++i) {
      own.accesses.push_back(renumber(step.accesses[i], step.kind == Step::Kind::Swap));
      result_.storages[own.accesses.back().storage].swapped |= step.kind == Step::Kind::Swap;
    }
    for (const Steps& block : step.blocks) {
      hasher_.add(block.size());
      Steps& copied = own.blocks.emplace_back();
      for (const Step& inner : block) copied.push_back(copy(inner, is_inlined(inner)));
    }
    return own;
  }

  const Plan& plan_;
  LoopBinding& binding_;
  NativeLoop result_;
  Hasher hasher_;
  std::unordered_map<StorageId, StorageId> numbers_;
};

/// Counts everything inside, so that it needs no recursion through `is_inlined`.
bool is_small_loop(const Step& loop) {
  int64_t size = 0;
  for (const Steps& block : loop.blocks) {
    for_each_step(block, [&](const Step& step) {
      size += step.kind == Step::Kind::Swap ? kInlinedInnerLoopSize : step.kernel ? step.kernel->size : 4;
    });
  }
  return size < kInlinedInnerLoopSize;
}

}  // namespace

bool can_compile_loop(const Step& loop) { return !loop.has_sections && inlined_size(loop) <= kLargestLoopSize; }

bool is_inlined(const Step& step) {
  switch (step.kind) {
    case Step::Kind::Kernel:
    case Step::Kind::Copy: return step.cost <= kInlinedCost;
    case Step::Kind::Swap:
    case Step::Kind::Case: return true;
    case Step::Kind::While: return !step.has_sections && is_small_loop(step);
    case Step::Kind::Routine:
    case Step::Kind::Group: break;
  }
  return false;
}

NativeLoop extract_loop(const Plan& plan, const Step& loop, LoopBinding& binding) {
  return Extractor(plan, binding).run(loop);
}

}  // namespace hotforge::kernel
