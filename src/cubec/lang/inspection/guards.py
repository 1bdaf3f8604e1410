"""Remembers everything that a translation read from Python, so that a launch can tell if any has changed.

Most objects are watched by their state. One whose state cannot be seen, such as `os.environ` or a PyTorch
module, is opaque: what was read from it is read again, and failing that the kernel is translated again.
"""

from __future__ import annotations

import builtins
import operator
import sys
from array import array
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial, partialmethod
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from cubec.lang.inspection.bytecode import Step, reads_of
from cubec.lang.inspection.libraries import (
    PURE_MODULES,
    full_name,
    is_immutable,
    is_library,
    is_ours,
    is_pure,
    makes_a_generator,
    package,
)
from cubec.lang.inspection.snapshots import position, snapshot

_ABSENT = object()
_CONSTANT = (type(None), bool, int, float, complex, str, bytes, range)
_CONTAINERS = (list, dict, set, deque, ChainMap, UserDict, UserList, MappingProxyType)
_COMPILED_FUNCTIONS = ("cython_function_or_method", "fused_cython_function", "_ArrayFunctionDispatcher")
_NAMESPACES = ("types.SimpleNamespace", "argparse.Namespace")


class Guards:
    """Tests of what was read. An equal new object is a change: 0.0 equals -0.0, and 1 equals True."""

    def __init__(self) -> None:
        self._tests: dict[object, tuple[str, tuple[object, ...]]] = {}
        """An expression over some objects, which holds while nothing has changed."""
        self._seen: dict[int, object] = {}
        self._packages: set[str] = set()
        """Those that hold the kernel and its funcs. They are the user's even if they are installed."""
        self._positions: dict[int, tuple[object, object]] = {}
        self.opaque: dict[int, object] = {}
        """The values that lead to something opaque, and that nothing has been read from unrecorded."""
        self.is_incomplete = False
        """Whether something was read that no test covers."""
        self.may_be_impure = False
        """Whether a call could reach a clock or a source of random numbers."""
        self.inspects = False
        """Whether a call could reach an ordinary function that asks for a value's class."""

    def _is_own(self, module_name: str | None) -> bool:
        return package(module_name) in self._packages or not is_library(module_name)

    def _found_opaque(self) -> None:
        self.is_incomplete = self.may_be_impure = True

    def knows(self, value: object) -> bool:
        return id(value) in self._seen

    def name(self, namespace: dict[str, Any], name: str) -> Any:
        """Watches what a name is bound to, but not that object's state."""
        value = namespace.get(name, _ABSENT)
        test = "{1} not in {0}" if value is _ABSENT else "{0}[{1}] is {2}"
        self._tests.setdefault((id(namespace), name), (test, (namespace, name, value)))
        return value

    def cell(self, cell: CellType) -> Any:
        """As `name`."""
        try:
            value = cell.cell_contents
        except ValueError:
            return _ABSENT
        self._tests.setdefault(id(cell), ("{0}.cell_contents is {1}", (cell, value)))
        return value

    def code(self, function: FunctionType) -> None:
        if not is_ours(module_name := function.__globals__.get("__name__")):
            self._packages.add(package(module_name))
        for part in ("__code__", "__defaults__"):
            self._tests.setdefault(
                (id(function), part), (f"{{0}}.{part} is {{1}}", (function, getattr(function, part)))
            )
        self.value(function.__defaults__)
        if function.__kwdefaults__:
            self._attribute(function, "__kwdefaults__")

    def _attribute(self, owner: object, name: str) -> None:
        value = getattr(owner, name)
        self._tests.setdefault((id(owner), name), ("getattr({0}, {1}) is {2}", (owner, name, value)))
        self.value(value)

    def try_value(self, value: object) -> bool:
        """Watches a value as a whole, unless it leads to something opaque. Then reads must be recorded."""
        if type(value) is ModuleType and not _is_transparent(value):
            self.opaque[id(value)] = value
        if id(value) in self.opaque:
            return False
        tests, seen, was_incomplete = len(self._tests), len(self._seen), self.is_incomplete
        self.is_incomplete = False
        self.value(value)
        is_opaque, self.is_incomplete = self.is_incomplete, was_incomplete
        if is_opaque:
            self.opaque[id(value)] = value
            while len(self._tests) > tests:
                self._tests.popitem()
            while len(self._seen) > seen:
                self._seen.popitem()
        return not is_opaque

    def try_read(self, value: object, read: Callable[[], object]) -> bool:
        """Has each launch call `read` again, if the value that it gave can be compared."""
        if (before := snapshot(value)) is not None:
            self._tests[read] = ("{0}({1}, {2})", (_reads_same, read, before))
        return before is not None

    def iterator(self, value: object) -> bool:
        """Notes how far it has got, if it is an iterator or a generator of random numbers."""
        if id(value) not in self._positions and (now := position(value)) is not None:
            self._positions[id(value)] = value, now
        return id(value) in self._positions

    def advanced(self) -> object:
        """One of those that has been drawn from since, or None."""
        return next((value for value, before in self._positions.values() if position(value) != before), None)

    def value(self, value: Any) -> None:
        """Follows all that ordinary Python could reach from a value."""
        kind = type(value)
        if kind in _CONSTANT or value is _ABSENT or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if is_ours(kind.__module__) and not issubclass(kind, tuple):
            self._one_of_ours(value)
        elif isinstance(value, ModuleType):
            if not _is_transparent(value):
                self._found_opaque()
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType):
            self._each((value.__self__, value.__func__))
        elif isinstance(value, BuiltinFunctionType | MethodWrapperType):
            owner = value.__self__
            if isinstance(owner, ModuleType) or (owner is None and getattr(value, "__module__", None)):
                self._library_function(value)
            elif not self._only_writes(owner, value.__name__):
                self.value(owner)
        elif isinstance(value, partial | partialmethod):
            self._each((value.func, value.args, value.keywords))
        elif isinstance(value, property):
            self.value(value.fget)
        elif isinstance(value, cached_property):
            self.value(value.func)
        elif isinstance(value, staticmethod | classmethod):
            self.value(value.__func__)
        elif isinstance(value, type):
            self._class(value)
        elif kind.__name__ in _COMPILED_FUNCTIONS:
            self._library_function(value)
        elif full_name(kind) == "functools._lru_cache_wrapper":
            self._cached_function(value)
        elif not is_immutable(value):
            self._instance(value)

    def _each(self, values: Any) -> None:
        for value in values:
            self.value(value)

    def _only_writes(self, owner: object, method: str) -> bool:
        """A log that the kernel never reads is no reason to translate it again."""
        return type(owner) is list and method == "append"

    def _one_of_ours(self, value: object) -> None:
        """Types and plans do not change, and a func's body is watched as it is translated."""
        if type(value).__module__.startswith(("cubec.runtime", "cubec.clients")):
            self._found_opaque()
        elif hasattr(value, "__wrapped__"):
            for name in [name for name in vars(value) if not name.startswith("_")]:
                self.value(self.name(vars(value), name))

    def _cached_function(self, function: Any) -> None:
        self.value(function.__wrapped__)
        if self._is_own(function.__module__):  # After `cache_clear` it may give something else.
            misses = function.cache_info().misses
            self._tests[id(function)] = ("{0}.cache_info().misses == {1}", (function, misses))

    def _library_function(self, function: object) -> None:
        if makes_a_generator(function):
            self.may_be_impure = True
        elif not is_pure(function):
            self._found_opaque()

    def _function(self, function: FunctionType) -> None:
        module_name, code = function.__globals__.get("__name__"), function.__code__
        # A library's decorator keeps the user's function here.
        self.value(vars(function).get("__wrapped__"))
        if is_ours(module_name):
            return
        if not self._is_own(module_name):
            if package(module_name) not in ("dataclasses", "reprlib", "contextlib"):
                self._library_function(function)
            return
        if vars(function):
            self.value(vars(function))
        else:
            self._tests[id(function)] = ("not {0}", (vars(function),))
        self.code(function)
        reads = reads_of(code)
        self.inspects |= reads.inspects
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, steps in reads.cells:
            if name in cells:
                self._follow(self.cell(cells[name]), steps)
        for name, steps in reads.globals:
            value = self.name(function.__globals__, name)
            self._follow(vars(builtins).get(name) if value is _ABSENT else value, steps)
        for name in reads.imports:
            self._import(name, function.__globals__.get("__package__"), reads.attributes)

    def _import(self, name: str, inside: str | None, attributes: frozenset[str]) -> None:
        names = {name, package(name), f"{inside}.{name}".rstrip(".")}
        modules = [sys.modules[each] for each in names if each in sys.modules]
        if not modules:
            self._found_opaque()
        for namespace in map(vars, modules):
            for attribute in attributes & namespace.keys():
                self.value(self.name(namespace, attribute))

    def _follow(self, value: Any, steps: Sequence[Step]) -> None:
        """Watches what a function reads as `value.a[0].b`, which may be far less than all of the value."""
        while steps and steps[0][0] and has_global(value, steps[0][1]):
            value, steps = self.name(vars(value), steps[0][1]), steps[1:]
        if steps and self._only_writes(value, steps[0][1]):
            return
        if not steps or not self.try_value(value):
            for count in range(len(steps), 0, -1):
                read = partial(_taking, value, steps[:count])
                with suppress(Exception):  # The function may never get to this read.
                    self.iterator(found := read())
                    if self.try_read(found, read):
                        return
            self.value(value)

    def _class(self, kind: type) -> None:
        if makes_a_generator(kind):
            self.may_be_impure = True
            return
        if self._is_own(type(kind).__module__):
            self.value(type(kind))
        for base in kind.__mro__:
            if not self._is_own(base.__module__):
                if not (is_pure(base) or issubclass(base, BaseException) or full_name(base) in _NAMESPACES):
                    self._found_opaque()
                continue
            # A new member may hide an inherited one.
            count = len(vars(base).keys() - {"__slotnames__"})  # Which the first copy or pickle adds.
            self._tests[id(base)] = ("len({0}) - ('__slotnames__' in {0}) == {1}", (vars(base), count))
            members = {name: member for name, member in vars(base).items() if _is_users(name, member)}
            for name, member in members.items():
                self._tests[id(base), name] = ("{0}[{1}] is {2}", (vars(base), name, member))
            self._each(members.values())

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if kind not in (tuple, list, dict) and self.iterator(value):
            self._found_opaque()
        elif isinstance(value, np.ndarray | np.void):
            state = value.shape, value.dtype, value.tobytes()
            self._tests[id(value)] = ("({0}.shape, {0}.dtype, {0}.tobytes()) == {1}", (value, state))
            self._each(value.flat if value.dtype == object else ())
        elif isinstance(value, bytearray | array):
            self._tests[id(value)] = ("bytes({0}) == {1}", (value, bytes(value)))
        elif isinstance(value, _CONTAINERS):
            contents = _contents(value)
            self._tests[id(value)] = ("{0}({1}, {2})", (_holds_same, value, contents))
            self._each(contents)
            if isinstance(value, defaultdict):
                self.value(value.default_factory)
        elif isinstance(value, tuple | frozenset):
            self._each(value)
        elif not (
            isinstance(value, (*_CONSTANT, np.generic, np.dtype))
            or self._is_own(kind.__module__)
            or full_name(kind) in _NAMESPACES
        ):
            self._library_object(value)
            return
        if kind.__module__ == "builtins" or is_ours(kind.__module__):
            return
        self.value(kind)
        if self._is_own(kind.__module__) or full_name(kind) in _NAMESPACES:
            self._attributes(value)
        elif isinstance(value, np.ma.MaskedArray):
            self._found_opaque()

    def _library_object(self, value: Any) -> None:
        self.may_be_impure = True
        if not self.try_read(value, lambda: value):
            self._found_opaque()

    def _attributes(self, value: object) -> None:
        self.value(getattr(value, "__dict__", None))
        for base in type(value).__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is MemberDescriptorType and hasattr(value, name):
                    self._attribute(value, name)

    def holds(self) -> bool:
        """Whether nothing has changed yet."""
        try:
            return all(_compiled(test)(*operands) for test, operands in self._tests.values())
        except (LookupError, ValueError, AttributeError):
            return False

    def replace_reads(self, test: Callable[[], bool]) -> None:
        """Puts a test that covers everything in the place of those that read again."""
        self._tests = {key: each for key, each in self._tests.items() if not callable(key)}
        self._tests[test] = ("{0}()", (test,))

    def unchanged(self) -> Callable[[], bool]:
        """The test, as one function: every launch calls it."""
        objects: dict[str, object] = {}
        tests = []
        for test, operands in self._tests.values():
            names = [f"o{len(objects) + number}" for number in range(len(operands))]
            objects.update(zip(names, operands, strict=True))
            tests.append(test.format(*names))
        exec(
            f"def unchanged():\n try: return {' and '.join(tests) or True}\n"
            " except (LookupError, ValueError, AttributeError): return False",
            objects,
        )
        return objects.pop("unchanged")  # type: ignore[return-value]


@cache
def _compiled(test: str) -> Any:
    return eval("lambda *o: " + test.format("o[0]", "o[1]", "o[2]"))


def has_global(module: Any, name: str) -> bool:
    """Whether it is a module whose attribute is a plain variable. NumPy imports some at their first use."""
    if type(module) is not ModuleType:
        return False
    with suppress(Exception):
        getattr(module, name)
    return name in vars(module)


def _is_transparent(module: ModuleType) -> bool:
    return is_ours(module.__name__) or module.__name__ in PURE_MODULES


def _is_users(name: str, member: object) -> bool:
    """Of a class's members, those that are not the workings of Python, an enum or a named tuple."""
    if name.startswith("__"):
        return callable(member) and name != "__new__"
    return not (name.startswith("_") and name.endswith("_")) and name not in ("_field_defaults", "_abc_impl")


def _taking(value: Any, steps: Sequence[Step]) -> Any:
    for is_attribute, key in steps:
        value = getattr(value, key) if is_attribute else value[key]
    return value


def _reads_same(read: Callable[[], object], before: object) -> bool:
    try:
        return snapshot(read()) == before
    except Exception:  # The next translation reports it, with its line.
        return False


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else list(container)


def _holds_same(container: Any, before: list[Any]) -> bool:
    now = _contents(container)
    return len(now) == len(before) and all(map(operator.is_, now, before))
