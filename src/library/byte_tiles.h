#pragma once

#include "library/narrow.h"

/// Products of 8-bit integers, for any instruction that multiplies four of them in each 32-bit lane. A `Dot` says how:
///
///   kLanes, kRows, vectors(rows)   the tile
///   Left, left(row, k)             four elements of a row, in every lane
///   Right, right(words)            four elements of each column
///   add(sums, left, right)
///   kIsOffset                      whether a row of zeros gives something else. That is then taken off every row
///   kHasRowTerm                    whether each row ends with a number to take off its sums
namespace hotforge::library {

HOTFORGE_INLINE uint32_t load_word(const std::byte* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

template <class Dot>
class ByteTiles {
 public:
  static constexpr int kLanes = Dot::kLanes;
  static constexpr int kRows = Dot::kRows;
  static constexpr int vectors(int rows) { return Dot::vectors(rows); }

  HOTFORGE_INLINE static void multiply(const NarrowBlock& block) {
    const uint32_t* offsets = nullptr;
    if constexpr (Dot::kIsOffset) {
      NarrowBlock zeros = block;
      zeros.rows = 1;
      zeros.adds = false;
      zeros.next_b = nullptr;
      zeros.c = block.scratch;
      std::byte* row = block.scratch + NarrowBlock::kMostColumns * sizeof(uint32_t);
      std::memset(row, Dot::kZero, block.a_stride);
      zeros.a = row;
      TileWalk<OneRow>::run({}, zeros);
      offsets = static_cast<const uint32_t*>(zeros.c);
    }
    TileWalk<ByteTiles>::run(ByteTiles(offsets), block);
  }

  template <int kTileRows, int kVectors>
  HOTFORGE_INLINE void run(const NarrowBlock& block, int64_t row, int64_t column) const {
    using Sums = Vector<uint32_t, kLanes>;
    Sums sums[kTileRows][kVectors] = {};
    const std::byte* a[kTileRows];
    const uint32_t* b[kVectors];
    const bool in_place = block.run > 0;
    for (int i = 0; i < kTileRows; ++i) a[i] = block.start_of_row(row + i);
    for (int v = 0; v < kVectors; ++v) b[v] = block.words(column + int64_t{v} * kLanes);
    Lookahead ahead = block.lookahead(row, kTileRows, column, int64_t{kVectors} * kLanes);
    const int64_t run = in_place ? block.run : round_up(block.depth, 4);
    for (int64_t k = 0, word = 0; k < block.depth; k += run) {
      for (int64_t at = in_place ? block.depth_offsets[k] : 0, end = at + run; at < end;
           at += 4, word += kNarrowPanel) {
        typename Dot::Right right[kVectors];
        ahead.fetch<4 * kVectors * kLanes>();
#pragma unroll
        for (int v = 0; v < kVectors; ++v) {
          right[v] = Dot::right(load_vector<kLanes>(b[v] + word));
        }
#pragma unroll
        for (int i = 0; i < kTileRows; ++i) {
          const typename Dot::Left left = Dot::left(a[i], at);
#pragma unroll
          for (int v = 0; v < kVectors; ++v) Dot::add(sums[i][v], left, right[v]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kTileRows; ++i) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const int64_t first = column + int64_t{v} * kLanes;
        const int64_t count = v + 1 < kVectors ? kLanes : block.columns - first;
        uint32_t* c = block.result<uint32_t>(row + i, first);
        if (Dot::kHasRowTerm) sums[i][v] -= load_word(a[i] + 2 * round_up(block.depth, kDepthMultiple));
        if (Dot::kIsOffset && offsets_ != nullptr) sums[i][v] -= load_first<kLanes>(offsets_ + first, count);
        if (block.adds) sums[i][v] += load_first<kLanes>(c, count);
        store_first<kLanes>(c, sums[i][v], count);
      }
    }
  }

 private:
  struct OneRow;
  explicit ByteTiles(const uint32_t* offsets = nullptr) : offsets_(offsets) {}

  const uint32_t* offsets_;
};

template <class Dot>
struct ByteTiles<Dot>::OneRow : ByteTiles<Dot> {
  OneRow() = default;
  static constexpr int kRows = 1;
};

/// For an instruction that takes the bytes as they are. If it wants the left operand with the other signedness, `flip`
/// prepares the rows, which moves every element by 128.
template <class Instruction, int kWidth, bool kFlipped>
struct FourBytes {
  static constexpr int kLanes = kWidth;
  /// AVX2 has 16 registers, and AVX-512 and Arm have 32.
  static constexpr int kRows = 6;
  static constexpr int vectors(int rows) { return kLanes == 8 && rows > 1 ? 2 : 4; }
  static constexpr bool kIsOffset = kFlipped;
  static constexpr bool kHasRowTerm = false;
  static constexpr int kZero = 0x80;
  using Left = Vector<uint32_t, kLanes>;
  using Right = Left;

  HOTFORGE_INLINE static Left left(const std::byte* row, int64_t k) { return load_word(row + k); }
  HOTFORGE_INLINE static Right right(Right words) { return words; }
  HOTFORGE_INLINE static void add(Left& sums, const Left& left, const Right& right) {
    Instruction::add(sums, left, right);
  }
};

/// For AVX2 without VNNI, and signed weights.
void add_byte_pairs(Multipliers& multipliers, ir::DType lhs);

inline void flip(const std::byte* given, std::byte* row, int64_t depth) {
  for (int64_t k = 0; k < depth; ++k) row[k] = given[k] ^ std::byte{0x80};
}

}  // namespace hotforge::library
