"""What a planner writes to: the launches and temporaries of one kind of call."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cubec.diagnostics import LaunchError
from cubec.kernels.framework.views import ArrayView, Shape, packed_strides, views_in
from cubec.lang.kernels import PythonKernel
from cubec.lang.values.vectors import ELEMENT_OF
from cubec.runtime.dtypes import named_dtype
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.placeholders import Scalar as Scalar
from cubec.target.device import DeviceProperties, TypeUsage

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

INDEX_LIMIT = 2**31
"""From here on a launch has a 64-bit index. Half the range is spare, so that a tile's end cannot wrap."""

TEMPORARY_ALIGNMENT = 256
FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))


class PlannedLaunch(NamedTuple):
    kernel: PythonKernel
    cube_count: tuple[int, ...]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    arguments: dict[str, Any]
    """All of them, by parameter."""


class Plan:
    """The launches that a planner chooses. It sees no device and no memory, only `properties` and views."""

    def __init__(
        self, name: str, properties: DeviceProperties, operands: int, outs: Mapping[str, ArrayView | None]
    ) -> None:
        self.name = name
        self.properties = properties
        self.launches: list[PlannedLaunch] = []
        self.scratch_bytes = 0
        self.runs_user_code = False
        """Set it if a kernel inlines a function of the caller's: each call then looks for changes in that."""
        self.made: list[ArrayView | None] = []
        """The layouts that `result` has given, and None for each result that is left out."""
        self.outs = list(outs.items())
        """For each result, what errors call the caller's array for it, and its view if there is one."""
        self.out_overlaps: Callable[[int, bool], bool] = lambda slot, in_place: False
        self.out_slot, self.scratch_slot = operands, operands + len(outs)

    # The device

    @property
    def is_cpu(self) -> bool:
        """Whether one thread runs a whole cube, so that a kernel should be vectors over contiguous chunks."""
        return self.properties.hardware.plane_size_min == 1

    @property
    def plane(self) -> int:
        """The `plane_dim` to give a kernel that has plane ops."""
        return self.properties.best_plane_dim

    @property
    def processors(self) -> int:
        """The CPU's cores or the GPU's multiprocessors; a guess where the properties do not tell."""
        hardware = self.properties.hardware
        return hardware.num_streaming_multiprocessors or hardware.num_cpu_cores or 16

    # Checks

    def error(self, problem: str) -> LaunchError:
        return LaunchError(f"kernels.{self.name}: {problem}")

    def check_dtype(self, argument: str, dtype: np.dtype[Any], allowed: Sequence[str]) -> None:
        """Refuses a dtype whose name is not in `allowed`, or that the device lacks."""
        if dtype.name not in allowed:
            raise self.error(f"'{argument}' has the dtype {dtype}; convert it to one of {', '.join(allowed)}")
        if not dtype.isnative:
            raise self.error(f"'{argument}' has the byte order of another machine; use {dtype.name}")
        if not self.properties.type_usage(ELEMENT_OF[dtype.name]) & TypeUsage.Buffer:
            raise self.error(
                f"'{argument}' has the dtype {dtype}, which {self.properties.arch} lacks; convert it first"
            )

    def dtype(self, given: Any, subject: str = "'dtype'") -> np.dtype[Any]:
        """Of an option. `check_dtype` says whether it will do."""
        given = adapter_for(type(given)).dtype_name(given) or given
        try:
            return named_dtype(given) if isinstance(given, str) else np.dtype(given)
        except (TypeError, ValueError, SyntaxError):
            examples = 'np.float16 or "bfloat16"'
            raise self.error(f"{subject} must be a NumPy dtype, such as {examples}, not {given!r}") from None

    def axis(self, given: object, ndim: int, argument: str = "axis") -> int:
        """An axis counted from 0, of one that may count from the end."""
        if isinstance(given, bool) or not isinstance(given, int | np.integer):
            raise self.error(f"'{argument}' must be an integer, not {given!r}")
        if not -ndim <= given < ndim:
            raise self.error(f"'{argument}' is {given}, but the array has {ndim} ax{'ei'[ndim == 1]}s")
        return int(given) % ndim

    # Memory

    def result(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        accepts: Callable[[ArrayView], bool] = lambda out: out.contiguous,
        in_place: bool = False,
    ) -> ArrayView:
        """Where to write the next result. Call it once for each, after the checks.

        That is the caller's `out` if `accepts` its layout and it overlaps no operand. Otherwise it is
        contiguous and aligned, and is copied to `out` at the end. `in_place` says that the kernels also work
        if `out` is an operand, element for element.
        """
        shape, dtype, slot = tuple(shape), np.dtype(dtype), self.out_slot + len(self.made)
        name, out = self.outs[len(self.made)]
        if out is None:
            made = ArrayView(slot, dtype, shape, packed_strides(shape))
        elif (out.shape, out.dtype) != (shape, dtype):
            raise self.error(f"'{name}' must be {dtype}{list(shape)}, not {out.dtype}{list(out.shape)}")
        elif is_plain(out) and not self.out_overlaps(slot, in_place) and accepts(out):
            made = out
        else:
            made = self.temporary(shape, dtype)
        self._add_result(made)
        return made

    @property
    def new_results(self) -> list[ArrayView]:
        """Those that a call must allocate."""
        return [made for made, (_, out) in zip(self.made, self.outs, strict=True) if made and not out]

    def no_result(self) -> None:
        """In place of `result`, for one that this call does not compute. The caller gets None for it."""
        name, out = self.outs[len(self.made)]
        if out is not None:
            raise self.error(f"'{name}' must be None, since this call does not compute that result")
        self._add_result(None)

    def _add_result(self, view: ArrayView | None) -> None:
        self.made.append(view)

    def temporary(self, shape: Sequence[int], dtype: DTypeLike) -> ArrayView:
        """Contiguous, aligned memory of unspecified contents, which lasts for the call."""
        lengths: Shape = tuple(shape)
        view = ArrayView(
            self.scratch_slot, np.dtype(dtype), lengths, packed_strides(lengths), self.scratch_bytes
        )
        nbytes = view.size * view.dtype.itemsize
        self.scratch_bytes += nbytes + -nbytes % TEMPORARY_ALIGNMENT
        return view

    # Work

    def launch(
        self, kernel: PythonKernel, cube_count: int | Sequence[int], /, *args: Any, **named: Any
    ) -> None:
        """As `kernel.launch`, with views for arrays. A count of 0 compiles nothing.

        The kernel gets a 64-bit index if a view or the count needs it.
        """
        count = tuple(cube_count) if isinstance(cube_count, Sequence) else (cube_count,)
        cubes = math.prod(count)
        if not cubes:
            return
        given = kernel._func.signature.bind(*args, **named)
        given.apply_defaults()
        # The lowering of a kernel of tiles chooses its units.
        dims = kernel._sizes["cube_dim"] or self.properties.hardware.max_units_per_cube
        dims = [dims] if isinstance(dims, int | str) else dims
        units = cubes * math.prod(given.arguments[dim] if isinstance(dim, str) else dim for dim in dims)
        views = views_in(tuple(given.arguments.values()))
        if units >= INDEX_LIMIT or any(
            view.size >= INDEX_LIMIT or view.span >= INDEX_LIMIT for view in views
        ):
            kernel = kernel._with(index=64)
        self.launches.append(PlannedLaunch(kernel, count, args, named, given.arguments))


class ResultsKnown(Exception):
    pass


class TypingPlan(Plan):
    """It stops the planner at its last result."""

    def _add_result(self, view: ArrayView | None) -> None:
        super()._add_result(view)
        if len(self.made) == len(self.outs):
            raise ResultsKnown


def is_plain(view: ArrayView) -> bool:
    """Whether a `Tensor` can address it."""
    return view.alignment >= view.dtype.itemsize and all(stride >= 0 for stride in view.strides)


def sum_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What floats of a dtype are computed in."""
    return np.dtype("f8" if dtype.itemsize == 8 else "f4")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
