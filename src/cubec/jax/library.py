"""Makes a call of `cubec.kernels` on JAX's tracers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

import cubec.kernels as kernels
from cubec.diagnostics import LaunchError
from cubec.jax import batching
from cubec.jax.calls import Skeleton, split, stage
from cubec.jax.differentiation import is_inexact, refusal, refusing, with_backward
from cubec.kernels import gradients
from cubec.kernels.framework.operands import option_value
from cubec.kernels.framework.views import ArrayType
from cubec.kernels.operations.operation import Operation
from cubec.runtime.arrays import as_shape
from cubec.runtime.dtypes import element_dtype


def _divide(array: Any, count: int) -> Any:
    wide = array.astype("float32") if array.dtype.itemsize < 4 else array
    return (wide / float(count)).astype(array.dtype)


_FUNCTIONS = gradients.ArrayFunctions(jnp.broadcast_to, jnp.flip, divide=_divide)


def call(
    operation: Operation,
    given: Sequence[Any],
    options: tuple[Any, ...],
    stream: object,
    client: object,
    scalars: Sequence[Any],
) -> Any:
    title, first_out = f"kernels.{operation.name}", len(given) - len(operation.no_outs)
    _check_unplaced(title, out=given[first_out:], stream=[stream], client=[client])
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(options)):
        raise LaunchError(f"{title}: an option is a tracer, but decides which kernels run; make it static")
    names = [operation._name_of(slot, len(given)) for slot in range(first_out)]
    rule, operands = _GradientRule(operation, names), list(given[:first_out])
    for slot, (name, operand) in enumerate(zip(names, operands, strict=True)):
        is_optional = name in operation._optional
        if is_optional and isinstance(operand, jax.Array) and is_inexact(operand):
            operands[slot] = refusing(operand, partial(rule.missing.get, name))
        elif not (hasattr(type(operand), "__dlpack__") or (is_optional and operand is None)):
            cause = f"it is a {type(operand).__name__}, not an array; make one with jnp.asarray"
            raise LaunchError(f"{title}: cannot take '{name}': {cause}")
    scalars = [
        refusing(each, lambda: f"{title} has no gradient for a scalar")
        if isinstance(each, jax.Array)
        else each
        for each in scalars
    ]
    skeleton, arrays = split(title, (operands, option_value(operation.name, options), scalars))

    def forward(*arrays: Any) -> Any:
        return _staged(operation, *skeleton.filled(arrays))

    return with_backward(title, forward, lambda *arrays: rule.record(*skeleton.filled(arrays)), arrays)


class _GradientRule:
    """Runs an operation's rule for one call."""

    def __init__(self, operation: Operation, names: Sequence[str]) -> None:
        self._operation, self._names = operation, names
        self.missing: dict[str, str] = {}
        """Why an optional operand has no gradient. The backward pass learns that before it reaches it."""

    def record(self, operands: Sequence[Any], options: Any, scalars: Sequence[Any]) -> Any:
        skeleton, traced = Skeleton.of(scalars)
        if not traced:
            return self._record(operands, options, scalars)

        def backward(gradient: Any, kept: Any) -> Any:
            # A rule keeps its scalars where JAX cannot see them, so it must run again here.
            _, saved, of_operands = self._record(kept[0], options, skeleton.filled(kept[1]))
            return [*of_operands(gradient, saved), *[None] * len(kept[1])]

        return _staged(self._operation, operands, options, scalars), (operands, traced), backward

    def _record(self, operands: Sequence[Any], options: Any, scalars: Sequence[Any]) -> Any:
        operation = self._operation
        wanted = [each is not None and is_inexact(each) for each in operands]
        try:
            result, saved, backward = gradients.record(
                operation, operands, options, scalars, wanted, _FUNCTIONS
            )
        except gradients.MissingGradient as error:
            return _staged(operation, operands, options, scalars), (), refusal(str(error))
        present = [name for name, each in zip(self._names, operands, strict=True) if each is not None]

        def of_operands(gradient: Any, saved: Any) -> Sequence[Any]:
            found = dict(zip(self._names, backward(gradient, *saved), strict=False))
            for name in present:
                if isinstance(found.get(name), gradients.MissingGradient):
                    if name not in operation._optional:
                        raise found[name]
                    self.missing[name] = str(found.pop(name))
            return [found.get(name) for name in present]

        return result, saved, of_operands


def defer(function: Callable[..., Any], keywords: dict[str, Any], shape: Any, dtype: Any) -> Any:
    """Its result depends on no float in a way that has a gradient."""
    title = f"kernels.{function.__name__}"
    _check_unplaced(title, **{name: [keywords.pop(name)] for name in ("out", "stream", "client")})
    skeleton, arrays = split(title, (function.__name__, keywords))
    result = jax.ShapeDtypeStruct(as_shape(shape), element_dtype(dtype))
    return stage(title, _run_function, skeleton.filled(jax.lax.stop_gradient(arrays)), result)


def _check_unplaced(title: str, **choices: Sequence[object]) -> None:
    for name, values in choices.items():
        if any(value is not None for value in values):
            raise LaunchError(
                f"{title}: XLA chooses the memory, the stream and the device; leave out '{name}'"
            )


def _staged(operation: Operation, operands: Sequence[Any], options: Any, scalars: Sequence[Any]) -> Any:
    title = f"kernels.{operation.name}"
    for each in jax.tree.leaves(operands):
        if not all(isinstance(length, int) for length in each.shape):
            raise LaunchError(
                f"{title}: the shape {each.shape} is symbolic; trace the call with fixed lengths"
            )
    types = [None if each is None else ArrayType(each.shape, each.dtype) for each in operands]
    results = [each and jax.ShapeDtypeStruct(*each) for each in operation.result_types(types, options)]
    skeleton, arrays = split(title, (operands, scalars))

    def plain(*arrays: Any) -> Any:
        made = stage(title, _run, (operation, options, *skeleton.filled(arrays)), results)
        return tuple(made) if len(made) > 1 else made[0]

    def mapped(size: int, are_mapped: Sequence[bool], *arrays: Any) -> Any:
        operands, scalars = skeleton.filled(arrays)
        marks, of_scalars = skeleton.filled(are_mapped)
        whole = None
        if not any(each is True for each in of_scalars):
            whole = batching.as_one_call(
                operation, operands, options, marks, partial(_staged, operation, scalars=scalars)
            )
        if whole is None:
            whole = jax.vmap(plain, [0 if each else None for each in are_mapped], axis_size=size)(*arrays)
        first = arrays[list(are_mapped).index(True)]
        return jax.tree.map(partial(_with_batch_as_in, first), whole), jax.tree.map(lambda _: True, whole)

    function = custom_vmap(plain)
    function.def_vmap(mapped)
    return function(*arrays)


def _with_batch_as_in(operand: Any, result: Any) -> Any:
    """If types have shardings, `vmap` expects the batch to keep its own."""
    sharding = jax.typeof(operand).sharding
    if sharding.spec[0] is None:
        return result
    return jax.sharding.reshard(result, sharding.update(spec=jax.sharding.PartitionSpec(sharding.spec[0])))


def _run(arguments: Any, results: Sequence[Any]) -> None:
    operation, options, operands, scalars = arguments
    operation((*operands, *results), options, None, None, scalars)


def _run_function(call: tuple[str, dict[str, Any]], result: Any) -> None:
    name, keywords = call
    getattr(kernels, name)(**keywords, out=result)
