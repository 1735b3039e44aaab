#pragma once

#include "harness/run.h"
#include "ir/expr.h"

namespace hotforge::tests {

/// Grows a graph by random moves, each of which takes a value and adds a few nodes.
class Generator {
 public:
  using DType = ir::DType;
  using Expr = ir::Expr;
  using Op = ir::Op;
  using Type = ir::Type;
  using Value = ir::Value;
  using Values = ir::Values;

  struct Style {
    bool whole_numbers;
    int64_t most_elements;
    /// If not empty, only these moves are made. A few moves, repeated, meet each other in ways that a mix seldom does.
    std::vector<uint64_t> focus;
    int depth = 0;
  };

  Generator(ir::Builder& b, Random& random, Style style)
      : b_(b), random_(random), style_(std::move(style)), pool_(b.parameters()) {}

  void grow(int steps);
  Expr recent();
  static Type random_type(Random& random, int64_t most_elements);

 private:
  // random_program.cpp: choices, elementwise ops and control flow.
  static DType random_dtype(Random& random);
  /// 0 if `limit` is.
  int64_t below(int64_t limit) { return limit <= 0 ? 0 : static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t odds) { return below(odds) == 0; }
  template <class List>
  typename List::value_type one_of(const List& list) {
    return list[below(length(list))];
  }
  Dims shuffled(Dims dims);
  Dims some_axes(int64_t rank) { return sublist(shuffled(sequence(0, rank)), 0, rank == 0 ? 0 : 1 + below(rank)); }
  bool fits(const Dims& dims, int64_t factor = 1) const { return product(dims) <= factor * style_.most_elements; }
  /// Some value, made to fit `type`.
  Expr like(const Type& type);
  Expr scalar(DType dtype) { return like({dtype, {}}); }
  Expr constant(const Type& type);
  Expr tame(Expr x) const;
  Expr cast(Expr x, DType dtype) const;
  /// The sign and payload of a NaN are not promised, so none may reach an op that would show them.
  static Expr without_nan(Expr x);
  Op op_for(DType dtype, std::vector<Op> exact_ops, const std::vector<Op>& inexact_ops);
  Value unary(Expr x), binary(Expr x), choose(Expr x), convert(Expr x), bits(Expr x), map(Expr x), control(Expr x);
  Values nested(ir::Builder& inner, const std::vector<Type>& results);

  // random_movement.cpp
  Value reshape(Expr x), transpose(Expr x), broadcast(Expr x), slice(Expr x), pad(Expr x), concatenate(Expr x);
  Value dynamic(Expr x), gather(Expr x), scatter(Expr x);
  Expr indices(const Dims& dims, int64_t limit);
  struct Indexing;
  Indexing indexing(const Dims& dims);

  // random_folds.cpp
  Op combiner(DType dtype);
  ir::Region combining(DType dtype, Op op) const;
  Value initial_value(DType dtype, Op op);
  Value fold(Expr x), normalise(Expr x), arg_extreme(Expr x), windows(Expr x), scan(Expr x), unpool(Expr x);
  Value sort(Expr x), dot(Expr x), convolution(Expr x), fft(Expr x), linear_algebra(Expr x);
  Value through_narrow_type(Expr x, DType wide);
  Expr dominant_diagonal(const Type& type);

  ir::Builder& b_;
  Random& random_;
  Style style_;
  Values pool_;
};

}  // namespace hotforge::tests
