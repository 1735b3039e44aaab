#include "import/chlo.h"

#include <cmath>
#include <numbers>

#include "import/ragged_dot.h"
#include "import/special_functions.h"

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

Expr log(Expr x) { return x.apply(Op::Log); }
Expr log1p(Expr x) { return x.apply(Op::Log1p); }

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

Expr real(Expr z) { return z.apply(Op::Real); }
Expr imag(Expr z) { return z.apply(Op::Imag); }
Expr complex(Expr re, Expr im) { return re.apply(Op::Complex, im); }
Expr times_i(Expr z) { return complex(-imag(z), real(z)); }
Expr over_i(Expr z) { return complex(imag(z), -real(z)); }

/// What asin and acos of a complex number share, in Kahan's form: it keeps the side of a cut, and nothing cancels.
struct Roots {
  explicit Roots(Expr z)
      : x(bounded(real(z), imag(z))),
        y(bounded(imag(z), real(z))),
        below(sqrt(complex(1 - x, -y))),
        above(sqrt(complex(1 + x, y))) {}

  /// Infinities would meet zeros, and only their direction matters.
  static Expr bounded(Expr part, Expr other) {
    const Expr beside_other = select(eq(abs(other), INFINITY), part * 0, part);
    return select(eq(abs(part), INFINITY), copy_sign(part.like(0x1p500), part), beside_other);
  }

  Expr height(Expr z) const {
    const Expr usual = asinh(real(below) * imag(above) - imag(below) * real(above));
    return copy_sign(select(eq(abs(real(z)), INFINITY) | eq(abs(imag(z)), INFINITY), INFINITY, usual), y);
  }

  Expr x, y, below, above;
};

Expr complex_asin(Expr z) {
  const Roots r(z);
  return complex(r.x.apply(Op::Atan2, real(r.below) * real(r.above) - imag(r.below) * imag(r.above)), r.height(z));
}

Expr complex_acos(Expr z) {
  const Roots r(z);
  return complex(real(r.below).apply(Op::Atan2, real(r.above)) * 2, -r.height(z));
}

Expr complex_acosh(Expr z) {
  const Expr turned = complex_acos(z);
  return complex(abs(imag(turned)), copy_sign(real(turned), imag(z)));
}

Expr complex_atanh(Expr z) {
  const Expr x = abs(real(z));
  const Expr y = imag(z);
  const Expr size = abs(z);
  const Expr distance = abs(complex(1 - x, y));
  const Expr ratio = x / distance * 4 / distance;
  const Expr re = select(ratio < kHuge, log1p(ratio) * 0.25, (log(abs(complex(1 + x, y))) - log(distance)) * 0.5);
  const Expr im = select(size > kHuge * kHuge, pi / 2, (y * 2).apply(Op::Atan2, (1 - x) * (1 + x) - y * y) * 0.5);
  return complex(copy_sign(select(eq(size, INFINITY), 0, re), real(z)), copy_sign(im, y));
}

/// It works on the encodings, because arithmetic takes subnormals for zero.
Expr next_after(Expr x, Expr target) {
  const ir::DTypeInfo& format = ir::info(x.dtype());
  const Expr from = bits_of(x);
  const Expr to = bits_of(target);
  const Expr sign = from.like_bits(ir::is_unsigned_float(x.dtype()) ? 0 : uint64_t{1} << (format.bits - 1));
  const Expr shrinks = ((from & ~sign) > (to & ~sign)) | ne(from & sign, to & sign);
  Expr next = select(eq(from & ~sign, 0), (to & sign) | 1, select(shrinks, from - 1, from + 1));
  if (format.specials == ir::Specials::NanNegativeZero) next = select(eq(next, sign), 0, next);
  const Expr equal = eq(from, to) | eq((from | to) & ~sign, 0);
  return select(is_nan(x), x, select(equal | is_nan(target), target, next.as(x.dtype())));
}

/// The upper half of a product of twice the width.
Expr multiply_high(Expr a, Expr b) {
  const DType dtype = a.dtype();
  if (const int bits = ir::info(dtype).bits; bits < 64) {
    const DType wide = (ir::is_signed(dtype) ? ir::signed_type : ir::unsigned_type)(std::max(8, 2 * bits));
    return (a.to(wide) * b.to(wide) >> bits).to(dtype);
  }
  const Expr x = bits_of(a);
  const Expr y = bits_of(b);
  const auto low = [](Expr word) { return word & 0xffffffff; };
  const Expr first = (x >> 32) * low(y) + (low(x) * low(y) >> 32);
  const Expr second = low(x) * (y >> 32) + low(first);
  const Expr high = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32);
  return ir::is_signed(dtype) ? (high - select(a < 0, y, 0) - select(b < 0, x, 0)).as(dtype) : high;
}

/// JAX writes only running sums, products and extremes this way.
ir::Values scan(Site& site) {
  ir::Builder& b = site.builder;
  const ir::Graph* body = site.regions.size() == 1 ? site.regions[0].get() : nullptr;
  std::optional<Op> combiner;
  if (body != nullptr && site.operands.size() == 2 && body->results.size() == 2 &&
      body->results[0] == body->results[1]) {
    ir::Graph step = *body;
    step.results.pop_back();
    combiner = ir::combiner_of(step);
  }
  if (!combiner) unsupported("only a scan of one array by one associative op is supported");
  const int64_t axis = site.op.get("dimension").integer();
  const Attribute* given = site.op.find("is_reverse");
  const int64_t reverse = given != nullptr ? given->integer() : 0;
  const Expr running{&b, b.add(Op::Scan, {site.operand(0)}, {{axis}, {static_cast<int64_t>(*combiner)}, {reverse}})};
  const Dims& dims = running.type().dims;
  const Expr all =
      running.apply(*combiner, running.wrap(b.broadcast(site.operand(1), dims, other_axes(length(dims), {axis}))));
  if (dims[axis] == 0) return {all, site.operand(1)};
  const int64_t last = reverse != 0 ? 0 : dims[axis] - 1;
  return {all, b.reshape(b.slice_axis(all, axis, last, last + 1), b.dims(site.operand(1)))};
}

struct Function {
  std::string_view name;
  DType least;            ///< The narrowest real type to compute in.
  Expr (*of_real)(Expr);  ///< Null if there is an op for it.
  Expr (*of_complex)(Expr) = nullptr;
};

constexpr auto kFunctions = std::to_array<Function>({
    {"acos", DType::F32, nullptr, complex_acos},
    {"asin", DType::F32, nullptr, complex_asin},
    {"atan", DType::F32, nullptr, [](Expr z) { return over_i(complex_atanh(times_i(z))); }},
    {"sinh", DType::F32, sinh, [](Expr z) { return over_i(times_i(z).apply(Op::Sin)); }},
    {"cosh", DType::F32, cosh, [](Expr z) { return times_i(z).apply(Op::Cos); }},
    {"asinh", DType::F32, asinh, [](Expr z) { return over_i(complex_asin(times_i(z))); }},
    {"acosh", DType::F32, acosh, complex_acosh},
    {"atanh", DType::F32, atanh, complex_atanh},
    {"bessel_i1e", DType::F64, bessel_i1e},
});

std::optional<ir::Value> elementwise(Site& site) {
  const std::string_view name = site.op.name;
  const Expr x{&site.builder, site.operand(0)};
  const DType dtype = x.dtype();
  const auto second = [&] {
    const Expr y = x.wrap(site.operand(1));
    require(y.type() == x.type(), "found {} where {} is needed", y.type(), x.type());
    return y;
  };
  if (name == "square") return x * x;
  if (name == "conj") return ir::is_complex(dtype) ? complex(real(x), -imag(x)) : x;
  if (name == "mulhi" && ir::is_integer(dtype)) return multiply_high(x, second());
  const auto* function = std::ranges::find(kFunctions, name, &Function::name);
  if (ir::is_complex(dtype) && function != kFunctions.end() && function->of_complex != nullptr)
    return function->of_complex(x.to(DType::C128)).to(dtype);
  if (!ir::is_float(dtype)) return std::nullopt;
  if (name == "next_after") return next_after(x, second());
  if (name == "zeta" || name == "polygamma")
    return (name == "zeta" ? zeta : polygamma)(x.to(DType::F64), second().to(DType::F64)).to(dtype);
  if (function == kFunctions.end() || function->of_real == nullptr) return std::nullopt;
  return function->of_real(x.to(std::max(dtype, function->least))).to(dtype);
}

}  // namespace

ir::Values decompose_chlo(Site& site) {
  if (site.op.name == "scan") return scan(site);
  if (site.op.name == "ragged_dot") return {ragged_dot(site)};
  if (const std::optional<ir::Value> value = elementwise(site)) return {*value};
  unsupported("this op is not supported on {}", site.builder.type(site.operand(0)));
}

}  // namespace hotforge::import
