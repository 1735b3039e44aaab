#pragma once

#include "support/simd.h"

namespace hotforge::library {

/// The other lanes are zero.
template <int kLanes, class T>
HOTFORGE_INLINE Vector<T, kLanes> load_first(const T* from, int64_t count) {
  if (count >= kLanes) return load_vector<kLanes>(from);
  return __builtin_masked_load(first_lanes<kLanes>(count), from, Vector<T, kLanes>{});
}

template <int kLanes, class T>
HOTFORGE_INLINE void store_first(T* to, Vector<T, kLanes> vector, int64_t count) {
  if (count >= kLanes) return store_vector(to, vector);
  if constexpr (sizeof(vector) == 64) {
    __builtin_masked_store(first_lanes<kLanes>(count), vector, to);
  } else if constexpr (kLanes == 2) {
    if (count > 0) *to = vector[0];
  } else {
    // By halves: AVX2's masked store takes some forty operations on AMD's processors.
    if (count < kLanes / 2) return store_first<kLanes / 2>(to, vector.lo, count);
    store_vector(to, vector.lo);
    store_first<kLanes / 2>(to + kLanes / 2, vector.hi, count - kLanes / 2);
  }
}

}  // namespace hotforge::library
