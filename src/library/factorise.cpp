// Cholesky, triangular solve and LU, blocked over the product's register tiles.

#include <numeric>

#include "library/blocks.h"
#include "library/library.h"
#include "library/matrix_lanes.h"

namespace hotforge::library {
namespace {

using namespace numerics::factorisation;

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
      blocks.for_each_panel(first, size > kBlock ? size : 0, rows * first, [&](int64_t column, int64_t width) {
        for (int64_t i = first; i < first + rows; ++i) std::copy_n(a.row(i) + column, width, u.row(i) + column);
        blocks.subtract_product(u.from(first, column), u.from(0, first).adjoint(), u.from(0, column), rows, width,
                                first);
      });
      positive = blocks.factor_diagonal(size > kBlock ? u.from(first, first) : a, u.from(first, first), rows);
      blocks.for_each_panel(first + rows, size, rows * rows, [&](int64_t column, int64_t width) {
        blocks.solve(u.from(first, first).adjoint(), u.from(first, column), u.from(first, column), rows, width, false);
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
    const int64_t columns = this->columns_;
    Matrix<T> a{static_cast<T*>(buffers[0]) + index * size * size, size};
    Matrix<T> b = this->matrix(buffers[1], index);
    Matrix<T> x = this->matrix(buffers[2], index);
    // An upper triangle is a lower one, read backwards.
    if (!lower_) {
      a = {a.from(size - 1, size - 1).data, -size, -1};
      b = {b.row(size - 1), -columns};
      x = {x.row(size - 1), -columns};
    }
    if (columns == 1) return blocks.solve_vector(a, b.data, x.data, size, unit_diagonal_);
    if (columns <= kFewColumns && size > kBlock) return by_columns(blocks, a, b, x);
    if (size <= kSmallTriangle) {
      const auto in_place = [&](int64_t column, int64_t width) {
        blocks.solve(a, b.from(0, column), x.from(0, column), size, width, unit_diagonal_);
      };
      return blocks.for_each_panel(0, columns, size * size, in_place, 16 * Blocks<T>::kPanel);
    }
    blocks.for_each_panel(0, columns, size * size, [&](int64_t column, int64_t width) {
      const Matrix<T> panel{blocks.scratch(size * width), width};
      for (int64_t i = 0; i < size; ++i) std::copy_n(b.row(i) + column, width, panel.row(i));
      blocks.solve(a, panel, panel, size, width, unit_diagonal_);
      for (int64_t i = 0; i < size; ++i) std::copy_n(panel.row(i), width, x.row(i) + column);
    });
  }

 private:
  void by_columns(const Blocks<T>& blocks, Matrix<T> a, Matrix<T> b, Matrix<T> x) const {
    const int64_t size = this->rows_;
    const Matrix<T> vector{blocks.scratch(size) + (lower_ ? 0 : size - 1), a.column_stride};
    for (int64_t column = 0; column < this->columns_; ++column) {
      for (int64_t i = 0; i < size; ++i) *vector.row(i) = b(i, column);
      blocks.solve_vector(a, vector.data, vector.data, size, unit_diagonal_);
      for (int64_t i = 0; i < size; ++i) x.row(i)[column] = *vector.row(i);
    }
  }

  bool lower_;
  bool unit_diagonal_;
};

template <class T>
class Lu : public MatrixRoutine<T, Lu<T>> {
 public:
  using MatrixRoutine<T, Lu>::MatrixRoutine;

  int64_t workspace_bytes() const override {
    return Blocks<T>::panel_scratch(this->rows_) * static_cast<int64_t>(sizeof(T));
  }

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
      blocks.solve(a.from(first, first), a.from(first, column), a.from(first, column), depth, width, true);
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
  if (RoutinePointer routine = make_routine_in_lanes(cholesky, isa)) return routine;
  return make<Cholesky>(cholesky.dtype, cholesky.size, cholesky.size, isa);
}

RoutinePointer make_routine(const kernel::Lu& lu, Isa isa) {
  if (RoutinePointer routine = make_routine_in_lanes(lu, isa)) return routine;
  return make<Lu>(lu.dtype, lu.rows, lu.columns, isa);
}

RoutinePointer make_routine(const kernel::Substitution& solve, Isa isa) {
  if (RoutinePointer routine = make_routine_in_lanes(solve, isa)) return routine;
  return make<TriangularSolve>(solve.dtype, solve.size, solve.columns, isa, solve.lower, solve.unit_diagonal);
}

}  // namespace hotforge::library
