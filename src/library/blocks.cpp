#include "library/blocks.h"

#include "library/multiply.h"
#include "library/strided.h"

namespace hotforge::library {
namespace {

using namespace numerics::factorisation;

/// Solves `kRows` rows from `first` on in registers, for one run of columns.
template <int kRows, class R, class T>
HOTFORGE_INLINE void solve_strip(Matrix<T> a, Matrix<T> b, Matrix<T> x, int64_t first, const Divisor<T>* diagonal) {
  typename R::V rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = R::load(b.row(first + i));
#pragma clang loop unroll(disable)
  for (int64_t k = 0; k < first; ++k) {
    const auto known = R::load(x.row(k));
#pragma unroll
    for (int i = 0; i < kRows; ++i) rows[i] = R::minus_product(rows[i], a(first + i, k), known);
  }
#pragma unroll
  for (int k = 0; k < kRows; ++k) {
    if (diagonal != nullptr) rows[k] = R::divided(rows[k], diagonal[first + k]);
    R::store(x.row(first + k), rows[k]);
#pragma unroll
    for (int i = k + 1; i < kRows; ++i) rows[i] = R::minus_product(rows[i], a(first + i, first + k), rows[k]);
  }
}

/// The sum of row[k] x[k] for each of the rows. `count` fills whole runs.
template <int kRows, class T>
HOTFORGE_INLINE std::array<T, kRows> dot_rows(const std::array<const T*, kRows>& rows, const T* x, int64_t count) {
  using R = Run<T, kDotBytes>;
  typename R::V straight[kRows] = {};
  typename R::V crossed[kRows] = {};
#pragma clang loop unroll(disable)
  for (int64_t k = 0; k < count; k += R::kCount) {
    const auto known = R::load(x + k);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto factors = R::load(rows[i] + k);
      straight[i] = __builtin_elementwise_fma(factors, known, straight[i]);
      if constexpr (!kIsReal<T>) crossed[i] = __builtin_elementwise_fma(factors, R::swapped(known), crossed[i]);
    }
  }
  std::array<T, kRows> sums;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if constexpr (kIsReal<T>) {
      sums[i] = sum_of_lanes(straight[i]);
    } else {
      sums[i] = {sum_of_lanes(straight[i].even - straight[i].odd), sum_of_lanes(crossed[i])};
    }
  }
  return sums;
}

/// to[j, i] = from[i, j].
template <int kBytes, class T>
HOTFORGE_INLINE void transpose(Matrix<T> from, int64_t rows, int64_t columns, Matrix<T> to) {
  constexpr int kSide = kIsReal<T> ? std::min(kBytes, 32) / sizeof(T) : 1;
  const int64_t whole_rows = kSide > 1 ? rows / kSide * kSide : 0;
  const int64_t whole_columns = columns / kSide * kSide;
  if constexpr (kSide > 1) {
    for (int64_t i = 0; i < whole_rows; i += kSide) {
      for (int64_t j = 0; j < whole_columns; j += kSide) {
        Vector<T, kSide> square[kSide];
#pragma unroll
        for (int k = 0; k < kSide; ++k) square[k] = load_vector<kSide>(from.row(i + k) + j);
        transpose_square<kSide>(square);
#pragma unroll
        for (int k = 0; k < kSide; ++k) store_vector(to.row(j + k) + i, square[k]);
      }
    }
  }
  for (int64_t i = whole_columns < columns ? 0 : whole_rows; i < rows; ++i) {
#pragma clang loop unroll(disable) vectorize(disable)
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) to.row(j)[i] = from.row(i)[j];
  }
}

/// The first of the heaviest elements from `k` on. Whatever lies past `height` weighs nothing.
template <class R, class T>
HOTFORGE_INLINE int64_t find_pivot(const T* column, int64_t k, int64_t height) {
  const auto weight = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  typename R::V most = 0;
#pragma clang loop unroll(disable)
  for (int64_t i = k + 1; i < height; i += R::kCount) {
    const auto weights = R::weight(R::load(column + i));
    most = weights > most ? weights : most;
  }
  const Real<T> heaviest = __builtin_reduce_max(most);
  if (!(heaviest > weight(column[k]))) return k;
  while (k + 1 < height && weight(column[k]) != heaviest) ++k;
  return k;
}

}  // namespace

/// A complex product is two real ones on the rows of b as they are: re(a) b, and i im(a) b.
template <class T>
void Blocks<T>::subtract_product(Matrix<T> c, Matrix<T> a, Matrix<T> b, int64_t rows, int64_t columns,
                                 int64_t depth) const {
  using Part = Real<T>;
  constexpr int64_t kParts = kIsReal<T> ? 1 : 2;
  const MultiplyFunction<Part> multiply = multiply_for<Part>(isa_);
  std::array<int64_t, kBlock> row_offsets;
  std::array<int64_t, kDeepest> depth_offsets;
  for (int64_t i = 0; i < std::min(rows, kBlock); ++i) row_offsets[i] = i * a.row_stride * kParts;
  for (int64_t k = 0; k < std::min(depth, kDeepest); ++k) depth_offsets[k] = k * a.column_stride * kParts;
  for (int64_t k = 0; k < depth; k += kDeepest) {
    for (int64_t i = 0; i < rows; i += kBlock) {
      const int64_t height = std::min(kBlock, rows - i);
      const auto multiply_part = [&](int part, Matrix<T> to, Combine combine) {
        multiply({height, columns * kParts, std::min(kDeepest, depth - k),
                  reinterpret_cast<const Part*>(a.from(i, k).data) + part, row_offsets.data(), depth_offsets.data(),
                  reinterpret_cast<const Part*>(b.row(k)), b.row_stride * kParts, columns * kParts, 0,
                  reinterpret_cast<Part*>(to.data), to.row_stride * kParts, combine});
      };
      multiply_part(0, c.from(i, 0), Combine::Subtract);
      if constexpr (!kIsReal<T>) {
        alignas(64) std::array<Part, kBlock * kPanel * kParts> memory;
        const Matrix<T> imaginary{reinterpret_cast<T*>(memory.data()), kPanel};
        multiply_part(1, imaginary, Combine::Assign);
        const Part sign = a.conjugated ? -1 : 1;
        with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
          for (int64_t row = 0; row < height; ++row) {
            for_each_run<T, kBytes>(0, columns, [&]<class R>(int64_t j) HOTFORGE_ALWAYS_INLINE {
              T* to = c.row(i + row) + j;
              R::store(to, R::load(to) - sign * R::times_i(R::load(imaginary.row(row) + j)));
            });
          }
        });
      }
    }
  }
}

template <class T>
void Blocks<T>::solve(Matrix<T> a, Matrix<T> b, Matrix<T> x, int64_t size, int64_t columns, bool unit_diagonal) const {
  // In a small triangle every product is in registers, and in a larger one most are in the product's tiles.
  const int64_t step = size <= kSmallTriangle ? size : kStrip;
  for (int64_t top = 0; top < size; top += step) {
    const int64_t rows = std::min(step, size - top);
    if (top > 0) subtract_product(x.from(top, 0), a.from(top, 0), x, rows, columns, top);
    const Matrix<T> block = a.from(top, top);
    with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
      std::array<Divisor<T>, kSmallTriangle> divisors;
      for (int64_t i = 0; i < rows && !unit_diagonal; ++i) divisors[i] = Divisor<T>(block(i, i));
      const Divisor<T>* diagonal = unit_diagonal ? nullptr : divisors.data();
      for_each_run<T, kIsReal<T> ? 2 * kBytes : kBytes>(0, columns, [&]<class R>(int64_t j) HOTFORGE_ALWAYS_INLINE {
        const Matrix<T> from = b.from(top, j);
        const Matrix<T> to = x.from(top, j);
        int64_t first = 0;
        for (; first + 4 <= rows; first += 4) solve_strip<4, R>(block, from, to, first, diagonal);
        for (; first < rows; ++first) solve_strip<1, R>(block, from, to, first, diagonal);
      });
    });
  }
}

template <class T>
void Blocks<T>::solve_vector(Matrix<T> a, const T* b, T* x, int64_t size, bool unit_diagonal) const {
  using One = Run<T, sizeof(T)>;
  constexpr int kRows = std::max(4, Run<T, kDotBytes>::kCount);
  const int64_t step = a.column_stride;
  with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE {
    for (int64_t first = 0; first < size; first += kRows) {
      // The last strip repeats its last row.
      const auto row = [&](int i) { return std::min(first + i, size - 1); };
      const int64_t lowest = step > 0 ? 0 : 1 - first;
      std::array<const T*, kRows> rows;
      for (int i = 0; i < kRows; ++i) rows[i] = a.row(row(i)) + lowest;
      const std::array<T, kRows> known = dot_rows<kRows>(rows, x + lowest, first);
      typename One::V rest[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) rest[i] = One::load(b + row(i) * step) - One::load(&known[i]);
#pragma unroll
      for (int k = 0; k < kRows; ++k) {
        if (first + k >= size) return;
        if (!unit_diagonal) rest[k] = One::divided(rest[k], Divisor<T>(a(first + k, first + k)));
        One::store(x + (first + k) * step, rest[k]);
#pragma unroll
        for (int i = k + 1; i < kRows; ++i) rest[i] = One::minus_product(rest[i], a(row(i), first + k), rest[k]);
      }
    }
  });
}

/// It works on a copy whose rows are whole vectors. What those hold outside the triangle is never used.
template <class T>
bool Blocks<T>::factor_diagonal(Matrix<T> a, Matrix<T> u, int64_t size) const {
  static_assert(kBlock % kPadding == 0);
  bool positive = true;
  with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
    using R = Run<T, kBytes>;
    alignas(64) std::array<Real<T>, kBlock * kBlock*(kIsReal<T> ? 1 : 2)> memory;
    const int64_t width = round_up(size, R::kCount);
    const Matrix<T> own{reinterpret_cast<T*>(memory.data()), width};
    for (int64_t i = 0; i < size; ++i) {
      R::store(own.row(i) + width - R::kCount, 0);
      copy_row<kBytes>(a.row(i), size, own.row(i));
    }
    for (int64_t k = 0; k < size; ++k) {
      const Real<T> square = std::real(own(k, k));
      positive &= square > 0;
      const Real<T> root = std::sqrt(square);
#pragma clang loop unroll(disable)
      for (int64_t j = k / R::kCount * R::kCount; j < size; j += R::kCount) {
        const auto run = R::load(own.row(k) + j) / root;
        R::store(own.row(k) + j, run);
#pragma clang loop unroll(disable)
        for (int64_t i = k + 1; i < std::min(size, j + R::kCount); ++i)
          R::store(own.row(i) + j, R::minus_product(R::load(own.row(i) + j), own.adjoint()(i, k), run));
      }
      copy_row<kBytes>(own.row(k), size, u.row(k));
      u.row(k)[k] = root;
    }
  });
  return positive;
}

/// It works on a transposed copy, so that vectors run down the columns, and may overrun them into zeros.
template <class T>
void Blocks<T>::factor_panel(Matrix<T> a, int64_t rows, int64_t columns, int64_t first, int64_t end,
                             int32_t* swaps) const {
  const int64_t height = rows - first;
  const int64_t width = end - first;
  const Matrix<T> panel{scratch(panel_scratch(rows)), height + kPadding};
  with_isa(isa_, [&]<int kBytes>() HOTFORGE_ALWAYS_INLINE {
    using R = Run<T, kBytes>;
    transpose<kBytes>(a.from(first, first), height, width, panel);
    for (int64_t j = 0; j < width; ++j) R::store(panel.row(j) + height, 0);
    for (int64_t k = 0; k < width; ++k) {
      T* column = panel.row(k);
      const int64_t best = find_pivot<R>(column, k, height);
      swaps[first + k] = static_cast<int32_t>(first + best);
      if (best != k) {
        for (int64_t j = 0; j < width; ++j) std::swap(panel.row(j)[k], panel.row(j)[best]);
        T* upper = a.row(first + k);
        T* lower = a.row(first + best);
        for_each_run<T, kBytes>(0, width < columns ? columns : 0, [&]<class Any>(int64_t j) HOTFORGE_ALWAYS_INLINE {
          const auto kept = Any::load(upper + j);
          Any::store(upper + j, Any::load(lower + j));
          Any::store(lower + j, kept);
        });
      }
      const Divisor<T> pivot(column[k] != T{} ? column[k] : T{1});
#pragma clang loop unroll(disable)
      for (int64_t i = k + 1; i < height; i += R::kCount) {
        const auto factors = R::divided(R::load(column + i), pivot);
        R::store(column + i, factors);
#pragma clang loop unroll(disable)
        for (int64_t j = k + 1; j < width; ++j)
          R::store(panel.row(j) + i, R::minus_product(R::load(panel.row(j) + i), panel.row(j)[k], factors));
      }
    }
    transpose<kBytes>(panel, width, height, a.from(first, first));
  });
}

template class Blocks<float>;
template class Blocks<double>;
template class Blocks<std::complex<float>>;
template class Blocks<std::complex<double>>;

}  // namespace hotforge::library
