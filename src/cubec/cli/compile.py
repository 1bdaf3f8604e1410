"""`cubec compile`"""

import json
from typing import Any

import click

from cubec.cli import params, watching
from cubec.cli.outputs import STDOUT, check_outputs, refuse_terminal, write_outputs
from cubec.cli.passes import files_of
from cubec.cli.sources import SourceFile, check_one_device, chosen_device
from cubec.target.registry import TARGETS, by_arch, by_format, targets_with

_ARCH_HELP = " ".join(
    f"For {', '.join(each.formats)}: {', '.join(each.arch_choices)}." for each in reversed(TARGETS)
)


@click.command("compile")
@params.file
@click.option("--target", type=params.Choice(by_format), required=True, help="What to compile to.")
@click.option("--arch", metavar="ARCH", help=f"The architecture, by default the first. {_ARCH_HELP}")
@params.properties
@click.option("--kernel", metavar="NAME", help="Compile only this kernel.")
@params.mode
@params.opt_level
@params.constants
@params.passes
@click.option("-o", "--output", metavar="FILE", help="Write the code here.")
@click.option("--manifest", metavar="FILE", help="Write how to launch the code, as JSON.")
@click.option(
    "--header", metavar="FILE", help="Write a C header that launches the code, for the CPU or CUDA."
)
@click.option("--line-info", is_flag=True, help="Say in the code which source line each part is from.")
@watching.dump_ir
@watching.time_passes
@watching.remarks
def command(
    file: str,
    target: str,
    arch: str | None,
    properties: str | None,
    output: str | None,
    manifest: str | None,
    header: str | None,
    dump_ir: str | None,
    time_passes: bool,
    line_info: bool,
    remarks: bool,
    **shared: Any,
) -> None:
    """Compile the kernels of a .cube, .mlir or .py file. No device is needed.

    FILE may be - for standard input. The code goes to standard output unless -o is given, or a
    header for CUDA holds it.
    """
    check_arch(target, arch, properties)
    abi = (by_arch()[arch] if arch else by_format()[target]).abi
    if header is not None and target not in abi.header_formats:
        raise click.UsageError(
            f"--header goes with --target obj for the CPU, or ptx or cubin for CUDA, not {target}"
            + f" for {arch}" * bool(arch)
        )
    if output is None and not (header is not None and abi.header_holds_code):
        output = STDOUT
    check_outputs(
        [path for path in (output, manifest, header) if path is not None],
        [file, properties, *files_of(shared["passes"])],
    )
    if output is not None and target in by_format()[target].binary_formats:
        refuse_terminal(output, f"give -o FILE, or read the code with --target {_as_text(target)}")
    watcher = watching.Watcher(file, dump_ir, time_passes, remarks)

    from cubec.driver.compile import compile_source

    device = chosen_device(target, arch, properties)
    source, options = SourceFile(file, **shared).for_device(device, target, line_info=line_info or None)
    if watcher.observer or remarks:
        from cubec.driver.compilation import Compilation

        artifact = Compilation(source, options, watcher.observer, watcher.remarks).run()
    else:
        artifact = compile_source(source, options)
    outputs = {} if output is None else {output: artifact.code}
    if manifest is not None:
        outputs[manifest] = json.dumps(artifact.manifest, indent=2) + "\n"
    if header is not None:
        outputs[header] = artifact.header
    write_outputs(outputs)
    watcher.report()


def check_arch(target: str, arch: str | None, properties: str | None) -> None:
    check_one_device(arch, properties)
    if arch is None or (owner := by_arch().get(arch)) in targets_with(target):
        return
    if owner:
        problem = f"{arch!r} goes with --target {' or '.join(owner.formats)}, not {target}"
    else:
        choices = [name for each in targets_with(target) for name in each.arch_choices]
        problem = params.not_one_of(arch, choices)
    raise click.BadParameter(problem, param_hint="'--arch'")


def _as_text(format: str) -> str:
    """The last of the target's formats that a person can read."""
    target = by_format()[format]
    return next((each for each in reversed(target.formats) if each not in target.binary_formats), format)
