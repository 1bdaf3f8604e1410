"""NumPy's functions of arrays, for when they are given a tile. Importing this defines them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from cubec.lang.session import Misuse
from cubec.lang.translator.numpy_functions import OF_TILES
from cubec.lang.values.expr import Expr
from cubec.tile import making
from cubec.tile.shapes import axis_in, positions, reshaped, shape_of, sliced, transposed

_METHODS = (
    "sum prod mean var std max min any all argmax argmin cumsum "
    "reshape squeeze swapaxes ravel dot astype copy"
)
_FUNCTIONS = "zeros_like ones_like full_like broadcast_to stack unstack concatenate"
_WAYS_AROUND = {
    "sort argsort partition argpartition": "take the largest few in a loop, with t.argmax and tile.where",
    "roll take take_along_axis pad": "read the elements from an array, with tile.gather",
    "einsum tensordot inner": "write a @ b, or multiply the tiles and take t.sum(axis)",
    "diag diagonal trace": "with i = tile.arange(n), write tile.where(i[:, None] == i, t, 0), and sum that",
    "repeat tile": "add an axis with t[:, None], then use tile.broadcast_to and t.reshape",
    "cumprod": "for positive elements, write exp(log(t).cumsum(axis))",
    "hstack vstack append": "write tile.concatenate([a, b], axis)",
}


def _method(name: str) -> Callable[..., Any]:
    def form(tile: Any, *args: Any, **keywords: Any) -> Any:
        if not shape_of(tile):
            raise Misuse(
                f"in a kernel, np.{name} takes a tile first", "make one with tile.full or tile.stack"
            )
        return getattr(tile, name)(*args, **keywords)

    return form


def _expand_dims(tile: Expr, axis: int) -> Expr:
    shape = shape_of(tile)
    axis = axis_in(axis, len(shape) + 1)
    return reshaped(tile, (*shape[:axis], 1, *shape[axis:]))


def _moveaxis(tile: Expr, source: int, destination: int) -> Expr:
    order = list(range(rank := len(shape_of(tile))))
    order.insert(axis_in(destination, rank), order.pop(axis_in(source, rank)))
    return transposed(tile, order)


def _split(tile: Expr, count: int, axis: int = 0) -> list[Expr]:
    axis = axis_in(axis, len(shape_of(tile)))
    side = shape_of(tile)[axis]
    if type(count) is not int or count < 1 or side % count:
        raise Misuse(f"a side of {side} cannot be split into {count} equal parts", "give a power of two")
    return [sliced(tile, axis, slice(at, at + side // count)) for at in range(0, side, side // count)]


def _triangle(keeps: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def form(tile: Expr, k: Any = 0) -> Any:
        shape = shape_of(tile)
        shape = shape * 2 if len(shape) == 1 else shape
        diagonal = positions(shape, len(shape) - 1) - positions(shape, len(shape) - 2)
        return making.where(keeps(diagonal, k), tile, making.zeros_like(tile))

    return form


def _refusal(name: str, remedy: str) -> Callable[..., NoReturn]:
    def form(*args: Any, **keywords: Any) -> NoReturn:
        raise Misuse(f"np.{name} cannot take a tile", remedy)

    return form


_BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: _method(name) for name in _METHODS.split()},
    **{name: getattr(making, name) for name in _FUNCTIONS.split()},
    **{name: _refusal(name, remedy) for names, remedy in _WAYS_AROUND.items() for name in names.split()},
    "tril": _triangle(operator.le),
    "triu": _triangle(operator.ge),
    "amax": _method("max"),
    "amin": _method("min"),
    "matmul": _method("dot"),
    "transpose": lambda tile, axes=(): tile.transpose(axes),
    "outer": lambda a, b: a.reshape(-1, 1) * b.reshape(1, -1),
    "expand_dims": _expand_dims,
    "moveaxis": _moveaxis,
    "split": _split,
}
OF_TILES.update({id(getattr(np, name)): form for name, form in _BY_NAME.items() if hasattr(np, name)})
OF_TILES[id(np.linalg.norm)] = _refusal("linalg.norm", "write sqrt((t * t).sum(axis))")
