"""Gives a call its backward function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.tree_util import Partial

from cubec.diagnostics import LaunchError
from cubec.jax.calls import varying_alike

Recorder = Callable[..., tuple[Any, Any, Callable[..., Sequence[Any]]]]
"""Takes the arrays, and returns the results, the arrays to save, and the backward function.

That takes the results' gradients and what was saved, and returns a gradient or None for each array. The
gradient of a result is None if the result holds integers.
"""


def with_backward(title: str, forward: Callable[..., Any], record: Recorder, arrays: Sequence[Any]) -> Any:
    """Returns `forward(*arrays)`. Under `jax.grad`, `record` makes the call instead."""
    # Out here, JAX knows to add up the devices' gradients of an array that they share.
    arrays = varying_alike(arrays)
    types = [jax.typeof(array) for array in arrays]

    def run_forward(*arrays: Any) -> Any:
        # Every array gets a gradient, and XLA drops the unused. What is saved must not depend on which are
        # wanted, since JAX keeps only the last structure that a jitted function saved.
        results, saved, backward = record(*arrays)
        return results, Partial(backward, saved)

    def run_backward(recorded: Any, cotangents: Any) -> tuple[Any, ...]:
        given = jax.tree.map(lambda each: each if is_inexact(each) else None, cotangents)
        if not jax.tree.leaves(given):
            return (None,) * len(types)
        return tuple(map(partial(_fitted, title), recorded.func(given, *recorded.args), types))

    function = jax.custom_vjp(forward)
    function.defvjp(run_forward, run_backward)
    return function(*arrays)


def in_one_piece(function: Callable[..., Any], *arrays: Any) -> Any:
    """Calls it so that JAX cannot hoist a part of it, such as a constant, out of a loop.

    If it hoists one from a `custom_vjp`, JAX 0.10 and 0.11 give a second derivative the wrong saved arrays.
    """
    traced, types = jax.make_jaxpr(function, return_shape=True)(*arrays)

    def flat(constants: Any, arrays: Any) -> Any:
        return jax.core.eval_jaxpr(traced.jaxpr, constants, *arrays)

    def mapped(size: int, are_mapped: Any, *given: Any) -> Any:
        leaves, tree = jax.tree.flatten(given)
        axes = [0 if each else None for each in jax.tree.leaves(are_mapped)]
        results = in_one_piece(
            jax.vmap(lambda *each: flat(*tree.unflatten(each)), axes, axis_size=size), *leaves
        )
        return results, [True] * len(results)

    whole = custom_vmap(flat)
    whole.def_vmap(mapped)
    return jax.tree.structure(types).unflatten(whole(traced.consts, arrays))


def refusal(message: str) -> Callable[..., Sequence[Any]]:
    """The backward function of what has no gradient. JAX calls it only if the loss depends on the results."""

    def backward(*_: Any) -> Sequence[Any]:
        raise NotImplementedError(f"{message}; to treat an array as a constant, use jax.lax.stop_gradient")

    return backward


def refusing(array: Any, reason: Callable[[], str | None]) -> Any:
    """The same array. A backward pass that needs its gradient raises, if there is then a reason to."""

    def backward(gradient: Any, _: Any) -> Sequence[Any]:
        return refusal(message)() if (message := reason()) else [gradient]

    return with_backward("", lambda x: x, lambda x: (x, (), backward), [array])


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _fitted(title: str, gradient: Any, wanted: Any) -> Any:
    if gradient is None or not is_inexact(wanted):
        return None
    if getattr(gradient, "shape", None) != wanted.shape:
        found = f"has the shape {list(gradient.shape)}" if hasattr(gradient, "shape") else "is no array"
        raise LaunchError(f"{title}: the gradient of an array of shape {list(wanted.shape)} {found}")
    gradient = jnp.asarray(gradient, wanted.dtype)
    if jax.typeof(gradient).sharding.spec != wanted.sharding.spec:
        gradient = jax.sharding.reshard(gradient, wanted.sharding)
    return varying_alike([gradient], wanted)[0]
