#include <array>
#include <numeric>
#include <utility>

#include "library/library.h"
#include "support/memory.h"
#include "support/simd.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace {

constexpr int64_t kLongestCountedRow = 128;
constexpr int64_t kLongRow = 8192;
constexpr int kLongDigit = 11;
/// Each share has its own counts to clear and add up, so it needs a few times as many keys.
constexpr int64_t kLeastSortedShare = 4 << kLongDigit;

template <class Key>
class ArgSortRoutine : public kernel::Routine {
 public:
  ArgSortRoutine(const kernel::Sort& sort, Isa isa)
      : rows_(sort.rows), length_(sort.length), count_(sort.kept), selects_(sort.selects()), isa_(isa) {}

  int64_t workspace_bytes() const override { return bytes_for(1); }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext& context) const override {
    if (length_ <= kLongestCountedRow) {
      return with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
        for (int64_t row = begin; row < end; ++row) {
          sort_by_counting<kBytes / sizeof(Key)>(static_cast<const Key*>(buffers[0]) + row * length_,
                                                 static_cast<int32_t*>(buffers[1]) + row * count_);
        }
      });
    }
    const int64_t shares = shares_of_row(context.threads);
    const kernel::RoutineMemory memory(context, bytes_for(shares));
    for (int64_t row = begin; row < end; ++row) {
      const Key* keys = static_cast<const Key*>(buffers[0]) + row * length_;
      int32_t* order = static_cast<int32_t*>(buffers[1]) + row * count_;
      if (selects_) {
        select_in_shares(keys, memory.as<Item>(), order, shares, context.threads);
      } else if (shares > 1) {
        radix_sort_in_shares(keys, memory.as<Item>(), order, shares, context.threads);
      } else if (length_ < kLongRow) {
        radix_sort<8>(keys, memory.as<Item>(), order);
      } else {
        radix_sort<kLongDigit>(keys, memory.as<Item>(), order);
      }
    }
  }

 private:
  struct Item {
    Key key;
    int32_t position;
    auto operator<=>(const Item&) const = default;
  };

  /// Into how many shares threads cut each row. A stable sort has one answer, so that changes nothing in it.
  int64_t shares_of_row(int threads) const {
    const int64_t least = selects_ ? std::max(8 * kernel::kLeastShare, 16 * count_) : kLeastSortedShare;
    return std::max<int64_t>(1, std::min(threads / rows_, length_ / least));
  }

  int64_t room_to_select() const { return 2 * count_ + 128; }

  int64_t bytes_for(int64_t shares) const {
    const int64_t items = length_ <= kLongestCountedRow ? 0 : selects_ ? shares * room_to_select() : 2 * length_;
    return items * static_cast<int64_t>(sizeof(Item));
  }

  template <int kBits>
  static size_t digit(Key key, int place) {
    return key >> (kBits * place) & ((1 << kBits) - 1);
  }

  /// A key's place is the number of keys that go before it.
  template <int kLanes>
  HOTFORGE_INLINE void sort_by_counting(const Key* keys, int32_t* order) const {
    using Places = Vector<std::make_signed_t<Key>, kLanes>;
    int32_t dropped[1];
    asm volatile("" : : "r"(dropped));
    for (int64_t first = 0; first < length_; first += kLanes) {
      const int64_t end = std::min<int64_t>(first + kLanes, length_);
      const auto own = __builtin_masked_load(first_lanes<kLanes>(end - first), keys + first, Vector<Key, kLanes>{});
      Places places = 0;
      Places position;
      for (int lane = 0; lane < kLanes; ++lane) position[lane] = first + lane;
      for (int64_t i = 0; i < first; ++i) places -= keys[i] <= own;
      for (int32_t i = first; i < end; ++i) places -= (keys[i] < own) | ((keys[i] == own) & (i < position));
      for (int64_t i = end; i < length_; ++i) places -= keys[i] < own;
      for (int32_t i = first; i < end; ++i) {
        // Not a branch, which would be mispredicted.
        const int64_t place = places[i - first];
        *(__builtin_unpredictable(place < count_) ? order + place : dropped) = i;
      }
    }
  }

  /// Keeps the candidates below the k-th key so far. Most blocks have none, and cost one vector comparison.
  /// Leaves the least of [begin, end) at the start of `items`, in any order.
  HOTFORGE_INLINE void select(const Key* keys, int64_t begin, int64_t end, Item* items) const {
    constexpr int kBlock = 32;
    int64_t held = 0;
    Key limit = 0;
    const auto trim = [&] {
      std::nth_element(items, items + count_ - 1, items + held);
      held = count_;
      limit = items[count_ - 1].key;
    };
    for (; held < count_; ++held) items[held] = {keys[begin + held], static_cast<int32_t>(begin + held)};
    trim();
    for (int64_t first = begin + count_; first < end; first += kBlock) {
      const auto present = first_lanes<kBlock>(end - first);
      const auto block = first + kBlock <= end ? load_vector<kBlock>(keys + first)
                                               : __builtin_masked_load(present, keys + first, ~Vector<Key, kBlock>{});
      for (auto hits = __builtin_bit_cast(uint32_t, __builtin_convertvector(block < limit, Vector<bool, kBlock>));
           hits != 0; hits &= hits - 1) {
        const auto position = static_cast<int32_t>(first + __builtin_ctz(hits));
        items[held++] = {keys[position], position};
      }
      if (held > 2 * count_ + kBlock) trim();
    }
    trim();
  }

  void select_in_shares(const Key* keys, Item* items, int32_t* order, int64_t shares, int threads) const {
    parallel_for(threads, shares, [&](int64_t share) {
      with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE {
        select(keys, length_ * share / shares, length_ * (share + 1) / shares, items + share * room_to_select());
      });
    });
    for (int64_t share = 1; share < shares; ++share)
      std::copy_n(items + share * room_to_select(), count_, items + share * count_);
    if (shares > 1) std::nth_element(items, items + count_ - 1, items + shares * count_);
    std::sort(items, items + count_);
    for (int64_t i = 0; i < count_; ++i) order[i] = items[i].position;
  }

  template <int kBits>
  void radix_sort(const Key* keys, Item* from, int32_t* order) const {
    constexpr int kDigits = ceil_div(8 * sizeof(Key), kBits);
    const int64_t size = length_;
    std::array<std::array<uint32_t, 1 << kBits>, kDigits> counts{};
    for (int32_t i = 0; i < size; ++i) {
      from[i] = {keys[i], i};
#pragma unroll
      for (int place = 0; place < kDigits; ++place) ++counts[place][digit<kBits>(keys[i], place)];
    }
    Item* to = from + size;
    for (int place = 0; place < kDigits; ++place) {
      auto& starts = counts[place];
      if (starts[digit<kBits>(keys[0], place)] == size) continue;
      uint32_t total = 0;
      for (uint32_t& start : starts) total += std::exchange(start, total);
      for (int64_t i = 0; i < size; ++i) {
        const Item item = from[i];
        to[starts[digit<kBits>(item.key, place)]++] = item;
      }
      std::swap(from, to);
    }
    for (int64_t i = 0; i < count_; ++i) order[i] = from[i].position;
  }

  /// In each pass every share counts its digits, and then moves its items behind those of the shares before it.
  void radix_sort_in_shares(const Key* keys, Item* from, int32_t* order, int64_t shares, int threads) const {
    std::vector<std::array<uint32_t, 1 << kLongDigit>> starts(shares);
    const auto for_shares = [&](int64_t size, const auto& body) {
      parallel_for(threads, shares,
                   [&](int64_t share) { body(starts[share], size * share / shares, size * (share + 1) / shares); });
    };
    Item* to = from + length_;
    for (int place = 0; place * kLongDigit < 8 * sizeof(Key); ++place) {
      for_shares(length_, [=](auto& counts, int64_t begin, int64_t end) {
        counts = {};
        for (int64_t i = begin; place == 0 && i < end; ++i) from[i] = {keys[i], static_cast<int32_t>(i)};
        for (int64_t i = begin; i < end; ++i) ++counts[digit<kLongDigit>(from[i].key, place)];
      });
      std::array<uint32_t, 1 << kLongDigit> before{};
      for (auto& counts : starts) {
        for (size_t value = 0; value < before.size(); ++value)
          before[value] += std::exchange(counts[value], before[value]);
      }
      if (before[digit<kLongDigit>(keys[0], place)] == length_) continue;
      std::exclusive_scan(before.begin(), before.end(), before.begin(), 0U);
      for_shares(length_, [&before, from, to, place](auto& next, int64_t begin, int64_t end) {
        for (size_t value = 0; value < before.size(); ++value) next[value] += before[value];
        for (int64_t i = begin; i < end; ++i) {
          const Item item = from[i];
          to[next[digit<kLongDigit>(item.key, place)]++] = item;
        }
      });
      std::swap(from, to);
    }
    for_shares(count_, [=](const auto&, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) order[i] = from[i].position;
    });
  }

  int64_t rows_;
  int64_t length_;
  int64_t count_;
  bool selects_;
  Isa isa_;
};

}  // namespace

RoutinePointer make_routine(const kernel::Sort& sort, Isa isa) {
  if (sort.dtype == ir::DType::U32) return std::make_unique<ArgSortRoutine<uint32_t>>(sort, isa);
  return std::make_unique<ArgSortRoutine<uint64_t>>(sort, isa);
}

}  // namespace hotforge::library
