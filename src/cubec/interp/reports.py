"""What one launch prints, and the first check that it fails."""

from collections.abc import Sequence

import numpy as np

from cubec.artifact import FaultWord, KernelManifest, Site
from cubec.diagnostics import Diagnostic, Note, diagnostic
from cubec.interp.batch import CubeBatch
from cubec.interp.values import Mask, Values, spread, unsigned
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.runtime.faults import fault_message
from cubec.runtime.messages import SiteFormat


class Reports:
    def __init__(self, kernel: KernelManifest) -> None:
        self.lines: list[str] = []
        self.dropped = False
        self.fault: str | Diagnostic | None = None
        self.kernel = kernel
        self._room = FaultWord.END - FaultWord.RECORDS

    def print(self, op: ops.Print, batch: CubeBatch, mask: Mask, values: Sequence[Values]) -> None:
        types = [arg.ty.spell(int.__repr__) for arg in op.args]
        site: Site = {"kind": "print", "location": "", "text": op.detail, "types": types}
        line = SiteFormat(site, batch.index_bits)
        wanting = np.flatnonzero(mask)
        units = wanting[: self._room // (1 + line.words)]
        self.dropped |= len(units) < len(wanting)
        self._room = 0 if self.dropped else self._room - len(units) * (1 + line.words)
        words = [_words(spread(value, batch.units)[:, units]) for value in values]
        records = np.concatenate([np.empty((len(units), 0), np.uint32), *words], axis=1)
        self.lines += map(line.render, records.tolist())

    def fail(self, op: Op, batch: CubeBatch, unit: int, text: str) -> None:
        """A fault that the compiled devices report too, in their words."""
        if self.fault is None:
            message = fault_message(text, self.kernel, *batch.place_of(unit))
            self.fault = f"{op.loc or '<unknown>'}: {message}"

    def diagnose(self, op: Op, batch: CubeBatch, unit: int, text: str, *notes: str | Note) -> None:
        """A fault that only the interpreter finds."""
        if self.fault is None:
            message = fault_message(text, self.kernel, *batch.place_of(unit))
            self.fault = diagnostic(op.loc, message, *notes)


def _words(values: Values) -> Values:
    """A row for each unit, as a `Site` lays its values out."""
    rows = np.ascontiguousarray(unsigned(values).T)
    return rows.view(np.uint32) if rows.itemsize == 8 else rows.astype(np.uint32)
