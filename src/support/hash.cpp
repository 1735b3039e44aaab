#include "support/hash.h"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace hotforge {

Digest Digest::of(const void* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

std::string Digest::to_string() const { return fmt::format("{:016x}{:016x}", high, low); }

void IdTable::grow() {
  std::vector<Slot> old(std::max<size_t>(64, 4 * slots_.size()));
  old.swap(slots_);
  for (const Slot& slot : old) {
    if (slot.id < 0) continue;
    size_t at = slot.tag;
    while (slots_[at & (slots_.size() - 1)].id >= 0) ++at;
    slots_[at & (slots_.size() - 1)] = slot;
  }
}

}  // namespace hotforge
