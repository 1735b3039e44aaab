#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/containers.h"
#include "support/error.h"

namespace hotforge::ir {

constexpr int64_t kMaxRank = 128;
constexpr int64_t kMaxElements = int64_t{1} << 54;

enum class DType : uint8_t {
  Bool,
  I2,
  I4,
  I8,
  I16,
  I32,
  I64,
  U2,
  U4,
  U8,
  U16,
  U32,
  U64,
  F4E2M1FN,
  F8E3M4,
  F8E4M3,
  F8E4M3B11FNUZ,
  F8E4M3FN,
  F8E4M3FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  F8E8M0FNU,
  F8E5M3FNU,
  F16,
  BF16,
  F32,
  F64,
  C64,
  C128,
};
constexpr int kDTypeCount = static_cast<int>(DType::C128) + 1;

/// How a float format spends its special encodings.
enum class Specials : uint8_t {
  Ieee,             ///< Infinities, and NaNs with payloads.
  NanAllOnes,       ///< No infinity; the largest magnitude is NaN.
  NanNegativeZero,  ///< No infinity and no negative zero, whose encoding is NaN.
  None,
};

struct DTypeInfo {
  std::string_view name;  ///< As MLIR spells it.
  int bits;
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::Ieee;
};

const DTypeInfo& info(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// The number of the type in XLA's protocol buffers and in its FFI.
int32_t xla_type_code(DType dtype);

constexpr bool is_signed(DType t) { return t >= DType::I2 && t <= DType::I64; }
constexpr bool is_unsigned(DType t) { return t >= DType::U2 && t <= DType::U64; }
constexpr bool is_integer(DType t) { return is_signed(t) || is_unsigned(t); }
constexpr bool is_float(DType t) { return t >= DType::F4E2M1FN && t <= DType::F64; }
constexpr bool is_complex(DType t) { return t >= DType::C64; }
constexpr bool is_narrow_float(DType t) { return is_float(t) && t < DType::F32; }
constexpr bool is_unsigned_float(DType t) { return t == DType::F8E8M0FNU || t == DType::F8E5M3FNU; }
constexpr bool is_narrow_integer(DType t) {
  return t == DType::I2 || t == DType::I4 || t == DType::U2 || t == DType::U4;
}
constexpr DType real_type(DType t) { return t == DType::C64 ? DType::F32 : t == DType::C128 ? DType::F64 : t; }
constexpr DType complex_type(DType t) { return real_type(t) == DType::F64 ? DType::C128 : DType::C64; }

/// Types below a byte take a whole one, with the value in its low bits.
inline int64_t byte_size(DType dtype) { return (info(dtype).bits + 7) / 8; }
DType signed_type(int64_t bits);
DType unsigned_type(int64_t bits);

/// The encoding of the value nearest to `value`. Not for complex types. An integer type wraps what fits in 64 bits,
/// and gives its least or greatest value for the rest.
uint64_t encode(DType dtype, double value);
double decode(DType dtype, uint64_t bits);
/// The low bits of `value` that an integer type holds.
uint64_t truncate_bits(DType dtype, uint64_t value);
/// The value of an integer or bool; one above the range of int64_t wraps.
int64_t integer_value(DType dtype, uint64_t bits);
/// The encodings of the least and greatest values, which are infinite where the type allows.
uint64_t lowest_bits(DType dtype);
uint64_t highest_bits(DType dtype);

struct Type {
  DType dtype = DType::Bool;
  Dims dims;

  int64_t rank() const { return length(dims); }
  int64_t elements() const { return product(dims); }
  int64_t bytes() const { return elements() * byte_size(dtype); }
  Type with(DType other) const { return {other, dims}; }
  bool operator==(const Type&) const = default;
};

/// Throws if the rank or size is negative or past the limits.
void check_limits(const Type& type);

std::string to_string(const Dims& dims);
std::string to_string(const Type& type);

}  // namespace hotforge::ir

template <>
struct fmt::formatter<hotforge::Dims> : fmt::formatter<std::string> {
  auto format(const hotforge::Dims& dims, format_context& context) const {
    return formatter<std::string>::format(hotforge::ir::to_string(dims), context);
  }
};

template <>
struct fmt::formatter<hotforge::ir::Type> : fmt::formatter<std::string> {
  auto format(const hotforge::ir::Type& type, format_context& context) const {
    return formatter<std::string>::format(hotforge::ir::to_string(type), context);
  }
};

template <>
struct fmt::formatter<hotforge::ir::DType> : fmt::formatter<std::string_view> {
  auto format(hotforge::ir::DType dtype, format_context& context) const {
    return formatter<std::string_view>::format(hotforge::ir::info(dtype).name, context);
  }
};
