"""NumPy, in place wherever it can be. It has no erf, and so no GELU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from cubec.tools.bench import cases
from cubec.tools.bench.peers import Implementation

TITLE, VERSION = "NumPy", np.__version__


def implementations(case: cases.BenchmarkCase, *operands: Any, out: Any) -> Iterator[Implementation]:
    if function := _FUNCTIONS.get(type(case)):
        yield Implementation(TITLE, partial(function, *operands, out=out))


def _softmax(x: Any, out: Any) -> Any:
    np.exp(np.subtract(x, x.max(axis=-1, keepdims=True), out=out), out=out)
    out *= 1 / out.sum(axis=-1, keepdims=True)
    return out


def _layer_norm(x: Any, weight: Any, bias: Any, out: Any) -> Any:
    np.subtract(x, x.mean(axis=-1, keepdims=True), out=out)
    out *= 1 / np.sqrt(np.einsum("ij,ij->i", out, out) / x.shape[-1] + cases.EPSILON)[:, None]
    out *= weight
    out += bias
    return out


def _transpose(x: Any, out: Any) -> Any:
    np.copyto(out, x.T)
    return out


_FUNCTIONS: dict[type, Callable[..., Any]] = {
    cases.Matmul: np.matmul,
    cases.ArraySum: np.sum,
    cases.Softmax: _softmax,
    cases.LayerNorm: _layer_norm,
    cases.Transpose: _transpose,
    cases.Scan: np.cumsum,
    cases.Histogram: lambda x, out: np.bincount(x, minlength=cases.BINS),
}
