#include <array>
#include <utility>

#include "library/library.h"
#include "support/memory.h"
#include "support/simd.h"

namespace hotforge::library {
namespace {

constexpr int64_t kLongestCountedRow = 128;
constexpr int64_t kLongRow = 8192;

template <class Key>
class ArgSortRoutine : public kernel::Routine {
 public:
  ArgSortRoutine(const ir::Type& keys, int64_t count, Isa isa) : length_(keys.dims.back()), count_(count), isa_(isa) {
    extent = keys.elements() / length_;
    cost = static_cast<double>(keys.elements()) * (selects() ? 1 : 40);
  }

  std::string name() const override { return fmt::format("sort {} of {}", count_, length_); }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    const Allocation memory(length_ <= kLongestCountedRow
                                ? 0
                                : (selects() ? 2 * count_ + 128 : 2 * length_) * static_cast<int64_t>(sizeof(Item)));
    for (int64_t row = begin; row < end; ++row) {
      const Key* keys = static_cast<const Key*>(buffers[0]) + row * length_;
      int32_t* order = static_cast<int32_t*>(buffers[1]) + row * count_;
      if (length_ <= kLongestCountedRow) {
        with_isa(isa_,
                 [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE { sort_by_counting<kBytes / sizeof(Key)>(keys, order); });
      } else if (selects()) {
        with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE { select(keys, memory.as<Item>(), order); });
      } else if (length_ < kLongRow) {
        radix_sort<8>(keys, memory.as<Item>(), order);
      } else {
        radix_sort<11>(keys, memory.as<Item>(), order);
      }
    }
  }

 private:
  struct Item {
    Key key;
    int32_t position;
    auto operator<=>(const Item&) const = default;
  };

  bool selects() const { return 16 * count_ <= length_; }

  /// A key's place is the number of keys that go before it.
  template <int kLanes>
  HOTFORGE_INLINE void sort_by_counting(const Key* keys, int32_t* order) const {
    using Places = Vector<std::make_signed_t<Key>, kLanes>;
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
        if (places[i - first] < count_) order[places[i - first]] = i;
      }
    }
  }

  /// Keeps the candidates below the k-th key so far. Most blocks have none, and cost one vector comparison.
  HOTFORGE_INLINE void select(const Key* keys, Item* items, int32_t* order) const {
    constexpr int kBlock = 32;
    int64_t held = 0;
    Key limit = 0;
    const auto trim = [&] {
      std::nth_element(items, items + count_ - 1, items + held);
      held = count_;
      limit = items[count_ - 1].key;
    };
    for (; held < count_; ++held) items[held] = {keys[held], static_cast<int32_t>(held)};
    trim();
    for (int64_t first = count_; first < length_; first += kBlock) {
      const auto present = first_lanes<kBlock>(length_ - first);
      const auto block = first + kBlock <= length_
                             ? load_vector<kBlock>(keys + first)
                             : __builtin_masked_load(present, keys + first, ~Vector<Key, kBlock>{});
      for (auto hits = __builtin_bit_cast(uint32_t, __builtin_convertvector(block < limit, Vector<bool, kBlock>));
           hits != 0; hits &= hits - 1) {
        const auto position = static_cast<int32_t>(first + __builtin_ctz(hits));
        items[held++] = {keys[position], position};
      }
      if (held > 2 * count_ + kBlock) trim();
    }
    trim();
    std::sort(items, items + count_);
    for (int64_t i = 0; i < count_; ++i) order[i] = items[i].position;
  }

  template <int kBits>
  void radix_sort(const Key* keys, Item* from, int32_t* order) const {
    constexpr int kDigits = ceil_div(8 * sizeof(Key), kBits);
    const auto digit = [](Key key, int place) { return key >> (kBits * place) & ((1 << kBits) - 1); };
    const int64_t size = length_;
    std::array<std::array<uint32_t, 1 << kBits>, kDigits> counts{};
    for (int32_t i = 0; i < size; ++i) {
      from[i] = {keys[i], i};
#pragma unroll
      for (int place = 0; place < kDigits; ++place) ++counts[place][digit(keys[i], place)];
    }
    Item* to = from + size;
    for (int place = 0; place < kDigits; ++place) {
      auto& starts = counts[place];
      if (starts[digit(keys[0], place)] == size) continue;
      uint32_t total = 0;
      for (uint32_t& start : starts) total += std::exchange(start, total);
      for (int64_t i = 0; i < size; ++i) {
        const Item item = from[i];
        to[starts[digit(item.key, place)]++] = item;
      }
      std::swap(from, to);
    }
    for (int64_t i = 0; i < count_; ++i) order[i] = from[i].position;
  }

  int64_t length_;
  int64_t count_;
  Isa isa_;
};

}  // namespace

RoutinePointer make_arg_sort(const ir::Type& keys, int64_t count, Isa isa) {
  if (keys.dtype == ir::DType::U32) return std::make_unique<ArgSortRoutine<uint32_t>>(keys, count, isa);
  return std::make_unique<ArgSortRoutine<uint64_t>>(keys, count, isa);
}

}  // namespace hotforge::library
