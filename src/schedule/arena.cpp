// Places temporaries in one block of memory. Steps are numbered in order, a storage lives from its first step to its
// last, and it takes the best gap that is free then. In a chain a, b, c, the third reuses the memory of the first. But
// reuse makes its step wait for the earlier users, so among steps that could run side by side memory is passed on only
// to those that wait anyway.

#include "schedule/arena.h"

#include <bitset>
#include <map>
#include <set>

#include "kernel/sections.h"

namespace hotforge::schedule {
namespace {

using kernel::Step;
using kernel::Storage;
using kernel::StorageId;

/// How much an arena may grow so that steps can run side by side: by half, and by this much.
constexpr int64_t kSpareBytes = 8 << 20;
/// It bounds the time of a search.
constexpr size_t kMostHeldBack = 128;

using Strands = std::bitset<kernel::kMostStrands>;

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
  struct Strand {
    int32_t section;
    int32_t number;    ///< In its section.
    Strands finished;  ///< Those that it waits for, and itself.
  };

  Lifetimes(const kernel::Plan& plan, int threads)
      : first(plan.storages.size(), -1),
        last(plan.storages.size(), -1),
        finder_(plan, threads, kernel::SectionFinder::Memory::Unplaced) {
    visit(plan.steps, true, false);
  }

  /// Null outside a section. Sections inside a strand are not told apart.
  const Strand* strand_at(int64_t time) const { return strand_at_[time] < 0 ? nullptr : &strands[strand_at_[time]]; }

  /// The strands of that section that use the storage.
  Strands users_of(StorageId id, int32_t section) const {
    Strands users;
    for (auto [use, end] = uses_.equal_range(id); use != end; ++use) {
      if (strands[use->second].section == section) users.set(strands[use->second].number);
    }
    return users;
  }

  std::vector<int64_t> first;
  std::vector<int64_t> last;
  int64_t now = 0;
  std::vector<Strand> strands;

 private:
  void touch(StorageId id, int64_t time) {
    first[id] = first[id] < 0 ? time : std::min(first[id], time);
    last[id] = std::max(last[id], time);
    if (strand_ >= 0) uses_.emplace(id, strand_);
  }

  /// Returns the strand of each step, or nothing if there are none.
  std::vector<int32_t> add_strands(const kernel::Steps& steps, bool in_loop) {
    std::vector<int32_t> strand_of;
    for (const kernel::Section& section : finder_.find(steps, in_loop)) {
      strand_of.resize(steps.size(), -1);
      const auto start = static_cast<int32_t>(strands.size());
      for (int32_t i = 0; i < length(section.later); ++i) strands.push_back({start, i});
      for (int32_t i = 0; i < length(section.later); ++i) {
        std::fill(strand_of.begin() + section.bounds[i], strand_of.begin() + section.bounds[i + 1], start + i);
        const Strands& finished = strands[start + i].finished.set(i);
        for (const int32_t later : section.later[i]) strands[start + later].finished |= finished;
      }
    }
    return strand_of;
  }

  /// Control flow lists all that it uses from outside, and that lives from its start to its end. So does the other
  /// half of a swapped pair. The steps of a group run interleaved, so they count as one moment.
  void visit(const kernel::Steps& steps, bool advance, bool in_loop) {
    const int32_t outer = strand_;
    const std::vector<int32_t> strand_of = advance && outer < 0 ? add_strands(steps, in_loop) : std::vector<int32_t>();
    for (const Step& step : steps) {
      if (!strand_of.empty()) strand_ = strand_of[&step - steps.data()];
      now += static_cast<int>(advance);
      if (advance) strand_at_.push_back(strand_);
      const int64_t start = now;
      for (const kernel::Steps& block : step.blocks)
        visit(block, step.kind != Step::Kind::Group, in_loop || step.kind == Step::Kind::While);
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
    strand_ = outer;
  }

  kernel::SectionFinder finder_;
  int32_t strand_ = -1;
  std::vector<int32_t> strand_at_{-1};
  std::multimap<StorageId, int32_t> uses_;
};

struct Event {
  int64_t time;
  bool ends;
  int64_t negated_bytes;
  StorageId storage;
  auto operator<=>(const Event&) const = default;
};

/// Inside a section, freed memory is held back for a strand that waits for its users anyway, until the arena has grown
/// to `budget`.
class Placer {
 public:
  Placer(kernel::Plan& plan, const Lifetimes& lifetimes, int64_t budget)
      : plan_(plan), lifetimes_(lifetimes), budget_(budget) {}

  void run(const std::vector<Event>& events) {
    for (const Event& event : events) {
      const Lifetimes::Strand* strand = budget_ > 0 ? lifetimes_.strand_at(event.time) : nullptr;
      const int32_t section = strand != nullptr ? strand->section : -1;
      if (std::exchange(section_, section) != section) release(held_.size());
      int64_t& offset = plan_.storages[event.storage].offset;
      if (!event.ends) {
        offset = take(-event.negated_bytes, strand);
      } else if (strand == nullptr) {
        free_.give_back(offset, -event.negated_bytes);
      } else {
        if (held_.size() == kMostHeldBack) release(1);
        held_.push_back({offset, -event.negated_bytes, lifetimes_.users_of(event.storage, section)});
      }
    }
    plan_.arena_bytes = free_.top();
  }

 private:
  struct Held {
    int64_t offset;
    int64_t bytes;
    Strands users;
  };

  /// The oldest first.
  void release(size_t count) {
    for (; count > 0; --count, held_.pop_front()) {
      if (held_.front().bytes > 0) free_.give_back(held_.front().offset, held_.front().bytes);
    }
  }

  int64_t take(int64_t bytes, const Lifetimes::Strand* strand) {
    Held* best = nullptr;
    for (Held& held : held_) {
      if (held.bytes >= bytes && (best == nullptr || held.bytes <= best->bytes) &&
          (held.users & ~strand->finished).none())
        best = &held;
    }
    if (best != nullptr) {
      best->bytes -= bytes;
      return std::exchange(best->offset, best->offset + bytes);
    }
    if (free_.top() + bytes > budget_) release(held_.size());
    return free_.take(bytes);
  }

  kernel::Plan& plan_;
  const Lifetimes& lifetimes_;
  int64_t budget_;
  FreeList free_;
  std::deque<Held> held_;
  int32_t section_ = -1;
};

}  // namespace

void assign_offsets(kernel::Plan& plan, int threads) {
  const Lifetimes lifetimes(plan, threads);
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
  Placer(plan, lifetimes, 0).run(events);
  if (lifetimes.strands.empty()) return;
  const int64_t budget = plan.arena_bytes + plan.arena_bytes / 2 + kSpareBytes;
  Placer(plan, lifetimes, budget).run(events);
  // What was placed early can leave gaps that nothing later fits.
  if (plan.arena_bytes > budget) Placer(plan, lifetimes, 0).run(events);
}

}  // namespace hotforge::schedule
