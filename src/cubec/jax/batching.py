"""How an operation does the work of `jax.vmap` in one call. With no rule here, XLA loops over the batch.

A rule takes the call, and then by name some arguments of the planner. A mapped array has the batch as its
first axis, and so does the result. A rule returns None for a case that it does not cover.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from cubec.kernels.operations.operation import Operation
from cubec.support.signatures import signature_of


class _MappedCall(NamedTuple):
    mapped: Collection[str]
    """The names of the operands that have the batch."""
    again: Callable[..., Any]
    """Makes the call, with some arguments replaced."""


def as_one_call(
    operation: Operation,
    operands: Sequence[Any],
    options: Sequence[Any],
    are_mapped: Sequence[bool | None],
    run: Callable[[Sequence[Any], tuple[Any, ...]], Any],
) -> Any:
    """`run` takes operands and options. The call has been checked as it would be without the batch."""
    if operation.name == "map":
        return run(_aligned(operands, are_mapped), tuple(options))
    if (rule := _RULES.get(operation.name)) is None:
        return None
    named = dict(zip(operation.places, (*operands, *options), strict=False))
    known = signature_of(rule).parameters
    names = list(named)[: len(operands)]
    if any(named[name] is not None and name not in known for name in names):
        return None

    def again(**changes: Any) -> Any:
        values = list((named | changes).values())
        return run(values[: len(names)], tuple(values[len(names) :]))

    call = _MappedCall([name for name, is_mapped in zip(names, are_mapped, strict=True) if is_mapped], again)
    return rule(call, **{name: value for name, value in named.items() if name in known})


def _aligned(arrays: Sequence[Any], are_mapped: Sequence[bool | None]) -> list[Any]:
    """With axes of length 1 after the batch, so that they broadcast as they would without it."""
    pairs = list(zip(arrays, map(bool, are_mapped), strict=True))
    rank = max(array.ndim - is_mapped for array, is_mapped in pairs)
    return [
        jnp.expand_dims(array, range(1, rank + 2 - array.ndim)) if is_mapped else array
        for array, is_mapped in pairs
    ]


def _elementwise(call: _MappedCall, x: Any) -> Any:
    return call.again()


def _norm(call: _MappedCall, x: Any, weight: Any, bias: Any) -> Any:
    return call.again() if call.mapped == ["x"] else None


def _along_axis(call: _MappedCall, x: Any, axis: Any) -> Any:
    if axis is None:
        return call.again(x=jnp.reshape(x, (len(x), x.size // (len(x) or 1))), axis=1)
    return call.again(axis=int(axis) % (x.ndim - 1) + 1)


def _reduction(call: _MappedCall, x: Any, axis: Any) -> Any:
    axes = range(x.ndim - 1) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    return call.again(axis=tuple(int(each) % (x.ndim - 1) + 1 for each in axes))


def _matmul(call: _MappedCall, a: Any, b: Any, bias: Any) -> Any:
    if "bias" in call.mapped:
        return None
    are_mapped = "a" in call.mapped, "b" in call.mapped
    is_row, is_column = a.ndim - are_mapped[0] == 1, b.ndim - are_mapped[1] == 1
    if call.mapped == ["a"] and b.ndim <= 2:
        return call.again()
    if call.mapped == ["b"] and is_column and bias is None:
        return jnp.moveaxis(call.again(b=b.T), -1, 0)
    a, b = _aligned([a[..., None, :] if is_row else a, b[..., None] if is_column else b], are_mapped)
    return jnp.squeeze(call.again(a=a, b=b), (-2,) * is_row + (-1,) * is_column)


def _attention(call: _MappedCall, q: Any, k: Any, v: Any, mask: Any) -> Any:
    return call.again() if call.mapped == ["q", "k", "v"] else None


_NAMES: dict[Callable[..., Any], str] = {
    _elementwise: "gelu relu silu sigmoid",
    _norm: "layer_norm rms_norm",
    _along_axis: "softmax scan cumsum",
    _reduction: "sum prod mean max min argmax argmin",
    _matmul: "matmul",
    _attention: "attention",
}
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}
