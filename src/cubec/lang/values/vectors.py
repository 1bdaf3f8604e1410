"""The vectors that are not the IR's: those of three lanes, and constants that are made outside a kernel."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.lang.session import CURRENT, Misuse, without_our_frames
from cubec.lang.values.compounds import Compound, CompoundType, Function, Overriding, numpy_dtype
from cubec.lang.values.expr import (
    Expr,
    apply,
    as_number,
    assign,
    choose,
    common_type,
    convert,
    describe,
    emit,
    floating,
    is_number,
    lane_in,
    select,
    truth,
)
from cubec.lang.values.quotients import cast
from cubec.lang.values.reflection import apparent_text
from cubec.runtime.dtypes import DTYPE_NAMES

LANE_NAMES = "xyzw"
ELEMENT_OF = {
    DTYPE_NAMES[element]: element
    for element in t.ELEMENTS.values()
    if element not in (t.INDEX, t.FLEX32, t.TF32)
}
"""By the name of a NumPy dtype."""


class Vector(Overriding):
    """Its lanes are run-time scalars, or if it was made outside a kernel, NumPy's."""

    def __init__(self, lanes: Sequence[Any], element: t.Element) -> None:
        self._lanes, self._element = tuple(lanes), element

    @property
    def parts(self) -> tuple[Any, ...]:
        if isinstance(self._lanes[0], Expr) or CURRENT.get() is None:
            return self._lanes
        return tuple(convert(each.item(), self._element) for each in self._lanes)

    @property
    def type(self) -> Any:
        """Its type, which can be called to convert to it."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._lanes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.parts)

    def __getitem__(self, lane: Any) -> Any:
        position = lane_in(self, lane)
        if not isinstance(position, Expr):
            return self.parts[position]
        found = convert(0, self._element)
        for number, part in enumerate(self.parts):
            found = select(position == number, part, found)
        return found

    def with_lane(self, lane: Any, new: object) -> Any:
        """A copy in which one lane is replaced."""
        position = lane_in(self, lane)
        item = assign(new, self._element) if CURRENT.get() else type(self._lanes[0])(new)
        return vector_of([select(position == number, item, part) for number, part in enumerate(self.parts)])

    def _apply(self, name: str, function: Function, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if name in ("print", "str", "repr") or (name in ("sum", "prod") and args[0] is not self):
            return function(*args, **keywords)
        if name in ("sum", "prod", "any", "all") or (name in ("min", "max") and len(args) == 1):
            return function(list(self), *args[1:], **keywords)
        if name == "len":
            return len(self)
        if name == "dist":
            return function(*map(tuple, args))
        if len(self) != 3 and CURRENT.get():
            return function(*(as_number(each) if is_number(each) else each for each in args), **keywords)
        if name in _REDUCTIONS:
            return _REDUCTIONS[name](*args)
        return lane_by_lane(name, lambda *lanes: function(*lanes, **keywords), *args)

    def _truth(self) -> Any:
        return vector_of([truth(part) for part in self])

    def __neg__(self) -> Any:
        return vector_of([-part for part in self])

    def __pos__(self) -> Any:
        return vector_of([+part for part in self])

    def __abs__(self) -> Any:
        return vector_of([abs(part) for part in self])

    def __invert__(self) -> Any:
        return vector_of([~part for part in self])

    def __matmul__(self, other: Any) -> Any:
        return self._apply("dot", partial(apply, "dot"), [self, other], {})

    __rmatmul__ = __matmul__
    __divmod__, __rdivmod__ = Expr.__divmod__, Expr.__rdivmod__
    __hash__ = None  # type: ignore[assignment]

    def __bool__(self) -> NoReturn:
        raise Misuse("a condition is one value, not a vector", "use select(c, a, b), any(c) or all(c)")

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(self._lanes, dtype)

    def __repr__(self) -> str:
        if isinstance(self._lanes[0], Expr):
            return apparent_text(self, depth=2)
        return f"Vec[{self._element}, {len(self)}]({', '.join(map(str, self._lanes))})"


class Vec3(Vector, Compound):
    """A vector of three lanes, which the IR sees as three scalars."""

    @property
    def type(self) -> CompoundType:
        return CompoundType(Vec3, self._element, 3)

    @classmethod
    def _of(cls, parts: Sequence[Any]) -> Any:
        return vector_of(parts)

    @classmethod
    def _parts_of(cls, number: Any, count: int) -> Sequence[Any]:
        return _lanes_of(number, count)

    @classmethod
    def _made(cls, element: t.Element, values: Sequence[Any]) -> Any:
        return made_vector(element, 3, values)

    def _as_value(self) -> NoReturn:
        raise Misuse(f"expected one number, not {describe(self)}", "take one lane, as in v.x, or reduce it")

    __float__ = __int__ = __index__ = _as_value


class VectorConstant(Vector):
    """It has as many lanes as one of the IR's vectors, and becomes one where a kernel uses it."""

    def _as_value(self) -> Any:
        return emit("vec", *self.parts)


def vector_of(lanes: Sequence[Any]) -> Any:
    """Of the lanes' common type."""
    if CURRENT.get() is None:
        numbers = np.array(lanes)
        return (Vec3 if len(lanes) == 3 else VectorConstant)(list(numbers), ELEMENT_OF[numbers.dtype.name])
    ty = common_type(*lanes)
    parts = [convert(each, ty) for each in lanes]
    return Vec3(parts, t.element_of(ty)) if len(parts) == 3 else emit("vec", *parts)


def is_vector(given: object) -> bool:
    return isinstance(given, Vector) or (isinstance(given, Expr) and isinstance(given.ty, t.Vector))


def made_vector(element: t.Element, count: int, values: Sequence[Any]) -> Any:
    """From nothing, from one number for all lanes, or from numbers and vectors that give a lane each."""
    only = values[0] if len(values) == 1 else None
    if isinstance(only, tuple | list | range) or getattr(only, "ndim", None):
        values = tuple(values[0])
    lanes = [lane for value in values for lane in (value if is_vector(value) else [value])]
    lanes = lanes if lanes[1:] else (lanes or [0]) * count
    if len(lanes) != count:
        raise Misuse(
            f"Vec[{element}, {count}] cannot be made of {len(lanes)} values", "give one, or one for each lane"
        )
    if CURRENT.get():
        return vector_of([cast(lane, element) for lane in lanes])
    numbers = np.array(lanes, numpy_dtype(element))
    return (Vec3 if count == 3 else VectorConstant)(list(numbers), element)


def _lanes_of(given: Any, count: int) -> Sequence[Any]:
    if not is_vector(given):
        return [given if CURRENT.get() is None else as_number(given)] * count
    if len(given) != count:
        fewer, more = sorted([len(given), count])
        raise Misuse(f"vectors of {fewer} and {more} lanes do not mix", "give them one width")
    return list(given)


def lane_by_lane(name: str, function: Function, *args: Any) -> Any:
    vector = next(each for each in args if isinstance(each, Vector))
    if not all(is_number(each) or is_vector(each) for each in args):
        other = next(each for each in args if not (is_number(each) or is_vector(each)))
        raise Misuse(
            f"{name} cannot take {describe(vector)} with {describe(other)}", "take one lane, as in v.x"
        )
    if len(vector) != 3 and CURRENT.get():
        return function(*map(as_number, args))
    results = list(map(function, *(_lanes_of(each, len(vector)) for each in args)))
    if isinstance(results[0], tuple):
        return tuple(map(vector_of, zip(*results, strict=True)))
    if type(results[0]) is np.float64 and all(getattr(each, "_element", None) is not t.F64 for each in args):
        return made_vector(t.F32, len(vector), results)  # As in a kernel, where NumPy's floats have no type.
    return vector_of(results)


def _sum(v: Any) -> Any:
    """Neighbours are added first, as in the IR."""
    lanes = list(v)
    while lanes[1:]:
        lanes = [reduce(operator.add, lanes[at : at + 2]) for at in range(0, len(lanes), 2)]
    return lanes[0]


def _floating(v: Any) -> Any:
    return vector_of([convert(lane, floating(lane.ty)) for lane in v]) if CURRENT.get() else v * 1.0


def _magnitude(v: Any) -> Any:
    v = _floating(v)
    return apply("sqrt", _sum(v * v)) if CURRENT.get() else np.sqrt(_sum(v * v))


def _extreme(opcode: str) -> Function:
    def of_two(a: Any, b: Any) -> Any:
        return choose(opcode, a, b) if CURRENT.get() else getattr(np, f"f{opcode}")(a, b)

    return lambda v: reduce(of_two, v)


_REDUCTIONS: dict[str, Function] = {
    "reduce_add": _sum,
    "reduce_min": _extreme("min"),
    "reduce_max": _extreme("max"),
    "dot": lambda a, b: _sum(lane_by_lane("dot", operator.mul, a, b)),
    "magnitude": _magnitude,
    "normalize": lambda v: _floating(v) / _magnitude(v),
}


@without_our_frames
def cross(a: Any, b: Any) -> Any:
    """The cross product of two vectors of three lanes."""
    for each in (a, b):
        if not isinstance(each, Vec3):
            raise Misuse(
                f"cross takes vectors of three lanes, not {describe(each)}",
                "make one, as in Vec[f32, 3](x, y, z)",
            )
    return vector_of([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])
