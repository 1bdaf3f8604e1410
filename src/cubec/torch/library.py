"""The library's operations as PyTorch's operators, for its tracers and its autograd.

`torch.ops.cubec.NAME(operands, options, scalars, device)` gives a list of the results. `options` is the text
of the planner's options, and `device` is for an operation with no operands. `scalars` is None if there are
none, since `torch.export` cannot save that list empty. An eager call goes round the dispatcher, which would
take longer than the call does.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

import cubec.kernels as kernels
from cubec.kernels.framework.operands import option_value
from cubec.kernels.framework.views import ArrayType, packed_strides
from cubec.kernels.operations.operation import OPERATIONS, Operation
from cubec.runtime.device import is_capturing
from cubec.runtime.dtypes import named_dtype
from cubec.runtime.interop.frameworks.torch import ADAPTER
from cubec.runtime.interop.frameworks.torch.tracing import TRACED, needs_operator
from cubec.torch.autograd import call_with_gradient, refuse_tangents
from cubec.torch.dynamo import call_operator
from cubec.torch.options import options_in, text_of

_LIBRARY = torch.library.Library("cubec", "FRAGMENT")


def call(
    operation: Operation,
    given: tuple[Any, ...],
    options: tuple[Any, ...],
    stream: object,
    client: Any,
    scalars: Sequence[Any],
) -> Any:
    """For a call with a tensor that is traced or requires grad."""
    count, is_traced = len(operation._outs), False
    for array in given:
        if array is not None:
            if not isinstance(array, TRACED):
                return operation.run(given, options, stream, client, scalars)
            is_traced = is_traced or needs_operator(array)
    if is_traced:
        numbers = int, float, torch.SymInt, torch.SymFloat
        if stream is None and client is None and all(isinstance(each, numbers) for each in scalars):
            return call_operator(operation.name, count, given, option_value(operation.name, options), scalars)
    elif _can_differentiate(given[-count:], scalars):
        return call_with_gradient(operation, given[:-count], options, scalars, stream, client)
    # It runs as a launch does: a tracer is refused, and backward raises.
    return operation.run(given, options, stream, client, scalars)


def _can_differentiate(outs: Sequence[Any], scalars: Sequence[Any]) -> bool:
    for out in outs:
        if out is not None:
            return False
    for scalar in scalars:
        if getattr(scalar, "requires_grad", False):
            return False
    return not is_capturing()


def prepare(options: tuple[Any, ...]) -> str:
    """Defines the operators, and gives the text that one takes for these options."""
    register_library()
    return text_of(options)


def register_library() -> None:
    """Defines the library's operators, for a graph that another process traced."""
    # All of them, since PyTorch may load a backward graph from its cache and never trace it.
    for function in vars(kernels)["__all__"]:
        getattr(kernels, function)
    for name in list(OPERATIONS):
        _define(name)


@cache
def _define(name: str) -> None:
    schema = f"{name}(Tensor?[] operands, str options, Scalar[]? scalars, Device? device) -> Tensor[]"
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, partial(_run, name), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, partial(_differentiate, name), "Autograd")
    torch.library.register_fake(f"cubec::{name}", partial(_empty_results, name), lib=_LIBRARY)


def _run(name: str, operands: list[Any], options: str, scalars: Any, device: Any) -> list[Any]:
    operation = OPERATIONS[name]
    outs = operation.no_outs if operands else _empty_results(name, operands, options, scalars, device)
    return _listed(operation.run((*operands, *outs), options_in(options), None, None, scalars or ()))


def _differentiate(name: str, operands: list[Any], options: str, scalars: Any, device: Any) -> Any:
    refuse_tangents(f"kernels.{name}", operands)
    if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in operands):
        return _listed(call_with_gradient(OPERATIONS[name], operands, options_in(options), scalars or ()))
    with torch._C._AutoDispatchBelowAutograd():
        return getattr(torch.ops.cubec, name).default(operands, options, scalars, device)


def _listed(results: Any) -> list[Any]:
    if type(results) is not tuple:
        return [results]
    first = next(each for each in results if each is not None)
    return [first.new_empty(0, dtype=torch.bool) if each is None else each for each in results]


def _empty_results(name: str, operands: list[Any], options: str, scalars: Any, device: Any) -> list[Any]:
    device = device or next(each.device for each in operands if each is not None)
    types = [
        None if each is None else ArrayType(tuple(each.shape), named_dtype(ADAPTER.dtype_name(each.dtype)))
        for each in operands
    ]
    with _disable_current_modes():  # Translating a function of the user's reads real tensors.
        made = OPERATIONS[name].result_types(types, options_in(options))
    results = tuple(
        each
        and torch.empty_strided(
            each.shape, packed_strides(each.shape), dtype=ADAPTER.own_dtype(each.dtype), device=device
        )
        for each in made
    )
    return _listed(results)
