"""Asynchronous copies. The target of a copy is unspecified until a wait has seen the copy finish."""

from collections.abc import Sequence
from typing import Any

from cubec import types as t
from cubec.ir.core import Argument, Effect, Op, Operand, Signature, TypingError, TypingSite, expect_operands
from cubec.ir.ops.barrier import BarrierOp
from cubec.ir.ops.intrinsic import IntrinsicOp, Limit, Span, Types
from cubec.ir.ops.memory import container_type, expect_mutable
from cubec.ir.ops.tile import literal_axes

SWIZZLE_PERIOD = 1024
"""The bytes after which every swizzle repeats."""
_GROUPS = range(8)
_MASK_BITS = 16


class PipelineNew(IntrinsicOp):
    """Creates a `pipeline`. A pipeline is one unit's queue of groups of `copy_async`s."""

    effect = Effect.OBSERVES
    is_allocation = True
    feature = "copy_async"
    gives_value = True

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        return (), (t.PIPELINE,)


class PipelineOp(IntrinsicOp, family=True):
    feature = "copy_async"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        return (t.PIPELINE,), ()


class CopyAsync(PipelineOp):
    """Starts to copy an item from a buffer to shared memory.

    The item has 4, 8 or 16 bytes. If the source is out of bounds, the copy writes 0.
    """

    form = "%pipeline, %target[%i], %source[%j]"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        target, source = cls.shared(types[1], "target", written=True), types[2]
        if not isinstance(source, t.Buffer | t.Tensor | t.Slice) or source.space is not t.Space.GLOBAL:
            raise cls.misuse(f"needs a buffer or a tensor as its source, not {source}")
        if source.item != target.item:
            raise TypingError(
                f"copy_async cannot copy {source.item} to {target.item}", "view one as the other"
            )
        if t.size_of(target.item, site.index_bits or 32) not in (4, 8, 16):
            raise TypingError(f"copy_async cannot copy one {target.item}", "use items of 4, 8 or 16 bytes")
        return (t.PIPELINE, target, source), ()

    def spans(self) -> list[Span]:
        memory, start = self.named("target")
        return [Span(memory, start, 1, t.alignment_of(container_type(memory).item, 32))]


class PipelineCommit(PipelineOp):
    """Groups the copies started since the last commit. The group may be empty."""

    form = "%pipeline"


class PipelineWait(PipelineOp):
    """Waits for all but the last n groups. Other units see the copied items after a sync."""

    form = "%pipeline, n"
    counts = _GROUPS


class PipelineArrive(BarrierOp):
    """Arrives at the barrier once the unit's started copies finish. The unit itself does not wait."""

    form = "%pipeline, %barrier[%k]"
    feature = "copy_async"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        return (t.PIPELINE, cls.barriers(types[1])), ()


class TensorMapOf(Op):
    """`tensor_map_of %t, 1, 0` describes a tensor or buffer parameter, with its axes in that order.

    The launch makes the map, so the array must be one that a `tensor_map` parameter of this type would take.
    """

    feature = "tma.base"
    detail: tuple[int, ...]

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        return super().from_arguments(arguments[:1], flag)[0], literal_axes(cls, arguments[1:])

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [*self.args, *self.detail], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        array, described = site.types[0], site.declared
        if not isinstance(array, t.Tensor | t.Buffer) or not isinstance(described, t.TensorMap):
            raise TypingError(
                "tensor_map_of takes a tensor, and needs the type to give",
                "write %m: tensor_map<f16, 64, 64> = tensor_map_of %t, 0, 1",
            )
        if (described.item, described.rank) != (array.item, array.rank):
            raise TypingError(f"{described} does not fit {array}", "give it the same element and rank")
        if sorted(site.detail) != list(range(array.rank)):
            raise TypingError(
                f"{list(site.detail)} is not a permutation of the axes of {array}", "name each once"
            )
        if described.mutable:
            expect_mutable(array)
        return (array,), (described,)


class TmaCopy(IntrinsicOp, family=True):
    feature = "tma.base"

    @classmethod
    def ends(cls, tile: t.Type | None, tensor_map: t.Type | None, loads: bool) -> tuple[t.Type, t.TensorMap]:
        memory = cls.shared(tile, "tile", written=loads)
        if not isinstance(tensor_map, t.TensorMap):
            raise cls.misuse(f"needs a tensor_map<T, rows, columns> as its map, not {tensor_map}")
        if memory.item != tensor_map.item:
            raise TypingError(f"{tensor_map} does not fit {memory}", f"view the memory as {tensor_map.item}")
        if not loads:
            expect_mutable(tensor_map)
        return memory, tensor_map

    @property
    def tensor_map(self) -> t.TensorMap:
        ty = self.named("map")[0].ty
        assert isinstance(ty, t.TensorMap)
        return ty

    def spans(self) -> list[Span]:
        (memory, start), ty = self.named("tile"), self.tensor_map
        tile = Span(memory, start, ty.tile_items, 128, SWIZZLE_PERIOD if ty.swizzled else 128)
        return [tile, *super().spans()]


class TmaLoad(TmaCopy, BarrierOp):
    """Starts to copy a tile from a tensor map. The subscripts are the `i32` coordinates of the tile's start.

    One unit runs the op. Elements outside the array read as 0. When the copy finishes, the bytes of the whole
    tile count toward the barrier's phase.
    """

    form = "%tile[%i], %map[…], %barrier[%k]"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        ends = cls.ends(types[0], types[1], loads=True)
        return (*ends, cls.barriers(types[2]), *[t.U32] * len(types[3:])), ()


class TmaMulticast(TmaLoad):
    """A `tma_load` to several cubes of the cluster.

    Each cube whose bit is set in `%cubes` receives the copy at its own `%tile` and `%barrier`.
    """

    form = "%tile[%i], %map[…], %barrier[%k], %cubes"
    feature = "cube_cluster"

    def limit(self, cubes: int) -> Limit:
        return Limit("cubes", range(1, 1 << min(cubes, _MASK_BITS)))


class TmaStore(TmaCopy):
    """Starts to copy a tile to a tensor map. Elements outside are dropped. No coordinate may be negative."""

    form = "%map[…], %tile[%i]"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        return cls.ends(types[1], types[0], loads=False)[::-1], ()


class TmaCommit(IntrinsicOp):
    """Groups the unit's `tma_store`s since the last commit."""

    feature = "tma.base"


class TmaWait(IntrinsicOp):
    """Waits until all but the last n groups have read their tiles.

    A unit must wait for its stores before it ends. The stored data is visible to the next launch.
    """

    form = "n"
    counts = _GROUPS
    feature = "tma.base"


class FenceAsync(IntrinsicOp):
    """Makes shared memory writes visible to `tma_` copies and `wgmma`s.

    It covers the unit's stores and the `copy_async`s that it has waited for, but not buffers. A sync must
    come between the fence and the copy or `wgmma`.
    """

    feature = "tma.base"
