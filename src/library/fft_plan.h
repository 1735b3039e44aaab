#pragma once

#include <utility>
#include <vector>

#include "support/simd.h"

namespace hotforge::library {

/// A complex number, or one for each lane.
template <class V>
struct Pair {
  V re;
  V im;

  HOTFORGE_INLINE Pair operator+(Pair other) const { return {re + other.re, im + other.im}; }
  HOTFORGE_INLINE Pair operator-(Pair other) const { return {re - other.re, im - other.im}; }
  HOTFORGE_INLINE Pair conjugate() const { return {re, -im}; }
  HOTFORGE_INLINE Pair times_minus_i() const { return {im, -re}; }
  template <class T>
  HOTFORGE_INLINE Pair operator*(Pair<T> factor) const {
    return {__builtin_elementwise_fma(re, V(factor.re), -(im * factor.im)),
            __builtin_elementwise_fma(re, V(factor.im), im * factor.re)};
  }
  template <class T>
  HOTFORGE_INLINE Pair scaled(T factor) const {
    return {re * factor, im * factor};
  }
};

/// exp(-2 pi i k / n).
Pair<double> unit_root(int64_t k, int64_t n);

/// A forward complex transform of one length: Stockham's mixed radix, or Bluestein's chirp for a large prime factor.
/// Every lane does the same arithmetic, so the bits do not depend on the vector width.
template <class T>
class FftPlan {
 public:
  explicit FftPlan(int64_t length);

  /// How many elements each of the two arrays of `run` needs.
  int64_t room() const { return size_; }

  /// Returns whichever array holds the result.
  template <class V>
  HOTFORGE_INLINE Pair<V>* run(Pair<V>* x, Pair<V>* spare) const {
    const bool chirps = !chirp_.empty();
    if (chirps) {
      for (int64_t i = 0; i < size_; ++i) x[i] = i < length_ ? x[i] * chirp_[i] : Pair<V>{};
    }
    for (int round = 0; round < (chirps ? 2 : 1); ++round) {
      stockham(x, spare);
      if (!chirps) break;
      // The inverse transform is the forward one between two conjugations.
      for (int64_t i = 0; i < (round == 0 ? size_ : length_); ++i)
        x[i] = round == 0 ? (x[i] * filter_[i]).conjugate() : x[i].conjugate() * chirp_[i];
    }
    return x;
  }

 private:
  static constexpr int kLargestRadix = 31;

  template <class V>
  HOTFORGE_INLINE void stockham(Pair<V>*& x, Pair<V>*& y) const {
    int64_t stride = 1;
    for (const int radix : radices_) {
      if (radix == 4) {
        pass<4>(x, y, stride, radix);
      } else if (radix == 2) {
        pass<2>(x, y, stride, radix);
      } else if (radix == 3) {
        pass<3>(x, y, stride, radix);
      } else if (radix == 5) {
        pass<5>(x, y, stride, radix);
      } else {
        pass<0>(x, y, stride, radix);
      }
      std::swap(x, y);
      stride *= radix;
    }
  }

  /// A kRadix of 0 stands for any odd radix.
  template <int kRadix, class V>
  HOTFORGE_INLINE void pass(const Pair<V>* x, Pair<V>* y, int64_t stride, int any_radix) const {
    const int radix = kRadix > 0 ? kRadix : any_radix;
    const int64_t span = size_ / radix;
    const Pair<T>* roots = roots_.data();
    for (int64_t p = 0; p < span; p += stride) {
      for (int64_t q = 0; q < stride; ++q) {
        Pair<V> in[kRadix > 0 ? kRadix : kLargestRadix];
        Pair<V> out[kRadix > 0 ? kRadix : kLargestRadix];
        for (int j = 0; j < radix; ++j) in[j] = x[p + q + j * span];
        butterfly<kRadix>(in, out, radix, roots, span);
        y[p * radix + q] = out[0];
        for (int j = 1; j < radix; ++j) y[p * radix + q + j * stride] = p == 0 ? out[j] : out[j] * roots[p * j];
      }
    }
  }

  template <int kRadix, class V>
  HOTFORGE_INLINE static void butterfly(const Pair<V>* in, Pair<V>* out, int radix, const Pair<T>* roots,
                                        int64_t span) {
    if constexpr (kRadix == 2) {
      out[0] = in[0] + in[1];
      out[1] = in[0] - in[1];
    } else if constexpr (kRadix == 4) {
      const Pair<V> even_sum = in[0] + in[2];
      const Pair<V> even_gap = in[0] - in[2];
      const Pair<V> odd_sum = in[1] + in[3];
      const Pair<V> odd_gap = (in[1] - in[3]).times_minus_i();
      out[0] = even_sum + odd_sum;
      out[1] = even_gap + odd_gap;
      out[2] = even_sum - odd_sum;
      out[3] = even_gap - odd_gap;
    } else {
      out[0] = in[0];
      for (int k = 1; 2 * k < radix; ++k) {
        out[0] = out[0] + (in[k] + in[radix - k]);
        Pair<V> cosines = in[0];
        Pair<V> sines{};
        for (int j = 1; 2 * j < radix; ++j) {
          const Pair<T> root = roots[j * k % radix * span];
          cosines = cosines + (in[j] + in[radix - j]).scaled(root.re);
          sines = sines + (in[j] - in[radix - j]).scaled(root.im);
        }
        out[k] = cosines - sines.times_minus_i();
        out[radix - k] = cosines + sines.times_minus_i();
      }
    }
  }

  int64_t length_;
  int64_t size_;  ///< Of the mixed-radix transform.
  std::vector<int> radices_;
  std::vector<Pair<T>> roots_;
  std::vector<Pair<T>> chirp_;
  std::vector<Pair<T>> filter_;
};

}  // namespace hotforge::library
