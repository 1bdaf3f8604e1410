"""A launch whose arguments have been checked, so that running it again costs as little as possible."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from cubec.diagnostics import LaunchError, suggestion
from cubec.runtime.arguments import ArrayRules, TensorMapRules
from cubec.runtime.arrays import Array
from cubec.runtime.errors import BadType
from cubec.runtime.fast_launch import FastLaunch, class_tests, kind_of, write_checks
from cubec.runtime.interop.registry import entry_point
from cubec.runtime.launch_writer import LaunchWriter, never
from cubec.runtime.ordering import Uses
from cubec.runtime.placeholders import ArrayPart, Scalar, stand_in
from cubec.runtime.scalars import Check, Refusal
from cubec.runtime.variants import LoadedVariant, PackedLaunch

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

    # The library binds placeholders, and a `LaunchSequence` fills them in.

    def __init__(self, kernel: Kernel, cube_count: Any, args: Sequence[Any], call: Call) -> None:
        self._kernel, self._args, self._call = kernel, args, call
        self._pointers: list[tuple[int, int, int, Callable[[int], bytes] | None]] = []
        """For each `ArrayPart`: a field, a slot, an offset, and what makes a tensor map of the address."""
        self._scalars: list[tuple[int, Scalar, Check]] = []
        self._as_bound: FastLaunch = never
        self._by_names: dict[tuple[str, ...], FastLaunch] = {}
        self._written: dict[tuple[object, ...], tuple[object, FastLaunch]] = {}
        """By the replaced names and the kinds of the arguments, with the variants that each is for."""
        kernel._device.check_usable()
        self._count = kernel._count(cube_count, Uses())
        if any(isinstance(each, Scalar | ArrayPart) for each in args):
            self._values, self._is_known = self._check_placeholders(), False
            if not kernel._variants.is_tiled:
                kernel._variants.general()
            return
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

    # Placeholders

    def _check_placeholders(self) -> list[Any]:
        check, args = self._kernel._arguments, list(self._args)
        rules = list(check.rules)
        for place, (rule, given) in enumerate(zip(check.rules, self._args, strict=True)):
            field = check.fields_at(place)[0]
            if isinstance(given, Scalar):
                args[place] = check.zero(place)
                self._scalars.append((field, given, rule))
            elif isinstance(given, ArrayPart):
                args[place] = array = stand_in(self._kernel._device, given)
                if isinstance(rule, TensorMapRules):
                    rules[place] = lambda array: (b"",)  # Only a real address can be encoded.
                    try:
                        encode = partial(_tensor_map, rule, ArrayRules.__call__(rule, array)[1:])
                    except Refusal as refusal:
                        raise check.error(place, str(refusal)) from None
                    self._pointers.append((field, given.slot, given.offset, encode))
                elif array.size:
                    self._pointers.append((field, given.slot, given.offset, None))
        return check.check(args, rules)

    def _packed(self, addresses: Sequence[int], scalars: Sequence[Any]) -> PackedLaunch:
        """Raises Refusal."""
        values = self._values.copy()
        for field, slot, offset, encode in self._pointers:
            values[field] = encode(addresses[slot] + offset) if encode else addresses[slot] + offset
        for field, scalar, check in self._scalars:
            try:
                (values[field],) = check(scalars[scalar.place])
            except Refusal as refusal:
                raise Refusal(f"'{scalar.name}' {refusal}") from None
        variants = self._kernel._variants
        variant = variants.choose((*self._count, *values)) if variants.is_tiled else variants.general()
        return variant.packed(self._count, values)

    @property
    def _choices(self) -> tuple[LoadedVariant, ...]:
        """Among which a run picks. Only a kernel of tiles needs code for the layouts that it meets."""
        variants = self._kernel._variants
        return variants.choices if variants.is_tiled else (variants.general(),)

    def _write_packed(self, writer: LaunchWriter) -> str:
        """`_packed` and its launch, as a line that reads `addresses` and `scalars`."""
        values = [writer.constant(value) for value in self._values]
        for field, slot, offset, encode in self._pointers:
            address = f"addresses[{slot}]" + f" + {writer.constant(offset)}" * bool(offset)
            if encode:
                values[field] += "_map"
                writer.checks.append(f"{values[field]} = {writer.constant(encode)}({address})")
            else:
                values[field] = address
        for field, scalar, check in self._scalars:
            values[field] += "_scalar"
            writer.checks.append(f"({values[field]},) = {writer.constant(check)}(scalars[{scalar.place}])")
        count = [writer.constant(axis) for axis in self._count]
        filled = {each[0] for each in self._pointers} | {each[0] for each in self._scalars}
        fixed = {at: value for at, value in enumerate((*self._count, *self._values)) if at - 3 not in filled}
        chosen, tests, launches = f"{count[0]}_variant", [], []
        for variant in self._choices:
            left = variant.assumptions.given(fixed)
            if left is None or (variant.counts and not variant.counts.allows(self._count)):
                continue
            launches.append(writer.dispatch(variant, count, writer.packed(variant, count, values)))
            tests.append(left.source([*count, *values]))
        if len(tests) == 1:
            writer.checks += [f"if not ({tests[0]}): return False"] * (tests[0] != "True")
            return launches[0]
        for number, test in enumerate(tests):
            writer.checks.append(f"{'el' * bool(number)}if {test}: {chosen} = {number}")
        writer.checks.append("else: " * bool(tests) + "return False")
        return "".join(f"{each} if {chosen} == {n} else " for n, each in enumerate(launches)) + "None"

    def __reduce__(self) -> NoReturn:
        raise BadType("a bound launch holds arrays, and cannot be copied or pickled; pickle its kernel")

    def __repr__(self) -> str:
        return f"<BoundLaunch of {self._kernel.name} on {self._kernel._device.name}>"


def _tensor_map(rules: TensorMapRules, layout: Sequence[int], address: int) -> bytes:
    return rules.encoded(address, *layout)
