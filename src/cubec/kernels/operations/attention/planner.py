"""`attention` and its backward pass."""

from __future__ import annotations

from typing import Any, Literal

from cubec.clients import Client
from cubec.kernels.blocks.copies import reshaped
from cubec.kernels.blocks.tiles import grid
from cubec.kernels.framework.planning import Plan, ceil_div, power_of_two, sum_dtype
from cubec.kernels.framework.views import ArrayView, Shape
from cubec.kernels.operations.attention.backward import key_gradients, query_gradients
from cubec.kernels.operations.attention.checks import (
    AttentionCall,
    AttentionProblem,
    as_factor,
    four_axes,
    in_four_axes,
)
from cubec.kernels.operations.attention.forward import attention_tiles, join_splits
from cubec.kernels.operations.attention.scores import AttentionForm
from cubec.kernels.operations.attention.tiling import choose_blocks, fewest_queries
from cubec.kernels.operations.operation import Operation

_MOST_PACKED, _MOST_SPLITS, _SHORTEST_SPLIT = 64, 64, 256
_LONGEST_SPLIT, _JOINED = 1 << 15, 64


def _result(plan: Plan, shape: Shape, dtype: Any, merged: Shape) -> ArrayView:
    """In the `merged` shape."""
    whole = plan.result(shape, dtype, accepts=lambda out: not out.size or bool(out.reshape(*merged)))
    return reshaped(plan, whole, *merged)


def _form(plan: Plan, problem: AttentionProblem, is_backward: bool) -> AttentionForm:
    depths = problem.k.shape[3], problem.v.shape[3]
    blocks = choose_blocks(plan, problem.kind, problem.q.dtype.itemsize, depths, is_backward)
    is_deep = depths[0] > blocks[2] or depths[1] > blocks[3]
    return AttentionForm(*blocks, is_deep, problem.rounds, problem.scales_first, problem.ends_together)


def _plan_attention(
    plan: Plan,
    q: ArrayView,
    k: ArrayView,
    v: ArrayView,
    mask: ArrayView | None,
    key_lengths: ArrayView | None,
    causal: Any,
    window: Any,
    scale: Any,
    return_lse: bool,
) -> None:
    (call := AttentionCall(q, k, v, mask, key_lengths, causal, window, scale)).check(plan)
    merged, lse = four_axes(call.result_shape), None
    out = _result(plan, call.result_shape, q.dtype, merged)
    if return_lse:
        lse = _result(plan, q.shape[:-1], sum_dtype(q.dtype), merged[:3])
    else:
        plan.no_result()
    if out.size or (lse and lse.size):
        _plan_forward(plan, call.problem(plan), out, lse)


def _plan_forward(plan: Plan, problem: AttentionProblem, out: ArrayView, lse: ArrayView | None) -> None:
    (batches, heads, queries, depth), (_, shared_heads, keys, _) = out.shape, problem.k.shape
    q, visibility, period, rows = problem.q, problem.visibility, None, heads // shared_heads * queries
    if queries < rows <= _MOST_PACKED:
        # The heads that share their keys are rows of one block, which reads the keys once.
        mask: Any = visibility.mask
        packed = [x and x.reshape(batches, shared_heads, rows, *x.shape[3:]) for x in (out, lse)]
        if packed[0] and (packed[1] or not lse) and rows <= _form(plan, problem, False).queries:
            q, mask = (x and reshaped(plan, x, batches, shared_heads, rows, x.shape[3]) for x in (q, mask))
            out, lse, period, visibility = packed[0], packed[1], queries, visibility._replace(mask=mask)
    form, (_, heads, queries, _) = _form(plan, problem, False), q.shape
    form = form._replace(queries=min(form.queries, fewest_queries(problem.kind, queries)))
    blocks, lines = ceil_div(queries, form.queries), batches * heads * (ceil_div(depth, form.value_side) or 1)
    splits = min(plan.processors // (blocks * lines), power_of_two(keys) // _SHORTEST_SPLIT, _MOST_SPLITS)
    if not problem.rounds:  # The error of a sum of blocks grows with their number.
        splits = max(splits, min(power_of_two(keys) // _LONGEST_SPLIT, _MOST_SPLITS))

    def launch(results: tuple[Any, Any, Any], splits: int | None) -> None:
        options = visibility, problem.scale, period, splits, form
        plan.launch(
            attention_tiles, grid(blocks, lines * (splits or 1)), q, *problem[1:3], *results, *options
        )

    if splits < 2:
        return launch((out, lse, None), None)
    shape, dtype = (batches * splits, heads, queries), problem.scale.dtype
    parts, rests, peaks = (plan.temporary(each, dtype) for each in ((*shape, depth), shape, shape))
    launch((parts, rests, peaks), splits)
    by_query = [
        reshaped(plan, x, batches, splits, *x.shape[1:]).transpose(0, 2, 3, 1, *range(4, x.ndim + 1))
        for x in (parts, rests, peaks)
    ]
    slope = dtype.type(1) if problem.scales_first else problem.scale
    cubes = grid(ceil_div(depth, _JOINED) or 1, batches * heads * queries)
    return plan.launch(join_splits, cubes, *by_query, out, lse, slope, (power_of_two(splits), _JOINED))


def _plan_backward(plan: Plan, dout: ArrayView, out: ArrayView, lse: ArrayView, *others: Any) -> None:
    (call := AttentionCall(*others)).check(plan)
    wanted = call.result_shape, call.q.dtype
    expected = {"dout": wanted, "output": wanted, "lse": (call.q.shape[:-1], sum_dtype(call.q.dtype))}
    for (name, (shape, dtype)), view in zip(expected.items(), (dout, out, lse), strict=True):
        if (view.shape, view.dtype) != (shape, dtype):
            raise plan.error(f"'{name}' must be {dtype}{list(shape)}, not {view.dtype}{list(view.shape)}")
    dq, dk, dv = (_result(plan, x.shape, x.dtype, four_axes(x.shape)) for x in call[:3])
    if not dk.size and not dv.size:
        return
    problem, (batches, heads, queries, _) = call.problem(plan), dq.shape
    form, factors = _form(plan, problem, True), (as_factor(plan, problem.kind, dout), *problem[:3])
    parts = max(ceil_div(dk.shape[3], form.key_side), ceil_div(dv.shape[3], form.value_side))
    saved = in_four_axes(plan, out), reshaped(plan, lse, *dq.shape[:3])
    between = [plan.temporary(dq.shape[:3], lse.dtype) for _ in range(2)]
    options = problem.visibility, problem.scale, parts
    cubes = grid(ceil_div(queries, form.queries), batches * heads * parts)
    plan.launch(query_gradients, cubes, *factors, *saved, *between, dq, *options, form)
    form = form._replace(queries=form.keys, keys=form.queries)
    cubes = grid(ceil_div(dk.shape[2], form.keys), batches * dk.shape[1] * parts)
    plan.launch(key_gradients, cubes, *factors, *between, dk, dv, *options, form)


_OPTIONAL = ("mask", "key_lengths")
_ATTENTION = Operation(
    "attention", _plan_attention, ("q", "k", "v", *_OPTIONAL), _OPTIONAL, results=("output", "lse")
)
_BACKWARD = Operation(
    "attention_backward",
    _plan_backward,
    ("dout", "output", "lse", "q", "k", "v", *_OPTIONAL),
    _OPTIONAL,
    results=("dq", "dk", "dv"),
)


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool | Literal["lower_right"] = False,
    key_lengths: Any = None,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """`softmax(scale * q @ k.T + mask) @ v` over [..., heads, length, depth], with no matrix of scores.

    `scale` is 1 / sqrt(depth) by default. With `causal`, query i sees the keys up to and with i, and with
    "lower_right" the last query sees them all. `return_lse` also gives each query's log-sum-exp.
    """
    outs = _ATTENTION.outs(out) if return_lse else (out, None)
    options = causal, window, scale, bool(return_lse)
    results = _ATTENTION((q, k, v, mask, key_lengths, *outs), options, stream, client)
    return results if return_lse else results[0]


def attention_backward(
    dout: Any,
    q: Any,
    k: Any,
    v: Any,
    output: Any,
    lse: Any,
    *,
    mask: Any = None,
    causal: bool | Literal["lower_right"] = False,
    key_lengths: Any = None,
    window: int | None = None,
    scale: float | None = None,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """The gradients of `q`, `k` and `v`. `output` and `lse` are what `attention` gave with these options."""
    given = dout, output, lse, q, k, v, mask, key_lengths, *_BACKWARD.outs(out)
    return _BACKWARD(given, (causal, window, scale), stream, client)
