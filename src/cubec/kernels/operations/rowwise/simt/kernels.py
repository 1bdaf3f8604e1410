"""The kernel of softmax, layer norm and RMS norm. It measures a row's statistics and then scales it.

If a norm's squares overflow or underflow, the row is measured again times a power of two, its prescale.
"""

import math
from typing import Any, NamedTuple, TypeVar

from cubec.kernels.blocks.accumulators import sum_type
from cubec.kernels.blocks.groups import State, group_pos, reduce_group, step_if
from cubec.kernels.operations.rowwise.simt.rows import (
    Finish,
    HeldRow,
    LoopedRow,
    PlainRow,
    Row,
    RowSpan,
    RowTiling,
)
from cubec.kernels.operations.rowwise.softmax import exact_exp
from cubec.lang import (
    Buffer,
    Comptime,
    MutBuffer,
    NoAlias,
    assume_uniform,
    cube_pos,
    exp,
    f16,
    fma,
    index,
    plane_any,
    rsqrt,
    select,
    unit_pos,
)
from cubec.lang.kernels import func, kernel
from cubec.lang.parameters.survey import Typed

T = TypeVar("T")
W = TypeVar("W")
B = TypeVar("B")


class NormOp(NamedTuple):
    name: str
    has_weight: bool = False
    has_bias: bool = False
    itemsize: int = 4

    def shifted(self, row: Row, centre: Any) -> Row:
        if self.name == "softmax":
            return row.map(lambda x: (exact_exp if self.itemsize == 4 else exp)(x - centre), is_costly=True)
        return row.map(lambda x: x - centre) if self.name == "layer_norm" else row

    def measure(self, row: Row, count: Any) -> tuple[State, Row]:
        """A centre and the first and second moments about it, and the row shifted by that centre."""
        if self.name == "rms_norm":
            return (0, 0, *row.reduce(lambda x: (x * x,), _add, 0.0)), row
        if self.name == "softmax":
            (peak,) = row.reduce(lambda x: (x,), _larger if row.tiling.held else _larger_on_cpu, -math.inf)
            row = self.shifted(row, peak)
            return (peak, *row.reduce(lambda x: (x,), _add, 0.0), 0), row
        if isinstance(row, LoopedRow):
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
        guess, first, second = about(reduce_group((row.first_elements(),), _add, group)[0] * (1 / group))
        drift = first / count
        stats = step_if(2 * first * drift > second, guess + drift, (guess, first, second), about)
        return stats, self.shifted(row, stats[0])

    def finisher(self, stats: State, prescale: Any, count: Any, eps: Any, weight: Any, bias: Any) -> Finish:
        _, first, second = stats
        if self.name == "softmax":
            scale = 1 / first
            return lambda x, fetch: x * scale
        share = 1 / count
        drift = 0
        if self.name == "layer_norm":  # Newton's step makes it exact for a constant row, which must give 0.
            drift = fma(fma(-first * share, count, first), share, first * share)
        if prescale is not None:  # Nor may that give 0 / 0.
            eps = eps * prescale * prescale + select(prescale < 1, second.type(2.0**-120), 0)
        variance = second * share - drift * drift
        scale = rsqrt(select(variance < 0, 0, variance) + eps)

        def finish(x: Any, fetch: Any) -> Any:
            y = (x - drift) * scale if self.name == "layer_norm" else x * scale
            if self.has_weight and self.has_bias:
                return fma(y, fetch(weight), fetch(bias))
            return y * fetch(weight) if self.has_weight else y + fetch(bias) if self.has_bias else y

        return finish


def _prescale(stats: State, count: Any, eps: Any) -> Any:
    """What brings the squares into range: 1 if they are, or if eps hides that they are not."""
    centre, _, second = stats
    wide = second.type
    reach, tiny = (2.0**84, 2.0**-100) if wide.size == 4 else (2.0**540, 2.0**-900)
    underflows = (eps < tiny) & (second < tiny * count) & (abs(centre) < 2.0**-20)
    return select(second < math.inf, select(underflows, wide(reach), wide(1)), wide(1 / reach))


def _anywhere(condition: Any, group: int, units: int) -> Any:
    """In any group that shuffles or syncs with this one, whose own units agree."""
    return condition if group == 1 else assume_uniform(condition) if group == units else plane_any(condition)


def _moments(row: Row) -> State:
    return row.reduce(lambda x: (x, x * x), _add, 0.0)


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
def normalise_by_units(
    x: Buffer[T], y: MutBuffer[T], weight: NoAlias[Buffer[W]], bias: NoAlias[Buffer[B]],
    eps: Typed, outer: index, inner: index, length: index, table_stride: index,
    x_lead: index, x_outer: index, x_inner: index, y_lead: index, y_outer: index, y_inner: index,
    op: Comptime[NormOp], tiling: Comptime[RowTiling], units: Comptime[int], plane: Comptime[int],
) -> None:  # fmt: skip
    """Rows are numbered [outer, inner]."""
    wide = sum_type(x.item)
    number, unit = group_pos(tiling.group, units)
    matrix = index(0)
    if number >= inner:
        matrix, number = number // inner, number % inner
    source = RowSpan(x, x_lead + matrix * x_outer + number * x_inner)
    target = RowSpan(y, y_lead + matrix * y_outer + number * y_inner)

    size = length
    if tiling.group == 1:
        if matrix >= outer:
            return
    elif tiling.group < units:  # Units with no row of their own stay for the shuffles.
        size = select(matrix < outer, size, 0)

    def conclude(stats: State, row: Row, prescale: Any) -> None:
        row.store(target, table_stride, op.finisher(stats, prescale, wide(length), eps, weight, bias))

    row: Row = (HeldRow if tiling.held else LoopedRow).load(tiling, source, size, unit, wide)
    stats, row = op.measure(row, wide(size))
    may_prescale = op.name != "softmax" and x.item != f16  # Any f16 has its square in f32's range.
    prescale = _prescale(stats, wide(size), eps) if may_prescale else 1
    if may_prescale and _anywhere(prescale != 1, tiling.group, units):
        prescaled = PlainRow.load(tiling, source, size, unit, wide).map(lambda x: x * prescale)
        conclude(*op.measure(prescaled, wide(size)), prescale)
    else:
        conclude(stats, row, None)


@kernel(cube_dim=256, mode="unchecked")
def shift_table(values: Buffer[T], table: MutBuffer[T], stride: index, width: index) -> None:
    """Row r of the table is the values from r on, so that any run of them is an aligned vector somewhere."""
    at = cube_pos() * 256 + unit_pos()
    table.padded[at] = values.padded[(at // width + at % width) * stride]
