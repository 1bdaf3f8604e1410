"""The math functions: C's special cases, and the error bound, against the C library in `long double`."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from cubec.target.device import TypeUsage
from cubec.tools.conformance.elements import FLOATS, Values, dtype, float_edges, noise, spread, wrap
from cubec.tools.conformance.meanings import compute
from cubec.tools.conformance.rounding import round_doubles
from cubec.tools.conformance.suite import case
from cubec.tools.conformance.table import Column, TableRow, check_table
from cubec.tools.conformance.trial import Trial

_LONG_IS_WIDER = np.finfo(np.longdouble).nmant > 52


def _erf(x: Values) -> Values:
    """The C library's erfl is out of NumPy's reach, so this sums a series whose terms all have one sign."""
    if not _LONG_IS_WIDER:
        return np.array([math.erf(each) for each in x], x.dtype)
    near = np.clip(x, -7, 7)
    term = total = near
    for n in range(1, 200):
        term = term * (2 * near * near) / (2 * n + 1)
        total = total + term
    root_pi = np.sqrt(4 * np.arctan(np.longdouble(1)))
    result: Values = 2 / root_pi * np.exp(-near * near) * total
    return result


def _atan2(y: Values, x: Values) -> Values:
    """Windows' C library gives zero for some angles that round to the least subnormal."""
    angle = np.arctan2(y, x)
    return np.where((angle == 0) & (x > 0), y / x, angle)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in ("exp", "exp2", "expm1", "log", "log2", "log1p", "hypot")},
    **{op: getattr(np, op) for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{op: getattr(np, "arc" + op[1:]) for op in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "atan2": _atan2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "pow": np.power,
    "powi": np.power,
}
_GROUPS = {
    "exponential": ("rsqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "erf"),
    "circular": ("sin", "cos", "tan", "asin", "acos", "atan"),
    "hyperbolic": ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    "binary": ("pow", "powi", "hypot", "atan2"),
}
_VECTOR_WAYS = {"f16": "vec2", "f32": "vec2", "f64": "vec2"}
_SAMPLES = 256


@cache
def _arguments(element: str) -> Column:
    info = ml_dtypes.finfo(dtype(element))
    overflow, underflow = math.log(float(info.max)), math.log(float(info.smallest_subnormal))
    hard = [0.7, 44, 100, -100, 1 - float(info.eps) / 2, 1e22, overflow, underflow, overflow + math.log(2)]
    # The floats that lie nearest to a multiple of pi / 2, where a short reduction loses every bit.
    hard += [16367173 * 2.0**72, 6381956970095103 * 2.0**797, *(math.pi / 2 * n for n in range(1, 33))]
    parts = [spread(-bound, bound, _SAMPLES, seed) for seed, bound in enumerate((1, 4, 30, -underflow))]
    parts += [np.ldexp(spread(-1, 1, _SAMPLES), -np.arange(_SAMPLES) % 40 - 39)]
    parts += [1 + parts[-1]]
    tame = round_doubles(np.concatenate([hard, *parts]), element)
    return Column(element, np.concatenate([tame, float_edges(element), noise(element, 2 * _SAMPLES)]))


@cache
def _pairs(element: str, op: str) -> tuple[Column, Column]:
    edges = np.concatenate([float_edges(element), round_doubles(np.array([2, -2, -3, 0.5]), element)])
    singles = _arguments(element).values
    if op == "powi":
        powers = wrap([0, 1, -1, 2, -2, 3, -3, 31, 2**31 - 1, -(2**31), 2**24 + 1, -150], "i32")
        others = np.concatenate([spread(-40, 40, len(singles) // 2), spread(-4000, 4000, len(singles))])
        others = others[: len(singles)].astype(np.int32)
    else:
        powers, others = edges, np.roll(singles, _SAMPLES + 7)
    first = np.concatenate([singles, np.repeat(edges, len(powers)), np.abs(singles)])
    second = np.concatenate([others, np.tile(powers, len(edges)), others[::-1]])
    return Column(element, first), Column("i32" if op == "powi" else element, second)


def _true_values(op: str, operands: tuple[Column, ...]) -> Values:
    wide = [column.values.astype(np.float64).astype(np.longdouble) for column in operands]
    exact: Values = _FUNCTIONS[op](*(np.where(np.isnan(each), np.nan, each) for each in wide))
    return exact


@cache
def _row(op: str, element: str) -> TableRow:
    operands = _pairs(element, op) if op in _GROUPS["binary"] else (_arguments(element),)
    bound = 4 if op in ("pow", "tan", "atan2") else 2
    # Where long double is only a double, the reference has an error of its own.
    slack = element == "f64" and not _LONG_IS_WIDER
    return TableRow(op, operands, element, _true_values(op, operands), bound + slack)


@case(
    (group, element, way)
    for group in _GROUPS
    for element in FLOATS
    for way in ("loaded", "literals", _VECTOR_WAYS.get(element))
    if way
)
def bound(trial: Trial, group: str, element: str, way: str) -> None:
    trial.require(element, TypeUsage.Arithmetic)
    check_table(trial, [_row(op, element) for op in _GROUPS[group]], way, literals=1)


@case(["vec8", "uniform"])
def other_ways(trial: Trial, way: str) -> None:
    check_table(trial, [_row(op, "f32") for op in ("exp", "log", "sin")], way)


@case(["f32", "f64"])
def exact_results(trial: Trial, element: str) -> None:
    """Results that users count on to the last bit."""
    trial.require(element, TypeUsage.Arithmetic)
    table: dict[str, list[tuple[float, ...]]] = {
        "tanh": [(44, 1), (100, 1), (-100, -1), (math.inf, 1)],
        "exp": [(0.0, 1), (-0.0, 1)],
        "erf": [(math.inf, 1), (-math.inf, -1)],
        "pow": [(-3, 2, 9), (1, math.nan, 1), (math.nan, 0, 1), (-1, math.inf, 1), (-2, 3, -8)],
    }
    rows = []
    for op, entries in table.items():
        *operands, expected = np.array(entries, dtype(element)).T
        rows.append(TableRow(op, tuple(Column(element, each) for each in operands), element, expected))
    check_table(trial, rows, "loaded")


@case([("f32", "all"), ("f16", "all"), ("f64", "all"), ("f32", "reduced_precision")])
def fast_math(trial: Trial, element: str, flags: str) -> None:
    """It promises no bits, so this asks only for about eight of them, where the functions are tame."""
    trial.require(element, TypeUsage.Arithmetic)
    x, y = (Column(element, round_doubles(spread(0.2, 0.8, 128, seed), element)) for seed in (1, 2))
    ulps = 2.0 ** (ml_dtypes.finfo(dtype(element)).nmant - 8)
    rows = []
    for op in ("rsqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tanh", "pow"):
        operands = (x, y) if op == "pow" else (x,)
        rows.append(TableRow(op, operands, element, _true_values(op, operands), ulps))
    for op, count in (("sqrt", 1), ("recip", 1), ("div", 2), ("add", 2), ("mul", 2), ("min", 2)):
        exact = compute(op, "f64", *(column.values.astype(np.float64) for column in (x, y)[:count]))
        rows.append(TableRow(op, (x, y)[:count], element, exact, ulps))
    check_table(trial, rows, "loaded", fast_math="fast_math" if flags == "all" else f"fast_math({flags})")
