"""Launches a func whose arguments are nested tuples, so that one func serves any rank and any operands."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cubec.kernels.framework.planning import INDEX_LIMIT, Plan
from cubec.kernels.framework.views import ArrayView, views_in
from cubec.lang import Atomic, Buffer, MutBuffer, index, mul_hi
from cubec.lang.kernels import PythonKernel, kernel
from cubec.lang.parameters.survey import Typed
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.vectors import ELEMENT_OF


class Divisor(NamedTuple):
    """A length to divide by with a multiplication. Dividends must leave an index's top bit clear."""

    length: Any
    multiplier: Any
    shift: Any


def type_of(dtype: Any) -> Any:
    return ValueType(ELEMENT_OF[np.dtype(dtype).name])


def buffer(view: ArrayView, writable: bool = False, atomic: bool = False) -> Typed:
    form, item = MutBuffer if writable else Buffer, type_of(view.dtype)
    return Typed(form[Atomic[item] if atomic else item], view)


class _Reciprocal(NamedTuple):
    """A divisor's multiplier, which must wait for the width of the index."""

    length: int


def multiplier_for(length: int, bits: int) -> int:
    """The magic number of Granlund and Montgomery, for dividends of so many bits."""
    return ((1 << (length - 1).bit_length()) - length << bits) // length + 1


def indices(*values: int) -> tuple[Typed, ...]:
    """A negative one wraps, as the sums that it goes into do."""
    return tuple(Typed(index, value) for value in values)


def divisor(length: int) -> Divisor:
    return Divisor(
        Typed(index, length), Typed(index, _Reciprocal(length)), *indices((length - 1).bit_length())
    )


def divisors(shape: Sequence[int]) -> tuple[Divisor, ...]:
    """What `unravel` needs of a shape."""
    return tuple(map(divisor, shape[1:]))


def divide(number: Any, by: Divisor) -> tuple[Any, Any]:
    """The quotient and the remainder."""
    quotient = (mul_hi(number, by.multiplier) + number) >> by.shift
    return quotient, by.length.type(number - quotient * by.length)


def unravel(number: Any, grid: Sequence[Divisor]) -> tuple[Any, ...]:
    """A subscript for each axis. The first is out of bounds if the number is."""
    subscripts = []
    for length in reversed(grid):
        number, along = divide(number, length)
        subscripts.append(along)
    return number, *reversed(subscripts)


def offset_of(first: Any, subscripts: Sequence[Any], strides: Sequence[Any]) -> Any:
    for along, stride in zip(subscripts, strides, strict=True):
        first = first + along * stride
    return first


def launch_nested(
    plan: Plan,
    body: Callable[..., None],
    cubes: int,
    args: tuple[Any, ...],
    *,
    units: int,
    fast_math: tuple[str, ...] = (),
) -> None:
    """`args` are nested tuples. Each `Typed` in them is a run-time value, and the rest is compile-time."""
    sizes = [size for view in views_in(args) for size in (view.size, view.span)]
    # Rounding a size up to whole tiles must not reach the limit either.
    bits = 64 if cubes * units >= INDEX_LIMIT or any(2 * size >= INDEX_LIMIT for size in sizes) else 32
    plan.launch(kernel_of(body, units, bits, fast_math, plan.plane), cubes, _for_index(args, bits))


@lru_cache(maxsize=512)
def kernel_of(
    body: Callable[..., None], units: int, bits: int, fast_math: tuple[str, ...], plane: int
) -> PythonKernel:
    def run(args: Typed) -> None:
        body(*args)

    run.__name__ = body.__name__
    return kernel(cube_dim=units, plane_dim=plane, index=bits, fast_math=fast_math, mode="unchecked")(run)


def _for_index(tree: Any, bits: int) -> Any:
    """With each `index` as a number of that width."""
    if type(tree) is not Typed:
        return (
            getattr(tree, "_make", tuple)([_for_index(part, bits) for part in tree])
            if isinstance(tree, tuple)
            else tree
        )
    if isinstance(tree.value, _Reciprocal):
        return Typed(index, multiplier_for(tree.value.length, bits))
    return Typed(index, tree.value % (1 << bits)) if tree.annotation is index else tree
