"""Finds the adapter for an object."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from cubec.runtime.interop import frameworks
from cubec.runtime.interop.adapter import Adapter

_Function = TypeVar("_Function", bound=Callable[..., Any])


def find_adapters() -> list[Adapter]:
    # pkgutil would take longer to import than all the adapters do.
    names = [file.removesuffix(".py") for folder in frameworks.__path__ for file in os.listdir(folder)]
    modules = sorted(name for name in names if name.isidentifier() and not name.startswith("_"))
    return [import_module(f"{frameworks.__name__}.{name}").ADAPTER for name in modules]


ADAPTERS = find_adapters()
_DEFAULT = Adapter()
_MAX_CLASSES = 256


class _AdapterOfClass(dict[type, Adapter]):
    """Launches look here, and a dict answers sooner than `lru_cache` does."""

    def __missing__(self, kind: type) -> Adapter:
        if len(self) >= _MAX_CLASSES:
            self.clear()
        found = self[kind] = next((adapter for adapter in ADAPTERS if adapter.owns(kind)), _DEFAULT)
        return found


adapter_for = _AdapterOfClass().__getitem__


def is_foreign_array(value: object) -> bool:
    return not isinstance(value, type) and (
        hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    )


def entry_point(function: _Function) -> _Function:
    """Marks a function that users call, so that a framework's compiler runs it and does not trace it."""
    for adapter in ADAPTERS:
        adapter.note_entry_point(function)
    return function


def operation_call(function: _Function) -> _Function:
    """Marks the entry point of the library's operations, which a framework's compiler may replace."""
    entry_point(function)
    for adapter in ADAPTERS:
        adapter.note_operation(function)
    return function
