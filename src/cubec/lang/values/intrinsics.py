"""The IR's ops as functions. docs/ops.md gives the meaning of each; Python's operators cover the rest."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS as ALL_OPS
from cubec.ir.core import Op
from cubec.ir.math.approximations import approximate, can_approximate
from cubec.ir.ops.generic import FLOATS, Generic
from cubec.lang.limits import bounded
from cubec.lang.session import Misuse, session
from cubec.lang.values.annotations import Vec, compound_type, value_type
from cubec.lang.values.complex_numbers import Complex
from cubec.lang.values.exports import checked, exported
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
from cubec.lang.values.memory import Memory, atomic
from cubec.lang.values.quotients import rounded
from cubec.lang.values.vectors import Vec3
from cubec.target.device import DeviceProperties

Function = Callable[..., Any]
Item = TypeVar("Item")


def typed(value: object) -> Expr:
    """A Python number gets the type that it has on its own."""
    return convert(value, common_type(value))


def _signature(op: type[Op], names: str | None) -> inspect.Signature:
    kind = inspect.Parameter
    if issubclass(op, ops.IntrinsicOp):
        listed = [part.name for part in op.parts]
    elif issubclass(op, ops.AtomicAccess):
        listed = ["item", *[[], ["value"], ["expected", "new"]][op.inputs]]
    elif names is None:
        count = len(op.takes) if issubclass(op, Generic) else 0
        listed = ["x"] if count == 1 else list("abcdefgh"[:count])
    else:
        listed = names.split()
    parameters = [
        kind(name, kind.POSITIONAL_OR_KEYWORD, default=None if name.endswith("_step") else kind.empty)
        for name in listed
    ]
    approx = [kind("approx", kind.KEYWORD_ONLY, default=False)] * can_approximate(op)
    return inspect.Signature(parameters + approx)


def _function(opcode: str, write: Function, names: str | None) -> Function:
    op = ALL_OPS[opcode]

    def function(*operands: object, approx: bool = False) -> Any:
        if approx and t.element_of(ty := common_type(*operands)) is not t.F64:
            if opcode == "div" and not t.element_of(ty).is_float:
                raise Misuse("a division of integers has no approximation", "convert them, as in f32(a)")
            from cubec.lang.values.terms import on_terms

            ty = floating(ty)
            return on_terms(partial(approximate, op), *(convert(each, ty) for each in operands))
        return write(opcode, *operands)

    function.__name__ = function.__qualname__ = opcode
    function.__doc__ = (inspect.getdoc(op) or "").partition("\n\n")[0].replace("%", "")
    if issubclass(op, ops.AtomicAccess):  # It takes a vector or a complex number as one item.
        return _taking_subscripts(checked(function, _signature(op, names)), op.inputs)
    return exported(function, _signature(op, names))


def _taking_subscripts(function: Function, inputs: int) -> Function:
    """Lets `atomic_add(x, i, v)` stand for `atomic_add(x[i], v)`."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        end = len(args) - inputs
        if end > 1 and isinstance(args[0], Memory):
            args = args[0].at[args[1] if end == 2 else args[1:end]], *args[end:]
        return function(*args, **keywords)

    return call


def _family(opcodes: str, write: Function, parameters: str | None = None) -> dict[str, Function]:
    return {opcode: _function(opcode, write, parameters) for opcode in opcodes.split()}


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


def _on_floats(opcode: str, *operands: object) -> Any:
    return apply(opcode, *operands, adjust=floating)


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
        "sqrt rsqrt recip exp exp2 expm1 log log2 log1p hypot erf sin cos tan asin acos atan "
        "sinh cosh tanh asinh acosh atanh is_nan is_inf magnitude normalize",
        _on_floats,
    ),
    **_family("atan2", _on_floats, "y x"),
    **_family("copysign", _on_floats, "x sign"),
    **_family("powi", _powi, "x n"),
    **_family(" ".join(name for name, op in ALL_OPS.items() if getattr(op, "formula", None)), _by_formula),
    **_family("clamp", _by_formula, "x low high"),
    **_family("assume_uniform plane_uniform", lambda opcode, x: emit(opcode, typed(x))),
    **_family("plane_all plane_any plane_ballot", lambda opcode, x: emit(opcode, truth(x)), "condition"),
    **_family(
        _opcodes(ops.PlaneExchange), lambda name, x, lane: emit(name, typed(x), lane_number(lane)), "x i"
    ),
    **_family(_opcodes(ops.AtomicAccess), atomic),
    **_family(" ".join(PLAIN_INTRINSICS), intrinsic_op),
}


@exported
def rint(x: Any) -> Any:
    """The op `round`: the nearest integer, as a float. Python's own `round` gives an integer."""
    return _to_whole("round", x)


def bitcast(value: Any, type: Any) -> Any:
    """The same bits as another type of the same size."""
    target = compound_type(type, session().bound)
    if isinstance(value, Vec3) and target and target.lanes == 3:
        return target(*(bitcast(lane, target.element) for lane in value))
    if isinstance(value, Complex):
        value = emit("vec", *value.parts)
    if target and target.lanes == 1:
        return target(*bitcast(value, Vec[target.element, 2]))
    source, ty = typed(value), value_type(type)
    return emit(
        "bitcast", source, type=t.like(source.ty, t.element_of(ty)) if isinstance(source.ty, t.Tile) else ty
    )


def inline_ptx(text: str, *operands: Any, type: Any = None) -> Any:
    """PTX of one's own, in which `$0` is the result if `type` is given. Other targets refuse it."""
    return emit("inline_ptx", text, *map(typed, operands), type=None if type is None else value_type(type))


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
