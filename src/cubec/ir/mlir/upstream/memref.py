"""The `memref` dialect, except its atomics."""

import math
from contextlib import ExitStack
from dataclasses import replace

from xdsl.dialects.builtin import MemRefType, StridedLayoutAttr

from cubec import types as t
from cubec.ir.core import TypingError, Value
from cubec.ir.mlir.upstream.attributes import (
    DYNAMIC,
    axes_of,
    integers,
    item_of,
    space_of,
    strides_of,
)
from cubec.ir.mlir.upstream.lanes import Lanes, lanes
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, index, known
from cubec.ir.mlir.upstream.symbols import MemRefUse
from cubec.ir.mlir.upstream.translation import Held, OpSite, cube_name, reads
from cubec.ir.mlir.upstream.views import Indices, MemRefView, row_major


def allocate(
    b: ScalarBuilder, ty: MemRefType, space: t.Space, use: MemRefUse, name: str | None
) -> MemRefView:
    shape, strides, item = ty.get_shape(), strides_of(ty), item_of(ty)
    offset = ty.layout.get_offset() if isinstance(ty.layout, StridedLayoutAttr) else 0
    steps = [stride for stride in strides or () if stride is not None and stride >= 0]
    if DYNAMIC in shape or len(steps) != len(strides or ()) or offset is None:
        raise TypingError(f"the size of {ty} is not static", "allocate the most it needs, and take a subview")
    if space is t.Space.SHARED and MemRefUse.ATOMIC in use and isinstance(item, t.Element):
        item = t.Atomic(item)
    length = math.prod(shape)
    if strides is not None:
        length = offset + 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    memory = b.alloc(type=t.Array(space, item, max(length, 1)), name=name and cube_name(name))
    if strides is None:
        return row_major(b, memory, shape)
    whole = row_major(b, memory, [length])
    return whole.with_layout(b, index(offset), [*map(index, shape)], [*map(index, steps)])


@reads("memref.alloca", "memref.alloc")
def _alloc(site: OpSite) -> MemRefView:
    ty, (result,) = site.memref_type, site.op.results
    space = t.Space.SHARED if space_of(ty) is t.Space.SHARED else t.Space.LOCAL
    return allocate(site.b, ty, space, site.reader.symbols.use_of(result), result.name_hint)


@reads("memref.dealloc", "memref.prefetch")
def _nothing(site: OpSite) -> None:
    site.memref(0)


@reads("memref.get_global")
def _global(site: OpSite) -> MemRefView:
    return site.reader.globals[site.reader.symbols.find(site.op, "name")]


def load_item(site: OpSite) -> Lanes:
    item = site.memref(0).read(site.b, site.indices(1))
    if isinstance(item.ty, t.Vector):
        return lanes(site.b.extract(item, lane) for lane in range(item.ty.lanes))
    return lanes([item], ())


def store_item(site: OpSite) -> None:
    value = site.vector(0)
    item = site.b.vec(*value.flat) if value.ndim else value.item()
    site.memref(1).write(site.b, site.indices(2), item)


reads("memref.load")(load_item)
reads("memref.store")(store_item)


@reads("memref.copy")
def _copy(site: OpSite) -> None:
    b, source, target = site.b, site.memref(0), site.memref(1)
    with ExitStack() as loops:
        indices = [loops.enter_context(b.for_(size)) for size in source.sizes]
        target.write(b, indices, source.read(b, indices))


@reads("memref.dim")
def _dim(site: OpSite) -> Value:
    sizes, (axis,) = site.memref(0).sizes, site.indices(1)
    if (number := known(axis)) is not None and 0 <= number < len(sizes):
        return sizes[number]
    size = index(0)
    for position, each in enumerate(sizes):
        size = site.b.select(site.b.eq(axis, position), each, size)
    return size


@reads("memref.rank")
def _rank(site: OpSite) -> Value:
    return index(len(site.memref(0).sizes))


@reads("memref.cast", "memref.memory_space_cast", "memref.assume_alignment", "memref.distinct_objects")
def _same(site: OpSite) -> list[Held]:
    """Before MLIR 21, `assume_alignment` had no result."""
    return site.operands if site.op.results else []


@reads("memref.subview")
def _subview(site: OpSite) -> MemRefView:
    b, source = site.b, site.memref(0)
    offsets, sizes, steps = site.mixed(1, "static_offsets", "static_sizes", "static_strides")
    kept = _kept_axes(site)

    def to_source(indices: Indices) -> Indices:
        given = dict(zip(kept, indices, strict=True))
        return [
            b.plus(offset, b.times(given[axis], step)) if axis in given else offset
            for axis, (offset, step) in enumerate(zip(offsets, steps, strict=True))
        ]

    return source.seen_as([sizes[axis] for axis in kept], to_source)


def _kept_axes(site: OpSite) -> list[int]:
    """A subview may drop axes of size 1. Where several could go, each choice names the same items."""
    wanted, kept = site.memref_type.get_shape(), list[int]()
    for axis, size in enumerate(site.attributes.integers("static_sizes")):
        if size != 1 or wanted[len(kept) :][:1] == (1,):
            kept.append(axis)
    return kept


def _groups(site: OpSite) -> list[list[int]]:
    return [integers(group, "reassociation") for group in site.attributes.array("reassociation")]


@reads("memref.collapse_shape")
def _collapse(site: OpSite) -> MemRefView:
    b, source = site.b, site.memref(0)
    groups = [[source.sizes[axis] for axis in group] for group in _groups(site)]

    def to_source(indices: Indices) -> Indices:
        split = [b.delinearize(flat, group) for flat, group in zip(indices, groups, strict=True)]
        return [position for group in split for position in group] or [index(0)] * len(source.sizes)

    return source.seen_as([b.product(group) for group in groups], to_source)


@reads("memref.expand_shape")
def _expand(site: OpSite) -> MemRefView:
    groups, (sizes,) = _groups(site), site.mixed(1, "static_output_shape")

    def to_source(indices: Indices) -> Indices:
        return [site.b.linearize([indices[k] for k in group], [sizes[k] for k in group]) for group in groups]

    return site.memref(0).seen_as(sizes, to_source)


@reads("memref.transpose")
def _transpose(site: OpSite) -> MemRefView:
    source = site.memref(0)
    axes = [axis or 0 for axis in axes_of(site.attributes.get("permutation"), "permutation")]
    back = [axes.index(axis) for axis in range(len(source.sizes))]
    return source.seen_as([source.sizes[axis] for axis in axes], lambda indices: [indices[k] for k in back])


@reads("memref.reinterpret_cast")
def _reinterpret(site: OpSite) -> MemRefView:
    (offset,), sizes, strides = site.mixed(1, "static_offsets", "static_sizes", "static_strides")
    return site.memref(0).with_layout(site.b, offset, sizes, strides)


@reads("memref.extract_strided_metadata")
def _metadata(site: OpSite) -> list[Value | Held]:
    b, source = site.b, site.memref(0)
    axes = range(len(source.sizes))
    offset = source.offset_of(b, [index(0) for _ in axes])
    neighbours = [source.offset_of(b, [index(k == axis) for k in axes]) for axis in axes]
    base = replace(source, sizes=[], locate=lambda _: [index(0)] * len(source.extents))
    return [base, offset, *source.sizes, *(b.sub(neighbour, offset) for neighbour in neighbours)]
