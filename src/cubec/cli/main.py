"""The entry point: picks the subcommand, and turns whatever goes wrong into a message and a status."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import click

from cubec import __version__
from cubec.cli.crashes import report_crash
from cubec.diagnostics import CompileError, CubecError, InternalError

_SUBCOMMANDS = ("compile", "run", "bundle", "cache", "devices", "selftest", "bench")
"""Each is the `command` of the module of that name."""

_BAD_INPUT = 1
_OUR_BUG = 70
_INTERRUPTED = 128 + signal.SIGINT


@click.group(
    commands=[import_module(f"cubec.cli.{name}").command for name in _SUBCOMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0; 1 for a fault in the input; 2 for a wrong call; 70 for a bug in cubec.",
)
@click.version_option(__version__, message="cubec %(version)s")
def cubec() -> None:
    """Compile and run kernels for the CPU, CUDA and Metal."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command and gives its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        return _run(arguments)
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except OSError:  # Standard error takes no message either.
        return _BAD_INPUT
    finally:
        _drop_unwritable_output()


def _run(arguments: list[str]) -> int:
    sources: list[str] = []
    try:
        return cubec.main(arguments, "cubec", standalone_mode=False, obj=sources) or 0
    except click.Abort:
        raise
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except InternalError as error:
        report_crash(error, arguments, error.reproducer)
        return _OUR_BUG
    except CompileError as error:
        click.echo(error, err=True)
    except CubecError as error:
        click.echo(f"error: {error}", err=True)
    except MemoryError:
        click.echo("error: out of memory", err=True)
    except OSError as error:
        click.echo(f"{error.filename or 'cubec'}: error: {error.strerror or error}", err=True)
    except Exception as error:
        report_crash(error, arguments, "".join(sources))
        return _OUR_BUG
    return _BAD_INPUT


def _drop_unwritable_output() -> None:
    """Python would try it again on the way out, complain, and change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
            continue
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
