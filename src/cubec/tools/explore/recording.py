"""Runs a compile, and keeps each stage's lines with the places that they come from."""

from dataclasses import replace
from typing import NamedTuple

from cubec.artifact import Artifact
from cubec.diagnostics import CompileError, InternalError, Location
from cubec.driver.compilation import Compilation
from cubec.driver.pass_manager import PassManager
from cubec.driver.sources import Text
from cubec.driver.stages import Stage
from cubec.ir.module import Module
from cubec.ir.printer import print_module
from cubec.options import CompileOptions
from cubec.tools.explore.positions import Line, Place, file_name, read_lines


class Recorded(NamedTuple):
    stage: Stage
    lines: list[Line]


class Recording(NamedTuple):
    stages: list[Recorded]
    passes: PassManager
    outcome: Artifact | CompileError | InternalError
    """After a failure, `stages` has those before it."""


def record(source: Text | Module, options: CompileOptions) -> Recording:
    """An error that comes before the first pass is passed on."""
    stages: list[Stage] = []
    aliases = _Aliases()

    def observe(stage: Stage) -> None:
        if stage.step and stage.step.inlines:
            for kernel in compilation.passes.kernels:
                for op in (kernel, *kernel.body.all_ops()):
                    op.loc = aliases.hide(op.loc)
            inlined = Module({kernel.symbol: kernel for kernel in compilation.passes.kernels})
            stage = stage._replace(text=print_module(inlined, locations=True))
        stages.append(stage)

    compilation = Compilation(source, replace(options, line_info=True), observe)
    compilation.passes.input.by_line = False  # The page follows each op, so it needs the columns.
    outcome: Artifact | CompileError | InternalError
    try:
        outcome = compilation.run()
    except InternalError as crash:
        outcome = crash
    except CompileError as refusal:
        outcome = _without_aliases(refusal, Compilation(source, options))
    recorded: list[Recorded] = []
    for stage in stages:
        if recorded and stage.text == recorded[-1].stage.text:
            lines = recorded[-1].lines
        else:
            lines = [
                Line(text, aliases.reveal(place)) for text, place in read_lines(stage.text, stage.language)
            ]
        recorded.append(Recorded(stage, lines))
    return Recording(recorded, compilation.passes, outcome)


def _without_aliases(refusal: CompileError, unobserved: Compilation) -> CompileError:
    """A refusal must name the user's files, so a compile that nothing observes makes it again."""
    try:
        unobserved.run()
    except CompileError as plain:
        return plain
    return refusal


class _Aliases:
    """Plain names, each for a file and the calls that lead into it.

    No stage writes a line's calls, and LLVM's cannot spell every path. But each writes a file's name.
    """

    def __init__(self) -> None:
        self._names: dict[Place, str] = {}
        self._meanings: dict[str, Place] = {}

    def hide(self, place: Location | None) -> Location | None:
        if place is None:
            return None
        calls = []
        caller: Location | None = place.caller
        while caller:
            calls.append((file_name(caller.file), caller.line))
            caller = caller.caller
        meaning = Place(file_name(place.file), 0, 0, tuple(calls))
        name = self._names.setdefault(meaning, f"cubec.alias.{len(self._names)}")
        self._meanings[name] = meaning
        return place._replace(file=name, caller=None)

    def reveal(self, place: Place | None) -> Place | None:
        if place and (meaning := self._meanings.get(place.file)):
            return Place(meaning.file, place.line, place.column, meaning.calls)
        return place
