"""`matmul`: checks its operands, and brings them to three axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec.clients import Client
from cubec.kernels.blocks.copies import reshaped
from cubec.kernels.blocks.tiles import Multiplier, multiplier, with_aligned_rows
from cubec.kernels.framework.nesting import type_of
from cubec.kernels.framework.planning import FLOATS, Plan, ceil_div
from cubec.kernels.framework.views import ArrayView, Shape, broadcast_shape
from cubec.kernels.operations.matmul.kernels import Epilogue, matmul_tiles
from cubec.kernels.operations.matmul.launches import MatmulResult, activation_of, check_bias, launch_matmul
from cubec.kernels.operations.matmul.tiling import choose_tiling, step_times, vector_times
from cubec.kernels.operations.operation import Operation

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_BYTE_FLOATS = ("float8_e4m3fn", "float8_e5m2")
_SAFE_BYTE_PRODUCTS = 120_000
"""So many, rounded up to whole steps, cannot overflow an i32. Splits are added in i64."""


def _plan_matmul(
    plan: Plan,
    a: ArrayView,
    b: ArrayView,
    bias: ArrayView | None,
    a_scale: ArrayView | None,
    b_scale: ArrayView | None,
    activation: Any,
    dtype: Any,
) -> None:
    plan.check_dtype("a", a.dtype, (*FLOATS, *_BYTE_FLOATS, "int8"))
    if b.dtype != a.dtype and not {a.dtype.name, b.dtype.name} <= set(_BYTE_FLOATS):
        raise plan.error(f"'a' has the dtype {a.dtype} and 'b' has {b.dtype}; convert one of them")
    shape, batch = _result_shape(plan, a, b)
    is_exact = a.dtype.kind == "i" and all(each is None for each in (bias, a_scale, b_scale, activation))
    usual = np.dtype("i4" if is_exact else "f4") if a.dtype.itemsize == 1 else a.dtype
    dtype = usual if dtype is None else plan.dtype(dtype)
    plan.check_dtype("dtype", dtype, (*FLOATS, *["int32"] * is_exact))
    activation = activation_of(plan, activation, dtype.itemsize == 2 and a.dtype.itemsize > 1)
    # A vector is one row on the left, and one column on the right.
    a = a if a.ndim > 1 else a.strided((1, *a.shape), (0, *a.strides))
    b = b if b.ndim > 1 else b.strided((*b.shape, 1), (*b.strides, 0))
    batches, m, n = math.prod(batch), a.shape[-2], b.shape[-1]
    check_bias(plan, bias, n)
    _check_scale(plan, "a_scale", a_scale, (*batch, m, 1))
    _check_scale(plan, "b_scale", b_scale, (*batch, 1, n))
    whole = plan.result(shape, dtype, accepts=lambda out: not out.size or bool(out.reshape(batches, m, n)))
    if whole.size:
        a_scale = a_scale and reshaped(plan, a_scale.broadcast_to((*batch, m, 1)), batches, m)
        b_scale = b_scale and reshaped(plan, b_scale.broadcast_to((*batch, 1, n)), batches, n)
        out, epilogue = reshaped(plan, whole, batches, m, n), Epilogue(a_scale, b_scale, bias)
        _plan_tiles(
            plan, _batched(plan, a, batch), _batched(plan, b, batch), MatmulResult(out, epilogue, activation)
        )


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


def _check_scale(plan: Plan, name: str, scale: ArrayView | None, shape: Shape) -> None:
    if scale is not None:
        plan.check_dtype(name, scale.dtype, ("float32",))
        if broadcast_shape(scale.shape, shape) != shape:
            line = "row of 'a'" if name == "a_scale" else "column of 'b'"
            raise plan.error(
                f"'{name}' has the shape {scale.shape}, which does not broadcast to {shape}; "
                f"give one item, or one for each {line}"
            )


def _batched(plan: Plan, view: ArrayView, batch: tuple[int, ...]) -> ArrayView:
    """With one leading axis, whose length is 1 if every batch is the same."""
    spread = view.broadcast_to((*batch, *view.shape[-2:]))
    if not any(stride for length, stride in zip(batch, spread.strides, strict=False) if length > 1):
        return view.strided((1, *view.shape[-2:]), (0, *view.strides[-2:]))
    return reshaped(plan, spread, math.prod(batch), *view.shape[-2:])


def _plan_tiles(plan: Plan, a: ArrayView, b: ArrayView, result: MatmulResult) -> None:
    (batches, m, n), k = result.out.shape, a.shape[2]
    if b.shape[0] == 1 < a.shape[0] and result.epilogue[:2] == (None, None):
        # Batches of a that share one b are rows of one taller matrix.
        rows, out = a.reshape(1, batches * m, k), result.out.reshape(1, batches * m, n)
        if rows and out:
            return _plan_tiles(plan, rows, b, result._replace(out=out))
    kind, columns = multiplier(plan, type_of(a.dtype)), b.transpose(0, 2, 1)
    is_along_k = _is_along_k(columns if m == 1 else a)
    if 1 in (m, n) and (is_along_k or kind is Multiplier.CPU):
        times = vector_times(plan, m == 1, is_along_k)
    else:
        times = step_times(plan, kind, a.dtype)
        if kind.is_tensor_cores:
            a, b = _for_tensor_cores(plan, a), _for_tensor_cores(plan, columns).transpose(0, 2, 1)
    size, splits = choose_tiling(plan, times, batches, m, n, k)
    if a.dtype.kind == "i" != result.out.dtype.kind and k > splits * _SAFE_BYTE_PRODUCTS:
        splits = ceil_div(k, _SAFE_BYTE_PRODUCTS)
    return launch_matmul(plan, matmul_tiles, (a, b), result, size, splits)


def _is_along_k(view: ArrayView) -> bool:
    """Takes [batches, lines, k]."""
    return view.strides[2] == 1 or view.shape[2] == 1 or view.strides[1] != 1


def _for_tensor_cores(plan: Plan, view: ArrayView) -> ArrayView:
    """Takes [batches, lines, k]. They read bytes only along k."""
    if _is_along_k(view) or view.dtype.itemsize == 1:
        return with_aligned_rows(plan, view)
    return with_aligned_rows(plan, view.transpose(0, 2, 1)).transpose(0, 2, 1)


_OPTIONAL = ("bias", "a_scale", "b_scale")
_MATMUL = Operation("matmul", _plan_matmul, operands=("a", "b", *_OPTIONAL), optional=_OPTIONAL)


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | Callable[[Any], Any] | None = None,
    a_scale: Any = None,
    b_scale: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """`activation(a @ b * a_scale * b_scale + bias)`, with NumPy's rules for vectors and for leading axes.

    Sums are made in f32, in f64 for f64 and in i32 for int8, and are rounded once to `dtype`.
    """
    return _MATMUL((a, b, bias, a_scale, b_scale, out), (activation, dtype), stream, client)
