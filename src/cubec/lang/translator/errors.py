"""Turns whatever goes wrong in a translation into a diagnostic at the user's line."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType

import cubec
from cubec.diagnostics import CompileError, Diagnostic, Location, Note, diagnostic, suggestion
from cubec.lang.inspection.libraries import is_library, is_ours
from cubec.lang.limits import check_step
from cubec.lang.session import Misuse, NeedsTranslation, session
from cubec.lang.translator.ordinary import note_failure
from cubec.lang.values.expr import NOT_FOR_NUMPY, WHAT_TILES_TAKE, is_tile

_MAX_CALLS_SHOWN = 3
_OUR_FOLDER = os.path.join(os.path.dirname(cubec.__file__), "")
_WHAT_VALUES_TAKE = "memory takes subscripts; numbers take operators and the functions of math and cubec.lang"
_RAISED_BY_PYTHON = "Python raised this while the kernel was compiled"
_TILE_METHODS_ELSEWHERE = {
    **dict.fromkeys(("to", "cast", "half"), "t.astype(f16)"),
    **dict.fromkeys(("trans", "permute"), "t.T or t.transpose(1, 0)"),
    **dict.fromkeys(("expand_dims", "unsqueeze"), "t[:, None]"),
    "float": "t.astype(f32)",
    "view": "bitcast(t, i32) for its bits, or t.reshape for another shape",
    "item": "a subscript for each axis, as in t[0, 0]",
    "clamp": "t.clip(low, high)",
    "cumprod": "exp(log(t).cumsum(axis)), if the elements are positive",
}
_ELSEWHERE = {
    "grid": "absolute_pos_x() and absolute_pos_y()",
    "gridsize": "cube_count() * cube_dim()",
    "threadIdx": "unit_pos_x()",
    "blockIdx": "cube_pos_x()",
    "blockDim": "cube_dim_x()",
    "gridDim": "cube_count_x()",
    "syncthreads": "sync_cube()",
}
"""CUDA's and Numba's names."""


@contextmanager
def errors_at(place: Location) -> Iterator[None]:
    """For work before a translation."""
    try:
        yield
    except Exception as error:
        _raise_at(error, place)
        raise


class At:
    """One step of a translation, which gives its place to the ops that it writes and to its errors.

    Every node of the tree enters one, and generators here would take a third of a translation.
    """

    def __init__(self, place: Location) -> None:
        self.session, self.place = session(), place

    def __enter__(self) -> None:
        current = self.session
        current.steps += 1
        try:
            check_step(current)
        except Misuse as error:
            _raise_at(error, self.place)
        self.outer = current.place
        # Not through `Builder.at`, which checks and copies the place each time.
        current.place = current.builder._place = self.place
        current.depth += 1

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        current = self.session
        current.place = current.builder._place = self.outer
        current.depth -= 1
        if error is not None:
            note_failure(error)
            _raise_at(error, self.place)


def users_call() -> Location:
    """The line by which the running code entered cubec."""
    frame = sys._getframe(1)
    while frame.f_back and (is_ours(name := frame.f_globals.get("__name__")) or name == "contextlib"):
        frame = frame.f_back
    return _whole_line(frame, frame.f_lineno)


def called_from(found: Diagnostic, caller: Location | None, by_us: bool) -> Diagnostic:
    """Adds the innermost calls, and no more. How the library reached a user's function is of no use."""
    if caller and found.location and os.path.dirname(found.location.file) == os.path.dirname(__file__):
        return replace(found, location=caller)  # A func of ours that stands in for a builtin.
    calls = [note for note in found.notes if note.location]
    if by_us and found.location and not found.location.file.startswith(_OUR_FOLDER):
        return found
    if len(calls) >= _MAX_CALLS_SHOWN or any(note.location == caller for note in found.all_notes()):
        return found
    remedies = [note for note in found.notes if not note.location]
    return replace(found, notes=(*calls, Note("in this call", caller), *remedies))


def _raise_at(error: BaseException, place: Location) -> None:
    if isinstance(error, Exception) and not isinstance(error, CompileError):
        raise CompileError([diagnostic(_innermost_place(error, place), *_explain(error))]) from None


def _helpers(error: Exception) -> list[tuple[FrameType, int]]:
    """The lines of the user's ordinary functions that it came through."""
    steps = traceback.walk_tb(error.__traceback__)
    return [
        (frame, line)
        for frame, line in steps
        if not is_library(frame.f_globals.get("__name__")) and frame.f_code.co_filename != "<annotation>"
    ]


def _innermost_place(error: Exception, place: Location) -> Location:
    """If the error arose in one of the user's ordinary helpers, that line is the place."""
    for frame, line in _helpers(error)[-_MAX_CALLS_SHOWN:]:
        inner = _whole_line(frame, line)
        if inner != place._replace(caller=None):
            place = inner._replace(caller=place)
    return place


def _whole_line(frame: FrameType, line: int) -> Location:
    text = linecache.getline(frame.f_code.co_filename, line)
    indent = len(text) - len(text.lstrip())
    return Location(frame.f_code.co_filename, line, indent + 1, len(text.strip()))


def _explain(error: Exception) -> tuple[str, str]:
    """The cause and a way out."""
    if isinstance(error, NeedsTranslation) and error.remedy.startswith("mark the") and not _helpers(error):
        return error.message, "write this call out with if or a loop"
    if isinstance(error, Misuse):
        return error.message, error.remedy
    if isinstance(error, RecursionError):
        return "calls or expressions nest too deeply for Python", "use a loop, or several statements"
    if isinstance(error, MemoryError):
        return "this needs more memory than there is at compile time", "keep large data in a Buffer"
    if isinstance(error, AttributeError) and is_tile(error.obj):
        return f"a tile has no attribute '{error.name}'", _instead_of_method(error)
    text, remedy = str(error), _RAISED_BY_PYTHON
    if "'Expr'" in text and "ufunc" in text:
        return NOT_FOR_NUMPY, "call the ufunc on numbers, in a kernel or a function marked @cubec.func"
    for ours, theirs in (("'Expr'", "a run-time number"), ("'Memory'", "memory")):
        if ours in text:
            text = text.replace(f"{ours} object", theirs).replace(ours, theirs)
            remedy = _WHAT_VALUES_TAKE
    return f"{type(error).__name__}: {text}", _likely_name(error) or remedy


def _instead_of_method(error: AttributeError) -> str:
    if error.name in _TILE_METHODS_ELSEWHERE:
        return f"write {_TILE_METHODS_ELSEWHERE[error.name]}"
    if error.name in ("abs", *sys.modules["cubec.lang"].__all__):
        return f"it is a function: write {error.name}(t)"
    return _likely_name(error) or WHAT_TILES_TAKE


def _likely_name(error: Exception) -> str:
    if isinstance(error, AttributeError) and error.name:
        return suggestion(error.name, [name for name in dir(error.obj) if not name.startswith("_")])
    if isinstance(error, NameError) and error.name:
        return name_hint(error.name, [])
    return ""


def name_hint(name: str, known: list[str]) -> str:
    """For a name that is not defined: where to import it from, or the one that was meant."""
    exported = sys.modules["cubec.lang"].__all__
    if name in exported:
        return f"import it: from cubec.lang import {name}"
    if name in _ELSEWHERE:
        return f"cubec.lang has {_ELSEWHERE[name]} for that"
    return suggestion(name, [*known, *exported])
