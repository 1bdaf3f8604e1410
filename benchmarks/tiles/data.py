"""Makes a program's arrays with NumPy or PyTorch, and judges its results."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from cubec.tools.bench.arrays import TorchArrays

_DTYPES = {
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "e4m3": "float8_e4m3fn",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}
_ROUNDING = {"e4m3": 2**-4, "bf16": 2**-7, "f16": 2**-10, "f32": 2e-5}
"""The error that a result may have for its type alone. That of `f32` allows for long sums and estimates."""


class NumpyData:
    xp = np

    def __init__(self):
        self._generator = np.random.default_rng(0)

    def cast(self, array, dtype):
        return array.astype(getattr(ml_dtypes, _DTYPES[dtype], _DTYPES[dtype]))

    def normal(self, shape, dtype, mean=0.0, deviation=1.0):
        return self.cast(self._generator.normal(mean, deviation, shape), dtype)

    def integers(self, shape, dtype, stop):
        return self.cast(self._generator.integers(stop, size=shape), dtype)

    def empty(self, shape, dtype):
        return self.cast(np.zeros(shape, np.float32), dtype)

    def widened(self, array):
        return self.cast(array, "i64" if array.dtype.kind in "iu" else "f64")


class TorchData:
    def __init__(self, torch, device):
        self.xp, self._device = torch, device
        torch.manual_seed(0)

    def cast(self, array, dtype):
        return array.to(getattr(self.xp, _DTYPES[dtype]))

    def normal(self, shape, dtype, mean=0.0, deviation=1.0):
        return self.empty(shape, dtype).normal_(mean, deviation)

    def integers(self, shape, dtype, stop):
        return self.empty(shape, dtype).random_(stop)

    def empty(self, shape, dtype):
        return self.xp.empty(shape, dtype=getattr(self.xp, _DTYPES[dtype]), device=self._device)

    def widened(self, array):
        return self.cast(array, "f64" if array.is_floating_point() else "i64")


class Problem(NamedTuple):
    """A program's arrays at one size."""

    program: Any
    size: dict
    data: NumpyData | TorchData
    inputs: list
    outputs: list

    @classmethod
    def make(cls, program, size, data):
        outputs = [data.empty(*each) for each in program.outputs(**size)]
        return cls(program, size, data, program.inputs(data, **size), outputs)

    def exact(self):
        wide = [self.data.widened(each) if hasattr(each, "shape") else each for each in self.inputs]
        return self.program.exact(self.data.xp, *wide)

    def poison(self):
        for each in self.outputs:
            each[...] = math.nan

    def error(self, exact):
        """The worst error of any output, over what it is allowed. So up to 1 is right, and NaN is not."""
        measure = TorchArrays(self.data.xp, "").error  # The measure itself suits NumPy too.
        rounded_on_the_way = self.program.TOLERANCE * _ROUNDING[self.size["dtype"]] / _ROUNDING["bf16"]
        allowed = [_ROUNDING[dtype] + rounded_on_the_way for _, dtype in self.program.outputs(**self.size)]
        errors = [measure(*pair) for pair in zip(self.outputs, exact, strict=True)]
        return float(np.max(np.divide(errors, allowed)))
