"""Finds the variables that annotations name. Python keeps none for one that is postponed or quoted."""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType, FunctionType
from typing import Any

from cubec.lang.inspection.bytecode import codes_in
from cubec.lang.inspection.liveness import names_read
from cubec.lang.session import Misuse


class AnnotationScope:
    """What the functions around a def held when it was decorated."""

    def __init__(self, function: FunctionType, definition: ast.FunctionDef, frame: FrameType | None) -> None:
        self.variables: dict[str, Any] = {}
        self.lost: set[str] = set()
        """Variables of those functions that had no value, or whose function had returned."""
        self.members: dict[str, Any] = {}
        """Of the class that it is a method of, which only its signature sees."""
        self.for_type_checkers: set[str] = set()
        """A pickle fills this in, since the file does not go with it."""
        code = function.__code__
        self.variables |= {each.__name__: each for each in getattr(function, "__type_params__", ())}
        if code.co_qualname == code.co_name:
            return
        wanted = set(annotation_names(definition)) - self.variables.keys()
        while frame and wanted:
            if _defines(frame.f_code, code):
                self._take(frame, wanted, is_innermost=code is function.__code__)
                code = frame.f_code
            frame = frame.f_back
        if wanted and "<locals>" in code.co_qualname:
            self.lost |= wanted & _variables_around(code)

    def _take(self, frame: FrameType, wanted: set[str], is_innermost: bool) -> None:
        code, held = frame.f_code, frame.f_locals
        if code.co_flags & CO_OPTIMIZED:
            own = wanted & {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
            self.variables |= {name: held[name] for name in own if name in held}
            self.lost |= own.difference(held)
            wanted -= own
        elif is_innermost and held is not frame.f_globals:
            self.members = {name: held[name] for name in wanted if name in held}


def _defines(outer: CodeType, code: CodeType) -> bool:
    """A def with type parameters has a function of Python's own around it."""
    return any(
        each is code or (each.co_name.startswith("<generic") and _defines(each, code))
        for each in outer.co_consts
        if isinstance(each, CodeType)
    )


class UndefinedName(Misuse):
    def __init__(self, name: str, hint: str) -> None:
        super().__init__(f"'{name}' is not defined", hint or "define or import it")
        self.name = name


class LostVariable(Misuse):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Python kept no value of '{name}', since only an annotation names it",
            f"use it in the function that holds the def, before the def, as in item = {name}",
        )


def unquoted(annotation: ast.expr) -> ast.expr:
    """Text that is no expression stays text."""
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            parsed = ast.parse(annotation.value.strip(), mode="eval").body
            for node in ast.walk(parsed):
                ast.copy_location(node, annotation)
            return unquoted(parsed)
    return annotation


def annotation_names(definition: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(definition):
        if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
            yield from names_read(unquoted(annotation))


def is_for_type_checkers(name: str, file: str) -> bool:
    """Whether a name that is not defined is one that the file has under `TYPE_CHECKING`."""
    module = _compiled("".join(linecache.getlines(file)))
    if module is None or "TYPE_CHECKING" not in module.co_names:
        return False
    return any(each.opname == "STORE_NAME" and each.argval == name for each in dis.get_instructions(module))


def _variables_around(code: CodeType) -> set[str]:
    def is_it(other: CodeType) -> bool:
        return (other.co_qualname, other.co_firstlineno) == (code.co_qualname, code.co_firstlineno)

    module = _compiled("".join(linecache.getlines(code.co_filename)))
    return {
        name
        for outer in (codes_in(module) if module else ())
        if outer.co_flags & CO_OPTIMIZED and not is_it(outer) and any(map(is_it, codes_in(outer)))
        for name in (*outer.co_varnames, *outer.co_cellvars)
    }


@lru_cache(maxsize=8)
def _compiled(text: str) -> CodeType | None:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        code: CodeType = compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return code
    return None
