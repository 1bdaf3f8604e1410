"""The ops of a tiled kernel. A cube is one unit, and a tile has a row for each element, in row-major order.

A sum or a product is computed in f64 or i64, and rounded once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec import types as t
from cubec.interp import atomics
from cubec.interp.arithmetic import apply
from cubec.interp.batch import CubeBatch, Extents
from cubec.interp.conversions import cast
from cubec.interp.memory import Window
from cubec.interp.sanitizer.accesses import Accesses, AccessKind
from cubec.interp.values import Mask, Values, spread
from cubec.ir import ops
from cubec.ir.core import Value

if TYPE_CHECKING:
    from cubec.interp.machine import Machine

_FAR = 1 << 62
"""Past every edge, and still safe to add to."""


@dataclass(frozen=True)
class ElementBatch(CubeBatch):
    """For a mapped func: each element of a cube's tile is a unit, but a fault is still the cube's."""

    def place_of(self, unit: int) -> tuple[Extents, int]:
        return super().place_of(unit)[0], 0


def _shaped(x: Values, value: Value) -> Values:
    """With the tile's axes, and then that of the cubes."""
    return x.reshape(*getattr(value.ty, "shape", ()), x.shape[1])


def _flat(x: Values) -> Values:
    return x.reshape(-1, x.shape[-1])


def _wide_type(element: t.Element) -> t.Element:
    return t.F64 if element.is_float else t.I64


def arange(machine: Machine, op: ops.TileArange, mask: Mask) -> Values:
    return np.arange(op.tile(op.result.ty).items, dtype=np.int32)[:, None]


def rearrange(machine: Machine, op: ops.TileRearrangement, mask: Mask, x: Values) -> Values:
    shaped = _shaped(x, op.args[0])
    if isinstance(op, ops.TileTranspose):
        return _flat(shaped.transpose(*op.detail, -1))
    if isinstance(op, ops.TileBroadcast):
        return _flat(np.broadcast_to(shaped, (*op.tile(op.result.ty).shape, x.shape[1])))
    return x


def along_axis(machine: Machine, op: ops.TileAlongAxis, mask: Mask, x: Values) -> Values:
    element, bits = t.element_of(op.result.ty), machine.batch.index_bits
    x = _shaped(x, op.args[0])
    if op.combine in (ops.Minimum, ops.Maximum):
        while x.shape[op.detail] > 1:
            x = apply(op.combine, element, *np.split(x, 2, op.detail))
        return _flat(x)
    wide = cast(x, element, _wide_type(element), bits)
    if isinstance(op, ops.TileCumsum):
        total = wide.cumsum(op.detail)
    else:
        total = wide.prod(op.detail) if op.combine is ops.Mul else wide.sum(op.detail, initial=-0.0)
    return cast(_flat(total), _wide_type(element), element, bits)


def matmul(machine: Machine, op: ops.TileMatmul, mask: Mask, *operands: Values) -> Values:
    element, bits = t.element_of(op.result.ty), machine.batch.index_bits
    # BLAS has no integers, and a double holds every sum of the products of narrow ones.
    wide = t.I64 if element is t.I32 and t.element_of(op.args[0].ty).bits > 16 else t.F64
    a, b, c = (
        np.ascontiguousarray(np.moveaxis(_shaped(cast(x, t.element_of(arg.ty), wide, bits), arg), 2, 0))
        for x, arg in zip(operands, op.args, strict=True)
    )
    total = _flat(np.moveaxis(a @ b + c, 0, 2))
    return cast(total, t.F64, element, bits) if element.is_float else total.astype(np.int64).astype(np.int32)


def access(machine: Machine, op: ops.TileAccess, mask: Mask, memory: Window, *operands: Values) -> Values:
    """A read gives its tile."""
    *subscripts, given = operands
    inside, addresses = places(op, mask, memory, subscripts)
    # From here on each cube's elements lie together, as the sanitizer needs them.
    elements = np.broadcast_to(given.T, inside.shape)
    stored = elements[inside][None, :] if op.writes else None
    if memory.shadow and len(addresses):
        kind = AccessKind.ATOMIC_WRITE if op.adds else AccessKind.WRITE if op.writes else AccessKind.READ
        cubes = np.repeat(np.arange(len(mask)), np.count_nonzero(inside, axis=1))
        machine.sanitize(Accesses(op, kind, memory, addresses, cubes), None if op.adds else stored)
    if stored is None:
        elements = elements.copy()
        elements[inside] = memory.read(addresses)[0]
    elif op.adds:
        atomics.add_all(memory, addresses, stored)
    else:
        memory.write(addresses, stored)
    return elements.T


def places(op: ops.TileAccess, mask: Mask, memory: Window, subscripts: list[Values]) -> tuple[Mask, Values]:
    """Which elements are in bounds, with a row for each cube, and the addresses of those."""
    shape = op.moved.shape
    ones = (1,) * len(shape)
    inside, addresses = mask.reshape(-1, *ones), memory.start.reshape(-1, *ones)
    steps: list[Any] = [*[0] * len(subscripts), *np.indices(shape, sparse=True)][-len(subscripts) :]
    for given, step, length, stride in zip(subscripts, steps, memory.shape, memory.strides, strict=True):
        near = np.minimum(given, _FAR) if given.itemsize == 8 else given
        at = near.astype(np.int64).T.reshape(given.shape[1], *(shape if len(given) > 1 else ones))
        at = at if op.is_indexed else at + step
        inside = inside & (at >= 0) & (at < length.reshape(-1, *ones))
        addresses = addresses + at * (stride * memory.item_bytes)
    inside, addresses = (np.broadcast_to(each, (len(mask), *shape)) for each in (inside, addresses))
    return inside.reshape(len(mask), -1), addresses[inside]


def by_element(x: Values, items: int, cubes: int, is_tile: bool) -> Values:
    """An argument of a mapped func, with a column for each element of each cube."""
    if is_tile:
        return spread(x, cubes).T.reshape(1, -1)
    return x if x.shape[1] == 1 else np.repeat(x, items, axis=1)
