"""The arguments and options that subcommands share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from cubec.diagnostics import CompileError
from cubec.target.registry import (
    TARGETS,
    by_arch,
    by_format,
    device_names,
    look_for,
    nearest_name,
    profile_names,
)

INTERP = "interp"


class Choice(click.Choice[str]):
    """Asks for its choices when it needs them, and suggests the nearest one for a mistyped word."""

    def __init__(self, choices: Callable[[], Iterable[str]]) -> None:
        self._choices, self.case_sensitive = choices, True
        self._names_targets = choices in (by_arch, by_format, profile_names)

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._choices())

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if self._names_targets:
            look_for(value)
        return super().convert(value, param, ctx)

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        return not_one_of(str(value), self.choices)


class DeviceName(click.ParamType[str]):
    """A name that no machine could have is a wrong call. One that this machine lacks is found later."""

    name = "name"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name, colon, which = value.partition(":")
        look_for(which or None if name == INTERP else name)
        if name not in (names := [*sorted(device_names()), INTERP]):
            self.fail(not_one_of(name, names), param, ctx)
        if colon and name == INTERP and which not in profile_names():
            self.fail(not_one_of(which, profile_names()), param, ctx)
        for target in TARGETS:
            if colon and name == target.name and not re.fullmatch(target.device_pattern, which):
                self.fail(f"{which!r} is not a device's number, as in {name}:0", param, ctx)
        return value


@contextmanager
def errors_of(flag: str) -> Iterator[None]:
    """Within it, a refusal is a wrong call."""
    try:
        yield
    except CompileError as error:
        (cause,) = error.diagnostics
        words = [cause.message, *(note.message for note in cause.notes)]
        raise click.BadParameter("\n  ".join(words), param_hint=f"'{flag}'") from None


def not_one_of(word: str, choices: Iterable[str]) -> str:
    names = list(choices)
    # People give a device's name for a format, and the other way round.
    others = {target.name: target.loaded_format for target in TARGETS}
    others |= {format: name for name, format in others.items()} | {"gpu": TARGETS[0].name}
    meant = others.get(word.lower(), word)
    hint = nearest_name(meant if meant in names else word, names)
    return f"{word!r} is not one of {', '.join(names)}" + f"; {hint}" * bool(hint)


def assignments(context: click.Context, option: click.Parameter, given: Iterable[str]) -> dict[str, str]:
    """The callback of an option that takes NAME=VALUE, once for each name."""
    values: dict[str, str] = {}
    for assignment in given:
        name, _, value = assignment.removeprefix("%").partition("=")
        if not name or not value:
            raise click.BadParameter(f"{assignment!r} is not of the form {option.metavar}")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        values[name] = value
    return values


file = click.argument("file")
properties = click.option(
    "--properties", metavar="FILE", help="A device profile in JSON, in place of --arch."
)
mode = click.option(
    "--mode",
    type=Choice(lambda: ["checked", "validate", "unchecked"]),
    default="checked",
    show_default=True,
    help="An access out of bounds is dropped, is reported, or is undefined. "
    "For a .py file the default is the decorator's mode, or validate.",
)
opt_level = click.option(
    "-O",
    "opt_level",
    type=click.IntRange(0, 3),
    metavar="LEVEL",
    default=2,
    show_default=True,
    help="How much to optimise, as in -O0.",
)
constants = click.option(
    "-D",
    "constants",
    metavar="NAME=VALUE",
    multiple=True,
    callback=assignments,
    help="Set a comptime constant; for a .py file, a Comptime parameter or a type variable.",
)
passes = click.option(
    "--passes",
    metavar="A,B",
    multiple=True,
    help="Run these first, once calls are inlined: FILE.py:FUNCTION, or a name from `cubec opt --list`.",
)


def was_given(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) not in (ParameterSource.DEFAULT, None)
