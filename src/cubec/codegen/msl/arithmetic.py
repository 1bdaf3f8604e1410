"""The formula of each op that works lane by lane.

C++ promotes narrow integers to `int`, whose overflow is undefined. So whatever may overflow is computed in
`uint` or `ulong`, and converted back.
"""

from collections.abc import Callable, Sequence

from cubec import types as t
from cubec.codegen.msl.values import Expression, MslType
from cubec.codegen.structured import is_approximate
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.types.floats import FORMATS

Formula = Callable[..., str]
Formulas = dict[type[Op], Formula]


def lanewise(
    op: Op, operands: Sequence[Expression], result: MslType, zero: Callable[[], Expression]
) -> list[str]:
    """The parts of the result of a `Lanewise` op or a cast."""
    if isinstance(op, ops.Select) and operands[0].form.lanes < result.lanes:
        return _select_whole(*operands)
    element = operands[-1].element
    formula = _formula(op, element, result.element)
    if isinstance(op, ops.Div | ops.Rem) and element is t.U32 and (operands[1].value or 0).bit_count() != 1:
        formula = _with_opaque_dividend(formula, zero())
    same_parts = all(operand.form.part_count == result.part_count for operand in operands)
    if same_parts and _takes_vectors(type(op), element, result.element):
        return [formula(*parts) for parts in zip(*(each.parts() for each in operands), strict=True)]
    return result.group([formula(*lanes) for lanes in zip(*(each.lanes() for each in operands), strict=True)])


def bitcast(x: Expression, result: MslType) -> list[str]:
    """The parts of `x` seen as `result`."""
    if x.form.part_count == result.part_count:
        return [part.bits_as(result.part).text for part in x.parts()]
    # `as_type` cannot split or merge parts, but each part is whole words here.
    words = [
        word for part in x.parts() for word in part.bits_as(MslType(t.U32, part.form.bits // 32)).lanes()
    ]
    group = MslType(t.U32, result.part.bits // 32)
    return [
        Expression(group.group(words[start : start + group.lanes])[0], group).bits_as(result.part).text
        for start in range(0, len(words), group.lanes)
    ]


def unsigned_word(element: t.Element) -> t.Element:
    """The unsigned type that holds an integer, and that C++ does not promote."""
    return t.UNSIGNED[max(element.bits, 32)]


def promoted(element: t.Element) -> t.Element:
    return t.SIGNED[max(element.bits, 32)] if element.is_signed else unsigned_word(element)


def _formula(op: Op, element: t.Element, result: t.Element) -> Formula:
    if isinstance(op, ops.Cast):
        return lambda x: _cast(x, result)
    if is_approximate(op):
        return _APPROXIMATE[type(op)]
    families = {t.F32: _ON_FLOATS, t.F16: ON_HALVES, t.BOOL: _ON_BOOLS}
    return _ON_ANY.get(type(op)) or families.get(element, _ON_INTEGERS)[type(op)]


def _takes_vectors(op: type[Op], element: t.Element, result: t.Element) -> bool:
    if element is t.BOOL:
        return op not in (ops.Lt, ops.Le, ops.Gt, ops.Ge, ops.Select)
    if element.is_float:
        return not result.is_integer
    return op not in (ops.Div, ops.Rem, ops.Abs)


def _infix(sign: str) -> Formula:
    return lambda a, b: f"{a} {sign} {b}"


def _call(name: str) -> Formula:
    return lambda *operands: f"{name}({', '.join(map(str, operands))})"


def _wrapping(sign: str) -> Formula:
    def formula(a: Expression, b: Expression) -> str:
        word = unsigned_word(a.element)
        return a.narrowed(f"{a.to(word)} {sign} {b.to(word)}", word)

    return formula


def _bitwise(sign: str) -> Formula:
    return lambda a, b: f"{a} {sign} {b}" if a.element.bits >= 32 else f"{a.form}({a} {sign} {b})"


def _shift(sign: str, computed: Callable[[t.Element], t.Element]) -> Formula:
    def formula(a: Expression, b: Expression) -> str:
        word, mask = computed(a.element), a.element.bits - 1
        b = b.to(word)
        count = f"({b} & {b.constant(mask)})" if b.value is None else b.constant(b.value & mask)
        return a.narrowed(f"{a.to(word)} {sign} {count}", word)

    return formula


def _negate(a: Expression) -> str:
    return _wrapping("-")(a.constant(0), a)


def _divide(a: Expression, b: Expression) -> str:
    if b.value not in (None, 0, -1):
        return f"{a} / {b}" if a.element.bits >= 32 else f"{a.form}({a} / {b})"
    return f"cubec::{'signed' if a.element.is_signed else 'unsigned'}_div({a}, {b})"


def _remainder(a: Expression, b: Expression) -> str:
    if b.value and not a.element.is_signed:
        return f"{a} % {b}" if a.element.bits >= 32 else f"{a.form}({a} % {b})"
    return f"cubec::{'signed' if a.element.is_signed else 'unsigned'}_rem({a}, {b})"


def _with_opaque_dividend(formula: Formula, zero: Expression) -> Formula:
    """Apple's compiler gets some `/` and `%` of `uint` wrong when it knows something of the dividend.

    It never sees those by a power of two, which are shifts and masks by then.
    """
    return lambda a, b: formula(Expression(f"({a} + {zero})", a.form), b)


def _count(name: str) -> Formula:
    def formula(a: Expression) -> str:
        bits = a.to(t.UNSIGNED[a.element.bits])
        return Expression(f"{name}({bits})", bits.form).to(t.U32).text

    return formula


def _cast(x: Expression, element: t.Element) -> str:
    if x.element.is_float and element.is_integer:
        return f"cubec::saturating_cast<{MslType(element)}>({x})"
    return x.to(element).text


def _select(condition: Expression, a: Expression, b: Expression) -> str:
    return f"{condition} ? {a} : {b}" if a.form.lanes == 1 else f"select({b}, {a}, {condition})"


def _select_whole(condition: Expression, a: Expression, b: Expression) -> list[str]:
    if a.element is t.BOOL:
        return a.form.group([_select(condition, *pair) for pair in zip(a.lanes(), b.lanes(), strict=True)])
    mask = MslType(t.BOOL, a.form.part.lanes)
    spread = Expression(f"{mask}({condition})", mask)
    return [_select(spread, *pair) for pair in zip(a.parts(), b.parts(), strict=True)]


_ON_ANY: Formulas = {
    ops.Const: str,
    ops.Select: _select,
    ops.Eq: _infix("=="),
    ops.Ne: _infix("!="),
    ops.Lt: _infix("<"),
    ops.Le: _infix("<="),
    ops.Gt: _infix(">"),
    ops.Ge: _infix(">="),
}
_ON_BOOLS: Formulas = {
    ops.And: _infix("&&"),
    ops.Or: _infix("||"),
    ops.Xor: _infix("!="),
    ops.Not: lambda a: f"!{a}",
}
_ON_INTEGERS: Formulas = {
    ops.Add: _wrapping("+"),
    ops.Sub: _wrapping("-"),
    ops.Mul: _wrapping("*"),
    ops.Div: _divide,
    ops.Rem: _remainder,
    ops.MulHi: _call("mulhi"),
    ops.Neg: _negate,
    ops.Abs: lambda a: f"{a} < 0 ? {_negate(a)} : {a}" if a.element.is_signed else a.text,
    ops.Min: _call("min"),
    ops.Max: _call("max"),
    ops.And: _bitwise("&"),
    ops.Or: _bitwise("|"),
    ops.Xor: _bitwise("^"),
    ops.Not: lambda a: f"~{a}" if a.element.bits >= 32 else f"{a.form}(~{a})",
    ops.Shl: _shift("<<", unsigned_word),
    ops.Shr: _shift(">>", promoted),
    ops.ReverseBits: _call("reverse_bits"),
    ops.CountOnes: _count("popcount"),
    ops.LeadingZeros: _count("clz"),
    ops.TrailingZeros: _count("ctz"),
}
ON_HALVES: Formulas = {
    ops.Add: _infix("+"),
    ops.Sub: _infix("-"),
    ops.Mul: _infix("*"),
    ops.Fma: _call("fma"),
    ops.Neg: lambda a: f"-{a}" if a.value is None else f"-({a})",
    ops.Abs: _call("fabs"),
}
# Without `precise::`, a host's default options would pick the functions that assume finite operands.
_ON_FLOATS: Formulas = {
    **ON_HALVES,
    ops.Div: _infix("/"),
    ops.Abs: _call("precise::fabs"),
    ops.Sqrt: _call("precise::sqrt"),
    ops.Copysign: _call("copysign"),
    ops.Floor: _call("precise::floor"),
    ops.Ceil: _call("precise::ceil"),
    ops.Trunc: _call("precise::trunc"),
    ops.Round: _call("precise::rint"),
    ops.Min: _call("precise::fmin"),
    ops.Max: _call("precise::fmax"),
}
_APPROXIMATE: Formulas = {
    ops.Div: _call("fast::divide"),
    ops.Recip: lambda a: f"fast::divide({a.constant(FORMATS[t.F32].encode(1.0))}, {a})",
    **{op: _call(f"fast::{op.opcode}") for op in (ops.Sqrt, ops.Rsqrt, ops.Exp2, ops.Log2, ops.Sin, ops.Cos)},
}
