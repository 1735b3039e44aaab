#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace hotforge::passes {

/// Arrays that were computed from a model's weights, by a digest of how. It keeps none alive: the programs compiled for
/// each input shape do, and find each other's here.
class WeightCache {
 public:
  using Entry = std::shared_ptr<const ir::Literal>;

  explicit WeightCache(int threads) : threads_(threads) {}

  /// How many may compute entries.
  int threads() const { return threads_; }
  /// Null if there is none.
  Entry find(Digest recipe);
  /// Returns the entry to use, which is another thread's if that was first.
  Entry insert(Digest recipe, Entry entry);

 private:
  int threads_;
  std::unordered_map<Digest, std::weak_ptr<const ir::Literal>, DigestHash> entries_;
  size_t sweep_at_ = 0;
};

}  // namespace hotforge::passes
