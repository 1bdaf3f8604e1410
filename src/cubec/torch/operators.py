"""`cubec.torch.op`: a function that launches kernels, as an operator of PyTorch's."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch

from cubec.diagnostics import LaunchError
from cubec.runtime.dry_runs import dry_run
from cubec.torch.autograd import missing_gradient

_Function = Callable[..., Any]
_RESULT = "result"


def op(
    function: _Function | None = None,
    /,
    *,
    backward: _Function | None = None,
    mutates: Sequence[str] = (),
    name: str | None = None,
) -> Any:
    """Makes an operator of a function of tensors that launches kernels. Its annotations give the schema.

    `backward` takes the gradient of each result, and then by name those of the function's parameters that it
    needs, or `result`. It returns a gradient for each tensor of floats among the arguments. `mutates` names
    the tensors that the function writes.
    """
    if function is None:
        return partial(op, backward=backward, mutates=mutates, name=name)
    if name is None:
        name = "cubec::" + re.sub(r"\W+|_{2,}", "_", f"{function.__module__}.{function.__qualname__}").strip(
            "_"
        )
    if backward and mutates:
        raise LaunchError(f"{name}: PyTorch takes no backward for a function that writes its arguments")
    operator = _operator(name, function, (mutates,) if isinstance(mutates, str) else mutates)
    if not mutates:
        rule = _Backward(name, function, backward)
        operator.register_autograd(rule.backward, setup_context=rule.save)
    return operator


def _operator(name: str, function: _Function, mutates: Sequence[str]) -> Any:
    @wraps(function)
    def without_launches(*args: Any, **keywords: Any) -> Any:
        with dry_run():
            return function(*args, **keywords)

    operator = torch.library.custom_op(name, function, mutates_args=mutates)
    operator.register_fake(without_launches)
    return operator


class _Backward:
    def __init__(self, name: str, forward: _Function, function: _Function | None) -> None:
        self._name, parameters = name, inspect.signature(forward).parameters
        self._positional = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
        self._operator, self._saved = None, list[str]()
        if function is None:
            return
        self._operator = _operator(f"{name}_backward", function, ())
        own = list(inspect.signature(function).parameters)
        self._saved = [each for each in own if each in parameters or each == _RESULT]
        self._gradients = len(own) - len(self._saved)
        if not self._gradients or own[self._gradients :] != self._saved:
            raise LaunchError(
                f"{name}: its backward must take the gradients first, and then any of "
                f"({', '.join([*parameters, _RESULT])}), but takes ({', '.join(own)})"
            )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None) -> None:
        named = {
            _RESULT: output,
            **dict(zip(self._positional, inputs, strict=True)),
            **(keyword_only_inputs or {}),
        }
        leaves, ctx.tree = torch.utils._pytree.tree_flatten({name: named[name] for name in self._saved})
        ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in leaves))
        ctx.constants = [None if isinstance(each, torch.Tensor) else each for each in leaves]
        leaves, ctx.inputs = torch.utils._pytree.tree_flatten(list(inputs), _holds_no_tensors)
        ctx.types = [(each.shape, each.dtype) if _is_differentiable(each) else None for each in leaves]

    def backward(self, ctx: Any, *given: Any) -> tuple[Any, ...]:
        types = [each for each in ctx.types if each]
        if self._operator is None:
            first = next(each for each in torch.utils._pytree.tree_leaves(given) if each is not None)
            found = [missing_gradient(first, *each, f"{self._name} has no gradient") for each in types]
        else:
            if len(given) != self._gradients:
                raise LaunchError(
                    f"{self._name}: its backward must take a gradient for each of {len(given)} results, "
                    f"and then the function's parameters, but takes {self._gradients} that are none of those"
                )
            pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
            saved = ctx.tree.unflatten([constant if tensor is None else tensor for tensor, constant in pairs])
            # A kernel may take only buffers, and autograd gives a sum's gradient as a broadcast.
            given = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, given)
            found = torch.utils._pytree.tree_leaves(self._operator(*given, **saved))
        if len(found) != len(types):
            raise LaunchError(
                f"{self._name}: its backward must return a gradient for each of the {len(types)} tensors of "
                f"floats among the arguments, but returns {len(found)}"
            )
        rest = iter(found)
        return tuple(ctx.inputs.unflatten([each and next(rest) for each in ctx.types]))


def _holds_no_tensors(value: object) -> bool:
    return not any(isinstance(each, torch.Tensor) for each in torch.utils._pytree.tree_leaves(value))


def _is_differentiable(value: object) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_floating_point() or value.is_complex())
