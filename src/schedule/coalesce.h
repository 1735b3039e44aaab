#pragma once

#include <vector>

#include "kernel/plan.h"

namespace hotforge::schedule {

/// The storages of a plan under construction, and which of them have been merged.
class Storages {
 public:
  kernel::StorageId add(kernel::Storage storage);
  kernel::StorageId add_temporary(int64_t bytes) { return add({.bytes = bytes}); }
  kernel::StorageId find(kernel::StorageId id);
  /// From now on `from` means `into`.
  void merge(kernel::StorageId from, kernel::StorageId into);
  kernel::Storage& operator[](kernel::StorageId id) { return storages_[id]; }
  kernel::StorageId size() const { return static_cast<kernel::StorageId>(storages_.size()); }
  std::vector<kernel::Storage> release() { return std::move(storages_); }

 private:
  std::vector<kernel::Storage> storages_;
  std::vector<kernel::StorageId> parents_;
};

/// What a block of steps may do with memory from outside it.
struct Boundary {
  /// Storages from this number on belong to the block.
  kernel::StorageId first_own = 0;
  /// They hold a value on entry, which the block may overwrite.
  std::vector<kernel::StorageId> incoming;
  /// They are written by the block's last steps, and read after it.
  std::vector<kernel::StorageId> outgoing;
  /// Also try to put outgoing values that belong to the block into incoming storages.
  bool reuse_incoming = false;
};

/// Removes each copy whose two sides can be one storage because they are never live together. Steps are first planned
/// with a copy wherever one could be needed, so this is all that makes updates and loop carries work in place.
void coalesce(kernel::Steps& steps, Storages& storages, const Boundary& boundary);

}  // namespace hotforge::schedule
