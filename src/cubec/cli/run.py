"""`cubec run`"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from cubec.cli import params
from cubec.cli.inputs import read_text_or_bundle
from cubec.cli.outputs import check_outputs, refuse_terminal, show, write_outputs
from cubec.cli.passes import chosen_passes, files_of
from cubec.cli.sources import SourceFile, is_python
from cubec.diagnostics import CompileError

if TYPE_CHECKING:
    from cubec.artifact import Argument
    from cubec.artifact.bundle import Bundle
    from cubec.clients import Client
    from cubec.driver.sources import Text
    from cubec.runtime.kernel import Kernel


def _cube_count(context: click.Context, option: click.Parameter, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,20}(, *[0-9]{1,20}){0,2}", text):
        raise click.BadParameter(f"{text!r} is not 1 to 3 whole numbers, as in 4 or 4,2")
    return tuple(map(int, text.split(",")))


@click.command("run")
@params.file
@click.option("--kernel", metavar="NAME", help="The kernel, if the file has several.")
@click.option(
    "--device",
    type=params.DeviceName(),
    help="One that `cubec devices` lists, by default the first; or interp, the interpreter.",
)
@click.option(
    "--cube-count", metavar="X[,Y[,Z]]", required=True, callback=_cube_count, help="How many cubes to run."
)
@click.option(
    "--arg",
    "given",
    metavar="NAME=VALUE",
    multiple=True,
    callback=params.assignments,
    help="A parameter's argument: x.npy, zeros:1000 or zeros:3x4 for an array, a literal for a scalar.",
)
@click.option(
    "--save",
    metavar="NAME=FILE",
    multiple=True,
    callback=params.assignments,
    help="Write a mut argument to a .npy file afterwards.",
)
@click.option("--no-sanitize", is_flag=True, help="On interp, look for no races or reads of fresh memory.")
@click.option(
    "--step-limit",
    metavar="N",
    type=click.IntRange(1),
    help="On interp, end a kernel after N loop iterations.",
)
@params.mode
@params.opt_level
@params.constants
@params.passes
def command(
    file: str,
    kernel: str | None,
    device: str | None,
    cube_count: tuple[int, ...],
    given: dict[str, str],
    save: dict[str, str],
    no_sanitize: bool,
    step_limit: int | None,
    mode: str,
    opt_level: int,
    constants: dict[str, str],
    passes: tuple[str, ...],
) -> None:
    """Compile a kernel and launch it once.

    FILE is a .cube, .mlir or .py file or a bundle, or - for standard input. Without --save, the mut
    arguments are printed afterwards.
    """
    if (no_sanitize or step_limit) and not (device or "").startswith(params.INTERP):
        raise click.UsageError("--no-sanitize and --step-limit go with --device interp")
    # Not every shell expands ~ after =.
    save = {name: os.path.expanduser(path) for name, path in save.items()}
    check_outputs(save.values(), [file, *files_of(passes)])
    for path in save.values():
        refuse_terminal(path, "name a file, or leave --save out to print the array")

    from cubec import clients
    from cubec.cli import values

    source = (
        SourceFile(file, launches=True, kernel=kernel, mode=mode, opt_level=opt_level, constants=constants)
        if is_python(file)
        else read_text_or_bundle(file)
    )
    client = clients.client(device, sanitize=False if no_sanitize else None, step_limit=step_limit)
    if isinstance(source, SourceFile):
        module, options = source.for_device(client.properties)
        loaded = client.kernel(
            module, mode=options.mode, opt_level=options.opt_level, passes=chosen_passes(passes)
        )
    else:
        loaded = _load(client, source, kernel, mode, opt_level, constants, passes)
    parameters = loaded._arguments._arguments
    written = [parameter["name"] for parameter in parameters if parameter.get("mutable")]
    _check_names("--arg", given, [parameter["name"] for parameter in parameters], "parameters")
    _check_names("--save", save, written, "mut parameters")
    _check_all_given(given, parameters)

    arguments = {each["name"]: values.read_argument(each, given[each["name"]], client) for each in parameters}
    with _killable():
        loaded.launch(cube_count, *arguments.values())
        client.sync()
    write_outputs({path: values.as_npy(arguments[name].numpy()) for name, path in save.items()})
    for name in () if save else written:
        show(values.as_text(name, arguments[name].numpy()))


def _load(
    client: Client,
    source: Text | Bundle,
    kernel: str | None,
    mode: str,
    opt_level: int,
    constants: Mapping[str, str],
    passes: Sequence[str],
) -> Kernel:
    steps = chosen_passes(passes)
    try:
        # A bundle has options of its own, which only those that the user gave must match.
        return client.kernel(
            source,
            kernel,
            mode=mode if params.was_given("mode") else None,
            opt_level=opt_level if params.was_given("opt_level") else None,
            constants=constants,
            passes=steps,
        )
    except CompileError:
        if kernel is None and len(names := _kernels_in(source, constants)) > 1:
            raise click.UsageError(f"choose a kernel with --kernel: {', '.join(names)}") from None
        raise


def _kernels_in(source: Text | Bundle, constants: Mapping[str, str]) -> Sequence[str]:
    from cubec.artifact.bundle import Bundle

    return source.kernels() if isinstance(source, Bundle) else source.parse(constants).kernels


def _check_names(flag: str, given: Mapping[str, str], names: Sequence[str], what: str) -> None:
    for name in given:
        if name not in names:
            problem = params.not_one_of(name, names) if names else "it has none"
            raise click.UsageError(f"{flag} takes the kernel's {what}, and {problem}")


def _check_all_given(given: Mapping[str, str], parameters: Sequence[Argument]) -> None:
    if missing := [f"{each['name']} ({each['type']})" for each in parameters if each["name"] not in given]:
        raise click.UsageError(f"give an --arg for {', '.join(missing)}")


@contextmanager
def _killable() -> Iterator[None]:
    """Python's own handler of Ctrl-C would wait for a kernel on a GPU, which may never end."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
