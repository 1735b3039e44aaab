// Few machines have VNNI, AVX512-BF16 and AMX. Here the tiles that use them run on plain loops that do what Intel's
// manual says of each instruction.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "library/amx_tiles.h"
#include "library/bf16_tiles.h"
#include "library/byte_tiles.h"
#include "library/nibble_tiles.h"

namespace hotforge::library {
namespace {

using ir::DType;

template <bool kSignedLeft, bool kSignedRight>
uint32_t dot_of_bytes(uint32_t a, uint32_t b) {
  uint32_t sum = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const auto value = [&](uint32_t word, bool is_signed) {
      const auto byte = static_cast<int>(word >> shift & 0xff);
      return is_signed && byte > 127 ? byte - 256 : byte;
    };
    sum += value(a, kSignedLeft) * value(b, kSignedRight);
  }
  return sum;
}

float half_of(uint32_t word, int half) { return std::bit_cast<float>(word >> (16 * half) << 16); }

template <bool kSignedLeft, bool kSignedRight>
struct ByteInstruction {
  template <class Words>
  [[gnu::noinline]] static void add(Words& sums, const Words& a, const Words& b) {
    for (size_t i = 0; i < sizeof(Words) / 4; ++i) sums[i] += dot_of_bytes<kSignedLeft, kSignedRight>(a[i], b[i]);
  }
};

struct Bf16Instruction {
  [[gnu::noinline]] static void add(Vector<float, 16>& sums, const Vector<uint32_t, 16>& a,
                                    const Vector<uint32_t, 16>& b) {
    for (int i = 0; i < 16; ++i) {
      for (const int half : {1, 0}) sums[i] = std::fma(half_of(a[i], half), half_of(b[i], half), sums[i]);
    }
  }
};

using TileRow = std::array<uint32_t, 16>;
std::array<std::array<TileRow, 16>, 8> tiles;

template <uint32_t (*kAdd)(uint32_t, const TileRow&, const TileRow&)>
struct Unit {
  static void start() {}
  static void finish() {}
  template <int kTile>
  static void zero() {
    tiles[kTile] = {};
  }
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    for (int64_t i = 0; i < 16; ++i) std::memcpy(&tiles[kTile][i], static_cast<const char*>(from) + i * stride, 64);
  }
  template <int kTile>
  static void store(void* to, int64_t stride) {
    for (int64_t i = 0; i < 16; ++i) std::memcpy(static_cast<char*>(to) + i * stride, &tiles[kTile][i], 64);
  }
  template <int kSums, int kLeft, int kRight>
  static void dot() {
    for (int j = 0; j < 16; ++j) {
      TileRow column;
      for (int k = 0; k < 16; ++k) column[k] = tiles[kRight][k][j];
      for (int i = 0; i < 16; ++i) tiles[kSums][i][j] = kAdd(tiles[kSums][i][j], tiles[kLeft][i], column);
    }
  }
};

uint32_t add_bytes(uint32_t sum, const TileRow& a, const TileRow& b) {
  for (int k = 0; k < 16; ++k) sum += dot_of_bytes<false, true>(a[k], b[k]);
  return sum;
}

uint32_t add_halves(uint32_t sum, const TileRow& a, const TileRow& b) {
  std::array<float, 2> chains{};
  for (int k = 0; k < 32; ++k)
    chains[k % 2] = std::fma(half_of(a[k / 2], k % 2), half_of(b[k / 2], k % 2), chains[k % 2]);
  return std::bit_cast<uint32_t>(std::bit_cast<float>(sum) + (chains[0] + chains[1]));
}

Multiplier portable_bytes(DType lhs, DType rhs) { return byte_multipliers(lhs, rhs, Isa::Portable).few; }

TEST(EmulatedInstructions, DotProductsOfBytes) {
  using Mixed = ByteInstruction<false, true>;
  EXPECT_TRUE(
      agree({ByteTiles<FourBytes<Mixed, 8, false>>::multiply}, portable_bytes(DType::U8, DType::I8), DType::U8));
  EXPECT_TRUE(agree({ByteTiles<FourBytes<Mixed, 16, true>>::multiply, flip, 1}, portable_bytes(DType::I8, DType::I8),
                    DType::U8));
  EXPECT_TRUE(agree({ByteTiles<FourBytes<ByteInstruction<true, true>, 4, true>>::multiply, flip, 1},
                    portable_bytes(DType::U8, DType::I8), DType::U8));
}

TEST(EmulatedInstructions, DotProductsOfNibbles) {
  const Multiplier portable = nibble_multipliers(Isa::Portable).few;
  EXPECT_TRUE(agree({NibbleTiles<WordSums<ByteInstruction<true, false>, 16>>::multiply, portable.prepare}, portable,
                    DType::F32));
}

TEST(EmulatedInstructions, DotProductsOfBf16) {
  EXPECT_TRUE(agree({Bf16Tiles<PairedChain<Bf16Instruction>>::multiply, pair_terms, 2},
                    bf16_multipliers(Isa::Portable).few, DType::BF16));
  EXPECT_TRUE(
      agree({PairedTiles<Bf16Instruction>::multiply, pair_terms, 2}, bf16_multipliers(Isa::Portable).few, DType::BF16));
}

TEST(EmulatedInstructions, Amx) {
  EXPECT_TRUE(agree({AmxTiles<Unit<add_bytes>, 1>::multiply}, portable_bytes(DType::U8, DType::I8), DType::U8));
  EXPECT_TRUE(agree({AmxTiles<Unit<add_halves>, 2>::multiply}, bf16_multipliers(Isa::Portable).few, DType::BF16));
}

#if defined(__x86_64__)
TEST(BytePairs, EveryPairOfWeightsIsExactUnderTheLargestBytes) {
  if (best_isa() == Isa::Portable) GTEST_SKIP();
  Multipliers multipliers;
  add_byte_pairs(multipliers, DType::U8);
  // One pair in each strip of 16 columns, so that it alone decides how its word is multiplied.
  constexpr int64_t kRows = 7;
  const std::vector<uint32_t> a(kRows, 0xffffffff);
  std::vector<std::byte> scratch(NarrowBlock::kScratchBytes);
  for (uint32_t pair = 0; pair < 1 << 16; ++pair) {
    std::array<uint32_t, kNarrowPanel> b{};
    const uint32_t column = pair % 31;
    b[column] = pair << (pair % 3 == 0 ? 16 : 0);
    std::array<uint32_t, kRows * kNarrowPanel> c{};
    multipliers.by_small_weights.multiply({kRows, kNarrowPanel, 4, reinterpret_cast<const std::byte*>(a.data()), 4,
                                           b.data(), kNarrowPanel, c.data(), kNarrowPanel, false, 4, Scales{},
                                           scratch.data()});
    const uint32_t wanted = dot_of_bytes<false, true>(a[0], b[column]);
    for (int64_t row = 0; row < kRows; ++row) ASSERT_EQ(c[row * kNarrowPanel + column], wanted) << pair;
  }
}

TEST(BytePairs, AgreeOnLargeWeightsToo) {
  if (best_isa() == Isa::Portable) GTEST_SKIP();
  for (const DType lhs : {DType::U8, DType::I8}) {
    Multipliers multipliers;
    add_byte_pairs(multipliers, lhs);
    EXPECT_TRUE(agree(multipliers.by_small_weights, portable_bytes(lhs, DType::I8), DType::U8));
  }
}
#endif

TEST(FirstUse, NoticesAnotherSignOrOrder) {
  EXPECT_FALSE(agree(portable_bytes(DType::I8, DType::I8), portable_bytes(DType::U8, DType::I8), DType::U8));
  EXPECT_FALSE(agree(widening_multipliers(DType::BF16, DType::BF16, 0, Isa::Portable).few,
                     bf16_multipliers(Isa::Portable).few, DType::BF16));
}

}  // namespace
}  // namespace hotforge::library
