#pragma once

#include "ir/builder.h"

namespace hotforge::ir {

/// A value with its builder, so that an expansion can be written as arithmetic. A plain number becomes a constant of
/// the other operand's type.
struct Expr {
  Builder* builder;
  Value value;

  operator Value() const { return value; }
  const Type& type() const { return builder->type(value); }
  DType dtype() const { return builder->dtype(value); }
  Expr wrap(Value other) const { return {builder, other}; }
  Expr like(double number) const { return wrap(builder->splat(type(), number)); }
  Expr like_bits(uint64_t bits) const { return wrap(builder->splat_bits(type(), bits)); }
  Expr to(DType target) const { return wrap(builder->convert(value, target)); }
  Expr as(DType target) const { return wrap(builder->bitcast(value, target)); }
  Expr apply(Op op) const { return wrap(builder->add(op, {value})); }
  Expr apply(Op op, Expr other) const { return wrap(builder->add(op, {value, other.value})); }
};

template <class T>
concept Number = std::is_arithmetic_v<T>;

// C++ leaves open the order in which operands are evaluated. That only changes the numbering of the nodes.
#define HOTFORGE_EXPR_BINARY(name, op, first, second)                        \
  inline Expr name(Expr a, Expr b) { return (first).apply(Op::op, second); } \
  template <Number T>                                                        \
  Expr name(Expr a, T b) {                                                   \
    return name(a, a.like(static_cast<double>(b)));                          \
  }                                                                          \
  template <Number T>                                                        \
  Expr name(T a, Expr b) {                                                   \
    return name(b.like(static_cast<double>(a)), b);                          \
  }
HOTFORGE_EXPR_BINARY(operator+, Add, a, b)
HOTFORGE_EXPR_BINARY(operator-, Sub, a, b)
HOTFORGE_EXPR_BINARY(operator*, Mul, a, b)
HOTFORGE_EXPR_BINARY(operator/, Div, a, b)
HOTFORGE_EXPR_BINARY(operator&, And, a, b)
HOTFORGE_EXPR_BINARY(operator|, Or, a, b)
HOTFORGE_EXPR_BINARY(operator^, Xor, a, b)
HOTFORGE_EXPR_BINARY(operator<<, Shl, a, b)
HOTFORGE_EXPR_BINARY(operator>>, ShrLogical, a, b)
HOTFORGE_EXPR_BINARY(eq, Eq, a, b)
HOTFORGE_EXPR_BINARY(ne, Ne, a, b)
HOTFORGE_EXPR_BINARY(operator<, Lt, a, b)
HOTFORGE_EXPR_BINARY(operator<=, Le, a, b)
HOTFORGE_EXPR_BINARY(operator>, Lt, b, a)
HOTFORGE_EXPR_BINARY(operator>=, Le, b, a)
HOTFORGE_EXPR_BINARY(maximum, Max, a, b)
HOTFORGE_EXPR_BINARY(minimum, Min, a, b)
#undef HOTFORGE_EXPR_BINARY

inline Expr operator-(Expr x) { return x.apply(Op::Neg); }
inline Expr operator~(Expr x) { return x.apply(Op::Not); }
inline Expr abs(Expr x) { return x.apply(Op::Abs); }
inline Expr sqrt(Expr x) { return x.apply(Op::Sqrt); }
inline Expr is_nan(Expr x) { return ne(x, x); }
inline Expr fma(Expr a, Expr b, Expr c) { return a.wrap(a.builder->add(Op::Fma, {a, b, c})); }
inline Expr select(Expr test, Expr a, Expr b) { return a.wrap(a.builder->add(Op::Select, {test, a, b})); }
template <Number T>
Expr select(Expr test, T a, Expr b) {
  return select(test, b.like(static_cast<double>(a)), b);
}
template <Number T>
Expr select(Expr test, Expr a, T b) {
  return select(test, a, a.like(static_cast<double>(b)));
}

/// The encoding, as an unsigned integer.
inline Expr bits_of(Expr x) { return x.as(unsigned_type(info(x.dtype()).bits)); }
inline Expr sign_bit_set(Expr x) { return x.as(signed_type(info(x.dtype()).bits)) < 0; }

inline Expr copy_sign(Expr magnitude, Expr sign) {
  const Expr bits = bits_of(sign);
  return (bits_of(abs(magnitude)) | (bits & bits.like_bits(uint64_t{1} << (info(sign.dtype()).bits - 1))))
      .as(sign.dtype());
}

}  // namespace hotforge::ir
