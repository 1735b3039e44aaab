#include "runtime/program_cache.h"

#include "support/fork_safe_mutex.h"

namespace hotforge::runtime {
namespace {

std::atomic<int> bypasses{0};

/// One for all caches, since it must outlive them.
ForkSafeMutex& mutex() {
  static auto* instance = new ForkSafeMutex;
  return *instance;
}

}  // namespace

ProgramCache::Bypass::Bypass() { ++bypasses; }
ProgramCache::Bypass::~Bypass() { --bypasses; }

ProgramCache& ProgramCache::instance() {
  static auto* cache = new ProgramCache;
  return *cache;
}

std::shared_ptr<const Executable> ProgramCache::compile(ir::Program program, Digest digest, const Options& options) {
  // The key ignores source locations, which are the point of a NaN check.
  if (options.check_nans || bypasses > 0) return std::make_shared<const Executable>(std::move(program), options);
  Hasher hasher;
  hasher.add_digest(digest);
  hasher.add(options.tier, options.level, options.isa, options.threads, options.device, options.fusion.strategy);
  hasher.add(options.weights != nullptr);
  hasher.add_text(options.cache_dir);
  hasher.add_text(options.dump_dir);
  const Digest key = hasher.finish();
  {
    const std::lock_guard lock(mutex());
    const auto found = index_.find(key);
    ++(found != index_.end() ? stats_.hits : stats_.misses);
    if (found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->second;
    }
  }
  auto executable = std::make_shared<const Executable>(std::move(program), options);
  // Declared before the lock: destroying an executable takes other locks.
  Entries evicted;
  const std::lock_guard lock(mutex());
  if (executable->bytes() > kCapacityBytes || index_.contains(key)) return executable;
  index_[key] = entries_.emplace(entries_.begin(), key, executable);
  stats_.bytes += executable->bytes();
  while (length(entries_) > kCapacity || stats_.bytes > kCapacityBytes) {
    stats_.bytes -= entries_.back().second->bytes();
    index_.erase(entries_.back().first);
    evicted.splice(evicted.begin(), entries_, std::prev(entries_.end()));
  }
  return executable;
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
