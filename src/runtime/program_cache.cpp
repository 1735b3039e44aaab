#include "runtime/program_cache.h"

#include <map>

#include "passes/rewrite.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::runtime {
namespace {

std::atomic<int> bypasses{0};

/// One for all caches, since it must outlive them.
ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

auto fields_of(Location location) { return std::tuple(location.file, location.line, location.column); }

/// `cached` as it would be for an identical program at `wanted`. Null if it cannot be told which line is which.
std::shared_ptr<const Executable> relocated(std::shared_ptr<const Executable> cached,
                                            const std::vector<Location>& made_at, const std::vector<Location>& wanted) {
  if (std::ranges::equal(made_at, wanted, {}, fields_of, fields_of)) return cached;
  std::map<decltype(fields_of({})), Location> moves;
  for (size_t i = 0; i < made_at.size(); ++i) {
    if (fields_of(moves.try_emplace(fields_of(made_at[i]), wanted[i]).first->second) != fields_of(wanted[i]))
      return nullptr;
  }
  const Tier tier = cached->options().tier;
  return std::make_shared<const Executable>(std::move(cached), tier, [&](ir::Graph& graph, kernel::Plan& plan) {
    kernel::for_each_step(plan.steps, [&](kernel::Step& step) { step.location = moves[fields_of(step.location)]; });
    passes::for_each_graph(graph, [&](ir::Graph& region) {
      for (ir::Node& node : region.nodes) node.location = moves[fields_of(node.location)];
    });
  });
}

}  // namespace

ProgramCache::Bypass::Bypass() { ++bypasses; }
ProgramCache::Bypass::~Bypass() { --bypasses; }

ProgramCache& ProgramCache::instance() {
  static auto* cache = new ProgramCache;
  return *cache;
}

std::shared_ptr<const Executable> ProgramCache::compile(ir::Program program, Digest digest, const Options& options) {
  if (bypasses > 0) return std::make_shared<const Executable>(std::move(program), options);
  Hasher hasher;
  hasher.add_digest(digest);
  hasher.add(options.tier, options.level, options.isa, options.threads, options.device, options.fusion.strategy);
  hasher.add(options.weights != nullptr, options.check_nans);
  if (const auto& gpu = options.gpu)
    hasher.add(gpu->choose_layouts, gpu->fuse_ops, gpu->merge_launches, gpu->use_matrix_units);
  hasher.add_text(options.cache_dir);
  hasher.add_text(options.dump_dir);
  const Digest key = hasher.finish();
  auto locations = std::make_shared<const std::vector<Location>>(ir::locations_of(program.graph));
  std::shared_ptr<const Executable> executable;
  if (const std::optional<Entry> entry = find(key))
    executable = relocated(entry->executable, *entry->locations, *locations);
  {
    const std::lock_guard lock(mutex());
    ++(executable ? stats_.hits : stats_.misses);
  }
  if (executable) return executable;
  executable = std::make_shared<const Executable>(std::move(program), options);
  add({key, executable, std::move(locations)});
  return executable;
}

std::optional<ProgramCache::Entry> ProgramCache::find(Digest key) {
  const std::lock_guard lock(mutex());
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found->second);
  return entries_.front();
}

void ProgramCache::add(Entry entry) {
  // Declared before the lock: destroying an executable takes other locks.
  Entries evicted;
  const std::lock_guard lock(mutex());
  if (entry.bytes() > kCapacityBytes || index_.contains(entry.key)) return;
  stats_.bytes += entry.bytes();
  entries_.push_front(std::move(entry));
  index_[entries_.front().key] = entries_.begin();
  while (length(entries_) > kCapacity || stats_.bytes > kCapacityBytes) {
    stats_.bytes -= entries_.back().bytes();
    index_.erase(entries_.back().key);
    evicted.splice(evicted.begin(), entries_, std::prev(entries_.end()));
  }
}

CacheStats ProgramCache::stats() {
  const std::lock_guard lock(mutex());
  stats_.entries = length(entries_);
  return stats_;
}

void ProgramCache::clear() {
  Entries evicted;
  const std::lock_guard lock(mutex());
  evicted.swap(entries_);
  index_.clear();
  stats_ = {.capacity = kCapacity};
}

}  // namespace hotforge::runtime
