"""Loads and stores of tiles. The IR's take a whole parameter, so a view becomes subscripts of that."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.translator.tables import as_table
from cubec.lang.values.exports import checked
from cubec.lang.values.expr import Expr, assign, common_type, convert, describe, emit, select, subscript
from cubec.lang.values.memory import Memory, PlainMemory
from cubec.lang.values.memory.views import MemoryView, ReshapedMemory
from cubec.lang.values.promotion import common_shape
from cubec.lang.values.quotients import cast
from cubec.tile.shapes import Shape, expect_tiled, positions, reshaped, shape_of, transposed, typed


class _Box(NamedTuple):
    """A tile's place in a whole parameter."""

    place: Any
    shape: Shape
    """With a side of 1 for each axis that a view has fixed."""
    order: list[int]
    """For each axis of the tile, which of the box's longer axes it is."""


def _integer(given: Any) -> Expr:
    value = convert(given, common_type(given))
    if not t.is_integer(t.lane_of(value.ty)):
        raise Misuse(
            f"a coordinate is an integer, not {value.ty}", "convert it with i32(x), or divide with //"
        )
    return value


def _coordinates(array: Any, given: Any) -> list[Expr]:
    expect_tiled()
    if not isinstance(array, Memory):
        raise Misuse(f"expected an array, not {describe(array)}", "pass a Buffer or a Tensor parameter")
    listed = given if isinstance(given, tuple | list) else [given]
    if len(listed) != array.rank:
        raise Misuse(f"{array} takes {array.rank} coordinates, not {len(listed)}", "give one for each axis")
    return list(map(_integer, listed))


def _element(array: Memory) -> t.Element:
    item = array.item_type.element if isinstance(array.item_type, t.Atomic) else array.item_type
    if not isinstance(item, t.Element):
        raise Misuse(f"a tile cannot be made of {item}", "use an array of scalars, or one field of a struct")
    return item


def _is_parameter(array: Memory) -> bool:
    return isinstance(array, PlainMemory) and isinstance(array.ty, t.Buffer | t.Tensor)


def _box(array: Any, corner: list[Expr], shape: Shape) -> _Box | None:
    """None if the view slices an axis, whose ends the IR would not know."""
    if any(map(shape_of, corner)):
        raise Misuse("a corner's coordinate is one integer, not a tile", "use tile.gather or tile.scatter")
    if len(shape) > array.rank:
        raise Misuse(f"{array} has no tile of the shape {shape}", "give at most one side for each axis")
    view = array._whole() if _is_parameter(array) else array
    is_plain = isinstance(view, MemoryView) and not view.tests and not any(run for _, run in view.axes)
    if not (is_plain and _is_parameter(view.parent)):
        return None
    at = {axis: along.position for axis, along in view.fixed.items()}
    at |= {parent: coordinate for (parent, _), coordinate in zip(view.axes, corner, strict=True)}
    covered = [parent for parent, _ in view.axes[len(corner) - len(shape) :]]
    whole = tuple(shape[covered.index(x)] if x in covered else 1 for x in range(min(covered), len(at)))
    place = view.parent.value[tuple(at[axis].value for axis in range(len(at)))]
    return _Box(place, whole, [sorted(covered).index(axis) for axis in covered])


def _each_position(corner: list[Expr], shape: Shape) -> list[Expr]:
    first = len(corner) - len(shape)
    return [
        convert(x, t.I64) + positions(shape, at - first) if at >= first else x for at, x in enumerate(corner)
    ]


def _indexed(array: Any, at: Sequence[Expr], shape: Shape) -> Any:
    """The place of a gather. Where a view is out of bounds, so is its parameter."""
    inside: Any = True
    while not (isinstance(array, PlainMemory) and array._parent is None):
        wide = [convert(each, t.I64) for each in at]
        for axis, each in enumerate(wide):
            inside &= (each >= 0) & (each < convert(array._length(axis), t.I64))
        if isinstance(array, MemoryView):
            found = {axis: along.position for axis, along in array.fixed.items()}
            for each, (parent, run) in zip(wide, array.axes, strict=True):
                found[parent] = each * run.step + run.start if run else each
            for along, length in array.tests:
                inside &= along.position < subscript(length)
            at, array = [found[axis] for axis in range(len(found))], array.parent
        elif isinstance(array, ReshapedMemory):
            at, array = [reduce(add, map(mul, wide, array.strides))], array.flat
        elif isinstance(array, PlainMemory) and array._start is not None:
            at, array = [wide[0] + array._start], array._parent
        else:
            raise Misuse(f"a tile cannot come from {array}", "use a parameter, or a slice of one")
    if not (_is_parameter(array) or array.ty.space is t.Space.CONSTANT):
        raise Misuse(f"a tile cannot come from {array}", "use a parameter, or make the tile with tile.stack")
    at = at if inside is True else [select(inside, convert(at[0], t.I64), -1), *at[1:]]
    tiles = [convert(x, t.Tile(t.element_of(x.ty), shape)) if shape_of(x) else x for x in at]
    return array.value[tuple(each.value for each in tiles)]


@checked
def load(array: Any, corner: Any, shape: Any, fill: Any = 0) -> Any:
    """The tile that starts at `corner` and lies along the array's last axes. Past an edge it is `fill`."""
    at = _coordinates(array, corner)
    ty = typed(_element(array), shape)
    if shape_of(fill):
        raise Misuse("fill is one number, not a tile", "use tile.where after the load")
    if (box := _box(array, at, ty.shape)) is None:
        place = _indexed(array, _each_position(at, ty.shape), ty.shape)
        return emit("tile_gather", place, assign(fill, ty.element), type=ty)
    loaded = emit("tile_load", box.place, assign(fill, ty.element), type=typed(ty.element, box.shape))
    in_memory = [ty.shape[box.order.index(axis)] for axis in range(len(box.order))]
    return transposed(reshaped(loaded, in_memory), box.order)


def _stored(array: Memory, value: Any) -> Expr:
    array._check_mutable()
    ty = t.like(given := common_type(value), _element(array))
    return cast(value, ty) if t.element_of(given).is_float else assign(value, ty)


def _write(opcodes: tuple[str, str], array: Any, corner: Any, value: Any) -> None:
    at = _coordinates(array, corner)
    tile = _stored(array, value)
    tile = reshaped(tile, shape := shape_of(tile) or (1,))
    if (box := _box(array, at, shape)) is None:
        emit(opcodes[1], _indexed(array, _each_position(at, shape), shape), tile)
    else:
        in_memory = transposed(tile, [box.order.index(axis) for axis in range(len(shape))])
        emit(opcodes[0], box.place, reshaped(in_memory, box.shape))


@checked
def store(array: Any, corner: Any, value: Any) -> None:
    """The inverse of `load`. It converts to the array's type, and drops what lies past an edge."""
    _write(("tile_store", "tile_scatter"), array, corner, value)


@checked
def atomic_add(array: Any, corner: Any, value: Any) -> None:
    """A `store` that adds each element atomically."""
    _write(("tile_atomic_add", "tile_scatter_add"), array, corner, value)


@checked
def gather(array: Any, indices: Any, fill: Any = 0) -> Any:
    """One item for each element of the indices, which broadcast together. Out of bounds it is `fill`."""
    array = as_table(array)
    at = _coordinates(array, indices)
    ty = typed(_element(array), common_shape(each.ty for each in at) or (1,))
    return emit("tile_gather", _indexed(array, at, ty.shape), assign(fill, ty.element), type=ty)


def _scatter(opcode: str, array: Any, indices: Any, value: Any) -> None:
    at = _coordinates(array, indices)
    tile = _stored(array, value)
    ty = typed(_element(array), common_shape(each.ty for each in (*at, tile)) or (1,))
    emit(opcode, _indexed(array, at, ty.shape), convert(tile, ty))


@checked
def scatter(array: Any, indices: Any, value: Any) -> None:
    """The inverse of `gather`. If several elements go to one item, any one of them stays."""
    _scatter("tile_scatter", array, indices, value)


@checked
def scatter_add(array: Any, indices: Any, value: Any) -> None:
    """A `scatter` that adds each element atomically."""
    _scatter("tile_scatter_add", array, indices, value)
