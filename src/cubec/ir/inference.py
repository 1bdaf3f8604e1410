"""Applies an op's typing rule to its operands: types the literals, and checks the rest."""

from collections.abc import Sequence
from typing import Any

from cubec import types as t
from cubec.ir.core import Comptime, Literal, Op, Operand, Signature, TypingError, TypingSite, Untyped, Value
from cubec.ir.literals import typed_literal
from cubec.ir.ops import Access, Alloc, For

_ORDINALS = ("first", "second", "third", "fourth")


def resolve(
    op: type[Op], operands: Sequence[Operand], declared: t.Type | None, detail: Any, index_bits: int | None
) -> tuple[list[Value], Sequence[t.Type]]:
    """The operands as values, and the result types. Raises TypingError."""
    wanted, results = signature_of(op, operands, declared, detail, index_bits)
    if not op.takes_tiles and t.Tile in map(type, (*wanted, *results)):
        raise TypingError(f"{op.opcode} does not work on tiles", "reduce the tile to a scalar, or store it")
    values: list[Value] = []
    for position, (operand, ty) in enumerate(zip(operands, wanted, strict=True)):
        is_step = op is For and position == 2
        if not isinstance(operand, Value):
            operand = typed_literal(operand, ty, index_bits or 64, signed_too=is_step)
        elif operand.ty is not ty and operand.ty != ty:
            raise _mismatch(op, position, operand, ty)
        elif isinstance(operand, Literal) and t.lane_of(ty) is t.INDEX:
            # It may come from a func, where the width of index was still open.
            typed_literal(operand.value, ty, index_bits or 64, signed_too=is_step)
        values.append(operand)
    if op is Alloc and isinstance(declared, t.Array) and not all(isinstance(v, Literal) for v in values):
        raise TypingError("a constant holds literals only", "use a local array for computed values")
    if declared is not None and results and results[0] != declared:
        raise TypingError(
            f"this {op.opcode} gives {results[0]}, not {declared}",
            "there are no implicit conversions: leave the type out, or cast the result",
        )
    return values, results


def signature_of(
    op: type[Op], operands: Sequence[Operand], declared: t.Type | None, detail: Any, index_bits: int | None
) -> Signature:
    types = [operand.ty if isinstance(operand, Value) else None for operand in operands]
    try:
        return op.signature(TypingSite(types, declared, detail, index_bits))
    except Untyped:
        own = [ty or _own_type(operand) for ty, operand in zip(types, operands, strict=True)]
        if op is For:
            return op.signature(TypingSite(types, next(filter(None, own), t.INDEX), detail, index_bits))
        return op.signature(TypingSite(own, declared, detail, index_bits))


def _own_type(operand: Operand) -> t.Type | None:
    """The type that a literal falls back on when its place asks for none."""
    if isinstance(operand, Comptime):
        return operand.literal.ty
    return t.BOOL if isinstance(operand, bool) else None


def _mismatch(op: type[Op], position: int, operand: Value, wanted: t.Type) -> TypingError:
    ordinal = f"the {_ORDINALS[position]} operand" if position < len(_ORDINALS) else f"operand {position + 1}"
    who = f"%{operand.name}" if operand.name else ordinal
    if isinstance(operand.ty, t.Var) and operand.ty.item == wanted:
        remedy = f"read the var first: %v = load {who}"
    elif isinstance(wanted, t.Vector) and wanted.element == operand.ty:
        remedy = f"fill a vector first: %v: {wanted} = splat {who}"
    elif isinstance(wanted, t.Tile) and wanted.element == t.lane_of(operand.ty):
        remedy = f"give it that shape first: %v: {wanted} = tile_broadcast {who}"
    elif t.is_value(wanted) and t.is_value(operand.ty):
        subscript = "subscripts are index, and " * (issubclass(op, Access) and wanted is t.INDEX)
        remedy = f"{subscript}there are no implicit conversions: write %v: {wanted} = cast {who}"
    else:
        remedy = f"pass a {wanted}"
    return TypingError(f"{op.opcode} needs {wanted} here, but {who} is {operand.ty}", remedy)
