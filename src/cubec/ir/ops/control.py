"""Control. Control flow is structured. Blocks yield no values, and units reconverge after each construct."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cubec import types as t
from cubec.ir.core import (
    Block,
    Effect,
    Literal,
    Op,
    Parameter,
    Signature,
    TypingError,
    TypingSite,
    Untyped,
    expect_operands,
)
from cubec.ir.literals import as_signed

if TYPE_CHECKING:
    from cubec.ir.functions import Function


class Control(Op, family=True):
    effect = Effect.ACTS


class If(Control):
    """A branch. Write `if %c { } else if %d { } else { }`."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        if site.types[0] not in (None, t.BOOL):
            raise TypingError(f"a condition is one bool, not {site.types[0]}", "compare it: %c = ne %x, 0")
        return (t.BOOL,), ()

    @property
    def then(self) -> Block:
        return self.blocks[0]

    @property
    def otherwise(self) -> Block:
        return self.blocks[1]


class Switch(Control):
    """Runs one block. Write `switch %x { case 0, 1 { } default { } }`. `break` leaves the enclosing loop."""

    detail: tuple[int, ...]
    """How many of the literals after the selector belong to each case. The last block is the default."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        ty = site.types[0]
        if ty is None:
            raise Untyped("nothing gives this switch a type", "switch on a named value")
        return (_one_integer(cls, ty),) * len(site.types), ()

    def cases(self) -> Iterator[tuple[tuple[Literal, ...], Block]]:
        labels = iter(arg for arg in self.args[1:] if isinstance(arg, Literal))
        for count, block in zip(self.detail, self.blocks, strict=False):
            yield tuple(next(labels) for _ in range(count)), block

    @property
    def default(self) -> Block:
        return self.blocks[-1]


class Repetition(Control, family=True):
    @property
    def body(self) -> Block:
        return self.blocks[0]


class Loop(Repetition):
    """`loop { }` repeats until a `break` or `return`."""


class For(Repetition):
    """A counted loop. `for %i in range(start, stop, step) { }` has Python's meaning, on any integer type.

    The step is read as signed, the counter never wraps, and a zero step runs no iteration. `unroll for` needs
    bounds that are known at compile time.
    """

    detail: bool
    """Whether it must be unrolled."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 3)
        ty = site.declared or next((ty for ty in site.types if ty is not None), None)
        if ty is None:
            raise Untyped("a range of literals alone is of index")
        return (_one_integer(cls, ty),) * 3, ()

    @property
    def counter(self) -> Parameter:
        return self.body.params[0]

    def literal_step(self, index_bits: int) -> int | None:
        step = self.args[2]
        if not isinstance(step, Literal):
            return None
        return as_signed(step.value, t.bits_of(t.element_of(step.ty), index_bits))


class Jump(Control, family=True):
    def target(self) -> Op:
        """The loop or the function that this jump leaves or repeats."""
        return next(op for op in self.ancestors() if isinstance(op, Repetition))


class Break(Jump):
    """Leaves the innermost loop."""


class Continue(Jump):
    """Starts the next iteration of the innermost loop."""


class Return(Jump):
    """Leaves the kernel, or returns a func's results."""

    detail: tuple[t.Type, ...]
    """The types that the function gives."""

    takes_tiles = True

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        if len(site.types) != len(site.detail):
            raise TypingError(
                f"return gives {len(site.types)} values where {len(site.detail)} are declared",
                "a func declares its results after ->; a kernel has none, and stores to a mut parameter",
            )
        return site.detail, ()

    def target(self) -> Op:
        return list(self.ancestors())[-1]


class Call(Control):
    """`%q, %r = call @f(%x)` calls a func. A func may take containers and vars. It cannot recurse.

    If tiles of one shape are passed for scalar parameters, the func is mapped over their elements, and its
    results are tiles. Such a func may not write memory or use tiles itself.
    """

    detail: Function
    takes_tiles = True

    @property
    def is_mapped(self) -> bool:
        return any(
            _is_spread(arg.ty, param.ty) for arg, param in zip(self.args, self.detail.params, strict=True)
        )

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        callee: Function = site.detail
        if callee.is_kernel:
            raise TypingError(f"@{callee.symbol} is a kernel", "only a func can be called")
        if len(site.types) != len(callee.params):
            listed = ", ".join(str(param.ty) for param in callee.params)
            raise TypingError(
                f"@{callee.symbol} takes {len(callee.params)} arguments, not {len(site.types)}",
                f"it is declared @{callee.symbol}({listed})",
            )
        pairs = list(zip(site.types, callee.params, strict=True))
        if tile := next((given for given, param in pairs if _is_spread(given, param.ty)), None):
            if not all(isinstance(ty, t.Element) for ty in callee.gives):
                raise TypingError(f"{callee} cannot be mapped over {tile}", "make its results scalars")
            spread = [t.like(tile, x.ty) if _is_spread(given, x.ty) else x.ty for given, x in pairs]  # type: ignore[arg-type]
            return spread, [t.like(tile, t.element_of(ty)) for ty in callee.gives]
        wanted = [given if given and _serves(given, param.ty) else param.ty for given, param in pairs]
        return wanted, callee.gives


def _is_spread(given: t.Type | None, wanted: t.Type) -> bool:
    return isinstance(given, t.Tile) and isinstance(wanted, t.Element)


def _serves(given: t.Type, wanted: t.Type) -> bool:
    """Whether a container may be passed for a parameter that asks less of it."""
    if isinstance(given, t.TensorMap):
        return wanted == t.TensorMap(given.item, given.tile, given.swizzled)
    return (
        isinstance(given, t.Buffer | t.Tensor | t.Slice)
        and type(wanted) is type(given)
        and isinstance(wanted, t.Container)
        and (wanted.item, wanted.space, wanted.rank) == (given.item, given.space, given.rank)
        and all(
            getattr(given, promise, False) >= getattr(wanted, promise, False)
            for promise in ("mutable", "aligned", "contiguous")
        )
    )


def _one_integer(op: type[Op], ty: t.Type) -> t.Type:
    if not t.is_integer(ty):
        raise TypingError(f"{op.opcode} works on one integer, not on {ty}", "cast it to an integer type")
    return ty


def falls_through(block: Block) -> bool:
    """Whether control may reach the end of the block, as far as its structure shows."""
    for op in block.statements():
        if isinstance(op, Jump):
            return False
        if isinstance(op, If | Switch) and not any(map(falls_through, op.blocks)):
            return False
        if isinstance(op, Loop) and not any(isinstance(jump, Break) for jump in escaping_jumps(op.body)):
            return False
    return True


def escaping_jumps(block: Block) -> list[Jump]:
    """The jumps in and below a block that leave it."""
    jumps: list[Jump] = []

    def gather(block: Block, leaving: type[Jump]) -> None:
        for op in block.statements():
            if isinstance(op, leaving):
                jumps.append(op)
            for inner in op.blocks:
                gather(inner, Return if isinstance(op, Repetition) else leaving)

    gather(block, Jump)
    return jumps
