"""The ops of the `vector` dialect that move a vector from or to a memref, an element at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import MemRefType

from cubec import types as t
from cubec.ir.core import TypingError, Value
from cubec.ir.mlir.upstream.attributes import INDEX, axes_of, expect, strides_of
from cubec.ir.mlir.upstream.lanes import Lanes, lanes
from cubec.ir.mlir.upstream.memref import load_item, store_item
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, constant, index, known
from cubec.ir.mlir.upstream.translation import OpSite, reads
from cubec.ir.mlir.upstream.vector import mask_of
from cubec.ir.mlir.upstream.views import Indices, MemRefView


class _LaneAccess(NamedTuple):
    indices: Indices
    happens: Value


def _read(
    site: OpSite, memref: MemRefView, accesses: Iterator[_LaneAccess], others: Sequence[Value]
) -> Lanes:
    """`others` has what each lane is if its access does not happen."""
    b, result = site.b, []
    for (indices, happens), other in zip(accesses, others, strict=True):
        if known(happens) is not None:
            result.append(memref.read(b, indices) if known(happens) else other)
            continue
        with b.if_(happens):
            b.yield_(memref.read(b, indices))
        with b.else_():
            b.yield_(other)
        result += b.results()
    return lanes(result, site.shape)


def _write(b: ScalarBuilder, memref: MemRefView, accesses: Iterator[_LaneAccess], values: Lanes) -> None:
    for (indices, happens), value in zip(accesses, values.flat, strict=True):
        if known(happens) is None:
            with b.if_(happens):
                memref.write(b, indices, value)
        elif known(happens):
            memref.write(b, indices, value)


def _addressed(site: OpSite, position: int) -> tuple[MemRefView, list[Value], int]:
    """The memref, its indices, and the position of the next operand."""
    memref = site.memref(position)
    if isinstance(memref.container.item, t.Vector):
        raise TypingError(
            f"cubec reads {site.name} only on a memref of scalars", "use memref.load and memref.store"
        )
    return memref, site.indices(position + 1, len(memref.sizes)), position + 1 + len(memref.sizes)


def _moved(site: OpSite, memref: MemRefView, start: Indices, distance: Value) -> Indices:
    """MLIR adds to the address, so in a row-major memref a gather may run on into the next rows."""
    b, ty = site.b, expect(site.op.operand_types[0], MemRefType, "the base")
    if strides_of(ty) is None:
        return b.delinearize(b.plus(b.linearize(start, memref.sizes), distance), memref.sizes)
    return [*start[:-1], b.plus(start[-1], distance)]


def _block(b: ScalarBuilder, start: Indices, mask: Lanes) -> Iterator[_LaneAccess]:
    """The vector's axes are the memref's last."""
    for place in np.ndindex(*mask.shape):
        offsets = ((0,) * len(start) + place)[len(place) :]
        yield _LaneAccess(
            [b.plus(each, index(k)) for each, k in zip(start, offsets, strict=True)], mask.item(place)
        )


@reads("vector.load")
def _load(site: OpSite) -> Lanes:
    if isinstance(site.memref(0).container.item, t.Vector):
        return load_item(site)
    memref, start, _ = _addressed(site, 0)
    mask = mask_of(site, site.shape)
    return _read(site, memref, _block(site.b, start, mask), [constant(0, site.element)] * mask.size)


@reads("vector.store")
def _store(site: OpSite) -> None:
    if isinstance(site.memref(1).container.item, t.Vector):
        store_item(site)
    else:
        (memref, start, _), values = _addressed(site, 1), site.vector(0)
        _write(site.b, memref, _block(site.b, start, mask_of(site, values.shape)), values)


def _packed(b: ScalarBuilder, start: Indices, mask: Lanes) -> Iterator[_LaneAccess]:
    *outer, position = start
    for happens in mask.flat:
        yield _LaneAccess([*outer, position], happens)
        position = b.add(position, b.cast(happens, type=INDEX))


def _gathered(
    site: OpSite, memref: MemRefView, start: Indices, offsets: Lanes, mask: Lanes
) -> Iterator[_LaneAccess]:
    b = site.b
    for offset, happens, outer in zip(offsets.flat, mask.flat, mask_of(site, mask.shape).flat, strict=True):
        yield _LaneAccess(_moved(site, memref, start, b.convert(offset, INDEX)), b.all_of([happens, outer]))


def _masked(site: OpSite) -> tuple[MemRefView, Iterator[_LaneAccess], Lanes]:
    """These ops all end in a mask and a vector."""
    memref, start, following = _addressed(site, 0)
    mask, vector = site.vector(-2), site.vector(-1)
    if site.name in ("vector.gather", "vector.scatter"):
        return memref, _gathered(site, memref, start, site.vector(following), mask), vector
    return memref, (_block if "masked" in site.name else _packed)(site.b, start, mask), vector


@reads("vector.maskedload", "vector.expandload", "vector.gather")
def _masked_load(site: OpSite) -> Lanes:
    memref, accesses, others = _masked(site)
    return _read(site, memref, accesses, [*others.flat])


@reads("vector.maskedstore", "vector.compressstore", "vector.scatter")
def _masked_store(site: OpSite) -> None:
    _write(site.b, *_masked(site))


def _transferred(
    site: OpSite, memref: MemRefView, start: Indices, shape: Sequence[int], given_masks: int
) -> Iterator[_LaneAccess]:
    """A mask's axes are in the memref's order, and it lacks those that are broadcast."""
    b, axes = site.b, axes_of(site.attributes.get("permutation_map"), "permutation_map")
    promised = site.attributes.integers("in_bounds") if "in_bounds" in site.attributes else [0] * len(shape)
    moving = sorted((axis, k) for k, axis in enumerate(axes) if axis is not None)
    mask_shape = [shape[k] for _, k in moving]
    mask = site.vector(-1).reshape(mask_shape) if given_masks else mask_of(site, mask_shape)
    positions = {k: [b.plus(start[axis], index(step)) for step in range(shape[k])] for axis, k in moving}
    inside = {
        k: [b.lt(position, memref.sizes[axis]) for position in positions[k]]
        for axis, k in moving
        if not promised[k]
    }
    for place in np.ndindex(*shape):
        indices = list(start)
        for axis, k in moving:
            indices[axis] = positions[k][place[k]]
        tests = [mask[tuple(place[k] for _, k in moving)], *(each[place[k]] for k, each in inside.items())]
        yield _LaneAccess(indices, b.all_of(tests))


@reads("vector.transfer_read")
def _transfer_read(site: OpSite) -> Lanes:
    memref, start, padding = _addressed(site, 0)
    accesses = _transferred(site, memref, start, site.shape, len(site.operands) - padding - 1)
    return _read(site, memref, accesses, [site.scalar(padding)] * math.prod(site.shape))


@reads("vector.transfer_write")
def _transfer_write(site: OpSite) -> None:
    (memref, start, following), values = _addressed(site, 1), site.vector(0)
    _write(
        site.b,
        memref,
        _transferred(site, memref, start, values.shape, len(site.operands) - following),
        values,
    )
