"""The size of a kernel, as the limits count it."""

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir import limits, ops
from cubec.ir.core import Block, Op
from cubec.ir.functions import Function, Kernel
from cubec.ir.ops.generic import Lanewise

_ROUTINES = (ops.MathOp, ops.Print, ops.Assert, ops.MatrixOp, ops.Magnitude, ops.Normalize)


def weight(op: Op) -> int:
    """Roughly the ops that it will expand to. It is the same for every device, and so is the limit."""
    size = _instructions(op) + len(op.args) // limits.OPERANDS_IN_AN_OP
    if isinstance(op, ops.FaultUnless | ops.FaultSite):
        return size + sum(map(len, op.detail)) // limits.CHARACTERS_IN_AN_OP
    return size + len(op.detail) // limits.CHARACTERS_IN_AN_OP if isinstance(op.detail, str) else size


def _instructions(op: Op) -> int:
    if isinstance(op, ops.Switch):
        return len(op.blocks)
    if isinstance(op, ops.PlaneOp) and op.args:
        each = limits.OPS_IN_AN_EMULATION if isinstance(op, ops.PlaneExchange) else limits.OPS_IN_A_ROUTINE
        return each * int(t.lanes_of(op.args[0].ty))
    is_routine = isinstance(op, _ROUTINES) and op.detail != ops.APPROXIMATE
    if is_routine or (isinstance(op, ops.Rem | ops.Mod) and t.element_of(op.result.ty).is_float):
        return limits.OPS_IN_A_ROUTINE
    if isinstance(op, Lanewise | ops.Cast) and (_is_narrow(op.result.ty) or _is_narrow(op.args[0].ty)):
        return limits.OPS_IN_AN_EMULATION
    return 1


def _is_narrow(ty: t.Type) -> bool:
    element = t.element_of(ty)
    return element.is_float and element.bits < 32


def total_weight(block: Block) -> int:
    return sum(map(weight, block.all_ops()))


def size_once_inlined(
    function: Function, known: dict[Function, tuple[int, int]], depth: int
) -> tuple[int, int]:
    """The ops in a function, and the length of its longest chain of calls."""
    if function not in known and depth <= limits.MAX_NESTING:
        size = chain = 0
        for op in function.body.all_ops():
            inner = size_once_inlined(op.detail, known, depth + 1) if isinstance(op, ops.Call) else (0, -1)
            size, chain = size + weight(op) + inner[0], max(chain, inner[1] + 1)
        known[function] = size, chain
    if function not in known or depth + known[function][1] > limits.MAX_NESTING:
        message = f"calls are nested more than {limits.MAX_NESTING} deep"
        raise CompileError.at(function.loc, message, "use a loop instead of a chain of funcs")
    return known[function]


def too_large(kernel: Kernel, when: str) -> str:
    return f"{kernel} has more than {limits.MAX_OPS:,} ops once {when} (some count for several)"


def check_nesting(kernel: Kernel, when: str) -> None:
    depths: dict[Block, int] = {kernel.body: 0}
    for op in kernel.body.all_ops():
        for block in op.blocks:
            depths[block] = depths[op.block] + 1
            if depths[block] > limits.MAX_NESTING:
                raise CompileError.at(
                    op.loc,
                    f"blocks are nested more than {limits.MAX_NESTING} deep once {when}",
                    "use fewer levels; in a kernel with barriers, each early exit adds one",
                )
