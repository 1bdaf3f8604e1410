"""Cooperative matrices, and products on registers. A product is summed in f64 or i64, and rounded once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cubec import types as t
from cubec.interp.conversions import bitcast, cast
from cubec.interp.memory import Window
from cubec.interp.sanitizer.accesses import Accesses, AccessKind
from cubec.interp.values import Mask, Values, dtype_of, spread
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.target.mma import CUDA_TARGET

if TYPE_CHECKING:
    from cubec.interp.machine import Machine

WARP = CUDA_TARGET.mma.const_plane_size
Use = Literal["a", "b", "acc"]


@dataclass
class MatrixFragment:
    ty: t.Matrix
    elements: Values
    """Planes by rows by columns."""


def new_fragment(ty: t.Matrix, machine: Machine) -> MatrixFragment:
    planes = -(-machine.batch.units // machine.batch.plane_dim)
    return MatrixFragment(ty, np.zeros((planes, ty.rows, ty.columns), dtype_of(ty.item, 32)))


def widened(x: Values, element: t.Type) -> Values:
    return cast(x, element, t.F64 if t.element_of(element).is_float else t.I64, 32)


def narrowed(x: Values, element: t.Type) -> Values:
    return cast(x, t.F64 if t.element_of(element).is_float else t.I64, element, 32)


def matrix_op(machine: Machine, op: ops.MatrixOp, mask: Mask, matrix: MatrixFragment, *others: Any) -> None:
    planes = np.flatnonzero(mask[:: machine.batch.plane_dim])
    if isinstance(op, ops.MatrixAccess):
        _access(machine, op, mask, planes, matrix, *others)
    elif isinstance(op, ops.MatrixFill):
        matrix.elements[planes] = _of_each_plane(machine, op, mask, others[0])
    elif isinstance(op, ops.MatrixCast):
        matrix.elements[planes] = cast(others[0].elements[planes], others[0].ty.item, matrix.ty.item, 32)
    else:
        a, b, c = (widened(each.elements[planes], each.ty.item) for each in others)
        matrix.elements[planes] = narrowed(a @ b + c, matrix.ty.item)


def _of_each_plane(machine: Machine, op: Op, mask: Mask, operand: Values) -> Values:
    by_plane = spread(operand, len(mask))[0, mask].reshape(-1, machine.batch.plane_dim)
    bits = by_plane.view(f"u{by_plane.itemsize}")
    if (differs := bits != bits[:, :1]).any():
        unit = np.flatnonzero(mask)[np.argmax(differs)]
        machine.stop(op, int(unit), f"an operand of {op.opcode} differs between the units of a plane")
    return by_plane[:, :1, None]


def _access(
    machine: Machine,
    op: ops.MatrixAccess,
    mask: Mask,
    planes: Values,
    matrix: MatrixFragment,
    memory: Window,
    *place: Values,
) -> None:
    *outer, first, second = (_of_each_plane(machine, op, mask, operand) for operand in place)
    rows, columns = np.indices((matrix.ty.rows, matrix.ty.columns), first.dtype)
    subscripts = (
        [outer[0] + rows * first + columns * second] if op.steps else [*outer, first + rows, second + columns]
    )
    shape = (len(planes), *rows.shape)
    flat = [np.broadcast_to(subscript, shape).reshape(1, -1) for subscript in subscripts]
    owners = np.repeat(planes * machine.batch.plane_dim, rows.size)
    window = memory.of_units(owners)
    inside = machine.in_bounds(op, np.ones(len(owners), np.bool_), window, flat, owners)
    addresses = owners[:0] if inside is None else window.addresses(flat, inside)
    if memory.shadow and inside is not None:
        units = (owners.reshape(shape) + _holders(matrix.ty, machine.batch.plane_dim)).ravel()[inside]
        kind = AccessKind.WRITE if op.writes else AccessKind.READ
        machine.sanitize(Accesses(op, kind, memory, addresses, units))
    if op.writes and inside is not None:
        window.write(addresses, matrix.elements[planes].reshape(1, -1)[:, inside])
    elif not op.writes:
        loaded = np.zeros(len(owners), matrix.elements.dtype)
        if inside is not None:
            loaded[inside] = window.read(addresses)[0]
        matrix.elements[planes] = loaded.reshape(shape)


def _holders(ty: t.Matrix, plane_dim: int) -> Values:
    """The lane that the sanitizer takes to hold each element. No kernel should match it by chance."""
    rows, columns = np.indices((ty.rows, ty.columns))
    lanes: Values = (5 * rows + 3 * columns + list(t.Word).index(ty.use) + 1) % plane_dim
    return lanes


def _positions(use: Use, count: int, bits: int) -> tuple[Values, Values]:
    """The row and the column of each element of each lane."""
    places = [CUDA_TARGET.mma.position(use, np.arange(WARP), index, bits) for index in range(count)]
    return np.array([row for row, _ in places]), np.array([column for _, column in places])


def from_registers(held: Values, use: Use, bits: int) -> Values:
    """The matrix of each plane, from a row for each element and a column for each unit."""
    rows, columns = _positions(use, len(held), bits)
    matrices = np.empty((held.shape[1] // WARP, rows.max() + 1, columns.max() + 1), held.dtype)
    matrices[:, rows, columns] = held.reshape(len(held), -1, WARP).swapaxes(0, 1)
    return matrices


def to_registers(matrices: Values) -> Values:
    """The inverse, for accumulators."""
    count = matrices[0].size // WARP
    rows, columns = _positions("acc", count, 32)
    held: Values = matrices[:, rows, columns].swapaxes(0, 1).reshape(count, -1)
    return held


def mma(machine: Machine, op: ops.Mma, mask: Mask, *operands: Values) -> Values:
    lanes = [t.lane_of(arg.ty) for arg in op.args]
    a, b, c, *scales = (widened(spread(x, len(mask)), lane) for x, lane in zip(operands, lanes, strict=True))
    bits = 4 if isinstance(lanes[0], t.Packed) else t.element_of(lanes[0]).bits
    a, b, c = from_registers(a, "a", bits), from_registers(b, "b", bits), from_registers(c, "acc", 32)
    if scales:
        of_a, of_b = (
            np.repeat(each.T.reshape(-1, WARP, len(each)), b.shape[1] // len(each), 2) for each in scales
        )
        a, b = a * np.concatenate([of_a[:, 0::4], of_a[:, 1::4]], axis=1), b * of_b[:, 0::4].swapaxes(1, 2)
    return narrowed(to_registers(a @ b + c), lanes[2])


def block_access(
    machine: Machine, op: ops.BlockAccess, mask: Mask, memory: Window, start: Values, *stored: Values
) -> Values | None:
    """Whatever the elements are, each unit moves two 16-bit halves of each block."""
    machine.check_spans(op, mask)
    ty = op.args[-1].ty if stored else op.result.ty
    halves = t.Vector(t.U16, t.size_of(ty, 32) // 2)
    block, half, lane = np.ix_(range(halves.lanes // 2), range(2), range(WARP))
    row, column = np.broadcast_arrays(lane // 4, lane % 4 * 2 + half)[:: -1 if op.transposed else 1]
    starts = memory.addresses([start], mask).reshape(-1, WARP)
    addresses = np.moveaxis(starts[:, 8 * block + row] + 2 * column, 0, 2).reshape(halves.lanes, -1)
    if memory.shadow:
        pieces, size = (addresses, 2) if op.transposed else (addresses[::2], 4)
        units = np.repeat(np.flatnonzero(mask), len(pieces))
        kind = AccessKind.WRITE if stored else AccessKind.READ
        machine.sanitize(Accesses(op, kind, memory, pieces.T.ravel(), units, size))
    words = memory.memory.view(np.uint16)
    if stored:
        words[addresses // 2] = bitcast(spread(stored[0], len(mask))[:, mask], halves, 32)
        return None
    loaded = np.zeros((halves.lanes, len(mask)), np.uint16)
    loaded[:, mask] = words[addresses // 2]
    return bitcast(loaded, ty, 32)
