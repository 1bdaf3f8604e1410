"""A tuple, a list or a NumPy array under a subscript that is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cubec import types as t
from cubec.lang.limits import bounded
from cubec.lang.session import Misuse
from cubec.lang.values.compounds import Compound, overrider
from cubec.lang.values.expr import Expr, common_type, convert, describe, is_number, select, subscript
from cubec.lang.values.memory import Memory
from cubec.lang.values.memory.allocation import lookup_table, table_of
from cubec.lang.values.memory.choices import chosen
from cubec.lang.values.memory.subscripts import Along, is_below
from cubec.lang.values.objects import is_mutable, is_older, split, track

_MAX_SELECTS = 256
_LONGEST_ROW = 16
"""A longer row of a table is a view, and not a tuple of loads."""
TABLES = (tuple, list, range, bytes, bytearray, np.ndarray, str, dict)


def has_run_time_part(key: Any) -> bool:
    if type(key) is slice:
        return any(map(has_run_time_part, (key.start, key.stop, key.step)))
    return any(map(has_run_time_part, key)) if type(key) is tuple else type(key) is Expr


def look_up(table: Any, key: Any) -> Any:
    if isinstance(table, np.ndarray):
        return table_of(table)[key]
    items = _items(table, key)
    if _is_matrix(items) or (type(key) is slice and _are_constants(items)):
        return lookup_table(common_type(*(items[0] if _is_matrix(items) else items)), items)[key]
    return _picked(items, _position(key, len(items)))


def as_table(given: Any) -> Any:
    """A constant array for a NumPy array or a sequence of numbers. Anything else stays as it is."""
    if isinstance(given, np.ndarray):
        return table_of(given)
    is_numbers = isinstance(given, tuple | list) and given and _are_constants(given)
    return lookup_table(common_type(*given), given) if is_numbers else given


def store_in(table: Any, key: Any, value: Any) -> None:
    if isinstance(table, np.ndarray):
        raise Misuse(
            "a NumPy array that is not a parameter is a table, which the kernel can only read",
            "pass it as a MutBuffer or a MutTensor, or for scratch space use local(type, shape)",
        )
    if type(table) is not list:
        raise Misuse(f"{describe(table)} has no item to assign", "use a list, or local(type, n)")
    position = _position(key, len(_items(table, key)))
    for place in range(len(table)):
        _store_where(position == place, table, place, value)


def _items(table: Any, key: Any) -> list[Any]:
    if isinstance(table, dict | str):
        raise Misuse(
            f"{describe(table)} cannot take a subscript that is known only when the kernel runs",
            "use a tuple, bytes or match",
        )
    return list(bounded(table))


def _position(key: Any, length: int) -> Expr:
    if type(key) is not Expr:
        raise Misuse(
            "a tuple or a list takes one run-time subscript, and no such slice", "use local(type, n)"
        )
    if not length:
        raise Misuse("this sequence is empty, so it has no item at any subscript", "test its length first")
    position = subscript(key)
    is_below(Along(position), length, "the sequence", is_padded=False)
    return position


def _are_constants(items: Sequence[Any]) -> bool:
    return all(type(item) is not Expr and is_number(item) and not overrider([item]) for item in items)


def _is_matrix(rows: Sequence[Any]) -> bool:
    if not all(type(row) in (tuple, list) and len(row) == len(rows[0]) > _LONGEST_ROW for row in rows):
        return False
    kinds = {type(item) for row in rows for item in row}
    return kinds == {float} or (kinds == {int} and all(abs(item) < 1 << 31 for row in rows for item in row))


def _picked(items: Sequence[Any], position: Expr) -> Any:
    items = [compound if isinstance(compound := overrider([item]), Compound) else item for item in items]
    first = next((item for item in items if isinstance(item, Compound)), items[0])
    if isinstance(first, Compound):
        rows = [
            item.parts if type(item) is type(first) else first._parts_of(item, len(first.parts))
            for item in items
        ]
        return first._of([_picked(column, position) for column in zip(*rows, strict=True)])
    if _are_constants(items):
        return lookup_table(ty := common_type(*items), [_as(ty, item) for item in items]).padded[position]
    if all(map(is_number, items)):
        _check_length(items)
        ty = common_type(*items)
        found = convert(0, ty)
        for place, item in enumerate(items):
            found = select(position == place, convert(item, ty), found)
        return found
    if all(isinstance(item, Memory) for item in items):
        return chosen(position, items)
    if all(item is first or (type(first) is str and item == first) for item in items):
        return first
    forms = [split(item) or (None, []) for item in items]
    if (form := forms[0][0]) is None or any(other != form for other, _ in forms):
        raise Misuse(
            "a run-time subscript can choose only among numbers, arrays, or tuples and structs of one form",
            "use match or if, or loop over the items and test the counter",
        )
    made = form.make(
        [_picked(column, position) for column in zip(*(parts for _, parts in forms), strict=True)]
    )
    if is_mutable(form.kind):
        track(made).write = partial(_write_back, items, position)
    return made


def _as(ty: t.Type, number: Any) -> Any:
    return float(number) if t.element_of(ty).is_float else bool(number) if ty is t.BOOL else int(number)


def _check_length(items: Sequence[Any]) -> None:
    if len(items) > _MAX_SELECTS:
        raise Misuse(
            f"a list of run-time values under a run-time subscript has {_MAX_SELECTS} items at most",
            "keep them in local(type, n)",
        )


def _write_back(owners: Sequence[Any], position: Expr, place: int, old: Any, new: Any) -> Any:
    if len(set(map(id, owners))) < len(owners):
        raise Misuse("this list holds one object twice", "make each anew, as in [[0] * n for _ in range(m)]")
    for number, owner in enumerate(owners):
        _store_where(position == number, owner, place, new)
    return new


def _store_where(condition: Expr, owner: Any, place: int, value: Any) -> None:
    if is_older(owner):
        raise Misuse("a kernel cannot change an object that was made outside it", "pass a MutBuffer instead")
    found = split(owner)
    assert found is not None
    form, parts = found
    _check_length(parts)
    name, new = form.names[place], either(condition, value, parts[place])
    owner.__setitem__(name, new) if form.kind in (list, dict) else setattr(owner, name, new)


def either(condition: Expr, a: Any, b: Any) -> Any:
    """`select`, for tuples, structs and arrays too."""
    if is_number(a) and is_number(b):
        return select(condition, a, b)
    if a is b:
        return a
    if isinstance(a, Memory) and isinstance(b, Memory):
        return chosen(convert(condition, t.INDEX), [b, a])
    first, second = split(a), split(b)
    if not (first and second and first[0] == second[0]):
        raise Misuse(
            f"run-time control cannot choose between {describe(a)} and {describe(b)}", "give the two one form"
        )
    return first[0].make([either(condition, x, y) for x, y in zip(first[1], second[1], strict=True)])
