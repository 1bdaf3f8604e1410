"""Puts a call of a function of cubec's arrays into what JAX is tracing."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cubec.diagnostics import LaunchError
from cubec.jax.capturing import TracerInside, capture
from cubec.jax.ffi import DTYPE_CODES
from cubec.jax.handler import CALLEES, Callee, target
from cubec.runtime.arrays import Array

_names: dict[Hashable, str] = {}
"""Of each callee, by the key of its capture."""


class Skeleton(NamedTuple):
    """A pytree without its arrays."""

    tree: Any
    leaves: tuple[Any, ...]
    places: tuple[int, ...]
    """Of the arrays among the leaves."""

    @staticmethod
    def of(value: Any) -> tuple[Skeleton, list[jax.Array]]:
        """With the arrays. NumPy's become JAX's."""
        leaves, tree = jax.tree.flatten(value)
        arrays = {at: jnp.asarray(leaf) for at, leaf in enumerate(leaves) if _is_array(leaf)}
        rest = tuple(None if at in arrays else leaf for at, leaf in enumerate(leaves))
        return Skeleton(tree, rest, tuple(arrays)), list(arrays.values())

    def filled(self, arrays: Sequence[Any]) -> Any:
        leaves = list(self.leaves)
        for place, array in zip(self.places, arrays, strict=True):
            leaves[place] = array
        return self.tree.unflatten(leaves)


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def split(title: str, value: Any) -> tuple[Skeleton, list[jax.Array]]:
    """As `Skeleton.of`, for the arguments of a call. Functions among them keep their variables' values."""
    skeleton, arrays = Skeleton.of(value)
    for leaf in skeleton.leaves:
        if hasattr(type(leaf), "__dlpack__"):
            kind = type(leaf).__module__.partition(".")[0]
            raise LaunchError(f"{title}: an array of {kind} is among JAX's; convert it with jnp.from_dlpack")
    try:
        return skeleton._replace(leaves=capture(skeleton.leaves).value), arrays
    except TracerInside as error:
        raise LaunchError(
            f"{title}: a function reads a tracer from outside itself, in {error}; pass it as an argument"
        ) from None


def stage(title: str, function: Callable[..., Any], arguments: Any, results: Any) -> Any:
    """Has XLA call `function(arguments, results)`, with an Array for each array of the two pytrees.

    A leaf of `results` is a shape and a dtype, or else an array that the result holds at the start.
    """
    skeleton, operands = split(title, arguments)
    wanted, tree = jax.tree.flatten(results)
    starts = {place: each for place, each in enumerate(wanted) if _is_array(each)}
    count = len(operands)
    operands = varying_alike([*operands, *map(jnp.asarray, starts.values())])
    aliases = dict(enumerate(starts, count))
    for operand, place in aliases.items():
        wanted[place] = operands[operand]
    for each in (*operands, *wanted):
        if str(each.dtype) not in DTYPE_CODES.values():
            raise LaunchError(
                f"{title}: a kernel cannot take an array of {each.dtype} from XLA; "
                "convert it, or pass its bits as integers"
            )
    name = _name(title, function, skeleton, tree)
    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in wanted]
    call = jax.ffi.ffi_call(target(), types, vmap_method="sequential", input_output_aliases=aliases)
    made = [
        # Without `jax_enable_x64`, no other function takes 64 bits.
        each.astype(dtype) if (dtype := jax.dtypes.canonicalize_dtype(each.dtype)) != each.dtype else each
        for each in call(*operands, name=name)
    ]
    return tree.unflatten(varying_alike(made, *map(jax.typeof, operands)))


def varying_alike(arrays: Sequence[jax.Array], *types: Any) -> list[jax.Array]:
    """Under `shard_map`, marks each as differing between devices wherever one of them or of `types` does."""
    axes = [jax.typeof(each).manual_axis_type.varying for each in arrays]
    every = frozenset().union(*axes, *(each.manual_axis_type.varying for each in types))
    return [
        jax.lax.pcast(each, tuple(sorted(every - own, key=str)), to="varying") if own != every else each
        for each, own in zip(arrays, axes, strict=True)
    ]


def _name(title: str, function: Callable[..., Any], skeleton: Skeleton, results: Any) -> str:
    """What the executable holds in place of the Python objects.

    It is the same in each process if they can be described, so that the persistent cache finds the
    executable. Otherwise it is random, so that no other process could take it for a call of its own.
    """
    whole = capture((title, function, skeleton.leaves, skeleton.places))
    key = whole.key, skeleton.tree, results
    if key not in _names:
        count = len(skeleton.places)

        def run(operands: Sequence[Array], made: Sequence[Array]) -> None:
            function(skeleton.filled(operands[:count]), results.unflatten(made))

        callee = Callee(title, run)
        text = f"{whole.text} {skeleton.tree} {results}"
        name = f"{title}#{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        # Two may have one description, as when a notebook defines a kernel again.
        if whole.text is None or CALLEES.setdefault(name, callee) is not callee:
            name = f"{title}#{secrets.token_hex(12)}"
            CALLEES[name] = callee
        _names[key] = name
    return _names[key]
