"""Gives a call of the library the gradient that `kernels.gradients` has for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from cubec.diagnostics import LaunchError
from cubec.kernels import gradients
from cubec.kernels.operations.operation import Operation

_FUNCTIONS = gradients.ArrayFunctions(
    torch.broadcast_to, torch.flip, lambda matrix: matrix.stride(-2) == 1 and matrix.stride(-1) != 1
)


def call_with_gradient(
    operation: Operation,
    operands: Sequence[Any],
    options: tuple[Any, ...],
    scalars: Sequence[Any],
    stream: object = None,
    client: Any = None,
) -> Any:
    return CubecOperation.apply((operation, options, scalars, stream, client), *operands)


class CubecOperation(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: Any, *operands: Any) -> Any:
        operation, options, scalars, stream, client = call
        wanted = context.needs_input_grad[1:]
        context.types = types = []
        for place, is_wanted in enumerate(wanted):
            types.append((operands[place].shape, operands[place].dtype) if is_wanted else None)
        try:
            result, saved, context.rule = gradients.record(
                operation, operands, options, scalars, wanted, _FUNCTIONS, stream, client
            )
        except gradients.MissingGradient as error:
            missing = [error.with_traceback(None)] * len(operands)
            context.rule = lambda gradient: missing
            return operation((*operands, *operation.no_outs), options, stream, client, scalars)
        context.save_for_backward(*saved)
        return result

    @staticmethod
    def backward(context: Any, *given: Any) -> tuple[Any, ...]:
        found = context.rule(given[0] if len(given) == 1 else given, *context.saved_tensors)
        results: list[Any] = [None]
        for place, wanted in enumerate(context.types):
            gradient = wanted and found[place]
            if isinstance(gradient, gradients.MissingGradient):
                present = [each for each in given if each is not None]
                gradient = missing_gradient(present, *wanted, str(gradient))
            results.append(gradient)
        return tuple(results)


def refuse_tangents(name: str, tensors: Iterable[Any]) -> None:
    """PyTorch would drop the tangents of an operator's arguments, and say nothing."""
    if forward_ad._current_level >= 0:
        for tensor in tensors:
            if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:
                raise LaunchError(
                    f"{name}: a tensor has a tangent, and there is no forward-mode derivative; "
                    "pass its detach(), or use backward"
                )


class Overwritten(torch.autograd.Function):  # type: ignore[misc]
    """Marks a tensor as written by an operator that has no gradient and that read `sources`."""

    @staticmethod
    def forward(context: Any, tensor: Any, name: str, *sources: Any) -> Any:
        context.mark_dirty(tensor)
        context.cause = f"{name} has no gradient"
        context.types = [(each.shape, each.dtype) for each in (tensor, *sources)]
        return tensor

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        own, *others = (missing_gradient([gradient], *each, context.cause) for each in context.types)
        return own, None, *others


def _refuse(given: Sequence[Any], shape: Any, dtype: Any, cause: str) -> Any:
    """It raises when it runs. A compiler traces the backward pass even of a program that never makes one."""
    # A compiled backward pass also reaches the results that the loss does not depend on, with zeros.
    if not any(each.any() for each in given):
        return given[0].new_zeros(shape, dtype=dtype)
    raise RuntimeError(
        f"{cause}, but backward has reached its result. Make the call in a cubec.torch.op with a backward; "
        "or if the result is a constant, pass detached tensors, or make the call under torch.no_grad()"
    )


_SCHEMA = "(Tensor[] given, SymInt[] shape, ScalarType dtype, str cause) -> Tensor"
missing_gradient = torch.library.custom_op(
    "cubec::missing_gradient", _refuse, mutates_args=(), schema=_SCHEMA
)
missing_gradient.register_fake(lambda given, shape, dtype, cause: given[0].new_empty(shape, dtype=dtype))
