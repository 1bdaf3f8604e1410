"""The gradient of each activation's input, from that input and the gradient of its result, for `map`."""

import math
from collections.abc import Callable
from typing import Any

from cubec.lang.values.expr import select
from cubec.lang.values.intrinsics import OPS

erf, exp = OPS["erf"], OPS["exp"]

_TANH_SLOPE = 2 * math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715 * _TANH_SLOPE


def _sigmoid_and_slope(x: Any) -> tuple[Any, Any]:
    """Nothing overflows, and nothing cancels in either tail."""
    small = exp(-abs(x))
    large = 1 / (1 + small)
    return select(x < 0, small * large, large), small * large * large


def _relu(dy: Any, x: Any) -> Any:
    return select(x <= 0, 0, dy)


def _sigmoid(dy: Any, x: Any) -> Any:
    return dy * _sigmoid_and_slope(x)[1]


def _silu(dy: Any, x: Any) -> Any:
    odds, slope = _sigmoid_and_slope(x)
    return dy * (odds + x * slope)


def _gelu(dy: Any, x: Any) -> Any:
    return dy * (0.5 + 0.5 * erf(x * math.sqrt(0.5)) + x * exp(-0.5 * x * x) * (1 / math.sqrt(math.tau)))


def _gelu_tanh(dy: Any, x: Any) -> Any:
    odds, slope = _sigmoid_and_slope(x * (_TANH_SLOPE + _TANH_CUBIC * x * x))
    return dy * (odds + select(slope == 0, 0, slope * x * (_TANH_SLOPE + 3 * _TANH_CUBIC * x * x)))


TIMES_SLOPE: dict[str, Callable[[Any, Any], Any]] = {
    "relu": _relu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": _silu,
    "sigmoid": _sigmoid,
}
