#pragma once

#include "passes/rewrite.h"

/// Products whose operands stay as narrow as they were given.
namespace hotforge::passes {

/// A value that is (codes - zeros) * scales in f32, for whole zero points. All three have its shape.
struct Dequantised {
  Value codes;  ///< Of 4 or 8 bits.
  Value zeros;
  Value scales;
};
std::optional<Dequantised> match_dequantised(Builder& b, Value value);

/// Whether strides show that the value does not change along these axes.
bool is_uniform_along(const Graph& graph, Value value, const Dims& axes);

/// What `value` was before conversions that lose nothing.
Value before_widening(Builder& b, Value value);

/// A matrix of weights as ir::Op::ScaledDot reads it, before it is packed. Each array has the columns last.
struct ScaledWeights {
  Value bytes;
  Value scales;
  Value zeros;  ///< Or a scalar.
  int64_t bits;
  int64_t block;
  bool allows_bytes = false;
};
/// The result has the free axes of `lhs`, and then one for the columns.
Value scaled_dot(Builder& b, Value lhs, const Dims& contracted, const ScaledWeights& weights);

/// The same product by a packed right operand, if that is narrow or dequantised. Otherwise kNoValue.
Value pack_narrow_product(Builder& b, const Node& dot);

/// A ScaledDot or PackedDot as a plain Dot, given the operands of its Packs. Those have the columns last.
Value scaled_as_dot(Builder& b, const Node& node, const Values& unpacked);

}  // namespace hotforge::passes
