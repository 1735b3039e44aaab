#include <bit>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

/// Lines a scale or a zero point up with `x`: it is for the whole array, for each position of an axis, or for each
/// block.
Array spread(const Context& c, Array parameter, Array x) {
  if (parameter.size() == 1) return parameter.reshape({});
  const int64_t axis = c.integer("axis", 1);
  if (c.integer("block_size", 0) == 0) return parameter.with_rank(1).along(x, axis).expand(x.dims());
  return parameter.repeat(axis, c.positive("block_size")).slice(axis, 0, x.dim(axis));
}

Array quantise(Context& c) {
  const DType to = c.optional(2) ? c[2].dtype() : c.dtype("output_dtype", DType::U8);
  const bool plain_scale = ir::is_float(c[1].dtype()) && c[1].dtype() >= DType::F16;
  const DType precision = c.dtype("precision", plain_scale ? c[1].dtype() : DType::F32);
  const Array scaled = c[0].to(precision) / spread(c, c[1], c[0]).to(precision);
  const Array zero = c.optional(2) ? spread(c, c[2], c[0]) : scaled.scalar(0);
  if (ir::is_integer(to)) return to_integer(scaled, zero, to);
  // The zero point of an 8-bit float is always 0, and adding it would lose the sign of a zero.
  const bool shifts = c.optional(2) && ir::info(to).bits < 8;
  return cast(shifts ? scaled + zero.to(precision) : scaled, to, c.flag("saturate", true));
}

Array dequantise(Context& c) {
  const DType usual = c[1].dtype() == DType::F8E8M0FNU ? DType::F32 : c[1].dtype();
  const int64_t block = c[1].size() == 1 || c.integer("block_size", 0) == 0 ? 0 : c.positive("block_size");
  const int64_t axis = block > 0 ? c[0].axis(c.integer("axis", 1)) : 0;
  // Whole blocks get an axis of their own, so that a product can see that they share a scale.
  const bool splits = block > 0 && c[0].dim(axis) % block == 0;
  const Array codes = splits ? c[0].split(axis, {c[0].dim(axis) / block, block}) : c[0];
  const auto lined_up = [&](Array parameter) {
    parameter = parameter.widened().to(DType::F32);
    if (!splits || parameter.size() == 1) return spread(c, parameter, c[0]);
    return parameter.with_rank(c[0].rank()).slice(axis, 0, codes.dim(axis)).unsqueeze(axis + 1).expand(codes.dims());
  };
  Array x = codes.to(DType::F32);
  if (c.optional(2)) x = x - lined_up(c[2]);
  return (x * lined_up(c[1])).reshape(c[0].dims()).as_result(c.dtype("output_dtype", usual));
}

Arrays quantise_dynamically(Context& c) {
  const Array low = minimum(c[0].fold_all(Op::Min), 0);
  const Array high = maximum(c[0].fold_all(Op::Max), 0);
  const Array scale = select(eq(low, high), 1, (high - low) / 255);
  const Array zero = to_integer(-low / scale, scale.scalar(0), DType::U8);
  return {to_integer(c[0] / scale, zero, DType::U8), scale, zero};
}

/// A parameter with one axis is for each position of `axis`.
Array on_axis(Array parameter, Array x, int64_t axis) {
  return parameter.size() == 1 ? parameter.reshape({}) : parameter.rank() == 1 ? parameter.along(x, axis) : parameter;
}

Array quantised_matmul(Context& c) {
  const Array scale = (on_axis(c[1], c[0], -2) * on_axis(c[4], c[3], -1) / on_axis(c[6], c[0], -2)).to(DType::F32);
  if (ir::is_float(c[0].dtype()) || ir::is_float(c[3].dtype()) || ir::is_float(c[7].dtype()))
    unsupported("it takes only integers, not {}, {} and {}", c[0].dtype(), c[3].dtype(), c[7].dtype());
  return to_integer(matmul_integers(c, c[0], c[2], c[3], c[5]).to(DType::F32) * scale, on_axis(c[7], c[0], -2),
                    c[7].dtype());
}

Array quantised_conv(Context& c) {
  Array sums = convolve_integers(c, c[0], c[2], c[3], c[5]);
  if (c.optional(8)) sums = sums + c[8].along(sums, 1);
  const Array scale = c[1].reshape({}) * on_axis(c[4], sums, 1) / c[6].reshape({});
  return to_integer(sums.to(DType::F32) * scale, c[7].reshape({}), c[7].dtype());
}

/// Each group of codes is the digits of one number, and the numbers' bits follow each other through the words.
struct Packing {
  explicit Packing(const Context& c) {
    const bool in_bits = c.find("bits") != nullptr;
    radix = in_bits ? int64_t{1} << std::min<int64_t>(c.positive("bits"), 9) : c.positive("radix");
    require(radix >= 2 && radix <= 256, "a code should have from 2 to 256 values");
    int64_t values = 1;
    for (int64_t digit = in_bits ? 1 : c.positive("group_size"); digit > 0; --digit) {
      places.push_back(values);
      require(!__builtin_mul_overflow(values, radix, &values), "a group does not fit in 63 bits");
    }
    bits = std::bit_width(static_cast<uint64_t>(values - 1));
  }

  int64_t radix;
  Dims places;
  int64_t bits;
};

Array in_groups(Array x, int64_t size) {
  return x.pad_axis(-1, 0, round_up(x.dim(-1), size) - x.dim(-1)).split(-1, {-1, size});
}

/// Reads the last axis as one row of bits, least significant first, and cuts that anew.
Array regroup_bits(Array x, int64_t from, int64_t to) {
  const Array bits = ((x.to(DType::I64).unsqueeze(-1) >> x.iota(from)) & 1).merge(-2);
  return (in_groups(bits, to) << x.iota(to)).fold(Op::Add, {-1});
}

Array pack(Context& c) {
  const Packing packing(c);
  const DType word = c.dtype("output_type", DType::U8);
  const Array digits = in_groups(c[0].move(c.integer("axis", -1), -1).to(DType::I64), length(packing.places));
  const Array numbers = (digits * digits.integers(packing.places)).fold(Op::Add, {-1});
  return regroup_bits(numbers, packing.bits, ir::info(word).bits).to(word).move(-1, c.integer("axis", -1));
}

Array unpack(Context& c) {
  const Packing packing(c);
  const Array numbers = regroup_bits(c[0].move(c.integer("axis", -1), -1), ir::info(c[0].dtype()).bits, packing.bits);
  const Array digits = numbers.unsqueeze(-1) / numbers.integers(packing.places) % packing.radix;
  return digits.merge(-2).slice(-1, 0, c.known_integer(c[1])).to(DType::U8).move(-1, c.integer("axis", -1));
}

constexpr std::string_view kConvolution = "auto_pad dilations group kernel_shape pads strides";

constexpr Operator kOperators[] = {
    {"ConvInteger", kConvolution,
     [](Context& c) { return convolve_integers(c, c[0], c.optional(2), c[1], c.optional(3)); }},
    {"DequantizeLinear", "axis block_size output_dtype", dequantise, Precision::AsGiven},
    {"DynamicQuantizeLinear", "", quantise_dynamically},
    {"MatMulInteger", "", [](Context& c) { return matmul_integers(c, c[0], c.optional(2), c[1], c.optional(3)); }},
    {"Pack", "axis bits group_size output_type radix", pack},
    {"QLinearConv", kConvolution, quantised_conv},
    {"QLinearMatMul", "", quantised_matmul, Precision::AsGiven},
    {"QuantizeLinear", "axis block_size output_dtype precision saturate", quantise, Precision::AsGiven},
    {"Unpack", "axis bits group_size radix", unpack},
};

}  // namespace

Array to_integer(Array scaled, Array zero, DType to) {
  require(ir::is_integer(to), "does not take {}", to);
  const double lowest = ir::decode(to, ir::lowest_bits(to));
  const double highest = ir::decode(to, ir::highest_bits(to));
  Array x = scaled.wrap(scaled.value).widened();
  const Array shift = zero.to(x.dtype());
  if (x.dtype() != DType::F32 || ir::byte_size(to) > 2)
    return clamp(x.apply(Op::RoundEven) + shift, lowest, highest).to(to);
  // Adding this rounds to an integer, and leaves it in the low bits, at a third of the cost of a conversion.
  constexpr double kRounder = 0x1.8p23;
  x = select(x > lowest - shift, x, lowest - shift);
  x = select(x < highest - shift, x, highest - shift);
  return ((x + kRounder).as(DType::I32) + shift.to(DType::I32)).to(to);
}

Array coarsened(const Context& c, Array x) {
  const Arrays parts = c.expand_as("DynamicQuantizeLinear", {x});
  return (parts[0].to(DType::F32) - parts[2].to(DType::F32)) * parts[1];
}

Operators quantisation_operators() { return kOperators; }

}  // namespace hotforge::onnx
