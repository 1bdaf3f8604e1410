"""Checks the operands and the options of attention, and brings the arrays to four axes."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cubec.kernels.blocks.copies import reshaped
from cubec.kernels.blocks.tiles import Multiplier, multiplier, with_aligned_rows
from cubec.kernels.framework.nesting import type_of
from cubec.kernels.framework.planning import FLOATS, Plan, sum_dtype
from cubec.kernels.framework.views import ArrayView, Shape, broadcast_shape
from cubec.kernels.operations.attention.forward import MOST_SCALE
from cubec.kernels.operations.attention.scores import Visibility

_LONGEST_WINDOW = 1 << 60


class AttentionProblem(NamedTuple):
    """Each array is [batches, heads, length, depth]. The heads of `k` divide those of `q`."""

    q: ArrayView
    k: ArrayView
    v: ArrayView
    visibility: Visibility
    scale: Any
    """In the type of the sums."""
    kind: Multiplier
    scales_first: bool
    ends_together: bool

    @property
    def rounds(self) -> bool:
        return self.kind.is_tensor_cores


class AttentionCall(NamedTuple):
    q: ArrayView
    k: ArrayView
    v: ArrayView
    mask: ArrayView | None
    key_lengths: ArrayView | None
    causal: Any
    window: Any
    scale: Any

    @property
    def result_shape(self) -> Shape:
        return *self.q.shape[:-1], self.v.shape[-1]

    def check(self, plan: Plan) -> None:
        q, k, v, mask, lengths, causal, window, scale = self
        plan.check_dtype("q", q.dtype, FLOATS)
        if not q.dtype == k.dtype == v.dtype:
            raise plan.error(
                f"'q', 'k' and 'v' have the dtypes {q.dtype}, {k.dtype} and {v.dtype}; make them one"
            )
        _check_shapes(plan, q, k, v)
        if not isinstance(causal, int | np.bool_) and not (
            isinstance(causal, str) and causal == "lower_right"
        ):
            given = repr(causal) if isinstance(causal, str) else f"a {type(causal).__name__}"
            raise plan.error(
                f"""'causal' must be True or False, or "lower_right", not {given}; pass an array as mask="""
            )
        if window is not None and (
            isinstance(window, bool) or not isinstance(window, int | np.integer) or window < 1
        ):
            raise plan.error(f"'window' must be a whole number of keys from 1, or None, not {window!r}")
        if scale is not None and (
            isinstance(scale, bool) or not isinstance(scale, Real) or not _is_moderate(scale)
        ):
            raise plan.error(f"'scale' must be a finite number, not {scale!r}")
        if mask is not None:
            _check_mask(plan, mask, (*q.shape[:-1], k.shape[-2]))
        if lengths is not None:
            plan.check_dtype("key_lengths", lengths.dtype, ("int32", "int64"))
            if lengths.shape != q.shape[:-3]:
                raise plan.error(
                    f"'key_lengths' must have the shape {q.shape[:-3]} of the axes before the heads, "
                    f"not {lengths.shape}"
                )
        if not k.shape[-2] and all(self.result_shape):
            raise plan.error(f"'k' has the shape {k.shape}, but a softmax needs at least one key")

    def problem(self, plan: Plan) -> AttentionProblem:
        kind, mask, lengths = multiplier(plan, type_of(self.q.dtype)), self.mask, self.key_lengths
        scale = 1 / math.sqrt(self.q.shape[-1] or 1) if self.scale is None else float(self.scale)
        reach = None if self.window is None else min(int(self.window), _LONGEST_WINDOW) - 1
        mask = mask and in_four_axes(plan, mask.broadcast_to((*self.q.shape[:-1], self.k.shape[-2])))
        lengths = lengths and reshaped(plan, lengths, lengths.size)
        visibility = Visibility(mask, lengths, reach, 0 if self.causal else reach)
        scales_first = not 1 / MOST_SCALE < scale < MOST_SCALE / 2 or bool(mask and mask.dtype.kind != "b")
        q, k, v = (as_factor(plan, kind, view) for view in self[:3])
        typed = sum_dtype(q.dtype).type(scale)
        return AttentionProblem(q, k, v, visibility, typed, kind, scales_first, isinstance(self.causal, str))


def four_axes(shape: Shape) -> Shape:
    return math.prod(shape[:-3]), *(1, *shape)[-3:]


def in_four_axes(plan: Plan, view: ArrayView) -> ArrayView:
    return reshaped(plan, view, *four_axes(view.shape))


def as_factor(plan: Plan, kind: Multiplier, view: ArrayView) -> ArrayView:
    view = in_four_axes(plan, view)
    return with_aligned_rows(plan, view) if kind.is_tensor_cores else view


def _is_moderate(scale: Real) -> bool:
    try:
        return abs(float(scale)) < 2.0**100
    except OverflowError:
        return False


def _check_mask(plan: Plan, mask: ArrayView, scores: Shape) -> None:
    """Floats are added to the scores, so a mask of ones and zeros would hide nothing as floats."""
    if mask.dtype.kind in "iu":
        problem, advice = f"has the dtype {mask.dtype}", "; convert it to bool, true where a key is seen"
    elif broadcast_shape(mask.shape, scores) != scores:
        problem, advice = f"has the shape {mask.shape}, which does not broadcast to the scores' {scores}", ""
    else:
        return plan.check_dtype("mask", mask.dtype, ("bool", *FLOATS))
    if len(scores) == 4 and mask.shape == (scores[0], scores[3]):
        advice = "; for a padding mask of (batch, keys), as in Hugging Face, pass mask[:, None, None].bool()"
    raise plan.error(f"'mask' {problem}{advice}")


def _check_shapes(plan: Plan, q: ArrayView, k: ArrayView, v: ArrayView) -> None:
    if q.ndim < 2 or not q.ndim == k.ndim == v.ndim:
        problem = "each needs as many axes, and at least a length and a depth"
    elif q.shape[-1] != k.shape[-1]:
        problem = "'q' and 'k' need the same depth, which is the last axis"
    elif k.shape[:-1] != v.shape[:-1]:
        problem = "'k' and 'v' may differ only in the last axis"
    elif q.shape[:-3] != k.shape[:-3]:
        problem = "they need the same axes before the heads"
    elif q.ndim > 2 and q.shape[-3] and (not k.shape[-3] or q.shape[-3] % k.shape[-3]):
        problem = "the heads of 'k' must divide those of 'q'; the order is [..., heads, length, depth]"
    else:
        return
    raise plan.error(f"'q', 'k' and 'v' have the shapes {q.shape}, {k.shape} and {v.shape}, but {problem}")
