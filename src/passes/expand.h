#pragma once

#include "passes/rewrite.h"

/// The rules of the expand passes. Each returns kNoValue for a node that it leaves alone.
namespace hotforge::passes {

Value expand_composite(Builder& b, const Node& node);

Value expand_reduce(Builder& b, const Node& node);
Value expand_reduce_window(Builder& b, const Node& node);
Value expand_scan(Builder& b, const Node& node);
Value expand_select_and_scatter(Builder& b, const Node& node);
Value expand_attention(Builder& b, const Node& node);
Value expand_convolution(Builder& b, const Node& node);
Value expand_transposed_convolution(Builder& b, const Node& node);
Value expand_winograd(Builder& b, const Node& node);
Value expand_column_fft(Builder& b, const Node& node);
Value expand_sort(Builder& b, const Node& node);
Value expand_top_k(Builder& b, const Node& node);
Value expand_threefry(Builder& b, const Node& node);
Value expand_random_bits(Builder& b, const Node& node);
Value expand_cholesky(Builder& b, const Node& node);
Value expand_triangular_solve(Builder& b, const Node& node);
Value expand_lu(Builder& b, const Node& node);
Value expand_complex(Builder& b, const Node& node);
Value expand_narrow(Builder& b, const Node& node);

/// Whether `value` is a constant that `combiner` leaves its other operand unchanged with.
bool is_identity(const Builder& b, Value value, Op combiner);

/// A complex array as two real ones.
struct Parts {
  Expr re;
  Expr im;
};
Parts parts_of(Builder& b, Value z);
/// An elementwise op with a complex result.
Parts complex_arithmetic(Op op, Parts x, Parts y);
Expr complex_abs(Parts z);

}  // namespace hotforge::passes
