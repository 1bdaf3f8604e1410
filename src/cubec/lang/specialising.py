"""Finds or compiles the variant of a Python kernel that suits a call's arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from cubec import types as t
from cubec.clients import Client
from cubec.diagnostics import CompileError, LaunchError
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.lang.devices import chosen_client
from cubec.lang.parameters.nodes import Leaf, Mismatch, Node
from cubec.lang.parameters.owners import ABSENT, Unread, Usage
from cubec.lang.parameters.resolution import Open, resolved, with_lanes_as_wanted
from cubec.lang.parameters.survey import Owner, Survey, is_comptime
from cubec.lang.parameters.variants import PythonVariant, flattened
from cubec.lang.passes import rewritten
from cubec.lang.session import Misuse
from cubec.lang.translator.errors import errors_at
from cubec.lang.translator.funcs import Func
from cubec.lang.translator.translation import Specialisation, translate
from cubec.lang.values.launch_sizes import Measure, SharedSizes, measure
from cubec.options import CompileOptions
from cubec.runtime.kernel import Kernel
from cubec.support.signatures import annotations_of
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir import Module

LAUNCH_MODE = "validate"
OWN_KEYWORDS = ("stream", "client")
_MAX_VARIANTS = 1024
_MAX_RECENT = 16
_Trees = dict[str, Node]


class _Translation(NamedTuple):
    module: Module
    unchanged: Callable[[], bool]
    sizes: SharedSizes


class Learned(Exception):
    """More is known of what a method does with its attributes, so its arguments must be surveyed again."""


class Specialiser:
    def __init__(
        self, func: Func, sizes: dict[str, Any], attributes: dict[str, Any], options: dict[str, Any]
    ) -> None:
        self.func, self.name = func, func.function.__name__
        self._sizes, self._attributes, self._options = sizes, attributes, options
        self._definition = func.definition
        self._variants: dict[Hashable, list[PythonVariant]] = {}
        """Those under one key differ in the capacities of their shared arrays."""
        self._recent: dict[Hashable, Kernel] = {}
        self._usage = Usage()

    # The signature

    def refresh(self) -> None:
        self.func.refresh()
        if self.func.definition is not self._definition:
            self._definition, self._usage = self.func.definition, Usage()
            for cached in ("annotations", "comptime_names", "owner", "_nodes"):
                vars(self).pop(cached, None)

    @cached_property
    def owner(self) -> str | None:
        """The name of its first parameter, if it is a method."""
        function, name = self.func.function, next(iter(self.func.signature.parameters), None)
        is_in_class = (
            not function.__qualname__.rpartition(".")[0].endswith("<locals>") and "." in function.__qualname__
        )
        if name not in (written := annotations_of(function)):
            return name if name in ("self", "cls") else None
        is_owner = is_in_class and name in ("self", "cls") and "Comptime" not in str(written[name])
        return name if is_owner and not is_comptime(written[name]) else None

    @cached_property
    def _nodes(self) -> dict[str, Any]:
        arguments = self.func.source.definition.args
        listed = [
            *arguments.posonlyargs,
            *arguments.args,
            arguments.vararg,
            *arguments.kwonlyargs,
            arguments.kwarg,
        ]
        return {node.arg: node for node in listed if node}

    def at(self, name: str | None) -> Any:
        return errors_at(self.func.source.place(self._nodes.get(name or "", self.func.definition)))

    @cached_property
    def annotations(self) -> dict[str, Any]:
        found = dict[str, Any]()
        for name, parameter in self.func.signature.parameters.items():
            with self.at(name):
                if (
                    parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
                    or name in OWN_KEYWORDS
                ):
                    raise Misuse(
                        f"a kernel cannot have the parameter {name}",
                        "name each parameter, and none stream or client"
                        + f"; {name}: tuple[f32, ...] takes any number"
                        * (parameter.kind is parameter.VAR_POSITIONAL),
                    )
                if name != self.owner and parameter.annotation is parameter.empty:
                    raise Misuse(
                        f"'{name}' has no type",
                        f"write {name}: f32, {name}: Buffer[f32] or {name}: Comptime[int]",
                    )
                found[name] = Owner if name == self.owner else self.func.annotation(name)
                if parameter.default is None and not is_comptime(found[name]):
                    found[name] = Union[found[name], None]  # noqa: UP007
        return found

    @cached_property
    def comptime_names(self) -> tuple[str, ...]:
        return tuple(name for name, annotation in self.annotations.items() if is_comptime(annotation))

    def survey(
        self, given: Mapping[str, Any], choices: Mapping[str, Any] | None = None
    ) -> tuple[Survey, _Trees]:
        """Of the parameters that `given` names."""
        survey, trees, annotations = Survey(self._usage, choices), {}, self.annotations
        for name, value in given.items():
            try:
                default = ABSENT if choices is None else self.func.signature.parameters[name].default
                trees[name] = survey.node(name, annotations[name], value, default)
            except Misuse:
                with self.at(name):
                    raise
        return survey, trees

    # For a launch

    def variant(
        self, given: Mapping[str, Any], client: object, others: Sequence[Any]
    ) -> tuple[PythonVariant, Sequence[Any]]:
        """With its flat arguments. `others` are more values that may tell the device."""
        while True:
            try:
                return self._variant(given, client, others)
            except Learned:
                continue
            except Mismatch as mismatch:
                raise LaunchError(f"kernel '{self.name}': {mismatch}") from None

    def _variant(
        self, given: Mapping[str, Any], wanted: object, others: Sequence[Any]
    ) -> tuple[PythonVariant, Sequence[Any]]:
        try:
            survey, trees = self.survey(given)
        except RecursionError:
            raise LaunchError(f"kernel '{self.name}': a Comptime argument is nested too deeply") from None
        client = chosen_client(wanted, [*[value for _, value in survey.open], *others])
        survey.bind_variables()
        run_time = [value for name, value in given.items() if name not in self.comptime_names]
        known = self._variants.get(key := (client, *survey.key), [])
        stale = None
        for variant in known:
            flat = variant.flatten(run_time)
            if not variant.sizes.found or variant.sizes.suit(flat):
                if variant.unchanged():
                    return variant, flat
                stale = variant
        attempt = partial(self._compile, survey, values=run_time, client=client, is_again=stale is not None)
        variant = with_lanes_as_wanted(attempt, trees)
        if len(self._variants) >= _MAX_VARIANTS:
            self._variants.clear()
        self._variants[key] = [variant, *(each for each in known[:_MAX_VARIANTS] if each is not stale)]
        return variant, variant.flatten(run_time)

    def _compile(
        self, survey: Survey, trees: _Trees, values: Sequence[Any], client: Client, is_again: bool
    ) -> PythonVariant:
        nodes, default_float = self.resolved(trees, survey.bound)
        run_time = [node for name, node in nodes.items() if name not in self.comptime_names]
        leaves, flat = [leaf for node in run_time for leaf in node.leaves()], flattened(run_time, values)
        measures = _Measures(leaves, flat)
        self.learn_writes(survey, trees, client.properties, measures)
        for is_exact in (False, True):
            sizes = SharedSizes(measures, is_exact)
            module, unchanged, sizes = self.translate(
                client.properties, nodes, survey.bound, default_float, sizes
            )
            if problem := lack_of_room(module, sizes, client.properties):
                if is_exact:
                    raise LaunchError(f"kernel '{self.name}': {problem}; launch with a smaller size")
                continue
            try:
                loaded = self._reloaded(client, module) if is_again else self._loaded(client, module)
                break
            except CompileError:  # The target may need shared memory of its own.
                if is_exact or not sizes.found:
                    raise
        measures.forget_arguments()
        params = module.functions[module.kernels[0]].params
        write_only = frozenset(at for at, param in enumerate(params) if _is_used_only_by(param, ops.Store))
        added = tuple(str(param.name) for param in params[len(leaves) :])
        tiled_ir = f"{self.mode} {self._options['opt_level']} {module}" if "tiled" in self._attributes else ""
        return PythonVariant(loaded, unchanged, nodes, run_time, sizes, write_only, added, tiled_ir)

    @property
    def mode(self) -> Any:
        return LAUNCH_MODE if self._options["mode"] is None else self._options["mode"]

    def _loaded(self, client: Client, module: Module) -> Kernel:
        return client.kernel(module, mode=self.mode, opt_level=self._options["opt_level"], specialise=True)

    def _reloaded(self, client: Client, module: Module) -> Kernel:
        """After a change. Values come back, as a model's training flag does, and so does their code."""
        key = client, str(module)
        if (loaded := self._recent.get(key)) is None:
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            loaded = self._recent[key] = self._loaded(client, module)
        return loaded

    # Translating

    def resolved(self, trees: _Trees, bound: dict[object, Any]) -> tuple[_Trees, t.Element]:
        """With the default float."""
        for default_float in (t.F32, t.F64):
            nodes = {}
            for name, tree in trees.items():
                try:
                    nodes[name] = tree.replaced(partial(resolved, bound=bound, default_float=default_float))
                except Misuse:
                    with self.at(name):
                        raise
            if not any(t.F64 in leaf.elements() for node in nodes.values() for leaf in node.leaves()):
                break
        return nodes, default_float

    def learn_writes(
        self, survey: Survey, trees: _Trees, properties: DeviceProperties, measures: Mapping[str, Measure]
    ) -> None:
        """An attribute with no annotation is writable only if the kernel stores to it."""
        if not (unsure := set(survey.guessed) - self._usage.written):
            return

        def writable(node: Node) -> Node:
            if type(node) is Open and node.path in unsure:
                return replace(node, annotation=replace(node.annotation, _mutable=True))
            return node

        nodes, default_float = self.resolved(
            {name: tree.replaced(writable) for name, tree in trees.items()}, survey.bound
        )
        module = self.translate(properties, nodes, survey.bound, default_float, SharedSizes(measures)).module
        params = module.functions[module.kernels[0]].params
        if written := {str(each.name) for each in params if not _is_used_only_by(each, ops.Load)} & unsure:
            self._usage.written |= written
            raise Learned

    def translate(
        self,
        properties: DeviceProperties,
        nodes: _Trees,
        bound: dict[object, Any],
        default_float: t.Element,
        sizes: SharedSizes,
    ) -> _Translation:
        kernel = Specialisation(
            self.func, nodes, self._sizes, self._attributes, properties, bound, default_float, sizes
        )
        try:
            module, guards, sizes = translate(kernel)
        except Unread as unread:
            names = self._usage.reads.setdefault(unread.owner, [])
            names += [unread.name] * (unread.name not in names)
            raise Learned from None
        if not self._options["passes"]:
            return _Translation(module, guards.unchanged(), sizes)
        options = CompileOptions.choose(properties=properties, **self._options | {"mode": self.mode})
        return _Translation(*rewritten(module, guards.unchanged(), options), sizes)


class _Measures(dict[str, Measure]):
    """Only an argument that a size depends on is measured, since reading a scalar may wait for its device."""

    def __init__(self, leaves: Sequence[Leaf], flat: Sequence[Any]) -> None:
        self._arguments = {leaf.path: (leaf.ty, value) for leaf, value in zip(leaves, flat, strict=True)}

    def __contains__(self, name: object) -> bool:
        return name in self._arguments or super().__contains__(name)

    def __missing__(self, name: str) -> Measure:
        return self.setdefault(name, measure(*self._arguments[name]))

    def forget_arguments(self) -> None:
        self._arguments.clear()


def lack_of_room(module: Module, sizes: SharedSizes, properties: DeviceProperties) -> str | None:
    if not sizes.found:
        return None
    from cubec.passes.analysis.arrays import allocations, lay_out

    kernel: Any = module.functions[module.kernels[0]]
    limit = properties.hardware.max_shared_memory_size
    if size := sizes.too_small(sizes.given):
        return (
            f"{sizes.describe(size, sizes.given)}, but {properties.arch} has {limit} bytes of shared memory"
        )
    if (total := lay_out(allocations(kernel, t.Space.SHARED), kernel.index_bits)[1]) <= limit:
        return None
    size = max(sizes.found, key=lambda each: each.capacity * each.item_bytes)
    return (
        f"{sizes.describe(size, sizes.given)}, so the kernel needs {total} bytes of shared memory, "
        f"but {properties.arch} has {limit}"
    )


def _is_used_only_by(memory: Value, access: type[ops.Load | ops.Store]) -> bool:
    def is_allowed(op: Op) -> bool:
        if isinstance(op, ops.Slice | ops.View):
            return _is_used_only_by(op.result, access)
        if isinstance(op, ops.TileAccess):
            return op.writes == access.writes and not op.adds
        return isinstance(op, access | ops.Len | ops.Shape | ops.Stride)

    return all(map(is_allowed, memory.users()))
