// Fuses steps that cannot be one kernel, by running them tile by tile. Each access says into how many parts its step
// can be cut without one part touching another's bytes. In `softmax(x @ w)` every step is cut by rows, so a thread can
// take a few rows through the product, the maximum, the sum and the division while they are in its cache, and the
// scores only ever exist as that tile. A step joins a group while the tiles stay small, and many enough for all
// threads.

#include "schedule/groups.h"

#include <numeric>
#include <unordered_map>
#include <utility>

#include "kernel/work.h"

namespace hotforge::schedule {
namespace {

using kernel::Access;
using kernel::Step;
using kernel::Steps;
using kernel::Storage;
using kernel::StorageId;

constexpr int64_t kPreferredTileBytes = 32 << 10;
constexpr int64_t kLargestTileBytes = 640 << 10;
/// How many unrelated steps may move ahead of a group to let a later one join.
constexpr size_t kLookahead = 6;
constexpr size_t kMaxMembers = 32;
/// With more, too few blocks fit on a processor to keep its memory busy.
constexpr int64_t kLargestSharedScratch = 100 << 10;
constexpr int64_t kSharedForReductions = 8 * kernel::kBlockThreads;

class Group {
 public:
  Group(const kernel::Plan& plan, int threads)
      : storages_(plan.storages),
        threads_(threads),
        gpu_(plan.target.is_gpu()),
        shared_scratch_(std::min(kLargestSharedScratch, plan.target.limits.shared_bytes - kSharedForReductions)) {}

  bool is_splittable(const Step& step) const {
    return (step.kind == Step::Kind::Kernel || (step.kind == Step::Kind::Routine && !gpu_)) && step.extent > 1;
  }

  bool conflicts_with(const Step& step) const {
    return std::ranges::any_of(step.accesses, [&](const Access& access) { return conflict(access) != nullptr; });
  }

  /// Adds the step if it depends on the group, row by row, and tiles would still be small and many enough.
  bool try_add(const Step& step) {
    if (!is_splittable(step) || members_ >= kMaxMembers) return false;
    int64_t parts = std::gcd(parts_, step.extent);
    int64_t bytes = bytes_;
    for (const Access& access : step.accesses) {
      if (const Use* use = conflict(access)) parts = std::gcd(parts, std::gcd(use->parts, parts_of(access)));
      if (!uses_.contains(access.storage) && parts_of(access) > 1) bytes += access.bytes;
    }
    const double share = std::max(least_share_, step.kind == Step::Kind::Routine
                                                    ? static_cast<double>(step.grain) / static_cast<double>(step.extent)
                                                    : 0);
    if (members_ > 0) {
      const double tile_share = std::max(share, 1 / static_cast<double>(parts));
      const bool small = tile_share * static_cast<double>(bytes) <= kLargestTileBytes;
      const bool parallel =
          gpu_ ? parts >= kernel::kManyBlocks / 2
               : tile_share * threads_ <= 1 && (parts % threads_ == 0 || parts >= 4 * int64_t{threads_});
      if (!conflicts_with(step) || parts == 1 || !small || !parallel) return false;
    }
    parts_ = parts;
    bytes_ = bytes;
    least_share_ = share;
    ++members_;
    for (const Access& access : step.accesses) {
      Use& use = uses_[access.storage];
      use = {std::gcd(use.parts, parts_of(access)), use.written || access.writes, use.count + 1};
    }
    return true;
  }

  /// Wraps the members in a Group step, and turns what only they use into scratch.
  Step finish(Steps members, std::vector<Storage>& storages, const std::vector<int32_t>& use_counts) const {
    Step group{.kind = Step::Kind::Group,
               .extent = parts_,
               .grain = gpu_ ? block_parts(members) : tile_parts(members),
               .barriers_before = members.back().barriers_before,
               .location = members.back().location};
    for (const Step& member : members) {
      group.cost += member.cost;
      for (const Access& access : member.accesses) {
        Storage& storage = storages[access.storage];
        const Use& use = uses_.at(access.storage);
        if (storage.kind != Storage::Kind::Temporary || use.count != use_counts[access.storage] ||
            use.parts % parts_ != 0)
          continue;
        const int64_t bytes = round_up(storage.bytes / parts_ * group.grain, kAlignment);
        if (gpu_ && group.scratch_bytes + bytes > shared_scratch_) continue;
        storage.kind = Storage::Kind::Scratch;
        storage.offset = std::exchange(group.scratch_bytes, group.scratch_bytes + bytes);
      }
    }
    group.blocks.push_back(std::move(members));
    return group;
  }

 private:
  struct Use {
    int64_t parts = 0;
    bool written = false;
    int32_t count = 0;
  };

  int64_t parts_of(const Access& access) const {
    return access.bytes == storages_[access.storage].bytes ? access.parts : 1;
  }

  const Use* conflict(const Access& access) const {
    const auto use = uses_.find(access.storage);
    return use != uses_.end() && (use->second.written || access.writes) ? &use->second : nullptr;
  }

  /// Enough to give each thread of a block some work, in every member that has much.
  int64_t block_parts(const Steps& members) const {
    const double most = std::ranges::max(members, {}, &Step::cost).cost;
    int64_t parts = 1;
    for (const Step& member : members) {
      if (8 * member.cost >= most) parts = std::max(parts, member.grain / (member.extent / parts_));
    }
    return std::min(parts, std::max<int64_t>(1, parts_ / kernel::kManyBlocks));
  }

  int64_t tile_parts(const Steps& members) const {
    constexpr double kLeastCostPerCall = 1500;
    double cost = 0;
    int64_t multiple = 1;
    for (const Step& member : members) {
      cost += member.cost;
      // Whole strips of a product and whole vectors, where that does not ask for much.
      const int64_t wanted = member.grain / std::gcd(member.grain, member.extent / parts_);
      if (member.kind == Step::Kind::Routine || wanted * bytes_ / parts_ <= kPreferredTileBytes)
        multiple = std::max(multiple, wanted);
    }
    const double share =
        std::max({least_share_, kPreferredTileBytes / static_cast<double>(std::max<int64_t>(bytes_, 1)),
                  kLeastCostPerCall * static_cast<double>(members.size()) / cost});
    const int64_t wanted = round_up(
        std::max<int64_t>(1, static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(parts_))), multiple);
    if (cost < kernel::kParallelCost) return std::min(wanted, parts_);
    // With few tiles, each thread gets the same number.
    const int64_t tiles = ceil_div(parts_, wanted);
    return tiles >= 8 * int64_t{threads_} ? wanted
                                          : ceil_div(parts_, std::max<int64_t>(1, tiles / threads_) * threads_);
  }

  const std::vector<Storage>& storages_;
  int threads_;
  bool gpu_;
  int64_t shared_scratch_;
  std::unordered_map<StorageId, Use> uses_;
  size_t members_ = 0;
  int64_t parts_ = 0;
  int64_t bytes_ = 0;
  double least_share_ = 0;
};

bool may_move(const Step& step) {
  return step.blocks.empty() && step.kind != Step::Kind::Swap && (step.kind != Step::Kind::Routine || step.extent > 1);
}

void group_steps(Steps& steps, kernel::Plan& plan, const std::vector<int32_t>& use_counts, int threads) {
  Steps grouped;
  for (size_t next = 0; next < steps.size();) {
    if (steps[next].kind != Step::Kind::Group) {
      for (Steps& block : steps[next].blocks) group_steps(block, plan, use_counts, threads);
    }
    Group group(plan, threads);
    if (steps[next].cost < kernel::kParallelCost / 8 || !group.try_add(steps[next])) {
      grouped.push_back(std::move(steps[next++]));
      continue;
    }
    Steps members;
    members.push_back(std::move(steps[next++]));
    for (size_t ahead = next; ahead < steps.size() && ahead <= next + kLookahead; ++ahead) {
      if (steps[ahead].barriers_before != members[0].barriers_before) break;
      if (group.try_add(steps[ahead])) {
        while (next < ahead) grouped.push_back(std::move(steps[next++]));
        members.push_back(std::move(steps[next++]));
      } else if (!may_move(steps[ahead]) || group.conflicts_with(steps[ahead])) {
        break;
      }
    }
    grouped.push_back(members.size() == 1 ? std::move(members[0])
                                          : group.finish(std::move(members), plan.storages, use_counts));
  }
  steps = std::move(grouped);
}

}  // namespace

std::vector<int32_t> count_uses(const kernel::Plan& plan) {
  std::vector<int32_t> counts(plan.storages.size());
  kernel::for_each_step(plan.steps, [&](const Step& step) {
    for (const Access& access : step.accesses) ++counts[access.storage];
  });
  return counts;
}

void form_groups(kernel::Plan& plan, int threads) { group_steps(plan.steps, plan, count_uses(plan), threads); }

}  // namespace hotforge::schedule
