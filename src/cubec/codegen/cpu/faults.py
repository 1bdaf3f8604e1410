"""A gang notes its cube's first fault on the stack, and the cube reports it as it ends.

The slow path is then one short block, with no call for the registers to be saved around.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from cubec.artifact import FaultWord
from cubec.codegen.cpu.gang import GangValues
from cubec.codegen.mlir.builder import const
from cubec.codegen.mlir.model import I32, I64, V
from cubec.ir import ops
from cubec.ir.core import Value, defining_op

_RECORD_WORDS = int(FaultWord.TAG)
"""A record is laid out as the fault buffer is. A second one takes what is not to be kept."""


class GangFaults(GangValues):
    first_unit: V

    def prepare_faults(self) -> None:
        if self.checks:
            self._records = self.b.alloca(I32, 2 * _RECORD_WORDS, "fault")
            self.b.store(const(0, I32), self._records, 4)

    def fault_unless(self, op: ops.FaultUnless) -> None:
        b, condition = self.b, op.args[0]
        with b.if_(b.invert(self._surely_holds(op)), likely=False), self._if_really_failing(condition):
            is_uniform, taken = self.stride(condition) == 0, b.load(self._records, I32, 4)
            failing = self.mask if is_uniform else self._failing(condition)
            lane = const(0, I64)
            if failing is not None:
                bits = b.resize(self.masks.bits(failing), I64)
                lane = b.arith("andi", b.op("math.cttz", I64, bits), self.width - 1)
                taken = b.arith("ori", taken, b.resize(b.compare("eq", bits, 0), I32))
            record = b.offset(self._records, taken, 4 * _RECORD_WORDS)
            unit = b.arith("addi", self.first_unit, b.resize(lane, I32))
            b.store(const(self.sites[op] << 32 | 1, I64), record, 4)
            place = 4 * FaultWord.UNIT
            for value in (unit, *(self.of_lane(value, lane) for value in op.args[1:])):
                stored = b.resize(value, I32) if value.ty.bits < 32 else value
                b.store(stored, b.offset(record, place), 4)
                place += stored.ty.bytes

    def _if_really_failing(self, condition: Value) -> AbstractContextManager[None]:
        """A subscript that is affine only in most gangs may often get here."""
        source = defining_op(condition)
        if condition in self.uniform_tests and source and any(arg in self.affine for arg in source.args):
            return self.b.if_(self.masks.any(self._failing(condition)), likely=False)
        return nullcontext()

    def _surely_holds(self, op: ops.FaultUnless) -> V:
        """For every active unit. It may say no when it does."""
        condition = op.args[0]
        if self.stride(condition) == 0:
            return self.operand(condition)
        if uniform_test := self.uniform_tests.get(condition):
            return uniform_test(True)
        return self.b.invert(self.masks.any(self._failing(condition)))

    def _failing(self, condition: Value) -> V:
        return self.masks.without(self.mask, self.masks.where(self.mask, self.wide(condition)))

    def report_fault(self, locate: Callable[[V], Sequence[V]]) -> None:
        """`locate` gives the cube's x, y and z and the unit, for a number such as `first_unit`."""
        if not self.checks:
            return
        b = self.b
        with b.if_(b.compare("ne", b.load(self._records, I32, 4), 0), likely=False):
            site, unit = (
                b.load(b.offset(self._records, word, 4), I32, 4) for word in (FaultWord.SITE, FaultWord.UNIT)
            )
            values = I32.times(_RECORD_WORDS - FaultWord.VALUES)
            rest = b.load(b.offset(self._records, FaultWord.VALUES, 4), values, 4)
            self.publish_fault([site, *locate(unit), rest])
            b.store(const(0, I32), self._records, 4)
