#include "library/multiply.h"

#include <algorithm>

#include "library/lanes.h"
#include "library/lookahead.h"

namespace hotforge::library {
namespace {

constexpr int64_t kPrefetchRows = 12;
/// A tile this deep runs long enough to fetch its part of the result meanwhile.
constexpr int64_t kPrefetchDepth = 64;

template <class T, int kBytes>
struct Tiles {
  static constexpr int kLanes = kBytes / sizeof(T);
  using V = Vector<T, kLanes>;

  HOTFORGE_INLINE static V multiply_add(V a, V b, V sum) {
    if constexpr (std::is_integral_v<T>) {
      return a * b + sum;
    } else {
      return __builtin_elementwise_fma(a, b, sum);
    }
  }

  template <int kRows, int kVectors, bool kMasked>
  HOTFORGE_INLINE static void tile(const Block<T>& block, int64_t row, const T* b, T* c, int64_t width) {
    const Vector<bool, kLanes> last = first_lanes<kLanes>(width - int64_t{kVectors - 1} * kLanes);
    const auto load = [&](const T* from, int v) HOTFORGE_ALWAYS_INLINE {
      return kMasked && v == kVectors - 1 ? __builtin_masked_load(last, from + v * kLanes, V{})
                                          : load_vector<kLanes>(from + v * kLanes);
    };
    const T* a[kRows];
    V sums[kRows][kVectors] = {};
#pragma unroll
    for (int i = 0; i < kRows; ++i) a[i] = block.a + block.row_offsets[row + i];
    if (block.depth >= kPrefetchDepth) {
#pragma unroll
      for (int i = 0; i < kRows * kVectors; ++i)
        __builtin_prefetch(c + i / kVectors * block.c_stride + i % kVectors * kLanes, 1, 2);
    }
    const int64_t b_stride = block.b_stride;
    const int64_t* const end = block.depth_offsets + block.depth;
    Lookahead ahead(block.next_b != nullptr ? block.next_b : b, block.next_b != nullptr ? b_stride * sizeof(T) : 0,
                    block.depth, block.rows, row, kRows);
    // Two steps of AVX-512 at once would spill its sums.
#pragma unroll(kBytes == 64 ? 1 : 2)
    for (const int64_t* offset = block.depth_offsets; offset != end; ++offset, b += b_stride) {
      V right[kVectors];
      ahead.fetch<kVectors * kBytes>();
#pragma unroll
      for (int v = 0; v < kVectors && kRows >= 4 && kBytes == 64; ++v)
        __builtin_prefetch(b + kPrefetchRows * b_stride + v * kLanes);
#pragma unroll
      for (int v = 0; v < kVectors; ++v) right[v] = load(b, v);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const V left = a[i][*offset];
#pragma unroll
        for (int v = 0; v < kVectors; ++v) sums[i][v] = multiply_add(left, right[v], sums[i][v]);
      }
    }
    const int64_t c_stride = block.c_stride;
    const Combine combine = block.combine;
    if (!kMasked && width == int64_t{kVectors} * kLanes)
      return finish(sums, c, c_stride, int64_t{kVectors} * kLanes, combine);
    finish(sums, c, c_stride, width, combine);
  }

  template <int kRows, int kVectors>
  HOTFORGE_INLINE static void finish(const V (&sums)[kRows][kVectors], T* c, int64_t c_stride, int64_t width,
                                     Combine combine) {
#pragma unroll
    for (int i = 0; i < kRows; ++i, c += c_stride) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const int64_t count = v + 1 < kVectors ? kLanes : width - int64_t{v} * kLanes;
        V result = sums[i][v];
        if (combine != Combine::Assign) {
          const V old = load_first<kLanes>(c + v * kLanes, count);
          result = combine == Combine::Add ? old + result : old - result;
        }
        store_first<kLanes>(c + v * kLanes, result, count);
      }
    }
  }

  template <int kRows, int kVectors = product_tile_vectors(kBytes)>
  HOTFORGE_INLINE static void tile_of_width(const Block<T>& block, int64_t row, const T* b, T* c, int64_t width) {
    if constexpr (kVectors > 1) {
      if (width <= int64_t{kVectors - 1} * kLanes) return tile_of_width<kRows, kVectors - 1>(block, row, b, c, width);
    }
    if (block.is_padded || width == int64_t{kVectors} * kLanes)
      return tile<kRows, kVectors, false>(block, row, b, c, width);
    tile<kRows, kVectors, true>(block, row, b, c, width);
  }

  /// These rows of `a` stay in the first-level cache while all of `b` passes by.
  template <int kRows, int kVectors = product_tile_vectors(kBytes)>
  HOTFORGE_INLINE static void strip(const Block<T>& block, int64_t row) {
    constexpr int64_t kWidth = int64_t{kVectors} * kLanes;
    const T* b = block.b;
    for (int64_t first = 0; first < block.columns; first += block.panel, b += block.panel_stride) {
      const int64_t columns = std::min(block.panel, block.columns - first);
      for (int64_t column = 0; column < columns; column += kWidth) {
        tile_of_width<kRows, kVectors>(block, row, b + column, block.c + row * block.c_stride + first + column,
                                       std::min(kWidth, columns - column));
      }
    }
  }

  /// One row has too few sums in a tile to hide the latency of their FMAs, so it takes several tiles at once. Returns
  /// the rest of the block.
  HOTFORGE_INLINE static Block<T> long_row(Block<T> block, int64_t row) {
    constexpr int kVectors = 8;
    constexpr int64_t kWidth = int64_t{kVectors} * kLanes;
    const bool is_one_panel = block.panel >= block.columns;
    if (block.columns < kWidth || (!is_one_panel && (kWidth % block.panel != 0 || block.panel % kLanes != 0)))
      return block;
    int64_t offsets[kVectors];
    for (int64_t v = 0; v < kVectors; ++v)
      offsets[v] = is_one_panel ? v * kLanes : v * kLanes / block.panel * block.panel_stride + v * kLanes % block.panel;
    const T* a = block.a + block.row_offsets[row];
    for (; block.columns >= kWidth; block.columns -= kWidth, block.c += kWidth) {
      V sums[kVectors] = {};
      const T* b = block.b;
      for (int64_t k = 0; k < block.depth; ++k, b += block.b_stride) {
#pragma unroll
        for (int v = 0; v < kVectors; ++v)
          sums[v] = multiply_add(a[block.depth_offsets[k]], load_vector<kLanes>(b + offsets[v]), sums[v]);
      }
#pragma unroll
      for (int64_t v = 0; v < kVectors; ++v) {
        T* c = block.c + row * block.c_stride + v * kLanes;
        store_vector(c, block.combine == Combine::Assign ? sums[v]
                        : block.combine == Combine::Add  ? load_vector<kLanes>(c) + sums[v]
                                                         : load_vector<kLanes>(c) - sums[v]);
      }
      block.b += is_one_panel ? kWidth : kWidth / block.panel * block.panel_stride;
    }
    return block;
  }

  HOTFORGE_INLINE static void run(const Block<T>& block) {
    int64_t row = 0;
    // A narrow block needs more rows to keep the FMA units busy.
    if (std::is_floating_point_v<T> && block.columns <= kLanes) {
      for (; row + 8 <= block.rows && row + 12 != block.rows; row += 8) strip<8, 1>(block, row);
    }
    // Integers are rare, and each height of tile adds much code.
    if constexpr (std::is_integral_v<T>) {
      for (; row + 4 <= block.rows; row += 4) strip<4>(block, row);
      for (; row < block.rows; ++row) strip<1>(block, row);
      return;
    }
    for (; row + 6 <= block.rows && row + 8 != block.rows; row += 6) strip<6>(block, row);
    for (; row + 4 <= block.rows; row += 4) strip<4>(block, row);
    for (; row + 2 <= block.rows; row += 2) strip<2, 4>(block, row);
    if (row < block.rows) strip<1, 4>(long_row(block, row), row);
  }
};

template <class T>
struct Multiply {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const Block<T>& block) {
    Tiles<T, kBytes>::run(block);
  }
};

}  // namespace

template <class T>
MultiplyFunction<T> multiply_for(Isa isa) {
  return Multiversioned<Multiply<T>, const Block<T>&>::for_isa(isa);
}

template MultiplyFunction<float> multiply_for<float>(Isa);
template MultiplyFunction<double> multiply_for<double>(Isa);
template MultiplyFunction<uint32_t> multiply_for<uint32_t>(Isa);
template MultiplyFunction<uint64_t> multiply_for<uint64_t>(Isa);

}  // namespace hotforge::library
