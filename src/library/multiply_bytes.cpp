// Products of 8-bit integers. They are exact, so each processor may use what it has.

#include "library/amx_tiles.h"
#include "library/byte_tiles.h"
#include "library/integer_dots.h"
#include "support/features.h"

namespace hotforge::library {
namespace {

using ir::DType;

/// Without a dot instruction, bytes widen to 16 bits. With `kPaired`, that is in Winograd's form of an inner product,
/// a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, which trades half the multiplications for additions.
template <int kWidth, bool kSignedRight, bool kPaired>
struct Widened {
  static constexpr int kLanes = kWidth;
  static constexpr int kRows = kLanes == 16 ? 6 : 4;
  static constexpr int vectors(int rows) { return rows == 1 ? 4 : 2; }
  static constexpr bool kIsOffset = kPaired;
  static constexpr bool kHasRowTerm = kPaired;
  static constexpr int kZero = 0;
  using Words = Vector<uint32_t, kLanes>;
  using Left = EvenAndOdd<kLanes>;
  using Right = Left;

  HOTFORGE_INLINE static Left left(const std::byte* row, int64_t k) {
    return {(decltype(Left::even))Words(load_word(row + 2 * k)),
            (decltype(Left::odd))Words(load_word(row + 2 * k + 4))};
  }
  HOTFORGE_INLINE static Right right(Words words) { return widen<kSignedRight, kLanes>(words); }
  HOTFORGE_INLINE static void add(Words& sums, const Left& left, const Right& right) {
    if constexpr (kPaired) {
      add_pairs(sums, left.even + right.odd, left.odd + right.even);
    } else {
      add_pairs(sums, left.even, right.even);
      add_pairs(sums, left.odd, right.odd);
    }
  }
};

template <bool kSignedRight, bool kPaired>
struct MultiplyWidened {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const NarrowBlock& block) {
    ByteTiles<Widened<kBytes / 4, kSignedRight, kPaired>>::multiply(block);
  }
};

/// Each word becomes its even elements and then its odd ones. The row ends with the sum of their products.
template <bool kSigned>
struct WidenRow {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const std::byte* given, std::byte* row, int64_t depth) {
    constexpr int kLanes = kBytes / 4;
    using Words = Vector<uint32_t, kLanes>;
    Words term = 0;
    for (int64_t k = 0; k < depth; k += kBytes) {
      const auto [even, odd] =
          widen<kSigned, kLanes>(load_vector<kLanes>(reinterpret_cast<const uint32_t*>(given + k)));
      add_pairs(term, even, odd);
      Vector<uint32_t, 2 * kLanes> both;
      both.even = (Words)even;
      both.odd = (Words)odd;
      store_vector(row + 2 * k, both);
    }
    store_vector(row + 2 * depth, __builtin_reduce_add(term));
  }
};

template <bool kSignedLeft, bool kSignedRight, bool kPaired>
Multiplier widened(Isa isa) {
  return {Multiversioned<MultiplyWidened<kSignedRight, kPaired>, const NarrowBlock&>::for_isa(isa),
          Multiversioned<WidenRow<kSignedLeft>, const std::byte*, std::byte*, int64_t>::for_isa(isa), 2};
}

#if defined(__x86_64__)
template <bool kSignedRight, bool kFlipped>
HOTFORGE_AVX_VNNI void on_avx_vnni(const NarrowBlock& block) {
  ByteTiles<FourBytes<Vnni<kSignedRight>, 8, kFlipped>>::multiply(block);
}

template <bool kSignedRight, bool kFlipped>
HOTFORGE_AVX512_VNNI void on_avx512_vnni(const NarrowBlock& block) {
  ByteTiles<FourBytes<Vnni<kSignedRight>, 16, kFlipped>>::multiply(block);
}

template <bool kSignedLeft, bool kSignedRight>
struct Amx : AmxMoves {
  template <int kSums, int kLeft, int kRight>
  HOTFORGE_INLINE static void dot() {
    if constexpr (kSignedLeft && kSignedRight) HOTFORGE_AMX_DOT("tdpbssd");
    if constexpr (kSignedLeft && !kSignedRight) HOTFORGE_AMX_DOT("tdpbsud");
    if constexpr (!kSignedLeft && kSignedRight) HOTFORGE_AMX_DOT("tdpbusd");
    if constexpr (!kSignedLeft && !kSignedRight) HOTFORGE_AMX_DOT("tdpbuud");
  }
};

template <bool kSignedLeft, bool kSignedRight>
HOTFORGE_AVX512 void on_amx(const NarrowBlock& block) {
  AmxTiles<Amx<kSignedLeft, kSignedRight>, 1>::multiply(block);
}
#else
template <bool kSignedRight, bool kFlipped>
[[gnu::target("dotprod")]] void on_arm_dot(const NarrowBlock& block) {
  ByteTiles<FourBytes<ArmDot<kSignedRight>, 4, kFlipped>>::multiply(block);
}
#endif

/// Winograd's form costs one more row.
constexpr int64_t kFewestPairedRows = 8;

template <bool kSignedLeft, bool kSignedRight>
class Choice {
 public:
  static Multipliers best(Isa isa) {
    Multipliers best{widened<kSignedLeft, kSignedRight, false>(isa), widened<kSignedLeft, kSignedRight, true>(isa),
                     kFewestPairedRows};
#if defined(__x86_64__)
    if (isa == Isa::Avx2 && kSignedRight) add_byte_pairs(best, kSignedLeft ? DType::I8 : DType::U8);
    constexpr bool kFlipped = kSignedLeft == kSignedRight;
    if (const auto found = checked<Feature::Avx512Vnni, on_avx512_vnni<kSignedRight, kFlipped>, kFlipped>(isa)) {
      best = {in_place(*found)};
    } else if (const auto other = checked<Feature::AvxVnni, on_avx_vnni<kSignedRight, kFlipped>, kFlipped>(isa)) {
      best = {in_place(*other)};
    }
    if (const auto found = checked<Feature::AmxInt8, on_amx<kSignedLeft, kSignedRight>, false>(isa))
      best = {best.few, *found, kFewestAmxRows};
#else
    constexpr bool kFlipped = kSignedLeft != kSignedRight;
    if (const auto found = checked<Feature::ArmDot, on_arm_dot<kSignedRight, kFlipped>, kFlipped>(isa))
      best = {in_place(*found)};
#endif
    return best;
  }

 private:
  static Multiplier in_place(Multiplier tiles) {
    tiles.reads_in_place = tiles.prepare == nullptr;
    return tiles;
  }

  template <Feature kFeature, void (*kMultiply)(const NarrowBlock&), bool kFlipped>
  static std::optional<Multiplier> checked(Isa isa) {
    if (!has_feature(kFeature, isa)) return std::nullopt;
    constexpr Multiplier kCandidate{kMultiply, kFlipped ? flip : nullptr, 1};
    static const bool works = agree(kCandidate, widened<kSignedLeft, kSignedRight, false>(Isa::Portable), DType::U8);
    return works ? std::optional(kCandidate) : std::nullopt;
  }
};

}  // namespace

Multipliers byte_multipliers(DType lhs, DType rhs, Isa isa) {
  if (lhs == DType::I8) return rhs == DType::I8 ? Choice<true, true>::best(isa) : Choice<true, false>::best(isa);
  return rhs == DType::I8 ? Choice<false, true>::best(isa) : Choice<false, false>::best(isa);
}

}  // namespace hotforge::library
