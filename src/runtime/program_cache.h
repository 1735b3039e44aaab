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

/// The programs that this process compiled most recently, by their structure and options. One that is found for
/// other source lines is copied with those lines, so that errors and traces name the right ones.
class ProgramCache {
 public:
  static constexpr int64_t kCapacity = 256;
  static constexpr int64_t kCapacityBytes = int64_t{256} << 20;

  /// While one exists, programs are compiled afresh, and so have their own graphs behind their steps.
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
  struct Entry {
    Digest key;
    std::shared_ptr<const Executable> executable;
    std::shared_ptr<const std::vector<Location>> locations;  ///< Of the program that it was made from.

    int64_t bytes() const { return executable->bytes() + length(*locations) * int64_t{sizeof(Location)}; }
  };
  using Entries = std::list<Entry>;

  std::optional<Entry> find(Digest key);
  void add(Entry entry);

  Entries entries_;  ///< The most recent first.
  std::unordered_map<Digest, Entries::iterator, DigestHash> index_;
  CacheStats stats_{.capacity = kCapacity};
};

}  // namespace hotforge::runtime
