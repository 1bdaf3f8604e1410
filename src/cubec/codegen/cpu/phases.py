"""Cuts a kernel at its barriers into phases, each of which every gang runs before the next begins."""

from dataclasses import dataclass, field

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Effect, Op, Result, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.lowering.flatten_jumps import holders_of

_MAX_RECOMPUTED_OPS = 24


@dataclass(eq=False)
class Phase:
    statements: list[Op] = field(default_factory=list)
    imports: dict[Value, None] = field(default_factory=dict)
    """What it uses of earlier phases, in order."""
    stored_vars: set[Value] = field(default_factory=set)
    returns: bool = False
    limit_test: Op | None = None
    """The test of an `if unit_pos < limit`, beside which the phase does only what is uniform.

    Later gangs then need not start.
    """


class Phases:
    """Barriers, the control around them, and the breaks out of that control run once for the whole cube."""

    def __init__(self, kernel: Kernel) -> None:
        self._cube_level = holders_of(kernel, ops.SyncCube)
        for op in kernel.body.all_ops():
            if isinstance(op, ops.Break) and op.target() in self._cube_level:
                self._cube_level.update((op, *op.ancestors()))
        self.steps: dict[Block, list[Phase | Op]] = {}
        self.all: list[Phase] = []
        self.kept: set[Value] = set()
        """Values and vars that each gang keeps in memory for a later phase."""
        self.steering: set[Value] = set()
        """Values that a gang computes, and that the cube's control then needs."""
        self._home: dict[Value, Phase] = {}
        self._cost: dict[Value, int] = {}
        self._by_unit: set[Value] = set()
        self.varying: set[Value] = set()
        """Those of `kept` that may differ between gangs."""
        self._cut(kernel.body)
        if len(self.all) > 1:
            uniformity = Uniformity.of_cube(kernel)
            self.varying = {
                each
                for each in self.kept
                if uniformity.varies(each) or isinstance(each.ty, t.Array | t.Slice)
            }
            for phase in self.all:
                phase.limit_test = self._test_of_position(phase, kernel, uniformity)

    def _test_of_position(self, phase: Phase, kernel: Kernel, uniformity: Uniformity) -> Op | None:
        def is_idle(op: Op) -> bool:
            if isinstance(op, ops.Store) and isinstance(op.container, t.Var):
                return not uniformity.varies(op.memory)
            return op.effect is not Effect.ACTS and self.varying.isdisjoint(op.outputs)

        working = [op for op in phase.statements if not is_idle(op)]
        if len(working) != 1 or not isinstance(branch := working[0], ops.If) or not branch.otherwise.is_empty:
            return None
        test = defining_op(branch.args[0])
        if not isinstance(test, ops.Lt | ops.Le | ops.Eq) or test not in phase.statements:
            return None
        position = defining_op(test.args[0])
        if isinstance(position, ops.Cast) and position.result.ty in (t.I32, t.U32, t.I64):
            position = defining_op(position.args[0])
        flat = (ops.UnitPos, *[ops.UnitPos.axes[0]] * (kernel.cube_dim[0] == kernel.units))
        return test if type(position) in flat and not uniformity.varies(test.args[1]) else None

    def is_recomputed(self, value: Value) -> bool:
        """Whether it is cheaper to compute a value of an earlier phase again than to keep it."""
        return value in self._cost

    def belongs_to_a_phase(self, value: Value) -> bool:
        return value in self._home

    def _cut(self, block: Block) -> None:
        steps = self.steps[block] = []
        for op in block.statements():
            if op in self._cube_level:
                steps.append(op)
                self.steering.update(
                    arg
                    for arg in op.args
                    if arg in self._home and (arg not in self._cost or arg in self._by_unit)
                )
                for inner in op.blocks:
                    self._cut(inner)
            elif not is_cube_wide_array(op):
                if not steps or not isinstance(steps[-1], Phase):
                    self.all.append(Phase())
                    steps.append(self.all[-1])
                self._add(op, self.all[-1])

    def _add(self, statement: Op, phase: Phase) -> None:
        phase.statements.append(statement)
        for op in statement.all_ops():
            phase.returns |= isinstance(op, ops.Return)
            if isinstance(op, ops.Store):
                phase.stored_vars.add(op.memory)
            for arg in op.args:
                if self._home.get(arg, phase) is not phase:
                    self._import(arg, phase)
        for result in statement.outputs:
            self._home[result] = phase
            self._weigh(result)

    def _import(self, value: Value, phase: Phase) -> None:
        if value in self._home and value not in phase.imports:
            if value in self._cost and isinstance(value, Result):
                for arg in value.op.args:
                    self._import(arg, phase)
            else:
                self.kept.add(value)
            phase.imports[value] = None

    def _weigh(self, result: Result) -> None:
        op = result.op
        inputs = [arg for arg in op.args if arg in self._home]
        has_cheap_inputs = isinstance(op, ops.View) or all(arg in self._cost for arg in inputs)
        if op.effect is Effect.NONE and has_cheap_inputs and not isinstance(op, ops.MathOp):
            # LLVM hoists what is the same for the whole cube out of the loop over gangs.
            cost = 1 + sum(self._cost.get(arg, 0) for arg in inputs if arg in self._by_unit)
            if cost <= _MAX_RECOMPUTED_OPS or isinstance(result.ty, t.Container):
                self._cost[result] = cost
                by_nature = isinstance(op, ops.Topology) and not op.uniform
                if by_nature or any(arg in self._by_unit or arg not in self._cost for arg in inputs):
                    self._by_unit.add(result)


def is_cube_wide_array(op: Op) -> bool:
    return isinstance(op, ops.Alloc) and op.container.space in (t.Space.SHARED, t.Space.CONSTANT)
