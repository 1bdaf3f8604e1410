"""`--dump-ir`, `--time-passes` and `--remarks`, which `compile` and `opt` share."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from cubec.driver.stages import Stage
    from cubec.passes.remarks import Remark

dump_ir = click.option(
    "--dump-ir", metavar="DIR", help="Write a numbered file for each stage, in place of any earlier dumps."
)
time_passes = click.option(
    "--time-passes", is_flag=True, help="Print each pass's time and op count to standard error."
)
remarks = click.option(
    "--remarks", is_flag=True, help="Say which bounds checks and gathers are left, and why."
)


class Watcher:
    def __init__(self, file: str, folder: str | None, timed: bool, remarks: bool) -> None:
        self.folder, self.timed = folder, timed
        self.remarks: list[Remark] | None = [] if remarks else None
        self.observer = self._observe if timed or folder is not None else None
        self._rows: list[tuple[str, float, int]] = []
        if folder == "":
            raise click.UsageError("the name of the folder for --dump-ir is empty")
        home, name = os.path.split(os.path.realpath(file))
        if folder is not None and home == os.path.realpath(folder) and re.match(r"\d\d+-", name):
            raise click.UsageError(f"a dump might overwrite {file}; give --dump-ir another folder")
        if timed:
            # Or the building of the grammar would dwarf the parse.
            from cubec.ir.loading import parse

            parse("")

    def _observe(self, stage: Stage) -> None:
        from cubec.driver.dumps import write_stage

        name = stage.name if stage.suffix == "cube" else f"{stage.name}.{stage.suffix}"
        self._rows.append((name + " (no change)" * stage.is_unchanged, stage.seconds, stage.ops))
        if self.folder is not None:
            write_stage(self.folder, stage)

    def report(self) -> None:
        """Unrolling and inlining repeat a remark, and it is shown once."""
        distinct = {
            (remark.location and remark.location[:3], remark.message): remark for remark in self.remarks or ()
        }
        for remark in sorted(distinct.values(), key=lambda remark: (remark.location or ("",))[:3]):
            click.echo(str(remark), err=True)
        if self.timed:
            rows = [("parse", *self._rows[0][1:]), *self._rows[1:]]
            total = sum(seconds for _, seconds, _ in rows)
            for name, seconds, ops in (*rows, ("total", total, None)):
                count = "" if ops is None else f"{ops} ops"
                click.echo(f"{1000 * seconds:9.2f} ms {seconds / total:6.1%} {count:>11}  {name}", err=True)
