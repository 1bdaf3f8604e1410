"""Tiles. Only a `tiled` kernel has them. The lane-wise ops, `cast` and `bitcast` work on each element."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from cubec import types as t
from cubec.ir.core import (
    Argument,
    Comptime,
    Effect,
    Op,
    Operand,
    Signature,
    Subscripted,
    TypingError,
    TypingSite,
    Untyped,
    Value,
    as_operand,
    expect_operands,
)
from cubec.ir.limits import MAX_RANK, MAX_TILE_ITEMS
from cubec.ir.ops.arithmetic import Add, Maximum, Minimum, Mul
from cubec.ir.ops.memory import expect_mutable
from cubec.target.device import TypeUsage


def tile_type(element: t.Element, shape: Sequence[int]) -> t.Tile:
    if not 1 <= len(shape) <= MAX_RANK:
        raise TypingError(f"a tile cannot have {len(shape)} axes", f"it has 1 to {MAX_RANK}")
    for side in shape:
        if side < 1 or side & side - 1:
            above = 1 << max(side - 1, 0).bit_length()
            raise TypingError(
                f"a side of a tile is a power of two, not {side}",
                f"use {above}; what lies past an array's edge is neither loaded nor stored",
            )
    if math.prod(shape) > MAX_TILE_ITEMS:
        raise TypingError(
            f"a tile of shape {tuple(shape)} has over {MAX_TILE_ITEMS:,} elements", "loop over smaller tiles"
        )
    return t.Tile(element, tuple(shape))


def sum_type(element: t.Element) -> t.Element:
    """What `tile_matmul` adds products of that element in."""
    return t.F64 if element is t.F64 else t.F32 if element.is_float else t.I32


def literal_axes(op: type[Op], arguments: Sequence[Argument]) -> tuple[int, ...]:
    axes = [each.literal.value if isinstance(each, Comptime) else each for each in arguments]
    if not all(type(axis) is int for axis in axes):
        raise TypingError(f"{op.opcode} takes literal axes", f"write {op.opcode} %t, 0")
    return tuple(axes)  # type: ignore[arg-type]


class TileOp(Op, family=True):
    takes_tiles = True

    @classmethod
    def tile(cls, ty: t.Type | None) -> t.Tile:
        if ty is None:
            raise Untyped(
                f"nothing gives the tile of this {cls.opcode} a type", "write one, as tile<64, f32>"
            )
        if not isinstance(ty, t.Tile):
            raise TypingError(f"{cls.opcode} needs a tile, not {ty}", "tile_broadcast makes one of a scalar")
        return ty


class TileAccess(TileOp, family=True):
    """Its operands are an array, an integer for each axis, and then the tile or what lies past an edge.

    A cube's accesses take effect in their order.
    """

    effect = Effect.ACTS
    writes: ClassVar[bool] = True
    adds: ClassVar[bool] = False
    is_indexed: ClassVar[bool] = False

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        if len(arguments) != 2 or not isinstance(place := arguments[0], Subscripted):
            last = "%tile" if cls.writes else "fill"
            raise TypingError(
                f"{cls.opcode} takes an array with subscripts, and one more operand",
                f"write {cls.opcode} %x[%i, %j], {last}",
            )
        super().from_arguments((), flag)
        return [place.container, *place.subscripts, as_operand(cls, arguments[1])], None

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [Subscripted(self.memory, self.subscripts), self.args[-1]], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        array = site.types[0] if site.types else None
        is_table = cls.is_indexed and isinstance(array, t.Array) and array.space is t.Space.CONSTANT
        if not isinstance(array, t.Container) or not (isinstance(array, t.Buffer | t.Tensor) or is_table):
            raise TypingError(f"{cls.opcode} needs a buffer or a tensor, not {array}", "pass a parameter")
        element = array.item.element if cls.adds and isinstance(array.item, t.Atomic) else array.item
        if not isinstance(element, t.Element):
            raise TypingError(f"a tile cannot be made of {element}", "use an array of scalars")
        if len(site.types) != array.rank + 2:
            raise TypingError(
                f"{array} takes {array.rank} subscripts, not {len(site.types) - 2}", "give one for each axis"
            )
        tiles = [ty for ty in site.types[1:-1] if isinstance(ty, t.Tile)]
        given = site.types[-1] if cls.writes else site.declared
        tile = t.Tile(element, cls.tile(tiles[0] if tiles and cls.is_indexed else given).shape)
        if len(tile.shape) > array.rank and not cls.is_indexed:
            raise TypingError(f"{tile} has more axes than {array}", "reshape it")
        subscripts: list[t.Type] = []
        for ty in site.types[1:-1]:
            lane = t.lane_of(ty) if isinstance(ty, t.Tile) and cls.is_indexed else ty or t.I64
            if not t.is_integer(lane):
                raise TypingError(f"a subscript of {cls.opcode} cannot be {ty}", "cast it to an integer")
            subscripts.append(t.like(tile, lane) if isinstance(ty, t.Tile) else lane)
        if cls.writes:
            expect_mutable(array)
        return (array, *subscripts, tile if cls.writes else element), () if cls.writes else (tile,)

    def needs(self) -> Iterable[tuple[t.Type, TypeUsage]]:
        return [(t.Atomic(self.moved.element), TypeUsage.AtomicAdd)] if self.adds else []

    @property
    def memory(self) -> Value:
        return self.args[0]

    @property
    def subscripts(self) -> tuple[Value, ...]:
        return self.args[1:-1]

    @property
    def moved(self) -> t.Tile:
        return self.tile(self.args[-1].ty if self.writes else self.result.ty)


class TileLoad(TileAccess):
    """`%t: tile<64, 32, f16> = tile_load %x[%i, %j], fill` reads the tile that starts at `%x[%i, %j]`.

    The subscripts are integers of any type, and may be negative. The tile lies along the array's last axes.
    An element past an edge is `fill`, in every mode.
    """

    effect = Effect.OBSERVES
    writes = False


class TileStore(TileAccess):
    """`tile_store %x[%i, %j], %t` is the inverse of `tile_load`. An element past an edge is dropped."""


class TileAtomicAdd(TileAccess):
    """A `tile_store` that adds each element atomically. The array's items may be atomic or plain."""

    adds = True


class TileGather(TileAccess):
    """`tile_gather %x[%rows, %columns], fill` reads one item for each element of its subscripts.

    They are integer tiles of one shape, or scalars. An item that is out of bounds is `fill`. The array may
    also be a `constant`.
    """

    effect = Effect.OBSERVES
    writes = False
    is_indexed = True


class TileScatter(TileAccess):
    """The inverse of `tile_gather`. If several elements go to one item, any one of them stays."""

    is_indexed = True


class TileScatterAdd(TileAccess):
    """A `tile_scatter` that adds each element atomically."""

    adds = is_indexed = True


class TileArange(TileOp):
    """`%t: tile<64, i32> = tile_arange` holds 0, 1, 2 and so on."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 0)
        tile = cls.tile(site.declared)
        if tile != t.Tile(t.I32, tile.shape[:1]):
            raise TypingError(
                f"tile_arange cannot give {tile}", "it gives i32 on one axis; cast or reshape that"
            )
        return (), (tile,)


class TileRearrangement(TileOp, family=True):
    """Each element of its result is an element of its operand."""


class TileBroadcast(TileRearrangement):
    """Repeats a scalar or a tile to the shape of its result, by NumPy's rule."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        whole, part = cls.tile(site.declared), site.types[0]
        if not isinstance(part, t.Tile):
            return (whole.element,), (whole,)
        pairs = zip(reversed(part.shape), reversed(whole.shape), strict=False)
        if len(part.shape) > len(whole.shape) or any(side not in (1, wanted) for side, wanted in pairs):
            raise TypingError(
                f"the shape {part.shape} does not broadcast to {whole.shape}",
                "counted from the last axis, each side must be the same or 1",
            )
        return (t.Tile(whole.element, part.shape),), (whole,)


class TileReshape(TileRearrangement):
    """The same elements, in row-major order, in the shape of its result."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        old, new = cls.tile(site.types[0]), cls.tile(site.declared)
        if old.items != new.items:
            raise TypingError(
                f"the shape {old.shape} cannot become {new.shape}", f"keep its {old.items} elements"
            )
        return (old,), (t.Tile(old.element, new.shape),)


class TileTranspose(TileRearrangement):
    """`tile_transpose %t, 1, 0` has the axes of `%t` in that order."""

    detail: tuple[int, ...]

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        return super().from_arguments(arguments[:1], flag)[0], literal_axes(cls, arguments[1:])

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [*self.args, *self.detail], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        tile = cls.tile(site.types[0])
        if sorted(site.detail) != list(range(len(tile.shape))):
            raise TypingError(
                f"{list(site.detail)} is not a permutation of the axes of {tile}", "name each once"
            )
        return (tile,), (t.Tile(tile.element, tuple(tile.shape[axis] for axis in site.detail)),)


class TileAlongAxis(TileOp, family=True):
    """It combines elements in the target's own order, which is the same on every run."""

    usage = TypeUsage.Arithmetic
    combine: ClassVar[type[Op]] = Add
    detail: int

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        if len(arguments) != 2:
            raise TypingError(f"{cls.opcode} takes a tile and an axis", f"write {cls.opcode} %t, 0")
        return super().from_arguments(arguments[:1], flag)[0], literal_axes(cls, arguments[1:])[0]

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [*self.args, self.detail], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        tile = cls.tile(site.types[0])
        if tile.element is t.BOOL:
            raise TypingError(f"{cls.opcode} works on numbers, not on {tile}", "cast it first")
        if not 0 <= site.detail < len(tile.shape):
            raise TypingError(f"{tile} has no axis {site.detail}", f"its axes are 0 to {len(tile.shape) - 1}")
        return (tile,), (tile,)


class TileReduction(TileAlongAxis, family=True):
    """The result lacks that axis, and so is a scalar if there was only one."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        operands, _ = super().signature(site)
        tile = cls.tile(operands[0])
        rest = tile.shape[: site.detail] + tile.shape[site.detail + 1 :]
        return operands, (t.Tile(tile.element, rest) if rest else tile.element,)


class TileSum(TileReduction):
    """`tile_sum %t, axis` adds along an axis."""


class TileProd(TileReduction):
    """Multiplies along an axis."""

    combine = Mul


class TileMinimum(TileReduction):
    """The `minimum` along an axis, which is NaN if any element is."""

    combine = Minimum


class TileMaximum(TileReduction):
    """The `maximum` along an axis, which is NaN if any element is."""

    combine = Maximum


class TileCumsum(TileAlongAxis):
    """`tile_cumsum %t, axis` gives the sum of each element and those before it on that axis."""


class TileMatmul(TileOp):
    """`tile_matmul %a, %b, %c` is the matrix product of `%a` and `%b`, plus `%c`.

    `%a` and `%b` have one element type, or are both bytes of one kind. `%c` and the result are `f64` for
    `f64`, `f32` for other floats and `i32` for integers. The sum has the target's order and precision.
    """

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 3)
        a, b = map(cls.tile, site.types[:2])
        if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
            raise TypingError(
                f"the shapes {a.shape} and {b.shape} have no matrix product",
                f"the first must be (m, k) and the second (k, n), as in ({a.shape[-1]}, {b.shape[-1]})",
            )
        pair = {a.element, b.element}
        if len(pair) > 1 and pair not in ({t.I8, t.U8}, {t.E4M3, t.E5M2}):
            raise TypingError(f"tile_matmul cannot multiply {a.element} by {b.element}", "cast one of them")
        if not a.element.is_float and (a.element in (t.BOOL, t.INDEX, t.U32) or a.element.bits > 32):
            raise TypingError(f"tile_matmul cannot sum {a.element} in i32", "cast it to i32 or to a float")
        total = tile_type(sum_type(a.element), (a.shape[0], b.shape[1]))
        return (a, b, total), (total,)

    def needs(self) -> Iterable[tuple[t.Type, TypeUsage]]:
        return [
            (self.result.ty, TypeUsage.Arithmetic),
            *((x.ty, TypeUsage.Conversion) for x in self.args[:2]),
        ]
