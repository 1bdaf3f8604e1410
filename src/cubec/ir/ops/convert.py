"""Conversions. The language never converts a value implicitly."""

from collections.abc import Iterable

from cubec import types as t
from cubec.ir.core import Op, Signature, TypingError, TypingSite, Untyped, Value, defining_op, expect_operands
from cubec.target.device import TypeUsage


class Conversion(Op, family=True):
    takes_tiles = True

    @classmethod
    def _ends(cls, site: TypingSite) -> tuple[t.Type, t.Type]:
        expect_operands(cls, site, 1)
        source, target = site.types[0], site.declared
        if target is None:
            raise TypingError(f"{cls.opcode} needs the type to give", f"write %y: f32 = {cls.opcode} …")
        if source is None:
            raise Untyped(
                f"nothing gives the operand of this {cls.opcode} a type",
                "name it with its type first, as in %c: f32 = const 1.5",
            )
        for ty in (source, target):
            if not t.is_value(ty):
                raise TypingError(
                    f"{cls.opcode} works on values, not on {ty}", "view sees memory as another type"
                )
        if getattr(source, "shape", None) != getattr(target, "shape", None):
            raise TypingError(f"{cls.opcode} keeps a tile's shape", "use tile_broadcast or tile_reshape")
        return source, target


class Cast(Conversion):
    """Converts each lane by value. A packed value counts as its elements.

    An integer wraps. A float converted to an integer is truncated and saturates, and NaN gives 0. Narrowing
    to a float rounds once. A cast to `bool` tests for not zero, and a cast from `bool` gives 0 or 1.
    """

    usage = TypeUsage.Conversion

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        source, target = cls._ends(site)
        if element_count(source) != element_count(target):
            raise TypingError(
                f"cast keeps the number of elements, but {source} has {element_count(source)} "
                f"and {target} has {element_count(target)}",
                "splat fills a vector, extract takes one lane, and bitcast regroups the bits",
            )
        return (source,), (target,)

    def needs(self) -> Iterable[tuple[t.Type, TypeUsage]]:
        return (self.args[0].ty, TypeUsage.Conversion), (self.result.ty, TypeUsage.Conversion)


class Bitcast(Conversion):
    """Reinterprets the bits as another type of the same size. Lane 0 holds the lowest bits."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        source, target = cls._ends(site)
        if t.BOOL in (t.lane_of(source), t.lane_of(target)):
            raise TypingError("a bool has no bits to keep", "use cast")
        widths = (site.index_bits,) if site.index_bits else (32, 64)
        if all(t.size_of(source, bits) != t.size_of(target, bits) for bits in widths):
            raise TypingError(
                f"bitcast needs types of one size, but {source} has {t.size_of(source, widths[0])} bytes "
                f"and {target} has {t.size_of(target, widths[0])}",
                "use cast to convert by value",
            )
        return (source,), (target,)


class ToIndex(Op):
    """Converts an integer to a subscript without wrapping.

    A negative or too large integer gives the largest `index`, which is out of bounds in every container. A
    fault reports the original integer.
    """

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        source = site.types[0] or t.I64
        if not t.is_integer(source):
            raise TypingError(f"to_index needs one integer, not {source}", "cast it first")
        return (source,), (t.INDEX,)


def as_written(subscript: Value) -> Value:
    """The integer that `to_index` made a subscript of, or else the subscript."""
    op = defining_op(subscript)
    return op.args[0] if isinstance(op, ToIndex) else subscript


def element_count(ty: t.Type) -> int:
    lane = t.lane_of(ty)
    return t.lanes_of(ty) * (lane.count if isinstance(lane, t.Packed) else 1)
