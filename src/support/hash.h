#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hotforge {

/// 128 bits of XXH3: stable across builds, and wide enough to stand for the content in a cache.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  static Digest of(const void* data, size_t size);
  std::string to_string() const;
  bool operator==(const Digest&) const = default;
};

struct DigestHash {
  size_t operator()(const Digest& digest) const { return digest.low; }
};

/// Digests a sequence of fields. Lists carry their length, so different sequences cannot run together.
class Hasher {
 public:
  template <class... Words>
  void add(Words... words) {
    (words_.push_back(static_cast<uint64_t>(words)), ...);
  }
  template <class Range>
  void add_list(const Range& range) {
    add(range.size());
    for (const auto& word : range) add(word);
  }
  void add_digest(Digest digest) { add(digest.low, digest.high); }
  void add_text(std::string_view text) { add_digest(Digest::of(text.data(), text.size())); }
  Digest finish() const { return Digest::of(words_.data(), words_.size() * sizeof(uint64_t)); }

 private:
  std::vector<uint64_t> words_;
};

/// A quick mix for hash tables, which compare their keys as well.
constexpr uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
  return hash ^ (hash >> 29);
}

/// Finds an earlier, equal item of an array by its position: the table behind value numbering.
class IdTable {
 public:
  /// Returns the id with this hash that `equals` accepts; without one, records and returns `id`.
  template <class Equals>
  int32_t find_or_insert(uint64_t hash, int32_t id, Equals equals) {
    if (2 * count_ >= slots_.size()) grow();
    const auto tag = static_cast<uint32_t>(hash);
    for (size_t at = tag;; ++at) {
      Slot& slot = slots_[at & (slots_.size() - 1)];
      if (slot.id < 0) {
        slot = {tag, id};
        ++count_;
        return id;
      }
      if (slot.tag == tag && equals(slot.id)) return slot.id;
    }
  }

 private:
  struct Slot {
    uint32_t tag = 0;
    int32_t id = -1;
  };
  void grow();

  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace hotforge
