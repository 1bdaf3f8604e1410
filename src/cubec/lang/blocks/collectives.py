"""Reductions and scans over a cube or a plane."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from cubec import types as t
from cubec.lang.blocks.trees import (
    Combine,
    CubeFacts,
    ExclusiveTree,
    InclusiveTree,
    State,
    Tree,
    butterfly,
    butterfly_of_planes,
    has_butterfly,
)
from cubec.lang.session import Misuse
from cubec.lang.values.compounds import Compound
from cubec.lang.values.exports import checked, exported
from cubec.lang.values.expr import (
    apply,
    at_least_f32,
    choose,
    common_type,
    compute,
    convert,
    counted,
    describe,
    select,
    widened,
)
from cubec.lang.values.intrinsics import typed
from cubec.lang.values.objects import split

Function = Callable[[Any, Any], Any]


def _state(value: Any, like: Any = None) -> State:
    """A Python number takes its type from `like`, whose fields it must have."""
    found, wanted = split(value), split(value if like is None else like)
    if wanted and not found and issubclass(wanted[0].kind, Compound):
        found = wanted[0], list(like._parts_of(value, len(wanted[1])))
    if not found and not wanted:
        return (typed(value) if like is None else convert(value, common_type(value, like)),)
    if not found or not wanted or len(found[1]) != len(wanted[1]):
        raise Misuse(
            f"expected {describe(like)} with the fields of the unit's value, not {describe(value)}",
            "give the value, the result of combine and initial the same fields",
        )
    models = [None] * len(found[1]) if like is None else wanted[1]
    return tuple(leaf for pair in zip(found[1], models, strict=True) for leaf in _state(*pair))


def _value(state: State, like: Any) -> Any:
    leaves = iter(state)

    def make(model: Any) -> Any:
        found = split(model)
        return found[0].make([make(part) for part in found[1]]) if found else next(leaves)

    return make(like)


def _on_states(combine: Function, like: Any) -> Combine:
    from cubec.lang.translator.python_functions import call

    if not callable(combine):
        raise Misuse(f"combine must be a function, not {describe(combine)}", "write lambda a, b: a + b")
    return lambda a, b: _state(call(combine, [_value(a, like), _value(b, like)], {}), like)


def _uniform(state: State) -> State:
    return tuple(compute("assume_uniform", each) for each in state)


def _by_op(name: str, combine: Function, value: Any) -> Any:
    """The plane's own op has the order of a tree, and on a GPU it may be one instruction."""
    cube, on_states = CubeFacts.here(), lambda a, b: tuple(map(combine, a, b))
    state = tuple(apply(f"plane_{name}", each, adjust=counted) for each in _state(value))
    if has_butterfly(cube):
        return _value(_uniform(butterfly_of_planes(state, on_states, cube)), value)
    return _value(_uniform(Tree(state, on_states, True).over_planes(cube).total), value)


def _summable(value: Any) -> Any:
    return _value(tuple(convert(each, at_least_f32(widened(each.ty))) for each in _state(value)), value)


def _add(a: Any, b: Any) -> Any:
    return _value(tuple(map(operator.add, _state(a), _state(b))), a)


@checked
def cube_sum(value: Any) -> Any:
    """The sum over the cube, in every unit."""
    return _by_op("sum", operator.add, _summable(value))


@exported
def cube_min(x: Any) -> Any:
    """The `min` over the cube, in every unit. It skips a NaN."""
    return _by_op("min", partial(choose, "min"), typed(x))


@exported
def cube_max(x: Any) -> Any:
    """The `max` over the cube, in every unit. It skips a NaN."""
    return _by_op("max", partial(choose, "max"), typed(x))


@checked
def cube_reduce(value: Any, combine: Function, *, commutative: bool = False) -> Any:
    """Combines the values of the cube's units in their order, and gives every unit the result."""
    cube, on_states = CubeFacts.here(), _on_states(combine, value)
    if commutative and has_butterfly(cube):
        state = butterfly_of_planes(butterfly(_state(value), on_states, cube.plane), on_states, cube)
    else:
        state = (
            Tree(_state(value), on_states, commutative)
            .over_plane(cube, cube.is_whole)
            .over_planes(cube)
            .total
        )
    return _value(_uniform(state), value)


@checked
def cube_scan(value: Any, combine: Function, *, initial: Any = None) -> Any:
    """Combines the values up to this unit's own. Given `initial`, it starts there and leaves out its own."""
    return _scan(value, combine, initial, commutative=False)


def _scan(value: Any, combine: Function, initial: Any, commutative: bool) -> Any:
    cube, on_states = CubeFacts.here(), _on_states(combine, value)
    tree = (InclusiveTree if initial is None else ExclusiveTree)(_state(value), on_states, commutative)
    tree.over_plane(cube, cube.is_whole).over_planes(cube)
    if initial is None:
        return _value(tree.inclusive, value)
    first = _state(initial, value)
    return _value(
        tuple(map(partial(select, tree.has_earlier), on_states(first, tree.exclusive), first)), value
    )


@checked
def cube_inclusive_sum(value: Any) -> Any:
    """The sum over the cube's units up to and including this one."""
    return _scan(_summable(value), _add, None, commutative=True)


@checked
def cube_exclusive_sum(value: Any) -> Any:
    """The sum over the cube's units before this one. The first gets 0."""
    value = _summable(value)
    zero = _value(tuple(convert(0, each.ty) for each in _state(value)), value)
    return _scan(value, _add, zero, commutative=True)


@checked
def plane_reduce(value: Any, combine: Function) -> Any:
    """Combines the values of the plane's active units in their order, and gives each of them the result."""
    return _value(
        Tree(_state(value), _on_states(combine, value)).over_plane(CubeFacts.here(), False).total, value
    )


def _keeping_nan(opcode: str, x: Any) -> Any:
    found = apply(opcode, x, adjust=counted)
    if not t.element_of(found.ty).is_float:
        return found
    return select(compute("plane_any", compute("is_nan", typed(x))), convert(math.nan, found.ty), found)


@exported
def plane_minimum(x: Any) -> Any:
    """Like `plane_min`, but propagates NaN."""
    return _keeping_nan("plane_min", x)


@exported
def plane_maximum(x: Any) -> Any:
    """Like `plane_max`, but propagates NaN."""
    return _keeping_nan("plane_max", x)
