#include "library/integer_dots.h"
#include "library/nibble_tiles.h"
#include "support/features.h"

namespace hotforge::library {
namespace {

struct RoundRow {
  template <int>
  HOTFORGE_INLINE static void run(const std::byte* given, std::byte* row, int64_t depth) {
    constexpr int kRun = numerics::kRoundedRun;
    using Integers = Vector<int32_t, kRun>;
    auto* rounded = reinterpret_cast<RoundedRun*>(row);
    for (int64_t k = 0; k < depth; k += kRun, ++rounded) {
      const auto x = load_vector<kRun>(reinterpret_cast<const float*>(given) + k);
      // By their bits, so that a NaN is the largest, and reaches the result through the scale.
      const float scale = std::bit_cast<float>(__builtin_reduce_max((Integers)x & INT32_MAX)) / 127;
      const bool is_usual = scale > 0 && scale < INFINITY;
      const Integers codes =
          is_usual ? __builtin_convertvector(__builtin_elementwise_roundeven(x * (1 / scale)), Integers) : Integers{};
      const auto bytes = __builtin_convertvector(codes, Vector<int8_t, kRun>);
      Vector<uint32_t, kRun / 4> words;
      words.even = (Vector<uint32_t, kRun / 8>)bytes.even;
      words.odd = (Vector<uint32_t, kRun / 8>)bytes.odd;
      store_vector(rounded->words, words);
      rounded->scale = scale;
      rounded->negated_sum = static_cast<float>(-__builtin_reduce_add(codes));
    }
  }
};

struct ByHalves {
  using Words = Vector<uint32_t, 4>;
  HOTFORGE_INLINE static void add(Words& sums, const Words& bytes, const Words& codes) {
    const auto left = widen<true, 4>(bytes);
    const auto right = widen<false, 4>(codes);
    add_pairs(sums, left.even, right.even);
    add_pairs(sums, left.odd, right.odd);
  }
};

template <int kLanes>
struct Usual : WordSums<ByHalves, 4> {};

#if defined(__x86_64__)
[[gnu::target("avx2")]] inline void add_bytes(Vector<int16_t, 16>& sums, const Vector<uint32_t, 8>& bytes,
                                              const Vector<uint32_t, 8>& codes) {
  sums += (Vector<int16_t, 16>)_mm256_maddubs_epi16((__m256i)codes, (__m256i)bytes);
}
[[gnu::target("avx512bw")]] inline void add_bytes(Vector<int16_t, 32>& sums, const Vector<uint32_t, 16>& bytes,
                                                  const Vector<uint32_t, 16>& codes) {
  sums += (Vector<int16_t, 32>)_mm512_maddubs_epi16((__m512i)codes, (__m512i)bytes);
}

/// 16 bits hold half of a run.
template <int kWidth>
  requires(kWidth > 4)
struct Usual<kWidth> {
  static_assert(numerics::kRoundedRun / 2 * 15 * 127 <= INT16_MAX);
  static constexpr int kLanes = kWidth;
  using Sums = Vector<int16_t, 2 * kLanes>;
  using Words = Vector<uint32_t, kLanes>;

  HOTFORGE_INLINE static void add(Sums& sums, const Words& bytes, const Words& codes) { add_bytes(sums, bytes, codes); }
  HOTFORGE_INLINE static Vector<int32_t, kLanes> total(Sums sums) {
    Words total = 0;
    add_pairs(total, sums, Sums(1));
    return (Vector<int32_t, kLanes>)total;
  }
};

HOTFORGE_AVX_VNNI void on_avx_vnni(const NarrowBlock& block) { NibbleTiles<WordSums<Vnni<false>, 8>>::multiply(block); }

HOTFORGE_AVX512_VNNI void on_avx512_vnni(const NarrowBlock& block) {
  NibbleTiles<WordSums<Vnni<false>, 16>>::multiply(block);
}
#else
[[gnu::target("dotprod")]] void on_arm_dot(const NarrowBlock& block) {
  NibbleTiles<WordSums<ArmDot<true>, 4>>::multiply(block);
}
#endif

struct MultiplyAsUsual {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const NarrowBlock& block) {
    NibbleTiles<Usual<kBytes / 4>>::multiply(block);
  }
};

Multiplier usual(Isa isa) {
  return {Multiversioned<MultiplyAsUsual, const NarrowBlock&>::for_isa(isa),
          Multiversioned<RoundRow, const std::byte*, std::byte*, int64_t>::for_isa(isa),
          ceil_div(sizeof(RoundedRun), numerics::kRoundedRun)};
}

template <Feature kFeature, void (*kMultiply)(const NarrowBlock&)>
void prefer(Multiplier& best, Isa isa) {
  if (!has_feature(kFeature, isa)) return;
  static const bool works = agree({kMultiply, best.prepare, best.prepared_bytes}, usual(Isa::Portable), ir::DType::F32);
  if (works) best.multiply = kMultiply;
}

}  // namespace

Multipliers nibble_multipliers(Isa isa) {
  Multiplier best = usual(isa);
#if defined(__x86_64__)
  prefer<Feature::AvxVnni, on_avx_vnni>(best, isa == Isa::Avx2 ? isa : Isa::Portable);
  prefer<Feature::Avx512Vnni, on_avx512_vnni>(best, isa);
#else
  prefer<Feature::ArmDot, on_arm_dot>(best, isa);
#endif
  return {best};
}

}  // namespace hotforge::library
