"""The `gpu` dialect. A workgroup is a cube, and a subgroup is a plane."""

import re
from collections.abc import Callable

from cubec import types as t
from cubec.ir.core import TypingError, Value
from cubec.ir.functions import DEFAULT_PLANE_DIM as PLANE_DIM
from cubec.ir.mlir.upstream.arith import combining, lanewise
from cubec.ir.mlir.upstream.attributes import INDEX, Malformed
from cubec.ir.mlir.upstream.lanes import Lanes
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, index
from cubec.ir.mlir.upstream.translation import OpSite, reads, values_only

_Combine = Callable[[Value, Value], Value]

_AXES = {
    "gpu.thread_id": "unit_pos",
    "gpu.block_id": "cube_pos",
    "gpu.block_dim": "cube_dim",
    "gpu.grid_dim": "cube_count",
    "gpu.global_id": "absolute_pos",
}
_PLANES = {"gpu.lane_id": "unit_pos_plane", "gpu.subgroup_id": "plane_pos", "gpu.subgroup_size": "plane_dim"}
_PLANE_REDUCTIONS = {
    "add": "sum",
    "mul": "prod",
    "minsi": "min",
    "maxsi": "max",
    "minnumf": "min",
    "maxnumf": "max",
}
_CONVERSION = re.compile(r"%(%|(?:ll|l|z)?[diufg]|)")


@reads(*_AXES)
def _along_axis(site: OpSite) -> Value:
    if (axis := site.attributes.word("dimension")) not in ("x", "y", "z"):
        raise Malformed(f"there is no dimension {axis}")
    return site.b.cast(site.b.op(f"{_AXES[site.name]}_{axis}"), type=INDEX)


@reads(*_PLANES)
def _in_plane(site: OpSite) -> Value:
    return site.b.cast(site.b.op(_PLANES[site.name]), type=INDEX)


def _planes(site: OpSite) -> int:
    return -(-site.reader.units // PLANE_DIM)


@reads("gpu.num_subgroups")
def _plane_count(site: OpSite) -> Value:
    return index(_planes(site))


@reads("gpu.barrier")
def _barrier(site: OpSite) -> None:
    site.b.sync_cube()


@reads("gpu.shuffle")
def _shuffle(site: OpSite) -> list[Lanes | Value]:
    b, mode, offset, width = site.b, site.attributes.word("mode"), site.scalar(1), site.scalar(2)
    if mode not in ("idx", "xor", "up", "down"):
        raise Malformed(f"there is no mode {mode}")
    opcode, distance = "plane_shuffle" if mode == "idx" else f"plane_shuffle_{mode}", b.subscript(offset)
    source = offset
    if mode != "idx":
        source = {"xor": b.xor, "up": b.sub, "down": b.add}[mode](
            b.cast(b.unit_pos_plane(), type=t.I32), offset
        )
    shuffled = lanewise(site, lambda x: b.op(opcode, x, distance), [site.vector(0)])
    return [*shuffled, b.lt(b.unsigned(source), b.unsigned(width))]


@reads("gpu.rotate")
def _rotate(site: OpSite) -> list[Lanes | Value]:
    b, offset, width = site.b, site.attributes.integer("offset"), site.attributes.integer("width")
    lane = b.unit_pos_plane()
    source = b.add(b.sub(lane, b.rem(lane, width)), b.rem(b.add(lane, offset), width))
    return [*lanewise(site, lambda x: b.plane_shuffle(x, source), [site.vector(0)]), b.lt(lane, width)]


@reads("gpu.subgroup_broadcast")
def _broadcast(site: OpSite) -> list[Lanes]:
    b = site.b
    if site.attributes.word("broadcast_type") == "specific_lane":
        lane = b.subscript(site.scalar(1))
    else:
        lane = b.to_index(b.trailing_zeros(b.plane_ballot(True)))
    return lanewise(site, lambda x: b.plane_broadcast(x, lane), [site.vector(0)])


def _butterfly(
    b: ScalarBuilder, x: Value, combine: _Combine, size: int = PLANE_DIM, stride: int = 1
) -> Value:
    """Each step reads the first active lane of the other half, so that an absent lane loses nothing."""
    active, lane = b.cast(b.plane_ballot(True), type=t.U32), b.cast(b.unit_pos_plane(), type=t.U32)
    half, step = 1, stride
    while step < size * stride:
        first = b.and_(b.xor(lane, step), (PLANE_DIM - 1) & ~(step - stride))
        present = b.and_(active, b.shl(half, first))
        other = b.plane_shuffle(x, b.to_index(b.trailing_zeros(present)))
        x = b.select(b.ne(present, 0), combine(x, other), x)
        half, step = half | half << step, 2 * step
    return x


def _over_plane(b: ScalarBuilder, x: Value, kind: str) -> Value:
    rule = combining(kind, x.ty)
    if kind in _PLANE_REDUCTIONS and x.ty is not t.BOOL:
        total: Value = b.op(f"plane_{_PLANE_REDUCTIONS[kind]}", x)
        return total
    return _butterfly(b, x, lambda p, q: rule(b, p, q))


@reads("gpu.subgroup_reduce")
def _subgroup_reduce(site: OpSite) -> list[Lanes]:
    b, kind, source = site.b, site.attributes.word("op"), [site.vector(0)]
    if "cluster_size" not in site.attributes:
        return lanewise(site, lambda x: _over_plane(b, x, kind), source)
    size, stride = site.attributes.integer("cluster_size"), site.attributes.integer("cluster_stride", 1)
    if min(size, stride) < 1 or PLANE_DIM % (size * stride):
        raise TypingError(
            f"this cluster does not divide a subgroup of {PLANE_DIM}", "use a smaller power of two"
        )
    rule = combining(kind, site.element)
    return lanewise(site, lambda x: _butterfly(b, x, lambda p, q: rule(b, p, q), size, stride), source)


@reads("gpu.all_reduce")
def _all_reduce(site: OpSite) -> Value:
    b, x, kind = site.b, site.scalar(0), site.attributes.word("op", "")

    def combine(p: Value, q: Value) -> Value:
        if kind:
            total: Value = combining(kind, x.ty)(b, p, q)
        else:
            total = values_only(site.run(site.op.regions[0], [p, q], "gpu.yield"))[0].item()
        return total

    partial = _over_plane(b, x, kind) if kind else _butterfly(b, x, combine)
    partials = b.alloc(type=t.Array(t.Space.SHARED, x.ty, _planes(site)), name="partials")
    with b.if_(b.plane_elect()):
        b.store(partials[b.plane_pos()], partial)
    b.sync_cube()
    with b.for_(1, _planes(site), carry=[b.load(partials[0])]) as (plane, so_far):
        b.yield_(combine(so_far, b.load(partials[plane])))
    (result,) = b.results()
    b.sync_cube()  # In a loop, the next iteration writes the partials again.
    return result


@reads("gpu.printf")
def _printf(site: OpSite) -> None:
    b, text = site.b, site.attributes.text("format").removesuffix("\n").replace("{", "{{").replace("}", "}}")
    conversions = [found for found in _CONVERSION.findall(text) if found != "%"]
    if "" in conversions:
        raise TypingError("cubec prints no widths, precisions or other bases", "use plain %d, %u, %f and %g")
    values = [site.scalar(position) for position in range(len(site.operands))]
    shown = [
        b.unsigned(x) if x.ty is t.BOOL or conversion.endswith("u") else x
        for x, conversion in zip(values, conversions, strict=True)
    ]
    b.print(_CONVERSION.sub(lambda found: "%" if found[1] == "%" else "{}", text), *shown)
