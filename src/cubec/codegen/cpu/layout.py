"""Which units form a gang, and in what order the gangs of a range of cubes run."""

from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.strides import strides_of
from cubec.passes.analysis.uniformity import Uniformity
from cubec.target.cpu import CpuTarget

_REGISTERS_PER_VALUE = 2
"""A gang is this many vector registers of f32 wide, so that each op has a twin to overlap its latency."""
_MOST_SPILLING = 4
_SHORT_LOOP, _FEW_ACCESSES = 48, 3
_SUM_REGISTERS, _WIDEST = 4, 64
_LONG_BODY = 100
_NARROWEST_ROW = 8
_LONGEST_ROW = 4096


class GangLayout(NamedTuple):
    width: int
    cubes_in_a_row: int = 0
    """Up to so many neighbouring cubes run together, one row of units after another, as memory lies.

    With 0, each cube runs by itself, and a gang is consecutive units of it.
    """
    spans_cubes: bool = False

    def uniform_width(self, kernel: Kernel) -> int:
        """The width to give the uniformity analysis, which knows nothing of gangs that span cubes."""
        row = kernel.cube_dim[0]
        return min(self.width, row & -row) if self.spans_cubes and row < kernel.units else self.width


def gang_layout(kernel: Kernel, cpu: CpuTarget, opt_level: int) -> GangLayout:
    """A gang is a plane if there are plane ops, else whatever fills the registers."""
    all_ops, row = kernel.body.all_ops(), kernel.cube_dim[0]
    if any(isinstance(op, ops.PlaneOp | ops.SyncPlane) for op in all_ops):
        return GangLayout(kernel.plane_dim)
    lanes, register = _lanes_that_matter(kernel, all_ops), cpu.vector_bits // 32
    width = max(_REGISTERS_PER_VALUE * register // lanes, 1)
    # With 16 registers, twice the width spills as much as it gains.
    if lanes == 1 and cpu.vector_bits == 512 and _waits_on_itself(all_ops):
        width *= 2
    elif lanes == 1 and _fills_the_registers(kernel, all_ops, cpu):
        width //= 2
    elif lanes == 1 and opt_level >= 2:
        width = max(width, _width_for_sums(kernel, cpu))

    is_free = opt_level >= 2 and not any(map(_ties_a_cube_together, all_ops))
    has_loops = any(isinstance(op, ops.Repetition) for op in all_ops)
    if is_free and row >= _NARROWEST_ROW and row % 2 == 0 and not any(map(_tells_cubes_apart, all_ops)):
        width = min(width, 4 * (1 << row.bit_length() - 1))
        # What a loop reads is more likely to be shared with the next row than with the next cube.
        return GangLayout(width, -(-(width if has_loops else _LONGEST_ROW) // row), spans_cubes=True)
    width = min(width, 1 << (kernel.units - 1).bit_length())
    # A gang that stays within a row of the cube has consecutive x and uniform y.
    within_rows = min(width, row & -row)
    if row == kernel.units or 2 * within_rows * lanes < register:
        return GangLayout(width)
    return GangLayout(within_rows, -(-_LONGEST_ROW // row) if is_free and not has_loops else 0)


def _ties_a_cube_together(op: Op) -> bool:
    """A unit that reads an atomic may be waiting for an earlier cube, which must then have ended."""
    if isinstance(op, ops.Alloc):
        return op.container.space is t.Space.SHARED
    return isinstance(op, ops.SyncCube | ops.FaultBuffer) or (isinstance(op, ops.AtomicAccess) and op.is_used)


def _tells_cubes_apart(op: Op) -> bool:
    return isinstance(op, ops.UnitPos | ops.CubePos | ops.PlanePos | ops.UnitPosPlane) and not op.axis


def _fills_the_registers(kernel: Kernel, all_ops: list[Op], cpu: CpuTarget) -> bool:
    """Whether so many values are live at once that their twins would only spill, as all do at a call."""
    if len(all_ops) < _LONG_BODY or any(isinstance(op, ops.MathOp | ops.SyncCube) for op in all_ops):
        return False
    uniformity, live, most = Uniformity.of_cube(kernel), set[Value](), 0
    for op in reversed(all_ops):
        live.difference_update(op.outputs)
        data = op.values if isinstance(op, ops.Access) else op.args
        live.update(arg for arg in data if uniformity.varies(arg) and arg.ty not in (t.INDEX, t.BOOL))
        most = max(most, len(live))
    return most > (32 if cpu.vector_bits == 512 or "neon" in cpu.features else 16) * 3 // 4


def _width_for_sums(kernel: Kernel, cpu: CpuTarget) -> int:
    """A short loop that sums down columns waits on its additions, and touches few bytes of each row."""
    loops = [op for op in kernel.body.all_ops() if isinstance(op, ops.Repetition)]
    innermost = [loop for loop in loops if not any(op in loops for op in loop.body.all_ops())]
    if not innermost or any(len(loop.body.all_ops()) > _SHORT_LOOP for loop in innermost):
        return 0
    row = kernel.cube_dim[0]
    strides, uniformity = strides_of(kernel, row & -row), Uniformity.of_gang(kernel, row & -row)
    inside = [op for loop in innermost for op in loop.body.all_ops()]
    accesses = [op for op in inside if isinstance(op, ops.Access) and op.subscripts]
    moving = [[strides.get(each, 0) for each in op.subscripts] for op in accesses]
    if not all(not any(each[:-1]) and None not in each and each[-1] in (0, 1) for each in moving):
        return 0
    if not any(each[-1] for each in moving) or any(op.blocks for op in inside):
        return 0
    if any(isinstance(op, ops.SyncCube) for op in inside) or any(map(uniformity.diverges, innermost)):
        return 0
    sums = [op for op in inside if isinstance(op, ops.Store) and isinstance(op.container, t.Var)]
    bits = sum(t.bits_of(t.element_of(op.item), kernel.index_bits) for op in sums)
    return min(1 << (_SUM_REGISTERS * cpu.vector_bits // bits).bit_length() >> 1, _WIDEST) if sums else 0


def _waits_on_itself(all_ops: list[Op]) -> bool:
    """Whether its time goes on short loops that only compute, whose iterations depend on each other."""
    loops = [op for op in all_ops if isinstance(op, ops.Repetition)]
    accesses = [op for op in all_ops if isinstance(op, ops.Access) and op.subscripts]
    inside = {op for loop in loops for op in loop.body.all_ops()}
    return 0 < len(inside) <= _SHORT_LOOP and len(accesses) <= _FEW_ACCESSES and inside.isdisjoint(accesses)


def _lanes_that_matter(kernel: Kernel, all_ops: list[Op]) -> int:
    """The lanes of the widest vector that differs between units in the deepest loops. Others may spill."""
    if not any(isinstance(output.ty, t.Vector) for op in all_ops for output in op.outputs):
        return 1
    uniformity = Uniformity.of_cube(kernel)
    widest: dict[int, int] = {}
    for op in all_ops:
        is_a_record = isinstance(op, ops.Load) and all(
            isinstance(user, ops.Extract) for user in op.result.users()
        )
        if (
            op.outputs
            and uniformity.varies(op.result)
            and not (is_a_record and t.lanes_of(op.result.ty) <= _MOST_SPILLING)
        ):
            depth = sum(isinstance(holder, ops.Repetition) for holder in op.ancestors())
            widest[depth] = max(widest.get(depth, 1), int(t.lanes_of(op.result.ty)))
    return max(widest[max(widest)], max(widest.values()) // _MOST_SPILLING) if widest else 1
