"""LLVM's inline assembly: for `inline_ptx`, and for the instructions that our own ops stand for."""

import re
from collections.abc import Sequence

from cubec import types as t
from cubec.codegen.mlir.builder import FunctionBuilder
from cubec.codegen.mlir.model import F32, F64, I8, Ty, V
from cubec.codegen.ptx.workarounds import shielded
from cubec.ir import ops

_CONVERGENT, _PURE = "llvm.inline_asm convergent", "llvm.inline_asm pure"
_NARROWEST = Ty("i", 16)
_SPECIAL_IN_STRINGS = re.compile(r'["\\\n\t]')


def lower_inline_ptx(
    b: FunctionBuilder, op: ops.InlinePtx, operands: Sequence[V], result: Ty | None
) -> V | None:
    registers = [
        b.resize(operand, _NARROWEST, t.element_of(arg.ty).is_signed) if operand.ty == I8 else operand
        for arg, operand in zip(op.args, operands, strict=True)
    ]
    # MLIR and LLVM both read a backslash and two hex digits.
    text = _SPECIAL_IN_STRINGS.sub(lambda found: f"\\{ord(found[0]):02X}", shielded(op.detail))
    constraints = ",".join([*(_constraint(register.ty) for register in registers), "~{memory}"])
    if result is None:
        b.do(_CONVERGENT, *registers, text=text, constraints=constraints)
        return None
    held = _NARROWEST if result == I8 else result
    value = b.op(_CONVERGENT, held, *registers, text=text, constraints=f"={_constraint(held)},{constraints}")
    return b.resize(value, result)


def assemble(
    b: FunctionBuilder,
    text: str,
    operands: Sequence[V] = (),
    gives: Sequence[Ty] = (),
    tied: Sequence[V] = (),
) -> list[V]:
    """An instruction of ours. Its results, all of one type, come first: `gives`, or `tied` in place."""
    types = [*gives, *(value.ty for value in tied)]
    constraints = [f"={_constraint(ty)}" for ty in types] + [_constraint(value.ty) for value in operands]
    listed = ",".join([*constraints, *map(str, range(len(tied))), *["~{memory}"] * bool(text)])
    attributes = {"text": text, "constraints": listed}
    if not types:
        b.do(_CONVERGENT, *operands, **attributes)
        return []
    if len(types) == 1:
        return [b.op(_CONVERGENT, types[0], *operands, *tied, **attributes)]
    results = b.op(_CONVERGENT, types[0].struct(len(types)), *operands, *tied, **attributes)
    return [b.op("llvm.extractvalue", ty, results, field=field) for field, ty in enumerate(types)]


def compute(b: FunctionBuilder, text: str, operands: Sequence[V], gives: Sequence[Ty]) -> list[V]:
    """An instruction with no effect, which LLVM may move, merge or drop. Its results are of one type."""
    listed = ",".join([*(f"={_constraint(ty)}" for ty in gives), *(_constraint(x.ty) for x in operands)])
    if len(gives) == 1:
        return [b.op(_PURE, gives[0], *operands, text=text, constraints=listed)]
    results = b.op(_PURE, gives[0].struct(len(gives)), *operands, text=text, constraints=listed)
    return [b.op("llvm.extractvalue", ty, results, field=field) for field, ty in enumerate(gives)]


def register_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"${number}" for number in range(first, first + count)) + "}"


def _constraint(ty: Ty) -> str:
    if ty.kind == "ptr":
        return "l"
    return {F32: "f", F64: "d"}.get(ty) or {1: "b", 16: "h", 32: "r", 64: "l"}[ty.bits]
