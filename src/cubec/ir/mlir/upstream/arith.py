"""The `arith` dialect. An integer has no sign, so each op says how it reads its operands."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from cubec import types as t
from cubec.ir.core import Literal, TypingError, Value
from cubec.ir.mlir.bounded import Splat
from cubec.ir.mlir.upstream.attributes import Malformed, element_of, expect
from cubec.ir.mlir.upstream.lanes import Lanes, lanes
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, constant
from cubec.ir.mlir.upstream.translation import OpSite, reads

Rule = Callable[..., Any]
"""Takes the builder and one lane of each operand. Gives that lane of the result, or of each result."""


def lanewise(site: OpSite, rule: Callable[..., Any], operands: Sequence[Lanes]) -> list[Lanes]:
    rows = [rule(*row) for row in zip(*(operand.flat for operand in operands), strict=True)]
    columns = zip(*rows, strict=True) if isinstance(rows[0], tuple) else [rows]
    return [lanes(column, site.shape) for column in columns]


def alike(site: OpSite, count: int, floats: bool) -> list[Lanes]:
    """The operands, which must have one type."""
    types = site.op.operand_types
    if len(types) != count or len(set(types)) != 1 or element_of(types[0]).is_float != floats:
        kind = "float" if floats else "integer"
        raise Malformed(f"it takes {count} {kind} operand{'s of one type' * (count > 1)}")
    return site.vectors()


def register(dialect: str, count: int, floats: bool, rules: dict[str, Rule]) -> None:
    def read(site: OpSite) -> list[Lanes]:
        rule = rules[site.name.partition(".")[2]]
        return lanewise(site, lambda *row: rule(site.b, *row), alike(site, count, floats))

    reads(*(f"{dialect}.{name}" for name in rules))(read)


def plain(opcode: str) -> Rule:
    return lambda b, *operands: b.op(opcode, *operands)


def as_signed(rule: Rule) -> Rule:
    return lambda b, *operands: b.signless(rule(b, *map(b.signed, operands)), operands[0].ty)


def as_unsigned(rule: Rule) -> Rule:
    return lambda b, *operands: b.signless(rule(b, *map(b.unsigned, operands)), operands[0].ty)


def _ceil_div(b: ScalarBuilder, x: Value, y: Value) -> Value:
    return b.add(b.floor_div(x, y), b.cast(b.ne(b.rem(x, y), 0), type=x.ty))


def _add_with_carry(b: ScalarBuilder, x: Value, y: Value) -> tuple[Value, Value]:
    total = INTEGER_RULES["addi"](b, x, y)
    return total, b.lt(b.unsigned(total), b.unsigned(x))


def _wide_product(reading: Callable[[Rule], Rule]) -> Rule:
    return lambda b, x, y: (INTEGER_RULES["muli"](b, x, y), reading(plain("mul_hi"))(b, x, y))


_SIGNED = {"addi": "add", "subi": "sub", "muli": "mul", "divsi": "div", "remsi": "rem", "shli": "shl"}
_SIGNED |= {"floordivsi": "floor_div", "shrsi": "shr", "minsi": "min", "maxsi": "max"}
_UNSIGNED = {"divui": "div", "remui": "rem", "shrui": "shr", "minui": "min", "maxui": "max"}
_FLOAT = {"addf": "add", "subf": "sub", "mulf": "mul", "divf": "div", "remf": "rem"}
_FLOAT |= {"minimumf": "minimum", "maximumf": "maximum", "minnumf": "min", "maxnumf": "max"}

INTEGER_RULES: dict[str, Rule] = {
    **{name: as_signed(plain(opcode)) for name, opcode in _SIGNED.items()},
    **{name: as_unsigned(plain(opcode)) for name, opcode in _UNSIGNED.items()},
    **{f"{opcode}i": plain(opcode) for opcode in ("and", "or", "xor")},
    "ceildivsi": as_signed(_ceil_div),
    "ceildivui": as_unsigned(_ceil_div),
    "addui_extended": _add_with_carry,
    "mulsi_extended": _wide_product(as_signed),
    "mului_extended": _wide_product(as_unsigned),
}
FLOAT_RULES = {name: plain(opcode) for name, opcode in _FLOAT.items()}

register("arith", 2, False, INTEGER_RULES)
register("arith", 2, True, FLOAT_RULES)
register("arith", 1, True, {"negf": plain("neg")})


def combining(kind: str, ty: t.Type) -> Rule:
    """The op that a reduction's kind names, such as `add` or `minnumf`."""
    rules, suffix = (FLOAT_RULES, "f") if t.element_of(ty).is_float else (INTEGER_RULES, "i")
    if (rule := rules.get(kind) or rules.get(kind + suffix)) is None:
        raise Malformed(f"{kind} does not combine {ty}")
    return rule


def _predicate(site: OpSite, choices: Sequence[str]) -> str:
    number = site.attributes.integer("predicate")
    if number not in range(len(choices)):
        raise Malformed(f"there is no predicate {number}")
    return choices[number]


@reads("arith.cmpi")
def _compare_integers(site: OpSite) -> list[Lanes]:
    b, name = site.b, _predicate(site, ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"))
    reading = {"s": b.signed, "u": b.unsigned}.get(name[0], lambda value: value)
    return lanewise(site, lambda x, y: b.op(name[-2:], reading(x), reading(y)), alike(site, 2, False))


_ORDERED = ("false", "eq", "gt", "ge", "lt", "le", "ne", "ordered")
_NEGATED = ("not ne", "not le", "not lt", "not ge", "not gt", "not eq", "not ordered", "not false")
"""Each predicate that holds for a NaN is the negation of one that does not."""


@reads("arith.cmpf")
def _compare_floats(site: OpSite) -> list[Lanes]:
    b, (negated, _, name) = site.b, _predicate(site, _ORDERED + _NEGATED).rpartition(" ")

    def compare(x: Value, y: Value) -> Value:
        holds: Value
        if name == "false":
            holds = constant(0, t.BOOL)
        elif name == "ordered":
            holds = b.and_(b.eq(x, x), b.eq(y, y))
        else:
            holds = b.or_(b.lt(x, y), b.gt(x, y)) if name == "ne" else b.op(name, x, y)
        return b.not_(holds) if negated else holds

    return lanewise(site, compare, alike(site, 2, True))


@reads("arith.select")
def _select(site: OpSite) -> list[Lanes]:
    condition, x, y = site.vectors()
    return lanewise(site, site.b.select, [np.broadcast_to(condition, x.shape), x, y])


def constants_of(value: Attribute | None, element: t.Element, count: int) -> list[Literal]:
    """`count` is how many the op's own type has."""
    if isinstance(value, builtin.IntegerAttr | builtin.FloatAttr):
        return [constant(value.value.data, element)]
    if isinstance(value, builtin.DenseResourceAttr):
        raise TypingError("cubec does not read dense_resource", "write the elements as dense<[…]>")
    dense: Any = value
    if not isinstance(value, Splat):
        expect(value, builtin.DenseIntOrFPElementsAttr, "the value")
    if element_of(dense.type.element_type) is not element or dense.type.element_count() != count:
        raise Malformed("its value has another type than it declares")
    if isinstance(value, Splat):
        return constants_of(value.element, element, 1) * count
    return [constant(number, element) for number in dense.get_values()]


@reads("arith.constant")
def _constant(site: OpSite) -> Lanes:
    value = site.attributes.get("value")
    constants = constants_of(value, site.element, math.prod(site.shape))
    if getattr(value, "type", None) != site.op.result_types[0]:
        raise Malformed("its value has another type than its result")
    return lanes(constants, site.shape)


@reads("ub.poison")
def _poison(site: OpSite) -> Lanes:
    return lanes([constant(0, site.element)] * math.prod(site.shape), site.shape)


def to_float(b: ScalarBuilder, value: Value, ty: t.Element) -> Value:
    """cubec's cast to a float of 8 bits saturates, where MLIR's overflows."""
    result = b.convert(value, ty)
    if ty not in (t.E4M3, t.E5M2):
        return result
    wide = value if value.ty is t.F64 else b.convert(value, t.F32)
    if ty is t.E4M3:
        return b.select(b.gt(b.abs(wide), 464), constant(math.nan, ty), result)
    infinity = b.select(b.lt(wide, 0), constant(-math.inf, ty), constant(math.inf, ty))
    return b.select(b.ge(b.abs(wide), 61440), infinity, result)


_CASTS: dict[str, tuple[bool, Rule]] = {
    # Whether the operand is a float, and the rule, which also takes the element to give.
    "extsi": (False, lambda b, x, ty: b.signless(b.signed(x), ty)),
    "extui": (False, lambda b, x, ty: b.signless(b.unsigned(x), ty)),
    "sitofp": (False, lambda b, x, ty: to_float(b, b.signed(x), ty)),
    "uitofp": (False, lambda b, x, ty: to_float(b, b.unsigned(x), ty)),
    "fptosi": (True, lambda b, x, ty: b.signless(b.cast(x, type=t.SIGNED[ty.bits]), ty)),
    "fptoui": (True, lambda b, x, ty: b.signless(b.cast(x, type=t.UNSIGNED[ty.bits]), ty)),
    "extf": (True, to_float),
    "truncf": (True, to_float),
}
_CASTS |= {"trunci": _CASTS["extsi"], "index_cast": _CASTS["extsi"], "index_castui": _CASTS["extui"]}


@reads(*(f"arith.{name}" for name in _CASTS))
def _cast(site: OpSite) -> list[Lanes]:
    (from_float, rule), element = _CASTS[site.name.partition(".")[2]], site.element
    if site.attributes.integer("roundingmode", 0):
        raise TypingError(
            "cubec rounds only to the nearest, with ties to even", "leave the rounding mode out"
        )
    if element.is_float != site.name.endswith(("fp", "f")):
        raise Malformed(f"it cannot give {site.op.result_types[0]}")
    return lanewise(site, lambda x: rule(site.b, x, element), alike(site, 1, from_float))


@reads("arith.bitcast", "builtin.unrealized_conversion_cast")
def _bitcast(site: OpSite) -> list[Lanes]:
    """Frontends use the second between `ui8` and `i8`, since `arith` takes only signless integers."""
    (source,), element = site.vectors(), site.element
    both = (element, source.flat[0].ty)
    if site.name != "arith.bitcast" and not (all(map(t.is_integer, both)) and both[0].bits == both[1].bits):
        raise TypingError("this cast is not between integers of one width", "use a cast of the arith dialect")
    return lanewise(site, lambda x: x if x.ty is element else site.b.bitcast(x, type=element), [source])
