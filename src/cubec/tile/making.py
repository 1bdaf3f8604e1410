"""Functions that make a tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cubec import types as t
from cubec.lang.blocks.random import random_uniform, uniform_block
from cubec.lang.session import Misuse
from cubec.lang.values.annotations import ValueType, value_type
from cubec.lang.values.exports import checked
from cubec.lang.values.expr import Expr, assign, broadcast, common_type, convert, select
from cubec.tile.shapes import axis_in, positions, reshaped, shape_of, sides, typed

_F32 = ValueType(t.F32)


@checked
def full(shape: Any, value: Any, type: Any = None) -> Any:
    """A tile in which every element is the value. With no type, it has the value's."""
    return assign(value, typed(t.lane_of(common_type(value)) if type is None else value_type(type), shape))


@checked
def zeros(shape: Any, type: Any = float) -> Any:
    """A tile of zeros."""
    return convert(False, typed(value_type(type), shape))


@checked
def arange(start: int, stop: int | None = None, step: int = 1) -> Any:
    """The `i32` numbers of `range`, which must be known at compile time."""
    numbers = range(*sides([start] if stop is None else [start, stop, step]))
    along = positions(typed(t.I32, len(numbers)).shape, 0)
    along = along if numbers.step == 1 else along * numbers.step
    return along + numbers.start if numbers.start else along


@checked
def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and elsewhere `b`."""
    return select(condition, a, b)


@checked
def stack(tiles: Sequence[Any], axis: int = 0) -> Any:
    """Joins 2, 4, 8 or more tiles of one shape along a new axis."""
    ty = common_type(*tiles)
    shape = ty.shape if isinstance(ty, t.Tile) else ()
    axis = axis_in(axis, len(shape) + 1)
    whole = typed(t.lane_of(ty), (*shape[:axis], len(tiles), *shape[axis:])).shape
    first, *others = (reshaped(convert(each, ty), (*shape[:axis], 1, *shape[axis:])) for each in tiles)
    for number, other in enumerate(others, 1):
        first = select(positions(whole, axis) == number, other, first)
    return broadcast(first, whole)


@checked
def concatenate(tiles: Sequence[Any], axis: int = 0) -> Any:
    """Joins 2, 4, 8 or more tiles of one shape along an axis."""
    shape = shape_of(tiles[0])
    if any(shape_of(each) != shape for each in tiles) or not shape:
        shapes = ", ".join(str(shape_of(each)) for each in tiles)
        raise Misuse(f"tiles of the shapes {shapes} cannot be joined", "give them all one shape")
    axis = axis_in(axis, len(shape))
    return reshaped(stack(tiles, axis), (*shape[:axis], len(tiles) * shape[axis], *shape[axis + 1 :]))


@checked
def random(seed: Any, n: Any, shape: Any, *, type: Any = _F32, subsequence: Any = 0) -> Any:
    """Tile n of the seed's sequence of floats from [0, 1), when that is cut into tiles of this shape.

    So it holds the items of `random_uniform` from n times its size on.
    """
    ty = typed(value_type(type), shape)
    per_block = 2 if ty.element.bits == 64 else 4
    if ty.items < per_block:
        items = assign(n, t.U64) * ty.items + convert(positions((ty.items,), 0), t.U64)
        return reshaped(random_uniform(seed, items, type=type, subsequence=subsequence), ty.shape)
    count = ty.items // per_block
    blocks: Expr = assign(n, t.U64) * count + convert(positions((count,), 0), t.U64)
    return reshaped(stack(uniform_block(seed, subsequence, blocks, type), 1), ty.shape)
