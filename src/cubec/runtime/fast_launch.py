"""A launch's checks as straight-line Python, for one kernel and one class of each argument.

A fast launch never raises for an argument. It leaves whatever it is not sure of to the slow path, which
checks it fully, orders streams and words the errors. In the templates here, `@` is an argument and `#` is
its position; `launch_writer.py` fills them in.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from cubec.diagnostics import LaunchError
from cubec.runtime.addresses import cached_span
from cubec.runtime.arguments import ArgumentCheck, ArrayRules, TensorMapRules
from cubec.runtime.array_base import plain_form
from cubec.runtime.arrays import Array
from cubec.runtime.cube_counts import CubeCountCheck
from cubec.runtime.device import Device
from cubec.runtime.interop.adapter import ArrayExpressions
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.launch_writer import LaunchWriter, never, placed
from cubec.runtime.scalars import exact_range
from cubec.runtime.sizes import units
from cubec.runtime.variants import LoadedVariant

FastLaunch = Callable[..., bool]
"""Takes the cube count, the arguments and the stream, and gives whether it has launched."""

_OURS = ArrayExpressions(
    "@._device is device and @.dtype is dtype#", "@.address", "@.contiguous", writable="@.writable"
)
_OURS_PLAIN = ArrayExpressions("@._form is form#", "@.address", "True")


def kind_of(argument: object) -> object:
    """Arguments of one kind share a fast launch."""
    if isinstance(argument, Array):
        return argument._form, argument._memory.tensor is None
    return type(argument)


def write_fast_launch(
    device: Device,
    counts: CubeCountCheck,
    arguments: ArgumentCheck,
    variants: Sequence[LoadedVariant],
    sample: Sequence[Any],
) -> FastLaunch:
    """`sample` holds arguments that the slow path accepted."""
    writer = LaunchWriter(device)
    work = write_checks(writer, device, arguments, variants, sample, {})
    if work is None:
        return never
    writer.names |= {"check_count": counts.check, "LaunchError": LaunchError, "units": units}
    writer.names["counts_on_host"] = units, tuple, list, int, np.integer
    most_x, most_y, most_cubes = counts.max_2d
    across, down, _ = counts.steps
    places = range(len(sample))
    opening = [
        f"[{', '.join(f'a{place}' for place in places)}] = args",
        *class_tests(places),
        f"if type(count) is int and 0 < count <= {counts.max_1d}: x, y, z = count, 1, 1",
        "elif type(count) is tuple and len(count) == 2 and type(x := count[0]) is type(y := count[1]) is int"
        f" and 0 < x <= {most_x} and 0 < y <= {most_y} and x * y <= {most_cubes}: z = 1",
        "elif type(count) is units and len(sizes := count._sizes) == 2"
        " and type(x := sizes[0]) is type(y := sizes[1]) is int"
        f" and 0 < (x := -(-x // {across})) <= {most_x} and 0 < (y := -(-y // {down})) <= {most_y}"
        f" and x * y <= {most_cubes}: z = 1",
        "elif isinstance(count, counts_on_host):",
        "  try: x, y, z = check_count(count)",
        "  except LaunchError: return False",
        "  if not (x and y and z): return False",
        "else: return False",
    ]
    return writer.function("count, args, ", opening, work)


def class_tests(places: Sequence[int]) -> list[str]:
    tests = " or ".join(f"type(a{place}) is not class{place}" for place in places)
    return [f"if {tests}: return False"] if tests else []


def write_checks(
    writer: LaunchWriter,
    device: Device,
    arguments: ArgumentCheck,
    variants: Sequence[LoadedVariant],
    sample: Sequence[Any],
    known: Mapping[int, Sequence[Any]],
) -> list[str] | None:
    """Returns the lines that pick a variant and run x by y by z cubes, or None if there is no fast launch.

    `known` has the values of the arguments that need no check, by place.
    """
    names = writer.names
    values: list[str] = []
    for place, (rules, value) in enumerate(zip(arguments.rules, sample, strict=True)):
        names[f"class{place}"] = type(value)
        if isinstance(rules, ArrayRules):
            expressions = _expressions_for(device, value, rules)
            if expressions is None:
                return None
            written, given = _array(expressions, rules, value, place, names)
        else:
            written, given = _scalar(arguments, value, place, names), ["value#" if place in known else "@"]
        given = [placed(name, place) for name in given]
        values += given
        if place in known and not isinstance(rules, TensorMapRules):
            names.update(zip(given, known[place], strict=True))
        else:
            writer.check(place, *written)
        if isinstance(rules, ArrayRules):
            writer.use(place, value, rules.mutable, has_stream=not device.reads_host_memory)
    for i, j in arguments.disjoint_pairs:
        first, second = arguments.rules[i], arguments.rules[j]
        assert isinstance(first, ArrayRules) and isinstance(second, ArrayRules)
        if i not in known or j not in known:
            writer.checks.append(
                f"if address{i} < {_end(second, j)} and address{j} < {_end(first, i)}: return False"
            )
    work = []
    for variant in variants:
        work += [
            f"if {_suits(variant, [*'xyz', *values])}:",
            f"  {writer.dispatch(variant, 'xyz', writer.packed(variant, 'xyz', values))}",
            "  return True",
        ]
    return [*work, "return False"] if work else None


def _suits(variant: LoadedVariant, names: Sequence[str]) -> str:
    test = variant.assumptions.source(names)
    if variant.counts and not variant.resident:
        return f"{test} and x * y * z <= {variant.counts.max_2d[-1]}"
    return test


def _end(rules: ArrayRules, place: int) -> str:
    """The address after an array's last item. An empty one overlaps nothing, so any address will do."""
    axes = (f"(extent{place}_{axis} - 1) * extent{place}_{rules.rank + axis}" for axis in range(rules.rank))
    items = f"(1 + {' + '.join(axes)})" if rules.is_tensor else f"length{place}"
    return f"address{place} + {items} * {rules.item_bytes}"


def _expressions_for(device: Device, value: object, rules: ArrayRules) -> ArrayExpressions | None:
    if isinstance(value, Array):
        return _OURS_PLAIN if value._form and not rules.is_tensor else _OURS
    adapter = adapter_for(type(value))
    return adapter.on_host if device.reads_host_memory else adapter.on_cuda


def _array(
    expressions: ArrayExpressions, rules: ArrayRules, sample: Any, place: int, names: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """The lines that check an array, and the names of the values that they leave."""
    # An unpickled array has its own copy of its dtype, which no other array would match.
    names[f"dtype{place}"] = rules.dtype if isinstance(sample.dtype, np.dtype) else sample.dtype
    names[f"form{place}"] = plain_form(rules.device, rules.dtype)
    tests = [
        expressions.fits,
        *[expressions.writable] * rules.mutable,
        *[expressions.contiguous] * (not rules.is_tensor),
    ]
    lines = [f"if not ({' and '.join(tests)}): return False", f"address# = {expressions.address}"]
    names[f"itemsize{place}"] = itemsize = rules.dtype.itemsize
    if expressions.lacks_memory:
        lines.append(f"if {expressions.lacks_memory}: return False")
    if rules.is_tensor:
        names[f"layout{place}"] = rules.known_layout
        names[f"layout_in_elements{place}"] = lru_cache(maxsize=256)(
            lambda shape, strides: rules.known_layout(
                tuple(shape), tuple(step * itemsize for step in strides)
            )
        )
        extents = [f"extent#_{number}" for number in range(2 * rules.rank)]
        lines += [
            f"if address# % {rules.alignment}: return False",
            f"{', '.join(extents)} = {expressions.layout}",
        ]
        if expressions.storage:
            names["span"] = cached_span
            lines.append(f"if span(shape, strides) * itemsize# > {expressions.storage}: return False")
        if isinstance(rules, TensorMapRules):
            names[f"encoded{place}"] = rules.encoded
            return [*lines, f"map# = encoded#(address#, {', '.join(extents)})"], ["map#"]
        return lines, ["address#", *extents]
    lines.append(f"length# = {expressions.size}")
    if expressions.storage:
        lines.append(f"if length# * itemsize# > {expressions.storage}: return False")
    if rules.lanes > 1:
        lines += [f"if length# % {rules.lanes}: return False", f"length# //= {rules.lanes}"]
    lines.append(f"if address# % {rules.alignment} or length# > {rules.max_length}: return False")
    return lines, ["address#", "length#"]


def _scalar(arguments: ArgumentCheck, sample: object, place: int, names: dict[str, Any]) -> list[str]:
    names[f"check{place}"] = arguments.rules[place]
    limits = exact_range(arguments.elements[place], type(sample))
    return [f"if not {limits[0]!r} <= @ <= {limits[1]!r}: (@,) = check#(@)" if limits else "(@,) = check#(@)"]
