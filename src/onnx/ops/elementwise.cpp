#include <cfloat>
#include <cmath>
#include <numbers>

#include "onnx/ops/shared.h"

namespace hotforge::onnx {
namespace {

using std::numbers::ln2;
constexpr Precision kWide = Precision::Wide;
constexpr Precision kAsGiven = Precision::AsGiven;
/// Beyond this, 1 is lost beside the square of a double.
constexpr double kLarge = 1e9;

template <Op kOp>
Array unary(Context& c) {
  return c[0].apply(kOp);
}

template <Op kOp, int kFirst = 0>
Array of_two(Context& c) {
  return binary(kOp, c[kFirst], c[1 - kFirst]);
}

template <Op kOp>
Array of_all(Context& c) {
  Array total = c[0];
  for (int64_t i = 1; i < length(c.inputs()); ++i) total = binary(kOp, total, c[i]);
  return total;
}

/// Integers are their own floor.
template <Op kOp>
Array rounded(Context& c) {
  return ir::is_integer(c[0].dtype()) ? c[0] : c[0].apply(kOp);
}

Array with_sign_of(Array magnitude, Array x) {
  return select(x.as(ir::signed_type(ir::info(x.dtype()).bits)) < 0, -magnitude, magnitude);
}

Array asinh(Context& c) {
  const Array x = abs(c[0]);
  return with_sign_of(select(x > kLarge, log(x) + ln2, log1p(x + x * x / (1 + sqrt(1 + x * x)))), c[0]);
}

Array acosh(Context& c) {
  const Array t = c[0] - 1;
  return select(t > kLarge, log(c[0]) + ln2, select(t < 0, NAN, log1p(t + sqrt(t * (t + 2)))));
}

/// exp(x) / 2, which is finite a little further than exp(x) is.
Array half_exp(Array x) {
  const Array root = exp(x * 0.5);
  return root * 0.5 * root;
}

Array sinh(Context& c) {
  const Array x = abs(c[0]);
  const Array t = expm1(x);
  return with_sign_of(select(x > 40, half_exp(x), (t + t / (t + 1)) * 0.5), c[0]);
}

Array cosh(Context& c) {
  const Array half = half_exp(abs(c[0]));
  return half + 0.25 / half;
}

/// A float may be unable to hold the exponent, and would then lose whether it is odd.
Array whole_power(Array base, Array exponent) {
  const Array magnitude = pow(abs(base).to(DType::F64), exponent.to(DType::F64)).to(base.dtype());
  return select(ne(exponent & 1, 0), with_sign_of(magnitude, base), magnitude);
}

bool is_small_constant(const Context& c, Array x) {
  return c.is_constant(x) && c.known_integer((abs(x.to(DType::F64)) <= 1 << FLT_MANT_DIG).fold_all(Op::And)) != 0;
}

Array power(Context& c) {
  const DType base = c[0].dtype();
  if (ir::is_integer(base) && ir::is_integer(c[1].dtype()))
    return pow(c[0].to(DType::I64), c[1].to(DType::I64)).to(base);
  if (ir::is_float(base) && ir::is_integer(c[1].dtype()) && !is_small_constant(c, c[1])) return whole_power(c[0], c[1]);
  const DType common = ir::is_float(base) && c[1].dtype() != DType::F64 ? base : DType::F64;
  return pow(c[0].to(common), c[1].to(common)).to(base);
}

Array modulo(Context& c) {
  const Array divisor = c[1];
  const Array rest = c[0] % divisor;
  if (c.flag("fmod") || ir::is_unsigned(rest.dtype())) return rest;
  const Array zero = ir::is_float(rest.dtype()) ? with_sign_of(rest.scalar(0), divisor) : rest;
  return select(eq(rest, 0), zero, select(ne(rest < 0, divisor < 0), rest + divisor, rest));
}

Array shift(Context& c) {
  const Op right = ir::is_signed(c[0].dtype()) ? Op::ShrArithmetic : Op::ShrLogical;
  return binary(c.choice("direction", "LEFT RIGHT") == "LEFT" ? Op::Shl : right, c[0], c[1]);
}

Array is_infinite(Context& c) {
  const Array never = c.scalar(DType::Bool, 0).expand(c[0].dims());
  // Models ask this in order to catch what will overflow their type, so it sees the rounded value.
  const Array x = c[0].wrap(c[0].value).widened();
  return (c.flag("detect_positive", true) ? eq(x, INFINITY) : never) |
         (c.flag("detect_negative", true) ? eq(x, -INFINITY) : never);
}

Array clip(Context& c) {
  Array x = c[0];
  if (c.opset() < 11) return clamp(x, c.real("min", -FLT_MAX), c.real("max", FLT_MAX));
  if (c.optional(1)) x = select(x < c[1].reshape({}), c[1].reshape({}), x);
  return c.optional(2) ? select(x > c[2].reshape({}), c[2].reshape({}), x) : x;
}

Array gelu(Context& c) {
  const Array x = c[0];
  if (c.choice("approximate", "none tanh") == "none")
    return x * 0.5 * (1 + (x * (1 / std::numbers::sqrt2)).apply(Op::Erf));
  return x * 0.5 * (1 + tanh((x + 0.044715 * (x * x * x)) * std::sqrt(2 / std::numbers::pi)));
}

Array parametric_relu(Context& c) {
  // Before opset 7 there is no broadcasting, and a list of slopes is for the channels.
  const bool by_channel = c.opset() < 7 && c[1].rank() == 1 && c[0].rank() > 1;
  return select(c[0] < 0, c[0] * (by_channel ? c[1].along(c[0], 1) : c[1]), c[0]);
}

Array swish(Context& c) { return c[0] * sigmoid(c[0] * c.real("alpha", 1)); }

Array shrink(Context& c) {
  const Array x = c[0].to(std::max(c[0].dtype(), ir::is_integer(c[0].dtype()) ? DType::F64 : DType::F32));
  const double limit = c.real("lambd", 0.5);
  const double bias = c.real("bias", 0);
  return select(x < -limit, x + bias, select(x > limit, x - bias, 0)).to(c[0].dtype());
}

Array erf(Context& c) {
  return (ir::is_integer(c[0].dtype()) ? c[0].to(DType::F64) : c[0]).apply(Op::Erf).to(c[0].dtype());
}

/// The format has only an exponent. It is found from the bits, which also keeps subnormals from being flushed.
Array to_power_of_two(const Context& c, Array x) {
  if (x.dtype() != DType::F64) x = x.to(DType::F32);
  const ir::DTypeInfo& format = ir::info(x.dtype());
  const double unit = std::ldexp(1, format.mantissa_bits);
  const Array bits = (x.as(ir::unsigned_type(format.bits)) << 1 >> 1).to(DType::I64);
  const std::string_view mode = c.choice("round_mode", "up down nearest");
  const Array carried = bits + (mode == "up" ? unit - 1 : mode == "nearest" ? unit / 2 : 0);
  Array code = maximum((carried >> format.mantissa_bits) - (format.bias - 127), 0);
  // In f32, the format's least value is itself subnormal.
  if (x.dtype() == DType::F32) code = select(bits < (mode == "up" ? unit / 2 + 1 : unit * 0.75), 0, code);
  code = select(abs(x) < INFINITY, minimum(code, c.flag("saturate", true) ? 254 : 255), 255);
  return code.to(DType::U8).as(DType::F8E8M0FNU);
}

Array cast_node(const Context& c, DType to) {
  if (c[0].dtype() == to) return c[0];
  const Array x = c[0].is_cast ? c[0].wrap(c[0].value) : c[0];
  if (to == DType::F8E8M0FNU) return to_power_of_two(c, x);
  const Array y = cast(x, to, c.flag("saturate", true));
  if (to != DType::F16) return y;
  // Converters put casts around the ops that they keep in f32. Such a cast rounds, but the next op sees no overflow.
  const Array rounded = y.widened();
  return {y.builder, y.value, select(abs(rounded) < INFINITY, rounded, x.to(DType::F32)).value, true};
}

Array bit_cast(Context& c) {
  const DType to = c.dtype("to");
  require(ir::byte_size(to) == ir::byte_size(c[0].dtype()), "cannot read {} as {}", c[0].type(), to);
  if (to == DType::Bool || c[0].dtype() == DType::Bool)
    return to == DType::Bool ? c[0].as(DType::U8).to(to) : c[0].to(DType::U8).as(to);
  const bool complex = ir::is_complex(to) || ir::is_complex(c[0].dtype());
  return complex ? c[0].wrap(c[0].builder->reinterpret(c[0].value, c[0].type().with(to))) : c[0].as(to);
}

constexpr Operator kOperators[] = {
    {"Abs", "", unary<Op::Abs>, kWide},
    {"Acos", "", unary<Op::Acos>, kWide},
    {"Acosh", "", acosh, kWide},
    {"Add", "", of_two<Op::Add>, kWide},
    {"And", "", of_two<Op::And>},
    {"Asin", "", unary<Op::Asin>, kWide},
    {"Asinh", "", asinh, kWide},
    {"Atan", "", unary<Op::Atan>, kWide},
    {"Atanh", "", [](Context& c) { return (log1p(c[0]) - log1p(-c[0])) * 0.5; }, kWide},
    {"BitCast", "to", bit_cast, kAsGiven},
    {"BitShift", "direction", shift},
    {"BitwiseAnd", "", of_two<Op::And>},
    {"BitwiseNot", "", unary<Op::Not>},
    {"BitwiseOr", "", of_two<Op::Or>},
    {"BitwiseXor", "", of_two<Op::Xor>},
    {"Cast", "to saturate round_mode",
     [](Context& c) { return c.casts_strings() ? c[0] : cast_node(c, c.dtype("to")); }, kAsGiven},
    {"CastLike", "saturate round_mode", [](Context& c) { return cast_node(c, c[1].dtype()); }, kAsGiven},
    {"Ceil", "", rounded<Op::Ceil>},
    {"Celu", "alpha",
     [](Context& c) { return select(c[0] > 0, c[0], expm1(c[0] / c.real("alpha", 1)) * c.real("alpha", 1)); }, kWide},
    {"Clip", "min max", clip},
    {"Cos", "", unary<Op::Cos>, kWide},
    {"Cosh", "", cosh, kWide},
    {"Div", "", of_two<Op::Div>, kWide},
    {"Elu", "alpha", [](Context& c) { return select(c[0] < 0, expm1(c[0]) * c.real("alpha", 1), c[0]); }, kWide},
    {"Equal", "", of_two<Op::Eq>},
    {"Erf", "", erf, kWide},
    {"Exp", "", unary<Op::Exp>, kWide},
    {"Expm1", "", unary<Op::Expm1>, kWide},
    {"Floor", "", rounded<Op::Floor>},
    {"GeGLU", "approximate", [](Context& c) { return gelu(c) * c[1]; }, kWide},
    {"Gelu", "approximate", gelu, kWide},
    {"Greater", "", of_two<Op::Lt, 1>},
    {"GreaterOrEqual", "", of_two<Op::Le, 1>},
    {"HardSigmoid", "alpha beta",
     [](Context& c) { return clamp(c[0] * c.real("alpha", 0.2) + c.real("beta", 0.5), 0, 1); }, kWide},
    {"HardSwish", "", [](Context& c) { return c[0] * clamp(c[0] * (1.0 / 6) + 0.5, 0, 1); }, kWide},
    {"IsInf", "detect_negative detect_positive", is_infinite, kAsGiven},
    {"IsNaN", "", [](Context& c) { return is_nan(c[0]); }},
    {"LeakyRelu", "alpha", [](Context& c) { return select(c[0] < 0, c[0] * c.real("alpha", 0.01), c[0]); }, kWide},
    {"Less", "", of_two<Op::Lt>},
    {"LessOrEqual", "", of_two<Op::Le>},
    {"Log", "", unary<Op::Log>, kWide},
    {"Log1p", "", unary<Op::Log1p>, kWide},
    {"Max", "", of_all<Op::Max>},
    {"Mean", "", [](Context& c) { return of_all<Op::Add>(c) / c.inputs().size(); }, kWide},
    {"Min", "", of_all<Op::Min>},
    {"Mish", "", [](Context& c) { return c[0] * tanh(softplus(c[0])); }, kWide},
    {"Mod", "fmod", modulo, kWide},
    {"Mul", "", of_two<Op::Mul>, kWide},
    {"Neg", "", unary<Op::Neg>, kWide},
    {"Not", "", unary<Op::Not>},
    {"Or", "", of_two<Op::Or>},
    {"PRelu", "", parametric_relu, kWide},
    {"Pow", "", power, kWide},
    {"Reciprocal", "", [](Context& c) { return 1 / c[0]; }, kWide},
    {"Relu", "", [](Context& c) { return relu(c[0]); }, kWide},
    {"Round", "", rounded<Op::RoundEven>},
    {"Selu", "alpha gamma",
     [](Context& c) {
       return select(c[0] > 0, c[0], expm1(c[0]) * c.real("alpha", 1.67326319217681884765625)) *
              c.real("gamma", 1.05070102214813232421875);
     },
     kWide},
    {"Shrink", "bias lambd", shrink, kWide},
    {"Sigmoid", "", unary<Op::Logistic>, kWide},
    {"Sign", "", unary<Op::Sign>},
    {"Sin", "", unary<Op::Sin>, kWide},
    {"Sinh", "", sinh, kWide},
    {"Softplus", "", [](Context& c) { return softplus(c[0]); }, kWide},
    {"Softsign", "", [](Context& c) { return c[0] / (1 + abs(c[0])); }, kWide},
    {"Sqrt", "", unary<Op::Sqrt>, kWide},
    {"Sub", "", of_two<Op::Sub>, kWide},
    {"Sum", "", of_all<Op::Add>, kWide},
    {"SwiGLU", "alpha", [](Context& c) { return swish(c) * c[1]; }, kWide},
    {"Swish", "alpha", swish, kWide},
    {"Tan", "", unary<Op::Tan>, kWide},
    {"Tanh", "", unary<Op::Tanh>, kWide},
    {"ThresholdedRelu", "alpha", [](Context& c) { return select(c[0] > c.real("alpha", 1), c[0], 0); }, kWide},
    {"Where", "", [](Context& c) { return select(c[0], c[1], c[2]); }, kWide},
    {"Xor", "", of_two<Op::Xor>},
};

}  // namespace

/// A select is one instruction, where a maximum that orders NaN and the zeros is several.
Array relu(Array x) { return select(x < 0, 0, x); }

Array softplus(Array x) { return relu(x) + log1p(exp(-abs(x))); }

Array cast(Array x, DType to, bool saturate) {
  if (x.dtype() == to) return x;
  if (ir::is_narrow_integer(to) && ir::is_float(x.dtype())) {
    // Unlike wider integers, these round. ONNX leaves a float out of range undefined: it becomes 0, as in NumPy.
    const Array whole = x.widened().apply(Op::RoundEven).to(DType::I64);
    return select(eq(whole.to(to).to(DType::I64), whole), whole, 0).to(to);
  }
  if (!saturate || !ir::is_float(to) || ir::info(to).bits != 8) return x.to(to);
  const bool has_infinity = ir::info(to).specials == ir::Specials::Ieee;
  const double largest = ir::decode(to, ir::highest_bits(to) - static_cast<int>(has_infinity));
  return clamp(x.dtype() == DType::F64 ? x : x.to(DType::F32), -largest, largest).to(to);
}

Operators elementwise_operators() { return kOperators; }

}  // namespace hotforge::onnx
