// What generated CUDA source takes from the language, for a host compiler. It includes nothing, to compile quickly.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Coordinate {
  unsigned x;
};

extern "C" {
extern Coordinate threadIdx;
extern Coordinate blockIdx;
extern unsigned char emulated_shared[];
void __syncthreads();
/// Gives the `bytes` at `value` of the lane `source` to `result`, or the lane's own if there is no such lane.
void emulate_shuffle(unsigned mask, const void* value, void* result, unsigned long bytes, unsigned source);
/// Stands for an `asm` statement, whose operands are passed by address.
void emulate_ptx(const char* text, void* const* operands);
}

#define VECTORS(name, T)                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };
VECTORS(uchar, unsigned char)
VECTORS(ushort, unsigned short)
VECTORS(uint, unsigned)
VECTORS(ulong, unsigned long)
VECTORS(float, float)
VECTORS(double, double)
#undef VECTORS

template <class T>
T emulated_shuffle(unsigned mask, T value, unsigned source) {
  T result;
  emulate_shuffle(mask, &value, &result, sizeof(T), source);
  return result;
}
#define __shfl_sync(mask, value, lane) emulated_shuffle(mask, value, (unsigned)(lane) % 32)
#define __shfl_down_sync(mask, value, distance) emulated_shuffle(mask, value, threadIdx.x % 32 + (distance))
#define __shfl_xor_sync(mask, value, distance) emulated_shuffle(mask, value, threadIdx.x % 32 ^ (distance))

inline unsigned long __cvta_generic_to_shared(const void* address) {
  return static_cast<const unsigned char*>(address) - emulated_shared;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  const unsigned long both = static_cast<unsigned long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (both >> 8 * (choices >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clzll(unsigned long long x) { return x == 0 ? 64 : __builtin_clzll(x); }

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

#define FUNCTION(name, parameters, arguments)                        \
  namespace single {                                                 \
  using T = float;                                                   \
  inline T name parameters { return __builtin_##name##f arguments; } \
  }                                                                  \
  namespace twice {                                                  \
  using T = double;                                                  \
  inline T name parameters { return __builtin_##name arguments; }    \
  }                                                                  \
  using single::name;                                                \
  using twice::name;
FUNCTION(fabs, (T x), (x))
FUNCTION(sqrt, (T x), (x))
FUNCTION(floor, (T x), (x))
FUNCTION(ceil, (T x), (x))
FUNCTION(rint, (T x), (x))
FUNCTION(sin, (T x), (x))
FUNCTION(cos, (T x), (x))
FUNCTION(tan, (T x), (x))
FUNCTION(fmod, (T x, T y), (x, y))
FUNCTION(fmax, (T x, T y), (x, y))
FUNCTION(fma, (T x, T y, T z), (x, y, z))
#undef FUNCTION
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)
