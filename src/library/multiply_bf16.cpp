#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "library/amx_tiles.h"
#include "library/bf16_tiles.h"
#include "support/features.h"

namespace hotforge::library {
namespace {

/// On rows of f32.
template <int kWidth>
struct FmaChain {
  static constexpr int kLanes = kWidth;
  static constexpr int kWords = 1;
  using Right = Vector<float, kLanes>;

  HOTFORGE_INLINE static Right even(const uint32_t* words) { return (Right)(load_vector<kLanes>(words) << 16); }
  HOTFORGE_INLINE static Right odd(const uint32_t* words) { return (Right)(load_vector<kLanes>(words) & 0xffff0000); }
  HOTFORGE_INLINE static void add(Right& sums, const uint32_t* row, int64_t word, int parity, const Right& right) {
    sums = __builtin_elementwise_fma(Right(reinterpret_cast<const float*>(row)[2 * word + parity]), right, sums);
  }
};

struct MultiplyByFma {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const NarrowBlock& block) {
    Bf16Tiles<FmaChain<kBytes / 4>>::multiply(block);
  }
};

Multiplier by_fma(Isa isa) {
  Multiplier multiplier = widening_multipliers(ir::DType::BF16, ir::DType::BF16, 0, isa).few;
  multiplier.multiply = Multiversioned<MultiplyByFma, const NarrowBlock&>::for_isa(isa);
  return multiplier;
}

#if defined(__x86_64__)
struct Avx512Bf16 {
  [[gnu::target("avx512bf16")]] static void add(Vector<float, 16>& sums, const Vector<uint32_t, 16>& a,
                                                const Vector<uint32_t, 16>& b) {
    sums = _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
  }
};

template <class Tiles>
[[gnu::target("avx512bw,avx512dq,avx512vl,avx512bf16"), clang::min_vector_width(512)]] void on_avx512_bf16(
    const NarrowBlock& block) {
  Tiles::multiply(block);
}

struct Amx : AmxMoves {
  template <int kSums, int kLeft, int kRight>
  HOTFORGE_INLINE static void dot() {
    HOTFORGE_AMX_DOT("tdpbf16ps");
  }
};

HOTFORGE_AVX512 void on_amx(const NarrowBlock& block) { AmxTiles<Amx, 2>::multiply(block); }

constexpr Multiplier kOnAmx{on_amx};
constexpr Multiplier kFewOnAvx512{on_avx512_bf16<Bf16Tiles<PairedChain<Avx512Bf16>>>, pair_terms, 2};
constexpr Multiplier kManyOnAvx512{on_avx512_bf16<PairedTiles<Avx512Bf16>>, pair_terms, 2};
/// To pair a panel costs about as much as four rows do.
constexpr int64_t kFewestPairingRows = 12;

template <const Multiplier& kCandidate>
bool works() {
  static const bool result = agree(kCandidate, by_fma(Isa::Portable), ir::DType::BF16);
  return result;
}
#endif

}  // namespace

Multipliers bf16_multipliers(Isa isa) {
#if defined(__x86_64__)
  // Intel's vdpbf16ps is no faster than two FMAs, so it serves only where there is no AMX.
  if (has_feature(Feature::AmxBf16, isa) && works<kOnAmx>()) return {by_fma(isa), kOnAmx, kFewestAmxRows};
  if (has_feature(Feature::Avx512Bf16, isa) && works<kFewOnAvx512>() && works<kManyOnAvx512>())
    return {kFewOnAvx512, kManyOnAvx512, kFewestPairingRows};
#endif
  return {by_fma(isa)};
}

}  // namespace hotforge::library
