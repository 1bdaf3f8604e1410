"""`--json`: diagnostics for an editor or a script to read."""

import json
import re
from collections.abc import Iterable
from typing import Any

import click

from cubec.diagnostics import Diagnostic, Location, Note

JSON_VERSION = 1


class Invocation(list[str]):
    """The context's object: the sources that were read, for a crash report, and how to report."""

    wants_json = False


def wants_json() -> bool:
    return click.get_current_context().ensure_object(Invocation).wants_json


def _note_the_flag(context: click.Context, option: click.Parameter, given: bool) -> None:
    context.ensure_object(Invocation).wants_json = given


json_option = click.option(
    "--json",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_note_the_flag,
    help="Give diagnostics as JSON.",
)


def with_its_place(fault: Diagnostic) -> Diagnostic:
    """What a running kernel reports is plain text, which starts with the place."""
    found = re.fullmatch(r"(.+?):(\d+):(\d+): (.*)", fault.message, re.DOTALL)
    return Diagnostic(found[4], Location(found[1], int(found[2]), int(found[3]))) if found else fault


def print_json(diagnostics: Iterable[Diagnostic], severity: str = "error") -> None:
    """One line, so that a reader can tell it from whatever else went to standard error."""
    report = {"version": JSON_VERSION, "diagnostics": [as_json(each, severity) for each in diagnostics]}
    click.echo(json.dumps(report), err=True)


def as_json(diagnostic: Diagnostic, severity: str = "error") -> dict[str, Any]:
    calls, place = [], diagnostic.location
    while place and (place := place.caller):
        calls.append(Note("in this call", place))
    return {
        "place": _place(diagnostic.location),
        "severity": severity,
        "message": diagnostic.message,
        "notes": [
            {"place": _place(note.location), "message": note.message} for note in (*calls, *diagnostic.notes)
        ],
    }


def _place(place: Location | None) -> dict[str, Any] | None:
    if place is None:
        return None
    span = {"line": place.line, "column": place.column, "length": place.length}
    return {"file": place.file, **(span if place.line else dict.fromkeys(span))}
