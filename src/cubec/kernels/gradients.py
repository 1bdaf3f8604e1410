"""The gradient of each operation, as calls of the library. PyTorch and JAX both use these rules.

A rule takes the call, and then by name the arguments of the operation's planner, with arrays for views. It
makes the call, and gives a `RecordedCall`. It asks no more of an array than its `shape`, `ndim`, `dtype`,
`reshape` and `swapaxes`, and what `ArrayFunctions` has.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress
from operator import itemgetter, truediv
from typing import Any, NamedTuple

import cubec.kernels as kernels
from cubec.kernels.blocks.slopes import TIMES_SLOPE
from cubec.kernels.operations.operation import Operation
from cubec.lang.values.expr import select


class ArrayFunctions(NamedTuple):
    """What the rules need of a framework. The first two are called as NumPy's are."""

    broadcast_to: Callable[[Any, tuple[int, ...]], Any]
    flip: Callable[[Any, tuple[int, ...]], Any]
    is_transposed: Callable[[Any], bool] = lambda matrix: False
    """Whether its columns are contiguous. Its gradient then gets that layout too, which saves a copy."""
    divide: Callable[[Any, int], Any] = truediv
    """The count must not be rounded to the array's dtype, where 65,520 may be infinite."""


class RecordedCall(NamedTuple):
    result: Any
    saved: tuple[Any, ...]
    """The arrays that `backward` needs, of which some may be None."""
    backward: Callable[..., Sequence[Any]]
    """Takes the gradient of the result, and then `saved`. It holds no array itself.

    It gives the gradients of the first operands, in order. One that is not wanted may be None, and one that
    does not exist is a `MissingGradient`. Several results have a tuple of gradients.
    """


@dataclass(slots=True)
class _Forward:
    run: Callable[[], Any]
    wanted: Collection[str]
    """The operands whose gradients are."""
    functions: ArrayFunctions
    stream: object
    client: Any


class MissingGradient(NotImplementedError):
    """The framework raises this message if its backward pass needs that gradient."""


def record(
    operation: Operation,
    operands: Sequence[Any],
    options: tuple[Any, ...],
    scalars: Sequence[Any],
    wanted: Sequence[bool],
    functions: ArrayFunctions,
    stream: object = None,
    client: Any = None,
) -> RecordedCall:
    """Makes a call, of whose operands those that are `wanted` get gradients, or raises MissingGradient."""
    values = (*operands, *options, *scalars)
    rule, taken, others, names = _binding(operation, *wanted)
    for name, place in others:
        if values[place] is not None and values[place] is not False:
            raise MissingGradient(f"kernels.{operation.name} has no gradient if it is given '{name}'")
    run = partial(operation.__call__, (*operands, *operation.no_outs), options, stream, client, scalars)
    return rule(_Forward(run, names, functions, stream, client), *taken(values))


class _Binding(NamedTuple):
    rule: Callable[..., RecordedCall]
    taken: Callable[[Sequence[Any]], Sequence[Any]]
    """Picks the rule's arguments from the planner's."""
    others: Sequence[tuple[str, int | slice]]
    """The names and the places of the rest."""
    wanted: Collection[str]


@cache
def _binding(operation: Operation, *wanted: bool) -> _Binding:
    if (rule := _RULES.get(operation.name)) is None:
        raise MissingGradient(f"kernels.{operation.name} has no gradient")
    places = dict(operation.places)
    names = set(compress(places, wanted))
    taken = itemgetter(*(places.pop(name) for name in list(inspect.signature(rule).parameters)[1:]))
    return _Binding(rule, taken, list(places.items()), names)


# Elementwise steps


def _same(value: Any) -> Any:
    return value


def _is_zero(x: Any) -> Any:
    return x == 0


def _is_equal(x: Any, y: Any) -> Any:
    return x == y


def _shared_among_ties(dy: Any, x: Any, y: Any, ties: Any) -> Any:
    return select(x == y, dy / dy.type(ties), 0)


def _one_for_zero(x: Any) -> Any:
    return select(x == 0, 1, x)


def _times_the_others(dy: Any, x: Any, product: Any, zeros: Any) -> Any:
    """`product` leaves the zeros out."""
    return select(zeros == select(x == 0, 1, 0), dy * (product / _one_for_zero(x)), 0)


MAPPED: Sequence[Callable[..., Any]] = (
    *(_same, _is_zero, _is_equal, _shared_among_ties, _one_for_zero, _times_the_others),
    *TIMES_SLOPE.values(),
)
"""Every function that a rule passes to `map`."""


def _as(array: Any, dtype: Any) -> Any:
    return array if array.dtype == dtype else kernels.map(_same, array, dtype=dtype)


def _with_rank_of(array: Any, shape: Sequence[int]) -> Any:
    """For a shape that is the array's if it has as many axes. A needless reshape would cost the host time."""
    return array if array.ndim == len(shape) else array.reshape(shape)


def _summed_to(array: Any, shape: Sequence[int], dtype: Any) -> Any:
    """The gradient of an array of that shape and dtype, from the gradient of its broadcast."""
    if array.ndim == len(shape) and array.shape == shape:
        return _as(array, dtype)
    added = array.ndim - len(shape)
    axes = tuple(at for at in range(array.ndim) if at < added or shape[at - added] != array.shape[at])
    if axes:
        array = kernels.sum(_as(array, dtype) if dtype.itemsize > array.dtype.itemsize else array, axes)
    return _as(array, dtype).reshape(shape)


# Rules


def _activation(call: _Forward, x: Any, name: str) -> RecordedCall:
    return RecordedCall(
        call.run(), (x,), lambda dy, x: [kernels.map(TIMES_SLOPE[name], dy, x, dtype=x.dtype)]
    )


def _matmul(call: _Forward, a: Any, b: Any, bias: Any, activation: Any, dtype: Any) -> RecordedCall:
    if callable(activation):
        raise MissingGradient("kernels.matmul has no gradient if its activation is a function")
    if a.dtype.itemsize == 1:
        raise MissingGradient("kernels.matmul has no gradient for operands of 8 bits")
    wanted, functions = call.wanted, call.functions

    def backward(dy: Any, a: Any, b: Any, bias: Any) -> Sequence[Any]:
        if activation:  # Making the product again costs less memory than keeping it unrounded.
            total = kernels.matmul(a, b, bias=bias, dtype="float64" if a.dtype.itemsize == 8 else "float32")
            dy = kernels.map(TIMES_SLOPE[activation], dy, total, dtype=dy.dtype)
        left, right = (
            a.reshape(1, *a.shape) if a.ndim == 1 else a,
            b.reshape(*b.shape, 1) if b.ndim == 1 else b,
        )
        batch = dy.shape[: dy.ndim - (a.ndim > 1) - (b.ndim > 1)]
        dy = _with_rank_of(dy, (*batch, left.shape[-2], right.shape[-1]))
        da = db = None
        dbias = _summed_to(dy, bias.shape, bias.dtype) if "bias" in wanted else None
        dy = _as(dy, a.dtype)
        if "a" in wanted:
            da = _summed_to(kernels.matmul(dy, right.swapaxes(-1, -2)), left.shape, a.dtype)
            da = _with_rank_of(da, a.shape)
        if "b" in wanted:
            if right.ndim == 2 < dy.ndim:  # The sum over the batch is then part of the product.
                rows = math.prod(dy.shape[:-1])
                left, dy = left.reshape(rows, left.shape[-1]), dy.reshape(rows, dy.shape[-1])
            if functions.is_transposed(right):
                db = kernels.matmul(dy.swapaxes(-1, -2), left).swapaxes(-1, -2)
            else:
                db = kernels.matmul(left.swapaxes(-1, -2), dy)
            db = _with_rank_of(_summed_to(db, right.shape, b.dtype), b.shape)
        return da, db, dbias

    return RecordedCall(call.run(), (a, b, bias), backward)


def _attention(
    call: _Forward, q: Any, k: Any, v: Any, mask: Any, key_lengths: Any, causal: Any, window: Any, scale: Any
) -> RecordedCall:
    options = {"causal": causal, "window": window, "scale": scale}
    attention = partial(kernels.attention, stream=call.stream, client=call.client)
    y, lse = attention(q, k, v, mask=mask, key_lengths=key_lengths, return_lse=True, **options)

    def backward(given: Any, mask: Any, key_lengths: Any, *saved: Any) -> Sequence[Any]:
        found = kernels.attention_backward(given[0], *saved, mask=mask, key_lengths=key_lengths, **options)
        return *found, MissingGradient("kernels.attention has no gradient for 'mask'")

    return RecordedCall((y, None), (mask, key_lengths, q, k, v, y, lse), backward)


def _reduced_axes(x: Any, axis: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """And the shape that `keepdims` would give."""
    listed = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = tuple(int(each) % x.ndim for each in listed)
    return axes, tuple(1 if at in axes else length for at, length in enumerate(x.shape))


def _sum(call: _Forward, x: Any, axis: Any, keepdims: bool) -> RecordedCall:
    y, (_, kept), shape, spread = call.run(), _reduced_axes(x, axis), x.shape, call.functions.broadcast_to
    return RecordedCall(y, (), lambda dy: [spread(dy.reshape(kept), shape)])


def _mean(call: _Forward, x: Any, axis: Any, keepdims: bool) -> RecordedCall:
    y, _, spread = _sum(call, x, axis, keepdims)
    count = math.prod([x.shape[at] for at in _reduced_axes(x, axis)[0]])
    divide = call.functions.divide
    return RecordedCall(y, (), lambda dy: spread(divide(dy, count)))


def _extreme(call: _Forward, x: Any, axis: Any, keepdims: bool) -> RecordedCall:
    y, (axes, kept) = call.run(), _reduced_axes(x, axis)

    def backward(dy: Any, x: Any, y: Any) -> Sequence[Any]:
        y = y.reshape(kept)
        ties = kernels.sum(kernels.map(_is_equal, x, y, dtype="float32"), axes, keepdims=True)
        return [kernels.map(_shared_among_ties, dy.reshape(kept), x, y, ties, dtype=x.dtype)]

    return RecordedCall(y, (x, y), backward)


def _prod(call: _Forward, x: Any, axis: Any, keepdims: bool) -> RecordedCall:
    y, (axes, kept) = call.run(), _reduced_axes(x, axis)

    def backward(dy: Any, x: Any) -> Sequence[Any]:
        wide = "float64" if x.dtype.itemsize == 8 else "float32"
        product = kernels.prod(kernels.map(_one_for_zero, x, dtype=wide), axes, keepdims=True)
        zeros = kernels.sum(kernels.map(_is_zero, x, dtype="float32"), axes, keepdims=True)
        return [kernels.map(_times_the_others, dy.reshape(kept), x, product, zeros, dtype=x.dtype)]

    return RecordedCall(y, (x,), backward)


def _transpose(call: _Forward, x: Any, is_reversed: bool, axes: Sequence[int]) -> RecordedCall:
    y, order = call.run(), [int(axis) % x.ndim for axis in axes]
    inverse = None if is_reversed else tuple(map(order.index, range(x.ndim)))
    return RecordedCall(y, (), lambda dy: [kernels.transpose(dy, inverse)])


def _scan(call: _Forward, x: Any, axis: Any, operator: Any, exclusive: bool) -> RecordedCall:
    if operator != "sum":
        raise MissingGradient(f"kernels.scan has no gradient with op={operator!r}")
    y, shape, flip = call.run(), x.shape, call.functions.flip
    along = 0 if axis is None else int(axis)

    def backward(dy: Any) -> Sequence[Any]:
        return [flip(kernels.scan(flip(dy, (along,)), along, "sum", exclusive), (along,)).reshape(shape)]

    return RecordedCall(y, (), backward)


def _softmax(call: _Forward, x: Any, axis: Any) -> RecordedCall:
    y = call.run()
    return RecordedCall(y, (y,), lambda dy, y: [kernels.softmax_backward(dy, y, axis)])


def _rms_norm(call: _Forward, x: Any, weight: Any, eps: Any) -> RecordedCall:
    return RecordedCall(
        call.run(), (x, weight), lambda dy, x, weight: kernels.rms_norm_backward(dy, x, weight, eps)
    )


def _layer_norm(call: _Forward, x: Any, weight: Any, bias: Any, eps: Any) -> RecordedCall:
    bias_dtype = bias.dtype if "bias" in call.wanted else None

    def backward(dy: Any, x: Any, weight: Any) -> Sequence[Any]:
        dx, dweight, dbias = kernels.layer_norm_backward(dy, x, weight, eps)
        if bias_dtype is not None and bias_dtype != dbias.dtype:
            dbias = _summed_to(dy, dbias.shape, bias_dtype)
        return dx, dweight, dbias

    return RecordedCall(call.run(), (x, weight), backward)


def _cross_entropy(
    call: _Forward, logits: Any, targets: Any, weight: Any, ignore_index: Any, reduction: Any, smoothing: Any
) -> RecordedCall:
    def backward(dloss: Any, logits: Any, targets: Any, weight: Any) -> Sequence[Any]:
        dlogits = kernels.cross_entropy_backward(
            dloss,
            logits,
            targets,
            ignore_index,
            weight=weight,
            reduction=reduction,
            label_smoothing=smoothing,
        )
        return dlogits, None, MissingGradient("kernels.cross_entropy has no gradient for 'weight'")

    return RecordedCall(call.run(), (logits, targets, weight), backward)


_RULES: dict[str, Callable[..., RecordedCall]] = {
    **dict.fromkeys(("gelu", "relu", "silu", "sigmoid"), _activation),
    "matmul": _matmul,
    "attention": _attention,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "cross_entropy": _cross_entropy,
    "sum": _sum,
    "mean": _mean,
    "max": _extreme,
    "min": _extreme,
    "prod": _prod,
    "transpose": _transpose,
    "scan": _scan,
    "cumsum": _scan,
}
