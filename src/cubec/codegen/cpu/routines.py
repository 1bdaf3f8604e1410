"""A math function that a kernel uses many times is compiled once, and called.

Each inlined copy has hundreds of instructions, and LLVM's time grows faster than a function's size.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from cubec import types as t
from cubec.codegen.cpu.records import GangRecords
from cubec.codegen.manifest import slots_of
from cubec.codegen.mlir.builder import const
from cubec.codegen.mlir.model import I64, V
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.literals import number_of
from cubec.ir.math.logarithm import precise_log
from cubec.ir.math.power import pow
from cubec.ir.math.tools import Pair
from cubec.ir.terms import Term
from cubec.ir.writer import Writer

_MOST_INLINED = 16
"""Up to here, overlapping one evaluation with the next gains more than the compile loses."""
_Formula = Callable[..., Sequence[Term]]


def repeated_functions(kernel: Kernel) -> set[type[Op]]:
    uses = Counter(map(type, filter(is_long, kernel.body.all_ops())))
    return {each for each in uses if uses[each] > _MOST_INLINED}


def is_long(op: Op) -> bool:
    """A square or a cube folds to its products."""
    is_product = (
        isinstance(op, ops.Pow | ops.Powi) and isinstance(n := op.args[1], Literal) and number_of(n) in (2, 3)
    )
    return isinstance(op, ops.MathOp) and not op.detail and not is_product


def _is_first_power(op: Op) -> bool:
    """Of its base, in straight code. After a branch or a barrier, another copy or gang may be running."""
    earlier = op.prev_op
    while isinstance(earlier, Op) and not (earlier.blocks or isinstance(earlier, ops.SyncCube)):
        if isinstance(earlier, ops.Pow) and earlier.args[0] is op.args[0]:
            return False
        earlier = earlier.prev_op
    return True


def _routine(op: Op, formula: _Formula, types: Sequence[t.Type], caller: Kernel, units: int) -> Kernel:
    """A kernel of one gang. It has a buffer for each operand, and then one for each result."""
    routine = Kernel.with_settings(op.opcode, replace(caller.settings, cube_dim=(units, 1, 1)), op.loc)
    writer = Writer(routine.body, routine.index_bits, op.loc)
    unit, guard = writer.op(ops.UnitPos), ops.Guard.INBOUNDS
    inputs = [routine.body.add_param(t.Buffer(ty)) for ty in types]
    for result in formula(*(Term(writer, writer.load(each, unit, guard=guard)) for each in inputs)):
        writer.store(routine.body.add_param(t.Buffer(result.ty, True)), unit, result.value, guard=guard)
    return routine


class GangRoutines(GangRecords):
    compile_routine: Callable[[Kernel, str], None]
    """Adds a function of this name to the module."""
    counts_address: V

    def prepare_routines(self) -> None:
        self._routines: dict[str, list[int]] = {}
        """Where each one's params block holds its buffers."""
        self._logs: dict[Value, dict[int, list[V]]] = {}
        """Powers of one base share its logarithm, which is most of their work. The first computes it."""

    def compute(self, op: Op) -> None:
        if not isinstance(op, ops.MathOp):
            return super().compute(op)
        is_uniform = all(self.stride(arg) == 0 for arg in op.args)
        units, ty = 1 if is_uniform else self.width, op.result.ty
        operands, types = (
            list(map(self.operand if is_uniform else self.wide, op.args)),
            [arg.ty for arg in op.args],
        )
        if isinstance(op, ops.Pow) and sum(isinstance(user, ops.Pow) for user in op.args[0].users()) > 1:
            if _is_first_power(op):
                self._logs[op.args[0]] = {}
            logs = self._logs[op.args[0]]
            if units not in logs:
                logs[units] = self._call(
                    op, "log_of_base", lambda x: precise_log(abs(x)), operands[:1], [ty], units
                )
            operands += logs[units]
            (result,) = self._call(
                op, "pow_by_log", lambda x, y, *log: [pow(x, y, Pair(*log))], operands, [ty] * 4, units
            )
        else:
            (result,) = self._call(
                op, op.opcode, lambda x, *rest: [x.apply(type(op), *rest)], operands, types, units
            )
        return self.define(op.result, result, 0 if is_uniform else None)

    def _call(
        self, op: Op, name: str, formula: _Formula, operands: Sequence[V], types: Sequence[t.Type], units: int
    ) -> list[V]:
        b, ty = self.b, self.type_of(op.result.ty).times(units)
        symbol = f"{b.function.symbol}.{name}.{units}x{ty.lanes // units}xf{ty.bits}"
        if symbol not in self._routines:
            routine = _routine(op, formula, types, self.kernel, units)
            self._routines[symbol] = [slot.offset or 0 for slot in slots_of(routine)[0] if not slot.element]
            self.compile_routine(routine, symbol)
        offsets = self._routines[symbol]
        buffers = [self.spill(value, number) for number, value in enumerate(operands)]
        results = [self.temporary(ty, number) for number in range(len(operands), len(offsets))]
        params = self.temporary(I64.times(16), -1)
        for offset, buffer in zip(offsets, [*buffers, *results], strict=True):
            b.store(buffer, b.offset(params, offset), 8)
        # It runs one cube, whose position it never asks for, and needs no scratch memory.
        b.do("func.call", params, self.counts_address, const(0, I64), const(1, I64), params, callee=symbol)
        return [b.load(each, ty, 1) for each in results]
