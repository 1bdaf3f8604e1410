"""The instructions of each op that works lane by lane."""

from collections.abc import Callable, Sequence

from cubec import types as t
from cubec.codegen.spirv.builder import Lane, SpirvBuilder
from cubec.codegen.spirv.spec import Decoration, Glsl
from cubec.codegen.structured import is_approximate
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.literals import integer_range
from cubec.types.floats import FORMATS

Recipe = Callable[..., Lane]
"""Takes the builder, and one lane of each operand."""
Recipes = dict[type[Op], Recipe]

_ORDERS: dict[type[Op], str] = {
    ops.Lt: "LessThan",
    ops.Le: "LessThanEqual",
    ops.Gt: "GreaterThan",
    ops.Ge: "GreaterThanEqual",
}


def one_lane(b: SpirvBuilder, op: Op, result: t.Element, fast_math: Sequence[str], *operands: Lane) -> Lane:
    """Of a `Lanewise` op or a cast. `result` is what its lanes are held as."""
    x = operands[0]
    match op:
        case ops.Const():
            return x
        case ops.Select():
            return b.select(*operands)
        case ops.Cast() if t.F16 in (t.element_of(op.args[0].ty), t.element_of(op.result.ty)):
            return _convert_half(b, x)
        case ops.Cast():
            return _cast(b, x, result)
        case ops.Comparison():
            return _compare(b, type(op), *operands)
    if x.element is t.BOOL:
        return b.on(_ON_BOOLS[type(op)], *operands)
    if not x.element.is_float:
        return _ON_INTEGERS[type(op)](b, *operands)
    if is_approximate(op):
        return _APPROXIMATE[type(op)](b, *operands)
    if isinstance(op, ops.Min | ops.Max):
        return _extreme(b, isinstance(op, ops.Max), "unsigned_zero" in fast_math, *operands)
    if isinstance(op, ops.Floor | ops.Ceil | ops.Trunc | ops.Round):
        if x.element is t.F64:
            return _whole_double(b, type(op), x)
        if not b.is_strict:  # Then the instruction need not keep the sign of a zero.
            return _copysign(b, _ON_FLOATS[type(op)](b, x), x)
    return _ON_FLOATS[type(op)](b, *operands)


def _sign(x: Lane) -> str:
    return "S" if x.element.is_signed else "U"


def _compare(b: SpirvBuilder, op: type[Op], x: Lane, y: Lane) -> Lane:
    if x.element.is_float:
        b.float_bits.add(x.element.bits)
        return b.test("FUnordNotEqual" if op is ops.Ne else f"FOrd{_ORDERS.get(op, 'Equal')}", x, y)
    if op not in _ORDERS:
        return b.test(("Logical" if x.element is t.BOOL else "I") + "Not" * (op is ops.Ne) + "Equal", x, y)
    if x.element is t.BOOL:
        x, y = _cast(b, x, t.U32), _cast(b, y, t.U32)
    return b.test(_sign(x) + _ORDERS[op], x, y)


def _convert_half(b: SpirvBuilder, x: Lane) -> Lane:
    if x.element is t.F32:
        return b.op("Bitcast", t.U16, _exact(b, b.op("FConvert", t.F16, x)))
    return _exact(b, b.op("FConvert", t.F32, b.op("Bitcast", t.F16, x)))


def _cast(b: SpirvBuilder, x: Lane, element: t.Element) -> Lane:
    if x.element is element:
        return x
    if element is t.BOOL:
        return _compare(b, ops.Ne, x, b.like(x, 0))
    if x.element is t.BOOL:
        return b.select(x, FORMATS[element].encode(1.0) if element.is_float else 1, b.literal(element, 0))
    if not x.element.is_float:
        return b.op(f"Convert{_sign(x)}ToF", element, x) if element.is_float else b.resize(x, element)
    b.float_bits.add(x.element.bits)
    if element.is_float:
        return _exact(b, b.op("FConvert", element, x))
    # The conversion is undefined out of range, so it gets only what is in range.
    (low, high), encode = integer_range(element, 0), FORMATS[x.element].encode
    above_low, too_high = (
        b.test("FOrdGreaterThan", x, encode(low)),
        b.test("FOrdGreaterThanEqual", x, encode(high + 1)),
    )
    safe = b.select(b.on("LogicalAnd", above_low, b.on("LogicalNot", too_high)), x, b.like(x, 0))
    result = b.select(too_high, high, b.op(f"ConvertFTo{'S' if low else 'U'}", element, safe))
    return b.select(b.test("FOrdLessThanEqual", x, encode(low)), low, result) if low else result


def _negate(b: SpirvBuilder, x: Lane) -> Lane:
    """NVIDIA's driver leaves the negation of a narrow type's least value positive."""
    return b.on("ISub", b.hidden(b.like(x, 0)), x) if x.element.bits < 32 else b.on("SNegate", x)


def _divide(b: SpirvBuilder, x: Lane, y: Lane) -> Lane:
    """SPIR-V leaves a divisor of 0 undefined, and the least value over -1."""
    if y.value not in (None, 0, -1):
        return b.on(f"{_sign(x)}Div", x, y)
    is_zero = b.test("IEqual", y, 0)
    if not x.element.is_signed:
        return b.select(is_zero, 0, b.on("UDiv", x, b.select(is_zero, 1, y)))
    is_trivial = b.on("LogicalOr", is_zero, b.test("IEqual", y, -1))
    return b.select(is_trivial, b.on("IMul", x, y), b.on("SDiv", x, b.select(is_trivial, 1, y)))


def _remainder(b: SpirvBuilder, x: Lane, y: Lane) -> Lane:
    """Vulkan leaves the remainder of a negative number undefined."""
    if y.value and not x.element.is_signed:
        return b.on("UMod", x, y)
    return b.on("ISub", x, b.on("IMul", _divide(b, x, y), y))


def _multiply_high(b: SpirvBuilder, x: Lane, y: Lane) -> Lane:
    if x.element.bits < 32:
        wide = t.I32 if x.element.is_signed else t.U32
        product = b.on("IMul", b.resize(x, wide), b.resize(y, wide))
        return b.resize(b.on("ShiftRightLogical", product, x.element.bits), x.element)
    half = b.module.type(x.element)
    both = b.make(f"{_sign(x)}MulExtended", b.module.declare("TypeStruct", half, half), x.id, y.id)
    return b.op("CompositeExtract", x.element, both, 1)


def _shift(b: SpirvBuilder, opcode: str, x: Lane, count: Lane) -> Lane:
    mask = x.element.bits - 1
    return b.on(opcode, x, b.on("BitwiseAnd", count, mask) if count.value is None else count.value & mask)


def _words(b: SpirvBuilder, x: Lane) -> list[Lane]:
    """Vulkan has the instructions on bits for 32 bits alone."""
    if x.element.bits == 64:
        return b.regroup([x], t.U32)
    return [b.resize(Lane(x.id, t.UNSIGNED[x.element.bits]), t.U32)]


def _reverse_bits(b: SpirvBuilder, x: Lane) -> Lane:
    words = [b.on("BitReverse", word) for word in reversed(_words(b, x))]
    if x.element.bits >= 32:
        return b.regroup(words, x.element)[0]
    return b.resize(b.on("ShiftRightLogical", words[0], 32 - x.element.bits), x.element)


def _count_ones(b: SpirvBuilder, x: Lane) -> Lane:
    counts = [b.on("BitCount", word) for word in _words(b, x)]
    return b.on("IAdd", *counts) if len(counts) > 1 else counts[0]


def _leading_zeros(b: SpirvBuilder, x: Lane) -> Lane:
    """`FindUMsb` and `FindILsb` give -1 for 0."""
    words = _words(b, x)
    low = b.on("ISub", b.like(words[0], x.element.bits - 1), b.glsl(Glsl.FindUMsb, words[0]))
    if len(words) == 1:
        return low
    high = b.on("ISub", b.like(low, 31), b.glsl(Glsl.FindUMsb, words[1]))
    return b.select(b.test("IEqual", words[1], 0), low, high)


def _trailing_zeros(b: SpirvBuilder, x: Lane) -> Lane:
    first, *others = [b.glsl(Glsl.FindILsb, word) for word in _words(b, x)]
    for high in others:
        first = b.glsl(Glsl.UMin, first, b.on("BitwiseOr", high, 32))
    return b.glsl(Glsl.UMin, first, x.element.bits)


def _exact(b: SpirvBuilder, x: Lane) -> Lane:
    if not b.is_strict:
        b.module.decorate(x.id, Decoration.NoContraction)
    return x


def _as_bits(b: SpirvBuilder, x: Lane) -> Lane:
    return b.regroup([x], t.UNSIGNED[x.element.bits])[0]


def _copysign(b: SpirvBuilder, x: Lane, y: Lane) -> Lane:
    sign = FORMATS[x.element].sign
    parts = b.on("BitwiseAnd", _as_bits(b, x), sign - 1), b.on("BitwiseAnd", _as_bits(b, y), sign)
    return b.op("Bitcast", x.element, b.on("BitwiseOr", *parts))


def _extreme(b: SpirvBuilder, is_max: bool, any_zero: bool, x: Lane, y: Lane) -> Lane:
    """The instruction may give either zero, and Mesa drops the sign of a literal one."""
    x, y = (y, x) if y.value is None else (x, y)
    if not any_zero and y.value in (0, FORMATS[x.element].sign):
        wins_ties = is_max == bool(y.value)
        order = ("Greater" if is_max else "Less") + "Than" + "Equal" * wins_ties
        return b.select(b.test(f"FOrd{order}", x, y), x, y)
    result = _exact(b, b.glsl(Glsl.NMax if is_max else Glsl.NMin, x, y))
    if any_zero or y.value is not None:
        return result
    tied = b.on("BitwiseAnd" if is_max else "BitwiseOr", _as_bits(b, x), _as_bits(b, y))
    return b.select(b.test("FOrdEqual", x, y), b.op("Bitcast", x.element, tied), result)


def _whole_double(b: SpirvBuilder, op: type[Op], x: Lane) -> Lane:
    """Vulkan asks no more of f64's instructions than f32's precision, and lavapipe's do round wrongly."""
    huge, one = (FORMATS[t.F64].encode(each) for each in (2.0**52, 1.0))
    size = _exact(b, b.glsl(Glsl.FAbs, x))
    nearest = _exact(b, b.on("FSub", _exact(b, b.on("FAdd", size, huge)), huge))
    whole = b.select(b.test("FOrdLessThan", size, huge), nearest, size)
    if op is not ops.Round:
        whole, exact = (whole, size) if op is ops.Trunc else (_copysign(b, whole, x), x)
        test, step = ("FOrdLessThan", "FAdd") if op is ops.Ceil else ("FOrdGreaterThan", "FSub")
        whole = b.select(b.test(test, whole, exact), _exact(b, b.on(step, whole, one)), whole)
    return _copysign(b, whole, x)


def _plain(opcode: str) -> Recipe:
    return lambda b, *operands: b.on(opcode, *operands)


def _extended(function: Glsl) -> Recipe:
    return lambda b, *operands: b.glsl(function, *operands)


def _rounded(recipe: Recipe) -> Recipe:
    return lambda b, *operands: _exact(b, recipe(b, *operands))


_ON_BOOLS: dict[type[Op], str] = {
    ops.And: "LogicalAnd",
    ops.Or: "LogicalOr",
    ops.Xor: "LogicalNotEqual",
    ops.Not: "LogicalNot",
}
_ON_INTEGERS: Recipes = {
    ops.Add: _plain("IAdd"),
    ops.Sub: _plain("ISub"),
    ops.Mul: _plain("IMul"),
    ops.Div: _divide,
    ops.Rem: _remainder,
    ops.MulHi: _multiply_high,
    ops.Neg: _negate,
    ops.Abs: lambda b, x: b.glsl(Glsl.SMax, x, _negate(b, x)) if x.element.is_signed else x,
    ops.Min: lambda b, x, y: b.glsl(Glsl[f"{_sign(x)}Min"], x, y),
    ops.Max: lambda b, x, y: b.glsl(Glsl[f"{_sign(x)}Max"], x, y),
    ops.And: _plain("BitwiseAnd"),
    ops.Or: _plain("BitwiseOr"),
    ops.Xor: _plain("BitwiseXor"),
    ops.Not: _plain("Not"),
    ops.Shl: lambda b, x, y: _shift(b, "ShiftLeftLogical", x, y),
    ops.Shr: lambda b, x, y: _shift(
        b, f"ShiftRight{'Arithmetic' if x.element.is_signed else 'Logical'}", x, y
    ),
    ops.ReverseBits: _reverse_bits,
    ops.CountOnes: _count_ones,
    ops.LeadingZeros: _leading_zeros,
    ops.TrailingZeros: _trailing_zeros,
}
_ON_FLOATS: Recipes = {
    ops.Add: _rounded(_plain("FAdd")),
    ops.Sub: _rounded(_plain("FSub")),
    ops.Mul: _rounded(_plain("FMul")),
    ops.Div: _rounded(_plain("FDiv")),
    ops.Fma: _rounded(_extended(Glsl.Fma)),
    ops.Sqrt: _rounded(_extended(Glsl.Sqrt)),
    ops.Neg: _rounded(_plain("FNegate")),
    ops.Abs: _rounded(_extended(Glsl.FAbs)),
    ops.Floor: _rounded(_extended(Glsl.Floor)),
    ops.Ceil: _rounded(_extended(Glsl.Ceil)),
    ops.Trunc: _rounded(_extended(Glsl.Trunc)),
    ops.Round: _rounded(_extended(Glsl.RoundEven)),
    ops.Copysign: _copysign,
}
_APPROXIMATE: Recipes = {
    ops.Div: _plain("FDiv"),
    ops.Recip: lambda b, x: b.on("FDiv", b.like(x, FORMATS[t.F32].encode(1.0)), x),
    ops.Sqrt: _extended(Glsl.Sqrt),
    ops.Rsqrt: _extended(Glsl.InverseSqrt),
    ops.Exp2: _extended(Glsl.Exp2),
    ops.Log2: _extended(Glsl.Log2),
    ops.Sin: _extended(Glsl.Sin),
    ops.Cos: _extended(Glsl.Cos),
}
