#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "ir/op.h"
#include "support/simd.h"

/// The meaning of each primitive op on one element. The interpreter runs these; every other back end must match them
/// bit for bit.
namespace hotforge::kernel {

using ir::DType;
using ir::Op;

template <class T>
constexpr DType kDTypeOf = [] {
  if constexpr (std::is_same_v<T, bool>) return DType::Bool;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::F32 : DType::F64;
  return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::I8 : DType::U8) +
                            std::countr_zero(sizeof(T)));
}();

template <class T>
using BitsOf = std::conditional_t<
    sizeof(T) == 1, uint8_t,
    std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>>;

/// Calls `visit` with a zero of the C++ type for one of the types that kernels compute in.
template <class Visit>
HOTFORGE_INLINE auto with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Bool: return visit(bool{});
    case DType::I8: return visit(int8_t{});
    case DType::I16: return visit(int16_t{});
    case DType::I32: return visit(int32_t{});
    case DType::I64: return visit(int64_t{});
    case DType::U8: return visit(uint8_t{});
    case DType::U16: return visit(uint16_t{});
    case DType::U32: return visit(uint32_t{});
    case DType::U64: return visit(uint64_t{});
    case DType::F32: return visit(float{});
    case DType::F64: return visit(double{});
    default: __builtin_trap();
  }
}

namespace scalar {

template <class T>
HOTFORGE_INLINE BitsOf<T> bits(T x) {
  return __builtin_bit_cast(BitsOf<T>, x);
}

template <class T, class Bits>
HOTFORGE_INLINE T from_bits(Bits x) {
  return __builtin_bit_cast(T, static_cast<BitsOf<T>>(x));
}

#define HOTFORGE_BUILTIN(name, ...) \
  (sizeof(T) == 4 ? __builtin_##name##f(__VA_ARGS__) : static_cast<T>(__builtin_##name(__VA_ARGS__)))

template <Op kOp, class T>
HOTFORGE_INLINE T on_floats(T a, T b, T c) {
  if constexpr (kOp == Op::Add) return a + b;
  if constexpr (kOp == Op::Sub) return a - b;
  if constexpr (kOp == Op::Mul) return a * b;
  if constexpr (kOp == Op::Div) return a / b;
  if constexpr (kOp == Op::Neg) return -a;
  if constexpr (kOp == Op::Abs) return from_bits<T>(bits(a) & ~bits(T{-0.0}));
  if constexpr (kOp == Op::Sqrt) return HOTFORGE_BUILTIN(sqrt, a);
  if constexpr (kOp == Op::Floor) return HOTFORGE_BUILTIN(floor, a);
  if constexpr (kOp == Op::Ceil) return HOTFORGE_BUILTIN(ceil, a);
  if constexpr (kOp == Op::RoundEven) return HOTFORGE_BUILTIN(rint, a);
  if constexpr (kOp == Op::Fma) return HOTFORGE_BUILTIN(fma, a, b, c);
  if constexpr (kOp == Op::Max || kOp == Op::Min) {
    // NaN wins, and -0 is below +0.
    const bool first = (kOp == Op::Max ? a > b : a < b) | (__builtin_isnan(a) != 0);
    const auto tie = kOp == Op::Max ? bits(a) & bits(b) : bits(a) | bits(b);
    return from_bits<T>(a == b ? tie : first ? bits(a) : bits(b));
  }
}

#undef HOTFORGE_BUILTIN

/// Integers wrap. Division by zero gives all ones, and its remainder the dividend.
template <Op kOp, class T>
HOTFORGE_INLINE T on_integers(T a, T b) {
  using Wide = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Wide kWidth = 8 * sizeof(T);
  const Wide x = bits(a);
  const Wide y = bits(b);
  if constexpr (kOp == Op::Add) return x + y;
  if constexpr (kOp == Op::Sub) return x - y;
  if constexpr (kOp == Op::Mul) return x * y;
  if constexpr (kOp == Op::Div || kOp == Op::Rem) {
    if (b == 0) return kOp == Op::Div ? static_cast<T>(-1) : a;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return kOp == Op::Div ? -x : 0;
    return kOp == Op::Div ? a / b : a % b;
  }
  if constexpr (kOp == Op::Max) return a > b ? a : b;
  if constexpr (kOp == Op::Min) return a < b ? a : b;
  if constexpr (kOp == Op::And) return x & y;
  if constexpr (kOp == Op::Or) return x | y;
  if constexpr (kOp == Op::Xor) return x ^ y;
  if constexpr (kOp == Op::Shl) return y < kWidth ? x << y : 0;
  if constexpr (kOp == Op::ShrLogical) return y < kWidth ? x >> y : 0;
  if constexpr (kOp == Op::ShrArithmetic)
    return static_cast<std::make_signed_t<BitsOf<T>>>(x) >> (y < kWidth ? y : kWidth - 1);
  if constexpr (kOp == Op::Rotl) return x << y % kWidth | x >> -y % kWidth;
  if constexpr (kOp == Op::Neg) return -x;
  if constexpr (kOp == Op::Abs) return a < T{0} ? -x : x;
  if constexpr (kOp == Op::Not) return std::is_same_v<T, bool> ? x ^ 1 : ~x;
  if constexpr (kOp == Op::Popcount) return __builtin_popcountll(x);
  if constexpr (kOp == Op::Clz) return x == 0 ? kWidth : __builtin_clzll(x) - (64 - kWidth);
}

template <Op kOp, class T>
HOTFORGE_INLINE auto apply(T a, T b = {}, T c = {}) {
  if constexpr (kOp == Op::Eq) {
    return a == b;
  } else if constexpr (kOp == Op::Ne) {
    return a != b;
  } else if constexpr (kOp == Op::Lt) {
    return a < b;
  } else if constexpr (kOp == Op::Le) {
    return a <= b;
  } else if constexpr (std::is_floating_point_v<T>) {
    return on_floats<kOp>(a, b, c);
  } else {
    return on_integers<kOp>(a, b);
  }
}

/// A float saturates on its way to an integer, and NaN gives 0.
template <class To, class From>
HOTFORGE_INLINE To convert(From x) {
  if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr To kMin = std::numeric_limits<To>::min();
    constexpr To kMax = std::numeric_limits<To>::max();
    constexpr From kAbove = From{2} * static_cast<From>(To{1} << (std::numeric_limits<To>::digits - 1));
    const bool inside = (x > static_cast<From>(kMin)) & (x < kAbove);
    const To outside = x > 0 ? kMax : x < 0 ? kMin : 0;
    const auto exact = static_cast<To>(inside ? x : 0);
    return inside ? exact : outside;
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace scalar
}  // namespace hotforge::kernel
