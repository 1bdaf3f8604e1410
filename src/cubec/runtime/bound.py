"""A launch whose arguments have been checked, so that running it again costs as little as possible."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from cubec.diagnostics import LaunchError, suggestion
from cubec.runtime.arguments import ArrayRules
from cubec.runtime.arrays import Array
from cubec.runtime.errors import BadType
from cubec.runtime.fast_launch import FastLaunch, class_tests, kind_of, write_checks
from cubec.runtime.interop.registry import entry_point
from cubec.runtime.launch_writer import LaunchWriter, never
from cubec.runtime.ordering import Uses

if TYPE_CHECKING:
    from cubec.runtime.kernel import Kernel

_MAX_FAST_LAUNCHES = 16


class Call(NamedTuple):
    """The caller's own spelling of a launch. A Python kernel's arguments are not its loaded kernel's."""

    launch: Callable[..., None]
    names: Sequence[str]
    """Of the parameters, in order."""
    args: Sequence[Any]
    keywords: Mapping[str, Any] = {}
    unchanged: Callable[[], bool] | None = None
    """Whether the loaded kernel is still the one that `launch` would use."""
    sizing: Collection[str] = ()
    """The parameters that the sizes of shared arrays depend on, so that other values may need other code."""

    def run(self, replaced: Mapping[str, Any], stream: object) -> None:
        args, keywords = list(self.args), dict(self.keywords)
        for name, value in replaced.items():
            if name in self.names[: len(args)]:
                args[self.names.index(name)] = value
            else:
                keywords[name] = value
        self.launch(*args, stream=stream, **keywords)


class BoundLaunch:
    """What `kernel.bind(cube_count, *args)` gives. Each call of it is one launch."""

    def __init__(self, kernel: Kernel, cube_count: Any, args: Sequence[Any], call: Call) -> None:
        self._kernel, self._args, self._call = kernel, args, call
        self._as_bound: FastLaunch = never
        self._by_names: dict[tuple[str, ...], FastLaunch] = {}
        self._written: dict[tuple[object, ...], tuple[object, FastLaunch]] = {}
        """By the replaced names and the kinds of the arguments, with the variants that each is for."""
        kernel._device.check_usable()
        self._count = kernel._count(cube_count, Uses())
        self._values = kernel._check_unread(kernel._taken(args, Uses()))
        self._is_known = not (
            isinstance(self._count, Array) or kernel._scalar_arrays(self._count, args) or 0 in self._count
        )
        """Whether there is something to launch, and nothing to read from an array first."""
        if self._is_known:
            self._variant = kernel._variants.choose((*self._count, *self._values))
            self._variant.packed(self._count, self._values)  # It may refuse an array's layout.
            self._learn({})

    @entry_point
    def __call__(self, /, *, stream: object = None, **replaced: Any) -> None:
        """Launches the kernel. An argument that is given by name replaces the bound one, for this call."""
        if replaced:
            if self._by_names.get(tuple(replaced), never)(replaced, stream):
                return
        elif self._as_bound(replaced, stream):
            return
        self._call_checked(replaced, stream)

    def _call_checked(self, replaced: dict[str, Any], stream: object) -> None:
        names = [*self._call.names, *self._call.keywords]
        for name in replaced:
            if name not in names:
                hint = suggestion(name, names) or f"it has: {', '.join(names) or 'none'}"
                raise LaunchError(f"kernel '{self._kernel.name}' has no parameter '{name}'; {hint}")
        self._call.run(replaced, stream)
        if self._is_known:
            self._learn(replaced)

    def _learn(self, replaced: dict[str, Any]) -> None:
        names, choices = tuple(replaced), self._kernel._variants.choices
        key = (*names, *map(kind_of, (*replaced.values(), *self._args)))
        written_for, fast_launch = self._written.get(key, (None, never))
        if written_for is not choices:
            if key not in self._written and len(self._written) >= _MAX_FAST_LAUNCHES:
                return
            fast_launch = self._write(replaced)
            self._written[key] = choices, fast_launch
        if names:
            self._by_names[names] = fast_launch
        else:
            self._as_bound = fast_launch

    def _write(self, replaced: dict[str, Any]) -> FastLaunch:
        kernel, call, args = self._kernel, self._call, list(self._args)
        device, check = kernel._device, kernel._arguments
        given = dict(zip(call.names, call.args, strict=False)) | dict(call.keywords)
        # The others are compile-time arguments, or are converted on their way to the loaded kernel.
        places = {name: at for at, name in enumerate(check.names) if given.get(name, args[at]) is args[at]}
        if not replaced.keys() <= places.keys() - set(call.sizing):
            return never
        writer = LaunchWriter(device)
        writer.names |= dict(zip("xyz", self._count, strict=True))
        writer.names |= {f"a{place}": value for place, value in enumerate(args)}
        # Another framework may give a tensor other memory at any time, so that is checked at each call.
        known = {
            place: [self._values[field] for field in check.fields_at(place)]
            for place, value in enumerate(args)
            if place in check.scalar_places or isinstance(value, Array | np.ndarray)
        }
        opening = [f"if not {writer.constant(call.unchanged)}(): return False"] if call.unchanged else []
        for name, value in replaced.items():
            args[places[name]] = value
            known.pop(places[name], None)
            opening.append(f"a{places[name]} = replaced[{writer.constant(name)}]")
        opening += class_tests([places[name] for name in replaced])
        if len(known) == len(args):
            for place, (rules, value) in enumerate(zip(check.rules, args, strict=True)):
                if isinstance(rules, ArrayRules):
                    writer.use(place, value, rules.mutable, has_stream=False)
            params = writer.constant(self._variant.packed(self._count, self._values).params)
            work = [writer.dispatch(self._variant, "xyz", params), "return True"]
            return writer.function("replaced, ", opening, work)
        try:
            check.check(kernel._taken(args, Uses()))
        except LaunchError:  # A Python kernel has been compiled again for them.
            return never
        chosen = write_checks(writer, device, check, kernel._variants.choices, args, known)
        return writer.function("replaced, ", opening, chosen) if chosen else never

    def __reduce__(self) -> NoReturn:
        raise BadType("a bound launch holds arrays, and cannot be copied or pickled; pickle its kernel")

    def __repr__(self) -> str:
        return f"<BoundLaunch of {self._kernel.name} on {self._kernel._device.name}>"
