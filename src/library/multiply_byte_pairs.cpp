// Exact products by signed bytes on AVX2's vpmaddubsw, which adds two products in 16 bits and saturates. That can only
// happen under two neighbouring weights whose sum is beyond ±128, and few trained weights are. So each strip of columns
// first sorts the words of its depth: the safe ones take that instruction, and the others are widened.

#if defined(__x86_64__)

#include <utility>

#include "library/byte_tiles.h"
#include "library/integer_dots.h"

namespace hotforge::library {
namespace {

constexpr int kWidth = 8;
constexpr int64_t kStrip = 16;
/// In words. The depth is taken in pieces of this, so that the lists fit in the scratch memory.
constexpr int64_t kDeepest = 1024;

using Words = Vector<uint32_t, kWidth>;
using Halves = Vector<int16_t, 2 * kWidth>;

[[gnu::target("avx2")]] inline void pair_sums(Halves& sums, const Words& plain, const Words& with_signs) {
  sums = (Halves)_mm256_maddubs_epi16((__m256i)plain, (__m256i)with_signs);
}

[[gnu::target("avx2")]] inline bool any_above(const Halves& numbers, int16_t limit) {
  return _mm256_movemask_epi8((__m256i)(numbers > limit)) != 0;
}

struct Strip {
  /// Of each column, times 128.
  std::array<uint32_t, kStrip> offsets;
  int64_t safe;
  /// The safe words from the front, and the others from the back.
  std::array<uint16_t, kDeepest> order;
};

struct Lists {
  /// Where each word is in a row.
  std::array<int64_t, kDeepest> places;
  std::array<Strip, NarrowBlock::kMostColumns / kStrip> strips;
};
static_assert(sizeof(Lists) <= NarrowBlock::kScratchBytes);

/// Whether the strip's word at `b` may saturate. `pairs` gets the sums of its neighbouring weights.
HOTFORGE_INLINE bool is_unsafe(const uint32_t* b, std::array<Halves, 2>& pairs) {
  for (int64_t v = 0; v < 2; ++v) pair_sums(pairs[v], Words(0x01010101), load_vector<kWidth>(b + v * kWidth));
  return any_above(__builtin_elementwise_max(__builtin_elementwise_abs(pairs[0]), __builtin_elementwise_abs(pairs[1])),
                   128);
}

/// On Zen 3, Winograd's form is the faster from two unsafe words in five on.
HOTFORGE_AVX2 bool are_mostly_safe(const uint32_t* panel, int64_t words) {
  constexpr int64_t kSampled = 32;
  std::array<Halves, 2> pairs;
  int64_t unsafe = 0;
  for (int64_t i = 0; i < kSampled; ++i)
    unsafe += static_cast<int>(is_unsafe(panel + i * words / kSampled * kNarrowPanel, pairs));
  return 5 * unsafe < 2 * kSampled;
}

/// Signed rows have been moved up by 128, which the strip's offsets undo.
template <bool kSignedLeft>
class PairTiles {
 public:
  static constexpr int kLanes = kWidth;
  static constexpr int kRows = 4;
  static constexpr int vectors(int) { return kStrip / kLanes; }

  HOTFORGE_INLINE static void multiply(const NarrowBlock& whole) {
    Lists& lists = *new (whole.scratch) Lists;
    NarrowBlock block = whole;
    const int64_t all_words = ceil_div(whole.depth, 4);
    const int64_t run = whole.run > 0 ? whole.run : 4 * all_words;
    for (int64_t first = 0, run_start = 0, within = 0; first < all_words; first += kDeepest) {
      const int64_t words = std::min(kDeepest, all_words - first);
      for (int64_t word = 0; word < words; ++word, within += 4) {
        if (within == run) run_start += std::exchange(within, 0);
        lists.places[word] = (whole.run > 0 ? whole.depth_offsets[run_start] : 0) + within;
      }
      for (int64_t column = 0; column < block.columns; column += kStrip)
        sort(block.words(column), words, lists.strips[column / kStrip]);
      TileWalk<PairTiles>::run(PairTiles(lists, words), block);
      block.b += words * kNarrowPanel;
      block.adds = true;
    }
  }

  template <int kTileRows, int kVectors>
  HOTFORGE_INLINE void run(const NarrowBlock& block, int64_t row, int64_t column) const {
    const Strip& strip = lists_.strips[column / kStrip];
    const uint32_t* b = block.words(column);
    Words sums[kTileRows][kVectors] = {};
    const std::byte* a[kTileRows];
    for (int i = 0; i < kTileRows; ++i) a[i] = block.start_of_row(row + i);
    Lookahead ahead = block.lookahead(row, kTileRows, column, int64_t{kVectors} * kLanes);
    const auto add_words = [&](int64_t first, int64_t end, const auto& add) HOTFORGE_ALWAYS_INLINE {
      for (int64_t position = first; position < end; ++position) {
        const int64_t word = strip.order[position];
        const int64_t place = lists_.places[word];
        ahead.fetch<4 * kVectors * kLanes>();
        Words right[kVectors];
#pragma unroll
        for (int64_t v = 0; v < kVectors; ++v) right[v] = load_vector<kLanes>(b + word * kNarrowPanel + v * kLanes);
#pragma unroll
        for (int i = 0; i < kTileRows; ++i) {
          const Words left = load_word(a[i] + place);
#pragma unroll
          for (int v = 0; v < kVectors; ++v) add(sums[i][v], left, right[v]);
        }
      }
    };
    add_words(0, strip.safe, [](Words& sum, const Words& left, const Words& right) HOTFORGE_ALWAYS_INLINE {
      Halves pairs;
      pair_sums(pairs, left, right);
      add_pairs(sum, pairs, Halves(1));
    });
    add_words(strip.safe, words_, [](Words& sum, const Words& left, const Words& right) HOTFORGE_ALWAYS_INLINE {
      const auto [x, y] = std::pair(widen<false, kLanes>(left), widen<true, kLanes>(right));
      add_pairs(sum, x.even, y.even);
      add_pairs(sum, x.odd, y.odd);
    });
    for_each_result<kTileRows, kVectors, kLanes, uint32_t>(
        block, row, column, [&](int64_t i, uint32_t* c, int64_t count) HOTFORGE_ALWAYS_INLINE {
          Words sum = sums[i / kVectors][i % kVectors];
          if (kSignedLeft) sum -= load_vector<kLanes>(&strip.offsets[column % kStrip + i % kVectors * kLanes]);
          store_first<kLanes>(c, block.adds ? sum + load_first<kLanes>(c, count) : sum, count);
        });
  }

 private:
  PairTiles(const Lists& lists, int64_t words) : lists_(lists), words_(words) {}

  HOTFORGE_INLINE static void sort(const uint32_t* b, int64_t words, Strip& strip) {
    std::array<Words, 2> offsets{};
    int64_t safe = 0;
    for (int64_t word = 0; word < words; ++word, b += kNarrowPanel) {
      std::array<Halves, 2> pairs;
      // Both ends are written, to need no branch. The wrong one is written over later.
      strip.order[safe] = strip.order[words - 1 - (word - safe)] = word;
      safe += static_cast<int>(!is_unsafe(b, pairs));
      for (int v = 0; kSignedLeft && v < 2; ++v) add_pairs(offsets[v], pairs[v], Halves(128));
    }
    strip.safe = safe;
    std::memcpy(strip.offsets.data(), offsets.data(), sizeof(offsets));
  }

  const Lists& lists_;
  int64_t words_;
};

template <bool kSignedLeft>
HOTFORGE_AVX2 void on_avx2(const NarrowBlock& block) {
  PairTiles<kSignedLeft>::multiply(block);
}

}  // namespace

void add_byte_pairs(Multipliers& multipliers, ir::DType lhs) {
  multipliers.has_small_weights = are_mostly_safe;
  multipliers.by_small_weights = lhs == ir::DType::I8 ? Multiplier{on_avx2<true>, flip, 1}
                                                      : Multiplier{.multiply = on_avx2<false>, .reads_in_place = true};
}

}  // namespace hotforge::library

#endif
