"""`cubec.jax.op`: a function that launches kernels, as a function that JAX can transform."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import jax

from cubec.diagnostics import LaunchError
from cubec.jax.calls import Skeleton
from cubec.jax.differentiation import in_one_piece, is_inexact, with_backward
from cubec.jax.launches import stage_launch
from cubec.jax.mutables import MutableArray
from cubec.runtime.dry_runs import dry_run
from cubec.support.signatures import signature_of

_Function = Callable[..., Any]
_RESULT = "result"


def op(function: _Function | None = None, /, *, backward: _Function | None = None) -> Any:
    """Lets a function of JAX's arrays launch kernels. A `MutableArray` that it returns becomes JAX's.

    `backward` takes the gradient of each result, and then by name those of the function's parameters that it
    needs, or `result`. It returns a gradient for each array of floats among the arguments.
    """
    if function is None:
        return partial(op, backward=backward)
    if not callable(function) or not (backward is None or callable(backward)):
        raise LaunchError("cubec.jax.op takes functions; write @cubec.jax.op(backward=its_backward)")
    call = _Differentiable(function, backward) if backward else partial(_staging_launches, function)

    @wraps(function)
    def operator(*args: Any, **keywords: Any) -> Any:
        return call(*args, **keywords)

    return operator


def _staging_launches(function: _Function, /, *args: Any, **keywords: Any) -> Any:
    with dry_run(stage_launch):
        results = function(*args, **keywords)
    return jax.tree.map(lambda each: each[...] if isinstance(each, MutableArray) else each, results)


class _Differentiable:
    def __init__(self, function: _Function, backward: _Function) -> None:
        self._function, self._backward = function, backward
        self._name, self._signature = getattr(function, "__name__", "op"), signature_of(function)
        own, parameters = list(signature_of(backward).parameters), self._signature.parameters
        self._saved = [each for each in own if each in parameters or each == _RESULT]
        self._gradients = len(own) - len(self._saved)
        if not self._gradients or own[self._gradients :] != self._saved:
            raise LaunchError(
                f"{self._name}: its backward must take the gradients first, and then any of "
                f"({', '.join([*parameters, _RESULT])}), but takes ({', '.join(own)})"
            )

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        given = self._signature.bind(*args, **keywords)
        given.apply_defaults()
        names = list(given.arguments)
        skeleton, arrays = Skeleton.of(list(given.arguments.values()))
        if any(isinstance(each, MutableArray) for each in skeleton.leaves):
            raise LaunchError(
                f"{self._name}: it has a backward, so it cannot take a MutableArray; pass y[...]"
            )
        are_inexact = list(map(is_inexact, arrays))

        def named(arrays: Sequence[Any]) -> dict[str, Any]:
            return dict(zip(names, skeleton.filled(arrays), strict=True))

        def run(*arrays: Any) -> Any:
            call = inspect.BoundArguments(self._signature, named(arrays))
            return _staging_launches(self._function, *call.args, **call.kwargs)

        forward = partial(in_one_piece, run)

        def record(*arrays: Any) -> Any:
            # A second derivative goes through the backward again.
            result = with_backward(self._name, forward, record, arrays)
            known = {_RESULT: result, **named(arrays)}
            constants, saved = Skeleton.of({name: known[name] for name in self._saved})
            return (
                result,
                saved,
                lambda given, saved: self._run_backward(given, constants.filled(saved), are_inexact),
            )

        return with_backward(self._name, forward, record, arrays)

    def _run_backward(self, given: Any, saved: dict[str, Any], are_inexact: Sequence[bool]) -> list[Any]:
        gradients = given if type(given) is tuple else (given,)
        if len(gradients) != self._gradients:
            raise LaunchError(
                f"{self._name}: its backward must take a gradient for each of {len(gradients)} results, and "
                f"then parameters of the function, but takes {self._gradients} that are none of those"
            )
        returned = _staging_launches(self._backward, *gradients, **saved)
        found = jax.tree.leaves(returned, is_leaf=lambda each: each is None)
        if len(found) != sum(are_inexact):
            raise LaunchError(
                f"{self._name}: its backward must return a gradient for each of the {sum(are_inexact)} "
                f"arrays of floats among the arguments, but returns {len(found)}"
            )
        rest = iter(found)
        return [next(rest) if each else None for each in are_inexact]
