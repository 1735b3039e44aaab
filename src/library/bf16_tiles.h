#pragma once

#include "library/narrow.h"

/// Products of two bf16 operands, in the order of AMX, so that every processor gives its bits: for each 32 of the
/// depth, one chain of FMAs takes the even terms and one the odd, both from zero, and their sum is added to the total.
namespace hotforge::library {

/// A `Chain` takes kWords words of the depth at a time:
///
///   Right, even(words), odd(words)       the terms of each column
///   add(sums, row, word, parity, right)
template <class Chain>
struct Bf16Tiles {
  static constexpr int kLanes = Chain::kLanes;
  static constexpr int kRows = 6;
  static constexpr int vectors(int rows) { return rows == 1 ? 4 : product_tile_vectors(4 * kLanes); }

  HOTFORGE_INLINE static void multiply(const NarrowBlock& block) { TileWalk<Bf16Tiles>::run({}, block); }

  template <int kTileRows, int kVectors>
  HOTFORGE_INLINE void run(const NarrowBlock& block, int64_t row, int64_t column) const {
    using Sums = Vector<float, kLanes>;
    // Each total, and after it its even chain.
    auto* totals = reinterpret_cast<float*>(block.scratch);
    for_each_result<kTileRows, kVectors, kLanes>(
        block, row, column, [&](int64_t i, float* c, int64_t count) HOTFORGE_ALWAYS_INLINE {
          store_vector(totals + 2 * i * kLanes, block.adds ? load_first<kLanes>(c, count) : Sums{});
        });
    const uint32_t* a[kTileRows];
    const uint32_t* b[kVectors];
    for (int i = 0; i < kTileRows; ++i) a[i] = block.row<uint32_t>(row + i);
    for (int v = 0; v < kVectors; ++v) b[v] = block.words(column + int64_t{v} * kLanes);
    for (int64_t chunk = 0, depth = block.depth; 2 * chunk < depth; chunk += ir::kChunkWords) {
#pragma unroll
      for (int parity = 0; parity < 2; ++parity) {
        Sums sums[kTileRows * kVectors] = {};
#pragma nounroll
        for (int64_t word = chunk; word < chunk + ir::kChunkWords; word += Chain::kWords) {
          typename Chain::Right right[kVectors];
#pragma unroll
          for (int v = 0; v < kVectors; ++v)
            right[v] = parity == 0 ? Chain::even(b[v] + word * kNarrowPanel) : Chain::odd(b[v] + word * kNarrowPanel);
#pragma unroll
          for (int i = 0; i < kTileRows * kVectors; ++i)
            Chain::add(sums[i], a[i / kVectors], word, parity, right[i % kVectors]);
        }
#pragma unroll
        for (int64_t i = 0; i < kTileRows * kVectors; ++i) {
          float* total = totals + 2 * i * kLanes;
          if (parity == 0) store_vector(total + kLanes, sums[i]);
          if (parity == 1)
            store_vector(total, load_vector<kLanes>(total) + (load_vector<kLanes>(total + kLanes) + sums[i]));
        }
        forget_memory();
      }
    }
    for_each_result<kTileRows, kVectors, kLanes>(
        block, row, column, [&](int64_t i, float* c, int64_t count) HOTFORGE_ALWAYS_INLINE {
          store_first<kLanes>(c, load_vector<kLanes>(totals + 2 * i * kLanes), count);
        });
  }
};

/// Two words become their even terms and their odd ones. vdpbf16ps adds the upper half's product first, so the earlier
/// term goes there.
template <class Words>
HOTFORGE_INLINE Words even_terms(Words first, Words second) {
  return first << 16 | (second & 0xffff);
}

template <class Words>
HOTFORGE_INLINE Words odd_terms(Words first, Words second) {
  return (first & 0xffff0000) | second >> 16;
}

/// For an instruction that adds two products to each lane, one after the other. `pair_terms` prepares the rows.
template <class Instruction>
struct PairedChain {
  static constexpr int kLanes = 16;
  static constexpr int kWords = 2;
  using Right = Vector<uint32_t, kLanes>;

  HOTFORGE_INLINE static Right even(const uint32_t* words) {
    return even_terms(load_vector<kLanes>(words), load_vector<kLanes>(words + kNarrowPanel));
  }
  HOTFORGE_INLINE static Right odd(const uint32_t* words) {
    return odd_terms(load_vector<kLanes>(words), load_vector<kLanes>(words + kNarrowPanel));
  }
  HOTFORGE_INLINE static void add(Vector<float, kLanes>& sums, const uint32_t* row, int64_t word, int parity,
                                  const Right& right) {
    Instruction::add(sums, Right(row[word + parity]), right);
  }
};

inline void pair_terms(const std::byte* given, std::byte* row, int64_t depth) {
  for (int64_t k = 0; k < depth; k += 16) {
    auto words = load_vector<8>(reinterpret_cast<const uint32_t*>(given + 2 * k));
    const Vector<uint32_t, 4> first = words.even;
    const Vector<uint32_t, 4> second = words.odd;
    words.even = even_terms(first, second);
    words.odd = odd_terms(first, second);
    store_vector(row + 2 * k, words);
  }
}

}  // namespace hotforge::library
