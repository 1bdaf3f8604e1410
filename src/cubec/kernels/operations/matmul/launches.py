"""What every matmul does around its kernel: the checks of the epilogue, the grid, and split-K."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from cubec.diagnostics import suggestion
from cubec.kernels.blocks.tiles import Multiplier, grid, multiplier
from cubec.kernels.framework.nesting import type_of
from cubec.kernels.framework.planning import FLOATS, Plan, ceil_div, sum_dtype
from cubec.kernels.framework.user_functions import each_number_from
from cubec.kernels.framework.views import ArrayView
from cubec.kernels.operations.matmul.kernels import Epilogue, FusedActivation, MatmulTile, add_splits
from cubec.lang.blocks.activations import ACTIVATIONS
from cubec.lang.kernels import PythonKernel

_ADDED, _MOST_STAGES = (4, 128), 8


class MatmulResult(NamedTuple):
    out: ArrayView
    """[batches, m, n]"""
    epilogue: Epilogue
    activation: FusedActivation | None


def check_bias(plan: Plan, bias: ArrayView | None, columns: int) -> None:
    if bias is not None:
        plan.check_dtype("bias", bias.dtype, FLOATS)
        if bias.shape != (columns,):
            raise plan.error(
                f"'bias' must have the shape {(columns,)}, with an item for each column, not {bias.shape}"
            )


def activation_of(plan: Plan, given: Any, may_approximate: bool) -> FusedActivation | None:
    if given is None:
        return None
    if callable(given):
        try:
            hash(given)
        except TypeError:
            raise plan.error("'activation' cannot be hashed; call it from a function") from None
        plan.runs_user_code = True
        return FusedActivation(_ignoring_width(given))
    if not isinstance(given, str) or given not in ACTIVATIONS:
        way_out = (
            suggestion(str(given), ACTIVATIONS) or f"give one of {', '.join(ACTIVATIONS)}, or a function"
        )
        raise plan.error(f"there is no activation {given!r}; {way_out}")
    return FusedActivation(ACTIVATIONS[given], may_approximate)


@lru_cache(maxsize=256, typed=True)  # Named tuples of two classes may be equal.
def _ignoring_width(function: Callable[[Any], Any]) -> Callable[[Any, bool], Any]:
    return partial(_apply, function)


def _apply(function: Callable[[Any], Any], sums: Any, narrow: bool) -> Any:
    return each_number_from(function, sums).astype(sums.type)


def launch_matmul(
    plan: Plan,
    kernel: PythonKernel,
    operands: Sequence[Any],
    result: MatmulResult,
    size: MatmulTile,
    splits: int,
) -> None:
    (batches, m, n), dtype = result.out.shape, operands[0].dtype

    def launch(kernel: PythonKernel, inputs: Sequence[Any], to: MatmulResult, *options: Any) -> None:
        (splits, size, *hints), is_narrow = options, to.activation and to.activation.narrow
        plan.launch(
            kernel._with(fast_math=("reduced_precision",)) if is_narrow else kernel,
            grid(ceil_div(m, size[0]), to.out.shape[0] * ceil_div(n, size[1])),
            *(*inputs, to.out, to.epilogue, splits, to.activation, size, *hints),
        )

    # With few cubes, each has a multiprocessor's shared memory to itself.
    is_alone = batches * splits * ceil_div(m, size.rows) * ceil_div(n, size.columns) <= plan.processors
    stages = _MOST_STAGES if is_alone and multiplier(plan, type_of(dtype)) is Multiplier.WGMMA else None
    if splits == 1:
        return launch(kernel, operands, result, None, size, stages)
    wide = np.int32 if dtype.kind in "iu" else sum_dtype(dtype)
    # Rows of whole vectors are stored faster. The padding stays within the last tile.
    parts = plan.temporary((batches * splits, m, n + -n % min(size.columns, 4)), wide)
    launch(kernel, operands, MatmulResult(parts, Epilogue(), None), splits, size, stages)
    return launch(add_splits, [parts], result, splits, _ADDED)
