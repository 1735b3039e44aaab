#include <cmath>
#include <numbers>

#include "passes/expand.h"

namespace hotforge::passes {
namespace {

Expr exp(Expr x) { return x.apply(Op::Exp); }
Expr expm1(Expr x) { return x.apply(Op::Expm1); }
Expr sin(Expr x) { return x.apply(Op::Sin); }
Expr cos(Expr x) { return x.apply(Op::Cos); }
Expr is_infinite(Expr x) { return eq(abs(x), INFINITY); }
Expr is_finite(Expr x) { return abs(x) < INFINITY; }

Parts choose(Expr test, Parts a, Parts b) { return {select(test, a.re, b.re), select(test, a.im, b.im)}; }
Parts real(Expr model, double value) { return {model.like(value), model.like(0)}; }
Parts times_i(Parts z) { return {-z.im, z.re}; }
Parts over_i(Parts z) { return {z.im, -z.re}; }
Parts operator+(Parts x, Parts y) { return {x.re + y.re, x.im + y.im}; }

/// An FMA with -0 is a product that is never contracted, so z times its conjugate is exactly real.
Parts operator*(Parts x, Parts y) {
  return {x.re * y.re - x.im * y.im, fma(x.re, y.im, x.re.like(-0.0)) + fma(x.im, y.re, x.re.like(-0.0))};
}

/// Smith's method, and then the infinities and zeros of C99.
Parts operator/(Parts x, Parts y) {
  // A real divisor gives the same bits with one division less.
  const bool is_real = ir::splat_bits(y.im.builder->graph(), y.im) == 0;
  const Expr steep = is_real ? y.im.to(DType::Bool) : abs(y.re) < abs(y.im);
  const Parts top = choose(steep, over_i(x), x);
  const Parts bottom = choose(steep, over_i(y), y);
  const Expr ratio = is_real ? select(abs(y.re) > 0, copy_sign(y.im, y.re), NAN) : bottom.im / bottom.re;
  const Expr scale = bottom.re + bottom.im * ratio;
  const Parts usual{(top.re + top.im * ratio) / scale, (top.im - top.re * ratio) / scale};

  const auto direction = [](Parts z) {
    return Parts{copy_sign(is_infinite(z.re).to(z.re.dtype()), z.re),
                 copy_sign(is_infinite(z.im).to(z.re.dtype()), z.im)};
  };
  const Expr by_zero = eq(y.re, 0) & eq(y.im, 0);
  const Expr of_infinity = (is_infinite(x.re) | is_infinite(x.im)) & is_finite(y.re) & is_finite(y.im);
  const Expr by_infinity = (is_infinite(y.re) | is_infinite(y.im)) & is_finite(x.re) & is_finite(x.im);
  const Parts divisor = choose(by_infinity, direction(y), y);
  const Parts towards = choose(by_zero, x, choose(of_infinity, direction(x), x) * Parts{divisor.re, -divisor.im});
  const Expr size = select(by_zero, copy_sign(ratio.like(INFINITY), y.re),
                           select(of_infinity, INFINITY, select(by_infinity, 0, ratio.like(NAN))));
  return choose(is_nan(usual.re) & is_nan(usual.im), {towards.re * size, towards.im * size}, usual);
}

/// e^x * factor, or 2^x * factor, where the power alone may overflow.
Expr scaled_exp(Expr x, Expr factor, Op power = Op::Exp) {
  const Expr whole = x.apply(power);
  const Expr half = (x * 0.5).apply(power);
  return select(eq(whole, INFINITY), half * factor * half, whole * factor);
}

Parts exp(Parts z, Op power = Op::Exp) {
  const Expr angle = power == Op::Exp ? z.im : z.im * std::numbers::ln2;
  return {scaled_exp(z.re, cos(angle), power), select(eq(z.im, 0), z.im, scaled_exp(z.re, sin(angle), power))};
}

Parts expm1(Parts z) {
  const Expr half_sine = sin(z.im * 0.5);
  const Parts grown = exp(z);
  return {select(z.re > 1, grown.re - 1, expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine), grown.im};
}

Parts log(Parts z) {
  const Expr large = maximum(abs(z.re), abs(z.im));
  const Expr small = minimum(abs(z.re), abs(z.im));
  const Expr ratio = select(eq(large, small), 1, small / large);
  // Near the unit circle the two logarithms would cancel.
  const Expr near_one = (large > 0.5) & (large < 1.5);
  const Expr rest =
      select(near_one, fma(small, small, (large - 1) * (large + 1)), ratio * ratio).apply(Op::Log1p) * 0.5;
  const Expr length = select(near_one, rest, large.apply(Op::Log) + rest);
  return {select(is_infinite(z.re) | is_infinite(z.im), INFINITY, length), z.im.apply(Op::Atan2, z.re)};
}

Parts log2(Parts z) {
  const Parts natural = log(z);
  return {select(eq(z.im, 0), abs(z.re).apply(Op::Log2), natural.re * std::numbers::log2e),
          natural.im * std::numbers::log2e};
}

Parts log1p(Parts z) {
  const Parts shifted = log({z.re + 1, z.im});
  const Expr small = fma(z.im, z.im, fma(z.re, z.re, z.re + z.re)).apply(Op::Log1p) * 0.5;
  return {select((abs(z.re) < 0.5) & (abs(z.im) < 0.5), small, shifted.re), shifted.im};
}

Parts sqrt(Parts z) {
  const Expr shrink = select(maximum(abs(z.re), abs(z.im)) > 1, 0.25, z.re.like(4));
  const Parts scaled{z.re * shrink, z.im * shrink};
  const Expr large = sqrt((complex_abs(scaled) + abs(scaled.re)) * 0.5) * select(shrink < 1, 2, z.re.like(0.5));
  const Expr small = select(eq(large, 0), 0, abs(z.im) / (large + large));
  const Expr left = z.re < 0;
  const Expr infinite = is_infinite(z.im);
  return {select(infinite, INFINITY, select(left, small, large)),
          copy_sign(select(infinite, INFINITY, select(left, large, small)), z.im)};
}

Parts rsqrt(Parts z) {
  const Parts root = sqrt(z);
  const Expr length = complex_abs(z);
  const Parts usual{root.re / length, -root.im / length};
  return choose(eq(length, 0), {length.like(INFINITY), length.like(NAN)},
                choose(eq(length, INFINITY), {length.like(0), copy_sign(length.like(0), -z.im)}, usual));
}

/// With `sine`, sin(z); otherwise cos(z).
Parts trigonometric(Parts z, bool sine) {
  const Expr size = abs(z.im);
  const Expr grown = expm1(size);
  const Expr even_factor = sine ? sin(z.re) : cos(z.re);
  const Expr odd_factor = copy_sign(size.like(1), z.im) * (sine ? cos(z.re) : -sin(z.re));
  const auto times = [&](Expr hyperbolic, Expr factor) {
    return select(eq(factor, 0) & ~is_nan(size), factor,
                  select(size > 20, scaled_exp(size, factor * 0.5), hyperbolic * factor));
  };
  return {times(((grown + 1) + 1 / (grown + 1)) * 0.5, even_factor),
          times((grown + grown / (grown + 1)) * 0.5, odd_factor)};
}

/// Kahan's form, which neither cancels nor overflows.
Parts tanh(Parts z) {
  const Expr size = abs(z.re);
  const Expr grown = expm1(size);
  const Expr sinh = (grown + grown / (grown + 1)) * 0.5;
  const Expr tangent = z.im.apply(Op::Tan);
  const Expr secant2 = 1 + tangent * tangent;
  const Expr divisor = 1 + secant2 * sinh * sinh;
  const Parts usual{secant2 * sqrt(1 + sinh * sinh) * sinh / divisor, tangent / divisor};
  const Parts far{size.like(1), select(is_finite(z.im), 4 * tangent / secant2 * exp(size * -2), 0)};
  const Parts result = choose(size > 19, far, usual);
  return {copy_sign(result.re, z.re), select(eq(z.im, 0), z.im, result.im)};
}

Parts pow(Parts x, Parts y) {
  const Expr length = complex_abs(x);
  const Parts logarithm = log(x);
  const Expr real_power = eq(y.im, 0);
  const Expr size = length.apply(Op::Pow, y.re) * exp(-y.im * logarithm.im);
  const Expr angle = y.re * logarithm.im + select(real_power, 0, y.im * logarithm.re);
  const Parts usual{size * cos(angle), select(eq(angle, 0), angle, size * sin(angle))};
  const Expr is_one = (eq(y.re, 0) & real_power) | (eq(x.re, 1) & eq(x.im, 0));
  return choose(is_one, real(length, 1), choose(eq(length, 0) & (y.re > 0), real(length, 0), usual));
}

}  // namespace

Expr complex_abs(Parts z) {
  const Expr large = maximum(abs(z.re), abs(z.im));
  const Expr small = minimum(abs(z.re), abs(z.im));
  // Scaling by a power of two is exact.
  const double step = z.re.dtype() == DType::F32 ? 0x1p+80 : 0x1p+600;
  const double edge = z.re.dtype() == DType::F32 ? 0x1p+50 : 0x1p+450;
  const Expr scale = select(large > edge, 1 / step, select(large < 1 / edge, step, large.like(1)));
  const Expr undo = select(large > edge, step, select(large < 1 / edge, 1 / step, large.like(1)));
  const Expr a = large * scale;
  const Expr b = small * scale;
  return select(is_infinite(z.re) | is_infinite(z.im), INFINITY, sqrt(fma(a, a, b * b)) * undo);
}

Parts complex_arithmetic(Op op, Parts x, Parts y) {
  switch (op) {
    case Op::Mul: return x * y;
    case Op::Div: return x / y;
    case Op::Pow: return pow(x, y);
    case Op::Atan2: return over_i(log((y + times_i(x)) / sqrt(x * x + y * y)));
    case Op::Max:
    case Op::Min: {
      const Expr below = select(eq(x.re, y.re), x.im < y.im, x.re < y.re);
      return choose((op == Op::Min ? below : ~below & ~is_nan(y.re) & ~is_nan(y.im)) | is_nan(x.re) | is_nan(x.im), x,
                    y);
    }
    case Op::Sqrt: return sqrt(x);
    case Op::Rsqrt: return rsqrt(x);
    case Op::Cbrt: {
      const Expr size = complex_abs(x).apply(Op::Cbrt);
      const Expr angle = x.im.apply(Op::Atan2, x.re) / 3;
      return {size * cos(angle), size * sin(angle)};
    }
    case Op::Exp:
    case Op::Exp2: return exp(x, op);
    case Op::Expm1: return expm1(x);
    case Op::Log: return log(x);
    case Op::Log2: return log2(x);
    case Op::Log1p: return log1p(x);
    case Op::Sin:
    case Op::Cos: return trigonometric(x, op == Op::Sin);
    case Op::Tan: return over_i(tanh(times_i(x)));
    case Op::Tanh: return tanh(x);
    case Op::Logistic: return real(x.re, 1) / (real(x.re, 1) + exp({-x.re, -x.im}));
    case Op::Sign: {
      const Expr length = complex_abs(x);
      const Parts zero{copy_sign(length.like(0), x.re), copy_sign(length.like(0), x.im)};
      return choose(eq(length, 0), zero, {x.re / length, x.im / length});
    }
    default: bug("{} has no complex form", ir::info(op).name);
  }
}

}  // namespace hotforge::passes
