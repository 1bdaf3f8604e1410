"""The kernels of softmax, layer norm and RMS norm.

Each measures a row and then scales it. A row too long for one group is cut into parts: one launch measures
them, a second merges each row's measures, and a third scales.
"""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cubec.kernels.groups import State, across_group, group_pos, less, step_if
from cubec.kernels.rows import Finish, HeldRow, LoopedRow, Row, Span, Tiling
from cubec.lang import (
    Buffer,
    Comptime,
    MutBuffer,
    NoAlias,
    cube_pos,
    exp,
    exp2,
    fma,
    index,
    rsqrt,
    select,
    unit_pos,
)
from cubec.lang.kernels import func, kernel

T = TypeVar("T")
W = TypeVar("W")
B = TypeVar("B")
Wide = TypeVar("Wide")

MEASURES = 3
"""A centre, and the first and second moments about it. For softmax: the peak, and a sum of exponentials."""

_LN2_HIGH = float(np.float32(math.log(2)))


class Method(NamedTuple):
    name: str
    has_weight: bool = False
    has_bias: bool = False
    itemsize: int = 4

    def _exp(self, x: Any) -> Any:
        """Of a number up to 0, by the hardware's exp2, whose own error is 2 ULP."""
        if self.itemsize != 4:
            return exp(x)
        # An f32 result would show the rounding of the exponent, so what that loses is put back.
        x = select(x < -128, -128, x)
        exponent = x * math.log2(math.e)
        lost = fma(exponent, _LN2_HIGH - math.log(2), fma(exponent, -_LN2_HIGH, x))
        power = exp2(exponent)
        return fma(power, lost, power)

    def shifted(self, row: Row, centre: Any) -> Row:
        if self.name == "softmax":
            peak = _finite_peak(centre)
            return row.map(lambda x: self._exp(x - peak), is_costly=True)
        return row.map(lambda x: x - centre) if self.name == "layer_norm" else row

    def measure(self, row: Row, count: Any) -> tuple[State, Row]:
        """The measures, and the row shifted by their centre."""
        if self.name == "rms_norm":
            return (0, 0, *row.reduce(lambda x: (x * x,), _add, 0.0)), row
        if self.name == "softmax":
            (peak,) = row.reduce(lambda x: (x,), _larger if row.tiling.held else _larger_on_cpu, -math.inf)
            row = self.shifted(row, peak)
            return (peak, *row.reduce(lambda x: (x,), _add, 0.0), 0), row
        if isinstance(row, LoopedRow) and row.tiling.group > 1:
            return self._measure_in_one_pass(row, count)
        # The first moment holds what rounding took from the mean, which matters if that dwarfs the spread.
        mean = row.reduce(lambda x: (x,), _add, 0.0)[0] / count
        row = self.shifted(row, mean)
        return (mean, *_moments(row)), row

    def _measure_in_one_pass(self, row: LoopedRow, count: Any) -> tuple[State, Row]:
        """Guesses the mean from the first elements, and tries again if it is off by over the deviation."""

        def about(centre: Any, _: object = None) -> State:
            return centre, *_moments(self.shifted(row, centre))

        group = row.tiling.group
        guess, first, second = about(across_group((row.first_elements(),), _add, group)[0] * (1 / group))
        drift = first / count
        measures = step_if(2 * first * drift > second, guess + drift, (guess, first, second), about)
        return measures, self.shifted(row, measures[0])

    def recentre(self, measures: State, count: Any, centre: Any) -> State:
        """A part's moments about another centre."""
        own, first, second = measures
        if self.name == "softmax":
            return first * exp(own - _finite_peak(centre)), second
        shift = own - centre
        return fma(count, shift, first), fma(shift, fma(count, shift, 2 * first), second)

    def finisher(self, measures: State, count: Any, eps: Any, weight: Any, bias: Any) -> Finish:
        _, first, second = measures
        if self.name == "softmax":
            scale = 1 / first
            return lambda x, fetch: x * scale
        share = 1 / count
        drift = first * share if self.name == "layer_norm" else 0
        variance = second * share - drift * drift
        scale = rsqrt(select(variance < 0, 0, variance) + eps)

        def finish(x: Any, fetch: Any) -> Any:
            y = (x - drift) * scale if self.name == "layer_norm" else x * scale
            if self.has_weight and self.has_bias:
                return fma(y, fetch(weight), fetch(bias))
            return y * fetch(weight) if self.has_weight else y + fetch(bias) if self.has_bias else y

        return finish


def _moments(row: Row) -> State:
    return row.reduce(lambda x: (x, x * x), _add, 0.0)


def _finite_peak(peak: Any) -> Any:
    """A part that is all -inf must add 0 to its row's sum, not NaN."""
    return select(peak == -math.inf, 0, peak)


def _add(a: State, b: State) -> State:
    return tuple(p + q for p, q in zip(a, b, strict=True))


@func
def _larger(a: State, b: State) -> State:
    return (max(a[0], b[0]),)


def _larger_on_cpu(a: State, b: State) -> State:
    """One instruction there. What either does with a NaN does not matter, since that spoils the sum."""
    return (select(a[0] > b[0], a[0], b[0]),)


@kernel(
    cube_dim="units",
    plane_dim="plane",
    mode="unchecked",
    fast_math=["reduced_precision", "allow_contraction"],
)
def normalise(
    x: Buffer[T], y: MutBuffer[T], weight: NoAlias[Buffer[W]], bias: NoAlias[Buffer[B]],
    measured: MutBuffer[Wide], eps: Wide,
    outer: index, inner: index, length: index, parts: index, part_length: index, table_stride: index,
    x_lead: index, x_outer: index, x_inner: index, x_stride: index,
    y_lead: index, y_outer: index, y_inner: index, y_stride: index,
    method: Comptime[Method], stage: Comptime[str], tiling: Comptime[Tiling], units: Comptime[int],
    plane: Comptime[int],
) -> None:  # fmt: skip
    """`stage` is "whole", or "measure" or "scale" for parts. Work is numbered [outer, part, inner]."""
    if tiling.tiled:
        tiles = (inner + (units - 1)) // units
        slab, column, unit = cube_pos() // tiles, cube_pos() % tiles * units + unit_pos(), 0
        x_start, y_start = column, column
    else:
        column, unit = group_pos(tiling.group, units)
        slab = index(0)
        if column >= inner:
            slab, column = column // inner, column % inner
        x_start, y_start = column * x_inner, column * y_inner
    matrix, part = (slab, 0) if stage == "whole" else (slab // parts, slab % parts)
    first = index(part * part_length)
    x_step, y_step = (x_stride, y_stride) if tiling.group == 1 and not tiling.held else (1, 1)
    source = Span(x, x_lead + matrix * x_outer + first * x_step + x_start, x_step)
    target = Span(y, y_lead + matrix * y_outer + first * y_step + y_start, y_step)
    size = length if stage == "whole" else min(part_length, less(length, first))

    # Units with no row of their own stay for the shuffles, if there are any.
    is_inside = matrix < outer and column < inner
    if tiling.group == 1:
        if not is_inside:
            return
    elif tiling.group < units:
        size = select(is_inside, size, 0)
    row = (HeldRow if tiling.held else LoopedRow).load(tiling, source, size, unit, measured.item)
    at = matrix * inner + column
    if stage == "scale":
        measures = tuple(measured.padded[at * MEASURES + k] for k in range(MEASURES))
        row = method.shifted(row, measures[0])
    else:
        measures, row = method.measure(row, Wide(size))
    if stage != "measure":
        row.store(target, first, table_stride, method.finisher(measures, Wide(length), eps, weight, bias))
    elif unit == 0 and is_inside:
        for k, value in enumerate(measures):
            measured[(at * parts + part) * MEASURES + k] = value


@kernel(cube_dim="units", mode="unchecked")
def merge_measures(
    of_parts: Buffer[Wide], of_rows: MutBuffer[Wide], length: index, parts: index, part_length: index,
    method: Comptime[Method], units: Comptime[int], group: Comptime[int],
) -> None:  # fmt: skip
    row, unit = group_pos(group, units)
    present = select(row * MEASURES < len(of_rows), parts, 0)
    is_softmax = method.name == "softmax"

    def read(part: Any) -> tuple[State, Any]:
        count = Wide(min(part_length, less(length, part * part_length)))
        return tuple(of_parts[(row * parts + part) * MEASURES + k] for k in range(MEASURES)), count

    centre = Wide(-math.inf if is_softmax else 0)
    for part in range(unit, present, group):
        measures, count = read(part)
        centre = max(centre, measures[0]) if is_softmax else fma(measures[0], count / Wide(length), centre)
    (centre,) = across_group((centre,), _larger if is_softmax else _add, group)
    moments: State = (Wide(0), Wide(0))
    for part in range(unit, present, group):
        moments = _add(moments, method.recentre(*read(part), centre))
    moments = across_group(moments, _add, group)
    if unit == 0:
        for k, value in enumerate((centre, *moments)):
            of_rows.padded[row * MEASURES + k] = value


@kernel(cube_dim=256, mode="unchecked")
def shift_table(values: Buffer[T], table: MutBuffer[T], stride: index, width: index) -> None:
    """Row r of the table is the values from r on, so that any run of them is an aligned vector somewhere."""
    at = cube_pos() * 256 + unit_pos()
    table.padded[at] = values.padded[(at // width + at % width) * stride]
