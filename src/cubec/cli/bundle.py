"""`cubec bundle`"""

from collections.abc import Sequence
from typing import Any

import click

from cubec.cli import params
from cubec.cli.outputs import check_outputs, refuse_terminal, write_outputs
from cubec.cli.passes import files_of
from cubec.cli.sources import SourceFile, chosen_device
from cubec.diagnostics import CompileError, Diagnostic
from cubec.target.registry import by_arch


@click.command("bundle")
@params.file
@click.option(
    "--arch",
    "arches",
    type=params.Choice(by_arch),
    metavar="ARCH",
    multiple=True,
    required=True,
    help=f"Once for each architecture: {', '.join(by_arch())}.",
)
@click.option("--kernel", metavar="NAME", help="Bundle only this kernel.")
@params.mode
@params.opt_level
@params.constants
@params.passes
@click.option("-o", "--output", metavar="FILE", required=True, help="Write the bundle here.")
def command(file: str, arches: Sequence[str], output: str, **shared: Any) -> None:
    """Compile for several architectures into one file.

    FILE is a .cube, .mlir or .py file, or - for standard input. `cubec run` and `client.kernel` take the
    bundle in its place, and compile nothing.
    """
    check_outputs([output], [file, *files_of(shared["passes"])])
    refuse_terminal(output, "give -o FILE")

    from cubec.artifact.bundle import pack
    from cubec.driver.compile import compile_source

    source = SourceFile(file, **shared)
    artifacts = []
    errors: list[Diagnostic] = []
    for arch in by_arch():
        if arch in arches:
            try:
                artifacts.append(compile_source(*source.for_device(chosen_device(None, arch))))
            except CompileError as error:
                errors += error.diagnostics
    if errors:
        raise CompileError(errors)
    write_outputs({output: pack(artifacts)})
