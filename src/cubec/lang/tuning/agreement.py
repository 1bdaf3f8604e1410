"""Whether the candidates of a search give the same results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from cubec.diagnostics import LaunchError
from cubec.lang.tuning.candidates import Values, by_name, describe
from cubec.runtime.dtypes import DTYPE_NAMES

Outputs = dict[str, NDArray[Any]]
"""Copies on the host, by parameter."""

_CHUNK = 1 << 18
_SAMPLE = 1 << 16
_ROUNDING = 4
"""In units of the last place: a smaller change to an item may come from rounding alone."""
_DROPPED_SHARE = 0.02
"""Of all items. A few may come out as they were by chance."""


class Agreement(NamedTuple):
    """The arguments of `autotune` that say what must agree, and how closely."""

    compare: Callable[..., object] | None = None
    rtol: float | None = None
    atol: float | None = None

    def results(self, outputs: Outputs, values: Values) -> Outputs:
        """What must agree, by the name that an error gives it."""
        if self.compare is None:
            return by_field(outputs)
        given = self.compare(**by_name(self.compare, _grouped(outputs) | values, "compare"))
        names = {id(array): name for name, array in outputs.items()}
        listed = given if isinstance(given, tuple) else (given,)
        results = {
            names.get(id(each), f"compare()[{number}]" if listed is given else "compare()"): np.asarray(each)
            for number, each in enumerate(listed)
        }
        for name, result in (results := by_field(results)).items():
            if result.dtype.name not in DTYPE_NAMES.values():
                raise LaunchError(
                    f"{name} holds {result.dtype}; return an array, a number or a tuple of them"
                )
        return results

    def difference(
        self, ours: Outputs, theirs: Outputs, before: Outputs, dtypes: Iterable[np.dtype[Any]]
    ) -> tuple[str, str, str] | None:
        """Where two results differ, and what each holds there. `dtypes` are those of the kernel's arrays."""
        if list(ours) != list(theirs):
            return "what compare returns", ", ".join(ours), ", ".join(theirs)
        # A kernel that reads halves may compute in them, whatever it writes.
        coarsest = max((_epsilon(dtype) for dtype in dtypes if dtype.itemsize > 1), default=0.0)
        for name, a in ours.items():
            b, start = theirs[name], before.get(name)
            if a.shape != b.shape:
                return name, f"the shape {a.shape}", f"the shape {b.shape}"
            count, first = self._mismatches(a, b, start, coarsest)
            if count:
                place = tuple(map(int, np.unravel_index(first, a.shape)))
                at = f"{name}[{', '.join(map(str, place))}]" if place else name
                where = f"{count:,} of {a.size:,} items, first at {at}"
                old = None if start is None else start[place]
                return where, _held(a[place], old), _held(b[place], old)
        return None

    def _mismatches(
        self, a: NDArray[Any], b: NDArray[Any], start: NDArray[Any] | None, coarsest: float
    ) -> tuple[int, int]:
        """How many items differ, and the flat index of the first."""
        if a.dtype == b.dtype and _same_bits(a, b).all():
            return 0, 0
        epsilon, is_default = _epsilon(a.dtype), self.rtol is None and self.atol is None
        if not epsilon and is_default:
            return _count_and_first([a.reshape(-1) != b.reshape(-1)])
        rtol = math.sqrt(epsilon and max(epsilon, coarsest)) if self.rtol is None else self.rtol
        # A sum whose terms cancel is as uncertain as its neighbours, though it is far smaller.
        atol = rtol * _typical(a, start) if self.atol is None else self.atol
        with np.errstate(all="ignore"):
            found = _count_and_first(_apart(x, y, rtol, atol) for x, y in _chunks(a, b))
            if found[0] or start is None or not is_default:
                return found
            # An update in place may be smaller than the tolerance, and a candidate must still make it.
            dropped = _count_and_first(_dropped(x, y, old, epsilon) for x, y, old in _chunks(a, b, start))
        return dropped if dropped[0] > max(_DROPPED_SHARE * a.size, 2) else (0, 0)


def by_field(outputs: Outputs) -> Outputs:
    """With an array of numbers for each field of a record, and for each part of a complex number."""
    found: Outputs = {}
    for name, array in outputs.items():
        if array.dtype.names:
            found |= by_field({f"{name}.{field}": array[field] for field in array.dtype.names})
        elif array.dtype.kind == "c":
            found[name] = np.stack([array.real, array.imag], axis=-1)  # The parts share their scale.
        else:
            found[name] = array
    return found


class _WritableFields(dict[str, Any]):
    """The writable arrays of a parameter with fields, which `compare` reaches as the kernel does."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"'{name}' is not a writable array; those are {', '.join(self)}")
        return self[name]

    def __getitem__(self, name: str | int) -> Any:
        return super().__getitem__(str(name))


def _grouped(outputs: Outputs) -> dict[str, Any]:
    top = _WritableFields()
    for path, array in outputs.items():
        *outer, name = path.split(".")
        reduce(lambda group, field: group.setdefault(field, _WritableFields()), outer, top)[name] = array
    return dict(top)


def explain(kernel: str, ours: Values, theirs: Values, difference: tuple[str, str, str]) -> str:
    where, first, second = difference
    return (
        f"kernel '{kernel}': two candidates disagree in {where}\n"
        f"  {describe(ours)}: {first}\n"
        f"  {describe(theirs)}: {second}\n"
        "  Check that the cube count suits every candidate; it may be a function of the tuned values.\n"
        "  If the difference is meant, give autotune rtol= and atol=, or say what must agree, as in\n"
        "  compare=lambda partial_sums: partial_sums.sum()"
    )


def is_uniform(array: NDArray[Any]) -> bool:
    return bool(_same_bits(array, array.reshape(-1)[:1]).all())


def _held(value: Any, old: Any) -> str:
    return f"{value!s}, as before the run" if old is not None and _same_bits(value, old) else str(value)


def _epsilon(dtype: np.dtype[Any]) -> float:
    return 0.0 if dtype.kind in "biu" else float(ml_dtypes.finfo(dtype).eps)


def _same_bits(a: Any, b: Any) -> Any:
    bits = np.dtype(f"u{a.dtype.itemsize}")
    return np.asarray(a).view(bits) == np.asarray(b).view(bits)


def _typical(array: NDArray[Any], start: NDArray[Any] | None) -> float:
    """The median size of the items that were written. A mean would follow a few huge ones."""
    written = array.reshape(-1) if start is None else array[~_same_bits(array, start)]
    # An odd step does not keep to one column.
    sizes = np.abs(written[:: written.size // _SAMPLE | 1].astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0.0


def _chunks(*arrays: NDArray[Any]) -> Iterator[list[NDArray[np.float64]]]:
    for at in range(0, arrays[0].size, _CHUNK):
        yield [array.reshape(-1)[at : at + _CHUNK].astype(np.float64) for array in arrays]


def _apart(a: NDArray[Any], b: NDArray[Any], rtol: float, atol: float) -> Any:
    return ~(np.isclose(a, b, rtol, atol, equal_nan=True) | np.isclose(b, a, rtol, atol))


def _dropped(a: NDArray[Any], b: NDArray[Any], old: NDArray[Any], epsilon: float) -> Any:
    """Where one leaves an item as it was, and the other changes it by more than rounding."""
    return ((a == old) | (b == old)) & (old != 0) & (abs(a - b) > _ROUNDING * epsilon * abs(old))


def _count_and_first(masks: Iterable[NDArray[np.bool_]]) -> tuple[int, int]:
    count = first = seen = 0
    for mask in masks:
        if not count:
            first = seen + int(mask.argmax())
        count, seen = count + int(np.count_nonzero(mask)), seen + mask.size
    return count, first
