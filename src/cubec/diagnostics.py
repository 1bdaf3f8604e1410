"""Places in a source, messages about them, and the errors that carry those messages."""

from __future__ import annotations

import linecache
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_EXCERPT_WIDTH = 160


class Location(NamedTuple):
    """A place in a source file. Lines and columns count from 1; line 0 stands for the whole file."""

    file: str
    line: int = 0
    column: int = 1
    length: int = 1
    """0, in the first column, stands for the whole line."""
    text: str | None = None
    """The source line, if cubec read it; a frontend's line is looked up when it is shown."""
    caller: Location | None = None
    """The call through which this place was inlined."""

    def __str__(self) -> str:
        return escaped(f"{self.file}:{self.line}:{self.column}" if self.line else self.file)

    def excerpt(self) -> list[str]:
        """The source line and a row of carets under this place, or nothing if the line is unknown."""
        text = self.text
        # A notebook's cells are in the line cache alone.
        if text is None and (self.file in linecache.cache or os.path.isfile(self.file)):
            text = linecache.getline(self.file, self.line).rstrip("\n") or None
        if text is None:
            return []
        start, length = max(self.column - 1, 0), self.length
        if not start and not length:
            start, length = len(text) - len(text.lstrip()), len(text.strip())
        first = max(0, start - _EXCERPT_WIDTH // 2) if len(text) > _EXCERPT_WIDTH else 0
        shown = text[first : first + _EXCERPT_WIDTH]
        before = _columns(shown[: start - first])
        through = _columns(shown[: start - first + length])
        carets = " " * before + "^" * max(through - before, 1)
        return [f"{self.line:>5} | {_printable(shown)}", f"      | {carets}"]


def escaped(text: str, spared: str = "") -> str:
    """With an escape, as Python writes it, for each character that could drive a terminal or hide text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in spared else repr(char)[1:-1] for char in text)


def _printable(text: str) -> str:
    """An escape would move the carets."""
    return "".join(char if char.isprintable() else "?" for char in text.expandtabs(4))


def _columns(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in _printable(text)
    )


class Note(NamedTuple):
    """More about a diagnostic: the way out, or another place that is part of the cause."""

    message: str
    location: Location | None = None


@dataclass(frozen=True)
class Diagnostic:
    """One error in the input: its place, its cause and a way out."""

    message: str
    location: Location | None = None
    notes: tuple[Note, ...] = field(default=())

    def all_notes(self) -> list[Note]:
        """The calls that led to the place, innermost first, and then `notes`."""
        calls, place = [], self.location
        while place and (place := place.caller):
            calls.append(Note("in this call", place))
        return [*calls, *self.notes]

    def __str__(self) -> str:
        place = self.location
        lines = [f"{place}: error: {self.message}" if place else f"error: {self.message}"]
        if place:
            lines += place.excerpt()
        for note in self.all_notes():
            if note.location:
                lines += [f"{note.location}: note: {note.message}", *note.location.excerpt()]
            else:
                lines.append(f"  note: {note.message}")
        return escaped("\n".join(lines), spared="\n")


def diagnostic(location: Location | None, message: str, *notes: str | Note) -> Diagnostic:
    return Diagnostic(message, location, tuple(Note(n) if isinstance(n, str) else n for n in notes if n))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The words "did you mean 'x'?" for the choice nearest to a mistyped word, or "" if none is near."""
    from difflib import get_close_matches

    spellings = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word[:100].lower(), spellings, n=1)
    return f"did you mean '{spellings[nearest[0]]}'?" if nearest else ""


class CubecError(Exception):
    """The base of every error that cubec raises on purpose."""


class CompileError(CubecError):
    """The input cannot be compiled. `diagnostics` holds every independent error that was found."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        self.diagnostics = tuple(dict.fromkeys(diagnostics))
        super().__init__(self.diagnostics)

    @classmethod
    def at(cls, location: Location | None, message: str, *notes: str | Note) -> CompileError:
        return cls([diagnostic(location, message, *notes)])

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class LaunchError(CubecError):
    """A launch was refused before anything ran."""


class DeviceError(CubecError):
    """A device is missing, or its driver reported a failure."""


class KernelFault(CubecError):
    """A running kernel failed an `assert`, a `validate` bounds check or a check of the sanitizer."""

    def __init__(self, report: str | Diagnostic) -> None:
        super().__init__(report)
        self.report = report
        """A diagnostic for what only the interpreter finds; plain text for what every device does."""


class InternalError(CubecError):
    """A bug in cubec. `stage` names the pass or emitter, and `reproducer` is IR that shows it."""

    def __init__(self, stage: str, cause: str, reproducer: str) -> None:
        super().__init__(stage, cause, reproducer)
        self.stage = stage
        self.cause = cause
        self.reproducer = reproducer

    def __str__(self) -> str:
        return f"internal error in {self.stage}: {self.cause}"
