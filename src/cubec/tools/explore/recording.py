"""Runs a compile, and keeps each stage's lines with the places that they come from."""

import re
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
from cubec.passes.remarks import Remark
from cubec.tools.explore.moved import with_lost_places
from cubec.tools.explore.positions import Line, Place, file_name, read_lines

Remarks = dict[tuple[str, int], list[tuple[Place, Remark]]]
"""By file and line."""

_MOST_REASSEMBLED = 512 << 10
"""Bytes of LLVM IR. More would keep the page waiting for seconds."""


class Recorded(NamedTuple):
    stage: Stage
    lines: list[Line]


class Recording(NamedTuple):
    stages: list[Recorded]
    passes: PassManager
    outcome: Artifact | CompileError | InternalError
    """After a failure, `stages` has those before it."""
    remarks: Remarks


def record(source: Text | Module, options: CompileOptions) -> Recording:
    """An error that comes before the first pass is passed on."""
    stages: list[Stage] = []
    remarks: list[Remark] = []
    aliases = _FileAliases()

    def observe(stage: Stage) -> None:
        # The frontend has inlined a Python kernel's funcs.
        if not aliases.are_in_use and (
            stage.step.inlines if stage.step else _has_callers(compilation.passes.input)
        ):
            for kernel in compilation.passes.kernels:
                for op in (kernel, *kernel.body.all_ops()):
                    op.loc = aliases.hide(op.loc)
            inlined = Module({kernel.symbol: kernel for kernel in compilation.passes.kernels})
            stage = stage._replace(text=print_module(inlined, locations=True))
        stages.append(stage)

    compilation = Compilation(source, replace(options, line_info=True), observe, remarks)
    compilation.passes.input.by_line = False  # The page follows each op, so it needs the columns.
    outcome: Artifact | CompileError | InternalError
    try:
        outcome = compilation.run()
    except InternalError as crash:
        outcome = crash
    except CompileError as refusal:
        outcome = _without_aliases(refusal, Compilation(source, options))
    _find_moved(stages, compilation.options)
    recorded: list[Recorded] = []
    for stage in stages:
        if recorded and stage.text == recorded[-1].stage.text:
            lines = recorded[-1].lines
        else:
            lines = [
                Line(text, aliases.reveal(place)) for text, place in read_lines(stage.text, stage.language)
            ]
        recorded.append(Recorded(stage, lines))
    return Recording(recorded, compilation.passes, outcome, _by_line(remarks, aliases))


def _has_callers(module: Module) -> bool:
    return any(op.loc and op.loc.caller for each in module.functions.values() for op in each.body.all_ops())


def _find_moved(stages: list[Stage], options: CompileOptions) -> None:
    """Gives back the places that LLVM dropped. The final code takes them only if it comes out the same."""
    llvm = [number for number, stage in enumerate(stages) if stage.language.positions == "llvm"]
    if len(llvm) != 2:
        return
    translated, optimised, last = stages[llvm[0]], stages[llvm[1]], stages[-1]
    text = with_lost_places(optimised.text, read_lines(translated.text, translated.language))
    stages[llvm[1]] = optimised._replace(text=text)
    if last is optimised or text == optimised.text or len(translated.text) > _MOST_REASSEMBLED:
        return
    if again := options.target.emitter(options).reassemble(text):
        old, new = ([line.text for line in read_lines(code, last.language)] for code in (last.text, again))
        if old == new:
            stages[-1] = last._replace(text=again)


def _by_line(remarks: list[Remark], aliases: "_FileAliases") -> Remarks:
    """Unrolling and inlining repeat a remark, often with other numbers, and the first stands for all."""
    distinct: dict[tuple[Place, str], Remark] = {}
    for remark in remarks:
        at = remark.location
        if place := at and aliases.reveal(Place(file_name(at.file), at.line, at.column)):
            distinct.setdefault((place._replace(calls=()), re.sub(r"\d+", "", remark.message)), remark)
    lines: Remarks = {}
    for (place, _), remark in sorted(distinct.items(), key=lambda item: item[0][0]):
        lines.setdefault((place.file, place.line), []).append((place, remark))
    return lines


def _without_aliases(refusal: CompileError, unobserved: Compilation) -> CompileError:
    """A refusal must name the user's files, so a compile that nothing observes makes it again."""
    try:
        unobserved.run()
    except CompileError as plain:
        return plain
    return refusal


class _FileAliases:
    """Plain names, each for a file and the calls that lead into it.

    No stage writes a line's calls, and LLVM's cannot spell every path. But each writes a file's name.
    """

    def __init__(self) -> None:
        self._names: dict[Place, str] = {}
        self._meanings: dict[str, Place] = {}

    @property
    def are_in_use(self) -> bool:
        return bool(self._names)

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
