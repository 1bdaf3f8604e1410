"""The typing rule that most ops share: one type variable, T, and operands whose types follow from it."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple

from cubec import types as t
from cubec.ir.core import Argument, Op, Operand, Signature, TypingError, TypingSite, Untyped, expect_operands
from cubec.target.device import TypeUsage

APPROXIMATE = "approx"


class TypeClass(NamedTuple):
    """The types that T may be."""

    description: str
    holds: Callable[[t.Type], bool]


def _lanes_of_kind(description: str, *kinds: t.Kind) -> TypeClass:
    def holds(ty: t.Type) -> bool:
        lane = t.lane_of(ty)
        return isinstance(lane, t.Element) and lane.kind in kinds

    return TypeClass(description, holds)


INTEGERS = _lanes_of_kind("integers", t.Kind.SIGNED, t.Kind.UNSIGNED)
FLOATS = _lanes_of_kind("floats", t.Kind.FLOAT)
NUMBERS = _lanes_of_kind("integers or floats", t.Kind.SIGNED, t.Kind.UNSIGNED, t.Kind.FLOAT)
BITS = _lanes_of_kind("integers or bools", t.Kind.SIGNED, t.Kind.UNSIGNED, t.Kind.BOOL)
BOOLS = _lanes_of_kind("bools", t.Kind.BOOL)
ELEMENTS = _lanes_of_kind("numbers or bools", *t.Kind)
VALUES = TypeClass("any value", t.is_value)
VECTORS = TypeClass("vectors", lambda ty: isinstance(ty, t.Vector))
ONE_BOOL = TypeClass("one bool", lambda ty: ty is t.BOOL)


class Slot(Enum):
    """The type of an operand or a result, given T."""

    T = "T"
    LANE = "a lane of T"
    BOOLS = "bool, in T's lanes"
    U32S = "u32, in T's lanes"
    I32S = "i32, in T's lanes"
    INDEX = "index"
    U64 = "u64"

    def given(self, ty: t.Type) -> t.Type:
        match self:
            case Slot.T:
                return ty
            case Slot.LANE:
                return t.lane_of(ty)
            case Slot.BOOLS:
                return t.like(ty, t.BOOL)
            case Slot.U32S:
                return t.like(ty, t.U32)
            case Slot.I32S:
                return t.like(ty, t.I32)
            case Slot.INDEX:
                return t.INDEX
            case Slot.U64:
                return t.U64


class Generic(Op, family=True):
    takes: ClassVar[tuple[Slot, ...]] = (Slot.T,)
    gives: ClassVar[Slot] = Slot.T
    accepts: ClassVar[TypeClass] = NUMBERS
    usage: ClassVar[TypeUsage | None] = TypeUsage.Arithmetic

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, len(cls.takes))
        ty = cls._find_t(site)
        if not cls.accepts.holds(ty):
            remedy = "load a value from it first" if isinstance(ty, t.Container) else "cast the operands"
            raise TypingError(f"{cls.opcode} works on {cls.accepts.description}, not on {ty}", remedy)
        return [slot.given(ty) for slot in cls.takes], (cls.gives.given(ty),)

    @classmethod
    def _find_t(cls, site: TypingSite) -> t.Type:
        for slot, ty in zip(cls.takes, site.types, strict=True):
            if slot is Slot.T and ty is not None:
                return ty
        if cls.gives is Slot.T and site.declared is not None:
            return site.declared
        if cls.gives is Slot.T:
            raise Untyped(
                f"nothing gives this {cls.opcode} a type", f"write one, as in %x: f32 = {cls.opcode} …"
            )
        raise Untyped(
            f"nothing gives the operands of this {cls.opcode} a type",
            "name one with its type first, as in %c: f32 = const 1.5",
        )

    @property
    def subject(self) -> t.Type:
        """T."""
        return self.result.ty if self.gives is Slot.T else self.args[0].ty

    def needs(self) -> Iterable[tuple[t.Type, TypeUsage]]:
        return () if self.usage is None else ((self.subject, self.usage),)


class Lanewise(Generic, family=True):
    """Each lane of the result, or each element of a tile, comes from the same one of the operands."""

    takes_tiles = True
    has_approximation: ClassVar[bool] = False
    """Whether it may end in `approx`, which lets hardware estimate an f32 result. `fast_math` writes that."""
    formula: ClassVar[Callable[..., Any] | None] = None
    """A static method that computes it from other ops, on Terms. It serves wherever nothing better is known.

    Floats narrower than f32 are widened to that first, and the result is rounded once.
    """

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        if cls.has_approximation and flag == APPROXIMATE:
            return super().from_arguments(arguments, None)[0], APPROXIMATE
        return super().from_arguments(arguments, flag)

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return self.args, self.detail


class Binary(Lanewise, family=True):
    takes: ClassVar[tuple[Slot, ...]] = (Slot.T, Slot.T)


class Ternary(Lanewise, family=True):
    takes = (Slot.T, Slot.T, Slot.T)
