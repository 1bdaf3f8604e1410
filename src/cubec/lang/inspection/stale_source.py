"""Detects stale source: whether a function's file still has the text that Python compiled it from."""

from __future__ import annotations
import __future__

import ast
import dis
import os
import re
import struct
import sys
import time
import warnings
from bisect import bisect_left
from contextlib import suppress
from copy import deepcopy
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, FunctionType

from cubec.ir.recursion import deep_recursion
from cubec.lang.inspection.bytecode import codes_in

_STARTED = time.time()
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_IGNORED = ("EXTENDED_ARG", "NOP", "PUSH_NULL", "RESUME")
_MEANINGFUL = re.compile(r"LOAD_|STORE_|BINARY_|UNARY_|COMPARE_OP|CONTAINS_OP|IS_OP|RETURN_CONST")
_MANGLING = re.compile(r"\b_[A-Za-z0-9]\w*?(?=__\w)")


@deep_recursion()
def is_text_of(definition: ast.FunctionDef, function: FunctionType) -> bool:
    held = function.__code__
    try:
        written = _compiled(definition, held)
    except SyntaxError:
        return False
    if _parameters(written) != _parameters(held):
        return False
    if _steps(written) == _steps(held):
        # A local's annotation leaves no trace in the code, so any edit to the file may have been to one.
        return not (
            any(type(node) is ast.AnnAssign for node in ast.walk(definition)) and _is_edited(function)
        )
    if any("@pytest_ar" in code.co_names for code in codes_in(held)):
        return _differs_only_in_asserts(definition, held)
    # An import hook, such as a type checker's, may add code, and so may a notebook.
    loader = type(function.__globals__.get("__loader__")).__name__
    is_plain = loader in ("NoneType", "SourceFileLoader", "AssertionRewritingHook")
    may_be_longer = not is_plain or not os.path.isfile(held.co_filename)
    return may_be_longer and {term[2] for term in _terms(written)} <= {term[2] for term in _terms(held)}


def _differs_only_in_asserts(definition: ast.FunctionDef, held: CodeType) -> bool:
    """pytest rewrites them."""
    definition, lines = deepcopy(definition), set[object]()
    for node in [node for node in ast.walk(definition) if isinstance(node, ast.Assert)]:
        lines.update(range(node.lineno, (node.end_lineno or 0) + 1))
        # As there, what follows `assert False` is compiled.
        node.test = ast.BoolOp(ast.Or(), [ast.Name("unknown", ast.Load()), node.test])
    written = _compiled(ast.fix_missing_locations(definition), held)
    ours, theirs = ({each for each in _terms(code) if each[0] not in lines} for code in (written, held))
    return ours == theirs


def _is_edited(function: FunctionType) -> bool:
    """Whether its file is known to have been saved since Python read it."""
    names, file = function.__globals__, function.__code__.co_filename
    if type(names.get("__loader__")) is not SourceFileLoader or names.get("__file__") != file:
        return False
    with suppress(OSError):
        status = os.stat(file)
        if not _STARTED < status.st_mtime <= time.time():
            return False
        if names.get("__spec__") is None:
            return names.get("__name__") == "__main__"
        # The import left the time and the size of what it read in the bytecode's header.
        header = Path(cache_from_source(file)).read_bytes()[4:16]
        now = struct.pack("<3I", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)
        return not sys.dont_write_bytecode and header[:4] == now[:4] and header != now
    return False


def _compiled(definition: ast.FunctionDef, like: CodeType) -> CodeType:
    """Inside a function that gives it the same closure."""
    outer = ast.parse(f"def outer({', '.join(like.co_freevars)}): pass")
    wrapper, first = outer.body[0], definition.body[0]
    assert isinstance(wrapper, ast.FunctionDef)
    if definition.name == "<lambda>" and isinstance(first, ast.Return) and first.value:
        wrapper.body = [ast.Expr(ast.copy_location(ast.Lambda(definition.args, first.value), definition))]
    else:
        wrapper.body = [
            *[ast.Global([definition.name])] * (definition.name not in like.co_freevars),
            definition,
        ]
    ast.fix_missing_locations(outer)
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # Python gave them at the import.
        module = compile(outer, like.co_filename, "exec", flags, dont_inherit=True)
    return [code for code in codes_in(module) if code.co_name == like.co_name][like.co_name == "outer"]


def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _step(each: dis.Instruction) -> tuple[str, str]:
    """Without what depends on the code around the function, such as whether a name was imported."""
    opname = "LOAD_ATTR" if each.opname == "LOAD_METHOD" else each.opname
    if isinstance(each.argval, CodeType):
        return opname, each.argval.co_name
    if isinstance(each.argval, frozenset):
        return opname, repr(sorted(map(repr, each.argval)))
    if each.opcode in dis.hasconst:
        return opname, hex(each.argval) if type(each.argval) is int else repr(each.argval)
    return opname, "" if each.opcode in _JUMPS else _MANGLING.sub("", repr(each.argval))


def _steps(code: CodeType) -> list[object]:
    steps: list[object] = []
    for inner in codes_in(code):
        kept = [each for each in dis.get_instructions(inner) if each.opname not in _IGNORED]
        offsets = [each.offset for each in kept]
        steps += [(_step(each), each.opcode in _JUMPS and bisect_left(offsets, each.argval)) for each in kept]
    return steps


def _terms(code: CodeType) -> set[tuple[object, ...]]:
    """Its names, constants and operators, each after its line and column."""
    return {
        (each.positions.lineno, each.positions.col_offset, _step(each)[1])
        for inner in codes_in(code)
        for each in dis.get_instructions(inner)
        if _MEANINGFUL.match(each.opname) and each.argval is not None and each.positions
    }
