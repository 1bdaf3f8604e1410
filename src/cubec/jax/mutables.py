"""Arrays that a kernel may write, which JAX's own are not."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from cubec.runtime.arrays import Shape, as_shape
from cubec.runtime.dtypes import element_dtype
from cubec.runtime.errors import BadType


class MutableArray:
    """It stands for one of JAX's arrays, and each launch that writes it gives it a new one."""

    # `jax.Ref` would not do: under `vmap` and `shard_map` it must know from the start what will vary.

    def __init__(self, contents: Any) -> None:
        self._contents = contents
        """An array, or a `ShapeDtypeStruct` before the first write."""
        self._trace = get_opaque_trace_state()
        self.shape: tuple[int, ...] = contents.shape
        self.dtype: np.dtype[Any] = contents.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __getitem__(self, subscripts: Any) -> jax.Array:
        """What it holds now, as one of JAX's arrays."""
        is_written = isinstance(self._contents, jax.Array)
        whole: jax.Array = self._contents if is_written else jnp.zeros(self.shape, self.dtype)
        return whole if subscripts is ... else whole[subscripts]

    def __len__(self) -> int:
        if not self.shape:
            raise BadType("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> NoReturn:
        # JAX clamps subscripts, so iterating by them would never end.
        raise BadType("a MutableArray is for a launch; write y[...] for what it holds")

    def __repr__(self) -> str:
        return f"<MutableArray {self.dtype}{list(self.shape)}>"


def empty(shape: Shape, dtype: Any) -> MutableArray:
    """An array for a kernel to fill."""
    element = jax.dtypes.canonicalize_dtype(element_dtype(dtype))
    return MutableArray(jax.ShapeDtypeStruct(as_shape(shape), element))


def empty_like(array: Any) -> MutableArray:
    return empty(array.shape, array.dtype)


def mutable(array: Any) -> MutableArray:
    """An array that starts with these values. XLA copies them only if something else still needs them."""
    return MutableArray(array[...] if isinstance(array, MutableArray) else jnp.asarray(array))
