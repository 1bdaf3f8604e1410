"""One run of one case on one device: it launches kernels, and compares what they leave."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec.diagnostics import CubecError
from cubec.driver.compile import compile
from cubec.ir.loading import parse
from cubec.target.device import DeviceProperties, TypeUsage
from cubec.target.profiles import properties
from cubec.target.registry import METAL, VULKAN, target_of
from cubec.tools.conformance.elements import Values, bits_of, is_float, is_subnormal, spell

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cubec.clients import Client

_SHOWN = 3
# A case that runs on several devices in turn is parsed once.
_parse = lru_cache(maxsize=4)(parse)


class Skip(Exception):
    """The device cannot run this case, for the reason given."""


@dataclass(frozen=True)
class Subject:
    """A device under test."""

    client: Client
    arch: str | None = None
    """A CPU architecture to compile for, in place of the client's own."""
    opt_level: int | None = None
    emulated: bool = False
    """An emulator takes none of the liberties that Apple may, and is too slow for billions of units."""


class Trial:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.client = subject.client
        self.properties: DeviceProperties = (
            properties(subject.arch) if subject.arch else subject.client.properties
        )
        self.is_apple = target_of(self.properties.arch) is METAL
        kept = {"subnormals_f32", "subnormals_f64"} <= self.properties.features.vulkan
        is_open = self.is_apple or (target_of(self.properties.arch) is VULKAN and not kept)
        self.may_flush = is_open and not subject.emulated
        self.failures: list[str] = []
        self.notes: dict[str, None] = {}
        self.digests: dict[str, str] = {}
        self.checks = 0

    def has(self, element: str, usage: TypeUsage = TypeUsage.Buffer) -> bool:
        return usage in self.properties.type_usage(spell(element))

    def require(self, element: str, usage: TypeUsage = TypeUsage.Buffer) -> None:
        if not self.has(element, usage):
            raise Skip(f"{spell(element)} lacks the usage {usage.name}")

    def require_features(self, *features: str) -> None:
        for feature in features:
            if not self.properties.features.has(feature):
                raise Skip(f"the device lacks the feature {feature}")

    def require_plane_dim(self, size: int) -> None:
        hardware = self.properties.hardware
        is_native = hardware.plane_size_min <= size <= hardware.plane_size_max
        if not is_native and not target_of(self.properties.arch).emulates_planes:
            raise Skip(f"the device has no planes of {size} units")

    def supported(self, elements: Sequence[str], usage: TypeUsage = TypeUsage.Buffer) -> list[str]:
        """Those that the device has. The outcome names the others."""
        for element in elements:
            if not self.has(element, usage):
                self.note(f"{element} is left out: it lacks the usage {usage.name}")
        return [element for element in elements if self.has(element, usage)]

    def note(self, text: str) -> None:
        """Says what a case leaves unchecked on this device."""
        self.notes[text] = None

    def load(self, text: str, **options: Any) -> Any:
        module = _parse(text)
        if self.subject.opt_level is not None:
            options.setdefault("opt_level", self.subject.opt_level)
        if self.subject.arch is None:
            return self.client.kernel(module, **options)
        return self.client.kernel(compile(module, target="obj", arch=self.subject.arch, **options))

    def launch(self, kernel: Any, cubes: int | Sequence[int], *args: object) -> list[Values]:
        """Launches on copies of the arrays, and gives what each then holds. One given twice is one copy."""
        copies = {id(arg): self.client.array(arg) for arg in args if isinstance(arg, np.ndarray)}
        kernel.launch(cubes, *(copies.get(id(arg), arg) for arg in args))
        self.client.sync()
        return [copy.numpy() for copy in copies.values()]

    def run(self, text: str, cubes: int | Sequence[int], *args: object, **options: Any) -> list[Values]:
        return self.launch(self.load(text, **options), cubes, *args)

    def expect(
        self,
        label: str,
        got: Values,
        expected: ArrayLike,
        operands: Sequence[Values] = (),
        flushable: bool = False,
        steps: Sequence[Values] = (),
    ) -> None:
        """Compares bits, counting all NaNs as one.

        `flushable` marks the results of float arithmetic, and `steps` is what that computed on the way.
        """
        wanted = np.broadcast_to(np.asarray(expected).astype(got.dtype), got.shape)
        wrong = _canonical_bits(got) != _canonical_bits(wanted)
        self.report(label, got, wanted, wrong, operands, flushable, steps)
        self.record(label, got)

    def report(
        self,
        label: str,
        got: Values,
        wanted: Values,
        wrong: Values,
        operands: Sequence[Values],
        flushable: bool,
        steps: Sequence[Values] = (),
    ) -> None:
        """Reports the items that are `wrong`."""
        self.checks += 1
        if flushable and self.may_flush:
            for values in (*operands, *steps, wanted.astype(got.dtype)):
                if (tiny := is_subnormal(values)).any():
                    self.note("subnormals are not compared: the device may flush them")
                    if tiny.shape != wrong.shape:
                        tiny = tiny.reshape(len(tiny), -1).any(axis=1).reshape(-1, *[1] * (wrong.ndim - 1))
                    wrong = wrong & ~tiny
        if not wrong.any():
            return
        lines = [f"{label}: {wrong.sum()} of {wrong.size} are wrong"]
        for place in map(tuple, np.argwhere(wrong)[:_SHOWN].tolist()):
            given = [_show(values[place if values.shape == got.shape else place[0]]) for values in operands]
            source = f" of ({', '.join(given)})" if given else ""
            lines.append(
                f"  at {list(place)}{source}: got {_show(got[place])}, expected {_show(wanted[place])}"
            )
        self.failures.append("\n".join(lines))

    def record(self, label: str, got: Values) -> None:
        """Adds to the bits that the interpreter, the CPU and CUDA must agree on."""
        earlier = self.digests.get(label, "").encode()
        self.digests[label] = hashlib.sha256(earlier + _canonical_bits(got).tobytes()).hexdigest()

    def confirm(self, holds: bool, failure: str) -> None:
        self.checks += 1
        if not holds:
            self.failures.append(failure)

    @contextmanager
    def raises(self, label: str, kind: type[CubecError], *words: object) -> Iterator[None]:
        """The block must raise an error that holds each of the words."""
        try:
            yield
        except kind as error:
            missing = [str(word) for word in words if str(word) not in str(error)]
            self.confirm(not missing, f"{label}: the error does not mention {missing}: {error}")
        else:
            self.confirm(False, f"{label}: no {kind.__name__} was raised")


def fill(text: str, **parts: object) -> str:
    """Replaces each `$name` in a kernel, whose braces would get in the way of an f-string."""
    return Template(text).substitute(parts)


def _canonical_bits(values: Values) -> Values:
    bits = bits_of(values)
    return np.where(np.isnan(values), ~bits.dtype.type(0), bits) if is_float(values.dtype) else bits


def _show(value: Any) -> str:
    if value.ndim:
        return f"[{', '.join(map(_show, value))}]"
    if value.dtype == np.longdouble or not is_float(value.dtype):
        return str(value)
    return f"{float(value)!r} ({int(bits_of(np.array(value))):#x})"
