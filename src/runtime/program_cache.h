#pragma once

#include <list>
#include <unordered_map>

#include "runtime/executable.h"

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

  /// While one exists, programs are compiled afresh, and so have their own source locations.
  struct Bypass {
    Bypass();
    ~Bypass();
    Bypass(const Bypass&) = delete;
    Bypass& operator=(const Bypass&) = delete;
  };

  /// The plugin's. The key cannot cover a fusion predicate, so its owner needs a cache of its own.
  static ProgramCache& instance();

  /// `digest` is that of the program.
  std::shared_ptr<const Executable> compile(ir::Program program, Digest digest, const Options& options);
  CacheStats stats();
  void clear();

 private:
  using Entries = std::list<std::pair<Digest, std::shared_ptr<const Executable>>>;

  Entries entries_;  ///< The most recent first.
  std::unordered_map<Digest, Entries::iterator, DigestHash> index_;
  CacheStats stats_{.capacity = kCapacity};
};

}  // namespace hotforge::runtime
