"""Warpgroups. A warpgroup is four consecutive planes, starting at a `plane_pos` that is a multiple of 4.

The whole warpgroup must run each op.
"""

from collections.abc import Iterable

from cubec import types as t
from cubec.ir.core import Effect, Op, Signature, TypingError, TypingSite, Untyped, Value
from cubec.ir.ops.asynchronous import SWIZZLE_PERIOD
from cubec.ir.ops.intrinsic import IntrinsicOp, Span, Types
from cubec.target.mma import MmaConfig

WARPGROUP_UNITS = 128
WGMMA_ROWS = 64
WGMMA_DEPTH_BYTES = 32
_MOST_COLUMNS = 256
_REGISTER_FILE = 1 << 16


class WgmmaTile(IntrinsicOp):
    """Describes an operand of `wgmma` in shared memory. The result is a `tile<T, row>`.

    Rows have `row` items and are swizzled as a tensor map swizzles them. Let j be a row of a or a column of
    b. Element (j, k) is item `%i + j * row + k`. In a `transposed` tile it is item
    `%i + j / row * %panel + k * row + j % row`. The tile must start in a row whose number is a multiple of 8.
    """

    form = "%memory[%i], %panel"
    effect = Effect.NONE
    feature = "wgmma"
    gives_value = True

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        memory, tile = cls.shared(types[0], "memory"), site.declared
        if not isinstance(tile, t.WgmmaOperand):
            raise TypingError(
                "wgmma_tile needs the tile type to give", f"write %a: tile<{memory.item}, 64> = …"
            )
        if tile.element != memory.item:
            raise TypingError(f"{tile} does not fit {memory}", f"view the memory as {tile.element}")
        return (memory, t.INDEX), (tile,)

    def spans(self) -> list[Span]:
        memory, start = self.named("memory")
        return [Span(memory, start, 1, 16, SWIZZLE_PERIOD)]


class WarpgroupOp(IntrinsicOp, family=True):
    feature = "wgmma"
    whole_plane = True


class Wgmma(WarpgroupOp):
    """Starts an asynchronous matmul. It computes `%acc = %a * %b`, plus the old `%acc` if `%add` is true.

    `%a` is 64 by k and `%b` is k by n, where k spans 32 bytes. `%b` is a tile, and `%a` is a tile or a
    16-byte vector. `%acc` is a `local` array of n / 2 items. Plane p holds rows 16p to 16p + 15, in the
    layout of `mma`. No other kind of op may touch `%acc` until a `wgmma_wait` has seen the matmul finish. The
    tiles and `%add` must be the same in the whole warpgroup.
    """

    form = "%acc, %a, %b, %add"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        acc, a, b, _ = types
        if not isinstance(acc, t.Array) or acc.space is not t.Space.LOCAL or acc.item not in (t.F32, t.I32):
            raise cls.misuse(f"needs a local array of f32 or i32 as its acc, not {acc}")
        if 2 * acc.length > _MOST_COLUMNS:
            raise cls.misuse(f"makes up to {_MOST_COLUMNS} columns, but {acc} holds {2 * acc.length}")
        if a is None:
            raise Untyped("nothing gives the a of this wgmma a type", "pass a tile or a named vector")
        in_registers = isinstance(a, t.Vector) and t.element_of(a).bits * a.lanes == 128
        if not (isinstance(a, t.WgmmaOperand) or in_registers) or not isinstance(b, t.WgmmaOperand):
            raise cls.misuse(f"needs a tile or a vector of 16 bytes, and then a tile, not {a} and {b}")
        return (acc, a, b, t.BOOL), ()

    def product(self) -> MmaConfig:
        acc, (a, b) = self.args[0].ty, map(_element, self.args[1:3])
        assert isinstance(acc, t.Array)
        return MmaConfig(a, b, acc.item, WGMMA_ROWS, 2 * acc.length, 8 * WGMMA_DEPTH_BYTES // a.bits)


def _element(operand: Value) -> t.Element:
    return operand.ty.element if isinstance(operand.ty, t.WgmmaOperand) else t.element_of(operand.ty)


class WgmmaFence(WarpgroupOp):
    """Orders register accesses before a `wgmma`.

    It must come before the first `wgmma`, and between any other op on `%acc` or `%a` and the next `wgmma`.
    """


class WgmmaCommit(WarpgroupOp):
    """Groups the `wgmma`s started since the last commit."""


class WgmmaWait(WarpgroupOp):
    """Waits for all but the last n groups. The finished groups' tiles and `%acc` may be used again."""

    form = "n"
    counts = range(8)


class Reallocation(WarpgroupOp, family=True):
    form = "n"
    counts = range(24, 257, 8)
    feature = "register_reallocation"


class RegistersLower(Reallocation):
    """Lowers each unit's register count to n. The freed registers go back to the cube."""


class RegistersRaise(Reallocation):
    """Raises each unit's register count to n. It waits until other warpgroups have freed enough."""


class SyncWarpgroups(IntrinsicOp):
    """A `sync_cube` for the first n warpgroups of the cube alone.

    Every unit of those must reach one, with the same n. No other unit may.
    """

    form = "n"
    counts = range(1, 9)
    feature = "wgmma"


def registers_at_start(units: int, all_ops: Iterable[Op]) -> int:
    """Each unit's, in a kernel that reallocates them: all that it can have, or the least that it asks for."""
    raised = [op.detail for op in all_ops if isinstance(op, RegistersRaise)]
    return int(min(registers_that_fit(units), 248, *raised))


def registers_that_fit(units: int) -> int:
    """The most that each unit of a cube can have. Each of four schedulers holds whole planes' registers."""
    return _REGISTER_FILE // (-(-units // WARPGROUP_UNITS) * WARPGROUP_UNITS) // 8 * 8
