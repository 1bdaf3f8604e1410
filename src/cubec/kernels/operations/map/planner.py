"""`map`, and the activations, which are maps."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cubec.clients import Client
from cubec.diagnostics import LaunchError
from cubec.kernels.blocks.copies import crossing_axis, packed
from cubec.kernels.blocks.elementwise import in_order_of, plan_elementwise, vector_of
from cubec.kernels.framework.nesting import kernel_of, type_of
from cubec.kernels.framework.planning import FLOATS, INTEGERS, Plan, Scalar
from cubec.kernels.framework.user_functions import one_number_from
from cubec.kernels.framework.views import ArrayView, broadcast_shape
from cubec.kernels.operations.operation import Operation
from cubec.lang import f32
from cubec.lang.blocks.activations import ACTIVATIONS
from cubec.lang.kernels import func
from cubec.lang.parameters.survey import Typed
from cubec.lang.session import session
from cubec.lang.values.expr import Expr, common_type, convert, describe
from cubec.runtime.dtypes import DTYPE_NAMES, dtype_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


_ANY_DTYPE = tuple(dict.fromkeys(DTYPE_NAMES.values()))
_INTEGER_BITS = 7, 8, 15, 16, 31, 32, 63, 64
"""Of each integer type, without its sign."""
_WORTH_TRANSPOSING = 1 << 16
"""Elements."""


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.name not in ("bool", *INTEGERS) and dtype.itemsize < 4


def _widened(value: Any) -> Any:
    return f32(value) if value.type.is_float and value.type.element.size < 4 else value


def _typed(number: Any) -> Expr:
    return convert(number, common_type(number))


class _LaneByLane(NamedTuple):
    """A caller's function takes scalars, so that it may branch on them."""

    function: Callable[..., Any]

    @func
    def __call__(self, *operands: Any) -> Any:
        wide = [_widened(operand) for operand in operands]
        lanes = max([len(operand) for operand in wide])
        calls = [[operand[lane % len(operand)] for operand in wide] for lane in range(lanes)]
        return vector_of([_typed(one_number_from(self.function, *arguments)) for arguments in calls])


class _Activation(NamedTuple):
    name: str
    narrow: bool

    def __call__(self, values: Any) -> Any:
        return ACTIVATIONS[self.name](_widened(values), self.narrow)


def _returned_dtype(plan: Plan, function: _LaneByLane, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    found = []

    def mapped(function: _LaneByLane, *operands: Any) -> None:
        session().widens = False  # As in NumPy, bytes give bytes.
        found.append(function(*operands).ty)

    signature = function, *(Typed(type_of(dtype)) for dtype in dtypes)
    kernel_of.__wrapped__(mapped, 1, 32, (), plan.plane).module(plan.properties, args=signature)
    return np.dtype(np.uint32) if str(found[-1]) == "index" else dtype_of(found[-1])


def _kind(operand: object) -> Hashable:
    """What a plan needs to know of a scalar, or None for an array."""
    if isinstance(operand, bool):
        return "bool"
    if isinstance(operand, np.generic):
        return operand.dtype.name
    if isinstance(operand, float):
        return float
    if isinstance(operand, int):
        return operand < 0, next((bits for bits in _INTEGER_BITS if -(2**bits) <= operand < 2**bits), 65)
    return None


def _scalar_dtype(plan: Plan, kind: Any, arrays: Sequence[ArrayView]) -> np.dtype[Any]:
    """As with a literal, a Python number takes an array's type if it fits."""
    if isinstance(kind, str):
        return plan.dtype(kind, "a scalar's dtype")
    if kind is float:
        return np.dtype("f8" if any(array.dtype == np.float64 for array in arrays) else "f4")
    is_negative, bits = kind
    own = sorted((array.dtype for array in arrays), key=lambda dtype: -dtype.itemsize)
    for dtype in (*own, np.dtype("i4"), np.dtype("i8"), np.dtype("u8")):
        if dtype.kind in ("i" if is_negative else "iu") and bits + (dtype.kind == "i") <= 8 * dtype.itemsize:
            return dtype
    raise plan.error("an integer does not fit 64 bits; pass it as a float")


def _apply(
    plan: Plan,
    function: Any,
    operands: Sequence[ArrayView | Typed],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    fast_math: tuple[str, ...] = (),
) -> None:
    out = plan.result(shape, dtype, accepts=lambda out: True, in_place=True)

    def readable(view: ArrayView) -> ArrayView:
        _, walked = in_order_of(out, view.broadcast_to(shape))
        is_crossed = crossing_axis(walked) is not None and view.size >= _WORTH_TRANSPOSING
        return (packed(plan, view) if is_crossed and out.contiguous else view).broadcast_to(shape)

    ready = [readable(each) if isinstance(each, ArrayView) else each for each in operands]
    plan_elementwise(plan, function, ready, out, fast_math)


def _plan_map(plan: Plan, *given: Any) -> None:
    *arrays, function, wanted, kinds = given
    if not callable(function) or type(function).__hash__ is None:
        raise plan.error(f"'function' must be a function, not {describe(function)}")
    if not arrays:
        raise plan.error("it needs at least one array")
    shape = broadcast_shape(*(array.shape for array in arrays))
    if shape is None:
        shapes = " and ".join(str(list(array.shape)) for array in arrays)
        raise plan.error(f"the shapes {shapes} do not broadcast together")
    operands: list[ArrayView | Typed] = []
    dtypes = []
    for place, kind in enumerate(kinds):
        scalars = sum(each is not None for each in kinds[:place])
        dtypes.append(arrays[place - scalars].dtype if kind is None else _scalar_dtype(plan, kind, arrays))
        plan.check_dtype(f"operand {place}", dtypes[-1], _ANY_DTYPE)
        value = Scalar(scalars, f"operand {place}")
        operands.append(arrays[place - scalars] if kind is None else Typed(type_of(dtypes[-1]), value))
    if wanted is None:
        dtype = _returned_dtype(plan, _LaneByLane(function), dtypes)
        floats = {array.dtype for array in arrays if type_of(array.dtype).is_float}
        if dtype == np.float32 and len(floats) == 1 and _is_narrow(*floats):
            (dtype,) = floats
    else:
        dtype = plan.dtype(wanted)
    plan.check_dtype("dtype", dtype, _ANY_DTYPE)
    plan.runs_user_code = True
    _apply(plan, _LaneByLane(function), operands, shape, dtype)


def _plan_activation(plan: Plan, x: ArrayView, name: str) -> None:
    plan.check_dtype("x", x.dtype, FLOATS)
    narrow = _is_narrow(x.dtype)
    _apply(plan, _Activation(name, narrow), [x], x.shape, x.dtype, ("reduced_precision",) * narrow)


_MAP = Operation("map", _plan_map, operands=())
_GELU, _RELU, _SILU, _SIGMOID = (
    Operation(name, _plan_activation, operands=("x",)) for name in ("gelu", "relu", "silu", "sigmoid")
)


def map(
    function: Callable[..., Any],
    *operands: Any,
    dtype: DTypeLike | None = None,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """`function` of an element from each array, after broadcasting, and of each scalar."""
    kinds = tuple([_kind(operand) for operand in operands])
    arrays = [operand for operand, kind in zip(operands, kinds, strict=True) if kind is None]
    scalars = [operand for operand, kind in zip(operands, kinds, strict=True) if kind is not None]
    return _MAP((*arrays, out), (function, dtype, kinds), stream, client, scalars)


def gelu(
    x: Any, approximate: str = "none", *, out: Any = None, stream: object = None, client: Client | None = None
) -> Any:
    """x times the normal distribution's Phi(x), or with `approximate="tanh"` its usual stand-in."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise LaunchError(f"kernels.gelu: 'approximate' must be 'none' or 'tanh', not {approximate!r}")
    return _GELU((x, out), ("gelu" if approximate == "none" else "gelu_tanh",), stream, client)


def relu(x: Any, *, out: Any = None, stream: object = None, client: Client | None = None) -> Any:
    """0 where x is negative, and otherwise x."""
    return _RELU((x, out), ("relu",), stream, client)


def silu(x: Any, *, out: Any = None, stream: object = None, client: Client | None = None) -> Any:
    """x times its sigmoid."""
    return _SILU((x, out), ("silu",), stream, client)


def sigmoid(x: Any, *, out: Any = None, stream: object = None, client: Client | None = None) -> Any:
    """1 / (1 + exp(-x))."""
    return _SIGMOID((x, out), ("sigmoid",), stream, client)
