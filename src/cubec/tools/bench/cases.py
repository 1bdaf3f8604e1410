"""The library's benchmark cases. Each has its operands, its cost, its exact result, and our call."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cubec import kernels

EPSILON = 1e-5
BINS = 256

_ITEM_BYTES = {"u8": 1, "f16": 2, "bf16": 2, "f32": 4, "i64": 8}
# A few roundings of each type. That of f32 is too tight for tf32.
_TOLERANCES = {"u8": 0.0, "f16": 2**-8, "bf16": 2**-5, "f32": 1e-4}
_SHRINK = 16


class ArraySpec(NamedTuple):
    """An array to make. Random floats are normal, and random bytes uniform."""

    shape: tuple[int, ...]
    dtype: str
    deviation: float = 1.0
    mean: float = 0.0
    transposed: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * _ITEM_BYTES[self.dtype]


@dataclass(frozen=True)
class BenchmarkCase(ABC):
    """One row of a table. Unless it says otherwise, it maps one array to another like it."""

    dtype: str
    shape: tuple[int, ...]

    label: ClassVar[str]
    unit: ClassVar[str] = "B"

    @property
    def name(self) -> str:
        size = "x".join(map(str, self.shape))
        if len(self.shape) == 1 and self.shape[0].bit_count() == 1:
            size = f"2^{self.shape[0].bit_length() - 1}"
        return " ".join([self.label, self.dtype, size, *self.remarks()])

    def remarks(self) -> list[str]:
        return []

    def operands(self) -> list[ArraySpec]:
        return [ArraySpec(self.shape, self.dtype)]

    def result(self) -> ArraySpec:
        return ArraySpec(self.shape, self.dtype)

    def amount(self) -> float:
        """How many of `unit` the work needs at the least."""
        return sum(spec.nbytes for spec in [*self.operands(), self.result()])

    def tolerance(self) -> float:
        return _TOLERANCES[self.dtype]

    def shrunk(self) -> Self:
        factor = _SHRINK**2 if len(self.shape) == 1 else _SHRINK
        return replace(self, shape=tuple(-(-length // factor) for length in self.shape))

    @abstractmethod
    def exact(self, xp: Any, *operands: Any) -> Any:
        """The result from operands in f64, or bytes. `xp` is their module, NumPy or PyTorch."""

    def ours(self, *operands: Any, out: Any) -> Any:
        """By default, the operation of the library that the label names."""
        return getattr(kernels, self.label.lower())(*operands, out=out)


@dataclass(frozen=True)
class Matmul(BenchmarkCase):
    """The shape is m, n and k."""

    batch: int = 1
    transposed_b: bool = False
    bias_gelu: bool = False

    label = "matmul"
    unit = "FLOP"

    def remarks(self) -> list[str]:
        remarks = {
            f"batch {self.batch}": self.batch > 1,
            "b.T": self.transposed_b,
            "bias GELU": self.bias_gelu,
        }
        return [remark for remark, holds in remarks.items() if holds]

    def operands(self) -> list[ArraySpec]:
        *batch, m, n = self.result().shape
        k = self.shape[2]
        a = ArraySpec((*batch, m, k), self.dtype)
        b = ArraySpec((*batch, k, n), self.dtype, deviation=k**-0.5, transposed=self.transposed_b)
        return [a, b, ArraySpec((n,), self.dtype)] if self.bias_gelu else [a, b]

    def result(self) -> ArraySpec:
        return ArraySpec((self.batch,) * (self.batch > 1) + self.shape[:2], self.dtype)

    def amount(self) -> float:
        return 2 * self.batch * math.prod(self.shape)

    def exact(self, xp: Any, *operands: Any) -> Any:
        product = operands[0] @ operands[1]
        return _gelu(xp, product + operands[2]) if self.bias_gelu else product

    def ours(self, *operands: Any, out: Any) -> Any:
        if self.bias_gelu:
            return kernels.matmul(*operands[:2], bias=operands[2], activation="gelu", out=out)
        return kernels.matmul(*operands, out=out)


@dataclass(frozen=True)
class Attention(BenchmarkCase):
    """The shape is batch, heads, length and depth."""

    causal: bool = False

    label = "attention"
    unit = "FLOP"

    def remarks(self) -> list[str]:
        return ["causal"] if self.causal else []

    def operands(self) -> list[ArraySpec]:
        return [ArraySpec(self.shape, self.dtype)] * 3

    def amount(self) -> float:
        return (2 if self.causal else 4) * math.prod(self.shape) * self.shape[2]

    def shrunk(self) -> Self:
        _, _, length, depth = self.shape
        return replace(self, shape=(2, 2, -(-length // _SHRINK), depth))

    def exact(self, xp: Any, *operands: Any) -> Any:
        q, k, v = operands
        result = xp.empty_like(q)
        mask = xp.triu(xp.full_like(q[0, 0] @ k[0, 0].T, -math.inf), 1) if self.causal else 0
        for head in np.ndindex(self.shape[:2]):  # The scores of all heads at once would be gigabytes.
            result[head] = _softmax(xp, q[head] @ k[head].T * self.shape[3] ** -0.5 + mask) @ v[head]
        return result

    def ours(self, *operands: Any, out: Any) -> Any:
        return kernels.attention(*operands, causal=self.causal, out=out)


class ArraySum(BenchmarkCase):
    label = "sum"

    def operands(self) -> list[ArraySpec]:
        # The total is then well away from zero, and yet small enough that a lost block shows.
        return [ArraySpec(self.shape, self.dtype, mean=8 * math.prod(self.shape) ** -0.5)]

    def result(self) -> ArraySpec:
        return ArraySpec((), self.dtype)

    def exact(self, xp: Any, *operands: Any) -> Any:
        return operands[0].sum()


class Gelu(BenchmarkCase):
    label = "GELU"

    def exact(self, xp: Any, *operands: Any) -> Any:
        return _gelu(xp, operands[0])


class Softmax(BenchmarkCase):
    label = "softmax"

    def exact(self, xp: Any, *operands: Any) -> Any:
        return _softmax(xp, operands[0])


class LayerNorm(BenchmarkCase):
    label = "layer norm"

    def operands(self) -> list[ArraySpec]:
        row = ArraySpec(self.shape[-1:], self.dtype)
        return [ArraySpec(self.shape, self.dtype, deviation=2, mean=1), row, row]

    def exact(self, xp: Any, *operands: Any) -> Any:
        x, weight, bias = operands
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / xp.sqrt((centred**2).mean(axis=-1, keepdims=True) + EPSILON) * weight + bias

    def ours(self, *operands: Any, out: Any) -> Any:
        x, weight, bias = operands
        return kernels.layer_norm(x, weight, bias, EPSILON, out=out)


class Transpose(BenchmarkCase):
    label = "transpose"

    def result(self) -> ArraySpec:
        return ArraySpec(self.shape[::-1], self.dtype)

    def tolerance(self) -> float:
        return 0.0

    def exact(self, xp: Any, *operands: Any) -> Any:
        return operands[0].T


class Scan(BenchmarkCase):
    label = "scan"

    def tolerance(self) -> float:
        return 20 * super().tolerance()  # NumPy adds millions of terms in order.

    def exact(self, xp: Any, *operands: Any) -> Any:
        return operands[0].cumsum(0)


class Histogram(BenchmarkCase):
    label = "histogram"

    def result(self) -> ArraySpec:
        return ArraySpec((BINS,), "i64")

    def exact(self, xp: Any, *operands: Any) -> Any:
        return xp.bincount(operands[0], minlength=BINS)

    def ours(self, *operands: Any, out: Any) -> Any:
        return kernels.histogram(operands[0], BINS, out=out)


def _softmax(xp: Any, x: Any) -> Any:
    powers = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _gelu(xp: Any, x: Any) -> Any:
    erf = _interpolated_erf if xp is np else xp.erf
    return x * (1 + erf(x * math.sqrt(0.5))) / 2


def _interpolated_erf(x: Any) -> Any:
    """NumPy has no erf. This is within 1e-8 of it."""
    reach, per_unit = 6, 4096
    table = np.array([math.erf(step / per_unit) for step in range(reach * per_unit + 2)])
    fraction, whole = np.modf(np.minimum(abs(x), reach) * per_unit)
    below = whole.astype(np.intp)
    return np.copysign(table[below] + fraction * np.diff(table)[below], x)
