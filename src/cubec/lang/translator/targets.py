"""The targets of assignments. Each part of one is evaluated once, even if it is both read and written."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cubec.lang.limits import bounded
from cubec.lang.session import Misuse
from cubec.lang.translator.optionals import present
from cubec.lang.translator.ordinary import operate
from cubec.lang.translator.python_functions import is_run_time
from cubec.lang.translator.reads import attribute, plain, subscript
from cubec.lang.translator.tables import has_run_time_part, store_in
from cubec.lang.values.expr import Expr, describe, is_tile
from cubec.lang.values.memory import FromEnd, Memory
from cubec.lang.values.memory.lanes import column_of, lane_columns
from cubec.lang.values.vector_slices import joined_lanes, lane_values, sliced_lanes, with_slice
from cubec.lang.values.vectors import LANE_NAMES, Vector

if TYPE_CHECKING:
    from cubec.lang.translator.expressions import Evaluator


class AssignmentTarget(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], None]
    item: tuple[Memory, Any] | None = None
    """If it is an item of an array, that array and the subscripts."""


def marking_negatives(node: ast.expr, key: Any) -> Any:
    """A subscript of an array, in which the negative numbers that were written as such become `FromEnd`."""
    if isinstance(node, ast.Tuple) and len(node.elts) == len(key):
        return tuple(map(marking_negatives, node.elts, key))
    is_written = isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant)
    return FromEnd(key) if is_written and isinstance(key, int) else key


def assign(evaluator: Evaluator, node: ast.expr, value: Any) -> None:
    with evaluator.at(node):
        if isinstance(node, ast.Name):
            evaluator.frame.set(node.id, value)
        elif isinstance(node, ast.Tuple | ast.List):
            _unpack(evaluator, node.elts, present(value))
        else:
            target(evaluator, node).set(present(value))


def _unpack(evaluator: Evaluator, targets: Sequence[ast.expr], value: Any) -> None:
    if isinstance(value, Memory) and ast.Starred not in map(type, targets):
        value._expect_length(len(targets))
        value = [value[place] for place in range(len(targets))]
    items = list(bounded(value))
    for place, node in enumerate(targets):
        if isinstance(node, ast.Starred) and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - place - 1)
            items[place:end] = [items[place:end]]
    if len(items) != len(targets):
        raise Misuse(
            f"{len(items)} values cannot be unpacked into {len(targets)} names", "match their numbers"
        )
    for node, item in zip(targets, items, strict=True):
        assign(evaluator, node.value if isinstance(node, ast.Starred) else node, item)


def target(evaluator: Evaluator, node: ast.expr) -> AssignmentTarget:
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return AssignmentTarget(lambda: evaluator.part(node), lambda value: _rebind(evaluator, node, value))
    outer = target(evaluator, node.value)
    read = cache(outer.get)
    if not outer.item:
        read()
    key = node.attr if isinstance(node, ast.Attribute) else evaluator.evaluate(node.slice)
    if outer.item and (column := column_of(outer.item[0], key)) is not None:
        return _item(column, outer.item[1])
    if outer.item and type(key) is slice and (columns := lane_columns(outer.item[0])):
        return _lanes_of_item([columns[lane] for lane in sliced_lanes(len(columns), key)], outer.item[1])
    owner = read()
    if isinstance(node, ast.Subscript) and isinstance(owner, Memory):
        return _item(owner, marking_negatives(node.slice, key))
    if isinstance(owner, Expr | Vector):
        is_named = isinstance(node, ast.Attribute)
        return AssignmentTarget(
            lambda: attribute(owner, key) if is_named else owner[key], _lane(outer, owner, key)
        )
    if isinstance(node, ast.Attribute):
        return AssignmentTarget(
            lambda: attribute(owner, key), lambda value: _set_field(plain(owner), key, value)
        )
    return AssignmentTarget(lambda: subscript(owner, key), lambda value: _set_item(plain(owner), key, value))


def _rebind(evaluator: Evaluator, node: ast.expr, value: Any) -> None:
    if not (isinstance(node, ast.Name) and node.id in evaluator.frame.variables):
        raise Misuse(
            "this vector is not a local variable, so its lane cannot be assigned",
            "return a new vector, and assign that",
        )
    evaluator.frame.set(node.id, value)


def _item(memory: Memory, key: Any) -> AssignmentTarget:
    parts = key if type(key) is tuple else (key,)
    is_item = len(parts) == memory.rank and not any(type(x) in (slice, str) or x is ... for x in parts)
    return AssignmentTarget(
        lambda: memory[key], lambda value: memory.__setitem__(key, value), (memory, key) if is_item else None
    )


def _lanes_of_item(columns: Sequence[Memory], key: Any) -> AssignmentTarget:
    if any(column._is_atomic for column in columns):
        raise Misuse("a slice of an atomic vector cannot be assigned", "update each lane, as in x[i][k] += v")

    def store(value: Any) -> None:
        for column, lane in zip(columns, lane_values(value, len(columns)), strict=True):
            column[key] = lane

    return AssignmentTarget(lambda: joined_lanes([column[key] for column in columns]), store)


def _lane(outer: AssignmentTarget, vector: Any, key: Any) -> Callable[[Any], None]:
    def set_lane(value: Any) -> None:
        if outer.item:
            # To load and store the whole vector would undo another unit's store to another lane.
            raise Misuse(
                "one lane of this array's item cannot be stored alone", "write v = x[i]; v[0] = …; x[i] = v"
            )
        if isinstance(key, str) and key not in tuple(LANE_NAMES):
            raise Misuse(f"{describe(vector)} has no field '{key}' to assign", "its lanes are x, y, z and w")
        if type(key) is slice and not is_tile(vector):
            outer.set(with_slice(vector, key, value))
        else:
            outer.set(vector.with_lane(LANE_NAMES.index(key) if isinstance(key, str) else key, value))

    return set_lane


def _set_field(owner: Any, name: str, value: Any) -> None:
    if name in getattr(owner, "_fields", ()):
        raise Misuse(f"{describe(owner)} is a tuple, which cannot change", f"write p = p._replace({name}=…)")
    if isinstance(owner, Memory):
        owner = owner[name]
        return owner.fill(value)  # type: ignore[no-any-return]
    return setattr(owner, name, value)


def _set_item(owner: Any, key: Any, value: Any) -> None:
    is_table = type(owner) in (list, tuple, dict) and has_run_time_part(key)
    if is_table or (isinstance(owner, np.ndarray) and (has_run_time_part(key) or is_run_time(value))):
        store_in(owner, key, value)
    else:
        operate(operator.setitem, owner, key, value)
