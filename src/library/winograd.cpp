// A 3x3 convolution by Winograd's F(2x2, 3x3): each 4x4 tile of the input gives 2x2 results for 16 products, not 36.
// Its transforms only add, subtract and halve, so it is as accurate as the direct sum. Larger tiles would not be.

#include <array>
#include <vector>

#include "library/library.h"
#include "library/multiply.h"
#include "support/memory.h"
#include "support/simd.h"

namespace hotforge::library {
namespace {

constexpr int kPoints = 16;
constexpr int64_t kLine = 16;  ///< Floats in a cache line.
/// Weights up to this size stay in the second-level cache. Larger ones are worth reading for more tiles at once.
constexpr int64_t kCachedWeights = 512 << 10;

/// The range runs over blocks of tiles, and within each over panels of output channels.
class WinogradRoutine : public kernel::Routine {
 public:
  WinogradRoutine(const Winograd& convolution, Isa isa, int threads)
      : w_(convolution),
        isa_(isa),
        multiply_(multiply_for<float>(isa)),
        tile_rows_(ceil_div(w_.output[1], 2)),
        tile_columns_(ceil_div(w_.output[2], 2)),
        tiles_(w_.output[0] * tile_rows_ * tile_columns_),
        panels_(ceil_div(w_.output[3], w_.panel)),
        row_stride_(round_up(depth(), kLine)),
        zeros_(depth()) {
    const int64_t weight_bytes = kPoints * depth() * w_.output[3] * static_cast<int64_t>(sizeof(float));
    int64_t blocks = ceil_div(tiles_, weight_bytes <= kCachedWeights ? 24 : 54);
    // With little to share, each thread gets the same number of panels.
    while (blocks < 4 * int64_t{threads} && blocks * panels_ % threads != 0 && tiles_ / (blocks + 1) >= 12) ++blocks;
    block_ = ceil_div(tiles_, blocks);
    blocks = ceil_div(tiles_, block_);
    extent = blocks * panels_;
    grain = blocks >= 4 * int64_t{threads} ? panels_ : ceil_div(extent, threads);
    cost = 1.5 * static_cast<double>(tiles_ * kPoints * (depth() + 4) * ceil_div(w_.output[3], kLine));
    for (int64_t row = 0; row < block_; ++row) row_offsets_.push_back(row * row_stride_);
    for (int64_t k = 0; k < depth(); ++k) depth_offsets_.push_back(k);
  }

  std::string name() const override {
    return fmt::format("winograd {}x{}x{}x{}", kPoints, tiles_, w_.output[3], depth());
  }

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext&) const override {
    thread_local Scratch scratch;
    // The extra line keeps the points of a tile out of each other's cache sets.
    const int64_t input_stride = block_ * row_stride_ + kLine;
    const int64_t sum_stride = block_ * w_.panel + kLine;
    auto* inputs = scratch.get<float>(kPoints * (input_stride + sum_stride));
    float* sums = inputs + kPoints * input_stride;
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t first = unit / panels_ * block_;
      const int64_t count = std::min(block_, tiles_ - first);
      const int64_t panel = unit % panels_;
      const int64_t channels = std::min(w_.panel, w_.output[3] - panel * w_.panel);
      if (unit == begin || panel == 0) {
        with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
          for (int64_t i = 0; i < count; ++i) {
            transform_input<kBytes / 4>(static_cast<const float*>(buffers[0]), tile_at(first + i),
                                        inputs + i * row_stride_, input_stride);
          }
        });
      }
      for (int64_t point = 0; point < kPoints; ++point) {
        const float* weights = static_cast<const float*>(buffers[1]) + (point * panels_ + panel) * depth() * w_.panel;
        multiply_({count, channels, depth(), inputs + point * input_stride, row_offsets_.data(), depth_offsets_.data(),
                   weights, w_.panel, w_.panel, 0, sums + point * sum_stride, w_.panel, Combine::Assign});
      }
      with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
        for (int64_t i = 0; i < count; ++i) {
          transform_output<kBytes / 4>(sums + i * w_.panel, sum_stride, tile_at(first + i), channels,
                                       static_cast<float*>(buffers[2]) + panel * w_.panel);
        }
      });
    }
  }

 private:
  /// The first of its results.
  struct Tile {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  int64_t depth() const { return w_.input[3]; }

  Tile tile_at(int64_t index) const {
    const int64_t line = index / tile_columns_;
    return {line / tile_rows_, 2 * (line % tile_rows_), 2 * (index % tile_columns_)};
  }

  /// Null outside the image.
  template <class T>
  static T* pixel(T* data, const Dims& dims, int64_t image, int64_t row, int64_t column) {
    const bool inside = row >= 0 && row < dims[1] && column >= 0 && column < dims[2];
    return inside ? data + ((image * dims[1] + row) * dims[2] + column) * dims[3] : nullptr;
  }

  template <int kLanes>
  HOTFORGE_INLINE void transform_input(const float* x, Tile tile, float* to, int64_t stride) const {
    using V = Vector<float, kLanes>;
    std::array<const float*, kPoints> from;
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      from[i] = pixel(x, w_.input, tile.image, tile.row - w_.top + i / 4, tile.column - w_.left + i % 4);
      if (from[i] == nullptr) from[i] = zeros_.data();
    }
    const int64_t channels = depth();
    for (int64_t next = 0; next < channels; next += kLanes) {
      // The last vector overlaps the one before it.
      const int64_t c = std::min(next, channels - kLanes);
      V rows[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        V d[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) d[j] = load_vector<kLanes>(from[4 * i + j] + c);
        rows[i][0] = d[0] - d[2];
        rows[i][1] = d[1] + d[2];
        rows[i][2] = d[2] - d[1];
        rows[i][3] = d[1] - d[3];
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        store_vector(to + j * stride + c, rows[0][j] - rows[2][j]);
        store_vector(to + (4 + j) * stride + c, rows[1][j] + rows[2][j]);
        store_vector(to + (8 + j) * stride + c, rows[2][j] - rows[1][j]);
        store_vector(to + (12 + j) * stride + c, rows[1][j] - rows[3][j]);
      }
    }
  }

  template <int kLanes>
  HOTFORGE_INLINE void transform_output(const float* sums, int64_t stride, Tile tile, int64_t channels,
                                        float* y) const {
    using V = Vector<float, kLanes>;
    std::array<float*, 4> to;
#pragma unroll
    for (int i = 0; i < 4; ++i) to[i] = pixel(y, w_.output, tile.image, tile.row + i / 2, tile.column + i % 2);
    for (int64_t c = 0; c < channels; c += kLanes) {
      V rows[4][2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        V m[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) m[j] = load_vector<kLanes>(sums + (4 * i + j) * stride + c);
        rows[i][0] = m[0] + m[1] + m[2];
        rows[i][1] = m[1] - m[2] - m[3];
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int j = i % 2;
        const V result = i < 2 ? rows[0][j] + rows[1][j] + rows[2][j] : rows[1][j] - rows[2][j] - rows[3][j];
        if (to[i] == nullptr) continue;
        if (c + kLanes <= channels) {
          store_vector(to[i] + c, result);
        } else {
          __builtin_masked_store(first_lanes<kLanes>(channels - c), result, to[i] + c);
        }
      }
    }
  }

  Winograd w_;
  Isa isa_;
  MultiplyFunction<float> multiply_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t tiles_;
  int64_t panels_;
  int64_t row_stride_;
  int64_t block_ = 0;
  std::vector<float> zeros_;
  std::vector<int64_t> row_offsets_;
  std::vector<int64_t> depth_offsets_;
};

}  // namespace

RoutinePointer make_winograd(const Winograd& convolution, Isa isa, int threads) {
  return std::make_unique<WinogradRoutine>(convolution, isa, threads);
}

}  // namespace hotforge::library
