#pragma once

#include "library/fft_plan.h"

namespace hotforge::library {

/// One line transformed as a matrix: down its columns, and after a twist along its rows. Vectors and threads then go
/// across those, and each short transform stays in cache.
template <class T>
class MatrixFft {
 public:
  /// The matrix's rows, or 0 if the length has no such factor.
  static int64_t rows_for(int64_t length);

  /// For a length without large prime factors.
  explicit MatrixFft(int64_t length);

  /// The elements of `between`.
  int64_t room() const;
  int64_t workspace_bytes() const;

  /// `from` may be `to`. `between` is aligned, and `workspace` is null unless there is one thread.
  void run(const Pair<T>* from, Pair<T>* between, Pair<T>* to, bool inverse, Isa isa, int threads,
           std::byte* workspace) const;

 private:
  template <int kLanes, class V>
  void down_columns(const Pair<T>* from, int64_t column, T sign, Pair<V>* memory, Pair<V>* between) const;
  template <int kLanes, class V>
  void along_rows(Pair<V>* between, int64_t row, Pair<T> scale, Pair<V>* memory, Pair<T>* to) const;

  int64_t rows_;
  int64_t columns_;
  FftPlan<T> of_column_;
  FftPlan<T> of_row_;
  /// The twist at [row, column] is the product of one for the column's block and one for its place there.
  std::vector<Pair<T>> block_twists_;
  std::vector<Pair<T>> place_twists_;
};

}  // namespace hotforge::library
