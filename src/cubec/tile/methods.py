"""The methods of a tile, which is an `Expr` whose type is one. Importing this defines them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import wraps
from types import MethodType
from typing import Any

from cubec import types as t
from cubec.ir.ops import sum_type
from cubec.lang.session import Missing, Misuse, session
from cubec.lang.translator.numpy_functions import clipped, rounded
from cubec.lang.values.annotations import ValueType, value_type
from cubec.lang.values.exports import checked
from cubec.lang.values.expr import (
    Expr,
    at_least_f32,
    broadcast,
    compute,
    convert,
    describe,
    select,
    truth,
    widened,
)
from cubec.lang.values.promotion import promote_elements
from cubec.lang.values.quotients import cast
from cubec.tile.shapes import (
    axis_in,
    expect_tile,
    pieces,
    positions,
    reshaped,
    shape_of,
    sides,
    subscripted,
    transposed,
    typed,
)

_OF_SCALARS = ("astype", "dtype")


class _OfTiles:
    """An attribute that vectors lack, and that scalars lack too, but for a few in a tiled kernel."""

    def __init__(self, function: Callable[..., Any], is_property: bool) -> None:
        self._function, self._is_property = function, is_property

    def __get__(self, value: Expr, owner: type) -> Any:
        name = self._function.__name__
        if not (shape_of(value) or (name in _OF_SCALARS and value is not None and session().is_tiled)):
            raise Missing(
                f"{describe(value)} has no attribute '{name}'",
                "only a tile has it; to convert a number, call the type, as in f32(x)",
            )
        return self._function(value) if self._is_property else MethodType(self._function, value)


def _define(function: Callable[..., Any], is_property: bool = False) -> Callable[..., Any]:
    function.__name__ = function.__name__[1:]
    setattr(Expr, function.__name__, _OfTiles(function if is_property else checked(function), is_property))
    return function


def _property(function: Callable[[Expr], Any]) -> Callable[..., Any]:
    return _define(function, is_property=True)


def _operator(function: Callable[..., Any]) -> None:
    """Scalars and vectors keep the meaning that they have."""
    name = f"_{function.__name__}__"
    otherwise = getattr(Expr, name)

    @wraps(otherwise)
    def method(value: Expr, *others: Any) -> Any:
        return (function if type(value.value.ty) is t.Tile else otherwise)(value, *others)

    setattr(Expr, name, method)


@_property
def _shape(tile: Expr) -> tuple[int, ...]:
    return shape_of(tile)


@_property
def _ndim(tile: Expr) -> int:
    return len(shape_of(tile))


@_property
def _size(tile: Expr) -> int:
    return math.prod(shape_of(tile))


@_property
def _dtype(tile: Expr) -> ValueType:
    return ValueType(t.element_of(tile.ty))


@_property
def _T(tile: Expr) -> Expr:
    return transposed(tile, range(len(shape_of(tile)))[::-1])


def _spread(given: tuple[Any, ...]) -> tuple[int, ...]:
    return sides(given[0] if len(given) == 1 else given)


@_define
def _transpose(tile: Expr, *axes: Any) -> Expr:
    rank = len(shape_of(tile))
    order = [axis_in(axis, rank) for axis in _spread(axes)] or list(range(rank))[::-1]
    if sorted(order) != list(range(rank)):
        raise Misuse(f"{order} is not a permutation of {rank} axes", "name each axis once")
    return transposed(tile, order)


@_define
def _reshape(tile: Expr, *shape: Any) -> Expr:
    given = _spread(shape)
    if given.count(-1) > 1:
        raise Misuse(f"the shape {given} has more than one side of -1", "give all the sides but one")
    rest = math.prod(shape_of(tile)) // max(-math.prod(given), 1)
    return reshaped(tile, [rest if side == -1 else side for side in given])


@_define
def _ravel(tile: Expr) -> Expr:
    return reshaped(tile, (math.prod(shape_of(tile)),))


@_define
def _squeeze(tile: Expr, axis: Any = None) -> Expr:
    shape = shape_of(tile)
    gone = [at for at, side in enumerate(shape) if side == 1] if axis is None else [axis_in(axis, len(shape))]
    return reshaped(tile, [side for at, side in enumerate(shape) if at not in gone])


@_define
def _swapaxes(tile: Expr, first: Any, second: Any) -> Expr:
    order = list(range(len(shape_of(tile))))
    first, second = axis_in(first, len(order)), axis_in(second, len(order))
    order[first], order[second] = second, first
    return transposed(tile, order)


@_define
def _astype(tile: Expr, type: Any) -> Expr:
    return cast(tile, t.like(tile.ty, typed(t.lane_of(value_type(type)), 1).element))


@_define
def _copy(tile: Expr) -> Expr:
    return tile


@_define
def _clip(tile: Expr, min: Any = None, max: Any = None) -> Any:
    return clipped(tile, min, max)


@_define
def _round(tile: Expr, decimals: Any = 0) -> Any:
    return rounded(tile, decimals)


def _reduced(opcode: str, tile: Expr, axis: Any, keepdims: bool) -> Expr:
    shape = shape_of(tile)
    listed = range(len(shape)) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = {axis_in(each, len(shape)) for each in listed}
    if len(axes) == len(shape):
        tile = compute(opcode, reshaped(tile, (math.prod(shape),)), 0)
    for each in sorted(axes, reverse=True) if len(axes) < len(shape) else ():
        tile = compute(opcode, tile, each)
    return reshaped(tile, [1 if at in axes else side for at, side in enumerate(shape)]) if keepdims else tile


def _wide(tile: Expr) -> Expr:
    """Sums have at least 32 bits."""
    return convert(tile, at_least_f32(widened(tile.ty)))


@_define
def _sum(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _reduced("tile_sum", _wide(tile), axis, keepdims)


@_define
def _prod(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _reduced("tile_prod", _wide(tile), axis, keepdims)


@_define
def _mean(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    total = _reduced("tile_sum", _wide(tile), axis, keepdims)
    return total / (math.prod(shape_of(tile)) // math.prod(shape_of(total)))


@_define
def _var(tile: Expr, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Expr:
    deviations = _wide(tile) - _mean(tile, axis, keepdims=True)
    total = _reduced("tile_sum", deviations * deviations, axis, keepdims)
    return total / (math.prod(shape_of(tile)) // math.prod(shape_of(total)) - ddof)  # type: ignore[no-any-return]


@_define
def _std(tile: Expr, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Expr:
    return compute("sqrt", _var(tile, axis, ddof=ddof, keepdims=keepdims))


def _extreme(opcode: str, tile: Expr, axis: Any, keepdims: bool) -> Expr:
    element = t.element_of(tile.ty)
    is_only_stored = element is t.BOOL or element in t.BYTE_FLOATS or element is t.TF32
    return convert(_reduced(opcode, _wide(tile) if is_only_stored else tile, axis, keepdims), element)


@_define
def _max(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _extreme("tile_maximum", tile, axis, keepdims)


@_define
def _min(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _extreme("tile_minimum", tile, axis, keepdims)


@_define
def _any(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _extreme("tile_maximum", truth(tile), axis, keepdims)  # type: ignore[arg-type]


@_define
def _all(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _extreme("tile_minimum", truth(tile), axis, keepdims)  # type: ignore[arg-type]


def _first_extreme(opcode: str, tile: Expr, axis: Any, keepdims: bool) -> Expr:
    """As in NumPy, a NaN comes before any number."""
    shape, wide = shape_of(tile), _wide(tile)
    if axis is None:
        found = _first_extreme(opcode, reshaped(wide, (math.prod(shape),)), 0, False)
        return reshaped(found, (1,) * len(shape)) if keepdims else found
    axis = axis_in(axis, len(shape))
    is_extreme = (wide == _reduced(opcode, wide, axis, True)) | (wide != wide)
    return _reduced("tile_minimum", select(is_extreme, positions(shape, axis), shape[axis]), axis, keepdims)


@_define
def _argmax(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _first_extreme("tile_maximum", tile, axis, keepdims)


@_define
def _argmin(tile: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    return _first_extreme("tile_minimum", tile, axis, keepdims)


@_define
def _cumsum(tile: Expr, axis: Any = None) -> Expr:
    shape = shape_of(tile)
    if axis is None:
        return compute("tile_cumsum", reshaped(_wide(tile), (math.prod(shape),)), 0)
    return compute("tile_cumsum", _wide(tile), axis_in(axis, len(shape)))


@_operator
def _getitem(tile: Expr, key: Any) -> Expr:
    return subscripted(tile, key)


@_operator
def _len(tile: Expr) -> int:
    return shape_of(tile)[0]


@_operator
def _iter(tile: Expr) -> Iterator[Expr]:
    return iter(pieces(tile, 0))


@_operator
def _matmul(a: Expr, b: Any) -> Expr:
    left, right = shape_of(a), expect_tile(b)
    if max(len(left), len(right)) > 2:
        raise Misuse(
            f"@ takes tiles of one or two axes, not of the shapes {left} and {right}",
            "multiply one pair of matrices at a time, as in a[0] @ b[0]",
        )
    if left[-1] != right[0]:
        raise Misuse(
            f"the shapes {left} and {right} have no matrix product",
            f"they must be (m, k) and (k, n), as in ({left[-1]}, n) for the second",
        )
    elements = {t.element_of(each.ty) for each in (a, b)}
    if elements not in ({t.I8, t.U8}, {t.E4M3, t.E5M2}):
        element = promote_elements(min(elements, key=str), max(elements, key=str))
        a, b = (convert(each, t.U8 if element is t.BOOL else element) for each in (a, b))
    a, b = reshaped(a, (*left[:-1], 1)[:1] + left[-1:]), reshaped(b, (*right, 1)[:2])
    total = typed(sum_type(t.element_of(a.ty)), (shape_of(a)[0], shape_of(b)[1]))
    product = compute("tile_matmul", a, b, broadcast(convert(0, total.element), total.shape))
    return reshaped(product, left[:-1] + right[1:])


@_define
def _dot(a: Expr, b: Any) -> Any:
    return a @ b
