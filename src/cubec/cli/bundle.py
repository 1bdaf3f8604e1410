"""`cubec bundle`"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from cubec.cli import params
from cubec.cli.outputs import check_outputs, refuse_terminal, write_outputs
from cubec.cli.passes import files_of
from cubec.cli.sources import SourceFile, chosen_device
from cubec.diagnostics import CompileError, Diagnostic
from cubec.target.registry import by_arch, target_of


@click.command("bundle")
@params.file
@click.option(
    "--arch",
    "arches",
    type=params.Choice(by_arch),
    metavar="ARCH",
    multiple=True,
    help=f"Once for each architecture: {', '.join(by_arch())}.",
)
@click.option("--properties", metavar="FILE", multiple=True, help="A device profile in JSON, once for each.")
@click.option("--kernel", metavar="NAME", help="Bundle only this kernel.")
@params.mode
@params.opt_level
@params.constants
@params.passes
@click.option("-o", "--output", metavar="FILE", required=True, help="Write the bundle here.")
def command(file: str, arches: Sequence[str], properties: Sequence[str], output: str, **shared: Any) -> None:
    """Compile for several architectures into one file.

    FILE is a .cube, .mlir or .py file, or - for standard input. `cubec run` and `client.kernel` take the
    bundle in its place, and compile nothing.
    """
    if not (arches or properties):
        raise click.UsageError("give --arch or --properties, once for each kind of device")
    check_outputs([output], [file, *properties, *files_of(shared["passes"])])
    refuse_terminal(output, "give -o FILE")

    from cubec.artifact.bundle import pack
    from cubec.driver.compile import compile_source

    source = SourceFile(file, **shared)
    artifacts = []
    errors: list[Diagnostic] = []
    stock = [chosen_device(None, arch) for arch in by_arch() if arch in arches]
    # A client takes the first of several artifacts that suit it alike.
    for device in [*(chosen_device(None, None, path) for path in properties), *stock]:
        try:
            artifacts.append(compile_source(*source.for_device(device)))
        except CompileError as error:
            errors += error.diagnostics
    for device in stock:
        fallbacks = target_of(device.arch).fallbacks
        for poorer in fallbacks(device.arch) if fallbacks else ():
            with suppress(CompileError):  # Emulation may not fit in shared memory.
                artifact = compile_source(*source.for_device(poorer))
                if all(artifact.code != each.code for each in artifacts):
                    artifacts.append(artifact)
    if errors:
        raise CompileError(errors)
    write_outputs({output: pack(artifacts)})
