// Floats by narrow weights, as chains of f32 FMAs. One row or two wait for memory, so the weights widen in registers.
// For more rows they widen a few columns at a time, into scratch memory that the f32 tiles read.

#include <array>
#include <numeric>

#include "ir/numerics.h"
#include "library/multiply.h"
#include "library/narrow.h"

namespace hotforge::library {
namespace {

using ir::DType;

template <int kLanes>
HOTFORGE_INLINE Vector<float, kLanes> from_f16(Vector<uint16_t, kLanes> halves) {
  using Floats = Vector<float, kLanes>;
#if defined(__x86_64__)
  // SSE2 has no instruction for it. Subnormals go through an integer, since arithmetic would flush them.
  if constexpr (kLanes == 4) {
    using Words = Vector<int32_t, kLanes>;
    const Words words = __builtin_convertvector(halves, Words);
    const Words magnitude = words & 0x7fff;
    const Words normal = (magnitude << 13) + (magnitude >= 0x7c00 ? Words(224 << 23) : Words(112 << 23));
    const auto small = (Words)(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
    return (Floats)((magnitude < 0x400 ? small : normal) | (words ^ magnitude) << 16);
  }
#endif
  return __builtin_convertvector((Vector<_Float16, kLanes>)halves, Floats);
}

// Each of these has a Reader for some vectors of columns. Its `read(words, at, use)` takes one word of each column, and
// calls `use(k, vector, weights)` for each k below kPerWord.

template <int kLanes, DType kType>
struct Plain {
  static constexpr int kPerWord = ir::is_byte(kType) ? 4 : 2;
  static constexpr bool kIsScaled = false;
  using Floats = Vector<float, kLanes>;
  using Words = Vector<uint32_t, kLanes>;

  HOTFORGE_INLINE static Floats weights(Words words, int k) {
    using Signed = Vector<int32_t, kLanes>;
    if constexpr (kType == DType::BF16) return (Floats)(k == 0 ? words << 16 : words & 0xffff0000);
    if constexpr (kType == DType::I8) return __builtin_convertvector((Signed)(words << (24 - 8 * k)) >> 24, Floats);
    if constexpr (kType == DType::U8) return __builtin_convertvector((Signed)(words >> (8 * k) & 0xff), Floats);
    const auto halves = (Vector<uint16_t, 2 * kLanes>)words;
    return from_f16<kLanes>(k == 0 ? halves.even : halves.odd);
  }

  template <int kVectors>
  struct Reader {
    HOTFORGE_INLINE void read(const uint32_t* const (&words)[kVectors], int64_t at, const auto& use) const {
#pragma unroll
      for (int i = 0; i < kPerWord * kVectors; ++i)
        use(i / kVectors, i % kVectors, weights(load_vector<kLanes>(words[i % kVectors] + at), i / kVectors));
    }
  };
};

/// A code stays where it is in its half of the word. Under the exponent that makes its lowest bit worth one, it reads
/// as a power of two plus the code, and one subtraction takes off both that and the zero point.
template <int kLanes, int kBits, bool kOneZero>
struct Coded {
  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kPerHalf = 16 / kBits;
  static constexpr bool kIsScaled = true;
  using Floats = Vector<float, kLanes>;
  using Words = Vector<uint32_t, kLanes>;

  static constexpr uint32_t power(int k) { return (127 + 23 - k * kBits) << 23; }
  static constexpr auto kMasks = [] {
    std::array<uint32_t, kPerHalf> masks{};
    for (int k = 0; k < kPerHalf; ++k) masks[k] = power(k) | ((1 << kBits) - 1) << (k * kBits);
    return masks;
  }();

  template <int kVectors>
  class Reader {
   public:
    HOTFORGE_INLINE void start(const Scales& scales, int v, int64_t at) {
      scales_[v] = load_vector<kLanes>(scales.scales + at);
      __builtin_prefetch(scales.scales + at + kPrefetchWords);
      if constexpr (kOneZero) {
        for (int k = 0; k < kPerHalf && v == 0; ++k) offsets_[k] = std::bit_cast<float>(power(k)) + scales.zeros[0];
      } else {
        for (int k = 0; k < kPerHalf; ++k)
          offsets_[k * kVectors + v] = std::bit_cast<float>(power(k)) + load_vector<kLanes>(scales.zeros + at);
      }
    }

    HOTFORGE_INLINE void read(const uint32_t* const (&words)[kVectors], int64_t at, const auto& use) const {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Words codes[kVectors];
#pragma unroll
        for (int v = 0; v < kVectors; ++v) codes[v] = load_vector<kLanes>(words[v] + at) >> (16 * half) | 0x7f800000;
        // Unrolled, its constants would push the sums out of AVX2's registers.
#pragma unroll(kLanes == 8 ? 1 : kPerHalf)
        for (int k = 0; k < kPerHalf; ++k) {
#pragma unroll
          for (int v = 0; v < kVectors; ++v) {
            const Floats code = (Floats)(codes[v] & kMasks[k]) - offsets_[kOneZero ? k : k * kVectors + v];
            use(half * kPerHalf + k, v, code * scales_[v]);
          }
        }
      }
    }

   private:
    Floats scales_[kVectors];
    std::conditional_t<kOneZero, float[kPerHalf], Floats[kPerHalf * kVectors]> offsets_;
  };
};

/// Calls `use(k, vector, weights)` for each k from `first` to `end`.
template <class Weights, int kLanes, int kVectors, class Use>
HOTFORGE_INLINE void for_each_weight(const NarrowBlock& block, int64_t column, int64_t first, int64_t end,
                                     const Use& use) {
  const Scales scales = block.scales;
  const uint32_t* b[kVectors];
  int64_t first_scales[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    const int64_t own = column + int64_t{v} * kLanes;
    b[v] = block.words(own);
    first_scales[v] = scales.position(own, 0);
  }
  typename Weights::template Reader<kVectors> reader;
  int64_t number = Weights::kIsScaled ? (scales.first + first) / scales.block : 0;
  for (int64_t k = first, at = first * (kNarrowPanel / Weights::kPerWord); k < end;) {
    int64_t stop = end;
    if constexpr (Weights::kIsScaled) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) reader.start(scales, v, first_scales[v] + number * kNarrowPanel);
      stop = std::min(end, ++number * scales.block - scales.first);
    }
    for (; k < stop; k += Weights::kPerWord, at += kNarrowPanel) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        if (v * kLanes % 16 == 0) __builtin_prefetch(b[v] + at + kPrefetchWords);
      }
      reader.read(b, at,
                  [&](int i, int v, Vector<float, kLanes> weights) HOTFORGE_ALWAYS_INLINE { use(k + i, v, weights); });
    }
  }
}

template <class Weights, int kWidth>
struct InRegisters {
  static constexpr int kLanes = kWidth;
  static constexpr int kRows = 2;
  static constexpr int vectors(int rows) { return kLanes == 8 && rows > 1 ? 2 : 4; }

  template <int kTileRows, int kVectors>
  HOTFORGE_INLINE void run(const NarrowBlock& block, int64_t row, int64_t column) const {
    using Sums = Vector<float, kLanes>;
    const float* a[kTileRows];
    for (int i = 0; i < kTileRows; ++i) a[i] = block.row<float>(row + i);
    for (int64_t first = 0; first < block.depth; first += block.chain) {
      Sums sums[kTileRows][kVectors] = {};
      for_each_weight<Weights, kLanes, kVectors>(block, column, first, std::min(first + block.chain, block.depth),
                                                 [&](int64_t k, int v, Sums weights) HOTFORGE_ALWAYS_INLINE {
#pragma unroll
                                                   for (int i = 0; i < kTileRows; ++i)
                                                     sums[i][v] =
                                                         __builtin_elementwise_fma(Sums(a[i][k]), weights, sums[i][v]);
                                                 });
      for_each_result<kTileRows, kVectors, kLanes>(
          block, row, column, [&](int64_t i, float* c, int64_t count) HOTFORGE_ALWAYS_INLINE {
            const Sums sum = sums[i / kVectors][i % kVectors];
            store_first<kLanes>(c, block.adds || first > 0 ? load_first<kLanes>(c, count) + sum : sum, count);
          });
    }
  }
};

constexpr int64_t kWidenedColumns = NarrowBlock::kScratchBytes / sizeof(float) / numerics::kDeepestProductBlock;

constexpr auto kCounting = [] {
  std::array<int64_t, numerics::kDeepestProductBlock> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();

template <class Weights, int kLanes>
HOTFORGE_INLINE void through_scratch(const NarrowBlock& block) {
  constexpr int kVectors = product_tile_vectors(4 * kLanes);
  constexpr int64_t kPanel = int64_t{kVectors} * kLanes;
  const auto multiply = multiply_for<float>(kLanes == 16 ? Isa::Avx512 : kLanes == 8 ? Isa::Avx2 : Isa::Portable);
  auto* scratch = reinterpret_cast<float*>(block.scratch);
  std::array<int64_t, NarrowBlock::kMostRows> row_offsets;
  for (int64_t i = 0; i < block.rows; ++i) row_offsets[i] = i * block.a_stride / 4;
  for (int64_t column = 0; column < block.columns; column += kWidenedColumns) {
    const int64_t columns = std::min(kWidenedColumns, block.columns - column);
    for (int64_t first = 0; first < block.depth; first += block.chain) {
      const int64_t depth = round_up(std::min(block.chain, block.depth - first), Weights::kPerWord);
      for (int64_t done = 0; done < columns; done += int64_t{2} * kLanes) {
        float* to = scratch + done / kPanel * kPanel * depth + done % kPanel - first * kPanel;
        for_each_weight<Weights, kLanes, 2>(
            block, column + done, first, first + depth,
            [&](int64_t k, int64_t v, Vector<float, kLanes> weights)
                HOTFORGE_ALWAYS_INLINE { store_vector(to + k * kPanel + v * kLanes, weights); });
      }
      multiply({block.rows, columns, depth, block.row<float>(0) + first, row_offsets.data(), kCounting.data(), scratch,
                kPanel, kPanel, kPanel * depth, block.result<float>(0, column), block.c_stride,
                block.adds || first > 0 ? Combine::Add : Combine::Assign, true});
    }
  }
}

/// With kBits, the weights are codes.
template <DType kType, int kBits = 0, bool kOneZero = false>
struct Multiply {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const NarrowBlock& block) {
    constexpr int kLanes = kBytes / 4;
    using Weights =
        std::conditional_t<kBits == 0, Plain<kLanes, kType>, Coded<kLanes, kBits == 0 ? 8 : kBits, kOneZero>>;
    if (block.rows > InRegisters<Weights, kLanes>::kRows) return through_scratch<Weights, kLanes>(block);
    TileWalk<InRegisters<Weights, kLanes>>::run({}, block);
  }
};

template <int kBits>
struct MultiplyCodes {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const NarrowBlock& block) {
    if (block.scales.one_zero) return Multiply<DType::U8, kBits, true>::template run<kBytes>(block);
    Multiply<DType::U8, kBits, false>::template run<kBytes>(block);
  }
};

template <DType kType>
struct WidenRow {
  template <int kBytes>
  HOTFORGE_INLINE static void run(const std::byte* given, std::byte* row, int64_t depth) {
    constexpr int kLanes = kBytes / 4;
    for (int64_t k = 0; k < depth; k += kLanes) {
      const auto halves = load_vector<kLanes>(reinterpret_cast<const uint16_t*>(given) + k);
      if constexpr (kType == DType::F16) store_vector(row + 4 * k, from_f16<kLanes>(halves));
      if constexpr (kType == DType::BF16)
        store_vector(row + 4 * k, __builtin_convertvector(halves, Vector<uint32_t, kLanes>) << 16);
    }
  }
};

template <class Code>
constexpr auto kMultiply = Multiversioned<Code, const NarrowBlock&>::for_isa;
template <DType kType>
constexpr auto kWidenRow = Multiversioned<WidenRow<kType>, const std::byte*, std::byte*, int64_t>::for_isa;

}  // namespace

Multipliers widening_multipliers(DType lhs, DType rhs, int64_t code_bits, Isa isa) {
  const auto multiply = code_bits == 4       ? kMultiply<MultiplyCodes<4>>
                        : code_bits == 8     ? kMultiply<MultiplyCodes<8>>
                        : rhs == DType::F16  ? kMultiply<Multiply<DType::F16>>
                        : rhs == DType::BF16 ? kMultiply<Multiply<DType::BF16>>
                        : rhs == DType::I8   ? kMultiply<Multiply<DType::I8>>
                                             : kMultiply<Multiply<DType::U8>>;
  if (lhs == DType::F32) return {{multiply(isa)}};
  return {{multiply(isa), (lhs == DType::F16 ? kWidenRow<DType::F16> : kWidenRow<DType::BF16>)(isa), sizeof(float)}};
}

}  // namespace hotforge::library
