"""Python's comparisons, on operands that may be known only at run time."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from cubec.lang.limits import bounded
from cubec.lang.session import Misuse
from cubec.lang.translator.array_functions import holds
from cubec.lang.translator.iteration import RunTimeRange
from cubec.lang.translator.ordinary import operate
from cubec.lang.translator.python_functions import is_run_time
from cubec.lang.values.expr import Expr, emit, is_number, select, truth
from cubec.lang.values.memory import Memory
from cubec.lang.values.vectors import Vector, vector_of

Comparison = Callable[[Any, Any], Any]


def negate(value: object) -> Any:
    test = truth(value)
    if isinstance(test, Vector):
        return vector_of([negate(lane) for lane in test])
    return emit("not", test) if isinstance(test, Expr) else not test


def _item_by_item(compare: Comparison) -> Comparison:
    """For two tuples or two lists, the first items that differ decide, and failing that their lengths."""

    def compare_any(a: Any, b: Any) -> Any:
        if type(a) is Expr:
            return compare(a, b)
        method = getattr(type(a), f"__{compare.__name__}__")
        if type(a) is type(b) and is_dataclass(a) and _is_generated(type(a), compare):
            a, b = (tuple(getattr(x, each.name) for each in fields(x) if each.compare) for x in (a, b))
            method = getattr(tuple, f"__{compare.__name__}__")
        kind = getattr(method, "__objclass__", None)
        if not (kind in (tuple, list) and isinstance(b, kind) and is_run_time([a, b])):
            return operate(compare, a, b)
        result = compare(len(a), len(b))
        for left, right in reversed(list(zip(a, b, strict=False))):
            if (same := _equal(left, right)) is not True:
                result = select(same, result, compare_any(left, right))
        return result

    return compare_any


def _is_generated(kind: type, compare: Comparison) -> bool:
    """Whether `dataclass` wrote the comparison, which would need its result at compile time."""
    method = getattr(kind, "__eq__" if compare is operator.ne else f"__{compare.__name__}__")
    return getattr(getattr(method, "__code__", None), "co_filename", "") == "<string>"


_equal = _item_by_item(operator.eq)


def _contains(item: object, items: Any) -> Any:
    if not is_run_time([item, items]):
        return item in items
    if isinstance(items, Memory):
        return holds(items, item)
    if isinstance(item, Expr) and isinstance(items, range) and items.step == 1:
        return (item >= items.start) & (item < items.stop) & (item % 1 == 0)
    if type(items) is RunTimeRange and len(items.bounds) < 3:
        start, stop = (0, *items.bounds)[-2:]
        return (start <= item) & (item < stop) & (item % 1 == 0)  # type: ignore[operator]
    found = False
    for each in bounded(items):
        found |= _equal(item, each)
    return found


def _is(a: object, b: object) -> bool:
    if is_number(a) and is_number(b) and is_run_time([a, b]):
        raise Misuse("`is` compares Python objects, not run-time values", "write == or !=")
    return a is b


COMPARISONS: dict[type[ast.AST], Comparison] = {
    ast.Eq: _equal,
    ast.NotEq: _item_by_item(operator.ne),
    ast.Lt: _item_by_item(operator.lt),
    ast.LtE: _item_by_item(operator.le),
    ast.Gt: _item_by_item(operator.gt),
    ast.GtE: _item_by_item(operator.ge),
    ast.Is: _is,
    ast.IsNot: lambda a, b: not _is(a, b),
    ast.In: _contains,
    ast.NotIn: lambda item, items: negate(_contains(item, items)),
}
