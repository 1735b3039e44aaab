#pragma once

#include <span>

#include "harness/range.h"
#include "ir/graph.h"

namespace hotforge::tests {

/// What is known about one element. An integer is known wholly, in `bits`, or not at all.
struct Element {
  Range re;
  Range im;
  uint64_t bits = 0;

  static Element any() { return {Range::any(), Range::any()}; }
  static Element integer(ir::DType dtype, uint64_t value) { return {.bits = ir::truncate_bits(dtype, value)}; }
  static Element truth(std::optional<bool> value) { return value ? Element{.bits = *value} : any(); }
  /// From memory.
  static Element read(ir::DType dtype, const void* data);
  static Element number(ir::DType dtype, double value);
  bool is_any() const { return re.is_any() || im.is_any(); }
};
using Elements = std::vector<Element>;

Element convert(ir::DType from, ir::DType to, const Element& x);
/// An op on operands of type `dtype` that needs no attribute.
Element compute(ir::Op op, ir::DType dtype, const Element& a, const Element& b = {}, const Element& c = {});
/// Any elementwise node of `graph`.
Element compute(const ir::Graph& graph, const ir::Node& node, std::span<const Element> operands);

/// Terms that one op combines in any order.
class Total {
 public:
  Total(ir::Op combiner, ir::DType dtype, ir::DType working);
  /// Narrow floats are summed in f32.
  Total(ir::Op combiner, ir::DType dtype) : Total(combiner, dtype, std::max(ir::real_type(dtype), ir::DType::F32)) {}
  void add(const Element& x);
  void add_product(const Element& x, const Element& y);
  Element result() const;

 private:
  bool is_float_sum() const { return combiner_ == ir::Op::Add && dtype_ > ir::DType::U64; }

  ir::Op combiner_;
  ir::DType dtype_;
  ir::DType working_;
  RangeSum re_, im_;
  std::optional<Element> running_;
  int64_t count_ = 0;
  /// The products of the factors above and below 1, between which every partial product lies.
  double large_ = 1, small_ = 1;
};

}  // namespace hotforge::tests
