"""Subscripts, slices and lengths. What is known at compile time stays a Python int."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from cubec import types as t
from cubec.ir.core import Literal
from cubec.ir.ops import as_written
from cubec.lang.session import Misuse, session
from cubec.lang.values.expr import Expr, compute, convert, emit, subscript, validate

Length = Any
"""An int, or an `Expr` of the type index."""


class FromEnd(int):
    """A subscript that is written as a negative number."""


class Along(NamedTuple):
    """A subscript on one axis."""

    position: Expr
    is_inside: bool = False

    @property
    def exact(self) -> Length:
        """The position by a plain cast, which the analyses can follow. It is valid only in bounds."""
        value = as_written(self.position.value)
        if isinstance(value, Literal) and value.value >= 0:
            return value.value
        return convert(Expr(value), t.INDEX)


class Run(NamedTuple):
    """The positions that a slice takes on one axis."""

    start: Length
    step: Length
    length: Length

    def at(self, position: Length) -> Length:
        if type(self.step) is int and self.step < 0:
            return minus(self.start, times(position, -self.step))
        return plus(self.start, times(position, self.step))


def _operate(opcode: str, a: Length, b: Length) -> Expr:
    return compute(opcode, subscript(a), subscript(b))


def is_static(*lengths: Length) -> bool:
    return all(type(length) is int for length in lengths)


def plus(a: Length, b: Length) -> Length:
    if is_static(a, b):
        return a + b
    return b if is_static(a) and a == 0 else a if is_static(b) and b == 0 else _operate("add", a, b)


def minus(a: Length, b: Length) -> Length:
    """It wraps below 0."""
    return a - b if is_static(a, b) and a >= b else a if is_static(b) and b == 0 else _operate("sub", a, b)


def times(a: Length, b: Length) -> Length:
    if is_static(a, b):
        return a * b
    return b if is_static(a) and a == 1 else a if is_static(b) and b == 1 else _operate("mul", a, b)


def quotient(a: Length, b: Length) -> Length:
    return a // b if is_static(a, b) else a if is_static(b) and b == 1 else _operate("div", a, b)


def least(a: Length, b: Length) -> Length:
    return min(a, b) if is_static(a, b) else _operate("min", a, b)


def excess(a: Length, b: Length) -> Length:
    """`a - b`, or 0 if that is negative."""
    return max(a - b, 0) if is_static(a, b) else a if is_static(b) and b == 0 else _operate("sub_sat", a, b)


def product(lengths: Sequence[Length]) -> Length:
    return reduce(times, lengths, 1)


def is_negative(given: object) -> bool:
    return type(given) is not Expr and isinstance(given, int | np.integer) and int(given) < 0


def as_length(given: Any) -> Length:
    is_known = type(given) is not Expr and isinstance(given, int | np.integer) and given >= 0
    return int(given) if is_known else subscript(given)


def end_of_slice(end: Any, length: Callable[[], Length]) -> Length:
    """A negative one counts from the end. It may lie past the end."""
    if is_negative(end):
        return excess(length(), -int(end))
    position = as_length(end)
    if isinstance(end, Expr) and t.element_of(end.ty).is_signed:
        from_end = subscript(excess(length(), subscript(-convert(end, t.I64))))
        return compute("select", end < 0, from_end, position)
    return position


def run_of(key: slice, length: Length) -> Run:
    if is_static(length) and not any(isinstance(each, Expr) for each in (key.start, key.stop, key.step)):
        taken = range(length)[key]
        return Run(taken.start if taken else 0, taken.step, len(taken))
    step = 1 if key.step is None else key.step
    if isinstance(step, Expr):
        validate(step > 0, "a slice's step that is known only at run time must be positive, not {}", step)
    elif step == 0:
        raise Misuse("the step of a slice cannot be zero", "leave it out")
    if is_negative(step):
        high = length if key.start is None else _after(key.start, length)
        low = 0 if key.stop is None else _after(key.stop, length)
        return Run(minus(high, 1), int(step), _steps(excess(high, low), -int(step)))
    start = 0 if key.start is None else end_of_slice(key.start, lambda: length)
    stop = length if key.stop is None else least(end_of_slice(key.stop, lambda: length), length)
    return Run(start, as_length(step), _steps(excess(stop, start), as_length(step)))


def _after(end: Any, length: Length) -> Length:
    """One past an end of a slice that runs backwards."""
    position = convert(end, t.I64)
    from_start = compute("select", position < 0, position + convert(length, t.I64), position)
    return least(subscript(compute("max", from_start + 1, convert(0, t.I64))), length)


def _steps(distance: Length, step: Length) -> Length:
    if is_static(step) and step == 1:
        return distance
    return plus(quotient(excess(distance, 1), step), least(distance, 1))


def guarded(
    tests: Sequence[tuple[Along, Length, str]], is_padded: bool, access: Callable[[], list[Expr]]
) -> list[Expr]:
    """Runs an access where each subscript is below its length. Elsewhere its results are zeros."""
    conditions = [test for each in tests if (test := is_below(*each, is_padded)) is not None]
    if not conditions:
        return access()
    builder = session().builder
    depth = builder.depth
    with builder.if_(reduce(lambda a, b: compute("and", a, b), conditions).value):
        results = access()
        held = [builder.declare(result.ty, depth=depth) for result in results]
        for var, result in zip(held, results, strict=True):
            emit("store", var, result)
    return [emit("load", var) for var in held]


def is_below(along: Along, length: Length, what: str, is_padded: bool) -> Expr | None:
    """None if that is known already."""
    index = along.position.value
    if along.is_inside or (is_static(length) and isinstance(index, Literal) and index.value < length):
        return None
    if not (is_padded or session().always_validates):
        return compute("check_bounds", along.position, subscript(length), what)
    inside = compute("lt", along.position, subscript(length))
    if not is_padded:
        text = f"a subscript is out of bounds: index {{}}, but {what} has length {{}}"
        validate(inside, text, Expr(as_written(index)), subscript(length))
    return inside
