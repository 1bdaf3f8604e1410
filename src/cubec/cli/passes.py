"""Reads `--passes`, where a pass of the user's is FILE.py:FUNCTION."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cubec.cli import params
from cubec.diagnostics import CompileError, Location, suggestion

if TYPE_CHECKING:
    from cubec.ir import Rewriter
    from cubec.options import OwnPass

_OWN = re.compile(r"(?<=\.py):", re.IGNORECASE)


def files_of(given: Iterable[str]) -> list[str]:
    """They are inputs, which no output may overwrite."""
    return [_OWN.split(item)[0] for item in _items(given) if _OWN.search(item)]


def chosen_passes(given: Iterable[str]) -> list[str | OwnPass]:
    """It runs the files, once the other names have been checked."""
    items = _items(given)
    for item in items:
        from cubec.driver.opt import WHOLE_PIPELINE, find_pass

        if not _OWN.search(item) and item != WHOLE_PIPELINE:
            with params.errors_of("--passes"):
                find_pass(item)
    return [_own_pass(item) if _OWN.search(item) else item for item in items]


def _items(given: Iterable[str]) -> list[str]:
    items = []
    for text in given:
        from cubec.driver.opt import split_passes  # With no passes, a cache hit loads no compiler.

        items += split_passes(text)
    return items


def _own_pass(item: str) -> OwnPass:
    from cubec.cli.python_files import PythonModule
    from cubec.driver.opt import read_options, typed_options
    from cubec.driver.sources import Text, read_input

    path, rest = _OWN.split(item, maxsplit=1)
    name, given = read_options(rest)
    source = read_input(path)
    python = PythonModule(path, source.content if isinstance(source, Text) else "")
    functions = {name: value for name, value in python.names.items() if inspect.isfunction(value)}
    if name not in functions:
        remedy = suggestion(name, functions) or f"write def {name}(kernel): at its top level"
        raise CompileError.at(Location(path), f"it has no function named '{name}'", remedy)
    chosen = typed_options(name, functions[name], given)

    def run(kernel: Rewriter) -> object:
        with python.running(f"this came from the pass {name}"):
            return functions[name](kernel, **chosen)

    run.__name__ = name
    return run
