#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#include "support/simd.h"

namespace hotforge::library {

// Functions that need an instruction take their vectors by reference. Code that is not yet inlined into its entry point
// can then call them.

/// sums += the products of the 16-bit halves of each lane.
#if defined(__x86_64__)
inline void add_pairs(Vector<uint32_t, 4>& sums, const Vector<int16_t, 8>& a, const Vector<int16_t, 8>& b) {
  sums += (Vector<uint32_t, 4>)_mm_madd_epi16((__m128i)a, (__m128i)b);
}
[[gnu::target("avx2")]] inline void add_pairs(Vector<uint32_t, 8>& sums, const Vector<int16_t, 16>& a,
                                              const Vector<int16_t, 16>& b) {
  sums += (Vector<uint32_t, 8>)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}
[[gnu::target("avx512bw")]] inline void add_pairs(Vector<uint32_t, 16>& sums, const Vector<int16_t, 32>& a,
                                                  const Vector<int16_t, 32>& b) {
  sums += (Vector<uint32_t, 16>)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}
#else
template <class Sums, class Halves>
void add_pairs(Sums& sums, const Halves& a, const Halves& b) {
  using Words = Vector<int32_t, sizeof(Sums) / 4>;
  sums += (Sums)(__builtin_convertvector(a.even, Words) * __builtin_convertvector(b.even, Words) +
                 __builtin_convertvector(a.odd, Words) * __builtin_convertvector(b.odd, Words));
}
#endif

template <int kLanes>
struct EvenAndOdd {
  Vector<int16_t, 2 * kLanes> even;
  Vector<int16_t, 2 * kLanes> odd;
};

template <bool kSigned, int kLanes>
HOTFORGE_INLINE EvenAndOdd<kLanes> widen(Vector<uint32_t, kLanes> words) {
  using Halves = Vector<int16_t, 2 * kLanes>;
  const auto plain = (Vector<uint16_t, 2 * kLanes>)words;
  if (kSigned) return {(Halves)(plain << 8) >> 8, (Halves)plain >> 8};
  return {(Halves)(plain & 0xff), (Halves)(plain >> 8)};
}

#if defined(__x86_64__)
#define HOTFORGE_AVX_VNNI [[gnu::target("avx2,fma,avxvnni")]]
#define HOTFORGE_AVX512_VNNI [[gnu::target("avx512bw,avx512dq,avx512vl,avx512vnni"), clang::min_vector_width(512)]]

/// vpdpbusd takes one unsigned operand and one signed.
template <bool kSignedRight>
struct Vnni {
  using Half = Vector<uint32_t, 8>;
  using Whole = Vector<uint32_t, 16>;
  [[gnu::target("avxvnni")]] static void add(Half& sums, const Half& a, const Half& b) {
    sums =
        (Half)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)(kSignedRight ? a : b), (__m256i)(kSignedRight ? b : a));
  }
  [[gnu::target("avx512vnni")]] static void add(Whole& sums, const Whole& a, const Whole& b) {
    sums = (Whole)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)(kSignedRight ? a : b), (__m512i)(kSignedRight ? b : a));
  }
};

#else
/// sdot and udot take two operands of one signedness.
template <bool kSigned>
struct ArmDot {
  using Words = Vector<uint32_t, 4>;
  [[gnu::target("dotprod")]] static void add(Words& sums, const Words& a, const Words& b) {
    sums = kSigned ? (Words)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b)
                   : (Words)vdotq_u32((uint32x4_t)sums, (uint8x16_t)a, (uint8x16_t)b);
  }
};

#endif

}  // namespace hotforge::library
