"""Values, blocks and the base of every op.

These are plain classes, since importing xDSL and making its ops costs more than the rest of a small compile.
`ir/dialect` converts to xDSL and back.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from string import ascii_lowercase
from typing import Any, ClassVar, NamedTuple, Self, cast

from cubec.diagnostics import Location
from cubec.target.device import TypeUsage
from cubec.types import Type
from cubec.types.numbers import PlainNumber
from cubec.types.numbers import TypingError as TypingError


class Value:
    """The result of an op, a parameter, a loop counter or a typed literal."""

    ty: Type
    name: str | None = None
    uses: dict[tuple[Op, int], None]
    """Each user and the place among its operands, as an ordered set."""

    __iter__ = None

    def __getitem__(self, subscripts: Operand | tuple[Operand, ...]) -> Subscripted:
        several = type(subscripts) is tuple  # Some literals are named tuples.
        return Subscripted(self, cast("tuple[Operand, ...]", subscripts if several else (subscripts,)))

    def __repr__(self) -> str:
        return f"<%{self.name or ''}: {self.ty}>"

    def users(self) -> list[Op]:
        return [user for user, _ in reversed(self.uses)]

    def replace_with(self, other: Value) -> None:
        """Points every use at `other`, which inherits the name if it has none."""
        if other.name is None and isinstance(other, Result):
            other.name = self.name
        for user, index in list(reversed(self.uses)):
            user._args = (*user.args[:index], other, *user.args[index + 1 :])
            del self.uses[user, index]
            if not isinstance(other, Literal):
                other.uses[user, index] = None


class Result(Value):
    op: Op

    def __init__(self, ty: Type, op: Op, index: int) -> None:
        self.ty = ty
        self.uses = {}
        self.op = op
        self.index = index


class Parameter(Value):
    """A parameter of a kernel or func, or the counter of a `for`."""

    block: Block

    def __init__(self, ty: Type, block: Block, index: int, name: str | None, place: Location | None) -> None:
        self.ty = ty
        self.uses = {}
        self.block = block
        self.index = index
        self.name = name
        self.place = place


class Literal(Value):
    """A constant operand. `value` is the integer itself, or a float's bits; it fills every lane.

    `symbol` names the `comptime` constant that it came from. It keeps no uses, so that modules and threads
    can share it.
    """

    uses = {}  # noqa: RUF012

    def __init__(self, ty: Type, value: int, symbol: str | None = None) -> None:
        self.ty = ty
        self.value = value
        self.symbol = symbol

    def __repr__(self) -> str:
        return f"<literal {self.value}: {self.ty}>"


class Comptime(NamedTuple):
    """A use of a `comptime` constant. Like any literal, it takes the type that its place asks for."""

    name: str
    literal: Literal


Number = PlainNumber | Comptime
Operand = Value | Number


class Subscripted(NamedTuple):
    """`%container[%i, %j]`"""

    container: Value
    subscripts: tuple[Operand, ...]


Argument = Operand | Subscripted | str | list[Operand]
"""What may follow an op's name in the text form."""


class Untyped(TypingError):
    """Nothing fixes the type of a literal or of the result."""


class TypingSite(NamedTuple):
    """What a typing rule may look at."""

    types: Sequence[Type | None]
    """Each operand's type; None for a literal that waits for one."""
    declared: Type | None
    detail: Any
    index_bits: int | None
    """None in a func, which takes the width of the kernel that calls it."""


Signature = tuple[Sequence[Type], Sequence[Type]]
"""The types that the operands must have, and those of the results."""


class Effect(Enum):
    NONE = auto()
    """The operands alone decide the result."""
    OBSERVES = auto()
    """It depends on memory or on other units. It may be dropped, but not moved or merged."""
    ACTS = auto()
    """It must happen."""


OPS: dict[str, type[Op]] = {}


class Op:
    """The base of every op. A subclass declares one, named after the class; its docstring is the reference.

    A class that only gathers what a family shares is marked `family=True`.
    """

    opcode: ClassVar[str]
    effect: ClassVar[Effect] = Effect.NONE
    is_allocation: ClassVar[bool] = False
    """Whether it gives something new each time."""
    usage: ClassVar[TypeUsage | None] = None
    """What the device must allow for the type that the op works on."""
    feature: ClassVar[str | None] = None
    whole_plane: ClassVar[bool] = False
    """Whether every unit of a plane must run it together."""
    takes_tiles: ClassVar[bool] = False
    """Whether its typing rule allows for tiles."""

    loc: Location | None
    detail: Any
    """Whatever is fixed at compile time: an axis, a message, the callee. It is hashable."""
    outputs: tuple[Result, ...]
    blocks: tuple[Block, ...] = ()
    parent: Block | None = None
    prev_op: Op | None = None
    next_op: Op | None = None
    _args: tuple[Value, ...] = ()

    __hash__: ClassVar[Any]  # Or mypy doubts that an op's class is hashable.

    def __init_subclass__(cls, family: bool = False) -> None:
        if not family:
            cls.opcode = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
            OPS[cls.opcode] = cls

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        """The typing rule. Raises TypingError."""
        expect_operands(cls, site, 0)
        return (), ()

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        """Splits what the text form or a Builder call gives into the operands and the detail."""
        if flag is not None:
            raise TypingError(f"{cls.opcode} takes no '{flag}'", "separate statements by a line end or ';'")
        return [as_operand(cls, argument) for argument in arguments], None

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        """The inverse of `from_arguments`."""
        return self.args, None

    def needs(self) -> Iterable[tuple[Type, TypeUsage]]:
        """The type usages that a device must have to run this op."""
        return () if self.usage is None else ((self.args[0].ty, self.usage),)

    @classmethod
    def make(
        cls,
        args: Sequence[Value] = (),
        result_types: Sequence[Type] = (),
        detail: Any = None,
        loc: Location | None = None,
        blocks: Sequence[Block] = (),
    ) -> Self:
        """A new op, unchecked and in no block."""
        op = cls.__new__(cls)
        op.loc = loc
        op.detail = detail
        op.args = tuple(args)
        op.outputs = tuple([Result(ty, op, index) for index, ty in enumerate(result_types)])
        for block in blocks:
            op.add_block(block)
        return op

    def add_block(self, block: Block) -> None:
        self.blocks += (block,)
        block.holder = self

    def set_detail(self, detail: Hashable) -> None:
        self.detail = detail

    @property
    def args(self) -> tuple[Value, ...]:
        return self._args

    @args.setter
    def args(self, args: tuple[Value, ...]) -> None:
        for index, old in enumerate(self._args):
            old.uses.pop((self, index), None)
        self._args = args
        for index, arg in enumerate(args):
            if not isinstance(arg, Literal):
                arg.uses[self, index] = None

    @property
    def result(self) -> Result:
        return self.outputs[0]

    @property
    def block(self) -> Block:
        return self.parent  # type: ignore[return-value]

    @property
    def is_used(self) -> bool:
        return any(output.uses for output in self.outputs)

    def ancestors(self) -> Iterator[Op]:
        """The ops around this one, from the inside out."""
        op = self
        while op.parent is not None and (holder := op.block.holder) is not None:
            yield holder
            op = holder

    def all_ops(self) -> list[Op]:
        """This op and every op inside it, in the order of the text."""
        return [self, *(op for block in self.blocks for op in block.all_ops())]

    def following(self) -> list[Op]:
        """The ops after this one in its block."""
        return _chain(self.next_op)

    def remove(self) -> None:
        """Deletes the op and all that it holds. Nothing that stays may use its results."""
        self.block.detach_op(self)
        self.args = ()
        for block in self.blocks:
            for op in block.all_ops():
                op.args = ()

    def replace_with(self, *values: Value) -> None:
        for output, value in zip(self.outputs, values, strict=True):
            output.replace_with(value)
        self.remove()

    def __repr__(self) -> str:
        return f"<{self.opcode} at {self.loc}>"


class Block:
    """Statements between braces, as a linked list. It yields nothing: values leave it through vars."""

    holder: Op | None = None
    first: Op | None = None
    last: Op | None = None

    def __init__(self) -> None:
        self.params: list[Parameter] = []

    def add_param(self, ty: Type, name: str | None = None, place: Location | None = None) -> Parameter:
        self.params.append(Parameter(ty, self, len(self.params), name, place))
        return self.params[-1]

    @property
    def is_empty(self) -> bool:
        return self.first is None

    def statements(self) -> list[Op]:
        """A snapshot of the block's own ops, so the block may change while it is read."""
        return _chain(self.first)

    def all_ops(self) -> list[Op]:
        """A snapshot of every op in the block and below it, in the order of the text."""
        ops: list[Op] = []
        pending: list[Any] = [self.first]
        """Where to go on in each block that is begun, or that waits for its turn."""
        while pending:
            op = pending.pop()
            while op is not None:
                ops.append(op)
                if op.blocks:
                    pending += [op.next_op, *[block.first for block in reversed(op.blocks)]]
                    break
                op = op.next_op
        return ops

    def adopt(self, ops: Iterable[Op], before: Op | None = None) -> None:
        """Moves ops from wherever they are to this block's end, or to just before one of its ops."""
        assert before is None or before.parent is self
        for op in ops:
            if op.parent is not None:
                op.block.detach_op(op)
            op.parent = self
            self._link(self.last if before is None else before.prev_op, op)
            self._link(op, before)

    def detach_op(self, op: Op) -> None:
        assert op.parent is self
        self._link(op.prev_op, op.next_op)
        op.parent = op.prev_op = op.next_op = None

    def _link(self, earlier: Op | None, later: Op | None) -> None:
        if earlier is None:
            self.first = later
        else:
            earlier.next_op = later
        if later is None:
            self.last = earlier
        else:
            later.prev_op = earlier


def _chain(op: Op | None) -> list[Op]:
    ops = []
    while op is not None:
        ops.append(op)
        op = op.next_op
    return ops


def defining_op(value: Value) -> Op | None:
    return value.op if isinstance(value, Result) else None


def as_operand(op: type[Op], argument: Argument) -> Operand:
    if isinstance(argument, Operand):
        return argument
    found = {Subscripted: "a subscript", str: "a string", list: "a list"}.get(type(argument))
    raise TypingError(
        f"{op.opcode} takes values and literals here, not {found or type(argument).__name__}",
        "load the item first, and pass the result"
        if isinstance(argument, Subscripted)
        else "pass a named value or a Python number",
    )


def expect_operands(op: type[Op], site: TypingSite, count: int) -> None:
    if len(site.types) != count:
        plural = "" if count == 1 else "s"
        raise TypingError(
            f"{op.opcode} takes {count or 'no'} operand{plural}, not {len(site.types)}",
            f"write {op.opcode} {', '.join(f'%{name}' for name in ascii_lowercase[:count]) or 'alone'}",
        )
