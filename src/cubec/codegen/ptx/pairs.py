"""Instructions that do two things, which LLVM would do apart: 8-bit floats, wide products and masks."""

from cubec import types as t
from cubec.codegen.mlir.model import F32, I8, I16, I32
from cubec.codegen.ptx.inline import compute
from cubec.codegen.ptx.instructions import Instructions
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op

_FP8 = (t.E4M3, t.E5M2)
_FP8_VERSION = 81


def is_fp8_cast(op: Op) -> bool:
    if not isinstance(op, ops.Cast):
        return False
    source, target = t.lane_of(op.args[0].ty), t.lane_of(op.result.ty)
    return (source is t.F32 and target in _FP8) or (source in _FP8 and target is t.F32)


def halves_of_product(op: Op) -> tuple[Op, Op] | None:
    """The `mul` and the `mul_hi` of the same u32s, if the op is one of such a pair."""
    if not isinstance(op, ops.Mul | ops.MulHi) or t.lane_of(op.result.ty) is not t.U32:
        return None

    def factors(op: Op) -> list[Value | int]:
        return [arg.value if isinstance(arg, Literal) else arg for arg in op.args]

    alike = {type(x): x for x in op.args[0].users() if x.block is op.block and factors(x) == factors(op)}
    pair = (alike[ops.Mul], alike[ops.MulHi]) if alike.keys() >= {ops.Mul, ops.MulHi} else ()
    return pair if pair and op in pair else None


def mask_of_float(op: Op) -> Op | None:
    """The `and` of `x & a ^ b`, if that makes a float's bits and a and b are literals."""
    if not isinstance(op, ops.Xor) or t.lane_of(op.result.ty) is not t.U32:
        return None
    mask = defining_op(op.args[0])
    if not isinstance(mask, ops.And) or not all(isinstance(x.args[1], Literal) for x in (op, mask)):
        return None
    is_float = all(
        isinstance(x, ops.Bitcast) and t.element_of(x.result.ty).is_float for x in op.result.users()
    )
    return mask if is_float else None


class PairLowering(Instructions):
    def mask_and_flip(self, op: Op, mask: Op) -> None:
        """The assembler does not merge two logic ops that each have a literal."""
        b, x = self.b, self.lowering.operand(mask.args[0])
        kept, flipped = (each.args[1].value for each in (mask, op))  # type: ignore[attr-defined]
        text = f"lop3.b32 $0, $1, {kept}, {flipped}, 0x6a;"
        lanes = [compute(b, text, [b.shuffle(x, [lane])], [I32])[0] for lane in range(x.ty.lanes)]
        self.lowering.define(op.result, b.concatenate(lanes))

    def multiply(self, op: Op) -> None:
        """Both ops write the same instruction, and LLVM merges the two."""
        b, args = self.b, [self.lowering.operand(arg) for arg in op.args]
        text = "{ .reg .b64 wide; mul.wide.u32 wide, $2, $3; mov.b64 {$0, $1}, wide; }"
        lanes = ([b.shuffle(arg, [lane]) for arg in args] for lane in range(args[0].ty.lanes))
        halves = [compute(b, text, each, [I32, I32])[isinstance(op, ops.MulHi)] for each in lanes]
        self.lowering.define(op.result, b.concatenate(halves))

    def cast(self, op: Op) -> None:
        b, value, lanes = self.b, self.lowering.operand(op.args[0]), t.lanes_of(op.result.ty)
        source, target = t.lane_of(op.args[0].ty), t.lane_of(op.result.ty)
        self.isa.need(_FP8_VERSION)
        if source is t.F32:
            text = f"cvt.rn.satfinite.{target}x2.f32 $0, $2, $1;"
            floats = [b.shuffle(value, [lane % lanes]) for lane in range(max(lanes, 2))]
            pairs = [compute(b, text, floats[at : at + 2], [I16])[0] for at in range(0, lanes, 2)]
            result = b.bitcast(b.concatenate(pairs), I8.times(len(floats)))
        else:
            text = f"{{ .reg .b32 x; .reg .f16 low, high; cvt.rn.f16x2.{source}x2 x, $2; "
            text += "mov.b32 {low, high}, x; cvt.f32.f16 $0, low; cvt.f32.f16 $1, high; }"
            packed = b.bitcast(value, I16.times(lanes // 2)) if lanes > 1 else b.resize(value, I16)
            pairs = [b.shuffle(packed, [at]) for at in range(packed.ty.lanes)]
            result = b.concatenate([x for each in pairs for x in compute(b, text, [each], [F32, F32])])
        self.lowering.define(op.result, result if lanes > 1 else b.shuffle(result, [0]))
