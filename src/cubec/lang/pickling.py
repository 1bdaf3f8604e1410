"""How kernels and funcs are pickled: by name or by value, whichever the pickler does for a function there.

`pickle` takes a function of the main script by name, which multiprocessing relies on, and cloudpickle takes
it by value. `__reduce__` is not told which of them is asking. So it returns two empty functions whose names
lead through the object, as `saxpy._marker` does, and the pickler's treatment of those decides.
"""

from __future__ import annotations

import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from types import FunctionType
from typing import Any, SupportsIndex
from weakref import WeakValueDictionary

from cubec.diagnostics import CompileError
from cubec.lang.inspection.bytecode import codes_in
from cubec.lang.inspection.libraries import is_library
from cubec.lang.inspection.source import FunctionSource, keep_source, source_of
from cubec.lang.values.annotations import TypeForm
from cubec.lang.values.structs import UNPICKLED_HINTS
from cubec.support.signatures import annotations_of

_DOTTED_NAMES = 4
"""The first protocol that can name an attribute of an object without pickling the object."""
_MOST_ITEMS = 1024
"""A longer list is a table of numbers, and is not searched for classes."""

_originals: WeakValueDictionary[int, Picklable] = WeakValueDictionary()
"""By the id of the marker that each keeps."""


class Picklable:
    """A subclass has the `__module__` and `__qualname__` of its function."""

    __qualname__: str

    def _constructor_arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if int(protocol) < _DOTTED_NAMES and (name := self._importable_name()):
            return name
        # The object must exist before its state does, since a func may call itself.
        return _original_or_empty, (type(self), self._marker), self._carrier

    def __setstate__(self, carrier: Any) -> None:
        if not vars(self):
            type(self).__init__(self, *carrier.arguments)

    def _importable_name(self) -> str | None:
        # Its name may be that of a class method or a tuned kernel, which holds it.
        for inside in ("", ".kernel", ".__func__", ".__func__.kernel"):
            name = self.__qualname__ + inside
            with suppress(AttributeError):
                found: object = attrgetter(name)(sys.modules.get(self.__module__))
                if found is self:
                    return name
        if self.__module__ in ("__main__", "__mp_main__"):  # It may have come from a factory.
            script = vars(sys.modules[self.__module__]).copy()
            return next((name for name, value in script.items() if value is self), None)
        return None

    @property
    def _marker(self) -> Any:
        """If it is pickled by name, the process that unpickles it has the original."""
        marker = self._named_function("_marker")
        _originals[id(marker)] = self
        return marker

    @property
    def _carrier(self) -> Any:
        """If it is pickled by value, it takes the state along."""
        carrier = self._named_function("_carrier")
        carrier.arguments = _Arguments(self)
        return carrier

    def _named_function(self, attribute: str) -> Any:
        function = vars(self).setdefault(attribute, FunctionType((lambda: None).__code__, {}))
        function.__module__ = self.__module__
        function.__qualname__ = f"{self._importable_name() or self.__qualname__}.{attribute}"
        return function


class _Arguments:
    def __init__(self, owner: Picklable) -> None:
        self._owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self._owner._constructor_arguments()),)


def _original_or_empty(kind: type[Picklable], marker: Any) -> Any:
    return _originals.get(id(marker)) or object.__new__(kind)


class Surroundings:
    """What translating a function needs, and a pickler leaves out because the bytecode does not use it."""

    def __init__(
        self, function: FunctionType, annotation_names: Iterable[str], values: Iterable[Any]
    ) -> None:
        """`values` are whatever else its annotations refer to."""
        known = function.__globals__
        self._function = function
        self._globals = {name: known[name] for name in annotation_names if name in known}
        self._sources: list[tuple[FunctionType, FunctionSource]] = [(function, source_of(function))]
        self._hints: list[tuple[type, dict[str, Any]]] = []
        """The types of a struct's fields. If they are postponed, only the class's module can give them."""
        waiting, seen = [function, *self._globals.values(), *values], dict[int, object]()
        while waiting:
            if id(value := waiting.pop()) not in seen:
                seen[id(value)] = value
                waiting += self._visit(value)

    def _visit(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind is FunctionType and (value is self._function or not is_library(value.__module__)):
            if value.__code__.co_name == "<lambda>" and value is not self._function:
                with suppress(CompileError):
                    self._sources.append((value, source_of(value)))
            yield from _used_by(value)
        elif issubclass(kind, type) and not is_library(value.__module__):
            with suppress(Exception):  # An annotation may be any expression. A kernel that needs it says so.
                hints = UNPICKLED_HINTS.get(value) or typing.get_type_hints(value, include_extras=True)
                self._hints.append((value, hints))
                yield from hints.values()
            yield from (*value.__bases__, *vars(value).values())
        elif issubclass(kind, tuple | list | dict):
            yield kind
            if len(value) <= _MOST_ITEMS:
                yield from value.values() if isinstance(value, dict) else value
        elif kind is TypeForm:
            yield from value._parts
        elif kind in (staticmethod, classmethod, property):
            yield value.fget if kind is property else value.__func__
        elif not is_library(kind.__module__):
            yield from (kind, getattr(value, "__dict__", None))
        else:
            yield from (typing.get_origin(value), *typing.get_args(value))

    def restore(self) -> None:
        for name, value in self._globals.items():  # An importable function has them already.
            self._function.__globals__.setdefault(name, value)
        for function, source in self._sources:
            keep_source(function, source)
        UNPICKLED_HINTS.update(self._hints)


def _used_by(function: FunctionType) -> Iterator[Any]:
    yield from (annotations_of(function), function.__defaults__, function.__kwdefaults__)
    for code in codes_in(function.__code__):
        yield from map(function.__globals__.get, code.co_names)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            yield cell.cell_contents
