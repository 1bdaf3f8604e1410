"""One choice of a kernel's tuned values, and whether it can take a call."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from cubec.clients import Client
from cubec.diagnostics import LaunchError
from cubec.lang.parameters.nodes import Mismatch
from cubec.lang.parameters.variants import PythonVariant
from cubec.runtime.interop.registry import is_foreign_array
from cubec.support.signatures import signature_of

Values = dict[str, Any]


class Candidate:
    """Tuned values, and the kernel that is compiled for them."""

    def __init__(self, values: Values, variant: PythonVariant) -> None:
        self.values = values
        self.variant = variant
        self.kernel = variant.kernel
        self.unchanged = variant.unchanged
        self.is_flat = variant.is_flat
        self._asked: tuple[object, Values] = (None, {})
        """The code of the last cube count that was a function, and the values that it takes."""

    def flat(self, run_time: Sequence[Any]) -> Sequence[Any]:
        """Raises LaunchError if the arguments need another variant."""
        try:
            flat = self.variant.flatten(run_time)
        except Mismatch as mismatch:
            raise LaunchError(f"kernel '{self.kernel.name}': {mismatch}") from None
        if self.variant.sizes.found and not self.variant.sizes.suit(flat):
            raise LaunchError(f"kernel '{self.kernel.name}' was compiled for other sizes of shared arrays")
        return flat

    def count(self, cube_count: Any) -> Any:
        if not callable(cube_count):
            return cube_count
        # A lambda is a new object at each launch, but its code is not.
        code = cube_count.__code__ if type(cube_count) is FunctionType else cube_count
        known, values = self._asked
        if code is not known:
            values = by_name(cube_count, self.values, "the cube count")
            self._asked = code, values
        return cube_count(**values)

    def digest(self) -> str:
        code = self.variant.tiled_ir or self.kernel.artifact.code
        return hashlib.sha256(code.encode() if isinstance(code, str) else code).hexdigest()


class TuningCall(NamedTuple):
    """A launch that needs a candidate."""

    client: Client
    cube_count: Any
    run_time: Sequence[Any]
    prepare: Callable[[Values], Candidate]
    """Compiles for these arguments."""

    def admit(self, values: Values) -> Candidate:
        """Raises what a launch with these values would, but runs nothing."""
        candidate = self.prepare(values)
        count = candidate.count(self.cube_count)
        known = None
        if not any(map(is_foreign_array, count if isinstance(count, tuple | list) else [count])):
            known = candidate.kernel._counts.check(count)
        flat = candidate.flat(self.run_time)
        candidate.kernel.launch(0, *flat)
        candidate.kernel._prepare(flat, known)
        return candidate


def by_name(function: Callable[..., Any], offered: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Those of the offered values that a function's parameters name."""
    parameters = signature_of(function).parameters
    for name, each in parameters.items():
        if each.kind is each.VAR_KEYWORD:
            return dict(offered)
        if name not in offered and each.default is each.empty:
            raise LaunchError(f"{what} is a function of '{name}'; it may take any of {', '.join(offered)}")
    return {name: value for name, value in offered.items() if name in parameters}


def describe(values: Values) -> str:
    shown = (f"{name}={getattr(value, '__name__', None) or repr(value)}" for name, value in values.items())
    return without_addresses(", ".join(shown))


def without_addresses(text: str) -> str:
    """So that it is the same in another process."""
    return re.sub(r" at 0x[0-9a-f]+", "", text)
