"""NumPy's functions of arrays, for when they are given a tile. Importing this defines them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cubec.lang.session import Misuse
from cubec.lang.translator.numpy_functions import OF_TILES
from cubec.lang.values.expr import Expr
from cubec.tile import making
from cubec.tile.shapes import axis_in, reshaped, shape_of, sliced, transposed

_METHODS = "sum prod mean max min any all argmax argmin cumsum reshape squeeze swapaxes ravel dot astype"
_FUNCTIONS = "zeros_like ones_like full_like broadcast_to stack unstack concatenate"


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


_BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: _method(name) for name in _METHODS.split()},
    **{name: getattr(making, name) for name in _FUNCTIONS.split()},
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
