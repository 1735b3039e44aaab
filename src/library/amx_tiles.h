#pragma once

#include "library/narrow.h"

namespace hotforge::library {

/// A block on AMX's eight tiles, each of 16 rows of 16 words. Tiles 0 to 3 hold 32 by 32 results, 4 and 5 their rows of
/// `a`, and 6 and 7 their panel of `b`. A `Unit` has the instructions: start, finish, zero, load, store and dot.
template <class Unit, int64_t kElementBytes>
class AmxTiles {
 public:
  HOTFORGE_INLINE static void multiply(const NarrowBlock& block) {
    Unit::start();
    for (int64_t column = 0; column < block.columns; column += kSide) {
      for (int64_t row = 0; row < block.rows; row += kSide) {
        const int64_t rows = std::min(kSide, block.rows - row);
        const int64_t columns = std::min(kSide, block.columns - column);
        uint32_t* c = block.result<uint32_t>(row, column);
        if (rows == kSide && columns == kSide) {
          square(block, row, column, c, block.c_stride);
          continue;
        }
        auto* edge = reinterpret_cast<uint32_t*>(block.scratch);
        for (int64_t i = 0; i < rows && block.adds; ++i) std::copy_n(c + i * block.c_stride, columns, edge + i * kSide);
        square(block, row, column, edge, kSide);
        for (int64_t i = 0; i < rows; ++i) std::copy_n(edge + i * kSide, columns, c + i * block.c_stride);
      }
    }
    Unit::finish();
  }

 private:
  static constexpr int64_t kHalf = ir::kChunkWords;
  static constexpr int64_t kSide = 2 * kHalf;

  HOTFORGE_INLINE static void square(const NarrowBlock& block, int64_t row, int64_t column, uint32_t* c,
                                     int64_t c_stride) {
    const auto each_result = [&](const auto& visit) HOTFORGE_ALWAYS_INLINE {
      visit.template operator()<0>(c);
      visit.template operator()<1>(c + kHalf);
      visit.template operator()<2>(c + kHalf * c_stride);
      visit.template operator()<3>(c + kHalf * c_stride + kHalf);
    };
    each_result([&]<int kTile>(uint32_t* at) HOTFORGE_ALWAYS_INLINE {
      block.adds ? Unit::template load<kTile>(at, 4 * c_stride) : Unit::template zero<kTile>();
    });
    const uint32_t* b = block.words(column);
    for (int64_t word = 0; 4 * word < block.depth * kElementBytes; word += kHalf, b += kHalf * kNarrowPanel) {
      Unit::template load<4>(block.row<uint32_t>(row) + word, block.a_stride);
      Unit::template load<6>(b, 4 * kNarrowPanel);
      Unit::template dot<0, 4, 6>();
      Unit::template load<7>(b + kHalf, 4 * kNarrowPanel);
      Unit::template dot<1, 4, 7>();
      Unit::template load<5>(block.row<uint32_t>(row + kHalf) + word, block.a_stride);
      Unit::template dot<2, 5, 6>();
      Unit::template dot<3, 5, 7>();
    }
    each_result([&]<int kTile>(uint32_t* at) HOTFORGE_ALWAYS_INLINE { Unit::template store<kTile>(at, 4 * c_stride); });
  }
};

/// Below this, vectors do as well: a square costs the same for any number of its rows.
constexpr int64_t kFewestAmxRows = 4;

#if defined(__x86_64__)
/// All of a Unit but `dot`.
struct AmxMoves {
  HOTFORGE_INLINE static void start() {
    struct alignas(64) Configuration {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kConfiguration;
    asm volatile("ldtilecfg %0" : : "m"(kConfiguration) : "memory");
  }
  /// Tiles in use make every switch of threads save 8 KB.
  HOTFORGE_INLINE static void finish() { asm volatile("tilerelease" : : : "memory"); }

  template <int kTile>
  HOTFORGE_INLINE static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  HOTFORGE_INLINE static void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  HOTFORGE_INLINE static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }
};

#define HOTFORGE_AMX_DOT(instruction) \
  asm volatile(instruction " %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight))
#endif

}  // namespace hotforge::library
