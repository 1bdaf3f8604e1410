"""`cubec compile`"""

import json
import os
import re
import time
from collections.abc import Sequence

import click

from cubec.cli import options
from cubec.cli.jobs import read_jobs
from cubec.cli.outputs import STDOUT, check_outputs, refuse_terminal, write_outputs
from cubec.diagnostics import CompileError, Location
from cubec.stages import Stage
from cubec.target.arches import ARCHES

_ARCH_HELP = " ".join(
    f"For {', '.join(target for target in ARCHES if ARCHES[target] == arches)}: {', '.join(arches)}."
    for arches in dict.fromkeys(ARCHES.values())
)


@click.command("compile")
@options.file
@click.option("--target", type=options.Choice(ARCHES), required=True, help="What to compile to.")
@click.option("--arch", metavar="ARCH", help=f"The architecture, by default the first. {_ARCH_HELP}")
@click.option("--properties", metavar="FILE", help="A device profile in JSON, in place of --arch.")
@click.option("--kernel", metavar="NAME", help="Compile only this kernel.")
@options.mode
@options.opt_level
@options.constants
@click.option("-o", "--output", metavar="FILE", default=STDOUT, help="Write the code here.")
@click.option("--manifest", metavar="FILE", help="Write how to launch the code, as JSON.")
@click.option("--dump-ir", metavar="DIR", help="Write a numbered file for each pass and stage.")
@click.option("--time-passes", is_flag=True, help="Print the time of each pass to standard error.")
def command(
    file: str,
    target: str,
    arch: str | None,
    properties: str | None,
    kernel: str | None,
    mode: str,
    opt_level: int,
    constants: dict[str, str],
    output: str,
    manifest: str | None,
    dump_ir: str | None,
    time_passes: bool,
) -> None:
    """Compile a .cube file, or a kernel of a .py file. No device is needed.

    FILE may be - for standard input. The code goes to standard output unless -o is given.
    """
    _check_arch(target, arch, properties)
    check_outputs([path for path in (output, manifest) if path is not None], [file, properties])
    if target == "obj":
        refuse_terminal(output, "give -o FILE, or read the code with --target asm")
    if dump_ir is not None:
        _check_dump_folder(dump_ir, file)

    from cubec.choices import choose_properties
    from cubec.target.device import DeviceProperties

    device = choose_properties(
        target, arch, None if properties is None else DeviceProperties.load(properties)
    )
    job_for = read_jobs(file, kernel, mode, opt_level, constants)
    if dump_ir is None and not time_passes:
        artifact = job_for(target, device).artifact()
    else:
        from cubec.compiler import Compilation
        from cubec.sources import Text

        started = time.perf_counter()
        job = job_for(target, device)
        module = job.source.parse(constants) if isinstance(job.source, Text) else job.source
        parsing = time.perf_counter() - started
        stages: list[Stage] = []

        def observer(stage: Stage) -> None:
            stages.append(stage)
            if dump_ir is not None:
                _dump(dump_ir, stage.file_name, stage.text)

        compilation = Compilation(
            module, target, None, device, job.kernel, job.mode, job.opt_level, observer=observer
        )
        artifact = compilation.run()
    outputs = {output: artifact.code}
    if manifest is not None:
        outputs[manifest] = json.dumps(artifact.manifest, indent=2) + "\n"
    write_outputs(outputs)
    if time_passes:
        _print_times([("parse", parsing), *((stage.name, stage.seconds) for stage in stages[1:])])


def _check_arch(target: str, arch: str | None, properties: str | None) -> None:
    if arch is not None and properties is not None:
        raise click.UsageError("give either --arch or --properties; a profile names its own architecture")
    if arch is not None and arch not in ARCHES[target]:
        problem = options.not_one_of(arch, ARCHES[target])
        if owners := [other for other, arches in ARCHES.items() if arch in arches]:
            problem = f"{arch!r} goes with --target {' or '.join(owners)}, not {target}"
        raise click.BadParameter(problem, param_hint="'--arch'")


def _check_dump_folder(folder: str, file: str) -> None:
    home, name = os.path.split(os.path.realpath(file))
    if home == os.path.realpath(folder) and re.match(r"\d\d-", name):
        raise click.UsageError(f"a dump might overwrite {file}; give --dump-ir another folder")


def _dump(folder: str, name: str, text: str) -> None:
    """Writes each stage as it comes, since those before a failure are the ones most wanted."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        message = f"cannot make this folder: {error.strerror}"
        raise CompileError.at(Location(folder), message, "give --dump-ir another one") from None
    write_outputs({os.path.join(folder, name): text})


def _print_times(timings: Sequence[tuple[str, float]]) -> None:
    total = sum(seconds for _, seconds in timings)
    for name, seconds in (*timings, ("total", total)):
        click.echo(f"{1000 * seconds:9.2f} ms {seconds / total:6.1%}  {name}", err=True)
