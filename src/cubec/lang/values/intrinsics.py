"""The IR's ops as functions. docs/ops.md gives the meaning of each; Python's operators cover the rest."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS as ALL_OPS
from cubec.ir.ops.generic import FLOATS
from cubec.lang.limits import bounded
from cubec.lang.session import Misuse, session, without_our_frames
from cubec.lang.values.annotations import value_type
from cubec.lang.values.compounds import overridable
from cubec.lang.values.expr import (
    Expr,
    apply,
    choose,
    common_type,
    convert,
    counted,
    emit,
    floating,
    lane_number,
    truth,
)
from cubec.lang.values.matrices import PLAIN_INTRINSICS, intrinsic_op
from cubec.lang.values.memory import atomic
from cubec.lang.values.quotients import rounded
from cubec.target.device import DeviceProperties

Function = Callable[..., Any]
Item = TypeVar("Item")


def _typed(value: object) -> Expr:
    return convert(value, common_type(value))


def _check_count(write: Function, opcode: str, operands: tuple[object, ...]) -> None:
    try:
        inspect.signature(write).bind(opcode, *operands)
    except TypeError as error:
        raise Misuse(f"{opcode}: {error}", "docs/ops.md gives each op's operands") from None


def _family(names: str, write: Function) -> dict[str, Function]:
    def named(opcode: str) -> Function:
        def function(*operands: object) -> Any:
            try:
                return write(opcode, *operands)
            except TypeError:
                _check_count(write, opcode, operands)
                raise

        function.__name__ = function.__qualname__ = opcode
        function.__doc__ = f"The op `{opcode}`."
        return without_our_frames(overridable(opcode, function))

    return {opcode: named(opcode) for opcode in names.split()}


def _opcodes(base: type) -> str:
    return " ".join(opcode for opcode, op in ALL_OPS.items() if issubclass(op, base))


def _powi(opcode: str, x: object, n: object) -> Any:
    ty = floating(common_type(x, n))
    return emit(opcode, convert(x, ty), convert(n, t.like(ty, t.I32)))


def _to_whole(opcode: str, x: object) -> Any:
    if isinstance(x, Expr) and x.ratio:
        whole = rounded(x, opcode)
        result = convert(whole, x.ty)
        result.ratio = whole, 1
        return result
    return apply(opcode, x, adjust=floating)


def _by_formula(opcode: str, *operands: object) -> Any:
    op = ALL_OPS[opcode]
    return apply(opcode, *operands, adjust=floating if getattr(op, "accepts", None) is FLOATS else counted)


OPS = {
    **_family(_opcodes(ops.Topology), emit),
    **_family("plane_elect sync_cube sync_plane sync_cluster fence", emit),
    **_family(
        "div rem fma reduce_add dot plane_sum plane_prod "
        "plane_inclusive_sum plane_exclusive_sum plane_inclusive_prod plane_exclusive_prod",
        apply,
    ),
    **_family(
        "mul_hi add_sat sub_sat reverse_bits count_ones leading_zeros trailing_zeros find_first_set "
        "reduce_min reduce_max plane_min plane_max",
        lambda opcode, *operands: apply(opcode, *operands, adjust=counted),
    ),
    **_family("minimum maximum", lambda opcode, a, b: choose(opcode, a, b)),
    **_family("floor ceil trunc", _to_whole),
    **_family(
        "sqrt rsqrt recip exp exp2 expm1 log log2 log1p hypot erf sin cos tan asin acos atan atan2 "
        "sinh cosh tanh asinh acosh atanh copysign is_nan is_inf magnitude normalize",
        lambda opcode, *operands: apply(opcode, *operands, adjust=floating),
    ),
    **_family("powi", _powi),
    **_family(" ".join(name for name, op in ALL_OPS.items() if getattr(op, "formula", None)), _by_formula),
    **_family("assume_uniform plane_uniform", lambda opcode, x: emit(opcode, _typed(x))),
    **_family("plane_all plane_any plane_ballot", lambda opcode, x: emit(opcode, truth(x))),
    **_family(_opcodes(ops.PlaneExchange), lambda name, x, lane: emit(name, _typed(x), lane_number(lane))),
    **_family(_opcodes(ops.AtomicAccess), atomic),
    **_family(" ".join(PLAIN_INTRINSICS), intrinsic_op),
}


def rint(x: Any) -> Any:
    """The op `round`: the nearest integer, as a float. Python's own `round` gives an integer."""
    return _to_whole("round", x)


def bitcast(value: Any, type: Any) -> Any:
    """The same bits as another type of the same size."""
    return emit("bitcast", _typed(value), type=value_type(type))


def inline_ptx(text: str, *operands: Any, type: Any = None) -> Any:
    """PTX of one's own, in which `$0` is the result if `type` is given. Other targets refuse it."""
    return emit("inline_ptx", text, *map(_typed, operands), type=None if type is None else value_type(type))


def device() -> DeviceProperties:
    """What the kernel is being compiled for."""
    return session().properties.copy()


@dataclass(frozen=True)
class Unrolled:
    items: Iterable[Any]

    def __iter__(self) -> Any:
        return bounded(self.items)


def unroll(items: Iterable[Item]) -> Iterable[Item]:
    """`for i in unroll(range(4)):` repeats its body at compile time, with `i` a Python int."""
    return Unrolled(items)
