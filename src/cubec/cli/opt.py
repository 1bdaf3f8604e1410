"""`cubec opt`"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import click

from cubec.cli import params, watching
from cubec.cli.colours import coloured
from cubec.cli.outputs import STDOUT, check_outputs, show, write_outputs
from cubec.cli.passes import chosen_passes, files_of
from cubec.cli.sources import SourceFile, check_one_device, chosen_device
from cubec.target.registry import profile_names


def _list(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    from cubec.driver.opt import WHOLE_PIPELINE, options_of
    from cubec.passes.analysis.annotations import ANALYSES
    from cubec.passes.pipeline import known_passes

    rows = [(WHOLE_PIPELINE, "The whole pipeline for --arch and -O.")]
    for name, step in known_passes().items():
        spelled = ", ".join(f"{option}={default}" for option, default in options_of(step.run).items())
        rows.append((f"{name}({spelled})" if spelled else name, _summary(step.run)))
    formatter = context.make_formatter()
    with formatter.section("Passes"):
        formatter.write_dl(rows, col_max=36)
    with formatter.section("Analyses"):
        formatter.write_dl([(name, _summary(analysis)) for name, analysis in ANALYSES.items()])
    show(formatter.getvalue().rstrip())
    context.exit()


def _summary(function: Callable[..., object]) -> str:
    text = inspect.getdoc(function) or sys.modules[function.__module__].__doc__ or ""
    return text.partition("\n")[0]


@click.command("opt")
@params.file
@click.option(
    "--passes",
    metavar="A,B",
    multiple=True,
    help="Each is a name from --list or FILE.py:FUNCTION, then any (OPTION=VALUE).",
)
@click.option(
    "--analyses", metavar="A,B", default="", help="Print uniformity, strides or ranges as comments."
)
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list,
    help="Name the passes and analyses.",
)
@click.option(
    "--arch",
    type=params.Choice(profile_names),
    metavar="ARCH",
    help="What to check and legalise for, by default sm_90.",
)
@params.properties
@click.option("--kernel", metavar="NAME", help="Keep only this kernel.")
@params.mode
@params.opt_level
@params.constants
@click.option("-o", "--output", metavar="FILE", default=STDOUT, help="Write the IR here.")
@click.option(
    "--emit",
    type=click.Choice(["cube", "mlir"]),
    default="cube",
    help="Print the text form, or the cube dialect in MLIR's generic form.",
)
@click.option("--line-info", is_flag=True, help="End each statement with its place in the source.")
@watching.dump_ir
@watching.time_passes
@watching.remarks
def command(
    file: str,
    passes: tuple[str, ...],
    analyses: str,
    arch: str | None,
    properties: str | None,
    output: str,
    emit: str,
    line_info: bool,
    dump_ir: str | None,
    time_passes: bool,
    remarks: bool,
    **shared: Any,
) -> None:
    """Run passes in any order, and print the IR.

    FILE is a .cube, .mlir or .py file, or - for standard input. The IR is verified after each pass.
    """
    check_one_device(arch, properties)
    watcher = watching.Watcher(file, dump_ir, time_passes, remarks)

    from cubec.driver.opt import DEFAULT_ARCH, annotated, run_in_order, split_passes
    from cubec.driver.pass_manager import PassManager
    from cubec.passes.analysis.annotations import ANALYSES

    check_outputs([output], [file, properties, *files_of(passes)])
    for name in split_passes(analyses):
        if name not in ANALYSES:
            raise click.BadParameter(params.not_one_of(name, ANALYSES), param_hint="'--analyses'")
    if emit == "mlir" and analyses:
        raise click.UsageError("--analyses writes comments in the text form; leave out --emit mlir")
    steps = chosen_passes(passes)
    device = chosen_device(None, arch or (DEFAULT_ARCH if properties is None else None), properties)
    source, options = SourceFile(file, **shared).for_device(device)
    manager = PassManager(source, options, watcher.observer, watcher.remarks)
    context = run_in_order(manager, steps)
    if emit == "mlir":
        from cubec.ir.dialect.exporting import print_mlir

        text = print_mlir(manager.module(), line_info)
    else:
        text = coloured(annotated(manager, context, split_passes(analyses), line_info), output)
    write_outputs({output: text})
    watcher.report()
