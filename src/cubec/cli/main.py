"""The entry point: picks the subcommand, and turns whatever goes wrong into a message and a status."""

import io
import os
import signal
import sys
from collections import UserDict
from collections.abc import Sequence
from importlib import import_module
from typing import Any, TextIO, cast

import click

from cubec import __version__
from cubec.cli.crashes import describe_crash
from cubec.cli.reports import Invocation, json_option, with_its_place
from cubec.diagnostics import CompileError, CubecError, Diagnostic, InternalError, KernelFault, Location
from cubec.ir.recursion import deep_recursion

_SUBCOMMANDS = (
    "compile",
    "opt",
    "run",
    "explore",
    "bundle",
    "cache",
    "devices",
    "selftest",
    "bench",
    "check",
    "properties",
    "reduce",
    "fmt",
)
"""Each is the `command` of the module of that name."""
_WITHOUT_DIAGNOSTICS = ("cache", "devices", "selftest", "bench", "properties")
"""All the others take `--json`."""

_BAD_INPUT = 1
_OUR_BUG = 70
_INTERRUPTED = 128 + signal.SIGINT


class _Subcommands(UserDict[str, Any]):
    """A run imports only the subcommand that it needs."""

    def __getitem__(self, name: str) -> click.Command:
        if self.data[name] is None:
            command = import_module(f"cubec.cli.{name}").command
            self.data[name] = command if name in _WITHOUT_DIAGNOSTICS else json_option(command)
        return cast(click.Command, self.data[name])


@click.group(
    commands=_Subcommands(dict.fromkeys(_SUBCOMMANDS)),
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0; 1 for an error in the input; 2 for a wrong call; 70 for a bug in cubec.",
)
@click.version_option(__version__, message="cubec %(version)s")
def cubec() -> None:
    """Compile and run kernels for the CPU, CUDA, Metal and Vulkan."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command and gives its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    _prepare_streams()
    try:
        return _run(arguments)
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    finally:
        _drop_unwritable_output()


@deep_recursion()
def _run(arguments: list[str]) -> int:
    invocation = Invocation()
    try:
        return cubec.main(arguments, "cubec", standalone_mode=False, obj=invocation) or 0
    except click.Abort:
        raise
    except click.ClickException as error:
        invocation.report_wrong_call(error)
        return error.exit_code
    except Exception as error:
        if errors := _diagnostics_of(error, invocation):
            invocation.report(errors)
            return _BAD_INPUT
        invocation.report([describe_crash(error, arguments, invocation.source)], "bug")
        return _OUR_BUG


def _diagnostics_of(error: Exception, invocation: Invocation) -> Sequence[Diagnostic]:
    """There are none if it is a bug of ours."""
    match error:
        case InternalError():
            return []
        case CompileError():
            return error.diagnostics
        case KernelFault(report=Diagnostic() as report):
            return [report]
        case KernelFault() if invocation.wants_json:
            return [with_its_place(Diagnostic(str(error)))]
        case CubecError():
            return [Diagnostic(str(error))]
        case MemoryError():
            return [Diagnostic("out of memory")]
        case OSError():
            return [Diagnostic(str(error.strerror or error), Location(str(error.filename or "cubec")))]
    return []


def _prepare_streams() -> None:
    """Python drops in silence what goes to a closed stream, and gives its number to the next file opened."""
    if sys.stdout is None:
        sys.stdout = _reopen(1, os.O_RDONLY)  # So that every write fails.
    if sys.stderr is None:
        sys.stderr = _reopen(2, os.O_WRONLY)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)


def _reopen(descriptor: int, flags: int) -> TextIO:
    os.dup2(os.open(os.devnull, flags), descriptor)
    return open(descriptor, "w", encoding="utf-8", errors="backslashreplace", closefd=False)


def _drop_unwritable_output() -> None:
    """Python would try it again on the way out, complain, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _reopen(stream.fileno(), os.O_WRONLY)
