// Cholesky, triangular solve and LU, blocked over the product's register tiles.

#include <array>
#include <complex>
#include <numeric>

#include "ir/numerics.h"
#include "kernel/plan.h"
#include "library/library.h"
#include "library/multiply.h"
#include "support/simd.h"
#include "support/thread_pool.h"

namespace hotforge::library {
namespace {

using namespace numerics::factorisation;

template <class T>
constexpr bool kIsReal = std::is_floating_point_v<T>;

/// c - a b.
template <class T>
HOTFORGE_INLINE T minus_product(T c, T a, T b) {
  if constexpr (kIsReal<T>) {
    return __builtin_elementwise_fma(-a, b, c);
  } else {
    return {c.real() - (a.real() * b.real() - a.imag() * b.imag()),
            c.imag() - (a.real() * b.imag() + a.imag() * b.real())};
  }
}

/// A strided matrix.
template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride = 1;
  bool conjugated = false;

  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride, conjugated};
  }
  Matrix adjoint() const { return {data, column_stride, row_stride, !conjugated}; }
  T* row(int64_t index) const { return data + index * row_stride; }
  HOTFORGE_INLINE T operator()(int64_t row, int64_t column) const {
    const T value = data[row * row_stride + column * column_stride];
    if constexpr (!kIsReal<T>) return conjugated ? std::conj(value) : value;
    return value;
  }
};

/// The building blocks. Only the matrix `a` may have strided rows.
template <class T>
class Blocks {
 public:
  static constexpr int64_t kPanel = 256 / sizeof(T);

  Blocks(Isa isa, const kernel::CallContext& context) : isa_(isa), context_(context) {}

  /// Each thread has its own.
  T* scratch(int64_t count) const {
    if (context_.workspace != nullptr) return reinterpret_cast<T*>(context_.workspace);
    thread_local Scratch memory;
    return memory.get<T>(count);
  }

  /// c -= a b.
  void subtract_product(Matrix<T> c, Matrix<T> a, Matrix<T> b, int64_t rows, int64_t columns, int64_t depth) const {
    if constexpr (kIsReal<T>) {
      std::array<int64_t, kBlock> row_offsets;
      std::array<int64_t, kDeepest> depth_offsets;
      for (int64_t i = 0; i < std::min(rows, kBlock); ++i) row_offsets[i] = i * a.row_stride;
      for (int64_t k = 0; k < std::min(depth, kDeepest); ++k) depth_offsets[k] = k * a.column_stride;
      for (int64_t k = 0; k < depth; k += kDeepest) {
        for (int64_t i = 0; i < rows; i += kBlock) {
          multiply_for<T>(isa_)({std::min(kBlock, rows - i), columns, std::min(kDeepest, depth - k), a.from(i, k).data,
                                 row_offsets.data(), depth_offsets.data(), b.row(k), b.row_stride, columns, 0, c.row(i),
                                 c.row_stride, Combine::Subtract});
        }
      }
    } else {
      with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE {
        for (int64_t i = 0; i < rows; ++i) {
          for (int64_t k = 0; k < depth; ++k) subtract_row(c.row(i), a(i, k), b.row(k), columns);
        }
      });
    }
  }

  /// Replaces b by the solution of a x = b, for a lower triangle.
  void solve(Matrix<T> a, Matrix<T> b, int64_t size, int64_t columns, bool unit_diagonal) const {
    for (int64_t first = 0; first < size; first += kStrip) {
      const int64_t end = std::min(first + kStrip, size);
      subtract_product(b.from(first, 0), a.from(first, 0), b, end - first, columns, first);
      with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE {
        for (int64_t i = first; i < end; ++i) {
          for (int64_t k = first; k < i; ++k) subtract_row(b.row(i), a(i, k), b.row(k), columns);
          if (!unit_diagonal) divide_row(b.row(i), a(i, i), columns);
        }
      });
    }
  }

  /// Factors a diagonal block as u* u, in its upper triangle. Returns whether it was positive definite.
  bool factor_diagonal(Matrix<T> u, int64_t size) const {
    bool positive = true;
    with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE {
      for (int64_t k = 0; k < size; ++k) {
        const auto square = std::real(u(k, k));
        positive &= square > 0;
        u.row(k)[k] = std::sqrt(square);
        divide_row(u.row(k) + k + 1, u(k, k), size - k - 1);
        for (int64_t i = k + 1; i < size; ++i) subtract_row(u.row(i) + i, u.adjoint()(i, k), u.row(k) + i, size - i);
      }
    });
    return positive;
  }

  /// Eliminates columns [first, end), swapping whole rows.
  void factor_panel(Matrix<T> a, int64_t rows, int64_t columns, int64_t first, int64_t end, int32_t* swaps) const {
    const auto weight = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
    with_isa(isa_, [&]<int>() HOTFORGE_ALWAYS_INLINE {
      for (int64_t k = first; k < end; ++k) {
        int64_t best = k;
        auto heaviest = weight(a(k, k));
        for (int64_t i = k + 1; i < rows; ++i) {
          if (weight(a(i, k)) > heaviest) heaviest = weight(a(best = i, k));
        }
        swaps[k] = static_cast<int32_t>(best);
        if (best != k) std::swap_ranges(a.row(k), a.row(k) + columns, a.row(best));
        const T pivot = a(k, k);
        for (int64_t i = k + 1; i < rows; ++i) {
          if (pivot != T{}) a.row(i)[k] /= pivot;
          subtract_row(a.row(i) + k + 1, a(i, k), a.row(k) + k + 1, end - k - 1);
        }
      }
    });
  }

  /// Calls `body(first, width)` for each panel of [begin, end), on several threads if `work` per column justifies it.
  template <class Body>
  void for_each_panel(int64_t begin, int64_t end, int64_t work, Body body) const {
    const bool large = static_cast<double>(work) * static_cast<double>(end - begin) > 4 * kernel::kParallelCost;
    if (large) context_.interruption_point();
    const int threads = large ? context_.threads : 1;
    // Narrower panels run less well, and give the same bits.
    int64_t width = kPanel;
    while (4 * width > kPanel && 2 * ceil_div(end - begin, width) < threads) width /= 2;
    parallel_for(threads, ceil_div(end - begin, width),
                 [&](int64_t panel) { body(begin + panel * width, std::min(width, end - begin - panel * width)); });
  }

 private:
  HOTFORGE_INLINE static void subtract_row(T* __restrict row, T factor, const T* __restrict other, int64_t count) {
#pragma clang loop interleave(disable) vectorize_predicate(enable)
    for (int64_t j = 0; j < count; ++j) row[j] = minus_product(row[j], factor, other[j]);
  }

  HOTFORGE_INLINE static void divide_row(T* row, T divisor, int64_t count) {
    for (int64_t j = 0; j < count; ++j) row[j] /= divisor;
  }

  Isa isa_;
  const kernel::CallContext& context_;
};

/// Runs `one` for each matrix of a batch.
template <class T, class Derived>
class MatrixRoutine : public kernel::Routine {
 public:
  MatrixRoutine(int64_t rows, int64_t columns, Isa isa) : rows_(rows), columns_(columns), isa_(isa) {}

  void run(void* const* buffers, int64_t begin, int64_t end, const kernel::CallContext& context) const override {
    for (int64_t index = begin; index < end; ++index)
      static_cast<const Derived*>(this)->one(Blocks<T>(isa_, context), buffers, index);
  }

 protected:
  Matrix<T> matrix(void* buffer, int64_t index) const {
    return {static_cast<T*>(buffer) + index * rows_ * columns_, columns_};
  }

  int64_t rows_;
  int64_t columns_;
  Isa isa_;
};

template <class T>
class Cholesky : public MatrixRoutine<T, Cholesky<T>> {
 public:
  using MatrixRoutine<T, Cholesky>::MatrixRoutine;

  void one(const Blocks<T>& blocks, void* const* buffers, int64_t index) const {
    const int64_t size = this->rows_;
    const Matrix<T> a = this->matrix(buffers[0], index);
    const Matrix<T> u = this->matrix(buffers[1], index);
    bool positive = true;
    for (int64_t first = 0; first < size && positive; first += kBlock) {
      const int64_t rows = std::min(kBlock, size - first);
      blocks.for_each_panel(first, size, rows * first, [&](int64_t column, int64_t width) {
        for (int64_t i = first; i < first + rows; ++i) std::copy_n(a.row(i) + column, width, u.row(i) + column);
        blocks.subtract_product(u.from(first, column), u.from(0, first).adjoint(), u.from(0, column), rows, width,
                                first);
      });
      positive = blocks.factor_diagonal(u.from(first, first), rows);
      blocks.for_each_panel(first + rows, size, rows * rows, [&](int64_t column, int64_t width) {
        blocks.solve(u.from(first, first).adjoint(), u.from(first, column), rows, width, false);
      });
    }
    constexpr auto kNan = std::numeric_limits<decltype(std::real(T{}))>::quiet_NaN();
    for (int64_t i = 0; i < size; ++i) {
      std::fill_n(u.row(i), i, T{});
      if (!positive) std::fill_n(u.row(i) + i, size - i, T{1} * kNan);
    }
  }
};

template <class T>
class TriangularSolve : public MatrixRoutine<T, TriangularSolve<T>> {
 public:
  TriangularSolve(int64_t size, int64_t columns, Isa isa, bool lower, bool unit_diagonal)
      : MatrixRoutine<T, TriangularSolve>(size, columns, isa), lower_(lower), unit_diagonal_(unit_diagonal) {}

  int64_t workspace_bytes() const override {
    return this->rows_ * std::min(this->columns_, Blocks<T>::kPanel) * static_cast<int64_t>(sizeof(T));
  }

  void one(const Blocks<T>& blocks, void* const* buffers, int64_t index) const {
    const int64_t size = this->rows_;
    Matrix<T> a{static_cast<T*>(buffers[0]) + index * size * size, size};
    // An upper triangle is a lower one, read backwards.
    if (!lower_) a = {a.from(size - 1, size - 1).data, -size, -1};
    const Matrix<T> b = this->matrix(buffers[1], index);
    const Matrix<T> x = this->matrix(buffers[2], index);
    blocks.for_each_panel(0, this->columns_, size * size, [&](int64_t column, int64_t width) {
      const Matrix<T> panel{blocks.scratch(size * width), width};
      for (int64_t i = 0; i < size; ++i) std::copy_n(b.row(lower_ ? i : size - 1 - i) + column, width, panel.row(i));
      blocks.solve(a, panel, size, width, unit_diagonal_);
      for (int64_t i = 0; i < size; ++i) std::copy_n(panel.row(i), width, x.row(lower_ ? i : size - 1 - i) + column);
    });
  }

 private:
  bool lower_;
  bool unit_diagonal_;
};

template <class T>
class Lu : public MatrixRoutine<T, Lu<T>> {
 public:
  using MatrixRoutine<T, Lu>::MatrixRoutine;

  void one(const Blocks<T>& blocks, void* const* buffers, int64_t index) const {
    const int64_t rows = this->rows_;
    const int64_t steps = std::min(rows, this->columns_);
    const Matrix<T> a = this->matrix(buffers[1], index);
    int32_t* swaps = static_cast<int32_t*>(buffers[2]) + index * steps;
    int32_t* order = static_cast<int32_t*>(buffers[3]) + index * rows;
    std::copy_n(this->matrix(buffers[0], index).data, rows * this->columns_, a.data);
    factor(blocks, a, 0, steps, swaps);
    update(blocks, a, 0, steps, this->columns_);
    std::iota(order, order + rows, 0);
    for (int64_t k = 0; k < steps; ++k) std::swap(order[k], order[swaps[k]]);
  }

 private:
  /// Halves the columns until they are few, so that nearly all the work is in products.
  void factor(const Blocks<T>& blocks, Matrix<T> a, int64_t first, int64_t end, int32_t* swaps) const {
    if (end - first <= kNarrow) return blocks.factor_panel(a, this->rows_, this->columns_, first, end, swaps);
    const int64_t middle = first + round_up((end - first) / 2, kNarrow);
    factor(blocks, a, first, middle, swaps);
    update(blocks, a, first, middle, end);
    factor(blocks, a, middle, end, swaps);
  }

  /// Applies the eliminated columns [first, middle) to the columns [middle, end).
  void update(const Blocks<T>& blocks, Matrix<T> a, int64_t first, int64_t middle, int64_t end) const {
    const int64_t depth = middle - first;
    blocks.for_each_panel(middle, end, depth * (this->rows_ - first), [&](int64_t column, int64_t width) {
      blocks.solve(a.from(first, first), a.from(first, column), depth, width, true);
      blocks.subtract_product(a.from(middle, column), a.from(middle, first), a.from(first, column),
                              this->rows_ - middle, width, depth);
    });
  }
};

template <template <class> class Routine, class... Args>
RoutinePointer make(ir::DType dtype, Args... args) {
  if (dtype == ir::DType::F32) return std::make_unique<Routine<float>>(args...);
  if (dtype == ir::DType::F64) return std::make_unique<Routine<double>>(args...);
  if (dtype == ir::DType::C64) return std::make_unique<Routine<std::complex<float>>>(args...);
  return std::make_unique<Routine<std::complex<double>>>(args...);
}

}  // namespace

RoutinePointer make_routine(const kernel::Cholesky& cholesky, Isa isa) {
  return make<Cholesky>(cholesky.dtype, cholesky.size, cholesky.size, isa);
}

RoutinePointer make_routine(const kernel::Lu& lu, Isa isa) { return make<Lu>(lu.dtype, lu.rows, lu.columns, isa); }

RoutinePointer make_routine(const kernel::Substitution& solve, Isa isa) {
  return make<TriangularSolve>(solve.dtype, solve.size, solve.columns, isa, solve.lower, solve.unit_diagonal);
}

}  // namespace hotforge::library
