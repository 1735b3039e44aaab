#include "library/narrow.h"

#include <bit>
#include <cmath>
#include <vector>

#include "support/hash.h"

namespace hotforge::library {
namespace {

// Whole tiles of every multiplier, and edges after them.
constexpr int64_t kRows = 39;
constexpr int64_t kColumns = 125;
constexpr int64_t kDepth = 128;

/// Any bytes, and f32 near one. Of bf16, most lines are near one, and a few underflow, overflow, or hold subnormals or
/// an infinity.
uint32_t sample(ir::DType dtype, int64_t line, int64_t word) {
  const auto bits = static_cast<uint32_t>(mix(mix(1, line), word) >> 16);
  if (dtype == ir::DType::F32) return (bits & 0x81ffffff) | 124 << 23;
  if (dtype != ir::DType::BF16) return line % 8 == 7 ? 0x80808080 : line % 8 == 6 ? 0xffffffff : bits;
  if (line % 16 == 12 && word == 5) return 0x3f807f80;
  const uint32_t exponent = line % 16 == 15 ? 0 : line % 16 == 14 ? 56 : line % 16 == 13 ? 184 : 120;
  return (bits & 0x83ff83ff) | exponent * 0x00800080;
}

std::vector<uint32_t> try_out(const Multiplier& multiplier, ir::DType dtype) {
  const int64_t words = kDepth * ir::byte_size(dtype) / 4;
  const int64_t stride = kDepth + kRowMargin / 4;
  std::vector<uint32_t> a(round_up(kRows, kRowMultiple) * stride);
  for (int64_t row = 0; row < kRows; ++row) {
    std::vector<uint32_t> given(words);
    for (int64_t word = 0; word < words; ++word) given[word] = sample(dtype, row, word);
    std::ranges::copy(given, &a[row * stride]);
    if (multiplier.prepare != nullptr)
      multiplier.prepare(reinterpret_cast<std::byte*>(given.data()), reinterpret_cast<std::byte*>(&a[row * stride]),
                         kDepth);
  }
  std::vector<uint32_t> b(round_up(kColumns, kNarrowPanel) * words);
  for (int64_t i = 0; i < length(b); ++i)
    b[i] = sample(dtype == ir::DType::F32 ? ir::DType::U8 : dtype,
                  64 + i / kNarrowPanel / words * kNarrowPanel + i % kNarrowPanel, i / kNarrowPanel % words);
  std::vector<uint32_t> c(kRows * kColumns);
  std::vector<std::byte> scratch(NarrowBlock::kScratchBytes);
  const std::vector<float> threes(b.size(), 3);
  const Scales scales{threes.data(), threes.data(), false, 2, kDepth / 2};
  for (const bool adds : {false, true}) {
    multiplier.multiply({kRows, kColumns, kDepth, reinterpret_cast<const std::byte*>(a.data()), 4 * stride, b.data(),
                         words * kNarrowPanel, c.data(), kColumns, adds, kDepth, scales, scratch.data()});
  }
  for (uint32_t& result : c)
    result = dtype == ir::DType::BF16 && std::isnan(std::bit_cast<float>(result)) ? ~0U : result;
  return c;
}

}  // namespace

bool agree(const Multiplier& candidate, const Multiplier& portable, ir::DType lhs) {
  const FloatMode mode(FloatMode::Subnormals::Flush);
  return try_out(candidate, lhs) == try_out(portable, lhs);
}

}  // namespace hotforge::library
