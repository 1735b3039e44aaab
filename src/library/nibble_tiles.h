#pragma once

#include "ir/numerics.h"
#include "library/narrow.h"

/// Codes of 4 bits by activations that were rounded to bytes. Each run of 32 is an exact sum of integers, and one FMA
/// adds it to the total with both its scales, so every processor gives the same bits.
namespace hotforge::library {

/// The even elements of each eight, and then the odd ones, as the codes lie in the low and high halves of their bytes.
struct RoundedRun {
  uint32_t words[numerics::kRoundedRun / 4];
  float scale;
  float negated_sum;
};

/// A `Dot` has kLanes, `Sums`, `add(sums, signed bytes, codes)`, and `total(sums)` in 32 bits.
template <class Dot>
struct NibbleTiles {
  static constexpr int kLanes = Dot::kLanes;
  static constexpr int kRows = kLanes == 16 ? 8 : 4;
  static constexpr int vectors(int rows) { return rows == 1 ? 4 : 2; }

  HOTFORGE_INLINE static void multiply(const NarrowBlock& block) { TileWalk<NibbleTiles>::run({}, block); }

  template <int kTileRows, int kVectors>
  HOTFORGE_INLINE void run(const NarrowBlock& block, int64_t row, int64_t column) const {
    using Floats = Vector<float, kLanes>;
    using Words = Vector<uint32_t, kLanes>;
    constexpr int64_t kWords = numerics::kRoundedRun / 8;
    auto* totals = reinterpret_cast<float*>(block.scratch);
    for_each_result<kTileRows, kVectors, kLanes>(
        block, row, column, [&](int64_t i, float* c, int64_t count) HOTFORGE_ALWAYS_INLINE {
          store_vector(totals + i * kLanes, block.adds ? load_first<kLanes>(c, count) : Floats{});
        });
    const Scales scales = block.scales;
    const RoundedRun* a[kTileRows];
    const uint32_t* b[kVectors];
    int64_t first_scales[kVectors];
    for (int i = 0; i < kTileRows; ++i) a[i] = block.row<RoundedRun>(row + i);
    for (int v = 0; v < kVectors; ++v) {
      b[v] = block.words(column + int64_t{v} * kLanes);
      first_scales[v] = scales.position(column + int64_t{v} * kLanes, scales.first / scales.block);
    }
    Lookahead ahead = block.lookahead(row, kTileRows, column, int64_t{kVectors} * kLanes);
    int64_t scales_at = 0;
    int64_t left = scales.block - scales.first % scales.block;
    for (int64_t run = 0, runs = block.depth / numerics::kRoundedRun; run < runs; ++run) {
      typename Dot::Sums sums[kTileRows][kVectors] = {};
#pragma nounroll
      for (int64_t word = 0; word < kWords; ++word) {
        const int64_t at = (run * kWords + word) * kNarrowPanel;
        if (kTileRows > 1) ahead.fetch<4 * kVectors * kLanes>();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Words codes[kVectors];
#pragma unroll
          for (int v = 0; v < kVectors; ++v) {
            if (kTileRows == 1 && half == 0 && v * kLanes % 16 == 0) __builtin_prefetch(b[v] + at + kPrefetchWords);
            codes[v] = load_vector<kLanes>(b[v] + at) >> (4 * half) & 0x0f0f0f0f;
          }
#pragma unroll
          for (int i = 0; i < kTileRows * kVectors; ++i)
            Dot::add(sums[i / kVectors][i % kVectors], Words(a[i / kVectors][run].words[2 * word + half]),
                     codes[i % kVectors]);
        }
      }
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = first_scales[v] + scales_at;
        if (kTileRows == 1 && v * kLanes % 16 == 0) __builtin_prefetch(scales.scales + at + kPrefetchWords);
        const Floats scale = load_vector<kLanes>(scales.scales + at);
        const Floats zero = scales.one_zero ? Floats(scales.zeros[0]) : load_vector<kLanes>(scales.zeros + at);
#pragma unroll
        for (int i = 0; i < kTileRows; ++i) {
          float* total = totals + int64_t{i * kVectors + v} * kLanes;
          const Floats sum = __builtin_elementwise_fma(zero, Floats(a[i][run].negated_sum),
                                                       __builtin_convertvector(Dot::total(sums[i][v]), Floats));
          store_vector(total, __builtin_elementwise_fma(sum, scale * a[i][run].scale, load_vector<kLanes>(total)));
        }
      }
      if ((left -= numerics::kRoundedRun) == 0) {
        left = scales.block;
        scales_at += kNarrowPanel;
      }
      if (kTileRows > 1) forget_memory();
    }
    for_each_result<kTileRows, kVectors, kLanes>(
        block, row, column, [&](int64_t i, float* c, int64_t count) HOTFORGE_ALWAYS_INLINE {
          store_first<kLanes>(c, load_vector<kLanes>(totals + i * kLanes), count);
        });
  }
};

/// For an instruction that sums four products in 32 bits.
template <class Instruction, int kWidth>
struct WordSums {
  static constexpr int kLanes = kWidth;
  using Sums = Vector<uint32_t, kLanes>;

  HOTFORGE_INLINE static void add(Sums& sums, const Sums& bytes, const Sums& codes) {
    Instruction::add(sums, bytes, codes);
  }
  HOTFORGE_INLINE static Vector<int32_t, kLanes> total(Sums sums) { return (Vector<int32_t, kLanes>)sums; }
};

}  // namespace hotforge::library
