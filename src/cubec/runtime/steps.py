"""One launch of a `LaunchSequence`. Its arguments are placeholders, which each run fills in."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cubec.runtime.arguments import ArrayRules, TensorMapRules
from cubec.runtime.kernel import Kernel
from cubec.runtime.launch_writer import LaunchWriter
from cubec.runtime.lengths import Length, TracedFloat, value_of
from cubec.runtime.placeholders import ArrayPart, Scalar, stand_in
from cubec.runtime.scalars import Check, Refusal, exact_range
from cubec.runtime.variants import LoadedVariant, PackedLaunch


class _Pointer(NamedTuple):
    slot: int
    offset: int
    map_rules: TensorMapRules | None = None
    map_layout: Sequence[int] = ()


class SequenceStep:
    def __init__(self, kernel: Kernel, cube_count: Any, args: Sequence[Any]) -> None:
        self._kernel, self._count = kernel, kernel._counts.check(cube_count)
        self._pointers: dict[int, _Pointer] = {}
        self._scalars: dict[int, tuple[Scalar, Check]] = {}
        """Both are by field."""
        kernel._device.check_usable()
        check, filled = kernel._arguments, list(args)
        rules = list(check.rules)
        for place, (rule, given) in enumerate(zip(check.rules, args, strict=True)):
            field = check.fields_at(place)[0]
            if isinstance(given, Scalar):
                filled[place], self._scalars[field] = check.zero(place), (given, rule)
            elif isinstance(given, ArrayPart):
                filled[place] = array = stand_in(kernel._device, given)
                if isinstance(rule, TensorMapRules):
                    rules[place] = lambda array: (b"",)  # Only a real address can be encoded.
                    try:
                        layout = ArrayRules.__call__(rule, array)[1:]
                    except Refusal as refusal:
                        raise check.error(place, str(refusal)) from None
                    self._pointers[field] = _Pointer(given.slot, given.offset, rule, layout)
                elif array.size:
                    self._pointers[field] = _Pointer(given.slot, given.offset)
        self._values = check.check(filled, rules)
        if not kernel._variants.is_tiled:
            kernel._variants.general()

    @property
    def choices(self) -> tuple[LoadedVariant, ...]:
        """Among which a run picks. Only a kernel of tiles needs code for the layouts that it meets."""
        variants = self._kernel._variants
        return variants.choices if variants.is_tiled else (variants.general(),)

    def packed(self, addresses: Sequence[int], scalars: Sequence[Any]) -> PackedLaunch:
        """It may compile. Raises Refusal."""
        values = self._values.copy()
        for field, (slot, offset, rules, layout) in self._pointers.items():
            address = addresses[slot] + offset
            values[field] = rules.encoded(address, *layout) if rules else address
        for field, (scalar, check) in self._scalars.items():
            try:
                (values[field],) = check(scalars[scalar.place])
            except Refusal as refusal:
                raise Refusal(f"'{scalar.name}' {refusal}") from None
        variants = self._kernel._variants
        variant = variants.choose((*self._count, *values)) if variants.is_tiled else variants.general()
        return variant.packed(self._count, values)

    def traced(self, cube_count: Sequence[Any], args: Sequence[Any]) -> SequenceStep:
        """The same launch with `Length`s among its numbers, only to `write`. Its checks become guards.

        Raises Refusal.
        """
        step, check = copy.copy(self), self._kernel._arguments
        step._count = self._kernel._counts.check_axes(*(*cube_count, 1, 1)[:3])
        step._values, step._pointers = self._values.copy(), self._pointers.copy()
        for place, (rule, given) in enumerate(zip(check.rules, args, strict=True)):
            first, *fields = check.fields_at(place)
            if isinstance(given, Length):
                limits = exact_range(check.elements[place], int)
                is_exact = limits and limits[0] <= given <= limits[1]
                step._values[first] = given if is_exact else rule(int(given))[0]
            elif isinstance(given, TracedFloat):
                step._values[first] = rule(float(given))[0]
            elif isinstance(given, ArrayPart):
                assert isinstance(rule, ArrayRules)
                if 0 not in given.shape and (given.skew + given.offset) % rule.alignment:
                    raise Refusal("is misaligned")
                layout = _layout(rule, given)
                for field, value in zip(fields, layout, strict=False):
                    step._values[field] = value
                if pointer := self._pointers.get(first):
                    step._pointers[first] = pointer._replace(offset=given.offset, map_layout=layout)
        if [*map(value_of, step._numbers())] != self._numbers():
            raise Refusal("is not the launch that was checked")
        return step

    def _numbers(self) -> list[Any]:
        return [
            *self._count,
            *self._values,
            *(each for pointer in self._pointers.values() for each in pointer[:2]),
        ]

    def write(self, writer: LaunchWriter) -> str:
        """`packed` and its launch, as a line that reads `scalars` and the address of each slot."""
        count, values = [*map(writer.value, self._count)], [*map(writer.value, self._values)]
        for field, (slot, offset, rules, layout) in self._pointers.items():
            has_offset = isinstance(offset, Length) or offset
            values[field] = f"(address{slot} + {writer.value(offset)})" if has_offset else f"address{slot}"
            if rules:
                given = ", ".join([values[field], *map(writer.value, layout)])
                values[field] = writer.variable(f"{writer.constant(rules.encoded)}({given})")
        for field, (scalar, check) in self._scalars.items():
            value = values[field] = writer.variable(f"scalars[{scalar.place}]")
            element = self._kernel._arguments.elements[self._kernel._arguments.rules.index(check)]
            tests = [
                f"type({value}) is {kind.__name__} and {limits[0]!r} <= {value} <= {limits[1]!r}"
                for kind in (int, float)
                if (limits := exact_range(element, kind))
            ]
            writer.checks.append(
                f"if not ({' or '.join(tests) or 'False'}): ({value},) = {writer.constant(check)}({value})"
            )
        filled = {3 + field for field in (*self._pointers, *self._scalars)}
        fixed = {
            place: value
            for place, value in enumerate((*self._count, *self._values))
            if place not in filled and not isinstance(value, Length)
        }
        tests, launches = [], []
        for variant in self.choices:
            left = variant.assumptions.given(fixed)
            if left is not None and (not variant.counts or variant.counts.allows(*self._count)):
                launches.append(writer.dispatch(variant, count, writer.packed(variant, count, values)))
                tests.append(left.source([*count, *values]))
        if tests[:1] == ["True"]:
            return launches[0]
        chosen = writer.variable("".join(f"{n} if {test} else " for n, test in enumerate(tests, 1)) + "0")
        writer.checks.append(f"if not {chosen}: return False")
        return "".join(f"{each} if {chosen} == {n} else " for n, each in enumerate(launches, 1)) + "None"


def _layout(rules: ArrayRules, part: ArrayPart) -> Sequence[Any]:
    """What `rules` give after the address."""
    if rules.is_tensor:
        return rules.layout(part.shape, tuple(stride * part.dtype.itemsize for stride in part.strides))
    if not part.contiguous:
        raise Refusal("takes a C-contiguous array")
    return [rules.length(math.prod(part.shape))]
