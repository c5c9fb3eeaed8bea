"""Fits the polynomials of the inlined float32 functions, and writes their header.

Run it with no arguments. It prints each fit's relative error in units of 2**-24, which is between
a half and one ULP. Rounding during evaluation comes on top; the C++ tests measure the total.
"""

import math
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float64]
Function = Callable[[Samples], Samples]

HEADER = Path(__file__).resolve().parent.parent / "llvm_codegen/maths/coefficients.h"
PREAMBLE = """\
#pragma once

// Written by tools/fit_polynomials.py. Coefficients start at the lowest power.

#include <array>

#include "llvm_codegen/maths/piecewise_polynomial.h"

namespace fusewire {
"""

SAMPLE_COUNT = 400
REWEIGHTINGS = 40
CENTRE_CANDIDATES = 2000


def to_float32(value: float) -> float:
    return float(np.float32(value))


def chebyshev_nodes(low: float, high: float) -> Samples:
    angles = (np.arange(SAMPLE_COUNT) + 0.5) * math.pi / SAMPLE_COUNT
    return np.asarray((low + high) / 2 + (high - low) / 2 * np.cos(angles))


def minimax(basis: Samples, target: Samples) -> Samples:
    """Lawson's method: least squares, with ever more weight where the error is large."""
    scales = np.abs(basis).max(axis=0)
    weights = np.ones(len(target))
    for _ in range(REWEIGHTINGS):
        roots = np.sqrt(weights)
        scaled = np.linalg.lstsq(basis / scales * roots[:, None], target * roots, rcond=None)[0]
        weights *= np.abs(basis @ (scaled / scales) - target) + np.finfo(float).tiny
        weights /= weights.sum()
    return np.asarray(scaled / scales)


def fit(
    x: Samples, exact: Samples, known: Samples | float, powers: Sequence[int]
) -> tuple[list[float], float]:
    """Coefficients for which `known + sum(c * x**power)` is closest to `exact`, and the error.

    They are rounded one at a time, so that the later ones make up for the earlier ones' rounding.
    """
    basis = np.stack([x**power / exact for power in powers], axis=1)
    residual = (exact - known) / exact
    coefficients = []
    for first in range(len(powers)):
        coefficients.append(to_float32(minimax(basis[:, first:], residual)[0]))
        residual = residual - coefficients[-1] * basis[:, first]
    return coefficients, float(np.abs(residual).max())


def braced(values: Sequence[float]) -> str:
    return "{" + ", ".join(f"{np.float32(value)!s}F" for value in values) + "}"


def report(name: str, error: float) -> None:
    print(f"{name:20} {error * 2**24:.3f}")


@dataclass
class Polynomial:
    """`function(x)` is `known(x) + sum(c * x**power)` within `bounds`."""

    name: str
    meaning: str
    function: Function
    known: Function
    powers: range
    bounds: tuple[float, float]

    def declaration(self) -> str:
        x = chebyshev_nodes(*self.bounds)
        coefficients, error = fit(x, self.function(x), self.known(x), self.powers)
        report(self.name, error)
        return f"/// {self.meaning}\n" + (
            f"inline constexpr std::array {self.name} = {braced(coefficients)};\n"
        )


@dataclass
class Piecewise:
    """The fields are those of `PiecewisePolynomial` in C++."""

    name: str
    function: Callable[[float], float]
    pieces: int
    degree: int
    offset: float
    mantissa_bits: int
    limit: float
    adds_argument: bool = False

    def values(self, x: Samples) -> Samples:
        return np.array([self.function(each) for each in x])

    def intervals(self) -> dict[int, tuple[float, float]]:
        """By position in the table, which is the low bits of `bits(x + offset) >> shift`."""
        shift = 23 - self.mantissa_bits

        def start_of(key: int) -> float:
            return float(np.uint32(key << shift).view(np.float32)) - self.offset

        first, last = (
            int(np.float32(x + self.offset).view(np.uint32)) >> shift for x in (0, self.limit)
        )
        if last - first >= self.pieces:
            raise ValueError(f"{self.name} needs {last - first + 1} pieces")
        return {
            key % self.pieces: (start_of(key), min(start_of(key + 1), self.limit))
            for key in range(first, last + 1)
        }

    def centre_of(self, low: float, high: float) -> float:
        """A float near the middle at which the function is all but exactly a float."""
        spread = np.linspace(0.45, 0.55, CENTRE_CANDIDATES)
        candidates = (low + (high - low) * spread).astype(np.float32).astype(np.float64)
        values = self.values(candidates)
        return float(candidates[np.argmin(np.abs(values - values.astype(np.float32)))])

    def fit_piece(self, low: float, high: float) -> tuple[list[float], float]:
        """The centre and then the coefficients, and the error."""
        x = chebyshev_nodes(low, high)
        exact = self.values(x)
        if low > 0:
            centre = self.centre_of(low, high)
            coefficients, error = fit(x - centre, exact, 0, range(self.degree + 1))
            return [centre, *coefficients], error
        # The first piece is exact at 0, and right in slope there.
        lowest_power = 1 if self.adds_argument else 2
        coefficients, error = fit(x, exact, x, range(lowest_power, self.degree + 1))
        return [0, 0, *([] if self.adds_argument else [1]), *coefficients], error

    def declaration(self) -> str:
        table = np.zeros((self.degree + 2, self.pieces))
        worst = 0.0
        for position, (low, high) in self.intervals().items():
            table[:, position], error = self.fit_piece(low, high)
            worst = max(worst, error)
        report(self.name, worst)
        rows = ", ".join(braced(list(row)) for row in table[1:])
        return (
            f"inline constexpr PiecewisePolynomial<{self.pieces}, {self.degree}> {self.name} = {{"
            f".offset = {self.offset}F, .mantissaBits = {self.mantissa_bits}, "
            f".limit = {self.limit}F, .addsArgument = {str(self.adds_argument).lower()}, "
            f".centres = {braced(list(table[0]))}, .coefficients = {{{{{rows}}}}}}};\n"
        )


def logarithm(base: int) -> Polynomial:
    slope = 1 / math.log(base)
    return Polynomial(
        f"kLog{base}Tail",
        f"log{base}(1 + f) = f * float(log{base}(e)) + f P(f), for f in [-0.25, 0.5].",
        lambda f: np.log1p(f) * slope,
        lambda f: f * to_float32(slope),
        range(1, 11),
        (-0.25, 0.5),
    )


def lgamma_over_zeros(u: Samples) -> Samples:
    x = 2 * (1 + u) / (1 - u)
    return np.array([math.lgamma(each) / ((each - 1) * (each - 2)) for each in x])


# Reduced arguments overshoot a little, as the quotient that they come from is rounded.
HALF_LN2 = 0.347
QUARTER_PI = 0.795

FITS: list[Polynomial | Piecewise] = [
    Polynomial(
        "kExpTail",
        "exp(r) = 1 + r P(r), for |r| up to log(2) / 2.",
        np.exp,
        np.ones_like,
        range(1, 7),
        (-HALF_LN2, HALF_LN2),
    ),
    Polynomial(
        "kExp2Tail",
        "exp2(r) = 1 + r P(r), for |r| up to 1 / 2.",
        np.exp2,
        np.ones_like,
        range(1, 7),
        (-0.5, 0.5),
    ),
    Polynomial(
        "kExpm1Tail",
        "expm1(r) = r + r^2 P(r), for |r| up to log(2) / 2.",
        np.expm1,
        np.copy,
        range(2, 7),
        (-HALF_LN2, HALF_LN2),
    ),
    Polynomial(
        "kLogTail",
        "log(1 + f) = f + f^2 P(f), for f in [-0.25, 0.5].",
        np.log1p,
        np.copy,
        range(2, 10),
        (-0.25, 0.5),
    ),
    logarithm(2),
    logarithm(10),
    Polynomial(
        "kSinTail",
        "sin(r) = r + r^3 P(r^2), for |r| up to pi / 4.",
        np.sin,
        np.copy,
        range(3, 9, 2),
        (0, QUARTER_PI),
    ),
    Polynomial(
        "kCosTail",
        "cos(r) = 1 + r^2 P(r^2), for |r| up to pi / 4.",
        np.cos,
        np.ones_like,
        range(2, 10, 2),
        (0, QUARTER_PI),
    ),
    Polynomial(
        "kLgammaOverZeros",
        "lgamma(x) = (x - 1) (x - 2) P(u), where u = (x - 2) / (x + 2), for x in [0.5, 8].",
        lgamma_over_zeros,
        np.zeros_like,
        range(14),
        (-0.6, 0.6),
    ),
    # The offsets spread the pieces so that each fit errs by less than 1 ULP.
    Piecewise("kTanhIn32Pieces", math.tanh, 32, 4, offset=0.625, mantissa_bits=3, limit=9.25),
    Piecewise("kTanhIn8Pieces", math.tanh, 8, 7, offset=0.75, mantissa_bits=1, limit=9.25),
    Piecewise(
        "kErfIn32Pieces", math.erf, 32, 4, 1.5, mantissa_bits=4, limit=3.99, adds_argument=True
    ),
    Piecewise(
        "kErfIn8Pieces", math.erf, 8, 6, 1.5, mantissa_bits=2, limit=3.99, adds_argument=True
    ),
]


def main() -> None:
    declarations = "\n".join(each.declaration() for each in FITS)
    HEADER.write_text(f"{PREAMBLE}\n{declarations}\n}}  // namespace fusewire\n")
    subprocess.run(["clang-format-22", "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
