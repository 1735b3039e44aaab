#pragma once

#include "ir/expr.h"

/// The derivatives of digamma, zeta and a Bessel function, as arithmetic on f64.
namespace hotforge::import {

ir::Expr polygamma(ir::Expr n, ir::Expr x);
/// Hurwitz's: the sum of (q + i)^-x over i from 0.
ir::Expr zeta(ir::Expr x, ir::Expr q);
ir::Expr bessel_i1e(ir::Expr x);

}  // namespace hotforge::import
