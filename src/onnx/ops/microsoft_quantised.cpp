// The ops of com.microsoft on quantised weights and activations.

#include "ir/packing.h"
#include "onnx/ops/shared.h"
#include "passes/narrow_products.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kAsGiven = Precision::AsGiven;

int64_t bits_of(const Context& c) {
  const int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) unsupported("it takes codes of 2, 4 or 8 bits, not {}", bits);
  return bits;
}

/// Code number `place` of each byte, counted from the least significant.
Array code_in(Array bytes, int64_t bits, Operand place) {
  require(bytes.dtype() == DType::U8, "{} should hold bytes", bytes.type());
  const Array words = bytes.to(DType::I32);
  const Array shift = place.array ? place.array * bits : words.scalar(place.number * static_cast<double>(bits));
  return ((words >> shift) & ((1 << bits) - 1)).to(DType::F32);
}

/// Along the last axis.
Array unpacked(Array bytes, int64_t bits) {
  return code_in(bytes.unsqueeze(-1), bits, bytes.iota(8 / bits, DType::I32)).merge(-2);
}

Array matmul_n_bits(Context& c) {
  const int64_t bits = bits_of(c);
  const int64_t depth = c.positive("K");
  const int64_t columns = c.positive("N");
  const int64_t block = c.positive("block_size");
  const int64_t per_byte = 8 / bits;
  require(block % per_byte == 0, "a block of {} codes does not fill its bytes", block);
  require(c[0].dim(-1) == depth, "K is {}, but the input is {}", depth, c[0].type());
  const int64_t blocks = ceil_div(depth, block);
  const Array bytes = c[1].reshape({columns, blocks, block / per_byte});
  const Array scales = c[2].reshape({columns, blocks, 1}).to(DType::F32);
  Array zeros = scales.scalar(1 << (bits - 1));
  if (c.optional(3)) {
    zeros = c[3].dtype() == DType::U8 ? unpacked(c[3].flatten().split(0, {columns, -1}), bits).slice(1, 0, blocks)
                                      : c[3].to(DType::F32);
    zeros = zeros.reshape(scales.dims());
  }
  const Array x = c[0].to(DType::F32);
  Array y;
  if (ir::fills_words(bits, depth, block) && (!c.optional(3) || c[3].dtype() == DType::U8)) {
    const auto columns_last = [](Array of) { return of.rank() == 0 ? of : of.merge(1).move(0, 1); };
    require(bytes.dtype() == DType::U8, "{} should hold bytes", bytes.type());
    // Level 4 is the model's word that its activations may be rounded to 8 bits.
    const passes::ScaledWeights weights{columns_last(bytes).slice(0, 0, depth / per_byte).value,
                                        columns_last(scales).value,
                                        columns_last(zeros).value,
                                        bits,
                                        block,
                                        c.integer("accuracy_level", 0) == 4};
    y = x.wrap(passes::scaled_dot(*x.builder, x.value, {x.rank() - 1}, weights));
  } else {
    y = dot(x, -1, ((unpacked(bytes, bits) - zeros) * scales).merge(1).slice(1, 0, depth), 1);
  }
  return (c.optional(5) ? y + c[5].to(DType::F32) : y).as_result(c[0].dtype());
}

Array gather_block_quantised(Context& c) {
  const int64_t gathered = c[0].axis(c.integer("gather_axis", 0));
  const int64_t blocked = c[0].axis(c.integer("quantize_axis", 1));
  const int64_t bits = c[0].dtype() == DType::U8 ? bits_of(c) : 8;
  const int64_t size = c[0].dim(gathered);
  require(bits == 8 || (blocked == c[0].rank() - 1 && gathered != blocked),
          "packed codes must have their blocks on the last axis");
  const int64_t block =
      c.integer("block_size", 128) == 0 ? std::max<int64_t>(c[0].dim(blocked), 1) : c.positive("block_size", 128);
  const Array given = c[1].to(DType::I64);
  const Array positions = select(given < 0, given + size, given);
  const int64_t axis = blocked > gathered ? blocked + positions.rank() - 1 : blocked;
  const auto numbers = [&](Array x) {
    return x.dtype() == DType::U8 && bits < 8 ? unpacked(x, bits) : x.to(DType::F32);
  };
  const Array codes = numbers(c[0].take(gathered, positions));
  const auto spread = [&](Array parameter) {
    if (blocked == gathered) return numbers(parameter.with_rank(c[0].rank()).take(gathered, positions / block));
    return numbers(parameter.with_rank(c[0].rank()).take(gathered, positions))
        .repeat(axis, block)
        .slice(axis, 0, codes.dim(axis));
  };
  const Array zeros = c.optional(3) ? spread(c[3]) : codes.scalar(c[0].dtype() == DType::U8 ? 1 << (bits - 1) : 0);
  const Array inside =
      ((given >= -size) & (given < size)).reshape(join(given.dims(), Dims(c[0].rank() - gathered - 1, 1)));
  return select(inside, (codes - zeros) * spread(c[2]), 0).as_result(c[2].dtype());
}

/// The bias may be absent.
Array scaled_product(const Context& c, const Arrays& integers, Array a_scale, Array b_scale, Array bias) {
  const Array y = c.expand_as("MatMulInteger", integers)[0].to(DType::F32) * (a_scale.widened() * b_scale.widened());
  return (bias ? y + bias.widened() : y).as_result(b_scale.dtype());
}

Array dynamic_matmul(Context& c) {
  const Arrays a = c.expand_as("DynamicQuantizeLinear", {c[0].widened()});
  return scaled_product(c, {a[0], c[1], a[2], c.optional(3)}, a[1], c[2], c.optional(4));
}

Array integer_matmul_to_float(Context& c) {
  return scaled_product(c, {c[0], c[1], c.optional(4), c.optional(5)}, c[2], c[3], c.optional(6));
}

/// The input at `first`, whose scale and zero point follow it.
Array real(const Context& c, int64_t first) {
  const Array x = c[first].to(DType::F32);
  return (c.optional(first + 2) ? x - c[first + 2].reshape({}).to(DType::F32) : x) * c[first + 1].reshape({});
}

/// By the scale at `first`, and the zero point after it.
Array quantised(const Context& c, Array y, int64_t first, DType dtype) {
  return to_integer(y / c[first].reshape({}), c.optional(first + 1) ? c[first + 1].reshape({}) : y.scalar(0), dtype);
}

Array quantised_gemm(Context& c) {
  const auto matrix = [&](int64_t index, std::string_view flag) {
    return c[index].with_rank(2).move(0, c.flag(flag) ? 1 : 0);
  };
  Array sums =
      c.expand_as("MatMulInteger", {matrix(0, "transA"), matrix(3, "transB"), c.optional(2), c.optional(5)})[0];
  if (c.optional(6)) sums = sums + c[6].expand(sums.dims());
  const Array scale = c[1].reshape({}) * c.real("alpha", 1) * c[4];
  if (!c.optional(7)) return sums.to(DType::F32) * scale;
  return to_integer(sums.to(DType::F32) * (scale / c[7].reshape({})), c[8].reshape({}), c[8].dtype());
}

template <Op kOp>
Array of_two(Context& c) {
  return quantised(c, binary(kOp, real(c, 0), real(c, 3)), 6, c[0].dtype());
}

/// A standard op between the input's scale and the output's.
Array as_standard(const Context& c, std::string_view op) {
  const bool channels_last = c.flag("channels_last");
  const Array y = c.expand_as(op, {channels_last ? real(c, 0).move(-1, 1) : real(c, 0)})[0];
  return quantised(c, channels_last ? y.move(1, -1) : y, 3, c[0].dtype());
}

Array quantised_softmax(Context& c) {
  const int64_t axis = c[0].axis(c.integer("axis", -1));
  return quantised(c, softmax(real(c, 0), sequence(axis, c.integer("opset") < 13 ? c[0].rank() : axis + 1)), 3,
                   c[0].dtype());
}

Array quantised_concat(Context& c) {
  Arrays pieces;
  for (int64_t first = 2; first < length(c.inputs()); first += 3) pieces.push_back(real(c, first));
  return quantised(c, concatenate(pieces, c.integer("axis")), 0, c[2].dtype());
}

Array quantised_conv(Context& c) {
  Arrays inputs = c.inputs();
  const bool channels_last = c.flag("channels_last");
  const Array x = c[0];
  inputs[0] = channels_last ? x.move(-1, 1) : x;
  const Array y = c.expand_as("QLinearConv", inputs)[0];
  return channels_last ? y.move(1, -1) : y;
}

/// Its fifth input, which reorders the blocks, is deprecated.
void refuse_group_indices(Node& node) {
  if (node.inputs.size() > 4 && !node.inputs[4].empty()) unsupported("its input g_idx is not supported");
}

constexpr Operator kOperators[] = {
    {"com.microsoft.DequantizeLinear", "axis", [](Context& c) { return c.expand_as("DequantizeLinear", c.inputs()); },
     kAsGiven},
    {"com.microsoft.DynamicQuantizeMatMul", "", dynamic_matmul, kAsGiven},
    {"com.microsoft.GatherBlockQuantized", "bits=2 bits=4 bits=8 block_size gather_axis quantize_axis",
     gather_block_quantised, kAsGiven},
    {"com.microsoft.MatMulIntegerToFloat", "", integer_matmul_to_float, kAsGiven},
    {"com.microsoft.MatMulNBits", "K N accuracy_level bits=2 bits=4 bits=8 block_size weight_prepacked=0",
     matmul_n_bits, kAsGiven, 6, 1, refuse_group_indices},
    {"com.microsoft.QGemm", "alpha transA transB", quantised_gemm},
    {"com.microsoft.QLinearAdd", "", of_two<Op::Add>},
    {"com.microsoft.QLinearAveragePool", "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
     [](Context& c) { return as_standard(c, "AveragePool"); }},
    {"com.microsoft.QLinearConcat", "axis", quantised_concat},
    {"com.microsoft.QLinearConv", "auto_pad channels_last dilations group kernel_shape pads strides", quantised_conv},
    {"com.microsoft.QLinearGlobalAveragePool", "channels_last",
     [](Context& c) { return as_standard(c, "GlobalAveragePool"); }},
    {"com.microsoft.QLinearLeakyRelu", "alpha", [](Context& c) { return as_standard(c, "LeakyRelu"); }},
    {"com.microsoft.QLinearMul", "", of_two<Op::Mul>},
    {"com.microsoft.QLinearSigmoid", "", [](Context& c) { return as_standard(c, "Sigmoid"); }},
    {"com.microsoft.QLinearSoftmax", "axis opset", quantised_softmax},
    {"com.microsoft.QLinearWhere", "",
     [](Context& c) { return quantised(c, select(c[0], real(c, 1), real(c, 4)), 7, c[1].dtype()); }},
    {"com.microsoft.QuantizeLinear", "axis", [](Context& c) { return c.expand_as("QuantizeLinear", c.inputs()); },
     kAsGiven},
};

}  // namespace

Operators microsoft_quantised_operators() { return kOperators; }

}  // namespace hotforge::onnx
