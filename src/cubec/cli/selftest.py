"""`cubec selftest`"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from textwrap import indent
from typing import TYPE_CHECKING

import click

from cubec.cli import params
from cubec.cli.outputs import show

if TYPE_CHECKING:
    from cubec.tools.conformance.suite import Case, Outcome
    from cubec.tools.conformance.trial import Subject

_ROW = "{:<12}{:>8}{:>8}{:>9}"
_FAILURES_SHOWN = 5


@click.command("selftest")
@click.option(
    "--device",
    "names",
    type=params.DeviceName(),
    multiple=True,
    help="Once for each, such as cpu, cuda:1 or interp; by default all but software drivers.",
)
@click.option("--only", metavar="TEXT", default="", help="Run only the cases whose name holds this text.")
@click.pass_context
def command(context: click.Context, names: Sequence[str], only: str) -> None:
    """Check that devices compute what the language defines.

    The status is 1 if a case fails, or a device does not start.
    """
    from cubec.cache.store import bypassed
    from cubec.clients import InterpClient, client
    from cubec.clients.registry import present
    from cubec.diagnostics import DeviceError, suggestion
    from cubec.tools.conformance.suite import all_cases
    from cubec.tools.conformance.trial import Subject

    cases = [case for case in all_cases() if only in case.name]
    if not cases:
        families = dict.fromkeys(case.family for case in all_cases())
        hint = suggestion(only, families) or f"the families are {', '.join(families)}"
        raise click.BadParameter(f"no case's name holds {only!r}; {hint}", param_hint="'--only'")
    # The test is of the compiler too, and its many kernels would crowd out the user's.
    context.with_resource(bypassed())
    failed = False
    names = names or [
        runtime._describe(each).client_name for runtime, each in present() if runtime._may_be_default(each)
    ]
    for name in names:
        try:
            started = client(name)
        except DeviceError as error:
            click.echo(f"error: {error}", err=True)
            failed = True
        else:
            failed |= _test(Subject(started, emulated=isinstance(started, InterpClient)), cases)
    context.exit(int(failed))


def _test(subject: Subject, cases: Sequence[Case]) -> bool:
    """Prints a row as each family ends, and then the reasons. Gives whether a case failed."""
    from cubec.tools.conformance.suite import Status

    def show_row(label: str, names: Sequence[str]) -> None:
        counts = Counter(outcomes[name].status for name in names)
        show(_ROW.format(label, *(counts[status] for status in Status)))

    show(f"{subject.client.name} ({subject.client.properties.arch})")
    show(_ROW.format("FAMILY", *(status.upper() for status in Status)))
    outcomes: dict[str, Outcome] = {}
    for family, members in groupby(cases, lambda case: case.family):
        finished = {case.name: case.run(subject) for case in members}
        outcomes |= finished
        show_row(family, list(finished))
    show_row("all", list(outcomes))
    for status, heading in ((Status.PASSED, "passed, but"), (Status.SKIPPED, "skipped:")):
        by_reason = defaultdict(list)
        for name, outcome in outcomes.items():
            for reason in outcome.reasons if outcome.status is status else ():
                by_reason[reason].append(name)
        for reason, (first, *others) in by_reason.items():
            show(f"{heading} {reason} ({first}{f' and {len(others)} more' if others else ''})")
    failures = {
        name: outcome.reasons for name, outcome in outcomes.items() if outcome.status is Status.FAILED
    }
    for name, reasons in failures.items():
        show(f"failed: {name}")
        show(indent("\n".join(reasons[:_FAILURES_SHOWN]), "  "))
        if len(reasons) > _FAILURES_SHOWN:
            show(f"  and {len(reasons) - _FAILURES_SHOWN} more")
    show()
    return bool(failures)
