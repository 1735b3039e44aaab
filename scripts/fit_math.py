#!/usr/bin/env python3
"""Write src/kernel/math_tables.h to standard output: the polynomials and constants of the math functions.

Each polynomial interpolates at Chebyshev nodes, which comes within a bit or so of the best one. Needs mpmath.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.prec = 300
Real = Any
TINY = mp.mpf(2) ** -80


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def split(value: Real, bits: int, parts: int) -> list[Real]:
    """Floats whose sum is `value`, largest first."""
    pieces: list[Real] = []
    for _ in range(parts):
        pieces.append(rounded(value - sum(pieces), bits))
    return pieces


def fit(function: Callable[[Real], Real], low: Real, high: Real, terms: int) -> list[Real]:
    """Coefficients from the constant term up."""
    return list(mp.chebyfit(lambda x: function(x if abs(x) > TINY else TINY), [low, high], terms))[::-1]


def fit_root(function: Callable[[Real], Real], power: int, high: Real, terms: int) -> list[Real]:
    """A polynomial whose `power` is near the function from 0 to `high`, by least squares on the absolute error."""
    nodes = [high * (1 - mp.cospi((i + 0.5) / 100)) / 2 for i in range(100)]
    roots = [mp.root(function(t), power) for t in nodes]
    rows = [[root ** (power - 1) * t**k for k in range(terms)] for t, root in zip(nodes, roots, strict=True)]
    return list(mp.qr_solve(mp.matrix(rows), mp.matrix([root**power for root in roots]))[0])


def of_square(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda z: function(mp.sqrt(z))


def erf_inv_ratio(w: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def gamma_tables() -> dict[str, list[Real]]:
    def stirling(y: Real) -> Real:
        return (mp.loggamma(y) - (y - 0.5) * mp.log(y) + y - mp.log(2 * mp.pi) / 2) * y

    root = mp.findroot(mp.digamma, 1.5)
    return {
        "SinPi": fit(of_square(lambda r: (mp.sinpi(r) / mp.pi - r) / r**3), 0, 0.25, 8),
        "LgammaNearTwo": fit(lambda t: mp.loggamma(2 + t) / t, -0.75, 0.25, 21),
        "Stirling": fit(of_square(lambda r: stirling(1 / r)), 0, 5.25**-2, 8),
        "StirlingOffset": [(mp.log(2 * mp.pi) - 1) / 2],
        "DigammaRoot": split(root - 1, 53, 2),
        "DigammaNearRoot": fit(lambda t: mp.digamma(1.5 + t) / (1.5 + t - root), -0.5, 0.5, 23),
        "DigammaFar": fit(of_square(lambda r: (-mp.log(r) - r / 2 - mp.digamma(1 / r)) / r**2), 0, 6**-2, 7),
    }


def tables(bits: int) -> dict[str, list[Real]]:
    def terms(single: int, double: int) -> int:
        return single if bits == 24 else double

    half_ln2, quarter_pi = mp.log(2) / 2 * 1.01, mp.pi / 4 * 1.02
    log_limit = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001
    pivot, erfc_limit = terms(2, 4), terms(10, 27)

    def scaled_erfc(t: Real) -> Real:
        a = pivot * (1 + t) / (1 - t)
        return (mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a) - 1) * 2 / (1 + t)

    result = {
        "Ln2": split(mp.log(2), bits, 2),
        "HalfPi": split(mp.pi / 2, bits, 3),
        "Exp": fit(lambda r: (mp.expm1(r) - r) / r**2, -half_ln2, half_ln2, terms(6, 11)),
        "Log": fit(of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), 0, log_limit, terms(4, 8)),
        "Sin": fit(of_square(lambda r: (mp.sin(r) - r) / r**3), 0, quarter_pi**2, terms(4, 7)),
        "Cos": fit(of_square(lambda r: (mp.cos(r) - 1 + r * r / 2) / r**4), TINY**0.5, quarter_pi**2, terms(3, 6)),
        "Atan": fit(of_square(lambda t: (mp.atan(t) - t) / t**3), 0, 0.25, terms(6, 13)),
        "WiderAtan": fit(of_square(lambda t: (mp.atan(t) - t) / t**3), 0, (9 / 16) ** 2, terms(7, 14)),
        "Asin": fit(of_square(lambda s: (mp.asin(s) - s) / s**3), 0, (9 / 16) ** 2, terms(6, 15)),
        "Erf": fit(of_square(lambda x: mp.erf(x) / x - 1), 0, 1, terms(7, 13)),
        "Erfc": fit(scaled_erfc, -1, mp.mpf(erfc_limit - pivot) / (erfc_limit + pivot), terms(11, 24)),
        "ErfInvCentre": fit(lambda t: erf_inv_ratio(t + 2.5), -2.5, 2.5, terms(10, 22)),
        "ErfInvTail": fit(lambda t: erf_inv_ratio((t + 3) ** 2), mp.sqrt(5) - 3, 1, terms(11, 24)),
    }
    if bits == 24:
        result["RootOfErfc"] = fit_root(lambda t: mp.erfc(1 + t), 2, 3, 11)
    else:
        result["ErfInvFarTail"] = fit(lambda t: erf_inv_ratio((t + 5) ** 2), -1, 1.01, 19)
        result["TwoThirds"] = split(mp.mpf(2) / 3, bits, 2)
        result["PreciseLog"] = fit(
            of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), TINY**0.5, log_limit, 8
        )
        result |= gamma_tables()
    return result


def main() -> None:
    print("#pragma once\n\n// Written by scripts/fit_math.py.\n\n#include <array>\n#include <cstdint>\n")
    print("namespace hotforge::kernel::math {\n\ntemplate <class T>\nstruct Tables;\n")
    for name, bits in (("float", 24), ("double", 53)):
        print(f"template <>\nstruct Tables<{name}> {{")
        for table, values in tables(bits).items():
            digits = ", ".join(float(rounded(value, bits)).hex().replace("0000000p", "p") for value in values)
            print(f"  static constexpr std::array<{name}, {len(values)}> k{table} = {{{digits}}};")
        print("};\n")
    words = 20
    with mp.workprec(64 * words + 64):
        fraction = int(mp.floor(2 / mp.pi * mp.mpf(2) ** (64 * words)))
    digits = ", ".join(f"{fraction >> 64 * i & 2**64 - 1:#018x}" for i in reversed(range(words + 1)))
    print("/// The bits of 2 / pi, after one word of zeros for its integer part.")
    print(f"constexpr std::array<uint64_t, {words + 1}> kTwoOverPi = {{{digits}}};\n")
    print("}  // namespace hotforge::kernel::math")


if __name__ == "__main__":
    main()
