"""Gives a call of the library the gradient that `kernels.gradients` has for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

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
                first = next(each for each in given if each is not None)
                gradient = missing_gradient(first, *wanted, str(gradient))
            results.append(gradient)
        return tuple(results)


def _refuse(gradient: Any, shape: Any, dtype: Any, cause: str) -> Any:
    """It raises when it runs. A compiler traces the backward pass even of a program that never makes one."""
    raise RuntimeError(
        f"{cause}, but backward has reached its result. Make the call in a cubec.torch.op with a backward; "
        "or if the result is a constant, pass detached tensors, or make the call under torch.no_grad()"
    )


_SCHEMA = "(Tensor gradient, SymInt[] shape, ScalarType dtype, str cause) -> Tensor"
missing_gradient = torch.library.custom_op(
    "cubec::missing_gradient", _refuse, mutates_args=(), schema=_SCHEMA
)
missing_gradient.register_fake(lambda gradient, shape, dtype, cause: gradient.new_empty(shape, dtype=dtype))
