"""The shapes of tiles, and the ops that only rearrange their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, SupportsIndex

from cubec import types as t
from cubec.ir.core import Literal, TypingError
from cubec.ir.ops import tile_type
from cubec.lang.session import Misuse, session
from cubec.lang.values.expr import Expr, broadcast, compute, convert, describe, select, validate
from cubec.lang.values.promotion import width

Shape = tuple[int, ...]
_MOST_PIECES = 16


def expect_tiled() -> None:
    if not session().is_tiled:
        raise Misuse("a kernel of units cannot use tiles", "mark it @tile.kernel in place of @cubec.kernel")


def sides(given: Any) -> Shape:
    listed = given if isinstance(given, tuple | list) else [given]
    for side in listed:
        if isinstance(side, Expr) or not isinstance(side, SupportsIndex):
            raise Misuse(
                f"a side of a tile must be an integer that is known at compile time, not {describe(side)}",
                "make it a Comptime[int] parameter",
            )
    return tuple(int(side) for side in listed)


def typed(element: t.Type, shape: Any) -> t.Tile:
    expect_tiled()
    if not isinstance(element, t.Element):
        raise Misuse(f"a tile cannot be made of {element}", "use a scalar type, such as f32")
    try:
        return tile_type(element, sides(shape))
    except TypingError as error:
        raise Misuse(error.message, error.remedy) from None


def shape_of(value: object) -> Shape:
    """A scalar has no axes."""
    return value.ty.shape if isinstance(value, Expr) and isinstance(value.ty, t.Tile) else ()


def expect_tile(value: object) -> Shape:
    if not shape_of(value):
        raise Misuse(f"expected a tile, not {describe(value)}", "make one with tile.load or tile.full")
    return shape_of(value)


def axis_in(axis: Any, rank: int) -> int:
    if isinstance(axis, Expr) or not isinstance(axis, SupportsIndex):
        raise Misuse(
            f"an axis must be an integer that is known at compile time, not {describe(axis)}",
            "write a number, or make it a Comptime[int] parameter",
        )
    axis = int(axis)
    if not -rank <= axis < rank:
        raise Misuse(f"this tile has no axis {axis}", f"its axes are 0 to {rank - 1}")
    return int(axis) % rank


def reshaped(value: Expr, shape: Sequence[int]) -> Expr:
    """With no axes, it is a scalar."""
    old = shape_of(value)
    if old == tuple(shape):
        return value
    if not shape:
        return taken(reshaped(value, (1,)), 0, 0)
    ty = typed(t.element_of(value.ty), shape)
    if math.prod(old) != ty.items:
        raise Misuse(f"the shape {old} cannot become {ty.shape}", f"keep its {math.prod(old)} elements")
    if isinstance(value.value, Literal):
        return Expr(Literal(ty, value.value.value))
    return compute("tile_reshape", value, type=ty) if old else broadcast(value, ty.shape)


def transposed(value: Expr, order: Sequence[int]) -> Expr:
    return value if list(order) == sorted(order) else compute("tile_transpose", value, *order)


def positions(shape: Shape, axis: int) -> Expr:
    """Each element's own on an axis. The other sides are 1."""
    along = compute("tile_arange", type=typed(t.I32, shape[axis]))
    return reshaped(along, [side if at == axis else 1 for at, side in enumerate(shape)])


def _as_bits(value: Expr) -> Expr:
    element = t.element_of(value.ty)
    if element is t.BOOL:
        return convert(value, t.U32)
    return compute("bitcast", value, type=t.like(value.ty, t.UNSIGNED[width(element)]))


def taken(value: Expr, axis: int, position: Any) -> Expr:
    """Without that axis. It is a reduction, which costs nothing if each unit holds the whole axis."""
    shape, element = shape_of(value), t.element_of(value.ty)
    if isinstance(position, Expr):
        validate((position >= 0) & (position < shape[axis]), "this tile has no element {}", position)
    elif not -shape[axis] <= position < shape[axis]:
        raise Misuse(f"a side of {shape[axis]} has no element {position}", f"it has 0 to {shape[axis] - 1}")
    wanted = position if isinstance(position, Expr) else int(position) % shape[axis]
    bits = _as_bits(value)
    found = compute(
        "tile_maximum", select(positions(shape, axis) == wanted, bits, convert(0, t.lane_of(bits.ty))), axis
    )
    return (
        convert(found, t.BOOL)
        if element is t.BOOL
        else compute("bitcast", found, type=t.like(found.ty, element))
    )


def pieces(value: Expr, axis: int) -> list[Expr]:
    if (count := shape_of(value)[axis]) > _MOST_PIECES:
        raise Misuse(
            f"this would take a tile apart into {count} pieces", "use a method, such as t.sum() or t.max()"
        )
    return [taken(value, axis, at) for at in range(count)]


def sliced(value: Expr, axis: int, key: slice) -> Expr:
    shape = shape_of(value)
    if any(isinstance(each, Expr) for each in (key.start, key.stop, key.step)):
        raise Misuse(
            "the ends of a tile's slice must be known at compile time",
            "load that part with tile.load, or mask the rest with tile.where",
        )
    run = range(shape[axis])[key]
    count, step = len(run), run.step if len(run) > 1 else 1
    if count == shape[axis] and step == 1:
        return value
    if step < 0:
        raise Misuse("a tile cannot be reversed", "gather from the array, with the indices reversed")
    span = count * step
    if not count or span & span - 1 or run.start % span >= step:
        raise Misuse(
            f"a side of {shape[axis]} has no slice {run.start}:{run.stop}:{run.step}",
            "its length and step must be powers of two, and it must start at a multiple of its length",
        )
    parts = reshaped(value, (*shape[:axis], shape[axis] // span, count, step, *shape[axis + 1 :]))
    for at, position in ((axis + 2, run.start % span), (axis, run.start // span)):
        own = shape_of(parts)
        parts = taken(parts, at, position) if own[at] > 1 else reshaped(parts, own[:at] + own[at + 1 :])
    return parts


def subscripted(value: Expr, key: Any) -> Expr:
    parts, rank = list(key) if isinstance(key, tuple) else [key], len(shape_of(value))
    named = sum(part is not None and part is not ... for part in parts)
    if named > rank:
        raise Misuse(f"{value.ty} takes {rank} subscripts, not {named}", "give one for each axis")
    axis = 0
    for part in parts:
        shape = shape_of(value)
        if part is ...:
            axis += rank - named
        elif part is None:
            value, axis = reshaped(value, (*shape[:axis], 1, *shape[axis:])), axis + 1
        elif isinstance(part, slice):
            value, axis = sliced(value, axis, part), axis + 1
        elif shape_of(part):
            raise Misuse("a tile cannot be the subscript of a tile", "gather from an array with tile.gather")
        elif not (t.is_integer(part.ty) if isinstance(part, Expr) else isinstance(part, SupportsIndex)):
            raise Misuse(
                f"{describe(part)} cannot be the subscript of a tile", "use an integer, a slice or None"
            )
        else:
            value = taken(value, axis, part)
    return value
