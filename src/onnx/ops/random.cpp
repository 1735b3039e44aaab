#include <cmath>
#include <numbers>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

/// In the open interval (0, 1).
Array uniform(const Context& c, const Dims& dims, DType dtype) {
  if (dtype == DType::F64) return (c.random_bits(dims).to(dtype) + 0.5) * std::ldexp(1, -32);
  return ((c.random_bits(dims) >> 9).to(DType::F32) + 0.5) * std::ldexp(1, -23);
}

/// The ops whose names end in Like take their shape, and by default their type, from an input.
template <bool kNormal, bool kLike>
Array sample(Context& c) {
  const DType dtype = c.dtype("dtype", kLike ? c[0].dtype() : DType::F32);
  const Array unit = uniform(c, kLike ? c[0].dims() : c.integers("shape"), dtype);
  if (!kNormal) return (unit * (c.real("high", 1) - c.real("low", 0)) + c.real("low", 0)).to(dtype);
  return ((unit * 2 - 1).apply(Op::ErfInv) * (std::numbers::sqrt2 * c.real("scale", 1)) + c.real("mean", 0)).to(dtype);
}

Array bernoulli(Context& c) {
  const Array probability = c[0].widened();
  return (uniform(c, c[0].dims(), probability.dtype()) < probability).to(c.dtype("dtype", c[0].dtype()));
}

/// The greatest of the logits, each with Gumbel noise.
Array multinomial(Context& c) {
  const Array logits = c[0].with_rank(2).widened().unsqueeze(1);
  const Array unit = uniform(c, {logits.dim(0), c.positive("sample_size", 1), logits.dim(2)}, logits.dtype());
  return (logits - log(-log(unit))).arg_extreme(Op::Max, 2).at(2, 0).to(c.dtype("dtype", DType::I32));
}

Arrays dropout(Context& c) {
  if (!c.optional(2) || c.known_integer(c[2]) == 0)
    return {c[0], c.scalar(c.opset() < 10 ? c[0].dtype() : DType::Bool, 1).expand(c[0].dims())};
  const Array x = c[0].widened();
  const Array ratio = c.optional(1) ? c[1].to(x.dtype()).reshape({}) : x.scalar(0.5);
  const Array kept = uniform(c, x.dims(), x.dtype()) >= ratio;
  return {select(kept, x / (1 - ratio), 0).as_result(c[0].dtype()), kept};
}

constexpr Operator kOperators[] = {
    {"Bernoulli", "dtype seed", bernoulli, Precision::AsGiven},
    {"Dropout", "ratio seed", dropout, Precision::AsGiven},
    {"Multinomial", "dtype sample_size seed", multinomial},
    {"RandomNormal", "dtype mean scale seed shape", sample<true, false>},
    {"RandomNormalLike", "dtype mean scale seed", sample<true, true>, Precision::AsGiven},
    {"RandomUniform", "dtype high low seed shape", sample<false, false>},
    {"RandomUniformLike", "dtype high low seed", sample<false, true>, Precision::AsGiven},
};

}  // namespace

Operators random_operators() { return kOperators; }

}  // namespace hotforge::onnx
