#pragma once

#include <array>

#include "ir/numerics.h"
#include "kernel/plan.h"
#include "kernel/routine.h"
#include "library/runs.h"
#include "support/thread_pool.h"

namespace hotforge::library {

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

/// What factorisations are built from. Only the matrix `a` may have strided rows.
template <class T>
class Blocks {
 public:
  static constexpr int64_t kPanel = 256 / sizeof(T);
  /// The elements of the widest vector.
  static constexpr int64_t kPadding = 64 / sizeof(T);

  Blocks(Isa isa, const kernel::CallContext& context) : isa_(isa), context_(context) {}

  /// Each thread has its own.
  T* scratch(int64_t count) const {
    if (context_.workspace != nullptr) return reinterpret_cast<T*>(context_.workspace);
    thread_local Scratch memory;
    return memory.get<T>(count);
  }

  /// c -= a b, for at most kPanel columns.
  void subtract_product(Matrix<T> c, Matrix<T> a, Matrix<T> b, int64_t rows, int64_t columns, int64_t depth) const;

  /// Solves a x = b for a lower triangle. `x` may be `b`. Past kSmallTriangle rows it has to be, with at most kPanel
  /// columns.
  void solve(Matrix<T> a, Matrix<T> b, Matrix<T> x, int64_t size, int64_t columns, bool unit_diagonal) const;

  /// The same for one column, whose elements follow each other as those of a's rows do: forwards or backwards.
  void solve_vector(Matrix<T> a, const T* b, T* x, int64_t size, bool unit_diagonal) const;

  /// Factors up to kBlock rows as u* u, in the upper triangle. Returns whether they were positive definite.
  bool factor_diagonal(Matrix<T> a, Matrix<T> u, int64_t size) const;

  /// Eliminates up to kNarrow columns, [first, end), swapping whole rows.
  void factor_panel(Matrix<T> a, int64_t rows, int64_t columns, int64_t first, int64_t end, int32_t* swaps) const;
  static int64_t panel_scratch(int64_t rows) { return (rows + kPadding) * numerics::factorisation::kNarrow; }

  /// Calls `body(first, width)` for each panel of [begin, end), on several threads if `work` per column justifies it.
  template <class Body>
  void for_each_panel(int64_t begin, int64_t end, int64_t work, Body body, int64_t widest = kPanel) const {
    if (begin >= end) return;
    const double products = static_cast<double>(work) * static_cast<double>(end - begin) * (kIsReal<T> ? 1 : 4);
    const bool large = products > 8 * kernel::kParallelCost;
    if (large) context_.interruption_point();
    const int threads = large ? context_.threads : 1;
    if (threads == 1 && end - begin <= widest) return body(begin, end - begin);
    // Narrower panels run less well, and give the same bits.
    int64_t width = widest;
    while (4 * width > kPanel && 2 * ceil_div(end - begin, width) < threads) width /= 2;
    parallel_for(threads, ceil_div(end - begin, width),
                 [&](int64_t panel) { body(begin + panel * width, std::min(width, end - begin - panel * width)); });
  }

 private:
  Isa isa_;
  const kernel::CallContext& context_;
};

}  // namespace hotforge::library
