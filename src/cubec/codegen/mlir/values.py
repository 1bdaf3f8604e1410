"""Lowers the ops that only compute. The same code serves one unit and a gang of them.

A gang's value holds its units one after another, each with all the lanes of its own vector.
"""

from collections.abc import Sequence
from fractions import Fraction

from cubec import types as t
from cubec.codegen.mlir.builder import FunctionBuilder, broadcast_of, const, const_lanes
from cubec.codegen.mlir.model import BF16, F16, F32, F64, I1, I8, I32, I64, Ty, V
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.literals import integer_range
from cubec.types.floats import FORMATS

_FLOAT_TYPES: dict[t.Type, Ty] = {t.F16: F16, t.BF16: BF16, t.F32: F32, t.F64: F64}

_ON_FLOATS: dict[type[Op], str] = {
    ops.Add: "arith.addf",
    ops.Sub: "arith.subf",
    ops.Mul: "arith.mulf",
    ops.Div: "arith.divf",
    ops.Neg: "arith.negf",
    ops.Abs: "math.absf",
    ops.Copysign: "math.copysign",
    ops.Fma: "math.fma",
    ops.Sqrt: "math.sqrt",
    ops.Floor: "math.floor",
    ops.Ceil: "math.ceil",
    ops.Trunc: "math.trunc",
}
_FLOAT_INTRINSICS: dict[type[Op], str] = {ops.Round: "rint", ops.Min: "minimumnum", ops.Max: "maximumnum"}
_FLOAT_INTRINSICS |= {ops.Minimum: "minimum", ops.Maximum: "maximum"}
_ON_INTEGERS: dict[type[Op], str] = {
    ops.Add: "addi",
    ops.Sub: "subi",
    ops.Mul: "muli",
    ops.And: "andi",
    ops.Or: "ori",
    ops.Xor: "xori",
    ops.Min: "min{}i",
    ops.Max: "max{}i",
}
_BIT_COUNTS: dict[type[Op], str] = {
    ops.CountOnes: "ctpop",
    ops.LeadingZeros: "ctlz",
    ops.TrailingZeros: "cttz",
}


def stored_type(ty: Ty) -> Ty:
    return ty.of(I8) if ty.bits == 1 else ty


class ValueLowering:
    def __init__(self, builder: FunctionBuilder, index_bits: int) -> None:
        self.b = builder
        self.index_bits = index_bits

    def type_of(self, ty: t.Type) -> Ty:
        """Floats other than f32 and f64 are held as their bits, so LLVM needs no support to move them."""
        lane = t.lane_of(ty)
        scalar = I1 if lane is t.BOOL else Ty("i", 8 * t.size_of(lane, self.index_bits))
        return (_FLOAT_TYPES[lane] if lane in (t.F32, t.F64) else scalar).times(int(t.lanes_of(ty)))

    def to_stored(self, value: V) -> V:
        return self.b.resize(value, I8) if value.ty.bits == 1 else value

    def from_stored(self, value: V, ty: Ty) -> V:
        return self.b.compare("ne", value, 0) if ty.bits == 1 else value

    def as_float(self, value: V, element: t.Type) -> V:
        return self.b.bitcast(value, value.ty.of(_FLOAT_TYPES[element]))

    def lower(self, op: Op, args: Sequence[V], units: int) -> V:
        """`op` for `units` units at once."""
        b = self.b
        ty = self.type_of(op.result.ty).times(units)
        lanes = int(t.lanes_of(op.result.ty))
        match op:
            case ops.Const() | ops.AssumeUniform():
                return args[0]
            case ops.Select():
                condition = args[0] if args[0].ty.lanes in (1, ty.lanes) else b.repeat(args[0], lanes)
                return b.select(condition, args[1], args[2])
            case ops.Bitcast():
                return b.bitcast(args[0], ty)
            case ops.Cast():
                return self._cast(args[0], t.element_of(op.args[0].ty), t.element_of(op.result.ty), ty)
            case ops.ToIndex():
                return self._to_index(args[0], t.element_of(op.args[0].ty).is_signed, ty)
            case ops.Splat():
                return b.repeat(args[0], lanes)
            case ops.Vec():
                order = [lane * units + unit for unit in range(units) for lane in range(lanes)]
                return b.shuffle(b.concatenate(args), order)
            case ops.Extract():
                return self._extract(args[0], args[1], units)
            case ops.Insert():
                numbers = const_lanes(list(range(lanes)) * units, args[1].ty.scalar)
                return b.select(
                    b.compare("eq", b.repeat(args[1], lanes), numbers), b.repeat(args[2], lanes), args[0]
                )
        element = t.element_of(op.args[0].ty)
        if element.is_float:
            return b.bitcast(self._on_floats(op, [self.as_float(arg, element) for arg in args]), ty)
        return self._on_integers(op, args, element.is_signed)

    def _to_index(self, x: V, signed: bool, ty: Ty) -> V:
        b = self.b
        if x.ty.bits > ty.bits:
            return b.select(b.compare("ult", x, 1 << ty.bits), b.resize(x, ty.scalar), -1)
        return b.resize(b.arith("maxsi", x, -1) if signed else x, ty.scalar, signed)

    def _extract(self, vector: V, index: V, units: int) -> V:
        lanes = vector.ty.lanes // units
        result = const(0, vector.ty.scalar.times(units))
        for lane in range(lanes):
            if index.constant in (None, lane):
                picked = self.b.shuffle(vector, range(lane, vector.ty.lanes, lanes))
                known = index.constant is not None
                result = picked if known else self.b.select(self.b.compare("eq", index, lane), picked, result)
        return result

    def _on_floats(self, op: Op, args: Sequence[V]) -> V:
        if isinstance(op, ops.Comparison):
            return self.b.compare("une" if isinstance(op, ops.Ne) else f"o{op.opcode}", *args)
        if type(op) in _FLOAT_INTRINSICS:
            return self.b.intrinsic(_FLOAT_INTRINSICS[type(op)], args[0].ty, *args)
        return self.b.op(_ON_FLOATS[type(op)], args[0].ty, *args)

    def _on_integers(self, op: Op, args: Sequence[V], signed: bool) -> V:
        b, x, sign = self.b, args[0], "s" if signed else "u"
        if type(op) in _ON_INTEGERS:
            return b.arith(_ON_INTEGERS[type(op)].format(sign), *args)
        match op:
            case ops.Comparison():
                return b.compare(op.opcode if isinstance(op, ops.Eq | ops.Ne) else sign + op.opcode, *args)
            case ops.Shl() | ops.Shr():
                count = b.arith("andi", args[1], x.ty.bits - 1)
                return b.arith("shli" if isinstance(op, ops.Shl) else f"shr{sign}i", x, count)
            case ops.Div() | ops.Rem():
                return self._divide(x, args[1], isinstance(op, ops.Rem), signed)
            case ops.FloorDiv() | ops.Mod():
                return self._divide_flooring(x, args[1], isinstance(op, ops.Mod))
            case ops.MulHi():
                double = Ty("i", 2 * x.ty.bits)
                product = b.arith("muli", *(b.resize(arg, double, signed) for arg in args))
                return b.resize(b.arith("shrui", product, x.ty.bits), x.ty.scalar)
            case ops.Neg():
                return b.arith("subi", const(0, x.ty), x)
            case ops.Not():
                return b.invert(x)
            case ops.Abs():
                return b.op("math.absi", x.ty, x) if signed else x
            case ops.ReverseBits():
                return b.intrinsic("bitreverse", x.ty, x)
        return b.resize(b.op(f"math.{_BIT_COUNTS[type(op)]}", x.ty, x), I32)

    def _divide(self, x: V, divisor: V, remainder: bool, signed: bool) -> V:
        """Hardware traps on x / 0 and MIN / -1. Dividing by 1 instead is right for the second."""
        b = self.b
        name = ("rem" if remainder else "div") + ("si" if signed else "ui")
        if divisor.constant not in (None, 0, (1 << x.ty.bits) - 1):
            return b.arith(name, x, divisor)
        if x.ty.bits == 32 and (scalar := broadcast_of(divisor)):
            return self._divide_by_multiplying(x, scalar, signed)[remainder]
        unsafe = by_zero = b.compare("eq", divisor, 0)
        if signed:
            overflows = b.arith("andi", b.compare("eq", x, 1 << x.ty.bits - 1), b.compare("eq", divisor, -1))
            unsafe = b.arith("ori", by_zero, overflows)
        result = b.arith(name, x, b.select(unsafe, const(1, x.ty), divisor))
        return b.select(by_zero, x if remainder else const(0, x.ty), result)

    def _divide_by_multiplying(self, x: V, divisor: V, signed: bool) -> tuple[V, V]:
        """The quotient and the remainder of a vector. One scalar division serves all its lanes."""
        b, lanes = self.b, x.ty.lanes
        size, by = (b.op("math.absi", each.ty, each) if signed else each for each in (x, divisor))
        reciprocal = b.tile(b.arith("divui", const(-1, I32), b.arith("maxui", by, 1)), lanes)
        product = b.arith("muli", b.resize(size, I64), b.resize(reciprocal, I64))
        # The estimate is right, or 1 too low.
        estimate, wide_by = b.resize(b.arith("shrui", product, 32), I32), b.tile(by, lanes)
        is_low = b.compare("uge", b.arith("subi", size, b.arith("muli", estimate, wide_by)), wide_by)
        quotient = b.select(b.compare("ne", divisor, 0), b.arith("addi", estimate, b.resize(is_low, I32)), 0)
        if signed:
            sign = b.arith("shrsi", b.arith("xori", x, b.tile(divisor, lanes)), 31)
            quotient = b.arith("subi", b.arith("xori", quotient, sign), sign)
        return quotient, b.arith("subi", x, b.arith("muli", quotient, b.tile(divisor, lanes)))

    def _divide_flooring(self, x: V, divisor: V, remainder: bool) -> V:
        """For signed integers. Truncation has gone too far up if the remainder has the wrong sign."""
        b, rest = self.b, self._divide(x, divisor, remainder=True, signed=True)
        signs_differ = b.compare("slt", b.arith("xori", rest, divisor), 0)
        too_high = b.all_of([b.compare("ne", rest, 0), b.compare("ne", divisor, 0), signs_differ])
        if remainder:
            return b.select(too_high, b.arith("addi", rest, divisor), rest)
        quotient = self._divide(x, divisor, remainder=False, signed=True)
        return b.arith("subi", quotient, b.resize(too_high, x.ty.scalar))

    def _cast(self, x: V, source: t.Element, target: t.Element, ty: Ty) -> V:
        b = self.b
        if source is target:
            return x
        if not source.is_float:
            if target.is_float:
                return b.op("arith.sitofp" if source.is_signed else "arith.uitofp", ty, x)
            return b.compare("ne", x, 0) if target is t.BOOL else b.resize(x, ty.scalar, source.is_signed)
        x = self.as_float(x, source)
        if target is t.BOOL:
            return b.compare("une", x, 0)
        if target.is_float:
            name = "arith.extf" if target.bits > source.bits else "arith.truncf"
            return b.bitcast(b.op(name, ty.of(_FLOAT_TYPES[target]), x), ty)
        return self._saturate(x, source, target, ty)

    def _saturate(self, x: V, source: t.Element, target: t.Element, ty: Ty) -> V:
        """By selects, which vectorise; LLVM's own saturating conversion is done lane by lane on x86."""
        b = self.b
        low, high = integer_range(target, self.index_bits)
        least, beyond = (const(FORMATS[source].encode(Fraction(end)), x.ty) for end in (low, high + 1))
        fits = b.arith("andi", b.compare("oge", x, least), b.compare("olt", x, beyond))
        # Every narrower type fits a signed 32-bit conversion, the one that all hardware has.
        name = "arith.fptosi" if target.is_signed or ty.bits < 32 else "arith.fptoui"
        result = b.resize(b.op(name, ty.of(I32) if ty.bits < 32 else ty, b.select(fits, x, 0)), ty.scalar)
        result = b.select(b.compare("oge", x, beyond), const(high, ty), result)
        return b.select(b.compare("olt", x, least), const(low, ty), result) if low else result
