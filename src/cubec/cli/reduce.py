"""`cubec reduce`"""

import math
import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from cubec.cli import params
from cubec.cli.colours import coloured
from cubec.cli.inputs import read_text
from cubec.cli.outputs import STDOUT, check_outputs, write_outputs
from cubec.cli.sources import is_python
from cubec.diagnostics import escaped
from cubec.support.files import is_replaceable


@click.command("reduce")
@params.file
@click.argument("words", metavar="-- COMMAND...", nargs=-1)
@click.option("-o", "--output", metavar="FILE", help="Keep the smallest here; by default NAME.reduced.cube.")
@click.option("--match", metavar="TEXT", help="The command must also print this text.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="For each run; by default ten times as long as the first, and at least 10.",
)
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 256), metavar="N", default=1, help="Try N candidates at once."
)
def command(
    file: str, words: Sequence[str], output: str | None, match: str | None, timeout: float | None, jobs: int
) -> None:
    """Shrink a .cube or .mlir file while a command fails on it.

    Each candidate's path replaces {} in COMMAND, or is added at its end. The command must exit with the
    status that it gave at first. The smallest so far is saved at each step, so Ctrl-C loses nothing.
    """
    if not words:
        raise click.UsageError(
            "give the command that fails after --, as in: -- cubec compile {} --target ptx"
        )
    if is_python(file):
        raise click.UsageError(
            "reduce takes the text form; `cubec compile --dump-ir` writes it as 00-input.cube"
        )
    if match == "":
        raise click.BadParameter("the text is empty", param_hint="'--match'")
    if timeout is not None and not math.isfinite(timeout):
        raise click.BadParameter(f"{timeout} is not a number of seconds", param_hint="'--timeout'")
    stem = "stdin" if file == "-" else re.sub(r"(?i)\.(cube|mlir)\Z", "", file)
    output = f"{stem}.reduced.cube" if output is None else output
    check_outputs([output], [file])

    from cubec.tools.reducer.interestingness import InterestingnessTest
    from cubec.tools.reducer.search import Variant, reduce

    source = read_text(file)
    module = source.parse({})
    best = Variant(module, str(module))
    at_first = best.op_count
    test = InterestingnessTest(words, f"{os.path.basename(stem)}.cube", match, timeout, jobs)
    original = source.content if isinstance(source.content, bytes) else source.content.encode()
    is_stream = output in (STDOUT, "/dev/stdout") or (
        os.path.exists(output) and not os.path.isdir(output) and not is_replaceable(output)
    )
    with _ending_as_on_ctrl_c():
        failure = test.learn(original, best.text)
        said = map(escaped, failure.last_lines())
        click.echo("\n  ".join([f"{at_first} ops: the command {failure}", *said]), err=True)
        if not is_stream:
            write_outputs({output: best.text})
        try:
            for best in reduce(module, test.first_failing):
                if not is_stream:
                    write_outputs({output: best.text})
                click.echo(f"{best.op_count} ops after {test.runs} runs: {best.edit}", err=True)
        finally:
            write_outputs({output: coloured(best.text, output)})
            click.echo(f"{escaped(output)}: {best.op_count} of {at_first} ops, in {test.runs} runs", err=True)


@contextmanager
def _ending_as_on_ctrl_c() -> Iterator[None]:
    """The runs have process groups of their own, so they would outlive a signal that ended us at once."""
    ending = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
    fatal = [each for each in ending if signal.getsignal(each) is signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, signal.default_int_handler)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
