#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <span>

namespace hotforge {

template <class T, size_t N>
using SmallVector = boost::container::small_vector<T, N>;

/// Sizes, strides, or a list of axes.
using Dims = SmallVector<int64_t, 4>;

template <class Range>
int64_t length(const Range& range) {
  return static_cast<int64_t>(range.size());
}

template <class Range, class T>
bool contains(const Range& range, const T& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

/// The position of `value`, or -1.
template <class Range, class T>
int64_t index_of(const Range& range, const T& value) {
  const auto found = std::find(range.begin(), range.end(), value);
  return found == range.end() ? -1 : found - range.begin();
}

template <class Range, class Other>
void append(Range& range, const Other& more) {
  range.insert(range.end(), more.begin(), more.end());
}

template <class Range>
Range sublist(const Range& range, int64_t begin, int64_t end) {
  return Range(range.begin() + begin, range.begin() + end);
}

/// `range[p]` for each p of `positions`.
template <class Range>
Range pick(const Range& range, const Dims& positions) {
  Range picked;
  for (const int64_t position : positions) picked.push_back(range[position]);
  return picked;
}

inline Dims join(Dims first, const Dims& second, const Dims& third = {}) {
  append(first, second);
  append(first, third);
  return first;
}

/// begin, begin + 1, ..., end - 1.
inline Dims sequence(int64_t begin, int64_t end) {
  Dims values;
  for (int64_t value = begin; value < end; ++value) values.push_back(value);
  return values;
}

/// The axes below `rank` that `axes` lacks, ascending.
inline Dims other_axes(int64_t rank, const Dims& axes) {
  Dims others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!contains(axes, axis)) others.push_back(axis);
  }
  return others;
}

inline Dims inverse_permutation(const Dims& permutation) {
  Dims inverse(permutation.size());
  for (int64_t i = 0; i < length(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

/// Wraps on overflow, which only the other axes of an empty array can cause.
inline int64_t product(const Dims& dims) {
  uint64_t result = 1;
  for (const int64_t dim : dims) result *= dim;
  return static_cast<int64_t>(result);
}

inline Dims row_major_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (int64_t axis = length(dims) - 1; axis > 0; --axis) strides[axis - 1] = product({strides[axis], dims[axis]});
  return strides;
}

inline bool all_equal(const Dims& dims, int64_t value) {
  return std::all_of(dims.begin(), dims.end(), [&](int64_t dim) { return dim == value; });
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - static_cast<int64_t>(a % b < 0); }

}  // namespace hotforge
