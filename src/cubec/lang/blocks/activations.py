"""The activations, as PyTorch defines them.

Each formula takes f32 or f64, and `narrow`, which says that its result will be rounded to f16 or bf16. A
kernel with such results may also set `fast_math=("reduced_precision",)`: they then stay within one ULP, down
to 2^-119.
"""

import math
from collections.abc import Callable
from typing import Any

from cubec.lang.values.exports import exported
from cubec.lang.values.expr import at_least_f32, choose, common_type, convert, floating, select
from cubec.lang.values.intrinsics import OPS

erf, exp, exp2, fma, recip = (OPS[name] for name in ("erf", "exp", "exp2", "fma", "recip"))

# From scripts/derive_gelu.py: Phi(-a) = 2^P(a) up to the reach, within 0.13 ULP of f16 and bf16.
_REACH = 14.0
_LOG2_TAIL = (
    -1.0000931024551392,
    -1.1500167846679688,
    -0.4610813558101654,
    -0.051889415830373764,
    0.007746673654764891,
    -0.0007954604807309806,
    5.191899253986776e-05,
    -1.916447445182712e-06,
    3.0253730187723704e-08,
)
_TANH_SLOPE = 2 * math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715 * _TANH_SLOPE
_LOG2_E = math.log2(math.e)


def _relu(x: Any, narrow: bool) -> Any:
    return select(x < 0, 0, x)


def _sigmoid(x: Any, narrow: bool) -> Any:
    return recip(1 + exp(-x))


def _silu(x: Any, narrow: bool) -> Any:
    return x * _sigmoid(x, narrow) if narrow else x / (1 + exp(-x))


def _gelu(x: Any, narrow: bool) -> Any:
    """x Phi(x)."""
    if not narrow:
        half = 0.5 * x
        return fma(half, erf(x * math.sqrt(0.5)), half)
    # It is max(x, 0) - |x| Phi(-|x|), which needs one exponential and cancels nothing in the tail.
    size = choose("min", abs(x), _REACH)
    power = _LOG2_TAIL[-1]
    for coefficient in _LOG2_TAIL[-2::-1]:
        power = fma(power, size, coefficient)
    # Unlike max, this keeps a NaN, and gives one for -inf as the other formulas do.
    return fma(-size, exp2(power), fma(abs(x), 0.5, 0.5 * x))


def _gelu_tanh(x: Any, narrow: bool) -> Any:
    """x (1 + tanh u) / 2, which is x / (1 + exp(-2u)), for u = sqrt(2 / pi) (x + 0.044715 x^3)."""
    if narrow:
        return x * recip(1 + exp2(x * fma(x * x, -_TANH_CUBIC * _LOG2_E, -_TANH_SLOPE * _LOG2_E)))
    return x / (1 + exp(x * fma(x * x, -_TANH_CUBIC, -_TANH_SLOPE)))


ACTIVATIONS: dict[str, Callable[[Any, bool], Any]] = {
    "relu": _relu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": _silu,
    "sigmoid": _sigmoid,
}


def _activated(name: str, x: Any) -> Any:
    ty = floating(common_type(x))
    wide = at_least_f32(ty)
    return convert(ACTIVATIONS[name](convert(x, wide), wide != ty), ty)


@exported
def relu(x: Any) -> Any:
    """0 for a negative x, and otherwise x. A NaN stays one."""
    return _relu(convert(x, common_type(x)), False)


@exported
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    return _activated("sigmoid", x)


@exported
def silu(x: Any) -> Any:
    """x * sigmoid(x)."""
    return _activated("silu", x)


@exported
def gelu(x: Any) -> Any:
    """x times the probability that a standard normal variable is below x."""
    return _activated("gelu", x)


@exported
def gelu_tanh(x: Any) -> Any:
    """The approximation of `gelu` by a tanh."""
    return _activated("gelu_tanh", x)
