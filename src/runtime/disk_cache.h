#pragma once

#include <optional>
#include <string>

#include "support/cpu.h"
#include "support/hash.h"

namespace hotforge::runtime {

/// Object files on disk, shared between the processes of one user. Every failure just counts as a miss.
class DiskCache {
 public:
  static constexpr int64_t kCapacityBytes = int64_t{256} << 20;

  /// An empty `directory` turns the cache off.
  explicit DiskCache(const std::string& directory, int64_t capacity = kCapacityBytes);

  /// The key for some code, which also covers this build of hotforge and the processor.
  static Digest key_for(Digest code, Isa isa);

  std::optional<std::string> find(Digest key) const;
  void store(Digest key, const std::string& object) const;
  void clear() const;

  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
  };
  Usage usage() const;

 private:
  std::string shard_of(Digest key) const;

  std::string directory_;
  int64_t capacity_;
};

}  // namespace hotforge::runtime
