#pragma once

#include <list>
#include <unordered_map>

#include "runtime/executable.h"
#include "support/fork_safe_mutex.h"

namespace hotforge::runtime {

struct CacheStats {
  int64_t entries = 0;
  int64_t capacity = 0;
  int64_t bytes = 0;
  int64_t hits = 0;
  int64_t misses = 0;
};

/// The programs that this process compiled most recently, by their structure and options.
class ProgramCache {
 public:
  static constexpr int64_t kCapacity = 256;
  static constexpr int64_t kCapacityBytes = int64_t{256} << 20;

  static ProgramCache& instance();

  /// `digest` is that of the program.
  std::shared_ptr<const Executable> compile(ir::Program program, Digest digest, const Options& options);
  CacheStats stats();
  void clear();

 private:
  using Entries = std::list<std::pair<Digest, std::shared_ptr<const Executable>>>;

  ProgramCache() = default;

  ForkSafeMutex mutex_;
  Entries entries_;  ///< The most recent first.
  std::unordered_map<Digest, Entries::iterator, DigestHash> index_;
  CacheStats stats_{.capacity = kCapacity};
};

}  // namespace hotforge::runtime
