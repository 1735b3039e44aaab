#pragma once

#include <bit>
#include <cstring>
#include <string_view>

#include "support/error.h"

namespace hotforge::import {

/// The primitive encodings of MLIR bytecode. Every read is checked against the end.
class ByteStream {
 public:
  ByteStream() = default;
  explicit ByteStream(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t size) {
    require(size <= rest_.size(), "the bytecode is cut short: {} bytes are needed and {} are left", size, rest_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  uint8_t byte() { return take(1)[0]; }

  /// The first byte has one trailing zero for each byte that follows.
  uint64_t varint() {
    const uint8_t first = byte();
    const int following = std::countr_zero(first);
    uint64_t high = 0;
    if (following > 0) std::memcpy(&high, take(following).data(), following);
    return following == 8 ? high : (high << 8 | first) >> (following + 1);
  }

  int64_t signed_varint() {
    const uint64_t zigzag = varint();
    return static_cast<int64_t>(zigzag >> 1 ^ -(zigzag & 1));
  }

  struct Flagged {
    uint64_t value;
    bool flag;
  };
  Flagged flagged_varint() {
    const uint64_t both = varint();
    return {both >> 1, (both & 1) != 0};
  }

  /// The length of a list whose items take a byte at least.
  uint64_t count() {
    const uint64_t items = varint();
    require(items <= rest_.size(), "the bytecode claims {} items in {} bytes", items, rest_.size());
    return items;
  }

 private:
  std::string_view rest_;
};

template <class List>
auto& checked_entry(List& list, uint64_t index, std::string_view what) {
  require(index < list.size(), "the bytecode refers to {} {}, and has {}", what, index, list.size());
  return list[index];
}

}  // namespace hotforge::import
