#include "library/matrix_fft.h"

#include <cmath>
#include <cstring>

#include "kernel/work.h"
#include "library/strided.h"
#include "support/memory.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace {

/// The lanes of the widest vector.
constexpr int64_t kBlock = 16;

/// Lanes from `count` on are zero.
template <int kLanes, class T>
HOTFORGE_INLINE Pair<Vector<T, kLanes>> load_pairs(const Pair<T>* from, int64_t count = kLanes) {
  Vector<T, 2 * kLanes> both;
  if (count >= kLanes) [[likely]] {
    both = load_vector<2 * kLanes>(&from->re);
  } else {
    T some[2 * kLanes] = {};
    std::memcpy(some, from, count * sizeof(Pair<T>));
    both = load_vector<2 * kLanes>(some);
  }
  return {both.even, both.odd};
}

template <int kLanes, class T, class V>
HOTFORGE_INLINE void store_pairs(Pair<T>* to, Pair<V> x, int64_t count) {
  const V halves[2] = {interleave<0>(x.re, x.im, std::make_index_sequence<kLanes>()),
                       interleave<1>(x.re, x.im, std::make_index_sequence<kLanes>())};
  if (count >= kLanes) [[likely]] {
    store_vector(&to->re, halves[0]);
    store_vector(&to[kLanes / 2].re, halves[1]);
  } else {
    std::memcpy(to, halves, count * sizeof(Pair<T>));
  }
}

}  // namespace

template <class T>
int64_t MatrixFft<T>::rows_for(int64_t length) {
  auto rows = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  while (rows >= kBlock && length % rows != 0) --rows;
  return rows >= kBlock ? rows : 0;
}

template <class T>
MatrixFft<T>::MatrixFft(int64_t length)
    : rows_(rows_for(length)), columns_(length / rows_), of_column_(rows_), of_row_(columns_) {
  const auto twist = [&](int64_t row, int64_t column) {
    return unit_root(row * column % length, length).template as<T>();
  };
  for (int64_t column = 0; column < columns_; column += kBlock) {
    for (int64_t row = 0; row < rows_; ++row) block_twists_.push_back(twist(row, column));
  }
  for (int64_t row = 0; row < rows_; ++row) {
    for (int64_t place = 0; place < kBlock; ++place) place_twists_.push_back(twist(row, place));
  }
}

template <class T>
int64_t MatrixFft<T>::room() const {
  return round_up(rows_, kBlock) * columns_;
}

template <class T>
int64_t MatrixFft<T>::workspace_bytes() const {
  return 2 * columns_ * kBlock * static_cast<int64_t>(sizeof(Pair<T>));
}

/// Leaves the rows in `between` as `along_rows` needs them: one in each lane.
template <class T>
template <int kLanes, class V>
HOTFORGE_INLINE void MatrixFft<T>::down_columns(const Pair<T>* from, int64_t column, T sign, Pair<V>* memory,
                                                Pair<V>* between) const {
  const int64_t count = columns_ - column;
  for (int64_t row = 0; row < rows_; ++row) {
    const Pair<V> x = load_pairs<kLanes>(from + row * columns_ + column, count);
    memory[row] = {x.re, x.im * sign};
  }
  const Pair<V>* x = of_column_.run(memory, memory + rows_);
  for (int64_t top = 0; top < rows_; top += kLanes) {
    V re[kLanes];
    V im[kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const int64_t row = std::min(top + i, rows_ - 1);
      const Pair<V> twisted = x[row] * load_pairs<kLanes>(&place_twists_[row * kBlock + column % kBlock]) *
                              block_twists_[column / kBlock * rows_ + row];
      re[i] = twisted.re;
      im[i] = twisted.im;
    }
    transpose_square<kLanes>(re);
    transpose_square<kLanes>(im);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (i < count) between[top / kLanes * columns_ + column + i] = {re[i], im[i]};
    }
  }
}

template <class T>
template <int kLanes, class V>
HOTFORGE_INLINE void MatrixFft<T>::along_rows(Pair<V>* between, int64_t row, Pair<T> scale, Pair<V>* memory,
                                              Pair<T>* to) const {
  const Pair<V>* x = of_row_.run(between + row / kLanes * columns_, memory);
  for (int64_t k = 0; k < columns_; ++k)
    store_pairs<kLanes>(to + k * rows_ + row, Pair<V>{x[k].re * scale.re, x[k].im * scale.im}, rows_ - row);
}

template <class T>
void MatrixFft<T>::run(const Pair<T>* from, Pair<T>* between, Pair<T>* to, bool inverse, Isa isa, int threads,
                       std::byte* workspace) const {
  // The inverse transform is the forward one between two conjugations.
  const T sign = inverse ? -1 : 1;
  const T scale = inverse ? 1 / static_cast<T>(rows_ * columns_) : 1;
  const int64_t shares = std::clamp<int64_t>(rows_ * columns_ / (kernel::kLeastShare / 4), 1, 4 * int64_t{threads});
  for (const bool is_first : {true, false}) {
    parallel_for(threads, shares, [&](int64_t share) {
      thread_local Scratch own;
      std::byte* memory = workspace != nullptr ? workspace : own.get<std::byte>(workspace_bytes());
      with_isa(isa, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
        constexpr int kLanes = kBytes / sizeof(T);
        using Pairs = Pair<Vector<T, kLanes>>;
        auto* vectors = reinterpret_cast<Pairs*>(memory);
        const int64_t groups = ceil_div(is_first ? columns_ : rows_, kLanes);
        for (int64_t group = groups * share / shares; group < groups * (share + 1) / shares; ++group) {
          if (is_first) {
            down_columns<kLanes>(from, group * kLanes, sign, vectors, reinterpret_cast<Pairs*>(between));
          } else {
            along_rows<kLanes>(reinterpret_cast<Pairs*>(between), group * kLanes, {scale, sign * scale}, vectors, to);
          }
        }
      });
    });
  }
}

template class MatrixFft<float>;
template class MatrixFft<double>;

}  // namespace hotforge::library
