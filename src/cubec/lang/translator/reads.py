"""Records how a kernel got a value out of something opaque, so that a launch can read just that again."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cubec.lang.inspection.guards import has_global
from cubec.lang.inspection.snapshots import snapshot
from cubec.lang.session import session
from cubec.lang.translator.array_functions import METHODS, flat
from cubec.lang.translator.ordinary import operate, read_attribute
from cubec.lang.translator.python_functions import call, is_translated
from cubec.lang.translator.tables import TABLES, has_run_time_part, look_up
from cubec.lang.values.memory import Memory

_TABLE_GETTERS = [kind.__getitem__ for kind in TABLES]


class OpaqueRead(NamedTuple):
    """A part of an expression such as `float(layer.weight[0])`. It never leaves that expression."""

    value: Any
    again: Callable[[], Any]
    is_old: bool = True
    """Whether it is older than the kernel, which a call's result may not be."""


def named(value: object) -> Any:
    """The value of a variable."""
    return OpaqueRead(value, lambda: value) if id(value) in session().guards.opaque else value


def plain(value: Any) -> Any:
    """Ends the recording. If the value cannot be compared, only a new translation will show a change."""
    if type(value) is not OpaqueRead:
        return value
    guards = session().guards
    guards.may_be_impure = True
    if not guards.try_read(value.value, value.again):
        guards.is_incomplete = True
    return value.value


def outside(value: Any) -> Any:
    """Watches what a kernel has found in a global, in a closure or in a `Comptime` parameter."""
    session().guards.try_value(value)
    for guard in session().mutation_guards:
        guard.value(value)
    return value


def attribute(owner: Any, name: str) -> Any:
    inner = _value(owner)
    if name == "__class__" and inner is owner:
        return call(type, [owner], {})
    if has_global(inner, name) and (inner is owner or id(inner) in session().guards.opaque):
        return named(outside(session().guards.name(vars(inner), name)))
    if isinstance(owner, Memory) and (name in METHODS or name == "flat") and not hasattr(owner, name):
        return flat(owner) if name == "flat" else partial(METHODS[name], owner)
    if inner is owner:
        return read_attribute(owner, name)
    again = owner.again
    return _result(getattr(inner, name), lambda: getattr(again(), name), owner.is_old)


def subscript(owner: Any, key: Any) -> Any:
    if has_run_time_part(key) and getattr(type(_value(owner)), "__getitem__", None) in _TABLE_GETTERS:
        return look_up(plain(owner), key)
    if OpaqueRead not in (type(owner), type(key)):
        return operate(operator.getitem, owner, key)
    if not _can_repeat(owner, key):
        return plain(owner)[plain(key)]
    is_old = type(owner) is not OpaqueRead or owner.is_old
    return _result(_value(owner)[_value(key)], _repeated(operator.getitem, [owner, key], {}), is_old)


def result_of(function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    parts, current = [function, *args, *keywords.values()], session()
    if OpaqueRead not in map(type, parts):
        return call(function, args, keywords)
    callee, current.guards.may_be_impure = _value(function), True
    writes_ir = callee is print or is_translated(callee)
    # A func reads its parameters by name, so those reads are recorded too.
    by_name = getattr(callee, "_names_its_arguments", False) if writes_ir else False
    is_recorded = not writes_ir and _can_repeat(*parts)

    def given(part: Any) -> Any:
        is_kept = is_recorded or (by_name and id(_value(part)) in current.guards.opaque)
        return _value(part) if is_kept else plain(part)

    ops = current.ops
    result = call(given(function), [*map(given, args)], {key: given(each) for key, each in keywords.items()})
    if is_recorded and current.ops == ops:
        return _result(result, _repeated(function, args, keywords), is_old=False)
    current.guards.is_incomplete |= is_recorded
    return result


def _value(part: Any) -> Any:
    return part.value if type(part) is OpaqueRead else part


def _can_repeat(*parts: object) -> bool:
    """A list that the kernel has made may be changed later, and a run-time value is gone by then."""
    return all(
        type(part) is OpaqueRead
        or session().guards.knows(part)
        or (_can_repeat(*part) if type(part) is tuple else _is_fixed(part))
        for part in parts
    )


def _is_fixed(value: object) -> bool:
    if type(value) is slice:
        return _can_repeat(value.start, value.stop, value.step)
    is_mutable = type(value).__hash__ is None or hasattr(value, "data_ptr")
    return not is_mutable and snapshot(value) is not None


def _repeated(function: Any, args: list[Any], keywords: dict[str, Any]) -> Callable[[], Any]:
    def now(part: Any) -> Any:
        return part.again() if type(part) is OpaqueRead else part

    return lambda: now(function)(*map(now, args), **{key: now(each) for key, each in keywords.items()})


def _result(value: Any, again: Callable[[], Any], is_old: bool) -> Any:
    current = session()
    if is_old:
        current.older[id(value)] = value
        current.guards.iterator(value)
        for guard in current.mutation_guards:
            guard.value(value)
    # Of a container, the rest of the expression may read only a little.
    is_final = _is_fixed(value) and current.guards.try_read(value, again)
    return value if is_final else OpaqueRead(value, again, is_old)
