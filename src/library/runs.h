#pragma once

#include <complex>
#include <utility>

#include "support/simd.h"

/// Arithmetic on the rows of real and complex matrices. Each element gets the same bits in a run of any width.
namespace hotforge::library {

template <class T>
constexpr bool kIsReal = std::is_floating_point_v<T>;

template <class T>
using Real = decltype(std::real(T{}));

/// A number that many are divided by. One off the real axis is inverted once, by Smith's method.
template <class T>
struct Divisor {
  Divisor() = default;
  HOTFORGE_INLINE explicit Divisor(T number) : value(number), is_inverted(std::imag(number) != 0) {
    if constexpr (!kIsReal<T>) {
      if (!is_inverted) return;
      const bool steep = std::abs(number.imag()) > std::abs(number.real());
      const Real<T> large = steep ? number.imag() : number.real();
      const Real<T> ratio = (steep ? number.real() : number.imag()) / large;
      const Real<T> scale = 1 / large / (1 + ratio * ratio);
      value = steep ? T{ratio * scale, -scale} : T{scale, -ratio * scale};
    }
  }

  T value;
  bool is_inverted;
};

/// Neighbouring elements in one vector. The parts of complex numbers alternate.
template <class T, int kBytes>
struct Run {
  static constexpr int kCount = kBytes / sizeof(T);
  static constexpr int kLanes = kBytes / sizeof(Real<T>);
  using V = Vector<Real<T>, kLanes>;

  HOTFORGE_INLINE static V load(const T* from) { return load_vector<kLanes>(reinterpret_cast<const Real<T>*>(from)); }
  HOTFORGE_INLINE static void store(T* to, V x) { store_vector(reinterpret_cast<Real<T>*>(to), x); }
  HOTFORGE_INLINE static V times_i(V x) { return crossed(-x, x, std::make_index_sequence<kLanes>()); }
  HOTFORGE_INLINE static V swapped(V x) { return crossed(x, x, std::make_index_sequence<kLanes>()); }

  /// c - factor x.
  HOTFORGE_INLINE static V minus_product(V c, T factor, V x) {
    c = __builtin_elementwise_fma(V(-std::real(factor)), x, c);
    if constexpr (!kIsReal<T>) c = __builtin_elementwise_fma(V(-factor.imag()), times_i(x), c);
    return c;
  }

  HOTFORGE_INLINE static V divided(V x, const Divisor<T>& divisor) {
    if constexpr (!kIsReal<T>) {
      if (divisor.is_inverted) return minus_product(V{}, -divisor.value, x);
    }
    return x / std::real(divisor.value);
  }

  /// What pivots are chosen by: the sum of the parts' absolute values.
  HOTFORGE_INLINE static V weight(V x) {
    const V size = __builtin_elementwise_abs(x);
    if constexpr (!kIsReal<T>) return size + swapped(size);
    return size;
  }

 private:
  /// The odd lanes of `to_even` and the even ones of `to_odd`, each moved to its neighbour's place.
  template <size_t... kLane>
  HOTFORGE_INLINE static V crossed(V to_even, V to_odd, std::index_sequence<kLane...>) {
    return __builtin_shufflevector(to_even, to_odd, (kLane % 2 == 0 ? kLane + 1 : kLanes + kLane - 1)...);
  }
};

/// Covers [begin, end) with `body<Run>(first)`, in ever narrower runs. Masked stores are far slower on some processors.
template <class T, int kBytes, class Body>
HOTFORGE_INLINE void for_each_run(int64_t begin, int64_t end, const Body& body) {
  using R = Run<T, kBytes>;
#pragma clang loop unroll(disable) vectorize(disable)
  for (; begin + R::kCount <= end; begin += R::kCount) body.template operator()<R>(begin);
  if constexpr (R::kCount > 1) for_each_run<T, kBytes / 2>(begin, end, body);
}

template <int kBytes, class T>
HOTFORGE_INLINE void copy_row(const T* from, int64_t count, T* to) {
  for_each_run<T, kBytes>(0, count,
                          [&]<class R>(int64_t j) HOTFORGE_ALWAYS_INLINE { R::store(to + j, R::load(from + j)); });
}

/// Adds the upper half of the lanes to the lower until one is left.
template <class V>
HOTFORGE_INLINE auto sum_of_lanes(V x) {
  if constexpr (sizeof(x) == 2 * sizeof(x[0])) {
    return x[0] + x[1];
  } else {
    return sum_of_lanes(x.lo + x.hi);
  }
}

}  // namespace hotforge::library
