// Removes copies by merging their two storages, if those are never live together. In a loop that does `x = x + 1`, the
// body computes into a temporary and copies that to the carry. The kernel reads each element of the carry just before
// it writes the same element of the temporary, so the two can be one, and the copy goes.

#include "schedule/coalesce.h"

#include <map>
#include <unordered_map>

namespace hotforge::schedule {
namespace {

using kernel::Access;
using kernel::Instruction;
using kernel::Kind;
using kernel::Step;
using kernel::StorageId;

/// Whether a kernel loads each element of one buffer only just before it stores that element of another.
bool reads_where_it_writes(const kernel::Kernel& kernel, int32_t read, int32_t written) {
  if (kernel.loops.size() == 1) return true;
  SmallVector<const Instruction*, 4> stores;
  for (const Instruction& in : kernel.instructions) {
    if (in.buffer == written) stores.push_back(&in);
  }
  return std::ranges::all_of(kernel.instructions, [&](const Instruction& load) {
    return load.buffer != read || std::ranges::any_of(stores, [&](const Instruction* store) {
             return store->kind == Kind::Store && store->scope == load.scope && store->address == load.address &&
                    store->args[0] == load.args[0] && ir::byte_size(store->type) == ir::byte_size(load.type);
           });
  });
}

class Coalescer {
 public:
  Coalescer(kernel::Steps& steps, Storages& storages, const Boundary& boundary)
      : steps_(steps), storages_(storages), boundary_(boundary) {}

  void run() {
    find_lifetimes();
    for (const Step& step : steps_) {
      if (is_whole_copy(step)) try_merge(step.accesses[0].storage, step.accesses[1].storage);
    }
    if (boundary_.reuse_incoming) reuse_incoming();
    std::erase_if(steps_, [&](const Step& step) {
      return is_whole_copy(step) && find(step.accesses[0]) == find(step.accesses[1]);
    });
  }

 private:
  /// Positions of steps, both included.
  struct Interval {
    int64_t begin;
    int64_t end;
  };
  using Lifetime = SmallVector<Interval, 2>;

  StorageId find(const Access& access) { return storages_.find(access.storage); }

  bool is_whole_copy(const Step& step) {
    return step.kind == Step::Kind::Copy && std::ranges::all_of(step.accesses, [&](const Access& access) {
             return access.bytes == storages_[access.storage].bytes;
           });
  }

  bool is_own(StorageId id) {
    return id >= boundary_.first_own && storages_[id].kind == kernel::Storage::Kind::Temporary;
  }

  void find_lifetimes() {
    for (const StorageId id : boundary_.incoming) lifetimes_[id] = {{-1, -1}};
    for (const StorageId id : boundary_.outgoing) lifetimes_.try_emplace(id);
    for (int64_t position = 0; position < length(steps_); ++position) {
      for (const Access& access : steps_[position].accesses) {
        if (!is_own(access.storage) && !lifetimes_.contains(access.storage)) continue;
        Lifetime& lifetime = lifetimes_[access.storage];
        // Only the final copy writes a storage from outside, and that starts a new value.
        if (lifetime.empty() || (access.writes && !is_own(access.storage))) lifetime.push_back({position, position});
        lifetime.back().end = position;
      }
    }
    for (const StorageId id : boundary_.outgoing) {
      if (Lifetime& lifetime = lifetimes_[id]; !lifetime.empty()) lifetime.back().end = length(steps_);
    }
  }

  /// Whether one step may end the life of one storage and start the other's in the same memory.
  bool can_hand_over(int64_t position, StorageId a, StorageId b) {
    if (position < 0 || position >= length(steps_)) return false;
    const Step& step = steps_[position];
    if (step.kind != Step::Kind::Kernel) return is_whole_copy(step);
    for (int32_t w = 0; w < length(step.accesses); ++w) {
      const Access& written = step.accesses[w];
      if (!written.writes || (find(written) != a && find(written) != b)) continue;
      for (int32_t r = 0; r < length(step.accesses); ++r) {
        const Access& read = step.accesses[r];
        if (find(read) != (find(written) == a ? b : a)) continue;
        if (read.writes || written.reads || read.offset != written.offset || !reads_where_it_writes(*step.kernel, r, w))
          return false;
      }
    }
    return true;
  }

  bool try_merge(StorageId a, StorageId b) {
    a = storages_.find(a);
    b = storages_.find(b);
    if (!is_own(a)) std::swap(a, b);
    if (a == b || !is_own(a) || !lifetimes_.contains(b)) return false;
    Lifetime both = lifetimes_[a];
    for (const Interval& x : both) {
      for (const Interval& y : lifetimes_[b]) {
        if (x.end < y.begin || y.end < x.begin) continue;
        if (!(x.end == y.begin && can_hand_over(x.end, a, b)) && !(y.end == x.begin && can_hand_over(y.end, a, b)))
          return false;
      }
    }
    append(both, lifetimes_[b]);
    std::ranges::sort(both, {}, &Interval::begin);
    Lifetime& merged = lifetimes_[b] = {};
    for (const Interval& interval : both) {
      if (merged.empty() || merged.back().end < interval.begin) merged.push_back(interval);
      merged.back().end = std::max(merged.back().end, interval.end);
    }
    storages_.merge(a, b);
    return true;
  }

  void reuse_incoming() {
    constexpr int kTries = 4;
    std::multimap<int64_t, StorageId> free;
    for (const StorageId id : boundary_.incoming) {
      if (lifetimes_[id].back().end < length(steps_)) free.emplace(storages_[id].bytes, id);
    }
    for (const StorageId id : boundary_.outgoing) {
      auto candidate = free.lower_bound(storages_[id].bytes);
      for (int tries = 0; tries < kTries && candidate != free.end() && candidate->first == storages_[id].bytes;
           ++tries, ++candidate) {
        if (!try_merge(id, candidate->second)) continue;
        free.erase(candidate);
        break;
      }
    }
  }

  kernel::Steps& steps_;
  Storages& storages_;
  const Boundary& boundary_;
  std::unordered_map<StorageId, Lifetime> lifetimes_;
};

}  // namespace

StorageId Storages::add(kernel::Storage storage) {
  parents_.push_back(size());
  storages_.push_back(std::move(storage));
  return parents_.back();
}

StorageId Storages::find(StorageId id) {
  while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
  return id;
}

void Storages::merge(StorageId from, StorageId into) { parents_[from] = into; }

void coalesce(kernel::Steps& steps, Storages& storages, const Boundary& boundary) {
  Coalescer(steps, storages, boundary).run();
}

}  // namespace hotforge::schedule
