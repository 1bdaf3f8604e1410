"""`cubec check`"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from cubec.cli import params, reports
from cubec.cli.outputs import show
from cubec.cli.sources import SourceFile, chosen_device, is_python
from cubec.diagnostics import CompileError, Diagnostic, Location, escaped
from cubec.target.registry import TARGETS, by_arch

if TYPE_CHECKING:
    from cubec.ir.module import Module
    from cubec.options import CompileOptions
    from cubec.target.device import DeviceProperties

_TABLE_WIDTH = 100


def _all_profiles() -> list[str]:
    return [arch for target in sorted(TARGETS, key=lambda target: target.name) for arch in target.arches]


@click.command("check")
@params.file
@click.option(
    "--arch",
    "arches",
    type=params.Choice(by_arch),
    metavar="ARCH",
    multiple=True,
    help=f"Once for each profile; by default all of {', '.join(_all_profiles())}.",
)
@click.option("--properties", metavar="FILE", multiple=True, help="A device profile in JSON, once for each.")
@click.option("--kernel", metavar="NAME", help="Check only this kernel.")
@params.mode
@params.constants
@params.passes
def command(file: str, arches: Sequence[str], properties: Sequence[str], **shared: Any) -> int:
    """Show which kernels run on which devices, and why not.

    FILE is a .cube, .mlir or .py file, or - for standard input.

    The status is 1 if a profile that you name refuses a kernel or, when you name none, if all refuse one.
    """
    named = bool(arches or properties)
    devices = {arch: chosen_device(None, arch) for arch in (arches if named else _all_profiles())}
    devices |= {
        f"./{path}" if path in by_arch() else path: chosen_device(None, None, path) for path in properties
    }
    source = SourceFile(file, **shared)
    if is_python(file):
        table = _Table(_check_python(source, devices))
    else:
        module = source.text.parse(shared["constants"])
        options = {label: source.for_device(device)[1] for label, device in devices.items()}
        table = _Table(_check_module(module, options, shared["kernel"]))
    show(json.dumps(table.as_json(), indent=2) if reports.invocation().wants_json else str(table))
    return int(any((any if named else all)(cells.values()) for cells in table.cells.values()))


_Results = dict[str, dict[str, list[Diagnostic]]]
"""For each kernel and profile, the refusals."""


def _check_module(module: Module, choices: Mapping[str, CompileOptions], kernel: str | None) -> _Results:
    from cubec.driver.compilation import Compilation

    results: _Results = {}
    # With no such kernel, or none at all, making the Compilation raises the error.
    for name in module.kernels if kernel is None and module.kernels else [kernel]:
        for label, options in choices.items():
            compilation = Compilation(module, replace(options, kernel=name, constants={}, dump_ir=""))
            refusals = results.setdefault(str(name), {})[label] = []
            try:
                compilation.check(lowers_tiles=True)
            except CompileError as error:
                refusals += (_for_any_device(each, options.properties) for each in error.diagnostics)
    return results


def _check_python(source: SourceFile, devices: Mapping[str, DeviceProperties]) -> _Results:
    """The translation itself may refuse a device. If it gives no kernel for any, the file is in error."""
    from cubec.ir.module import Module

    results: _Results = {}
    is_translated = False
    for name, part in source.each_kernel().items():
        cells = results[name] = {}
        for label, device in devices.items():
            try:
                module, options = part.for_device(device)
            except CompileError as error:
                cells[label] = [_for_any_device(each, device) for each in error.diagnostics]
            else:
                assert isinstance(module, Module)
                is_translated = True
                cells |= _check_module(module, {label: options}, None)[module.kernels[0]]
    if not is_translated:
        raise CompileError([error for row in results.values() for cell in row.values() for error in cell])
    return results


def _for_any_device(error: Diagnostic, device: DeviceProperties) -> Diagnostic:
    """Without the architecture's name, a refusal that several profiles share is one refusal."""
    words = ["the device" if word == device.arch else word for word in error.message.split(" ")]
    return replace(error, message=" ".join(words))


@dataclass
class _Table:
    results: _Results
    refusals: dict[Diagnostic, list[str]] = field(init=False)
    """The profiles that give each, in the order of the source."""
    cells: dict[str, dict[str, list[int]]] = field(init=False)
    """For each kernel and profile, positions in `refusals`."""

    def __post_init__(self) -> None:
        givers: dict[Diagnostic, dict[str, None]] = {}
        for row in self.results.values():
            for label, errors in row.items():
                for error in errors:
                    givers.setdefault(error, {})[label] = None
        ordered = sorted(givers, key=lambda error: (error.location or Location(""))[:3])
        self.refusals = {error: list(givers[error]) for error in ordered}
        position = {error: number for number, error in enumerate(ordered)}
        self.cells = {
            kernel: {label: sorted({position[error] for error in errors}) for label, errors in row.items()}
            for kernel, row in self.results.items()
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "version": reports.JSON_VERSION,
            "results": [
                {"kernel": kernel, "profile": label, "ok": not refusals, "diagnostics": refusals}
                for kernel, row in self.cells.items()
                for label, refusals in row.items()
            ],
            "diagnostics": [reports.as_json(error) for error in self.refusals],
        }

    def __str__(self) -> str:
        explained = [
            f"[{number}] on {', '.join(labels)}\n{error}"
            for number, (error, labels) in enumerate(self.refusals.items(), 1)
        ]
        return escaped("\n\n".join([*self._grids(), *explained]), spared="\n")

    def _grids(self) -> Iterator[str]:
        """A row for each profile. Kernels that do not fit beside the others go in another grid."""
        labels = _padded(["", *next(iter(self.cells.values()))])
        rows = labels
        for kernel, cells in self.cells.items():
            column = _padded([kernel, *map(_cell, cells.values())])
            if rows is not labels and len(rows[0]) + len(column[0]) > _TABLE_WIDTH:
                yield "\n".join(map(str.rstrip, rows))
                rows = labels
            rows = [row + cell for row, cell in zip(rows, column, strict=True)]
        yield "\n".join(map(str.rstrip, rows))


def _padded(column: list[str]) -> list[str]:
    width = max(map(len, column)) + 2
    return [cell.ljust(width) for cell in column]


def _cell(refusals: list[int]) -> str:
    spans = []
    for _, pairs in groupby(enumerate(refusals), lambda pair: pair[1] - pair[0]):
        first, *rest = (position + 1 for _, position in pairs)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"no [{','.join(spans)}]" if spans else "ok"
