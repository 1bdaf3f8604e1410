"""Exports that are imported on first use, so that a program pays only for the parts it touches."""

import sys
import time
from collections.abc import Callable
from importlib import import_module

IMPORTED_AT = time.time()
"""When this process began to read the package. A later edit may reach only some of its modules."""


def lazy_exports(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the `__init__.pyi` that type checkers read.

    Each export is one line there: `from module import name as name`.
    """
    names = vars(sys.modules[package])
    with open(f"{names['__path__'][0]}/__init__.pyi", encoding="utf-8") as stub:
        imports = [line.split() for line in stub if line.startswith("from ") and " as " in line]
    homes = {name: module for _, module, _, name, _, _ in imports}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes[name]
        is_submodule = home == package
        names[name] = import_module(f"{home}.{name}") if is_submodule else getattr(import_module(home), name)
        return names[name]

    return load, lambda: [*homes, *(name for name in names if name.startswith("__"))], list(homes)
