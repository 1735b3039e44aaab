#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "support/cpu.h"

namespace hotforge::library {

/// How many bytes ahead a loop that only waits for memory fetches. The processor's own prefetcher stops at each page,
/// and this gains a third on Zen 5.
constexpr int64_t kStreamAhead = 4096;

/// While the strips of a block's rows pass over one panel of weights, each fetches its share of the next panel.
class Lookahead {
 public:
  /// The panel has `steps` of `step_bytes`. The strip has `strip_rows` of the `rows`, from `row` on.
  HOTFORGE_INLINE Lookahead(const void* panel, int64_t step_bytes, int64_t steps, int64_t rows, int64_t row,
                            int64_t strip_rows)
      : next_(static_cast<const std::byte*>(panel)) {
    if (step_bytes == 0) return;
    const float bytes_per_row = static_cast<float>(step_bytes) / static_cast<float>(rows);
    next_ += static_cast<int64_t>(bytes_per_row * static_cast<float>(steps * row));
    stride_ = std::min(static_cast<int64_t>(bytes_per_row * static_cast<float>(strip_rows)) + 1, kLongestStride);
  }

  /// Once for each step of a tile that reads `kBytes` in one.
  template <int kBytes>
  HOTFORGE_INLINE void fetch() {
    __builtin_prefetch(next_, 0, 2);
    if constexpr (kBytes > kLongestStride) __builtin_prefetch(next_ + kLongestStride / 2, 0, 2);
    next_ += stride_;
  }

 private:
  /// Two cache lines.
  static constexpr int64_t kLongestStride = 128;

  const std::byte* next_;
  int64_t stride_ = 0;
};

}  // namespace hotforge::library
