"""Puts a kernel's launch into what JAX is tracing."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from cubec.diagnostics import LaunchError
from cubec.jax.calls import split, stage
from cubec.jax.capturing import KeptAttributes, Unopened, attributes_named, has_own_attributes
from cubec.jax.differentiation import refusal, with_backward
from cubec.jax.mutables import MutableArray
from cubec.lang.parameters.nodes import Mismatch, identity
from cubec.lang.tuning.autotune import TunedKernel
from cubec.runtime.dry_runs import dry_run
from cubec.runtime.kernel import Kernel
from cubec.runtime.sizes import units

_Named = list[tuple[str, Any]]
_REMEDY = "pass one from cubec.jax.empty or cubec.jax.mutable"


class _Written(int):
    """In place of a `MutableArray`, the number of its result."""


@jax.tree_util.register_pytree_node_class
class _OpenedObject:
    """Shows JAX the fields of an object that is no pytree of its own."""

    def __init__(self, kind: type, fields: dict[str, Any]) -> None:
        self.kind, self.fields = kind, fields

    def tree_flatten(self) -> tuple[tuple[dict[str, Any]], type]:
        return (self.fields,), self.kind

    @classmethod
    def tree_unflatten(cls, kind: type, children: Sequence[Any]) -> Any:
        return cls(kind, *children)


def stage_launch(kernel: Any, cube_count: Any, args: Sequence[Any], keywords: dict[str, Any]) -> None:
    """`kernel` is a Python, a tuned or a loaded one. `keywords` are all those of its `launch`."""
    title = f"kernel '{kernel.name if isinstance(kernel, Kernel) else kernel.__name__}'"
    keywords = dict(keywords)
    for name in "stream", "client":
        if keywords.pop(name, None) is not None:
            raise LaunchError(f"{title}: XLA chooses the stream and the device; leave out '{name}'")
    mutables, constants = _roles(title, kernel, args, keywords)
    for name, value in mutables:
        if not isinstance(value, MutableArray):
            raise LaunchError(f"{title}: it writes '{name}', but JAX's arrays never change; {_REMEDY}")
    for name, value in constants:
        leaves = jax.tree.leaves(value, is_leaf=lambda each: not isinstance(each, tuple | list))
        if any(isinstance(leaf, jax.core.Tracer | MutableArray) for leaf in leaves):
            raise LaunchError(f"{title}: it is compiled for '{name}', which is a tracer; make that static")
    # A kernel is compiled again for each new object, so these must not be taken apart and rebuilt.
    whole = {id(value) for _, value in constants if identity(value) == id(value) and not callable(value)}
    written: dict[MutableArray, _Written] = {}

    def open_all(value: Any) -> Any:
        return jax.tree.map(opened, value, is_leaf=lambda each: id(each) in whole)

    def opened(value: Any) -> Any:
        is_struct = dataclasses.is_dataclass(value) and id(value) not in whole
        if has_own_attributes(value) and not (is_struct or isinstance(kernel, Kernel)):
            plain = kernel.kernel if isinstance(kernel, TunedKernel) else kernel
            return KeptAttributes(value, attributes_named(plain._func.function, type(value)))
        if id(value) in whole:
            return Unopened(value)
        if isinstance(value, MutableArray):
            return written.setdefault(value, _Written(len(written)))
        if type(value) is units:
            return _OpenedObject(units, {"_sizes": value._sizes})
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return _OpenedObject(type(value), open_all(fields | getattr(value, "__dict__", {})))
        return value

    launch = open_all((kernel, cube_count, args, keywords))
    if not written:
        raise LaunchError(f"{title}: it is given no array to write, so XLA would drop the launch; {_REMEDY}")
    if any(each._trace != get_opaque_trace_state() for each in written):
        raise LaunchError(
            f"{title}: a MutableArray was made outside the loop, branch or transform that launches on it; "
            "pass its y[...] in, and make it mutable there"
        )
    skeleton, arrays = split(title, (launch, [each._contents for each in written]))

    def forward(*arrays: Any) -> Any:
        return stage(title, _launch, *skeleton.filled(arrays))

    def record(*arrays: Any) -> Any:
        return (
            forward(*arrays),
            (),
            refusal(f"{title} has no gradient unless its cubec.jax.op has a backward"),
        )

    for each, contents in zip(written, with_backward(title, forward, record, arrays), strict=True):
        each._contents = contents


def _roles(title: str, kernel: Any, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[_Named, _Named]:
    """The arguments that the kernel writes, and those that it is compiled for.

    The launch would find a wrong one too, but XLA drops a launch whose results nothing reads.
    """
    if isinstance(kernel, Kernel):
        listed = zip(kernel._arguments.names, kernel._arguments.rules, args, strict=False)
        return [(name, value) for name, rules, value in listed if getattr(rules, "mutable", False)], []
    is_tuned = isinstance(kernel, TunedKernel)
    plain = kernel.kernel if is_tuned else kernel
    names = kernel._names if is_tuned else plain._func.signature.parameters
    given = dict(zip(names, args, strict=False)) | {
        name: keywords[name] for name in names if name in keywords
    }
    try:
        survey, _ = plain._specialiser.survey(given)
    except Mismatch as mismatch:
        raise LaunchError(f"{title}: {mismatch}") from None
    mutables = [
        (node.path, value) for node, value in survey.open if getattr(node.annotation, "_mutable", False)
    ]
    return mutables, list(survey.bound.items())


def _launch(launch: Any, results: Sequence[Any]) -> None:
    def closed(value: Any) -> Any:
        if type(value) is _Written:
            return results[value]
        if type(value) is Unopened:
            return value.content
        if type(value) is KeptAttributes:
            return value.restored()
        if type(value) is not _OpenedObject:
            return value
        made: object = object.__new__(value.kind)
        for name, field in jax.tree.map(closed, value.fields, is_leaf=_is_opened).items():
            object.__setattr__(made, name, field)
        return made

    kernel, cube_count, args, keywords = jax.tree.map(closed, launch, is_leaf=_is_opened)
    with dry_run(None):  # With no `jax.jit`, this may run on the thread that is still in the op.
        kernel.launch(cube_count, *args, **keywords)


def _is_opened(value: object) -> bool:
    return type(value) is _OpenedObject
