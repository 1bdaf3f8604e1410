"""Writes a fast launch: straight-line Python for work that needs no ordering and no recording.

It runs only if every array is already on its stream, no graph is being captured, no fault is waiting, and
autograd needs at most new versions. Otherwise it does nothing and returns False, and `Uses.submit` does the
work. No text of the user's goes into the code.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from types import CodeType
from typing import Any

from cubec.runtime.addresses import word_at
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.interop.adapter import Adapter, Autograd
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.layouts import LayoutRule
from cubec.runtime.lengths import Length
from cubec.runtime.scalars import Refusal
from cubec.runtime.variants import LoadedVariant


def never(*call: object) -> bool:
    return False


class LaunchWriter:
    """In the lines that it is given for a place, `@` is the argument there, and `#` is the place."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._index = (device.dlpack_device or (0, 0))[1]
        self.names: dict[str, Any] = {
            "device": device,
            "index": self._index,
            "captures": device.captures,
            "current": device.current,
            "own": device.faults.own,
            "Stream": type(device.default_stream),
            "Refusal": Refusal,
            "word_at": word_at,
        }
        self.checks: list[str] = []
        """Lines that may give up. They can use `stream`, which is a handle."""
        self.lengths: dict[object, tuple[str, Length]] = {}
        """Each with its name, by its formula."""
        self._constants: set[str] = set()
        self._with_streams: dict[Adapter, None] = {}
        self._autograd: Autograd | None = None
        self._tensors: dict[str, bool] = {}
        self._takes_own_buffer = self._must_wait = False

    def constant(self, value: object) -> str:
        name = f"constant{len(self.names)}"
        self.names[name] = value
        self._constants.add(name)
        return name

    def value(self, number: object) -> str:
        """The name of a constant, or of a `Length` that each call is given."""
        if not isinstance(number, Length):
            return self.constant(number)
        fresh = f"length_{len(self.lengths)}", number
        return self.lengths.setdefault((number.terms, number.constant), fresh)[0]

    def values(self, numbers: Sequence[object]) -> str:
        """As a tuple."""
        if not any(isinstance(each, Length) for each in numbers):
            return self.constant(tuple(numbers))
        return f"({', '.join(map(self.value, numbers))},)"

    def variable(self, expression: str) -> str:
        """It is computed among the checks."""
        name = f"variable{len(self.checks)}"
        self.checks.append(f"{name} = {expression}")
        return name

    def check(self, place: int, *lines: str) -> None:
        self.checks += [placed(line, place) for line in lines]

    def use(self, place: int, sample: object, writes: bool, has_stream: bool) -> None:
        """The work touches the array at this place, which is of the sample's kind."""
        if not isinstance(sample, Array):
            adapter = adapter_for(type(sample))
            if has_stream:
                self._with_streams[adapter] = None
            if adapter.has_autograd:
                self._autograd, self._tensors[f"a{place}"] = adapter.autograd, writes
            return
        tensor = sample._memory.tensor
        changed = "memory.tensor is not None" if tensor is None else "(tensor# := memory.tensor) is None"
        self.check(place, f"if (memory := @._memory).home != stream or {changed}: return False")
        if tensor is not None:
            self._autograd, self._tensors[f"tensor{place}"] = adapter_for(type(tensor)).autograd, writes

    def packed(self, variant: LoadedVariant, count: Sequence[str], values: Sequence[str]) -> str:
        """As `LoadedVariant.packed`. It raises LaunchError for an array that a map or a view cannot take."""

        def applied(rule: LayoutRule) -> str:
            return f"{self.constant(rule.apply)}({', '.join(values[field] for field in rule.fields)})"

        given = [*values, *map(applied, variant.maps), *count]
        # A tiled kernel's variant was chosen for this layout.
        views = () if variant.counts else map(applied, variant.views)
        packing = self._packing(variant.formats, [given[place] for place in variant.order])
        return f"({' or '.join([*views, packing])})"

    def _packing(self, formats: Sequence[str], values: Sequence[str]) -> str:
        """Most params of the library's kernels are constants, so each run of those is packed now."""
        layout, given = "=", list[str]()
        fields = zip(formats, values, strict=False)
        for are_constant, run in groupby(fields, lambda field: field[1] in self._constants):
            codes, names = zip(*run, strict=True)
            if are_constant:
                packed = struct.pack("=" + "".join(codes), *(self.names[name] for name in names))
                codes, names = (f"{len(packed)}s",), (self.constant(packed),)
            layout += "".join(codes)
            given += names
        return f"{self.constant(struct.Struct(layout + formats[-1]).pack)}({', '.join(given)})"

    def dispatch(self, variant: LoadedVariant, count: Sequence[str], params: str) -> str:
        if variant.launcher is None:
            self._must_wait = True
            return "None"
        dispatch, takes_own_buffer = variant.launcher
        self._takes_own_buffer |= takes_own_buffer
        params += " + own.param" * takes_own_buffer
        if variant.resident:
            clusters = f"-(-{' * '.join(count)} // {variant.cluster})"
            count = f"min({clusters} * {variant.cluster}, {variant.resident})", "1", "1"
        return f"{self.constant(dispatch)}({', '.join(count)}, {params}, stream)"

    def function(self, parameters: str, opening: Sequence[str], work: Sequence[str]) -> Callable[..., bool]:
        """Its last parameter is what was given for `stream=`. `opening` names the arguments."""
        if self._must_wait:
            return never
        currents = [f"{self.constant(each.stream_handle(self._index))}()" for each in self._with_streams]
        first, *others = currents or ["0" if self._device.reads_host_memory else "current.handle"]
        checks = [
            *opening,
            "if captures"
            + " or own.words[0]" * (not self._device.reads_host_memory)
            + " or not own.param" * self._takes_own_buffer
            + ": return False",
            f"if queue is None: stream = {first}",
            "elif not isinstance(queue, Stream) or queue._device is not device: return False",
            f"elif (stream := queue.handle) != {first}: return False"
            if currents
            else "else: stream = queue.handle",
            *(f"if {current} != stream: return False" for current in others),
        ]
        if self._autograd:
            checks += self._autograd.inline_record(self.checks, self._tensors, self.names)
        else:
            checks += self.checks
        source = (
            f"def fast_launch({parameters}queue=None):\n"
            "  try:\n"
            + "".join(f"    {line}\n" for line in checks)
            + "  except (Refusal, RuntimeError, ValueError): return False\n"
            + "".join(f"  {line}\n" for line in work)
        )
        exec(_compiled(source), self.names)
        fast_launch: Callable[..., bool] = self.names.pop("fast_launch")
        return fast_launch


def placed(text: str, place: int) -> str:
    return text.replace("@", f"a{place}").replace("#", str(place))


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<launch>", "exec")
