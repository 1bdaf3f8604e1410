"""A kernel that is compiled for one structure of arguments, and the ways to get flat arguments for it."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from cubec.diagnostics import LaunchError
from cubec.lang.parameters.nodes import Fixed, Leaf, Mismatch, Node, identity
from cubec.lang.values.launch_sizes import SharedSizes
from cubec.runtime.bound import BoundLaunch, Call
from cubec.runtime.kernel import Kernel

Splitter = Callable[[Sequence[Any], dict[str, Any]], Sequence[Any] | None]
"""Gives the flat arguments of a call, or None if the call needs another variant."""


@dataclass(eq=False)
class PythonVariant:
    kernel: Kernel
    """It takes flat arguments."""
    unchanged: Callable[[], bool]
    nodes: dict[str, Node]
    """By parameter."""
    run_time: Sequence[Node]
    """Those whose parameters are not `Comptime`."""
    sizes: SharedSizes
    write_only: frozenset[int]
    """The places of the flat arguments that it stores to and never reads."""
    added: tuple[str, ...]
    """The names of the parameters that its passes have added."""
    tiled_ir: str
    """A tiled kernel's IR and options, since it has no one code. It is empty for any other kernel."""
    _splitters: dict[object, Splitter | None] = field(default_factory=dict)

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for node in self.run_time for leaf in node.leaves()]

    @cached_property
    def is_flat(self) -> bool:
        """Whether the run-time arguments go to the kernel as they are."""
        return not self.sizes.found and all(type(node) is Leaf for node in self.run_time)

    def flatten(self, run_time: Sequence[Any]) -> Sequence[Any]:
        """Raises Mismatch."""
        return run_time if self.is_flat else flattened(self.run_time, run_time)

    def splitter(self, signature: inspect.Signature, count: int, keywords: Sequence[str]) -> Splitter | None:
        """For calls with so many positional arguments, and these keywords. None if they need no change."""
        if (key := (count, *keywords)) not in self._splitters:
            is_direct = self.is_flat and count == len(self.nodes) + len(self.added) == len(self.leaves) + len(
                self.added
            )
            self._splitters[key] = None if is_direct else self._write_splitter(signature, count, keywords)
        return self._splitters[key]

    def _write_splitter(self, signature: inspect.Signature, count: int, keywords: Sequence[str]) -> Splitter:
        """As straight-line Python, like the fast launch that it feeds."""
        parameters = signature.parameters
        positional = [name for name, each in parameters.items() if each.kind < each.KEYWORD_ONLY]
        given = dict(zip([*positional, *self.added], [f"args[{n}]" for n in range(count)], strict=False))
        names: dict[str, Any] = {"Mismatch": Mismatch, "identity": identity, "suit": self.sizes.suit}
        lines, flat = [], []
        for place, name in enumerate([*self.nodes, *self.added]):
            node = self.nodes.get(name)
            if name in keywords:
                names[f"name{place}"], value = name, f"keywords[name{place}]"
            elif (value := given.get(name, f"default{place}")) == f"default{place}":
                names[value] = parameters[name].default
            if node is None or type(node) is Leaf:
                flat.append(value)
                continue
            if type(node) is Fixed:
                names[f"fixed{place}"], names[f"key{place}"] = node.value, node.key
                lines.append(
                    f"if {value} is not fixed{place} and identity({value}) != key{place}: return None"
                )
            else:
                names[f"flatten{place}"] = node.flatten
                flat.append(f"*flatten{place}({value})")
        lines.append(f"flat = [{', '.join(flat)}]")
        source = (
            "def split(args, keywords):\n"
            f"  if len(args) != {count} or len(keywords) != {len(keywords)}: return None\n"
            "  try:\n"
            + "".join(f"    {line}\n" for line in lines)
            + "  except (Mismatch, KeyError): return None\n"
            + ("  return flat if suit(flat) else None\n" if self.sizes.found else "  return flat\n")
        )
        exec(compile(source, "<arguments>", "exec"), names)
        split: Splitter = names.pop("split")
        return split


def flattened(nodes: Sequence[Node], values: Sequence[Any]) -> list[Any]:
    """Values beyond the nodes, which are for the parameters that passes add, stay as they are."""
    flat: list[Any] = []
    for node, value in zip(nodes, values, strict=False):
        flat += (value,) if type(node) is Leaf else node.flatten(value)
    flat += values[len(nodes) :]
    return flat


def and_same_fields(unchanged: Callable[[], bool], given: Iterable[tuple[Node, Any]]) -> Callable[[], bool]:
    """For a bound launch, which must notice an assignment to a field or an attribute of an argument."""
    watched = [(node, value, list(node.flatten(value))) for node, value in given if not node.is_frozen(value)]

    def holds() -> bool:
        try:
            return (
                all(all(map(operator.is_, node.flatten(value), flat)) for node, value, flat in watched)
                and unchanged()
            )
        except Mismatch:
            return False

    return holds if watched else unchanged


class LoadedKernel(Kernel):
    """What `load` gives if the run-time arguments are not flat. It takes them as `launch` does."""

    def __init__(
        self,
        kernel: Kernel,
        nodes: Sequence[Node],
        sizes: SharedSizes,
        owner: Sequence[Any],
        defaults: Sequence[Any],
    ) -> None:
        """`owner` holds the instance of a method, and `defaults` are those of the last parameters."""
        vars(self).update(vars(kernel))
        self._flat, self._nodes, self._sizes = kernel, nodes, sizes
        self._owner, self._defaults = owner, defaults

    def launch(self, cube_count: Any, *args: object, stream: object = None) -> None:
        self._flat.launch(cube_count, *self._flatten(args), stream=stream)

    def bind(self, cube_count: Any, *args: object) -> BoundLaunch:
        flat = self._flatten(args)
        left = len(self._nodes) - len(self._owner) - len(args)
        args = (*args, *self._defaults[-left:]) if left > 0 else args
        names = [node.path for node in self._nodes[len(self._owner) :]]
        unchanged = and_same_fields(lambda: True, zip(self._nodes, (*self._owner, *args), strict=False))
        call = Call(partial(self.launch, cube_count), names, args, {}, unchanged, self._sizes.read)
        return BoundLaunch(self._flat, cube_count, flat, call)

    def _flatten(self, args: Sequence[Any]) -> Sequence[Any]:
        args = (*self._owner, *args)
        if (missing := len(self._nodes) - len(args)) > len(self._defaults):
            names = ", ".join(node.path for node in self._nodes[len(self._owner) :])
            absent = self._nodes[len(args)].path
            raise LaunchError(
                f"kernel '{self.name}' takes a cube count, then ({names}): '{absent}' is missing"
            )
        try:
            flat = flattened(self._nodes, (*args, *self._defaults[-missing:]) if missing > 0 else args)
        except Mismatch as mismatch:
            raise LaunchError(f"kernel '{self.name}': {mismatch}") from None
        sizes = self._sizes
        if (
            sizes.found
            and not sizes.suit(flat)
            and (size := sizes.too_small(measures := sizes.measures(flat)))
        ):
            raise LaunchError(
                f"kernel '{self.name}': {sizes.describe(size, measures)}, but it was loaded for at most "
                f"{size.capacity}; load the kernel with the largest size"
            )
        return flat

    def __reduce__(self) -> Any:
        return LoadedKernel, (self._flat, self._nodes, self._sizes, self._owner, self._defaults)
