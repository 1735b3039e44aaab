#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/numerics.h"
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
  template <class T>
  Pair<T> as() const {
    return {static_cast<T>(re), static_cast<T>(im)};
  }
};

/// exp(-2 pi i k / n).
Pair<double> unit_root(int64_t k, int64_t n);

/// How a transform runs each of its loops: `loops(count, body)` calls `body(begin, end)` for ranges that make up
/// [0, count). This one does it in place, for code that is already compiled for its ISA.
struct InlineLoops {
  template <class Body>
  HOTFORGE_INLINE void operator()(int64_t count, const Body& body) const {
    body(0, count);
  }
};

/// Calls `body(i)` for each i below `count`.
template <class Loops, class Body>
HOTFORGE_INLINE void for_each_index(const Loops& loops, int64_t count, const Body& body) {
  loops(count, [&](int64_t begin, int64_t end) HOTFORGE_ALWAYS_INLINE {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

/// A forward complex transform of one length: Stockham's mixed radix, or Bluestein's chirp for a large prime factor.
/// Every lane does the same arithmetic, so the bits do not depend on the vector width.
template <class T>
class FftPlan {
 public:
  /// The length of the mixed-radix transform that one of this length takes.
  static int64_t size_for(int64_t length);

  /// With `has_own_stages` false, the caller brings that transform.
  explicit FftPlan(int64_t length, bool has_own_stages = true);

  /// How many elements each of the two arrays of `run` needs.
  int64_t room() const { return size_; }

  /// Returns whichever array holds the result.
  template <class V, class Loops = InlineLoops>
  HOTFORGE_INLINE Pair<V>* run(Pair<V>* x, Pair<V>* spare, const Loops& loops = {}) const {
    return run_around(x, loops, [&](Pair<V>*& data) HOTFORGE_ALWAYS_INLINE { stockham(data, spare, loops); });
  }

  /// `stages(x)` does the mixed-radix transform, and may move x.
  template <class V, class Loops, class Stages>
  HOTFORGE_INLINE Pair<V>* run_around(Pair<V>* x, const Loops& loops, const Stages& stages) const {
    const bool chirps = !chirp_.empty();
    if (chirps)
      for_each_index(loops, size_,
                     [&](int64_t i) HOTFORGE_ALWAYS_INLINE { x[i] = i < length_ ? x[i] * chirp_[i] : Pair<V>{}; });
    for (int round = 0; round < (chirps ? 2 : 1); ++round) {
      stages(x);
      if (!chirps) break;
      // The inverse transform is the forward one between two conjugations.
      for_each_index(loops, round == 0 ? size_ : length_, [&](int64_t i) HOTFORGE_ALWAYS_INLINE {
        x[i] = round == 0 ? (x[i] * filter_[i]).conjugate() : x[i].conjugate() * chirp_[i];
      });
    }
    return x;
  }

 private:
  static constexpr int kLargestRadix = numerics::kLargestFftRadix;

  template <class V, class Loops>
  HOTFORGE_INLINE void stockham(Pair<V>*& x, Pair<V>*& y, const Loops& loops) const {
    int64_t stride = 1;
    for (const int radix : radices_) {
      loops(size_ / radix, [&](int64_t begin, int64_t end) HOTFORGE_ALWAYS_INLINE {
        if (radix == 4) {
          pass<4>(x, y, stride, radix, begin, end);
        } else if (radix == 2) {
          pass<2>(x, y, stride, radix, begin, end);
        } else if (radix == 3) {
          pass<3>(x, y, stride, radix, begin, end);
        } else if (radix == 5) {
          pass<5>(x, y, stride, radix, begin, end);
        } else if (radix == 7) {
          pass<7>(x, y, stride, radix, begin, end);
        } else {
          pass<0>(x, y, stride, radix, begin, end);
        }
      });
      std::swap(x, y);
      stride *= radix;
    }
  }

  /// Does the butterflies from `begin` up to `end`. A kRadix of 0 stands for any odd radix.
  template <int kRadix, class V>
  HOTFORGE_INLINE void pass(const Pair<V>* x, Pair<V>* y, int64_t stride, int any_radix, int64_t begin,
                            int64_t end) const {
    const int radix = kRadix > 0 ? kRadix : any_radix;
    const int64_t span = size_ / radix;
    const Pair<T>* roots = roots_.data();
    for (int64_t p = begin == 0 ? 0 : begin / stride * stride; p < end; p += stride) {
      const int64_t last = std::min(stride, end - p);
      for (int64_t q = std::max<int64_t>(0, begin - p); q < last; ++q) {
        Pair<V> in[kRadix > 0 ? kRadix : kLargestRadix];
        Pair<V> out[kRadix > 0 ? kRadix : kLargestRadix];
#pragma clang loop unroll_count(kRadix > 0 ? kRadix : 1)
        for (int j = 0; j < radix; ++j) in[j] = x[p + q + j * span];
        butterfly<kRadix>(in, out, radix, roots, span);
        y[p * radix + q] = out[0];
#pragma clang loop unroll_count(kRadix > 0 ? kRadix : 1)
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
#pragma clang loop unroll_count(kRadix > 0 ? kRadix / 2 : 1)
      for (int k = 1; 2 * k < radix; ++k) {
        out[0] = out[0] + (in[k] + in[radix - k]);
        Pair<V> cosines = in[0];
        Pair<V> sines{};
        for (int j = 1, turn = k; 2 * j < radix; ++j, turn += turn + k < radix ? k : k - radix) {
          const Pair<T> root = roots[turn * span];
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
