"""Fits the polynomials of the special functions, and writes their header.

Run it with no arguments. Each interpolates at Chebyshev's nodes, with as few of them as give the
precision of float32, and then of float64. Rounding during evaluation comes on top.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp

Real = Any  # mpmath's, which has no types.

HEADER = Path(__file__).resolve().parent.parent / "tensorexpr/ir/special_polynomials.h"
ERFCX_PIVOT = 3
PREAMBLE = """\
#pragma once

// Written by tools/fit_special_functions.py.

#include <array>
#include <cstddef>

namespace fusewire {

/// In the distance from `centre`, from the lowest power on.
template <size_t Short, size_t Long>
struct FittedPolynomial {
  double centre;
  std::array<double, Short> forFloat32;
  std::array<double, Long> forFloat64;
};
"""

TRIAL_POINTS = 61
MAX_TERMS = 60


def chebyshev_nodes(low: float, high: float, count: int) -> list[Real]:
    angles = [mp.pi * (position + 0.5) / count for position in range(count)]
    return [(low + high) / 2 + (high - low) / 2 * mp.cos(angle) for angle in angles]


@dataclass
class Fit:
    name: str
    meaning: str
    function: Callable[[Real], Real]
    low: float
    high: float
    centre: float

    def interpolate(self, terms: int) -> list[Real]:
        nodes = chebyshev_nodes(self.low, self.high, terms)
        powers = [[(node - self.centre) ** power for power in range(terms)] for node in nodes]
        return list(mp.lu_solve(mp.matrix(powers), mp.matrix([self.function(x) for x in nodes])))

    def shortest(self, bits: int) -> list[Real]:
        """The fewest coefficients that keep the relative error within so many bits."""
        trials = [(x, self.function(x)) for x in chebyshev_nodes(self.low, self.high, TRIAL_POINTS)]
        for terms in range(2, MAX_TERMS):
            coefficients = self.interpolate(terms)
            errors = [mp.polyval(coefficients[::-1], x - self.centre) / y - 1 for x, y in trials]
            if max(map(abs, errors)) < 2.0**-bits:
                return coefficients
        raise ValueError(f"{self.name} needs too many terms")

    def declaration(self) -> str:
        short, long = self.shortest(25), self.shortest(52)
        print(f"{self.name:20} {len(short):3} {len(long):3}")
        lists = ", ".join("{" + ", ".join(repr(float(c)) for c in cs) + "}" for cs in (short, long))
        return (
            f"/// {self.meaning}\n"
            f"inline constexpr FittedPolynomial<{len(short)}, {len(long)}> {self.name} = "
            f"{{{self.centre}, {lists}}};\n"
        )


def erfinv_over_argument(w: Real) -> Real:
    """At the x for which w = -log(1 - x^2). That x may be too near 1 to write down."""
    x = mp.sqrt(-mp.expm1(-w))
    log_of_rest = -w - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_of_rest, mp.sqrt(w)) / x


def digamma_remainder(v: Real) -> Real:
    z = 1 / mp.sqrt(v)
    return (mp.log(z) - 1 / (2 * z) - mp.digamma(z)) / v


def erf_over_argument(square: Real) -> Real:
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


def scaled_erfcx(t: Real) -> Real:
    x = ERFCX_PIVOT * (1 + t) / (1 - t)
    return (x + 0.5) * mp.exp(x * x) * mp.erfc(x)


def bessel_fits(order: int) -> list[Fit]:
    def near(v: Real) -> Real:
        return mp.besseli(order, mp.sqrt(v)) / mp.sqrt(v) ** order

    def far(v: Real) -> Real:
        return mp.besseli(order, 1 / v) * mp.exp(-1 / v) / mp.sqrt(v)

    factor = "x " if order else ""
    return [
        Fit(f"kI{order}Near", f"i{order}(x) = {factor}P(x^2), up to 8.", near, 0, 64, 0),
        Fit(f"kI{order}Far", f"i{order}e(x) = P(1 / x) / sqrt(x), from 8.", far, 0, 1 / 8, 1 / 16),
    ]


FITS = [
    Fit(
        "kErfinvCentre",
        "erfinv(x) = x P(w), for w = -log(1 - x^2) up to 6.25.",
        erfinv_over_argument,
        0,
        6.25,
        3.125,
    ),
    Fit(
        "kErfinvTail",
        "erfinv(x) = x sqrt(w) P(1 / log(w)), for a larger w.",
        lambda v: erfinv_over_argument(mp.exp(1 / v)) / mp.exp(0.5 / v),
        0.151,
        0.546,
        0.375,
    ),
    Fit(
        "kDigammaRemainder",
        "digamma(z) = log(z) - 1 / 2z - P(1 / z^2) / z^2, from 4.",
        digamma_remainder,
        0,
        1 / 16,
        1 / 32,
    ),
    Fit("kErfNearZero", "erf(x) = x P(x^2), up to 1.", erf_over_argument, 0, 1, 0),
    Fit(
        "kErfcx",
        "erfcx(x) = P((x - pivot) / (x + pivot)) / (x + 1/2), from 0.",
        scaled_erfcx,
        -1,
        1,
        0,
    ),
    *bessel_fits(0),
    *bessel_fits(1),
]


def main() -> None:
    mp.dps = 60
    declarations = "\n".join(each.declaration() for each in FITS)
    pivot = f"inline constexpr double kErfcxPivot = {ERFCX_PIVOT};\n"
    HEADER.write_text(f"{PREAMBLE}\n{pivot}\n{declarations}\n}}  // namespace fusewire\n")
    subprocess.run(["clang-format-22", "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
