"""Plane ops, as `settle-shuffles` leaves them. A subgroup may hold several planes."""

from cubec import types as t
from cubec.codegen.spirv.builder import Lane, SpirvBuilder
from cubec.codegen.spirv.spec import BuiltIn, Capability, MemoryScope
from cubec.ir import ops


def plane_op(b: SpirvBuilder, op: ops.PlaneOp, operands: list[Lane], plane: int, subgroup: int) -> Lane:
    x, scope = operands[0], b.word(MemoryScope.Subgroup)
    first = None
    if plane < subgroup:
        first = b.on("BitwiseAnd", b.built_in(BuiltIn.LocalInvocationIndex)[0], subgroup - plane)
    if isinstance(op, ops.PlaneBallot):
        b.module.need(Capability.GroupNonUniformBallot)
        words = b.lanes(b.make("GroupNonUniformBallot", b.module.type(t.U32, 4), scope, x.id), t.U32, 4)
        bits, upper = b.regroup(words, t.U64)
        if subgroup > 64 and first:
            bits = b.select(b.test("UGreaterThanEqual", first, 64), upper, bits)
        if first:
            bits = b.on("ShiftRightLogical", bits, b.on("BitwiseAnd", first, 63))
        return b.on("BitwiseAnd", bits, (1 << plane) - 1)
    b.module.need(Capability.GroupNonUniformShuffle)
    source = b.resize(operands[1], t.U32)
    if isinstance(op, ops.PlaneShuffleXor):
        return b.op("GroupNonUniformShuffleXor", x.element, scope, x, source)
    assert isinstance(op, ops.PlaneShuffle), f"{op.opcode} is not legal here"
    return b.op(
        "GroupNonUniformShuffle", x.element, scope, x, b.on("BitwiseOr", first, source) if first else source
    )
