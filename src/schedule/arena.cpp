#include "schedule/arena.h"

#include <map>
#include <set>

namespace hotforge::schedule {
namespace {

using kernel::Step;
using kernel::Storage;
using kernel::StorageId;

/// Best fit, joining free neighbours.
class FreeList {
 public:
  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset, size);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    int64_t offset = top_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == top_) {
      offset = by_offset_.rbegin()->first;
      remove(offset, top_ - offset);
    }
    top_ = offset + bytes;
    if (top_ > 64 * ir::kMaxElements)
      throw Error(ErrorKind::OutOfMemory, "the program's temporary arrays are too large for any memory");
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      const int64_t size = after->second;
      remove(offset + bytes, size);
      bytes += size;
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (const auto [start, size] = *--before; start + size == offset) {
        remove(start, size);
        offset = start;
        bytes += size;
      }
    }
    insert(offset, bytes);
  }

  int64_t top() const { return top_; }

 private:
  void insert(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  void remove(int64_t offset, int64_t bytes) {
    by_offset_.erase(offset);
    by_size_.erase({bytes, offset});
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

class Lifetimes {
 public:
  explicit Lifetimes(const kernel::Plan& plan) : first(plan.storages.size(), -1), last(plan.storages.size(), -1) {
    visit(plan.steps, true);
  }

  std::vector<int64_t> first;
  std::vector<int64_t> last;
  int64_t now = 0;

 private:
  void touch(StorageId id, int64_t time) {
    first[id] = first[id] < 0 ? time : std::min(first[id], time);
    last[id] = std::max(last[id], time);
  }

  /// Control flow lists all that it uses from outside, and that lives from its start to its end. So does the other
  /// half of a swapped pair. The steps of a group run interleaved, so they count as one moment.
  void visit(const kernel::Steps& steps, bool advance) {
    for (const Step& step : steps) {
      now += static_cast<int>(advance);
      const int64_t start = now;
      for (const kernel::Steps& block : step.blocks) visit(block, step.kind != Step::Kind::Group);
      const auto span = [&](const Step& user) {
        for (const kernel::Access& access : user.accesses) {
          touch(access.storage, start);
          touch(access.storage, now);
        }
      };
      span(step);
      if (step.kind != Step::Kind::While) continue;
      for (const Step& inner : step.blocks[1]) {
        if (inner.kind == Step::Kind::Swap) span(inner);
      }
    }
  }
};

}  // namespace

void assign_offsets(kernel::Plan& plan) {
  const Lifetimes lifetimes(plan);
  struct Event {
    int64_t time;
    bool ends;
    int64_t negated_bytes;
    StorageId storage;
    auto operator<=>(const Event&) const = default;
  };
  std::vector<Event> events;
  for (StorageId id = 0; id < length(plan.storages); ++id) {
    Storage& storage = plan.storages[id];
    if (storage.kind != Storage::Kind::Temporary) continue;
    if (lifetimes.first[id] < 0) {
      storage.kind = Storage::Kind::Unused;
    } else if (const int64_t bytes = round_up(storage.bytes, kAlignment); bytes > 0) {
      events.push_back({lifetimes.first[id], false, -bytes, id});
      events.push_back({lifetimes.last[id], true, -bytes, id});
    }
  }
  std::ranges::sort(events);
  FreeList free;
  for (const Event& event : events) {
    Storage& storage = plan.storages[event.storage];
    if (event.ends) {
      free.give_back(storage.offset, -event.negated_bytes);
    } else {
      storage.offset = free.take(-event.negated_bytes);
    }
  }
  plan.arena_bytes = free.top();
}

}  // namespace hotforge::schedule
