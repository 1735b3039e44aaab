#include "import/special_functions.h"

#include <cmath>
#include <numbers>

namespace hotforge::import {
namespace {

using ir::Expr;
using ir::Op;
using std::numbers::pi;

/// Zeta moves its argument up by this much, to where its asymptotic series reaches the precision of f64.
constexpr int kShift = 10;
/// The Bernoulli numbers B2, B4, ...
constexpr std::array kBernoulli = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};

Expr floor(Expr x) { return x.apply(Op::Floor); }
Expr is_whole(Expr x) { return eq(floor(x), x); }
Expr minus_one_to_the(Expr n) { return select(is_whole(n * 0.5), 1, n.like(-1)); }

/// For q > 0, by the Euler-Maclaurin formula.
Expr positive_zeta(Expr x, Expr q) {
  const Expr a = q + kShift;
  Expr tail = x.like(0);
  for (int k = kBernoulli.size(); k > 0; --k)
    tail = (tail * (x + 2 * k) / (a * a) * (x + (2 * k - 1)) + kBernoulli[k - 1]) / (2 * k * (2 * k - 1));
  const Expr last = a.apply(Op::Pow, -x);
  Expr sum = select(eq(last, 0), 0, last * (a / (x - 1) + 0.5 + tail * x / a));
  for (int i = kShift - 1; i >= 0; --i) sum = sum + (q + i).apply(Op::Pow, -x);
  return sum;
}

}  // namespace

Expr zeta(Expr x, Expr q) {
  // The terms below zero mirror those from 1 - fraction up to 1 - q.
  const Expr fraction = q - floor(q);
  const Expr mirrored = minus_one_to_the(x) * (positive_zeta(x, 1 - fraction) - positive_zeta(x, 1 - q));
  const Expr sum = positive_zeta(x, select(q > 0, q, fraction)) + select(q > 0, 0, mirrored);
  const Expr at_pole = eq(x, 1) | ((q <= 0) & is_whole(q));
  return select(x < 1, NAN, select(at_pole, INFINITY, select((q < 0) & ~is_whole(x), NAN, sum)));
}

Expr polygamma(Expr n, Expr x) {
  const Expr factorial = (n + 1).apply(Op::Lgamma).apply(Op::Exp).apply(Op::RoundEven);
  const Expr derivative = minus_one_to_the(n + 1) * factorial * zeta(n + 1, x);
  return select(eq(n, 0), x.apply(Op::Digamma), select((n > 0) & is_whole(n), derivative, NAN));
}

Expr bessel_i1e(Expr x) {
  // On either side of this, the terms that each series leaves out are below 2^-53 of its sum.
  constexpr double kLarge = 20;
  constexpr int kPowerTerms = 36;
  constexpr int kAsymptoticTerms = 26;
  const Expr a = abs(x);
  const Expr square = a * a * 0.25;
  const Expr step = 0.125 / a;
  Expr near = a.like(1);
  for (int k = kPowerTerms; k > 0; --k) near = near * square / (k * (k + 1)) + 1;
  Expr far = a.like(1);
  for (int k = kAsymptoticTerms; k > 0; --k) far = far * step * (((2.0 * k - 1) * (2 * k - 1) - 4) / k) + 1;
  return copy_sign(select(a < kLarge, near * a * 0.5 * (-a).apply(Op::Exp), far / sqrt(a) / std::sqrt(2 * pi)), x);
}

}  // namespace hotforge::import
