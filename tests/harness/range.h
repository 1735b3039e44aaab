#pragma once

#include <cmath>
#include <optional>

#include "ir/op.h"

namespace hotforge::tests {

/// The values that a float may have, however the compiler orders, fuses and flushes the arithmetic before it. Both ends
/// are included, and -0 is below +0.
struct Range {
  double low = 0;
  double high = 0;

  static Range of(double value) { return {value, value}; }
  static Range any() { return {1, -1}; }
  bool is_any() const { return low > high; }
  bool is_nan() const { return std::isnan(low); }
  bool is_finite() const { return std::isfinite(low) && std::isfinite(high) && !is_any(); }
  bool is_point() const { return is_nan() || (low == high && std::signbit(low) == std::signbit(high)); }
  bool holds(double value) const;
  double largest() const { return std::max(std::abs(low), std::abs(high)); }
  double smallest() const { return low > 0 ? low : high < 0 ? -high : 0; }
};

double epsilon(ir::DType dtype);
double largest_finite(ir::DType dtype);
Range rounded(ir::DType dtype, long double low, long double high);
/// With room for `margin` more on each side.
Range widened(ir::DType dtype, Range x, long double margin);
/// As arithmetic sees it: a subnormal may count as zero.
Range flushed(ir::DType dtype, Range x);

/// An elementwise op whose operands and result are floats of one type.
Range compute(ir::Op op, ir::DType dtype, Range a, Range b = {}, Range c = {});
/// Nothing if the answer could be either.
std::optional<bool> compare(ir::Op op, ir::DType dtype, Range a, Range b);
std::optional<bool> precedes_in_total_order(Range a, Range b);
Range reduce_precision(ir::DType dtype, Range x, int64_t exponent_bits, int64_t mantissa_bits);

/// A sum of terms in any order, kept in floats of at least the precision of `working`.
class RangeSum {
 public:
  explicit RangeSum(ir::DType working) : working_(working) {}
  void add(Range x) { add_product(x, Range::of(1)); }
  void add_product(Range x, Range y);
  Range result(ir::DType dtype) const;

 private:
  ir::DType working_;
  long double low_ = 0, high_ = 0, magnitude_ = 0;
  double not_finite_ = 0;  ///< The sum of the infinities and NaNs.
  int64_t count_ = 0;
  bool whole_ = true;
  bool any_ = false;
};

}  // namespace hotforge::tests
