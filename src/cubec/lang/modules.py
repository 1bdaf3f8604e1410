"""The IR of a Python kernel, for which choices stand in place of a launch's arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cubec import types as t
from cubec.diagnostics import CompileError, suggestion
from cubec.lang.parameters.nodes import Leaf, Mismatch, Node
from cubec.lang.parameters.owners import ABSENT
from cubec.lang.parameters.resolution import with_lanes_as_wanted
from cubec.lang.parameters.struct_arrays import StructArray
from cubec.lang.parameters.variants import flattened
from cubec.lang.session import Misuse
from cubec.lang.specialising import Learned, Specialiser, lack_of_room
from cubec.lang.values.annotations import compound_type
from cubec.lang.values.launch_sizes import Measure, SharedSizes, measure
from cubec.lang.values.structs import item_type
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir import Module


def choices_of(kernel: Specialiser, given: Mapping[str, Any]) -> dict[str, Any]:
    """The names that `module` takes, other than bounds on sizes, each with its annotation."""
    survey, _ = kernel.survey(dict.fromkeys(kernel.annotations, ABSENT), given)
    return dict.fromkeys(variable.__name__ for variable in survey.variables()) | survey.offered


def module_of(
    kernel: Specialiser, properties: DeviceProperties, choices: Mapping[str, Any], owner: Sequence[Any]
) -> Module:
    given = dict.fromkeys(kernel.annotations, ABSENT) | dict(zip(kernel.annotations, owner, strict=False))
    while True:
        try:
            return _module(kernel, properties, given, choices)
        except Learned:
            continue
        except Mismatch as mismatch:
            raise CompileError.at(kernel.func.source.place(kernel.func.definition), str(mismatch)) from None


def _module(
    kernel: Specialiser, properties: DeviceProperties, given: dict[str, Any], choices: Mapping[str, Any]
) -> Module:
    survey, trees = kernel.survey(given, choices)
    variables = {each.__name__: each for each, (_, value) in survey.variables().items() if value is ABSENT}
    known = [*variables, *survey.offered]

    def refuse(name: str) -> None:
        with kernel.at(None):
            hint = suggestion(name, known) or f"it has: {', '.join(known) or 'none'}"
            raise Misuse(f"{kernel.name} has no choice '{name}'", hint)

    for name in choices.keys() - known:
        if name.partition(".")[0] not in trees:
            refuse(name)
    survey.bind_variables()
    with kernel.at(None):
        for name in (*survey.missing, *(name for name in variables if name not in choices)):
            written = f"**{{'{name}': …}}" if "." in name else f"{name}=…"
            raise Misuse(
                f"{kernel.name} needs a value for {name}", f"give {written}, or -D {name}=… to the command"
            )
        for name, variable in variables.items():
            survey.bound[variable] = compound_type(choices[name], {}) or item_type(choices[name], {})

    def attempt(trees: dict[str, Node]) -> Module:
        nodes, default_float = kernel.resolved(trees, survey.bound)
        leaves = {leaf.path: leaf for node in nodes.values() for leaf in node.leaves()}
        with kernel.at(None):
            bounds = {
                name: _bound(leaves[name], choices[name]) for name in choices.keys() - known if name in leaves
            }
        owned = [nodes[name] for name, value in given.items() if value is not ABSENT]
        flat = flattened(owned, [value for value in given.values() if value is not ABSENT])
        measures = {
            leaf.path: measure(leaf.ty, value) for leaf, value in zip(leaves.values(), flat, strict=False)
        }
        kernel.learn_writes(survey, trees, properties, measures | bounds)
        module, _, sizes = kernel.translate(
            properties, nodes, survey.bound, default_float, SharedSizes(measures | bounds)
        )
        for name in choices.keys() - known - sizes.read.keys():
            refuse(name)
        if problem := lack_of_room(module, sizes, properties):
            raise CompileError.at(sizes.found[-1].place, problem, "give a smaller bound")
        return module

    return with_lanes_as_wanted(attempt, trees)


def _bound(leaf: Leaf, given: Any) -> Measure:
    """From the largest value, length or shape that a module must serve."""
    if not isinstance(leaf.ty, t.Buffer | t.Tensor):
        if (number := measure(leaf.ty, given)) is None or (type(number) is float and leaf.ty not in t.FLOATS):
            raise Misuse(f"{given!r} cannot be the bound of '{leaf.path}'", f"give a value of {leaf.ty}")
        return number
    shape = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(type(length) is int for length in shape):
        raise Misuse(f"{given!r} cannot be the bound of '{leaf.path}'", "give its largest length or shape")
    if isinstance(leaf, StructArray) and not leaf.layout.is_vector:
        shape = (*shape, leaf.layout.words) if leaf.rank else (shape[0] * leaf.layout.words, *shape[1:])
    if len(shape) != leaf.ty.rank:
        raise Misuse(f"{given!r} cannot be the bound of '{leaf.path}'", "give a length for each of its axes")
    return shape
