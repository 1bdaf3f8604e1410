"""Floats narrower than f32: conversion by integer ops, and arithmetic by way of f32.

Every path rounds once. Where a value must pass through f32 first, it is rounded *to odd* there: the
last bit then records that something was lost, and the final rounding cannot mistake it for a tie.
"""

import math

from cubec import types as t
from cubec.ir import ops
from cubec.ir.math.tools import exact_sum
from cubec.ir.ops.generic import Generic, Slot
from cubec.ir.terms import Term, from_lanes
from cubec.types.floats import FORMATS, FloatFormat, Specials

_F32 = FORMATS[t.F32]


def expand_cast(x: Term, target: t.Type) -> Term:
    if x.ty == target:
        return x
    if isinstance(t.lane_of(x.ty), t.Packed):
        return _unpack(x, t.element_of(target))
    if isinstance(t.lane_of(target), t.Packed):
        return _pack(x, target)
    element = t.element_of(target)
    if x.element is t.F32:
        return _encode(x, element)
    # The least ue8m0 is a subnormal f32, which a device may flush.
    least = FORMATS[t.UE8M0].decode(0)
    if (x.element, element) == (t.UE8M0, t.F64):
        return x.unsigned().eq(0).select(least, x.cast(t.F32).cast(element))
    if (x.element, element) == (t.F64, t.UE8M0):
        x = (x > least).select(x.max(2 * least), x)
    if x.element.is_float and x.element is not t.F64:
        return (_decode(x) if element is t.F32 else x.cast(t.F32)).cast(element)
    if element is t.FLEX32 or x.bits <= 16:
        return x.cast(t.F32).cast(element)
    return (_f64_to_odd(x) if x.element is t.F64 else _integer_to_odd(x)).cast(element)


def compute_in_f32(op: Generic, terms: list[Term]) -> Term:
    """f32 has over twice the bits of these types, so for all but `fma` two roundings equal one."""
    element = t.element_of(op.subject)
    first, *others = [term.cast(t.F32) if term.element is element else term for term in terms]
    if isinstance(op, ops.Fma) and element is not t.FLEX32:
        return _fma_to_odd(first, *others).cast(element)
    result = first.apply(type(op), *others)
    return result.cast(element) if op.gives is Slot.T else result


def _to_odd(rounded: Term, inexact: Term, overshot: Term) -> Term:
    bits = rounded.unsigned()
    return inexact.select(bits - overshot.cast(t.U32) | 1, bits).bitcast(t.F32)


def _f64_to_odd(x: Term) -> Term:
    rounded = x.cast(t.F32)
    size, true_size = abs(rounded.cast(t.F64)), abs(x)
    overshot = size > true_size
    return _to_odd(rounded, overshot | (size < true_size), overshot)


def _integer_to_odd(x: Term) -> Term:
    size = abs(x).unsigned()
    excess = (x.bits - size.apply(ops.LeadingZeros)).max(24) - 24
    lowest = size.constant(1) << excess.cast(size.element)
    lost = size & lowest - 1
    exact = (size - lost | lost.ne(0).select(lowest, 0)).cast(t.F32)
    return (x < 0).select(-exact, exact) if x.element.is_signed else exact


def _fma_to_odd(a: Term, b: Term, c: Term) -> Term:
    """For operands of at most 11 significant bits, whose product is exact unless it leaves f32's range."""
    total = a.fma(b, c)
    # Halving a huge product and its addend keeps the product finite; doubling tiny ones keeps it exact.
    size = abs(a * b)
    tiny = (size < 2.0**-100) & (abs(c) < 2.0**-60)
    scale = (size > 2.0**120).select(0.5, tiny.select(total.constant(2.0**60), 1))
    small_a = abs(a) < abs(b)
    product = small_a.select(a, b) * tiny.select(scale, 1) * (small_a.select(b, a) * tiny.select(1, scale))
    addend, scaled_total = c * scale, total * scale
    # The distance of `rough` from the total is exact too.
    rough, rest = exact_sum(product, addend)
    error = (rough - scaled_total) + rest
    return _to_odd(total, abs(error) > 0, (error.signed() ^ total.signed()) < 0)


def _decode(x: Term) -> Term:
    """Exactly, to f32."""
    layout = FORMATS[x.element]
    if x.bits == 32:
        return x.bitcast(t.F32)
    bits = x.unsigned().cast(t.U32)
    if x.element is t.BF16:
        return (bits << 16).bitcast(t.F32)
    if x.element is t.UE8M0:
        return bits.eq(layout.nan).select(_F32.nan, (bits << 23).max(1 << 22)).bitcast(t.F32)
    size = bits & layout.sign - 1
    normal = (size << 23 - layout.fraction_bits) + (_F32.bias - layout.bias << 23)
    subnormal = (size.signed().cast(t.F32) * layout.decode(1)).unsigned()
    result = (size < 1 << layout.fraction_bits).select(subnormal, normal)
    if layout.specials is Specials.IEEE:
        result = (size >= layout.infinity).select(normal | _F32.infinity, result)
    elif layout.specials is Specials.ONE_NAN:
        result = size.eq(layout.nan).select(_F32.nan, result)
    return (result | (bits & layout.sign) << _sign_distance(layout)).bitcast(t.F32)


def _encode(x: Term, element: t.Element) -> Term:
    """From f32, to nearest, ties to even."""
    if element is t.FLEX32:
        return x.bitcast(element)
    layout = FORMATS[element]
    bits = x.unsigned()
    size = bits & _F32.sign - 1
    if element is t.UE8M0:
        rounded_up = (size <= 1 << 22).select(0, size + (1 << 23) - 1 >> 23).min(layout.largest)
        result = (bits.signed() < 0).select(0, rounded_up)
    else:
        result = _round_size(size, layout) << layout.padding | bits >> _sign_distance(layout) & layout.sign
    result = (size > _F32.infinity).select(layout.nan, result)
    return result.cast(t.UNSIGNED[element.bits]).bitcast(element)


def _round_size(size: Term, layout: FloatFormat) -> Term:
    dropped = 23 - layout.fraction_bits
    rounded = size + ((1 << dropped - 1) - 1) + (size >> dropped & 1) >> dropped
    if layout.bias == _F32.bias:
        return rounded
    normal = rounded - (_F32.bias - layout.bias << layout.fraction_bits)
    # Adding this lines the type's least step up with f32's last bit, so the addition does the rounding.
    shifter = math.ldexp(layout.decode(1), 23)
    subnormal = (size.bitcast(t.F32) + shifter).unsigned() - _F32.encode(shifter)
    least_normal = _F32.encode(layout.decode(1 << layout.fraction_bits))
    overflow = layout.largest if layout.saturates else layout.infinity
    return (size < least_normal).select(subnormal, normal.min(overflow))


def _sign_distance(layout: FloatFormat) -> int:
    return _F32.sign.bit_length() - layout.sign.bit_length()


def _unpack(x: Term, element: t.Element) -> Term:
    pairs = x.bitcast(t.U8).lanes()
    halves = [half for pair in pairs for half in (pair & 15, pair >> 4)]
    return from_lanes(halves).bitcast(t.E2M1).cast(element)


def _pack(x: Term, target: t.Type) -> Term:
    halves = (x.cast(t.E2M1).bitcast(t.U8) & 15).lanes()
    pairs = [low | high << 4 for low, high in zip(halves[::2], halves[1::2], strict=True)]
    return x.wrap(x.writer.bitcast(from_lanes(pairs).value, target))
