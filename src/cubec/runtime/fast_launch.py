"""Writes a launch as straight-line Python, for one kernel and one class of each argument.

A fast launch never raises for an argument. It leaves whatever it is not sure of to the slow path, which
checks it fully, orders streams and words the errors. No text of the user's goes into the code.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from cubec.artifact.conditions import Assumptions
from cubec.runtime.addresses import cached_span, word_at
from cubec.runtime.arguments import ArgumentCheck, ArrayRules, CubeCountCheck, TensorMapRules
from cubec.runtime.array_base import plain_form
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.interop.adapter import ArrayExpressions
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.scalars import Refusal, exact_range
from cubec.runtime.variants import LoadedVariant

FastLaunch = Callable[[Any, Sequence[Any]], bool]
"""Takes the cube count and the arguments, and gives whether it has launched."""

_OURS = ArrayExpressions(
    "@._device is device and @.dtype is dtype# and @._memory.home == stream and @._memory.tensor is None",
    "@.address",
    "@.contiguous",
    writable="@.writable",
)
_OURS_PLAIN = ArrayExpressions(
    "@._form is form# and (memory := @._memory).home == stream and memory.tensor is None", "@.address", "True"
)
_BORROWED = _OURS._replace(
    fits=_OURS.fits.replace("@._memory.tensor is None", "(tensor# := @._memory.tensor) is not None"),
    tensor="tensor#",
)


def never(cube_count: Any, args: Sequence[Any]) -> bool:
    return False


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
    launchers = [variant.launcher for variant in variants if variant.launcher]
    if not variants or len(launchers) < len(variants):
        return never
    index = (device.dlpack_device or (0, 0))[1]
    names: dict[str, Any] = {
        "device": device,
        "index": index,
        "captures": device.captures,
        "word_at": word_at,
        "own": device.faults.own,
    }
    names |= {"check_count": counts.check, "Refusal": Refusal}
    lines: list[str] = []
    values: list[str] = []
    with_streams = set()
    autograd = None
    tensors: dict[str, bool] = {}
    for place, (rules, value) in enumerate(zip(arguments.rules, sample, strict=True)):
        names[f"class{place}"] = type(value)
        if isinstance(rules, ArrayRules):
            expressions = _expressions_for(device, value, rules)
            if expressions is None:
                return never
            if not (device.reads_host_memory or isinstance(value, Array)):
                with_streams.add(adapter_for(type(value)))
            if expressions.tensor:
                tensor = value._memory.tensor if isinstance(value, Array) else value
                autograd = adapter_for(type(tensor)).autograd
                tensors[expressions.tensor.replace("@", f"a{place}").replace("#", str(place))] = rules.mutable
            written, given = _array(expressions, rules, value, place, names)
        else:
            written, given = _scalar(arguments, value, place, names), ["@"]
        lines += [line.replace("@", f"a{place}").replace("#", str(place)) for line in written]
        values += [name.replace("@", f"a{place}").replace("#", str(place)) for name in given]
    if len(with_streams) > 1:
        return never
    for adapter in with_streams:
        names["current_stream"] = adapter.stream_handle(index)
    for i, j in arguments.disjoint_pairs:
        first, second = arguments.rules[i], arguments.rules[j]
        assert isinstance(first, ArrayRules) and isinstance(second, ArrayRules)
        end_i, end_j = _end(first, i), _end(second, j)
        lines.append(f"if address{i} < {end_j} and address{j} < {end_i}: return False")
    if autograd:
        lines = autograd.inline_record(lines, tensors, names)

    most_x, most_y, most_cubes = counts.most_in_a_plane
    body = [
        f"[{', '.join(f'a{place}' for place in range(len(sample)))}] = args",
        " or ".join(["if captures", *(f"type(a{n}) is not class{n}" for n in range(len(sample)))])
        + " or own.words[0]" * (not device.reads_host_memory)
        + " or not own.param" * any(launcher.takes_own_buffer for launcher in launchers)
        + ": return False",
        f"if type(count) is int and 0 < count <= {counts.most_in_a_row}: x, y, z = count, 1, 1",
        "elif type(count) is tuple and len(count) == 2 and type(x := count[0]) is type(y := count[1]) is int"
        f" and 0 < x <= {most_x} and 0 < y <= {most_y} and x * y <= {most_cubes}: z = 1",
        "elif type(count) is tuple or type(count) is int:",
        "  x, y, z = check_count(count)",
        "  if not (x and y and z): return False",
        "else: return False",
        "stream = current_stream()" if with_streams else "stream = 0",
        *lines,
    ]
    ending = []
    for number, (variant, launcher) in enumerate(zip(variants, launchers, strict=True)):
        names[f"pack{number}"], names[f"dispatch{number}"] = variant.pack, launcher.dispatch
        params = f"pack{number}({', '.join(values[place] for place in variant.order)})"
        ending += [
            f"if {_suits(variant.assumptions, ['x', 'y', 'z', *values])}:",
            f"  dispatch{number}(x, y, z, {params}{' + own.param' * launcher.takes_own_buffer}, stream)",
            "  return True",
        ]
    source = (
        "def fast_launch(count, args):\n"
        f"  if len(args) != {len(sample)}: return False\n"
        "  try:\n"
        + "".join(f"    {line}\n" for line in body)
        + "  except (Refusal, RuntimeError): return False\n"
        + "".join(f"  {line}\n" for line in ending)
        + "  return False\n"
    )
    exec(compile(source, "<launch>", "exec"), names)
    fast_launch: FastLaunch = names.pop("fast_launch")
    return fast_launch


def _suits(assumptions: Assumptions, names: Sequence[str]) -> str:
    tests = [each.source(names) for each in assumptions.required]
    return " and ".join([*tests, *(f"not {each.source(names)}" for each in assumptions.missed)]) or "True"


def _end(rules: ArrayRules, place: int) -> str:
    """The address after an array's last item. An empty one overlaps nothing, so any address will do."""
    axes = (f"(extent{place}_{axis} - 1) * extent{place}_{rules.rank + axis}" for axis in range(rules.rank))
    items = f"(1 + {' + '.join(axes)})" if rules.is_tensor else f"length{place}"
    return f"address{place} + {items} * {rules.item_bytes}"


def _expressions_for(device: Device, value: object, rules: ArrayRules) -> ArrayExpressions | None:
    if isinstance(value, Array):
        if value._memory.tensor is not None:
            return _BORROWED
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
