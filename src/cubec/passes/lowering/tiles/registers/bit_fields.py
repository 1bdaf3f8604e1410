"""Converts small integers to floats with logic ops, which a GPU does at several times the rate of a cast.

The integer goes into the fraction of a power of two, which is then subtracted.
"""

from __future__ import annotations

from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import (
    Fragment,
    apply,
    converted,
    filled,
    from_vectors,
    pack,
)
from cubec.types.floats import FORMATS

_PAIRS = 8


class BitField(NamedTuple):
    source: Value
    shift: int
    width: int
    is_signed: bool = False


def field_of_cast(op: Op) -> BitField | None:
    if not isinstance(op, ops.Cast) or t.element_of(op.result.ty) not in (t.F16, t.BF16, t.F32):
        return None
    field = _field(op.args[0])
    return field if field and field.width <= 16 and not isinstance(field.source, Literal) else None


def _field(value: Value) -> BitField | None:
    """The bits that equal it."""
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
    bias = field.is_signed << field.width - 1
    mask, exponent, shift = (
        (1 << field.width) - 1,
        format.encode(2.0**format.fraction_bits) | bias,
        field.shift,
    )
    if not in_pairs or x.element.bits > 16:
        x = converted(w, with_number(ops.Shr, x, shift), t.U16 if in_pairs else t.U32)
        shift = 0
    if in_pairs:
        # Each byte is doubled, which is one permute for a pair.
        lanes = [each for each in x.listed() for _ in range(16 // x.element.bits)]
        step, vectors = _PAIRS * 32 // x.element.bits, []
        for start in range(0, len(lanes), step):
            run = pack(w, lanes[start : start + step])
            count = w.size_of(run.ty) // 4
            words = w.term(w.bitcast(run, t.with_lanes(t.U32, count)))
            words = words >> shift & mask * 0x10001 ^ exponent * 0x10001
            vectors.append(w.bitcast(words.value, t.Vector(element, 2 * count)))
        x = from_vectors(x.layout, vectors)
    else:
        x = apply(w, ops.Bitcast, with_number(ops.Xor, with_number(ops.And, x, mask), exponent), gives=t.F32)
    return converted(w, with_number(ops.Sub, x, 2.0**format.fraction_bits + bias), element)
