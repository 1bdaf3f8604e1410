"""Keeps the Python values of a call as they were when JAX traced it, and describes them.

A call runs long after it was traced. By then a loop may have given its variable another value, so a function
is copied together with what its variables hold now.
"""

import dataclasses
import sys
from collections.abc import Hashable, Iterable
from contextlib import suppress
from enum import Enum
from operator import attrgetter
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from cubec.kernels.operations.operation import Operation
from cubec.lang.inspection.bytecode import codes_in, reads_of
from cubec.lang.inspection.libraries import is_library
from cubec.lang.pickling import Picklable
from cubec.lang.translator.funcs import Func, PythonFunc
from cubec.lang.values.annotations import ValueType
from cubec.runtime.arrays import Array
from cubec.support.signatures import annotations_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, Enum)


class Capture(NamedTuple):
    value: Any
    key: Any
    """Equal for values that behave alike. It may hold ids, so `value` must outlive it."""
    text: str | None
    """What stands for the value in any process, if anything does."""


class Unopened:
    """Keeps JAX from taking an object for a pytree or for an array."""

    def __init__(self, content: Any) -> None:
        self.content = content


class TracerInside(Exception):
    """It has the variable's name."""


_copies: dict[Hashable, Capture] = {}
"""By key, and by the copy's id. Alike functions share a copy, and so the kernels compiled from it."""


def capture(value: Any, around: tuple[int, ...] = ()) -> Capture:
    """`around` has the ids of the functions that are being copied, since one may call itself."""
    if isinstance(value, _PLAIN):
        text = f"{type(value).__name__} {value!r}"
        return Capture(value, (type(value), text), text)
    if type(value) is Unopened:
        return capture(value.content, around)._replace(value=value)
    if isinstance(value, ValueType):
        return Capture(value, value, repr(value))
    if dataclasses.is_dataclass(kind := type(value)) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return _joined(value, "dataclass", [_as_it_is(kind), capture(fields, around)])
    if isinstance(value, Operation):
        return Capture(value, value, value.name)
    if type(value) is tuple:
        parts = [capture(each, around) for each in value]
        return _joined(tuple(part.value for part in parts), "tuple", parts)
    if id(value) in _copies:
        return _copies[id(value)]
    if id(value) not in around:
        inside = (*around, id(value))
        if type(value) is FunctionType and not is_library(value.__module__):
            return _shared(_function(value, inside))
        if isinstance(value, Picklable) and _is_worth_copying(value):
            return _shared(_decorated(value, inside))
    return _as_it_is(value)


def _as_it_is(value: Any) -> Capture:
    text = None
    with suppress(AttributeError, KeyError, TypeError):
        if isinstance(value, ModuleType):
            text = value.__name__
        elif attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value:
            text = f"{value.__module__}.{value.__qualname__}"
    try:
        hash(value)
    except TypeError:
        return Capture(value, id(value), text)
    return Capture(value, (type(value), value), text)


def _joined(value: Any, title: str, parts: Iterable[Capture]) -> Capture:
    keys, texts = [part.key for part in parts], [part.text for part in parts]
    text = None if None in texts else f"{title}({', '.join(map(str, texts))})"
    return Capture(value, (title, *keys), text)


def _shared(copy: Capture) -> Capture:
    first = _copies.setdefault(copy.key, copy)
    _copies[id(first.value)] = first
    return first


def _function(function: FunctionType, around: tuple[int, ...]) -> Capture:
    code, known = function.__code__, function.__globals__
    parts = [Capture(code, id(code), _text_of(code))]

    def kept(name: str, value: Any) -> Any:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value, _is_foreign_node)):
            raise TracerInside(name)
        parts.append(capture(value, around))
        return parts[-1].value

    cells = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            content = cell.cell_contents
        except ValueError:  # Its variable has no value yet.
            cells.append(cell)
            parts.append(Capture(cell, id(cell), None))
        else:
            cells.append(CellType(kept(name, content)))
    # The others would keep a model's arrays alive.
    names = {name: value for name, value in known.copy().items() if _may_annotate(name, value)}
    for name in sorted({name for name, _ in reads_of(code).globals} & known.keys()):
        value = known[name]
        # A kernel stays itself, with what it has compiled. Its name stands for it in any process.
        names[name] = value if isinstance(value, Picklable) else kept(name, value)
        last = _as_it_is(value) if isinstance(value, Picklable) else parts.pop()
        parts.append(last._replace(text=last.text or name))
    defaults = function.__defaults__ and kept("a default", function.__defaults__)
    copy = FunctionType(code, names, function.__name__, defaults, tuple(cells))
    copy.__kwdefaults__ = {name: kept(name, each) for name, each in (function.__kwdefaults__ or {}).items()}
    copy.__module__, copy.__qualname__ = function.__module__, function.__qualname__
    copy.__annotations__ = annotations_of(function)
    vars(copy).update(vars(function))
    return _joined(copy, f"{function.__module__}.{function.__qualname__}", parts)


def _is_foreign_node(value: object) -> bool:
    """A dict's keys might not sort, and a registered class's flattening might do anything."""
    return type(value) not in (tuple, list)


def _may_annotate(name: str, value: object) -> bool:
    """A translation reads annotations, which the bytecode leaves out."""
    is_ours = (
        str(type(value).__module__).partition(".")[0] in ("cubec", "typing") and type(value) is not Array
    )
    return is_ours or name.startswith("__") or isinstance(value, type | ModuleType)


def _text_of(code: CodeType) -> str:
    """A set of constants is in another order in each process."""
    return "".join(
        f"{inner.co_code.hex()}{inner.co_names}"
        + str(
            [
                sorted(map(repr, each)) if type(each) is frozenset else each
                for each in inner.co_consts
                if type(each) is not CodeType
            ]
        )
        for inner in codes_in(code)
    )


def _is_worth_copying(decorated: Picklable) -> bool:
    """A copy of a kernel is compiled again, so only one that closes over variables gets that."""
    inner = decorated._constructor_arguments()[0]
    if isinstance(inner, Picklable):
        return _is_worth_copying(inner)
    function = inner.function
    return not is_library(function.__module__) and (
        type(decorated) is PythonFunc or bool(function.__closure__)
    )


def _decorated(decorated: Picklable, around: tuple[int, ...]) -> Capture:
    """Of a func, a kernel or a tuned kernel."""
    inner, *settings = decorated._constructor_arguments()
    if isinstance(inner, Func):
        part = capture(inner.function, around)
        copy = object.__new__(Func)
        vars(copy).update(vars(inner), function=part.value)
    else:
        part = capture(inner, around)
        copy = part.value
    # A kernel's settings have no description.
    parts = [part, *[_as_it_is(decorated)] * bool(settings)]
    made = type(decorated)(copy, *settings)  # type: ignore[call-arg]
    return _joined(made, type(decorated).__name__, parts)
