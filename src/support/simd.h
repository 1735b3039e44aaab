#pragma once

#include <cstdint>

#include "support/cpu.h"

/// Code that is compiled once for each instruction set must be inlined into its entry point.
#define HOTFORGE_ALWAYS_INLINE __attribute__((always_inline))
#define HOTFORGE_INLINE inline HOTFORGE_ALWAYS_INLINE

#if defined(__x86_64__)
#define HOTFORGE_AVX2 __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt"), noinline))
#define HOTFORGE_AVX512                                                                                             \
  __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl"), min_vector_width(512), \
                 noinline))
#else
#define HOTFORGE_AVX2
#define HOTFORGE_AVX512
#endif

namespace hotforge {

/// Entry points for `Code::run<vector bytes>(Args...)`.
template <class Code, class... Args>
struct Multiversioned {
  using Function = void (*)(Args...);

  static void portable(Args... args) { Code::template run<16>(args...); }
  HOTFORGE_AVX2 static void avx2(Args... args) { Code::template run<32>(args...); }
  HOTFORGE_AVX512 static void avx512(Args... args) { Code::template run<64>(args...); }
  static Function for_isa(Isa isa) { return isa == Isa::Avx512 ? avx512 : isa == Isa::Avx2 ? avx2 : portable; }
};

struct LambdaCode {
  template <int kBytes, class Body>
  HOTFORGE_INLINE static void run(const Body& body) {
    body.template operator()<kBytes>();
  }
};

/// Runs `[&]<int kBytes>() HOTFORGE_ALWAYS_INLINE { ... }`, compiled for `isa`.
template <class Body>
void with_isa(Isa isa, const Body& body) {
  Multiversioned<LambdaCode, const Body&>::for_isa(isa)(body);
}

template <class T, int kLanes>
using Vector = T __attribute__((ext_vector_type(kLanes)));

template <int kLanes, class T>
HOTFORGE_INLINE Vector<T, kLanes> load_vector(const T* from) {
  Vector<T, kLanes> vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class T, class V>
HOTFORGE_INLINE void store_vector(T* to, V vector) {
  __builtin_memcpy(to, &vector, sizeof(vector));
}

template <int kLanes>
HOTFORGE_INLINE Vector<bool, kLanes> first_lanes(int64_t count) {
  Vector<int32_t, kLanes> lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return __builtin_convertvector(lane < static_cast<int32_t>(count), Vector<bool, kLanes>);
}

}  // namespace hotforge
