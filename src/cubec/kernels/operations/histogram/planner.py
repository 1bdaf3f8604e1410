"""`histogram`: finds the edges of the bins, and divides the array among cubes."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec.clients import Client
from cubec.diagnostics import LaunchError
from cubec.kernels.blocks.copies import packed
from cubec.kernels.blocks.elementwise import in_order_of, plan_zeros
from cubec.kernels.framework.nesting import buffer, indices, launch_nested, type_of
from cubec.kernels.framework.operands import option_value
from cubec.kernels.framework.planning import FLOATS, INTEGERS, Plan, ceil_div
from cubec.kernels.framework.views import ArrayView
from cubec.kernels.operations.histogram.kernels import Bins, HistogramConfig, count_partials, sum_partials
from cubec.kernels.operations.operation import Operation
from cubec.kernels.operations.reduce import functions
from cubec.lang import f32
from cubec.lang.parameters.survey import Typed
from cubec.runtime.addresses import KNOWN_ALIGNMENT
from cubec.runtime.interop.adapter import Adapter
from cubec.runtime.interop.registry import adapter_for

if TYPE_CHECKING:
    from numpy.typing import NDArray


_MOST_BINS = 1 << 24
_BYTE_RANGES = {"uint8": (0, 256), "int8": (-128, 128)}
_SHARED_WORDS = 8192
"""Every device has room for these."""
_LONGEST_SHARE = 1 << 30
"""So that 32 bits hold a count."""


def _compared_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.itemsize >= 4 else np.dtype("f4" if dtype.name in FLOATS else "i4")


def _nearest(edges: NDArray[Any], dtype: np.dtype[Any], up: bool) -> NDArray[Any]:
    """Rounds one way to a dtype's values, as far as those go."""
    if dtype.kind == "f":
        near = np.clip(edges, np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
        is_short = (near < edges if up else near > edges) & (np.abs(near) < np.finfo(dtype).max)
        return np.nextafter(near, np.inf if up else -np.inf, out=near, where=is_short)  # type: ignore[no-any-return]
    limits, whole = np.iinfo(dtype), np.ceil(edges) if up else np.floor(edges)
    is_over = whole >= float(limits.max + 1)  # A float may not hold the greatest value itself.
    return np.where(
        is_over, dtype.type(limits.max), np.where(is_over, 0, np.maximum(whole, limits.min)).astype(dtype)
    )


@lru_cache(maxsize=64, typed=True)
def _host_bins(dtype: np.dtype[Any], count: int, start: Any, stop: Any) -> Bins:
    key = _compared_as(dtype)
    try:
        with np.errstate(all="ignore"):
            edges = np.histogram_bin_edges(np.empty(0, key), count, (start, stop))
        if not np.isfinite(edges).all():
            raise ValueError(f"{edges.dtype} cannot hold them")
    except (ValueError, OverflowError, TypeError) as error:
        raise _error(f"the range ({start}, {stop}) cannot have {count} bins: {error}") from None
    left, right = float(edges[0]), float(edges[-1])
    low, high = _nearest(edges[:1], key, up=True).item(), _nearest(edges[-1:], key, up=False).item()
    if not left <= low <= high <= right:  # The type has no value in the range.
        low, high = 1, 0
    first, last = np.clip(np.searchsorted(edges, [float(low), float(high)], "right") - 1, 0, count - 1)
    most = float(np.finfo(key if key.kind == "f" else np.dtype("f4")).max)
    scale = min(count / (right - left), most)
    offset = min(max((low - left) * scale, 0), count)
    return Bins(_nearest(edges, key, up=True), low, high, int(first), int(last), scale, offset)


@lru_cache(maxsize=64, typed=True)
def _table_on(
    client: Client, adapter: Adapter, dtype: np.dtype[Any], count: int, start: Any, stop: Any
) -> Any:
    """A framework that makes the result also owns this, since it may be capturing a graph."""
    table = client.array(_host_bins(dtype, count, start, stop).least)
    return adapter.adopt(table) if adapter.allocator else table


def _choose_config(plan: Plan, dtype: np.dtype[Any], count: int, is_direct: bool) -> HistogramConfig:
    room = next((room for room in (256, 1024, _SHARED_WORDS) if count <= room), 0)
    copies = _SHARED_WORDS // room if room else 1
    if plan.is_cpu:
        return HistogramConfig(
            16, 1, 1, max(room, 1 << 16) if not room and count <= 1 << 16 else room, min(copies, 4)
        )
    lanes = KNOWN_ALIGNMENT // dtype.itemsize
    return HistogramConfig(512, lanes, 4 if is_direct else max(8 // lanes, 1), room, copies)


def _plan_histogram(
    plan: Plan, x: ArrayView, table: ArrayView | None, count: int, start: Any, stop: Any
) -> None:
    plan.check_dtype("x", x.dtype, (*FLOATS, *INTEGERS))
    out = plan.result((count,), np.int64)
    if not x.size:
        return plan_zeros(plan, out)
    (x,) = in_order_of(x)
    x = (x if x.contiguous else packed(plan, x)).flat()
    config = _choose_config(plan, x.dtype, count, table is None)
    head = min(-(x.skew + x.offset) // x.dtype.itemsize % config.lanes, x.size)
    vectors, tail = divmod(x.size - head, config.lanes)
    outside = (x.narrow(0, 0, head), x.narrow(0, x.size - tail, tail)) if config.lanes > 1 else ()
    ends = tuple(map(buffer, outside))
    # A cube must count enough to pay for clearing and adding up its bins.
    stride, least_share = config.units * config.batch, max(config.room * config.copies * 4 // config.lanes, 1)
    share = min(max(ceil_div(vectors, plan.processors * 4), least_share), _LONGEST_SHARE // config.lanes)
    share = ceil_div(share, stride) * stride
    cubes = max(ceil_div(vectors, share), 1)
    cubes_per_part = 1 if config.room else _LONGEST_SHARE // (share * config.lanes)
    partials = plan.temporary((ceil_div(cubes, cubes_per_part), count), np.uint32)
    if not config.room:
        plan_zeros(plan, partials)
    bins = None
    if table:
        known, key = _host_bins(x.dtype, count, start, stop), type_of(table.dtype)
        bounds = Typed(key, known.low), Typed(key, known.high), *indices(known.first, known.last)
        guess = (Typed(key if key.is_float else f32, number) for number in (known.scale, known.offset))
        bins = Bins(buffer(table), *bounds, *guess)
    arrays = (
        buffer(x.narrow(0, head, vectors * config.lanes)),
        ends,
        buffer(partials, True, atomic=not config.room),
    )
    args: tuple[Any, ...] = *arrays, indices(share, count, cubes_per_part), bins, config
    launch_nested(plan, count_partials, cubes, args, units=config.units)
    units_per_bin = plan.plane if partials.shape[0] > 8 and not plan.is_cpu else 1
    args = buffer(partials), buffer(out, writable=True), *indices(partials.shape[0]), units_per_bin, 128
    return launch_nested(plan, sum_partials, ceil_div(count * units_per_bin, 128), args, units=128)


_HISTOGRAM = Operation("histogram", _plan_histogram, operands=("x", "table"), optional=("table",))


def _error(problem: str) -> LaunchError:
    return LaunchError(f"kernels.histogram: {problem}")


def _extremes(x: Any, dtype: np.dtype[Any], stream: object, client: Client) -> tuple[Any, Any]:
    ends = [find(x, stream=stream, client=client).item() for find in (functions.min, functions.max)]
    start, stop = np.array(ends, _compared_as(dtype))
    if not np.isfinite([start, stop]).all():
        raise _error("'x' holds a NaN or an infinity, so it has no range of its own; pass range=")
    return start, stop


def histogram(
    x: Any,
    bins: int = 256,
    range: tuple[float, float] | None = None,
    *,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """The int64 count of the elements in each of `bins` equal bins. The last includes its right edge.

    The range is by default the data's, which takes a sync. For bytes in 256 bins it is their type's.
    """
    if type(bins) is not int or range is not None:
        bins, range = option_value("histogram", (bins, range))
    if isinstance(bins, bool) or not isinstance(bins, int | np.integer) or not 0 < bins <= _MOST_BINS:
        raise _error(f"'bins' must be an integer from 1 to {_MOST_BINS}, not {bins!r}")
    numbers = int, float, np.integer, np.floating
    if range is not None and not (
        isinstance(range, tuple | list) and len(range) == 2 and all(isinstance(end, numbers) for end in range)
    ):
        raise _error(f"'range' must be a pair of numbers, not {range!r}")
    call = {"x": x, "bins": bins, "range": range, "out": out, "stream": stream, "client": client}
    if (deferred := adapter_for(type(x)).defer(x, histogram, call, bins, np.int64)) is not None:
        return deferred
    client, (array, _) = _HISTOGRAM._arrays((x, None), client)
    assert array is not None
    whole = _BYTE_RANGES.get(array.dtype.name) if bins == 256 else None
    is_counted = array.dtype.name in (*FLOATS, *INTEGERS)  # The planner refuses any other.
    start, stop = (
        range or whole or (_extremes(x, array.dtype, stream, client) if is_counted and array.size else (0, 1))
    )
    table = None
    if is_counted and (start, stop) != whole:
        recipe = array.dtype, int(bins), start, stop
        adapter = adapter_for(type(x))
        table = (
            _host_bins(*recipe).least if isinstance(x, np.ndarray) else _table_on(client, adapter, *recipe)
        )
        adapter.keep_for_graph(table)
    return _HISTOGRAM((x, table, out), (int(bins), start, stop), stream, client)
