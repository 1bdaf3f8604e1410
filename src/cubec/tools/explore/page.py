"""Puts a recorded compile, its sources, the style and the scripts in one HTML file."""

import base64
import hashlib
import linecache
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import jinja2

from cubec.artifact import Artifact, KernelManifest
from cubec.diagnostics import CompileError, Diagnostic, InternalError, escaped
from cubec.driver.stages import CUBE
from cubec.ir.functions import Source
from cubec.options import CompileOptions
from cubec.tools.explore.changes import compare
from cubec.tools.explore.colours import Palette
from cubec.tools.explore.positions import Line, Place, file_name
from cubec.tools.explore.recording import Recorded, Recording, Remarks

_MESSAGE_WIDTH = 42
"""What a pane has room for, beside two others."""


def render(recording: Recording, source: Source, constants: Mapping[str, str]) -> str:
    """`source` is the file that was compiled, and `constants` are the values that it was given."""
    name = file_name(source.file)
    options, outcome = recording.passes.options, recording.outcome
    sources = dict(_sources(recording, name, source.text))
    tables = _Tables()
    stages = [tables.source(file, text, recording.remarks) for file, text in sources.items()]
    stages += map(tables.stage, recording.stages, [None, *recording.stages])
    times = [0] * len(sources) + [round(each.stage.seconds, 6) for each in recording.stages]
    if not isinstance(outcome, Artifact):
        stages.append(tables.failure(outcome))
        times.append(0)
    style, script = _asset("page.css"), "".join(map(_asset, ("pane.js", "address.js", "page.js")))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_asset("page.html.jinja") + "\n").render(
        title=os.path.basename(name),
        settings=[
            options.format,
            options.properties.arch,
            options.mode,
            f"-O{options.opt_level}",
            *(f"{constant}={value}" for constant, value in constants.items()),
        ],
        resources=_resources(outcome, options) if isinstance(outcome, Artifact) else {},
        times=times,
        data={"stages": stages, **tables.contents()},
        style=style,
        script=script,
        style_hash=_digest(style),
        script_hash=_digest(script),
    )


def _resources(artifact: Artifact, options: CompileOptions) -> dict[str, list[tuple[str, str]]]:
    """What each kernel takes of its device, as labels and values."""
    measured = options.target.emitter(options).resources(artifact)
    return {
        kernel["name"]: _declared(kernel) + measured.get(kernel["symbol"], [])
        for kernel in artifact.manifest["kernels"]
    }


def _declared(kernel: KernelManifest) -> list[tuple[str, str]]:
    facts = [("cube", " × ".join(map(str, kernel["cube_dim"])))]  # noqa: RUF001
    if "cluster_dim" in kernel:
        facts.append(("cluster", " × ".join(map(str, kernel["cluster_dim"]))))  # noqa: RUF001
    facts.append(("shared memory", f"{kernel['shared_bytes']:,} B"))
    if "scratch_bytes" in kernel:
        facts.append(("scratch", f"{kernel['scratch_bytes']:,} B"))
    return [*facts, ("features", ", ".join(kernel["features"]) or "none")]


def _sources(recording: Recording, name: str, source: str) -> Iterator[tuple[str, str]]:
    """The input, and the other files that its places name. A page is passed on, so it takes only code."""
    places = {line.place for line in recording.stages[0].lines if line.place}
    named = {place.file for place in places} | {file for place in places for file, _ in place.calls}
    if name in named:
        yield name, source
    for file in sorted(named - {name}):
        is_code = os.path.isfile(file) and os.path.realpath(file).lower().endswith((".py", ".cube"))
        if is_code and (lines := linecache.getlines(file)):
            yield file, "".join(lines)


class _Tables:
    """Each file, place, token and line is in the page once, and stages hold their numbers."""

    def __init__(self) -> None:
        self._palette = Palette()
        self._files: dict[str, int] = {}
        self._places: dict[Place | None, int] = {None: 0}

    def source(self, file: str, text: str, remarks: Remarks) -> dict[str, Any]:
        language = "python" if file.lower().endswith(".py") else "cube"
        lines = re.split(
            r"\r\n?|\n" if language == "python" else r"\r?\n", text.removeprefix("\ufeff").rstrip()
        )
        return {
            "name": os.path.basename(file),
            "title": file,
            "group": "source",
            "isSource": True,
            "file": self._file(file),
            "lines": self._palette.paint_source(lines, language),
            "places": [self._place(Place(file, number + 1, 0)) for number in range(len(lines))],
            "remarks": {
                line: [(self._place(place), remark.message, remark.advice) for place, remark in found]
                for (named, line), found in remarks.items()
                if named == file
            },
        }

    def stage(self, recorded: Recorded, before: Recorded | None) -> dict[str, Any]:
        stage, lines = recorded
        is_pass = stage.language is CUBE
        entry: dict[str, Any] = {
            "name": stage.name if is_pass else stage.language.title,
            "title": stage.file_name,
            "group": "passes" if is_pass else "code",
            "ops": stage.ops,
        }
        if before and is_pass:
            if lines == before.lines:
                return entry | {"hunks": []}
            entry["hunks"] = list(_hunks(before.lines, lines))
        return entry | {
            "lines": self._palette.paint([line.text for line in lines], stage.language),
            "places": [self._place(line.place) for line in lines],
        }

    def failure(self, error: CompileError | InternalError) -> dict[str, Any]:
        diagnostics = error.diagnostics if isinstance(error, CompileError) else [Diagnostic(str(error))]
        lines = [line for diagnostic in diagnostics for line in _explained(diagnostic)]
        return {
            "name": "errors",
            "title": "Why the compile stopped",
            "group": "failure",
            "lines": self._palette.paint_source([line.text for line in lines], "text"),
            "places": [self._place(line.place) for line in lines],
        }

    def contents(self) -> dict[str, Any]:
        places = [
            place
            and (
                self._file(place.file),
                *place[1:3],
                [(self._file(file), line) for file, line in place.calls],
            )
            for place in self._places
        ]
        palette = self._palette
        return {
            "files": list(self._files),
            "places": places,
            "tokens": list(palette.tokens),
            "lines": list(palette.lines),
        }

    def _file(self, file: str) -> int:
        return self._files.setdefault(file, len(self._files))

    def _place(self, place: Place | None) -> int:
        return self._places.setdefault(place, len(self._places))


def _hunks(before: list[Line], after: list[Line]) -> Iterator[tuple[int, int, int, int, Any]]:
    """Ranges of old lines and of the new ones that replace them; for one edited line, the names it keeps."""
    changes = compare(before, after)
    old_start = start = 0
    for old, new in (*changes.pairs, (len(before), len(after))):
        if old > old_start or new > start:
            yield old_start, old, start, new, None
        if new in changes.edited:
            yield old, old + 1, new, new + 1, changes.edited[new]
        old_start, start = old + 1, new + 1


def _explained(diagnostic: Diagnostic) -> Iterator[Line]:
    """With no excerpts: the source is beside it, and a place may name a file that is not code."""
    for number, (message, location) in enumerate(
        [(diagnostic.message, diagnostic.location), *diagnostic.all_notes()]
    ):
        heading = f"{location}: " * bool(location) + ("note: " if number else "error: ")
        place = location and Place(file_name(location.file), location.line, location.column)
        for text in textwrap.wrap(heading + escaped(message, "\n"), _MESSAGE_WIDTH, subsequent_indent="  "):
            yield Line(text, place)
    yield Line("", None)


def _asset(name: str) -> str:
    return files("cubec.tools.explore").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    """How the page's security policy names the only style and script that may run."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
