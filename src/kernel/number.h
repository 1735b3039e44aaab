#pragma once

#include "kernel/scalar.h"

/// Two number types with one interface, so that arithmetic is written once: Direct computes, Symbolic emits code.
namespace hotforge::kernel {

/// What a code generator offers to Symbolic numbers.
class Emitter {
 public:
  using Handle = uintptr_t;

  virtual ~Emitter() = default;
  virtual Handle emit_constant(DType type, uint64_t bits) = 0;
  /// `type` is that of the last operand. The op's arity says how many operands count.
  virtual Handle emit(Op op, DType result, DType type, Handle a, Handle b, Handle c) = 0;
};

template <class T>
struct Direct {
  using Type = T;
  template <class U>
  using Of = Direct<U>;

  T value;

  HOTFORGE_INLINE Direct like(T constant) const { return {constant}; }
  template <Op kOp>
  HOTFORGE_INLINE auto apply(Direct b = {}, Direct c = {}) const {
    const auto result = scalar::apply<kOp>(value, b.value, c.value);
    return Direct<std::remove_const_t<decltype(result)>>{result};
  }
  HOTFORGE_INLINE Direct where(Direct<bool> test, Direct otherwise) const {
    return {test.value ? value : otherwise.value};
  }
  template <class U>
  HOTFORGE_INLINE Direct<U> converted() const {
    return {scalar::convert<U>(value)};
  }
  template <class U>
  HOTFORGE_INLINE Direct<U> reinterpreted() const {
    return {scalar::from_bits<U>(scalar::bits(value))};
  }
};

template <class T>
struct Symbolic {
  using Type = T;
  template <class U>
  using Of = Symbolic<U>;

  Emitter* emitter = nullptr;
  Emitter::Handle value = 0;

  Symbolic like(T constant) const { return {emitter, emitter->emit_constant(kDTypeOf<T>, scalar::bits(constant))}; }
  template <Op kOp>
  auto apply(Symbolic b = {}, Symbolic c = {}) const {
    return make<std::conditional_t<ir::is_comparison(kOp), bool, T>>(kOp, value, b.value, c.value);
  }
  Symbolic where(Symbolic<bool> test, Symbolic otherwise) const {
    return make<T>(Op::Select, test.value, value, otherwise.value);
  }
  template <class U>
  Symbolic<U> converted() const {
    return make<U>(Op::Convert, value, 0, 0);
  }
  template <class U>
  Symbolic<U> reinterpreted() const {
    return make<U>(Op::Bitcast, value, 0, 0);
  }

 private:
  template <class U>
  Symbolic<U> make(Op op, Emitter::Handle a, Emitter::Handle b, Emitter::Handle c) const {
    return {emitter, emitter->emit(op, kDTypeOf<U>, kDTypeOf<T>, a, b, c)};
  }
};

template <class V>
concept Numeric = requires { typename V::template Of<bool>; };

template <class V>
using Literal = typename V::Type;
template <class V>
using Mask = typename V::template Of<bool>;

#define HOTFORGE_NUMBER_BINARY(name, op, first, second) \
  template <Numeric V>                                  \
  HOTFORGE_INLINE auto name(V a, V b) {                 \
    return (first).template apply<Op::op>(second);      \
  }                                                     \
  template <Numeric V>                                  \
  HOTFORGE_INLINE auto name(V a, Literal<V> b) {        \
    return name(a, a.like(b));                          \
  }                                                     \
  template <Numeric V>                                  \
  HOTFORGE_INLINE auto name(Literal<V> a, V b) {        \
    return name(b.like(a), b);                          \
  }
HOTFORGE_NUMBER_BINARY(operator+, Add, a, b)
HOTFORGE_NUMBER_BINARY(operator-, Sub, a, b)
HOTFORGE_NUMBER_BINARY(operator*, Mul, a, b)
HOTFORGE_NUMBER_BINARY(operator/, Div, a, b)
HOTFORGE_NUMBER_BINARY(operator&, And, a, b)
HOTFORGE_NUMBER_BINARY(operator|, Or, a, b)
HOTFORGE_NUMBER_BINARY(operator^, Xor, a, b)
HOTFORGE_NUMBER_BINARY(operator<<, Shl, a, b)
HOTFORGE_NUMBER_BINARY(eq, Eq, a, b)
HOTFORGE_NUMBER_BINARY(ne, Ne, a, b)
HOTFORGE_NUMBER_BINARY(operator<, Lt, a, b)
HOTFORGE_NUMBER_BINARY(operator<=, Le, a, b)
HOTFORGE_NUMBER_BINARY(operator>, Lt, b, a)
HOTFORGE_NUMBER_BINARY(operator>=, Le, b, a)
HOTFORGE_NUMBER_BINARY(minimum, Min, a, b)
HOTFORGE_NUMBER_BINARY(maximum, Max, a, b)
#undef HOTFORGE_NUMBER_BINARY

template <Numeric V>
HOTFORGE_INLINE V operator>>(V a, Literal<V> count) {
  return a.template apply<std::is_signed_v<Literal<V>> ? Op::ShrArithmetic : Op::ShrLogical>(a.like(count));
}
template <Numeric V>
HOTFORGE_INLINE V operator-(V x) {
  return x.template apply<Op::Neg>();
}
template <Numeric V>
HOTFORGE_INLINE V operator~(V x) {
  return x.template apply<Op::Not>();
}
template <Numeric V>
HOTFORGE_INLINE V abs(V x) {
  return x.template apply<Op::Abs>();
}
template <Numeric V>
HOTFORGE_INLINE V sqrt(V x) {
  return x.template apply<Op::Sqrt>();
}
template <Numeric V>
HOTFORGE_INLINE V floor(V x) {
  return x.template apply<Op::Floor>();
}
template <class U, Numeric V>
HOTFORGE_INLINE auto to(V x) {
  return x.template converted<U>();
}
template <class U, Numeric V>
HOTFORGE_INLINE auto as(V x) {
  return x.template reinterpreted<U>();
}
template <Numeric V>
HOTFORGE_INLINE auto bits(V x) {
  return as<BitsOf<Literal<V>>>(x);
}

template <Numeric V>
HOTFORGE_INLINE V lift(V, V x) {
  return x;
}
template <Numeric V>
HOTFORGE_INLINE V lift(V model, Literal<V> x) {
  return model.like(x);
}

template <Numeric V, class B, class C>
HOTFORGE_INLINE V fma(V a, B b, C c) {
  return a.template apply<Op::Fma>(lift(a, b), lift(a, c));
}

template <class A, class B>
HOTFORGE_INLINE auto select(Numeric auto test, A a, B b) {
  if constexpr (Numeric<A>) {
    return a.where(test, lift(a, b));
  } else {
    return lift(b, a).where(test, b);
  }
}

}  // namespace hotforge::kernel
