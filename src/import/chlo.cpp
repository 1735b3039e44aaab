#include "import/chlo.h"

#include <cmath>
#include <numbers>

#include "ir/expr.h"

namespace hotforge::import {
namespace {

using ir::DType;
using ir::Expr;
using ir::Op;
using std::numbers::ln2;
using std::numbers::pi;

/// Beyond these, 1 is nothing beside the square, and exp(-x) is nothing beside exp(x).
constexpr double kHuge = 0x1p28;
constexpr double kLargeExponent = 20;

/// The gamma functions move their argument up by this much, to where Stirling's series converges.
constexpr int kShift = 10;
/// The Bernoulli numbers B2, B4, ...
constexpr std::array kBernoulli = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};

Expr log(Expr x) { return x.apply(Op::Log); }
Expr log1p(Expr x) { return x.apply(Op::Log1p); }
Expr other_side(Expr x) {
  const Expr below = 1 - x;
  return sqrt(below * (1 + x));
}

/// exp(x) / 2, which overflows later than exp(x).
Expr half_exp(Expr x) {
  const Expr root = (x * 0.5).apply(Op::Exp);
  return root * 0.5 * root;
}

Expr sinh(Expr x) {
  const Expr a = abs(x);
  const Expr m = a.apply(Op::Expm1);
  return copy_sign(select(a < kLargeExponent, (m + m / (m + 1)) * 0.5, half_exp(a)), x);
}

Expr cosh(Expr x) {
  const Expr a = abs(x);
  const Expr e = a.apply(Op::Exp);
  return select(a < kLargeExponent, (e + 1 / e) * 0.5, half_exp(a));
}

Expr asinh(Expr x) {
  const Expr a = abs(x);
  return copy_sign(select(a > kHuge, log(a) + ln2, log1p(a + a * a / (1 + sqrt(1 + a * a)))), x);
}

Expr acosh(Expr x) {
  const Expr t = x - 1;
  return select(x < 1, NAN, select(x > kHuge, log(x) + ln2, log1p(t + sqrt(t * (t + 2)))));
}

Expr atanh(Expr x) { return copy_sign(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x); }

/// The sum over k from 0 of coefficient(2k + 2) * B(2k + 2) / z^2k.
Expr bernoulli_series(Expr z, double (*coefficient)(double)) {
  const Expr step = 1 / (z * z);
  Expr sum = z.like(0);
  for (int k = kBernoulli.size() - 1; k >= 0; --k) sum = sum * step + kBernoulli[k] * coefficient(2 * k + 2);
  return sum;
}

Expr lgamma(Expr x) {
  const Expr y = select(x < 0.5, 1 - x, x);
  const Expr z = select(y < kShift, y + kShift, y);
  Expr skipped = y;
  for (int i = 1; i < kShift; ++i) skipped = skipped * (y + i);
  const Expr stirling = (z - 0.5) * (log(z) - 1) + (std::log(2 * pi) - 1) / 2 +
                        bernoulli_series(z, [](double n) { return 1 / (n * (n - 1)); }) / z;
  const Expr direct = select(eq(y, 1) | eq(y, 2), 0, stirling - select(y < kShift, log(skipped), 0));
  const Expr sine = (abs(x - x.apply(Op::RoundEven)) * pi).apply(Op::Sin);
  return select(eq(abs(x), INFINITY), INFINITY, select(x < 0.5, std::log(pi) - log(sine) - direct, direct));
}

Expr digamma(Expr x) {
  const Expr y = select(x < 0.5, 1 - x, x);
  const Expr z = y + kShift;
  Expr direct = log(z) - 0.5 / z - bernoulli_series(z, [](double n) { return 1 / n; }) / (z * z);
  for (int i = kShift - 1; i >= 0; --i) direct = direct - 1 / (y + i);
  const Expr fraction = x - x.apply(Op::RoundEven);
  return select(x < 0.5, select(eq(fraction, 0), NAN, direct - pi / (fraction * pi).apply(Op::Tan)), direct);
}

/// It works on the encodings, because arithmetic takes subnormals for zero.
Expr next_after(Expr x, Expr target) {
  const Expr from = bits_of(x);
  const Expr to = bits_of(target);
  const Expr sign = from.like_bits(uint64_t{1} << (ir::info(x.dtype()).bits - 1));
  const Expr shrinks = ((from & ~sign) > (to & ~sign)) | ne(from & sign, to & sign);
  const Expr next = select(eq(from & ~sign, 0), (to & sign) | 1, select(shrinks, from - 1, from + 1));
  const Expr equal = eq(from, to) | eq((from | to) & ~sign, 0);
  return select(is_nan(x) | is_nan(target), NAN, select(equal, target, next.as(x.dtype())));
}

struct Function {
  std::string_view name;
  DType least;  ///< The narrowest type to compute in.
  Expr (*compute)(Expr);
};

constexpr auto kFunctions = std::to_array<Function>({
    {"acos", DType::F32, [](Expr x) { return other_side(x).apply(Op::Atan2, x); }},
    {"asin", DType::F32, [](Expr x) { return x.apply(Op::Atan2, other_side(x)); }},
    {"atan", DType::F32, [](Expr x) { return x.apply(Op::Atan2, x.like(1)); }},
    {"sinh", DType::F32, sinh},
    {"cosh", DType::F32, cosh},
    {"asinh", DType::F32, asinh},
    {"acosh", DType::F32, acosh},
    {"atanh", DType::F32, atanh},
    {"lgamma", DType::F64, lgamma},
    {"digamma", DType::F64, digamma},
});

}  // namespace

std::optional<ir::Value> decompose_chlo(Site& site) {
  const std::string_view name = site.op.name;
  const Expr x{&site.builder, site.operand(0)};
  const DType dtype = x.dtype();
  if (name == "square") return x * x;
  if (name == "conj") return ir::is_complex(dtype) ? x.apply(Op::Real).apply(Op::Complex, -x.apply(Op::Imag)) : x;
  if (!ir::is_float(dtype) || dtype < DType::F16) return std::nullopt;
  if (name == "next_after") return next_after(x, x.wrap(site.operand(1)));
  const auto* function = std::ranges::find(kFunctions, name, &Function::name);
  if (function == kFunctions.end()) return std::nullopt;
  return function->compute(x.to(std::max(dtype, function->least))).to(dtype);
}

}  // namespace hotforge::import
