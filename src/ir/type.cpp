#include "ir/type.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace hotforge::ir {
namespace {

constexpr std::array<DTypeInfo, kDTypeCount> kDTypes = {{
    {"i1", 1},
    {"i2", 2},
    {"i4", 4},
    {"i8", 8},
    {"i16", 16},
    {"i32", 32},
    {"i64", 64},
    {"ui2", 2},
    {"ui4", 4},
    {"ui8", 8},
    {"ui16", 16},
    {"ui32", 32},
    {"ui64", 64},
    {"f4E2M1FN", 4, 2, 1, 1, Specials::None},
    {"f8E3M4", 8, 3, 4, 3},
    {"f8E4M3", 8, 4, 3, 7},
    {"f8E4M3B11FNUZ", 8, 4, 3, 11, Specials::NanNegativeZero},
    {"f8E4M3FN", 8, 4, 3, 7, Specials::NanAllOnes},
    {"f8E4M3FNUZ", 8, 4, 3, 8, Specials::NanNegativeZero},
    {"f8E5M2", 8, 5, 2, 15},
    {"f8E5M2FNUZ", 8, 5, 2, 16, Specials::NanNegativeZero},
    {"f8E8M0FNU", 8, 8, 0, 127, Specials::NanAllOnes},
    {"f8E5M3FNU", 8, 5, 3, 15, Specials::NanAllOnes},
    {"f16", 16, 5, 10, 15},
    {"bf16", 16, 8, 7, 127},
    {"f32", 32, 8, 23, 127},
    {"f64", 64, 11, 52, 1023},
    {"complex<f32>", 64},
    {"complex<f64>", 128},
}};

uint64_t sign_bit(const DTypeInfo& format) { return uint64_t{1} << (format.exponent_bits + format.mantissa_bits); }
uint64_t top_exponent(const DTypeInfo& format) { return sign_bit(format) - (uint64_t{1} << format.mantissa_bits); }

uint64_t encode_narrow_float(DType dtype, double value) {
  const DTypeInfo& format = info(dtype);
  if (dtype == DType::F8E8M0FNU) {
    if (!(value > 0 && value < 0x1p200)) return 0xff;
    return std::clamp(std::ilogb(value / 0.75) + format.bias, 0, 0xff);
  }
  if (is_unsigned_float(dtype) && value < 0) return 0xff;
  const uint64_t sign = std::signbit(value) && !is_unsigned_float(dtype) ? sign_bit(format) : 0;
  uint64_t magnitude = ~uint64_t{0};
  if (std::isfinite(value)) {
    const int exponent = std::max(value == 0 ? -1000 : std::ilogb(value), 1 - format.bias);
    const auto units =
        static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.mantissa_bits - exponent)));
    magnitude = (static_cast<uint64_t>(exponent + format.bias - 1) << format.mantissa_bits) + units;
  }
  switch (format.specials) {
    case Specials::Ieee:
      if (std::isnan(value)) return sign | top_exponent(format) | uint64_t{1} << (format.mantissa_bits - 1);
      return sign | std::min(magnitude, top_exponent(format));
    case Specials::NanNegativeZero:
      if (magnitude >= sign_bit(format)) return sign_bit(format);
      return magnitude == 0 ? 0 : sign | magnitude;
    case Specials::NanAllOnes:
    case Specials::None: break;
  }
  return sign | std::min(magnitude, sign_bit(format) - 1);
}

double decode_narrow_float(DType dtype, uint64_t bits) {
  const DTypeInfo& format = info(dtype);
  const uint64_t magnitude = bits & (sign_bit(format) - 1);
  const double sign = (bits & sign_bit(format)) != 0 ? -1 : 1;
  if ((format.specials == Specials::Ieee && magnitude > top_exponent(format)) ||
      (format.specials == Specials::NanAllOnes && magnitude == sign_bit(format) - 1) ||
      (format.specials == Specials::NanNegativeZero && bits == sign_bit(format))) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  if (format.specials == Specials::Ieee && magnitude == top_exponent(format)) {
    return sign * std::numeric_limits<double>::infinity();
  }
  const auto biased = static_cast<int>(magnitude >> format.mantissa_bits);
  const int exponent = dtype == DType::F8E8M0FNU ? biased : std::max(biased, 1);
  const auto units = static_cast<int64_t>(magnitude) - (exponent - 1) * (int64_t{1} << format.mantissa_bits);
  return sign * std::ldexp(units, exponent - format.bias - format.mantissa_bits);
}

}  // namespace

const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }

std::optional<DType> dtype_named(std::string_view name) {
  if (name.starts_with("si")) name.remove_prefix(1);
  for (int i = kDTypeCount - 1; i >= 0; --i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int32_t xla_type_code(DType dtype) {
  static constexpr std::array<int32_t, kDTypeCount> kCodes = {
      1, 26, 21, 2, 3, 4, 5, 27, 22, 6, 7, 8, 9, 32, 29, 28, 23, 20, 25, 19, 24, 33, 37, 10, 16, 11, 12, 15, 18};
  return kCodes[static_cast<int>(dtype)];
}

DType signed_type(int64_t bits) { return static_cast<DType>(std::countr_zero<uint64_t>(bits)); }
DType unsigned_type(int64_t bits) {
  return static_cast<DType>(static_cast<int>(DType::U2) - 1 + std::countr_zero<uint64_t>(bits));
}

uint64_t truncate_bits(DType dtype, uint64_t value) { return value & (~uint64_t{0} >> (64 - info(dtype).bits)); }

int64_t integer_value(DType dtype, uint64_t bits) {
  if (!is_signed(dtype)) return static_cast<int64_t>(truncate_bits(dtype, bits));
  const int unused = 64 - info(dtype).bits;
  return static_cast<int64_t>(bits << unused) >> unused;
}

uint64_t encode(DType dtype, double value) {
  if (dtype == DType::F64) return std::bit_cast<uint64_t>(value);
  if (dtype == DType::F32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (is_float(dtype)) return encode_narrow_float(dtype, value);
  if (dtype == DType::Bool) return static_cast<uint64_t>(value != 0);
  if (std::abs(value) < 0x1p63) return truncate_bits(dtype, static_cast<int64_t>(value));
  if (dtype == DType::U64 && value > 0 && value < 0x1p64) return static_cast<uint64_t>(value);
  return value > 0 ? highest_bits(dtype) : value < 0 ? lowest_bits(dtype) : 0;
}

double decode(DType dtype, uint64_t bits) {
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (is_float(dtype)) return decode_narrow_float(dtype, bits);
  return dtype == DType::U64 ? static_cast<double>(bits) : static_cast<double>(integer_value(dtype, bits));
}

uint64_t highest_bits(DType dtype) {
  const DTypeInfo& format = info(dtype);
  if (!is_float(dtype)) return truncate_bits(dtype, ~uint64_t{0}) >> static_cast<int>(is_signed(dtype));
  if (format.specials == Specials::Ieee) return top_exponent(format);
  return sign_bit(format) - (format.specials == Specials::NanAllOnes ? 2 : 1);
}

uint64_t lowest_bits(DType dtype) {
  if (is_signed(dtype)) return highest_bits(dtype) + 1;
  return is_float(dtype) && !is_unsigned_float(dtype) ? highest_bits(dtype) | sign_bit(info(dtype)) : 0;
}

void check_limits(const Type& type) {
  require(type.rank() <= kMaxRank, "rank {} is past the limit of {}", type.rank(), kMaxRank);
  double elements = 1;
  for (const int64_t dim : type.dims) {
    require(dim >= 0, "{} has a negative size", type);
    elements *= static_cast<double>(std::max<int64_t>(dim, 1));
  }
  if (elements > static_cast<double>(kMaxElements)) {
    throw Error(ErrorKind::OutOfMemory, fmt::format("{} is too large for any memory", type));
  }
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

std::string to_string(const Type& type) {
  std::string text = "tensor<";
  for (const int64_t dim : type.dims) text += dim == -1 ? "?x" : fmt::format("{}x", dim);
  return fmt::format("{}{}>", text, type.dtype);
}

}  // namespace hotforge::ir
