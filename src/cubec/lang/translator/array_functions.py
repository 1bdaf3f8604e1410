"""NumPy's reductions of a whole array or view. Each is a func, with a loop that one unit runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.translator.iteration import Items, positions
from cubec.lang.translator.ordering import as_func
from cubec.lang.values.annotations import ValueType, value_type
from cubec.lang.values.expr import Expr, at_least_f32, convert, floating, is_tile, subscript, validate
from cubec.lang.values.intrinsics import OPS
from cubec.lang.values.memory import ComputedMemory, Memory


def flat(array: Memory) -> Any:
    """Its items, with the last axis fastest."""
    if array.rank == 1:
        return array
    places = positions(array.shape)
    return Items(places.count, lambda k: array[places.at(k)])


def _start(number: int, array: Memory, is_float: bool = False) -> Any:
    """Of a total. As in NumPy, integers add up in 64 bits."""
    item = array.item
    if not isinstance(item, ValueType):
        return item(number)
    ty = item._ty
    if is_float or item.is_float:
        return convert(number, at_least_f32(floating(ty)))
    return convert(number, t.like(ty, t.U64 if t.lane_of(ty) is t.U64 else t.I64))


def _first(array: Memory, name: str) -> Any:
    size = array.size
    validate(subscript(size) > 0, f"{name} of an empty array")
    first = array.padded[(0,) * array.rank]
    if not isinstance(first, Expr) or len(first) > 1:
        raise Misuse(f"{name} takes an array of real numbers", 'take a field, as in x["name"], or loop')
    return first


def _sum(a: Any) -> Any:
    return sum(flat(a), _start(0, a))


def _prod(a: Any) -> Any:
    product = _start(1, a)
    for item in flat(a):
        product *= item
    return product


def _mean(a: Any) -> Any:
    return sum(flat(a), _start(0, a, is_float=True)) / a.size


def _var(a: Any) -> Any:
    mean = a.mean()
    return sum(abs(item - mean) ** 2 for item in flat(a)) / a.size


def _std(a: Any) -> Any:
    return OPS["sqrt"](a.var())


def _count_nonzero(a: Any) -> Any:
    return sum(item != 0 for item in flat(a))


def _astype(array: Memory, dtype: Any) -> Memory:
    return ComputedMemory(ValueType(value_type(dtype)), array)


def _any(a: Any) -> Any:
    return any(flat(a))


def _all(a: Any) -> Any:
    return all(flat(a))


def _search(a: Any, name: Any) -> Any:
    """As in NumPy, the first NaN wins."""
    best, where = _first(a, name), 0
    for position, item in enumerate(flat(a)):
        if best == best and not (item >= best if "min" in name else item <= best):
            best, where = item, position
    return where if "arg" in name else best


def _dot(a: Any, b: Any) -> Any:
    return sum(x * y for x, y in zip(a, b, strict=True))


def _norm(a: Any) -> Any:
    return OPS["sqrt"](sum(abs(item * 1.0) ** 2 for item in flat(a)))


def _holds(a: Any, wanted: Any) -> Any:
    return any(item == wanted for item in flat(a))


def holds(array: Memory, item: object) -> Any:
    return as_func(_holds)(array, item)


def dot(a: Any, b: Any) -> Any:
    if is_tile(a) or is_tile(b):
        raise Misuse("a tile has no product with an array", "load a tile of the array with tile.load")
    if any(getattr(each, "ndim", 1) != 1 for each in (a, b)):
        raise Misuse("in a kernel, a dot product takes arrays of one axis", "loop over rows, as in a[i] @ b")
    return as_func(_dot)(a, b)


def _whole(name: str, array: Memory, /, *args: object, **keywords: object) -> Any:
    if args or keywords:
        raise Misuse(
            f"in a kernel, {name} reduces a whole array and takes no options",
            "reduce a view, such as t[i] or t[:, j]",
        )
    function = _TOTALS.get(name)
    return as_func(function)(array) if function else as_func(_search)(array, name)


_TOTALS = {"sum": _sum, "prod": _prod, "mean": _mean, "any": _any, "all": _all, "norm": _norm}
_TOTALS |= {"var": _var, "std": _std, "count_nonzero": _count_nonzero}
METHODS: dict[str, Callable[..., Any]] = {
    name: partial(_whole, name)
    for name in ["sum", "prod", "mean", "var", "std", "any", "all", "min", "max", "argmin", "argmax"]
} | {"dot": dot}
OF_ARRAYS: dict[int, Callable[..., Any]] = {
    id(getattr(np, name)): method for name, method in METHODS.items()
} | {
    id(np.amin): METHODS["min"],
    id(np.amax): METHODS["max"],
    id(np.linalg.norm): partial(_whole, "norm"),
    id(np.count_nonzero): partial(_whole, "count_nonzero"),
}
"""By the id of NumPy's function."""
METHODS["astype"] = _astype
