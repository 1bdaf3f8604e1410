"""Converts small integers to floats with logic ops, which a GPU does at several times the rate of a cast.

The integer goes into the fraction of a power of two, which is then subtracted.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import (
    Fragment,
    Held,
    apply,
    converted,
    filled,
    from_vectors,
    lanes_in,
    pack,
)
from cubec.types.floats import FORMATS

_RUN = 16


class BitField(NamedTuple):
    source: Value
    shift: int
    width: int
    is_signed: bool = False
    zero_point: int = 0
    """What is subtracted from it."""

    @property
    def bias(self) -> int:
        """What makes it unsigned."""
        return self.is_signed << self.width - 1


def field_of(op: Op) -> BitField | None:
    """The field whose value the op gives as a float, if there is one."""
    if not isinstance(op, ops.Cast | ops.Sub) or t.element_of(op.result.ty) not in (t.F16, t.BF16, t.F32):
        return None
    if isinstance(op, ops.Sub):
        return _less_zero_point(*op.args)
    field = _field(op.args[0])
    return field if field and field.width <= 16 and not isinstance(field.source, Literal) else None


def _less_zero_point(value: Value, zero_point: Value) -> BitField | None:
    """The two subtractions become one, if no step of either way rounds."""
    cast, format = defining_op(value), FORMATS[t.element_of(value.ty)]
    field = field_of(cast) if isinstance(cast, ops.Cast) else None
    if not field or not isinstance(zero_point, Literal) or field.width > format.fraction_bits:
        return None
    number = format.decode(zero_point.value)
    is_exact = 0 <= number + field.bias <= 1 << format.fraction_bits and number == int(number)
    return field._replace(zero_point=int(number)) if is_exact else None


def _field(value: Value) -> BitField | None:
    """The field that an integer was extracted from, through casts, shifts and masks."""
    element, op = t.element_of(value.ty), defining_op(value)
    if not element.is_integer or element is t.INDEX:
        return None
    inner = _field(op.args[0]) if isinstance(op, ops.Cast | ops.Shr | ops.And) else None
    by = op.args[-1].value if op and op.args and isinstance(op.args[-1], Literal) else 0
    if inner and isinstance(op, ops.Cast) and inner.width < element.bits:
        if element.is_signed or not inner.is_signed:
            return inner
    elif inner and isinstance(op, ops.Shr) and 0 < by < inner.width:
        return inner._replace(shift=inner.shift + by, width=inner.width - by)
    elif inner and isinstance(op, ops.And) and by > 0 and not by & by + 1 and by.bit_length() <= inner.width:
        return inner._replace(width=by.bit_length(), is_signed=False)
    return BitField(value, 0, element.bits, element.is_signed)


def field_to_float(w: CubeWriter, field: BitField, x: Fragment, element: t.Element) -> Fragment:
    def with_number(kind: type[Op], x: Fragment, number: float) -> Fragment:
        return apply(w, kind, x, filled(x.layout, w.literal(number, x.element)))

    in_pairs = x.layout.registers and element.bits == 16 and field.width <= FORMATS[element].fraction_bits
    format = FORMATS[element if in_pairs else t.F32]
    mask, shift = (1 << field.width) - 1, field.shift
    exponent = format.encode(2.0**format.fraction_bits) | field.bias
    if not in_pairs or x.element.bits > 16:
        x = converted(w, with_number(ops.Shr, x, shift), t.U16 if in_pairs else t.U32)
        shift = 0
    if in_pairs:
        masked = (words & mask * 0x10001 ^ exponent * 0x10001 for words in _as_halves(w, x.listed(), shift))
        x = from_vectors(
            x.layout, [w.bitcast(each.value, t.Vector(element, 2 * t.lanes_of(each.ty))) for each in masked]
        )
    else:
        x = apply(w, ops.Bitcast, with_number(ops.Xor, with_number(ops.And, x, mask), exponent), gives=t.F32)
    subtracted = 2.0**format.fraction_bits + field.bias + field.zero_point
    return converted(w, with_number(ops.Sub, x, subtracted), element)


def _as_halves(w: CubeWriter, lanes: list[Held], shift: int) -> Iterator[Term]:
    """Words with one of the integers at the bottom of each half, after that shift."""

    def words(lanes: list[Held]) -> Term:
        run = pack(w, lanes)
        return w.term(w.bitcast(run, t.with_lanes(t.U32, w.size_of(run.ty) // 4)))

    for run in (lanes[start : start + _RUN] for start in range(0, len(lanes), _RUN)):
        if t.element_of(run[0][0].ty).bits == 16:
            yield words(run) >> shift
        elif len(run) == 2:
            yield words([run[0], run[0], run[1], run[1]]) >> shift
        else:
            # A word holds two pairs, interleaved. A transposed `ldmatrix` gives bytes in that order.
            both = words([run[at + lane] for at in range(0, len(run), 4) for lane in (0, 2, 1, 3)])
            pairs = zip(*(lanes_in((both >> shift + by).value) for by in (0, 8)), strict=True)
            yield w.term(pack(w, [word for pair in pairs for word in pair]))
