"""A Python function's syntax tree, and the places in it."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import weakref
from copy import deepcopy
from functools import cache, lru_cache
from itertools import pairwise
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any

from cubec.diagnostics import CompileError, Location
from cubec.lang.inspection.libraries import is_ours
from cubec.lang.inspection.liveness import Liveness
from cubec.lang.inspection.stale_source import is_text_of

_NAMES = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}
_sources: dict[int, FunctionSource] = {}


def source_of(function: FunctionType) -> FunctionSource:
    """The functions that a factory makes share their code, so its file may change after the first call."""
    code = function.__code__
    if id(code) not in _sources:
        keep_source(function, FunctionSource(function))
    return _sources[id(code)]


def keep_source(function: FunctionType, source: FunctionSource) -> None:
    code = function.__code__
    if _sources.setdefault(id(code), source) is source:
        weakref.finalize(code, _sources.pop, id(code), None).atexit = False


class FunctionSource:
    """It is read when the function is decorated, since its file may change before the first launch."""

    is_unpickled = False
    """If so, this machine may lack its file, or have another of that name."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.file, place = code.co_filename, Location(code.co_filename, code.co_firstlineno)
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise CompileError.at(place, "only a plain def can be a kernel or a func", "leave async out")
        try:
            linecache.checkcache(self.file)
            # getsourcelines would unwrap a function, and for its code would search every module.
            lines, start = inspect.findsource(function)
            if code.co_name == "<lambda>":
                found = _find_lambda(lines, code)
                start, self.lines = found.lineno - 1, lines[found.lineno - 1 : found.end_lineno]
            else:
                self.lines = inspect.getblock(lines[start:])
                found = _parse(self.lines, start)
            self.first_line = start + 1
        except (OSError, SyntaxError, TokenError, ValueError, IndexError):
            found = None
        except (RecursionError, MemoryError):
            raise CompileError.at(
                place, f"{code.co_name} nests too deeply for Python's parser", "use several statements"
            ) from None
        if not isinstance(found, ast.FunctionDef) or found.name != code.co_name:
            raise CompileError.at(
                place,
                f"Python has not kept the source of {code.co_name}",
                "define it in a file or a notebook cell, not in exec, python -c or standard input",
                "its file may have changed; import it again" if os.path.isfile(self.file) else "",
            )
        if not is_ours(function.__globals__.get("__name__")) and not is_text_of(found, function):
            raise CompileError.at(
                place,
                f"the source of {code.co_name} is not the text that Python ran",
                "its file may have changed; import it again",
            )
        self.definition = _mangled(found, code.co_qualname)
        self._start_caches()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not callable(value)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_unpickled=True)
        self._start_caches()

    def _start_caches(self) -> None:
        self.liveness = cache(Liveness)
        """Of the function or of one inside it, at first need: an import defines many that never run."""
        self.place = cache(self._find_place)
        self.may_fault = cache(_may_fault)

    def _find_place(self, node: ast.AST) -> Location:
        line, start = getattr(node, "lineno", self.first_line), getattr(node, "col_offset", 0)
        text = self.lines[line - self.first_line].rstrip().encode()
        end = getattr(node, "end_col_offset", None) if getattr(node, "end_lineno", None) == line else None
        # The tree counts bytes, and a caret counts characters.
        column, length = len(text[:start].decode()) + 1, len(text[start:end].decode())
        return Location(self.file, line, column, length, text.decode() if self.is_unpickled else None)


def _may_fault(node: ast.AST) -> bool:
    """Whether an expression calls, loads or assigns, so that it must not run where Python would skip it."""
    return any(isinstance(each, ast.Call | ast.Subscript | ast.NamedExpr) for each in ast.walk(node))


def _parse(lines: list[str], lines_before: int) -> ast.stmt:
    """The first statement, with the file's own line numbers."""
    # As the body of an `if`, an indented function parses with its columns as they are.
    indented = lines[0][:1] in " \t"
    first = ast.parse("if 1:\n" * indented + "".join(lines)).body[0]
    found = first.body[0] if isinstance(first, ast.If) else first
    return ast.increment_lineno(found, lines_before - indented)


@lru_cache(maxsize=8)
def _lambdas(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]


def _find_lambda(lines: list[str], code: CodeType) -> ast.stmt:
    """As a def. Of those on its line, it is the innermost whose body holds all its instructions."""
    spans = [((line, start), (last, end)) for line, last, start, end in code.co_positions() if end]

    def is_it(node: Any) -> bool:
        body = node.body
        first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return node.lineno == code.co_firstlineno and all(first <= a and b <= last for a, b in spans)

    node = deepcopy([each for each in _lambdas("".join(lines)) if is_it(each)][-1])
    body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    definition = ast.FunctionDef(name=code.co_name, args=node.args, body=body, decorator_list=[])
    return ast.copy_location(definition, node)


def _mangled(definition: ast.FunctionDef, qualified_name: str) -> ast.FunctionDef:
    """In a class, Python puts the class's name before each private name."""
    scopes = qualified_name.split(".")
    classes = [name for name, inner in pairwise(scopes) if "<" not in name and inner != "<locals>"]
    prefix = f"_{classes[-1].lstrip('_')}" if classes else ""
    for node in ast.walk(definition) if prefix.strip("_") else ():
        field = _NAMES.get(type(node)) if node is not definition else None
        if field and (name := getattr(node, field)).startswith("__") and not name.endswith("__"):
            setattr(node, field, prefix + name)
    return definition
