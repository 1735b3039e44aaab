#pragma once

#include <utility>

#include "ir/view.h"
#include "support/simd.h"

namespace hotforge::library {

/// Where element `index` of a walk over `axes` is.
inline int64_t offset_of(const ir::Axes& axes, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = length(axes.sizes) - 1; axis > 0; --axis) {
    offset += index % axes.sizes[axis] * axes.strides[axis];
    index /= axes.sizes[axis];
  }
  return axes.sizes.empty() ? 0 : offset + index * axes.strides[0];
}

/// Writes the offsets of `count` elements from `first` on.
inline void list_offsets(const ir::Axes& axes, int64_t first, int64_t count, int64_t* offsets) {
  const int64_t run = axes.sizes.empty() ? 1 : axes.sizes.back();
  const int64_t stride = axes.sizes.empty() ? 0 : axes.strides.back();
  for (int64_t done = 0, skipped = first < run ? first : first % run; done < count; skipped = 0) {
    const int64_t start = offset_of(axes, first + done);
    const int64_t taken = std::min(run - skipped, count - done);
    for (int64_t i = 0; i < taken; ++i) offsets[done + i] = start + i * stride;
    done += taken;
  }
}

template <int kHalf, class V, size_t... kLane>
HOTFORGE_INLINE V interleave(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kLanes = sizeof...(kLane);
  return __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kLanes + kHalf * kLanes / 2)...);
}

/// Of two rows cut into blocks of `kBlock` lanes, the even (`kOdd` 0) or odd blocks, in turns.
template <int kOdd, size_t kBlock, class V, size_t... kLane>
HOTFORGE_INLINE V alternate_blocks(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kLanes = sizeof...(kLane);
  return __builtin_shufflevector(a, b, ((kLane & ~kBlock) + kOdd * kBlock + ((kLane & kBlock) != 0 ? kLanes : 0))...);
}

/// As `interleave`, within each block of `kBlock` lanes.
template <int kHalf, size_t kBlock, class V, size_t... kLane>
HOTFORGE_INLINE V interleave_in_blocks(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kLanes = sizeof...(kLane);
  return __builtin_shufflevector(
      a, b, (kLane / kBlock * kBlock + kLane % kBlock / 2 + kLane % 2 * kLanes + kHalf * kBlock / 2)...);
}

/// Transposes a square of vectors in registers. Shuffles within 16 bytes are the cheap ones, so whole blocks of that
/// size move first, and then each is transposed where it is.
template <int kLanes, int kBlock = kLanes / 2, class V>
HOTFORGE_INLINE void transpose_square(V (&rows)[kLanes]) {
  constexpr int kNarrow = std::min<int>(kLanes, 16 / sizeof(rows[0][0]));
  constexpr auto kEach = std::make_index_sequence<sizeof(V) / sizeof(rows[0][0])>();
  if constexpr (kBlock >= kNarrow) {
#pragma unroll
    for (int pair = 0; pair < kLanes / 2; ++pair) {
      V* upper = rows + pair / kBlock * 2 * kBlock + pair % kBlock;
      const V even = alternate_blocks<0, kBlock>(upper[0], upper[kBlock], kEach);
      upper[kBlock] = alternate_blocks<1, kBlock>(upper[0], upper[kBlock], kEach);
      upper[0] = even;
    }
    transpose_square<kLanes, kBlock / 2>(rows);
  } else {
#pragma unroll
    for (int round = 1; round < kNarrow; round *= 2) {
      V next[kLanes];
#pragma unroll
      for (int pair = 0; pair < kLanes / 2; ++pair) {
        const V* upper = rows + pair / (kNarrow / 2) * kNarrow + pair % (kNarrow / 2);
        next[2 * pair] = interleave_in_blocks<0, kNarrow>(upper[0], upper[kNarrow / 2], kEach);
        next[2 * pair + 1] = interleave_in_blocks<1, kNarrow>(upper[0], upper[kNarrow / 2], kEach);
      }
#pragma unroll
      for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
    }
  }
}

/// A run of `kSide` elements from every `kSide`th offset.
template <int kWidth, int kSide, class T>
HOTFORGE_INLINE Vector<T, kWidth> side_by_side(const T* from, const int64_t* offsets) {
  if constexpr (kWidth == kSide) {
    return load_vector<kSide>(from + offsets[0]);
  } else {
    Vector<T, kWidth> both;
    both.lo = side_by_side<kWidth / 2, kSide>(from, offsets);
    both.hi = side_by_side<kWidth / 2, kSide>(from, offsets + kWidth / 2);
    return both;
  }
}

/// to[i * to_stride + j] = from[column_offsets[j] + i], for i below `rows` and j below `columns`. With a larger
/// `kWidth`, several squares lie side by side in each vector, and one set of shuffles serves them all.
template <int kLanes, int kWidth = kLanes, class T>
HOTFORGE_INLINE void transpose_block(const T* from, const int64_t* column_offsets, int64_t rows, int64_t columns, T* to,
                                     int64_t to_stride) {
  if (rows < kLanes || columns < kWidth) {
    if constexpr (kWidth > kLanes) return transpose_block<kLanes>(from, column_offsets, rows, columns, to, to_stride);
    if constexpr (kLanes > 4) return transpose_block<kLanes / 2>(from, column_offsets, rows, columns, to, to_stride);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to[i * to_stride + j] = from[column_offsets[j] + i];
    }
    return;
  }
  // The last square in each direction overlaps the one before it.
  for (int64_t next_j = 0; next_j < columns; next_j += kWidth) {
    const int64_t j = std::min(next_j, columns - kWidth);
    for (int64_t next_i = 0; next_i < rows; next_i += kLanes) {
      const int64_t i = std::min(next_i, rows - kLanes);
      Vector<T, kWidth> square[kLanes];
#pragma unroll
      for (int k = 0; k < kLanes; ++k) square[k] = side_by_side<kWidth, kLanes>(from + i, column_offsets + j + k);
      transpose_square<kLanes>(square);
#pragma unroll
      for (int k = 0; k < kLanes; ++k) store_vector(to + (i + k) * to_stride + j, square[k]);
    }
  }
}

}  // namespace hotforge::library
