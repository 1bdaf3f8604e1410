"""`cubec explore`"""

import linecache
from contextvars import copy_context
from typing import Any

import click

from cubec.cli import compile as compiling
from cubec.cli.outputs import check_outputs, write_outputs
from cubec.cli.passes import files_of
from cubec.cli.sources import SourceFile, chosen_device

_SHARED = ("file", "target", "arch", "properties", "kernel", "mode", "opt_level", "constants", "passes")


@click.command("explore", params=[param for param in compiling.command.params if param.name in _SHARED])
@click.option("-o", "--output", metavar="FILE", required=True, help="Write the page here.")
def command(
    file: str, target: str, arch: str | None, properties: str | None, output: str, **shared: Any
) -> None:
    """Write one web page that shows every stage of a compile.

    It has the source, what each pass changed, and the final code, side by side. Click a line to follow it
    through them all. The page needs no network.

    If a pass refuses the kernel or crashes, the command fails, but writes the page up to that pass.
    """
    compiling.check_arch(target, arch, properties)
    check_outputs([output], [file, properties, *files_of(shared["passes"])])

    from cubec.ir.functions import Source
    from cubec.lang.session import KEEPS_CALLS
    from cubec.tools.explore.page import render
    from cubec.tools.explore.recording import record

    device = chosen_device(target, arch, properties)
    context = copy_context()
    context.run(KEEPS_CALLS.set, True)
    recording = record(*context.run(SourceFile(file, **shared).for_device, device, target, dump_ir=""))
    source = recording.passes.input.source or Source("".join(linecache.getlines(file)), file)
    page = render(recording, source, shared["constants"])
    write_outputs({output: page})
    if isinstance(recording.outcome, Exception):
        raise recording.outcome
