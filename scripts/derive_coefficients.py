"""Derives the constants and polynomials of the math library, and writes them to its constants.py.

Run it with no arguments after changing a fit, then measure the routines with math_errors.py.
"""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import mpmath

OUTPUT = Path(__file__).parents[1] / "src/cubec/ir/math/constants.py"
PRECISION = {32: 24, 64: 53}
GRID_POINTS = 300
ERFC_PIVOT = {32: 2, 64: 4}

mp = mpmath.mp.clone()
mp.prec = 320

Real = Any
Function = Callable[[Real], Real]


def rounded(number: Real, bits: int) -> float:
    with mp.workprec(PRECISION[bits]):
        return float(+number)


def pieces(number: Real, bits: int, count: int) -> list[float]:
    """Floats that add up to the number, each the nearest to what the earlier ones leave."""
    found: list[float] = []
    for _ in range(count):
        found.append(rounded(number - mp.fsum(found), bits))
    return found


def horner(coefficients: Sequence[Real], x: Real) -> Real:
    total = mp.zero
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def remez(xs: list[Real], targets: list[Real], weights: list[Real], terms: int) -> list[Real]:
    """The polynomial with the least greatest weighted error on the points, by Remez's exchange."""
    chosen = [(2 * i + 1) * len(xs) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(40):
        rows = [[xs[i] ** k for k in range(terms)] + [(-1) ** n / weights[i]] for n, i in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(rows, [targets[i] for i in chosen])
        errors = [w * (horner(coefficients, x) - y) for x, y, w in zip(xs, targets, weights, strict=True)]
        sizes = list(map(abs, errors))
        if max(sizes) <= abs(level) * 1.001:
            return list(coefficients)
        large = [i for i, size in enumerate(sizes) if size >= abs(level) * (1 - 1e-12)]
        signs = list(map(mp.sign, errors))
        chosen = [max(run, key=sizes.__getitem__) for _, run in groupby(large, signs.__getitem__)]
        while len(chosen) > terms + 1:
            chosen.pop(0 if sizes[chosen[0]] < sizes[chosen[-1]] else -1)
    raise ArithmeticError("the exchange does not converge")


@dataclass(frozen=True)
class Fit:
    """A polynomial for `target`. `weight` turns its error into the relative error of the routine's result."""

    meaning: str
    target: Function
    weight: Function
    low: Real
    high: Real
    terms: int

    def derive(self, bits: int) -> tuple[list[float], float]:
        """The coefficients, lowest first, and the error. Each makes up for the rounding of those before."""
        middle, radius = (mp.mpf(self.low) + self.high) / 2, (mp.mpf(self.high) - self.low) / 2
        xs = [middle - radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * GRID_POINTS)) for i in range(GRID_POINTS)]
        targets, weights = [self.target(x) for x in xs], [abs(self.weight(x)) for x in xs]
        found: list[float] = []
        for terms in range(self.terms, 0, -1):
            found.append(rounded(remez(xs, targets, weights, terms)[0], bits))
            targets = [(y - found[-1]) / x for x, y in zip(xs, targets, strict=True)]
            weights = [abs(w * x) for x, w in zip(xs, weights, strict=True)]
        error = max(abs(w * y) for y, w in zip(targets, weights, strict=True))
        return found, float(error * 2 ** PRECISION[bits])


def exponential_fit(meaning: str, base: Real, terms: int) -> Fit:
    """The shortest polynomial that keeps the bound, so its weight follows the error budget closely."""
    reach = mp.log(2, base) / 2 * 1.0002

    def weight(r: Real) -> Real:
        spacing = 1 if r < 0 else 2
        left_by_rounding = 1 - abs(r) * mp.log(base) * 0.8
        return r / spacing / left_by_rounding

    return Fit(meaning, lambda r: (base**r - 1) / r, weight, -reach, reach, terms)


def odd_fit(name: str, function: Function, reach: Real, terms: int) -> Fit:
    """For an odd function with slope 1 at 0."""
    return Fit(
        f"{name} = x + x z P(z), z = x^2",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        mp.mpf(reach) ** 2,
        terms,
    )


def fits(bits: int) -> dict[str, Fit]:
    def by_width(narrow: int, wide: int) -> int:
        return narrow if bits == 32 else wide

    half_ln2 = mp.ln2 / 2 * 1.001
    # The quadrant comes from a rounded product, so the angle that is left may pass pi/4 a little.
    eighth_turn = mp.pi / 4 * 1.01
    root2 = mp.sqrt(2) * 1.000001
    log_reach = 2 * (root2 - 1) / (root2 + 1)

    def log_of(w: Real) -> Real:
        return 2 * mp.atanh(w / 2)

    def scaled_erfc(q: Real) -> Real:
        x = ERFC_PIVOT[bits] * (1 + q) / (1 - q)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    def stirling_rest(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    erfc_reach = mp.mpf(by_width(11, 28))
    direct_log = Fit(
        "log(1 + f) = f + f^2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        1 / root2 - 1,
        root2 - 1,
        9,
    )
    return {
        "EXP": exponential_fit("exp(r) = 1 + r P(r)", mp.e, by_width(5, 11)),
        "EXP2": exponential_fit("2^r = 1 + r P(r)", mp.mpf(2), by_width(5, 11)),
        "EXP_TAIL": Fit(
            "expm1(r) = r + r^2 P(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
            -half_ln2,
            half_ln2,
            by_width(5, 10),
        ),
        "LOG": direct_log if bits == 32 else odd_fit("2 atanh(x/2)", log_of, log_reach, 7),
        "LOG_TAIL": Fit(
            "2 atanh(w/2) = w + w z (1/12 + z P(z)), z = w^2",
            lambda z: ((log_of(mp.sqrt(z)) / mp.sqrt(z) - 1) / z - mp.mpf(1) / 12) / z,
            lambda z: z**2,
            0,
            log_reach**2,
            by_width(3, 7),
        ),
        "SIN": odd_fit("sin(x)", mp.sin, eighth_turn, by_width(3, 6)),
        "COS": Fit(
            "cos(x) = 1 + z P(z), z = x^2",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
            0,
            eighth_turn**2,
            by_width(4, 7),
        ),
        "ASIN": odd_fit("asin(x)", mp.asin, 0.5, by_width(5, 12)),
        "ATAN": odd_fit("atan(x)", mp.atan, 1, by_width(8, 20)),
        "SINH": odd_fit("sinh(x)", mp.sinh, 1, by_width(4, 7)),
        "TANH": odd_fit("tanh(x)", mp.tanh, 0.8125, by_width(6, 13)),
        "ERF": Fit(
            "erf(x) = x + x P(z), z = x^2",
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
            0,
            1,
            by_width(7, 12),
        ),
        "LOG_ERFC": Fit(
            "erf(1 + t) = 1 - exp(P(t))",
            lambda t: mp.log(mp.erfc(1 + t)),
            # The floor keeps the fit close enough, at the far end, for the result to round to 1.
            lambda t: mp.erfc(1 + t) + mp.ldexp(1, -PRECISION[bits]),
            0,
            by_width(3, 5),
            by_width(7, 18),
        ),
        "ERFC": Fit(
            f"(1 + 2x) exp(x^2) erfc(x) = 1 + P(q), q = (x - {ERFC_PIVOT[bits]}) / (x + {ERFC_PIVOT[bits]})",
            lambda q: scaled_erfc(q) - 1,
            lambda q: 1 / scaled_erfc(q),
            -1,
            (erfc_reach - ERFC_PIVOT[bits]) / (erfc_reach + ERFC_PIVOT[bits]),
            by_width(11, 23),
        ),
        "LOG_GAMMA": Fit(
            "lgamma(2 + t) = t (1 - euler + t P(t))",
            lambda t: (mp.loggamma(2 + t) / t - (1 - mp.euler)) / t,
            lambda t: t * t / mp.loggamma(2 + t),
            -0.5,
            0.5,
            by_width(8, 18),
        ),
        "STIRLING": Fit(
            "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi)/2 + P(z) / x, z = 1/x^2",
            stirling_rest,
            lambda z: mp.sqrt(z) * 4,
            0,
            mp.mpf(4) / 25,
            by_width(4, 13),
        ),
        "SIN_PI": odd_fit("sin(pi x) / pi", lambda x: mp.sinpi(x) / mp.pi, 0.5, by_width(5, 8)),
    }


# Each with the number of floats that it is split into.
CONSTANTS = {
    "LN2": (mp.ln2, 2),
    "LOG2_E": (1 / mp.ln2, 2),
    "HALF_PI": (mp.pi / 2, 3),
    "TWO_OVER_PI": (2 / mp.pi, 1),
    "TWELFTH": (mp.mpf(1) / 12, 2),
    "LOG10_E": (1 / mp.ln10, 2),
    "ONE_MINUS_EULER": (1 - mp.euler, 2),
    "STIRLING_OFFSET": (mp.log(2 * mp.pi) / 2 - 0.5, 2),
}


def two_over_pi_words(bits: int) -> list[int]:
    """A word of zeros, then the fraction's bits, as far as the reduction of the largest float reads."""
    count = 8 if bits == 32 else 20
    with mp.workprec(bits * (count + 1)):
        digits = int(mp.ldexp(2 / mp.pi, bits * (count - 1)))
    return [digits >> bits * place & (1 << bits) - 1 for place in reversed(range(count))]


def definition(name: str, comments: Sequence[str], rows: Mapping[int, Sequence[object]]) -> str:
    lines = [*(f"# {comment}" for comment in comments), f"{name} = {{"]
    for bits, row in rows.items():
        text = f"{bits}: ({', '.join(map(str, row))}{',' * (len(row) == 1)}),"
        lines += textwrap.wrap(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 9)
    return "\n".join([*lines, "}", ""])


def constants_text() -> str:
    parts = [
        definition(name, [], {bits: pieces(number, bits, count) for bits in PRECISION})
        for name, (number, count) in CONSTANTS.items()
    ]
    words = {bits: [f"0x{word:0{bits // 4}X}" for word in two_over_pi_words(bits)] for bits in PRECISION}
    return "\n".join([*parts, definition("TWO_OVER_PI_WORDS", [], words)])


def fit_text(name: str) -> str:
    comments, rows = [], {}
    for bits in PRECISION:
        fit = fits(bits)[name]
        rows[bits], error = fit.derive(bits)
        span = f"[{float(fit.low):.4g}, {float(fit.high):.4g}]"
        comments.append(f"f{bits}: {fit.meaning}, on {span}; error {error:.2g}")
    return definition(name, comments, rows)


HEADER = '''"""Written by scripts/derive_coefficients.py: change that, not this.

Each table is keyed by the width of the float. A constant is the sum of its row. A polynomial P starts with
its lowest coefficient, and its error is relative to the function, in units of 2^-24 or 2^-53.
"""

# fmt: off
'''


def main() -> None:
    OUTPUT.write_text("\n".join([HEADER, constants_text(), *map(fit_text, fits(32))]))


if __name__ == "__main__":
    main()
