"""What the programs share."""

from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cubec.lang import Comptime

try:
    import triton.language as tl
    from triton import jit
    from triton.tools.tensor_descriptor import TensorDescriptor
except ImportError:
    tl, jit, TensorDescriptor = SimpleNamespace(constexpr=int), staticmethod, None

HAS_TRITON = TensorDescriptor is not None
T = TypeVar("T")
Hint = Comptime[int | None]
FAST = ("allow_contraction", "reduced_precision")
"""What Triton does unasked: it fuses products with sums, and estimates `exp` and quotients."""


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    args: tuple
    keywords: dict


def launch(kernel, grid, *args, **keywords):
    return Launch(kernel, grid, args, keywords)


def table(names, *rows):
    """A candidate for each row."""
    return [dict(zip(names.split(), row if type(row) is tuple else [row], strict=True)) for row in rows]


def cubes(size, per_cube):
    return -(-size // per_cube)


def power_of_two(size):
    """The least that holds `size`."""
    return 1 << (size - 1).bit_length()


def scratch(beside, *shape):
    """An array of `f32` on the device of another."""
    if isinstance(beside, np.ndarray):
        return np.full(shape, np.nan, np.float32)
    import torch

    return beside.new_empty(shape, dtype=torch.float32)


def described(tensor, *block):
    """Triton's handle for TMA."""
    return TensorDescriptor.from_tensor(tensor, list(block))
