"""Keeps the Python values of a call as they were when JAX traced it, and describes them.

A call runs long after it was traced. By then a loop may have given its variable another value, so a function
is copied together with what its variables and its globals hold now.
"""

import ast
import dataclasses
import hashlib
import inspect
import sys
from argparse import Namespace
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from enum import Enum
from operator import attrgetter
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from cubec.kernels.operations.operation import Operation
from cubec.lang.inspection.bytecode import Step, codes_in, reads_of
from cubec.lang.inspection.libraries import is_library
from cubec.lang.inspection.liveness import names_read
from cubec.lang.pickling import Picklable
from cubec.lang.translator.funcs import Func, PythonFunc
from cubec.lang.translator.scopes import annotation_names
from cubec.lang.values.annotations import ValueType
from cubec.runtime.arrays import Array
from cubec.support.signatures import annotations_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, Enum)
_MAX_DEPTH = 3
_Chains = Sequence[Sequence[Step]]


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


class KeptAttributes:
    """An object, such as a method's `self`, and the values that some of its attributes had."""

    def __init__(self, owner: Any, names: Collection[str], depth: int = 0) -> None:
        self.owner, self.values = owner, dict[str, Any]()
        for name in sorted(names):
            value = inspect.getattr_static(owner, name, property())
            if name in vars(owner) or not hasattr(type(value), "__get__"):
                is_opened = depth < _MAX_DEPTH and has_own_attributes(value)
                kept = KeptAttributes(value, names, depth + 1) if is_opened else value
                with suppress(TracerInside):  # The kernel may mean another object's attribute.
                    self.values[name] = capture(kept).value

    def restored(self) -> Any:
        """The object itself while they are unchanged, since a kernel may be compiled for each object."""
        changed = {}
        for name, kept in self.values.items():
            then = kept.restored() if type(kept) is KeptAttributes else kept
            now = getattr(self.owner, name, None)
            if now is not then and capture(now).key != capture(then).key:
                changed[name] = then
        if not changed:
            return self.owner
        kind: Any = type(self.owner)
        copy = kind.__new__(kind)
        vars(copy).update(vars(self.owner) | changed)
        return copy


def has_own_attributes(value: Any) -> bool:
    """Whether it is a namespace, or an instance of the user's that holds all its state in a `__dict__`."""
    kind: Any = type(value)
    return kind in (SimpleNamespace, Namespace) or (
        hasattr(value, "__dict__")
        and kind.__new__ is object.__new__
        and not (is_library(kind.__module__) or getattr(kind, "__slots__", None))
    )


def attributes_named(function: FunctionType, kind: type) -> set[str]:
    """By a function, and by the methods of that class which it may call."""
    names, waiting = set[str](), [function]
    while waiting:
        for name in reads_of(waiting.pop().__code__).attributes - names:
            names.add(name)
            member = inspect.getattr_static(kind, name, None)
            member = member.fget if type(member) is property else getattr(member, "__wrapped__", member)
            if type(member) is FunctionType:
                waiting.append(member)
    return {name for name in names if not name.startswith("__")}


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
        content = capture(value.content, around)
        return content._replace(value=Unopened(content.value))
    if type(value) is KeptAttributes:
        return _joined(
            value, "attributes", [capture(value.owner, around), capture(tuple(value.values.items()), around)]
        )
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
        if type(value) in (list, dict, set) or (type(value) is np.ndarray and not value.dtype.hasobject):
            return _shared(_container(value, inside))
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


def _joined(value: Any, title: str, parts: Sequence[Capture]) -> Capture:
    keys, texts = [part.key for part in parts], [part.text for part in parts]
    text = None if None in texts else f"{title}({', '.join(map(str, texts))})"
    return Capture(value, (title, *keys), text)


def _shared(copy: Capture) -> Capture:
    first = _copies.setdefault(copy.key, copy)
    _copies[id(first.value)] = first
    return first


def _container(value: Any, around: tuple[int, ...]) -> Capture:
    kind = type(value)
    if kind is np.ndarray:
        text = f"ndarray {value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        return Capture(value.copy(), text, text)
    parts = [capture(each, around) for each in (value.values() if kind is dict else value)]
    items = [part.value for part in parts]
    if kind is dict:
        keys = capture(tuple(value), around)
        return _joined(dict(zip(value, items, strict=True)), "dict", [keys, *parts])
    return _joined(kind(value if kind is set else items), kind.__name__, parts)


def _read(name: str, value: Any, chains: _Chains, around: tuple[int, ...]) -> Capture:
    """Of a variable. A module, a class or an object that is read only as `value.a.b` becomes a namespace."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value, _is_foreign_node)):
        raise TracerInside(name)
    is_module = type(value) is ModuleType and not is_library(value.__name__)
    is_class = isinstance(value, type) and not is_library(value.__module__)
    is_opened = chains and all(chain and chain[0][0] for chain in chains)
    if not is_opened or not (is_module or is_class or has_own_attributes(value)):
        return capture(value, around)
    try:
        found = {attribute: getattr(value, attribute) for attribute in sorted({c[0][1] for c in chains})}
    except Exception:  # The function may never get to this read.
        return capture(value, around)
    parts = {
        key: _read(f"{name}.{key}", each, [chain[1:] for chain in chains if chain[0][1] == key], around)
        for key, each in found.items()
    }
    kept = (_for_annotations(vars(value)) if is_module else {}) | {k: part.value for k, part in parts.items()}
    return _joined(SimpleNamespace(**kept), f"namespace {list(parts)}", list(parts.values()))


def _function(function: FunctionType, around: tuple[int, ...], definition: Any = None) -> Capture:
    """`definition` is its source, if it is translated. That has names which the bytecode leaves out."""
    code, known, reads = function.__code__, function.__globals__, reads_of(function.__code__)
    parts = [Capture(code, id(code), _text_of(code))]
    in_annotations = set(annotation_names(definition)) if definition else set()

    def kept(name: str, value: Any, listed: Sequence[tuple[str, Sequence[Step]]] = ()) -> Any:
        is_whole = name in in_annotations and type(value) is not ModuleType
        chains = [] if is_whole else [steps for each, steps in listed if each == name]
        parts.append(_read(name, value, chains, around))
        return parts[-1].value

    cells = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            content = cell.cell_contents
        except ValueError:  # Its variable has no value yet.
            cells.append(cell)
            parts.append(Capture(cell, id(cell), None))
        else:
            cells.append(CellType(kept(name, content, reads.cells)))
    names = _for_annotations(known)
    for name in _globals_named(function, definition):
        names[name] = kept(name, known[name], reads.globals)
        parts[-1] = parts[-1]._replace(text=parts[-1].text or name)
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


def _globals_named(function: FunctionType, definition: Any) -> list[str]:
    names = {name for name, _ in reads_of(function.__code__).globals}
    if isinstance(definition, ast.FunctionDef):
        names |= {*names_read(definition), *annotation_names(definition)}
    return sorted(names & function.__globals__.keys())


def _for_annotations(known: dict[str, Any]) -> dict[str, Any]:
    """The others would keep a model's arrays alive."""
    return {name: value for name, value in known.copy().items() if _may_annotate(name, value)}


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
    """A copy of a kernel is compiled again, so only one that reads something of the user's gets that."""
    inner = decorated._constructor_arguments()[0]
    if isinstance(inner, Picklable):
        return _is_worth_copying(inner)
    function = inner.function
    if is_library(function.__module__):
        return False
    read = [function.__globals__[name] for name in _globals_named(function, inner.definition)]
    return type(decorated) is PythonFunc or bool(function.__closure__) or not all(map(_is_librarys, read))


def _is_librarys(value: Any) -> bool:
    """A module, a function or a type, as opposed to data."""
    if isinstance(value, ModuleType):
        return is_library(value.__name__)
    return isinstance(value, TypeVar) or (callable(value) and is_library(getattr(value, "__module__", None)))


def _decorated(decorated: Picklable, around: tuple[int, ...]) -> Capture:
    """Of a func, a kernel or a tuned kernel."""
    inner, *settings = decorated._constructor_arguments()
    if isinstance(inner, Func):
        inner.refresh()
        part = _shared(_function(inner.function, around, inner.definition))
        copy = object.__new__(Func)
        vars(copy).update(vars(inner), function=part.value)
    else:
        part = capture(inner, around)
        copy = part.value
    parts = [part]
    if settings:  # They have no description, so a kernel's name stands for it, if it has one.
        parts = [part._replace(text=""), _as_it_is(decorated)]
    made = type(decorated)(copy, *settings)  # type: ignore[call-arg]
    return _joined(made, type(decorated).__name__, parts)
