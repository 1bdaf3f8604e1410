"""`matmul`: checks its operands, brings them to three axes, and chooses the variant."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec.clients import Client
from cubec.diagnostics import suggestion
from cubec.kernels.blocks.copies import packed, reshaped
from cubec.kernels.blocks.warpgroups import LONGEST, has_wgmma
from cubec.kernels.framework.planning import FLOATS, Plan
from cubec.kernels.framework.user_functions import one_number_from
from cubec.kernels.framework.views import ArrayView, broadcast_shape
from cubec.kernels.operations.matmul.cpu import plan_cpu
from cubec.kernels.operations.matmul.mma import plan_mma, suits_mma
from cubec.kernels.operations.matmul.problem import Epilogue, MatmulProblem
from cubec.kernels.operations.matmul.simt import plan_simt
from cubec.kernels.operations.matmul.split_k import plan_reduce_splits, split_k_workspace
from cubec.kernels.operations.matmul.wgmma import plan_wgmma
from cubec.kernels.operations.operation import Operation
from cubec.lang.blocks.activations import ACTIVATIONS

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def _plan_matmul(
    plan: Plan, a: ArrayView, b: ArrayView, bias: ArrayView | None, activation: Any, dtype: Any
) -> None:
    plan.check_dtype("a", a.dtype, FLOATS)
    if b.dtype != a.dtype:
        raise plan.error(f"'a' has the dtype {a.dtype} and 'b' has {b.dtype}; convert one of them")
    shape, batch = _result_shape(plan, a, b)
    dtype = a.dtype if dtype is None else plan.dtype(dtype)
    plan.check_dtype("dtype", dtype, FLOATS)
    epilogue = _epilogue(plan, bias is not None, activation, dtype)
    # A vector is one row on the left, and one column on the right.
    a = a if a.ndim > 1 else a.strided((1, *a.shape), (0, *a.strides))
    b = b if b.ndim > 1 else b.strided((*b.shape, 1), (*b.strides, 0))
    (m, k), n = a.shape[-2:], b.shape[-1]
    if bias is not None:
        plan.check_dtype("bias", bias.dtype, FLOATS)
        if bias.shape != (n,):
            raise plan.error(
                f"'bias' must have the shape {(n,)}, with an item for each column, not {bias.shape}"
            )
    batches = math.prod(batch)
    whole = plan.result(shape, dtype, accepts=lambda out: not out.size or bool(out.reshape(batches, m, n)))
    if not whole.size:
        return
    out = reshaped(plan, whole, batches, m, n)
    bias = a.strided((0,), (1,)) if bias is None else bias if bias.contiguous else packed(plan, bias)
    if k:
        a, b = _batched(plan, a, batch), _batched(plan, b, batch)
        _plan_variant(plan, _with_fewer_batches(MatmulProblem(a, b, out, bias, epilogue)))
    else:
        plan_reduce_splits(plan, MatmulProblem(a, b, out, bias, epilogue), split_k_workspace(plan, out, a, 0))


def _result_shape(plan: Plan, a: ArrayView, b: ArrayView) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """With its leading axes."""
    shapes = f"'a' has the shape {a.shape} and 'b' has {b.shape}"
    if not a.ndim or not b.ndim:
        raise plan.error(f"{shapes}, but each needs an axis; multiply by a number with kernels.map")
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise plan.error(
            f"{shapes}, but 'b' needs a row for each column of 'a'; pass b.T if it is transposed"
        )
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise plan.error(f"{shapes}, but each leading axis must have one length in both, or 1")
    return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), batch


def _epilogue(plan: Plan, has_bias: bool, activation: Any, dtype: np.dtype[Any]) -> Epilogue:
    if activation is None:
        return Epilogue(has_bias)
    if callable(activation):
        try:
            hash(activation)
        except TypeError:
            raise plan.error("'activation' cannot be hashed; call it from a function") from None
        plan.runs_user_code = True
        return Epilogue(has_bias, _ignoring_width(activation))
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        way_out = (
            suggestion(str(activation), ACTIVATIONS) or f"give one of {', '.join(ACTIVATIONS)}, or a function"
        )
        raise plan.error(f"there is no activation {activation!r}; {way_out}")
    return Epilogue(has_bias, ACTIVATIONS[activation], dtype.itemsize == 2)


@lru_cache(maxsize=256, typed=True)  # Named tuples of two classes may be equal.
def _ignoring_width(function: Callable[[Any], Any]) -> Callable[[Any, bool], Any]:
    return partial(_apply, function)


def _apply(function: Callable[[Any], Any], total: Any, narrow: bool) -> Any:
    return total.type(one_number_from(function, total))


def _batched(plan: Plan, view: ArrayView, batch: tuple[int, ...]) -> ArrayView:
    """With one leading axis, whose length is 1 if every batch is the same."""
    spread = view.broadcast_to((*batch, *view.shape[-2:]))
    if not any(stride for length, stride in zip(batch, spread.strides, strict=False) if length > 1):
        return view.strided((1, *view.shape[-2:]), (0, *view.strides[-2:]))
    return reshaped(plan, spread, math.prod(batch), *view.shape[-2:])


def _with_fewer_batches(problem: MatmulProblem) -> MatmulProblem:
    """Batches of a that share one b are rows of one taller matrix."""
    batches, m, n, k = problem.sizes
    if problem.b.shape[0] == 1 and problem.a.shape[0] > 1:
        a, out = problem.a.reshape(1, batches * m, k), problem.out.reshape(1, batches * m, n)
        if a and out:
            return problem._replace(a=a, out=out)
    return problem


def _plan_variant(plan: Plan, problem: MatmulProblem) -> None:
    is_half = problem.a.dtype.itemsize == 2
    if plan.is_cpu:
        plan_cpu(plan, problem)
    elif is_half and has_wgmma(plan) and problem.out.dtype.itemsize <= 4 and max(problem.sizes) < LONGEST:
        plan_wgmma(plan, problem)
    elif suits_mma(plan, problem):
        plan_mma(plan, problem)
    else:
        plan_simt(plan, problem)


_MATMUL = Operation("matmul", _plan_matmul, operands=("a", "b", "bias"), optional=("bias",))


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | Callable[[Any], Any] | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """`activation(a @ b + bias)`, with NumPy's rules for vectors and for leading axes.

    Sums are made in f32, or in f64 for f64, and rounded once to `dtype`, which by default is the operands'.
    """
    return _MATMUL((a, b, bias, out), (activation, dtype), stream, client)
