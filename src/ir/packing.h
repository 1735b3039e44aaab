#pragma once

#include "ir/type.h"

/// The operand types that a product takes as they are, and how Pack lays out the narrow ones. Stored graphs hold that
/// layout, so it is the same on every machine and never changes.
///
/// A panel has 32 columns. For each column, a 32-bit word holds the next two or four elements of the depth, which is
/// what the dot instructions of x86 and Arm take. The depth is filled with zeros to 16 words, the height of an AMX
/// tile.
namespace hotforge::ir {

constexpr int64_t kNarrowPanel = 32;
constexpr int64_t kChunkWords = 16;

constexpr bool is_byte(DType t) { return t == DType::I8 || t == DType::U8; }
constexpr bool is_half(DType t) { return t == DType::F16 || t == DType::BF16; }
constexpr bool packs_in_words(DType t) { return is_byte(t) || is_half(t); }
constexpr bool packs_plainly(DType t) {
  return t == DType::F32 || t == DType::F64 || t == DType::I32 || t == DType::U32 || t == DType::I64 || t == DType::U64;
}

/// Of one column.
inline int64_t packed_words(DType dtype, int64_t depth) {
  return round_up(ceil_div(depth * byte_size(dtype), 4), kChunkWords);
}

/// Whether ScaledDot takes such codes: no word may be partly in a block.
constexpr bool fills_words(int64_t bits, int64_t depth, int64_t block) {
  return (bits == 4 || bits == 8) && block > 0 && block <= kMaxElements && depth % (32 / bits) == 0 &&
         block % (32 / bits) == 0;
}

/// The type in which the CPU's routines sum products of these two, if they take them.
constexpr std::optional<DType> sum_type(DType lhs, DType rhs) {
  if (lhs == rhs && packs_plainly(lhs)) return lhs;
  if (is_byte(lhs) && is_byte(rhs)) return DType::I32;
  if ((lhs == DType::F32 || is_half(lhs)) && packs_in_words(rhs)) return DType::F32;
  return std::nullopt;
}

}  // namespace hotforge::ir
