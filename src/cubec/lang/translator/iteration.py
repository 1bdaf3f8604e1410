"""What a run-time loop goes through: ranges, arrays, and `enumerate`, `zip` and `reversed` of those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.lang.limits import bounded
from cubec.lang.session import Misuse, NeedsTranslation
from cubec.lang.translator.tables import look_up
from cubec.lang.values.expr import Expr, choose, common_type, compute, convert, counted, select, validate
from cubec.lang.values.memory import Memory
from cubec.lang.values.promotion import width


def _only_in_a_loop() -> NoReturn:
    raise NeedsTranslation(
        "the length of this is known only when the kernel runs, so it cannot become a Python sequence",
        "loop over it, or pass it to sum, min, max, any or all; or make its bounds Comptime parameters",
    )


@dataclass(frozen=True, eq=False)
class RunTimeRange:
    bounds: tuple[Any, ...]

    def __iter__(self) -> NoReturn:
        _only_in_a_loop()

    __len__ = __reversed__ = __iter__


@dataclass(frozen=True, eq=False)
class Items:
    """A sequence whose items can be computed from a run-time position."""

    count: Any
    at: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(self.count)) if type(self.count) is int else _only_in_a_loop()


def has_run_time_length(items: object) -> bool:
    if isinstance(items, Memory):
        return type(items._length(0)) is not int
    return type(items) is RunTimeRange or (type(items) is Items and type(items.count) is not int)


def loop_over(items: Any) -> tuple[list[Any], Callable[[Expr], Any]]:
    """The operands of the IR's `for`, and what gives the item for its counter."""
    if isinstance(items, range | RunTimeRange):
        return [
            each.value if type(each) is Expr else each for each in _bounds(items)
        ], lambda counter: counter
    sequence = _sequence(items)
    return [_bounds(RunTimeRange((sequence.count,)))[0].value], sequence.at


def _bounds(items: range | RunTimeRange) -> list[Any]:
    """Each has the counter's type, but a step that is known at compile time stays an int."""
    bounds = [items.start, items.stop, items.step] if isinstance(items, range) else list(items.bounds)
    if not 1 <= len(bounds) <= 3:
        raise Misuse(f"range takes 1 to 3 arguments, not {len(bounds)}", "write range(start, stop, step)")
    # The IR reads a step as signed, so a negative number does not make the counter signed.
    step = bounds.pop() if len(bounds) == 3 and isinstance(bounds[2], int) else None
    if step == 0:
        raise Misuse("the step of a range cannot be zero", "use while")
    ty = counted(common_type(*bounds, *([] if step is None else [2 * max(step, ~step)])))
    if not t.is_integer(ty):
        raise Misuse(f"range takes integers, not {ty}", "convert with int(x), or divide with //")
    if width(ty) < 32:
        ty = t.I32
    if len(bounds) == 3 and isinstance(bounds[2], Expr):
        validate(bounds[2] != 0, "the step of a range cannot be zero")
    return [convert(bound, ty) for bound in bounds] + ([] if step is None else [step])


def _of_range(items: RunTimeRange) -> Items:
    bounds = _bounds(items)
    ty = bounds[0].ty
    start, stop, step = [*[convert(0, ty)] * (len(bounds) == 1), *bounds, 1][:3]
    unsigned = t.INDEX if width(ty) <= width(t.INDEX) else t.U64

    def steps(low: Any, high: Any, size: Any) -> Expr:
        top = compute("max", high, low)
        distance = convert(top if len(bounds) == 1 else compute("sub", top, low), unsigned)
        if type(size) is int and size == 1:
            return distance
        whole = compute("div", compute("sub_sat", distance, 1), convert(size, unsigned))
        return compute("add", whole, compute("min", distance, 1))

    if type(step) is int:
        count = steps(start, stop, step) if step > 0 else steps(stop, start, -step)
    else:
        backwards = select(step < 0, steps(stop, start, compute("sub", convert(0, ty), step)), 0)
        count = convert(select(step > 0, steps(start, stop, step), backwards), unsigned)

    def at(position: Any) -> Expr:
        offset = convert(position, ty)
        if len(bounds) == 1:
            return offset
        if type(step) is int:
            return compute("add" if step > 0 else "sub", start, compute("mul", offset, abs(step)))
        return compute("add", start, compute("mul", offset, step))

    return Items(count if unsigned is t.INDEX else convert(count, t.I64), at)


def _sequence(items: Any) -> Items:
    if type(items) is Items:
        return items
    if isinstance(items, Memory):
        return Items(items._length(0), items.__getitem__)
    if type(items) is RunTimeRange:
        return _of_range(items)
    if isinstance(items, range):
        ends = RunTimeRange((items.start, items.stop, items.step))
        return Items(len(items), lambda k: items[k] if type(k) is int else _of_range(ends).at(k))
    table = items if isinstance(items, np.ndarray) else tuple(bounded(items))
    return Items(len(table), lambda k: table[k] if type(k) is int else look_up(table, k))


def length_of(items: Any) -> Any:
    return _sequence(items).count if isinstance(items, Memory | RunTimeRange) else len(items)


def _enumerate(iterable: Any, start: Any = 0) -> Items:
    items = _sequence(iterable)
    is_zero = type(start) is int and start == 0
    return Items(items.count, lambda k: (k if is_zero else k + start, items.at(k)))


def _zip(*iterables: Any, strict: bool = False) -> Items:
    parts = list(map(_sequence, iterables))
    counts = [part.count for part in parts]
    for count in counts[1:] if strict else ():
        if type(count) is int is type(counts[0]) and count != counts[0]:
            raise Misuse(f"zip is strict, but the lengths are {counts[0]} and {count}", "match them")
        ends = [convert(each, common_type(count, counts[0])) for each in (counts[0], count)]
        validate(ends[0] == ends[1], "zip is strict, but the lengths are {} and {}", *ends)
    least = reduce(lambda a, b: min(a, b) if type(a) is int is type(b) else choose("min", a, b), counts)
    return Items(least, lambda k: tuple(part.at(k) for part in parts))


def _reversed(sequence: Any, /) -> Items:
    items = _sequence(sequence)

    def at(k: Any) -> Any:
        if type(k) is int:
            return items.at(items.count - 1 - k)
        return items.at(compute("sub", compute("sub", convert(items.count, k.ty), 1), k))

    return Items(items.count, at)


def product_of(*iterables: Any, repeat: int = 1) -> Items:
    """As `itertools.product`."""
    parts = list(map(_sequence, iterables)) * repeat

    def at(position: Any) -> tuple[Any, ...]:
        places = []
        for part in parts[:0:-1]:
            position, place = divmod(position, part.count)
            places.append(place)
        return tuple(part.at(k) for part, k in zip(parts, [position, *places[::-1]], strict=True))

    counts = [part.count for part in parts]
    if all(type(count) is int for count in counts):
        return Items(math.prod(counts), at)
    return Items(math.prod(convert(count, t.I64) for count in counts), at)


def positions(*shape: Any) -> Items:
    """As `np.ndindex`."""
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return product_of(*(RunTimeRange((n,)) if type(n) is Expr else range(n) for n in lengths))


def mapped(function: Callable[[list[Any]], Any], *iterables: Any) -> Items:
    items = _zip(*iterables)
    return Items(items.count, lambda k: function(list(items.at(k))))


ITERATORS: dict[object, Callable[..., Items]] = {
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.product: product_of,
}
"""For when an argument is an array, or has a length that is known only at run time."""
