"""Functions that make a tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from cubec import lang
from cubec import types as t
from cubec.lang.blocks.random import random_uniform, uniform_block
from cubec.lang.session import Missing, Misuse
from cubec.lang.values.annotations import ValueType, value_type
from cubec.lang.values.exports import checked
from cubec.lang.values.expr import Expr, assign, broadcast, common_type, convert, select
from cubec.tile.shapes import axis_in, expect_tile, pieces, positions, reshaped, shape_of, sides, typed

_F32 = ValueType(t.F32)
_ELSEWHERE = {
    **dict.fromkeys(("dot", "matmul"), "write a @ b"),
    **dict.fromkeys(("trans", "permute"), "write t.T or t.transpose(1, 0)"),
    "program_id": "write cube_pos_x(), from cubec.lang",
    "num_programs": "write cube_count_x(), from cubec.lang",
    "constexpr": "write Comptime[int], from cubec.lang",
    "cdiv": "write math.ceil(a / b)",
    "split": "write tile.unstack(t, axis=-1)",
    "join": "write tile.stack([a, b], axis=-1)",
    **{f"float{bits}": f"write f{bits}, from cubec.lang" for bits in (16, 32, 64)},
    **{f"int{bits}": f"write i{bits}, from cubec.lang" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"write u{bits}, from cubec.lang" for bits in (8, 16, 32, 64)},
    "bfloat16": "write bf16, from cubec.lang",
    "rand": "write tile.random(seed, n, shape)",
}


def missing(name: str) -> NoReturn:
    """Says where to find what other tile languages have as a function."""
    if name in _ELSEWHERE:
        remedy = _ELSEWHERE[name]
    elif name in vars(Expr) and name[0] != "_":
        remedy = f"it is part of a tile: write t.{name}"
    elif name.startswith("atomic_") and name in dir(lang):
        remedy = f"a tile can only be added; reduce it to a scalar for the {name} of cubec.lang"
    elif name in dir(lang):
        remedy = f"import it: from cubec.lang import {name}"
    else:
        raise AttributeError(f"module 'cubec.tile' has no attribute '{name}'")
    raise Missing(f"cubec.tile has no {name}", remedy)


@checked
def full(shape: Any, value: Any, dtype: Any = None) -> Any:
    """A tile in which every element is the value. With no type, it has the value's."""
    return assign(value, typed(t.lane_of(common_type(value)) if dtype is None else value_type(dtype), shape))


@checked
def zeros(shape: Any, dtype: Any = float) -> Any:
    """A tile of zeros."""
    return convert(False, typed(value_type(dtype), shape))


@checked
def ones(shape: Any, dtype: Any = float) -> Any:
    """A tile of ones."""
    return convert(True, typed(value_type(dtype), shape))


@checked
def full_like(tile: Any, value: Any, dtype: Any = None) -> Any:
    """`full`, with the tile's shape, and its type unless another is given."""
    return full(expect_tile(tile), value, tile.dtype if dtype is None else dtype)


@checked
def zeros_like(tile: Any, dtype: Any = None) -> Any:
    """`full_like`, of zeros."""
    return full_like(tile, False, dtype)


@checked
def ones_like(tile: Any, dtype: Any = None) -> Any:
    """`full_like`, of ones."""
    return full_like(tile, True, dtype)


@checked
def broadcast_to(value: Any, shape: Any) -> Any:
    """A scalar or a tile, repeated to that shape."""
    return full(shape, value)


@checked
def arange(start: int, stop: int | None = None, step: int = 1) -> Any:
    """The `i32` numbers of `range`, which must be known at compile time."""
    ends = sides([0, start, step] if stop is None else [start, stop, step])
    if not ends[2] or not (numbers := range(*ends)):
        raise Misuse(f"range{ends} has no numbers", "write tile.arange(n), or tile.arange(start, stop)")
    along = positions(typed(t.I32, len(numbers)).shape, 0)
    along = along if numbers.step == 1 else along * numbers.step
    return along + numbers.start if numbers.start else along


@checked
def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and elsewhere `b`."""
    return select(condition, a, b)


def _expect_count(tiles: Sequence[Any]) -> None:
    if not len(tiles) or len(tiles) & len(tiles) - 1:
        raise Misuse(f"{len(tiles)} tiles cannot be joined", "make their number a power of two, with zeros")


@checked
def stack(tiles: Sequence[Any], axis: int = 0) -> Any:
    """Joins 2, 4, 8 or more tiles of one shape along a new axis."""
    _expect_count(tiles)
    ty = common_type(*tiles)
    shape = ty.shape if isinstance(ty, t.Tile) else ()
    axis = axis_in(axis, len(shape) + 1)
    whole = typed(t.lane_of(ty), (*shape[:axis], len(tiles), *shape[axis:])).shape
    first, *others = (reshaped(convert(each, ty), (*shape[:axis], 1, *shape[axis:])) for each in tiles)
    for number, other in enumerate(others, 1):
        first = select(positions(whole, axis) == number, other, first)
    return broadcast(first, whole)


@checked
def unstack(tile: Any, axis: int = 0) -> tuple[Any, ...]:
    """The inverse of `stack`."""
    return tuple(pieces(tile, axis_in(axis, len(expect_tile(tile)))))


@checked
def concatenate(tiles: Sequence[Any], axis: int = 0) -> Any:
    """Joins 2, 4, 8 or more tiles of one shape along an axis."""
    _expect_count(tiles)
    shape = shape_of(tiles[0])
    if any(shape_of(each) != shape for each in tiles) or not shape:
        shapes = ", ".join(str(shape_of(each)) for each in tiles)
        raise Misuse(f"tiles of the shapes {shapes} cannot be joined", "give them all one shape")
    axis = axis_in(axis, len(shape))
    return reshaped(stack(tiles, axis), (*shape[:axis], len(tiles) * shape[axis], *shape[axis + 1 :]))


@checked
def random(seed: Any, n: Any, shape: Any, *, dtype: Any = _F32, subsequence: Any = 0) -> Any:
    """Tile n of the seed's sequence of floats from [0, 1), when that is cut into tiles of this shape.

    So it holds the items of `random_uniform` from n times its size on.
    """
    ty = typed(value_type(dtype), shape)
    per_block = 2 if ty.element.bits == 64 else 4
    if ty.items < per_block:
        items = assign(n, t.U64) * ty.items + convert(positions((ty.items,), 0), t.U64)
        return reshaped(random_uniform(seed, items, type=dtype, subsequence=subsequence), ty.shape)
    count = ty.items // per_block
    blocks: Expr = assign(n, t.U64) * count + convert(positions((count,), 0), t.U64)
    return reshaped(stack(uniform_block(seed, subsequence, blocks, dtype), 1), ty.shape)
