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

/// For many rows, which repay pairing a panel's terms once. Both chains and the totals then stay in registers.
template <class Instruction>
class PairedTiles {
 public:
  static constexpr int kLanes = 16;
  static constexpr int kRows = 4;
  static constexpr int vectors(int) { return kNarrowPanel / kLanes; }

  HOTFORGE_INLINE static void multiply(const NarrowBlock& block) {
    // A panel this deep takes 32 KB of the first-level cache.
    constexpr int64_t kDepth = 512;
    auto* paired = reinterpret_cast<uint32_t*>(block.scratch);
    for (int64_t column = 0; column < block.columns; column += kNarrowPanel) {
      for (int64_t k = 0; k < block.depth; k += kDepth) {
        NarrowBlock part = block;
        part.columns = std::min(kNarrowPanel, block.columns - column);
        part.depth = std::min(kDepth, block.depth - k);
        part.a += 2 * k;
        part.b = paired;
        part.c = block.result<float>(0, column);
        part.adds = block.adds || k > 0;
        const uint32_t* words = block.words(column) + k / 2 * kNarrowPanel;
        for (int64_t at = 0; at < ir::packed_words(ir::DType::BF16, part.depth) * kNarrowPanel;
             at += 2 * kNarrowPanel) {
          const auto first = load_vector<kNarrowPanel>(words + at);
          const auto second = load_vector<kNarrowPanel>(words + at + kNarrowPanel);
          store_vector(paired + at, even_terms(first, second));
          store_vector(paired + at + kNarrowPanel, odd_terms(first, second));
        }
        TileWalk<PairedTiles>::run({}, part);
      }
    }
  }

  template <int kTileRows, int kVectors>
  HOTFORGE_INLINE void run(const NarrowBlock& block, int64_t row, int64_t column) const {
    using Sums = Vector<float, kLanes>;
    Sums totals[kTileRows * kVectors];
    for_each_result<kTileRows, kVectors, kLanes>(block, row, column,
                                                 [&](int64_t i, float* c, int64_t count) HOTFORGE_ALWAYS_INLINE {
                                                   totals[i] = block.adds ? load_first<kLanes>(c, count) : Sums{};
                                                 });
    const uint32_t* a[kTileRows];
    for (int i = 0; i < kTileRows; ++i) a[i] = block.row<uint32_t>(row + i);
    const uint32_t* b = block.b + column;
    for (int64_t chunk = 0, depth = block.depth; 2 * chunk < depth; chunk += ir::kChunkWords) {
      Sums sums[2][kTileRows * kVectors] = {};
#pragma nounroll
      for (int64_t word = chunk; word < chunk + ir::kChunkWords; word += 2) {
#pragma unroll
        for (int i = 0; i < 2 * kTileRows * kVectors; ++i) {
          const int parity = i / (kTileRows * kVectors);
          const int place = i % (kTileRows * kVectors);
          Instruction::add(
              sums[parity][place], Vector<uint32_t, kLanes>(a[place / kVectors][word + parity]),
              load_vector<kLanes>(b + (word + parity) * kNarrowPanel + int64_t{place % kVectors} * kLanes));
        }
      }
#pragma unroll
      for (int i = 0; i < kTileRows * kVectors; ++i) totals[i] += sums[0][i] + sums[1][i];
    }
    for_each_result<kTileRows, kVectors, kLanes>(
        block, row, column,
        [&](int64_t i, float* c, int64_t count) HOTFORGE_ALWAYS_INLINE { store_first<kLanes>(c, totals[i], count); });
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
