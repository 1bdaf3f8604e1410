"""`min`, `max` and `sorted` of tuples and structs, or by a key."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

from cubec.lang.session import Misuse
from cubec.lang.translator.funcs import Func, PythonFunc

Keyed = tuple[Any, Any]
"""What an item is compared by, and the item."""
_MAX_SORTED = 64


@cache
def as_func(function: Callable[..., Any]) -> PythonFunc:
    """On first use, since it reads the source."""
    return PythonFunc(Func(function, None))


def _better(is_min: Any, best: Any, new: Any) -> Any:
    return new if (new[0] < best[0] if is_min else new[0] > best[0]) else best


def _in_order(a: Any, b: Any) -> Any:
    return (b, a) if b[0] < a[0] else (a, b)


def extreme(is_min: bool, items: Sequence[Keyed]) -> Keyed:
    """Of equal items, the first."""
    return reduce(lambda best, new: as_func(_better)(is_min, best, new), items)


def in_order(items: Sequence[Keyed], reverse: bool) -> list[Any]:
    """An insertion sort as a network, which is stable."""
    if len(items) > _MAX_SORTED:
        raise Misuse(
            f"sorted takes {_MAX_SORTED} run-time items at most", "sort them in local(type, n), with a loop"
        )
    step = -1 if reverse else 1
    pairs = list(items[::step])
    for end in range(1, len(pairs)):
        for place in range(end, 0, -1):
            pairs[place - 1 : place + 1] = as_func(_in_order)(pairs[place - 1], pairs[place])
    return [item for _, item in pairs[::step]]
