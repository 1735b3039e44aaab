#pragma once

#include <cstdint>
#include <string_view>

namespace hotforge {

/// The instruction sets that precompiled code is built for, from least to most capable.
enum class Isa : uint8_t { Portable, Avx2, Avx512 };

Isa best_isa();
std::string_view isa_name(Isa isa);

constexpr int vector_bytes(Isa isa) { return isa == Isa::Avx512 ? 64 : isa == Isa::Avx2 ? 32 : 16; }

/// How many vectors wide a matrix product's register tile is.
constexpr int product_tile_vectors(int vector_bytes) { return vector_bytes == 64 ? 4 : 2; }

/// The cores that affinity and the cgroup quota allow, rounded down.
int available_cores();

/// Sets round-to-nearest and the treatment of subnormals for a scope, then restores the caller's mode.
class FloatMode {
 public:
  enum class Subnormals : uint8_t { Flush, Keep };

  explicit FloatMode(Subnormals subnormals);
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  uint64_t saved_;
};

/// Tells the core that this thread is waiting in a loop.
inline void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace hotforge
