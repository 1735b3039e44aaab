// The Builder's conversions to and from the narrow types, in integer arithmetic on their encodings.

#include <cmath>

#include "kernel/builder.h"
#include "kernel/math.h"

namespace hotforge::kernel {
namespace {

using Float = Symbolic<float>;
using Word = Symbolic<uint32_t>;
using ir::Specials;

constexpr uint32_t kInfinity = 0x7f800000;
constexpr uint32_t kQuietNan = 0x7fc00000;
constexpr int kMantissa = 23;
constexpr int kBias = 127;

Float decode_float(Word code, DType dtype) {
  if (dtype == DType::BF16) return as<float>(code << 16);
  if (dtype == DType::F16) return as<float>(code | math::kHalfCarrier).apply<Op::FromHalf>();
  if (dtype == DType::F8E8M0FNU)
    return as<float>(select(eq(code, 0xff), kQuietNan, select(eq(code, 0), 1U << (kMantissa - 1), code << kMantissa)));
  const ir::DTypeInfo& format = ir::info(dtype);
  const uint32_t sign_bit = 1U << (format.exponent_bits + format.mantissa_bits);
  const uint32_t least_normal = 1U << format.mantissa_bits;
  const Word magnitude = code & (sign_bit - 1);
  const Word aligned = magnitude << (kMantissa - format.mantissa_bits);
  const Float subnormal = to<float>(as<int32_t>(magnitude)) * std::ldexp(1.0F, 1 - format.bias - format.mantissa_bits);
  Word result = select(magnitude < least_normal, bits(subnormal), aligned + ((kBias - format.bias) << kMantissa));
  if (format.specials == Specials::Ieee)
    result = select(magnitude >= sign_bit - least_normal, aligned | kInfinity, result);
  if (format.specials == Specials::NanAllOnes) result = select(eq(magnitude, sign_bit - 1), kQuietNan, result);
  if (format.specials == Specials::NanNegativeZero) result = select(eq(code, sign_bit), kQuietNan, result);
  return as<float>(result | (code & sign_bit) << (32 - format.bits));
}

/// Drops the low bits, rounding to nearest even.
Word round_off(Word x, int dropped) { return (x + ((x >> dropped) & 1) + ((1U << (dropped - 1)) - 1)) >> dropped; }

Word encode_float(Float x, DType dtype) {
  const Word magnitude = bits(x) & 0x7fffffff;
  if (dtype == DType::BF16)
    return select(ne(x, x), bits(x) | kQuietNan, bits(x) + ((bits(x) >> 16) & 1) + 0x7fff) >> 16;
  if (dtype == DType::F16) return bits(x.apply<Op::ToHalf>());
  if (dtype == DType::F8E8M0FNU) {
    const Word exponent = select(bits(x) <= 1U << (kMantissa - 1), 0, (bits(x) + (1U << (kMantissa - 1))) >> kMantissa);
    return select(bits(x) - 1 < kInfinity, exponent, 0xff);
  }
  const ir::DTypeInfo& format = ir::info(dtype);
  const uint32_t sign_bit = 1U << (format.exponent_bits + format.mantissa_bits);
  const uint32_t rebias = (kBias - format.bias) << kMantissa;
  // Adding this leaves a subnormal's rounded encoding in the low bits.
  const float aligner = std::ldexp(1.0F, kMantissa + 1 - format.bias - format.mantissa_bits);
  Word code = select(magnitude < rebias + (1U << kMantissa), bits(abs(x) + aligner) - scalar::bits(aligner),
                     round_off(magnitude - rebias, kMantissa - format.mantissa_bits));
  if (ir::is_unsigned_float(dtype)) return select(bits(x) > 0x80000000, 0xff, minimum(code, 0xff));
  const Word sign = (bits(x) >> (32 - format.bits)) & sign_bit;
  if (format.specials == Specials::NanNegativeZero)
    return select(code >= sign_bit, sign_bit, select(eq(code, 0), code, code | sign));
  if (format.specials == Specials::None)
    return select(magnitude > kInfinity, sign ^ sign_bit, minimum(code, sign_bit - 1) | sign);
  if (format.specials == Specials::NanAllOnes) return minimum(code, sign_bit - 1) | sign;
  const auto infinity = static_cast<uint32_t>(ir::highest_bits(dtype));
  return select(magnitude > kInfinity, infinity | 1U << (format.mantissa_bits - 1), minimum(code, infinity)) | sign;
}

/// Rounds to the neighbour with an odd mantissa, so that a second rounding gives what a direct one would.
Float round_to_odd(Symbolic<double> x) {
  const Float nearest = to<float>(x);
  const Symbolic<double> back = to<double>(nearest);
  const Word towards_zero = select(abs(back) > abs(x), bits(nearest) - 1, bits(nearest));
  return select((back < x) | (back > x), as<float>(towards_zero | 1), nearest);
}

}  // namespace

Reg Builder::convert(Reg x, DType from, DType to) {
  if (from == to) return x;
  const auto handle = [](Reg reg) { return static_cast<Handle>(reg); };
  if (from == DType::BF16 && kernel_[x].op == Op::Convert) {
    // What was narrowed just now is still there in its 32 bits.
    const Instruction& code = kernel_[kernel_[x].args[0]];
    if (const Reg word = code.args[0];
        code.op == Op::ShrLogical && code.type == DType::U32 && constant_bits(code.args[1]) == 16)
      return convert(static_cast<Reg>(as<float>(Word{this, handle(word)} & 0xffff0000).value), DType::F32, to);
  }
  if (ir::is_narrow_float(from)) {
    return convert(static_cast<Reg>(decode_float({this, handle(compute(Op::Convert, DType::U32, x))}, from).value),
                   DType::F32, to);
  }
  if (ir::is_narrow_integer(from)) {
    const DType wide = ir::is_signed(from) ? DType::I8 : DType::U8;
    const Reg unused = constant(wide, 8 - ir::info(from).bits);
    const Reg top = apply(Op::Shl, compute(Op::Bitcast, wide, x), unused);
    return convert(apply(ir::is_signed(from) ? Op::ShrArithmetic : Op::ShrLogical, top, unused), wide, to);
  }
  if (ir::is_narrow_float(to)) {
    // An integer that f32 has to round is past the range of f16.
    const bool rounds_twice =
        ir::byte_size(from) >= 4 && from != DType::F32 && (from == DType::F64 || to != DType::F16);
    const Float single = rounds_twice ? round_to_odd({this, handle(convert(x, from, DType::F64))})
                                      : Float{this, handle(convert(x, from, DType::F32))};
    return compute(Op::Convert, register_type(to), static_cast<Reg>(encode_float(single, to).value));
  }
  if (ir::is_narrow_integer(to)) {
    Reg byte = compute(Op::Convert, DType::I8, x);
    if (ir::is_float(from)) {
      byte = apply(Op::Max, byte, constant(DType::I8, ir::integer_value(to, ir::lowest_bits(to))));
      byte = apply(Op::Min, byte, constant(DType::I8, ir::highest_bits(to)));
    }
    return apply(Op::And, compute(Op::Bitcast, DType::U8, byte), constant(DType::U8, ir::truncate_bits(to, 0xff)));
  }
  const bool same_bits = ir::is_integer(from) && ir::is_integer(to) && ir::byte_size(from) == ir::byte_size(to);
  return compute(same_bits ? Op::Bitcast : Op::Convert, to, x);
}

}  // namespace hotforge::kernel
