// The ops of com.microsoft that stand for a few standard ones on floats.

#include <cmath>
#include <numbers>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

constexpr Precision kWide = Precision::Wide;

Array biased(const Context& c, Array x, int64_t bias) { return c.optional(bias) ? x + c[bias] : x; }

Array exact_gelu(Context& c) { return c.expand_as("Gelu", {biased(c, c[0], 1)})[0]; }

Array fast_gelu(Context& c) {
  const Array x = biased(c, c[0], 1);
  return x * 0.5 * (1 + tanh((x + 0.044715 * (x * x * x)) * std::sqrt(2 / std::numbers::pi)));
}

/// Gives the result, the mean and the inverse of the deviation. The bias may be absent.
Arrays normalise(const Context& c, Array x, bool centres, Array scale, Array bias) {
  const Array mean = centres ? x.mean({-1}) : x.full(join(sublist(x.dims(), 0, x.axis(-1)), {1}), 0);
  if (centres) x = x - mean;
  const Array inverse = 1 / sqrt((x * x).mean({-1}) + c.real("epsilon", 1e-12F));
  const Array y = x * inverse * scale;
  return {bias ? y + bias : y, mean, inverse};
}

template <bool kCentres>
Arrays skip_norm(Context& c) {
  const auto input = [&](int64_t index) { return c.optional(index) ? c[index].widened() : Array{}; };
  Array sum = c[0].widened() + c[1].widened().expand(c[0].dims());
  if (const Array bias = input(kCentres ? 4 : 3)) sum = sum + bias;
  const Arrays rows = normalise(c, sum, kCentres, c[2].widened(), kCentres ? input(3) : Array{});
  return {rows[0].narrowed(c[0].dtype()), rows[1].to(DType::F32), rows[2].to(DType::F32), sum.narrowed(c[0].dtype())};
}

Arrays simplified_norm(Context& c) {
  const Array x = c[0].widened();
  const Array inverse =
      1 / sqrt((x * x).mean(sequence(x.axis(c.integer("axis", -1)), x.rank())) + c.real("epsilon", 1e-5F));
  return {(x * inverse * c[1].to(x.dtype())).as_result(c[1].dtype()), inverse.to(c.dtype("stash_type", DType::F32))};
}

Arrays embed_and_normalise(Context& c) {
  const Array ids = c[0].with_rank(2);
  const auto look_up = [&](int64_t table, Array positions) {
    const int64_t rows = c[table].with_rank(2).dim(0);
    c.check((positions >= 0) & (positions.to(DType::I64) < rows), fmt::format("an index is outside [0, {}]", rows - 1));
    return c[table].take(0, positions).widened();
  };
  Array sum = look_up(2, ids) + look_up(3, c.optional(8) ? c[8] : ids.iota(ids.dim(1)));
  if (c.optional(1)) sum = sum + look_up(4, c[1]);
  const Array y = normalise(c, sum, true, c[5].widened(), c[6].widened())[0];
  const Array lengths = c.optional(7) ? eq(c[7].with_rank(2), 1).to(DType::I32).fold(Op::Add, {1})
                                      : c.scalar(DType::I32, 0).expand({ids.dim(0)});
  return {y.narrowed(c[2].dtype()), lengths, sum.narrowed(c[2].dtype())};
}

Array fused_matmul(Context& c) {
  const auto operand = [&](int64_t index, std::string_view batch, std::string_view matrix) {
    const Array x = c.flag(batch) ? c[index].move(0, -2) : c[index];
    return c.flag(matrix) && x.rank() > 1 ? x.move(-1, -2) : x;
  };
  const Array y = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return c.real("alpha", 1) == 1 ? y : y * c.real("alpha", 1);
}

Array activate(const Context& c, Array x, const std::vector<double>& parameters) {
  const std::string_view name = c.choice(
      "activation",
      "Identity Relu Tanh Sigmoid LeakyRelu Clip HardSigmoid HardSwish Elu Selu Softplus Softsign ThresholdedRelu");
  const auto parameter = [&](size_t index) {
    require(index < parameters.size(), "{} needs {} parameters", name, index + 1);
    return parameters[index];
  };
  if (name == "LeakyRelu") return select(x < 0, x * parameter(0), x);
  if (name == "Clip") return clamp(x, parameter(0), parameter(1));
  if (name == "HardSigmoid") return clamp(x * parameter(0) + parameter(1), 0, 1);
  if (name == "Elu") return select(x < 0, expm1(x) * parameter(0), x);
  if (name == "Selu") return select(x > 0, x, expm1(x) * parameter(0)) * parameter(1);
  if (name == "ThresholdedRelu") return select(x > parameter(0), x, 0);
  return c.expand_as(name, {x})[0];
}

Array fused_conv(Context& c) {
  const Attribute* parameters = c.find("activation_params");
  return activate(c, biased(c, c.expand_as("Conv", {c[0], c[1], c.optional(2)})[0], 3),
                  parameters != nullptr ? parameters->reals : std::vector<double>{});
}

Array fused_gemm(Context& c) {
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (c.find(name) != nullptr) parameters.push_back(c.real(name, 0));
  }
  return activate(c, c.expand_as("Gemm", c.inputs())[0], parameters);
}

constexpr Operator kOperators[] = {
    {"SimplifiedLayerNormalization", "axis epsilon stash_type", simplified_norm, Precision::AsGiven},
    {"com.microsoft.BiasGelu", "", exact_gelu, kWide},
    {"com.microsoft.EmbedLayerNormalization", "epsilon mask_index_type", embed_and_normalise, Precision::AsGiven},
    {"com.microsoft.FastGelu", "", fast_gelu, kWide},
    {"com.microsoft.FusedConv", "activation activation_params auto_pad dilations group kernel_shape pads strides",
     fused_conv, kWide},
    {"com.microsoft.FusedGemm", "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
     fused_gemm, kWide},
    {"com.microsoft.FusedMatMul", "alpha transA transB transBatchA transBatchB", fused_matmul, kWide},
    {"com.microsoft.Gelu", "", exact_gelu, kWide},
    {"com.microsoft.QuickGelu", "alpha", [](Context& c) { return c[0] * sigmoid(c[0] * c.real("alpha", 1.702F)); },
     kWide},
    {"com.microsoft.SkipLayerNormalization", "epsilon", skip_norm<true>, Precision::AsGiven},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "epsilon", skip_norm<false>, Precision::AsGiven},
};

}  // namespace

Operators microsoft_fused_operators() { return kOperators; }

}  // namespace hotforge::onnx
