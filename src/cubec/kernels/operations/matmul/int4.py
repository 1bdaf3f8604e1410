"""Weights of 4 bits, with a scale for each column of each group of rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec.clients import Client
from cubec.kernels.blocks.copies import reshaped
from cubec.kernels.blocks.tiles import Multiplier, grid, multiplier, with_aligned_rows
from cubec.kernels.framework.nesting import type_of
from cubec.kernels.framework.planning import FLOATS, Plan, ceil_div
from cubec.kernels.framework.views import ArrayView
from cubec.kernels.operations.matmul.kernels import Epilogue, int4_matmul_tiles, quantize_groups
from cubec.kernels.operations.matmul.launches import MatmulResult, activation_of, check_bias, launch_matmul
from cubec.kernels.operations.matmul.tiling import choose_tiling, int4_times
from cubec.kernels.operations.operation import Operation

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_GROUPS = (32, 64, 128, 256)
_DTYPES = ("float16", "bfloat16", "float32")
_COLUMNS = 32


def _plan_quantize(plan: Plan, w: ArrayView, group: Any) -> None:
    plan.check_dtype("w", w.dtype, _DTYPES)
    if w.ndim != 2:
        raise plan.error(f"'w' has the shape {w.shape}, but it needs two axes, k and n")
    if not isinstance(group, int | np.integer) or group not in _GROUPS:
        raise plan.error(f"'group' must be one of {', '.join(map(str, _GROUPS))}, not {group!r}")
    half, groups, n = int(group) // 2, ceil_div(w.shape[0], int(group)), w.shape[1]
    packed, scales = plan.result((groups * half, n), np.uint8), plan.result((groups, n), w.dtype)
    plan.launch(quantize_groups, grid(ceil_div(n, _COLUMNS), groups), w, packed, scales, (half, _COLUMNS))


def _group_of(plan: Plan, a: ArrayView, packed: ArrayView, scales: ArrayView) -> int:
    if a.ndim and packed.ndim == scales.ndim == 2 and packed.shape[1] == scales.shape[1]:
        for group in _GROUPS:
            groups = ceil_div(a.shape[-1], group)
            if (packed.shape[0], scales.shape[0]) == (groups * group // 2, groups):
                return group
    raise plan.error(
        f"'a', 'packed' and 'scales' have the shapes {a.shape}, {packed.shape} and {scales.shape}; "
        "pass what quantize_int4 gives for weights with a row for each column of 'a'"
    )


def _plan_matmul(
    plan: Plan,
    a: ArrayView,
    packed: ArrayView,
    scales: ArrayView,
    bias: ArrayView | None,
    activation: Any,
    dtype: Any,
) -> None:
    plan.check_dtype("a", a.dtype, _DTYPES)
    plan.check_dtype("packed", packed.dtype, ("uint8",))
    plan.check_dtype("scales", scales.dtype, (a.dtype.name,))
    group = _group_of(plan, a, packed, scales)
    m, n, k = math.prod(a.shape[:-1]), packed.shape[1], a.shape[-1]
    dtype = a.dtype if dtype is None else plan.dtype(dtype)
    plan.check_dtype("dtype", dtype, FLOATS)
    activation = activation_of(plan, activation, dtype.itemsize == 2)
    check_bias(plan, bias, n)
    whole = plan.result(
        (*a.shape[:-1], n), dtype, accepts=lambda out: not out.size or bool(out.reshape(m, n))
    )
    if whole.size:
        kind, operands = multiplier(plan, type_of(a.dtype)), [reshaped(plan, a, 1, m, k), packed, scales]
        if kind.is_tensor_cores:
            operands = [with_aligned_rows(plan, view) for view in operands]
        result = MatmulResult(reshaped(plan, whole, 1, m, n), Epilogue(bias=bias), activation)
        tiling = choose_tiling(plan, int4_times(plan, kind, group), 1, m, n, k)
        joins = kind is Multiplier.WGMMA
        launch_matmul(plan, int4_matmul_tiles, [*operands, group, joins], result, *tiling)


_QUANTIZE = Operation("quantize_int4", _plan_quantize, ("w",), results=("packed", "scales"))
_MATMUL = Operation("int4_matmul", _plan_matmul, ("a", "packed", "scales", "bias"), optional=("bias",))


def quantize_int4(
    w: Any, group: int = 128, *, out: Any = None, stream: object = None, client: Client | None = None
) -> Any:
    """The `packed` bytes and the `scales` that `int4_matmul` takes in place of `w`."""
    return _QUANTIZE((w, *_QUANTIZE.outs(out)), (group,), stream, client)


def int4_matmul(
    a: Any,
    packed: Any,
    scales: Any,
    *,
    bias: Any = None,
    activation: str | Callable[[Any], Any] | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """`activation(a @ w + bias)`, where `w` is held as `quantize_int4` gives it."""
    return _MATMUL((a, packed, scales, bias, out), (activation, dtype), stream, client)
