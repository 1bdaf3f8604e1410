"""`cast` between every two element types, packed values, and `bitcast`."""

import math
from functools import cache

import numpy as np

from cubec.target.device import TypeUsage
from cubec.tools.conformance.elements import (
    BYTE_FLOATS,
    ELEMENTS,
    FLOATS,
    INDEX64,
    INTEGERS,
    PACKED,
    Values,
    bits_of,
    dtype,
    every_code,
    float_edges,
    integer_edges,
    limits,
    noise,
    spread,
    width,
    wrap,
)
from cubec.tools.conformance.rounding import convert, ladder, midpoints, round_doubles
from cubec.tools.conformance.suite import case
from cubec.tools.conformance.table import Column, TableRow, check_table
from cubec.tools.conformance.trial import Trial, fill

_NARROW = ("f16", "bf16", "tf32", *BYTE_FLOATS)
_GROUPS = {
    "signed": INTEGERS[:4],
    "unsigned": INTEGERS[4:8],
    "bool-index": ("bool", "index"),
    "halves": ("f16", "bf16"),
    "singles": ("f32", "flex32", "tf32"),
    "f64": ("f64",),
    "fp8": ("e4m3", "e5m2", "ue8m0"),
    "fp6-fp4": ("e2m3", "e3m2", "e2m1"),
}
_LANES = {"halves": 4, "singles": 2, "f64": 4, "bool-index": 8}


def _integer_sources(element: str) -> Values:
    low, high = limits(element)
    # Just off a tie of each float: a conversion by way of a wider float lands on the tie itself.
    traps = [
        (1 << top) + odd * (1 << top - precision) + nudge
        for top in (width(element) - 2, width(element) - 1, 25, 12, 5)
        for precision in (8, 24, 11, 53, 4, 3, 2)
        if precision <= top
        for odd, nudge in ((1, 1), (3, -1), (1, 0), (3, 0))
    ]
    numbers = [low, high, traps[0], -1, *traps, *(-trap for trap in traps), 65519, 65520, 448, 464, 465]
    chosen = wrap((number for number in numbers if low <= number <= high), element)
    return np.concatenate([chosen, integer_edges(element), wrap(range(32), element), noise(element, 64)])


def _float_sources(element: str) -> Values:
    heads = [math.nan, -math.inf, 3e9, -2.9, 400, math.inf, -5, 2.5, -0.0, 0.999, -0.999, 1e-45, 1e-300]
    ends = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
    ties = [1 + 2.0**-24, 1 + 3 * 2.0**-24, 2.0**-150, 2.0**128 - 2.0**103, 2.0**-127, 2.0**-126, 2.0**127]
    for target in _NARROW:
        between = ladder(target)[::16] if target == "ue8m0" else midpoints(target)
        ties += [
            *between[:3],
            *between[-3:],
            *between[:: len(between) // 7],
            *between[len(between) // 2 :][:2],
        ]
    marks = round_doubles(np.array([*ends, *ties, *(-tie for tie in ties[::3])]), element)
    marks = marks[np.isfinite(marks) & (marks != 0)]
    step = 1 << 13 if element == "tf32" else 1
    around = [(bits_of(marks) + step).view(marks.dtype), marks, (bits_of(marks) - step).view(marks.dtype)]
    plain = round_doubles(np.concatenate([heads, spread(-300, 300, 32)]), element)
    edges = float_edges(element) if element in FLOATS else plain[:0]
    return np.concatenate([plain, edges, np.stack(around, axis=1).ravel(), noise(element, 64)])


@cache
def sources_of(element: str) -> Values:
    if element == "bool":
        return np.array([True, False, False, True, True])
    if element in BYTE_FLOATS:
        return np.roll(every_code(element), 4)
    return _integer_sources(element) if element in (*INTEGERS, INDEX64) else _float_sources(element)


@cache
def _column(element: str) -> Column:
    return Column(element, sources_of(element))


@cache
def _cast(source: str, target: str) -> TableRow:
    # A cast to the same type narrows nothing, so e5m2 keeps its infinities.
    expected = sources_of(source) if source == target else convert(sources_of(source), target)
    return TableRow("cast", (_column(source),), target, expected, steps=_steps(sources_of(source), source))


def _steps(values: Values, source: str) -> tuple[Values, ...]:
    """An f64 goes through f32 on its way to a narrower float."""
    return (convert(values, "f32"),) if source == "f64" else ()


@case((group, way) for group in _GROUPS for way in ("loaded", "literals", f"vec{_LANES.get(group, 2)}"))
def to_every_type(trial: Trial, group: str, way: str) -> None:
    for source in _GROUPS[group]:
        trial.require(source, TypeUsage.Conversion)
    targets = trial.supported(ELEMENTS, TypeUsage.Conversion)
    rows = [_cast(source, target) for source in _GROUPS[group] for target in targets]
    check_table(trial, rows, way, literals=5)


@case(["f16", "bf16", "f32", "f64", "i64", "u64"])
def uniform(trial: Trial, source: str) -> None:
    trial.require(source, TypeUsage.Conversion)
    targets = trial.supported(("i8", "i32", "i64", "u32", "u64", *FLOATS[:4], "e4m3"), TypeUsage.Conversion)
    check_table(trial, [_cast(source, target) for target in targets], "uniform")


_THERE_AND_BACK = """kernel @there_and_back(%x: buffer<$wide>, %y: mut buffer<$wide>) cube_dim(64) {
  %i = absolute_pos; %given = load %x[%i]
  %narrow: $narrow = cast %given; %back: $wide = cast %narrow
  store %y[%i], %back
}"""


@case([("f32", "f16"), ("f32", "bf16"), ("f64", "f32"), ("f64", "f16"), ("i32", "f32"), ("f32", "i32")])
def there_and_back(trial: Trial, wide: str, narrow: str) -> None:
    """A driver's optimiser may take the two casts for none."""
    trial.require(wide)
    x = sources_of(wide)
    text = fill(_THERE_AND_BACK, wide=wide, narrow=narrow)
    _, got = trial.run(text, -(-len(x) // 64), x, np.full_like(x, 77))
    between = convert(x, narrow)
    trial.expect(f"{wide} -> {narrow} -> {wide}", got, convert(between, wide), [x], True, [between])


@case()
def index64(trial: Trial) -> None:
    others = trial.supported(("bool", "i8", "i32", "u32", "i64", *FLOATS[:4]), TypeUsage.Conversion)
    rows = [row for other in others for row in (_cast(INDEX64, other), _cast(other, INDEX64))]
    check_table(trial, rows, "loaded")


@cache
def _exhaustive_rows(source: str) -> list[TableRow]:
    column = Column(source, every_code(source))
    targets = ("f32", "f16" if source == "bf16" else "bf16", *BYTE_FLOATS)
    return [TableRow("cast", (column,), target, convert(column.values, target)) for target in targets]


@case(["f16", "bf16"])
def every_half(trial: Trial, source: str) -> None:
    trial.require(source, TypeUsage.Conversion)
    rows = _exhaustive_rows(source)
    targets = trial.supported([row.gives for row in rows], TypeUsage.Conversion)
    check_table(trial, [row for row in rows if row.gives in targets], "loaded")


@cache
def _tie_row(source: str, target: str) -> TableRow:
    """Every tie of the target, or a sample of them, and the source's value on each side."""
    between = ladder(target) if target == "ue8m0" else midpoints(target)
    ties = between[:: len(between) // 4000 | 1].astype(dtype(source))
    around = np.stack([np.nextafter(ties, np.inf), ties, np.nextafter(ties, 0)], axis=1).ravel()
    values = np.concatenate([around, -around])
    return TableRow(
        "cast", (Column(source, values),), target, convert(values, target), steps=_steps(values, source)
    )


@case((source, way) for source in ("f32", "f64") for way in ("loaded", "literals"))
def ties(trial: Trial, source: str, way: str) -> None:
    """A value just off a tie shows a conversion that rounds twice."""
    trial.require(source, TypeUsage.Conversion)
    rows = [_tie_row(source, target) for target in trial.supported(_NARROW, TypeUsage.Conversion)]
    check_table(trial, rows, way)


@case(["loaded", "literals"])
def packed(trial: Trial, way: str) -> None:
    trial.require(PACKED, TypeUsage.Conversion)
    pairs = np.roll(every_code("u8"), -0x9D)
    halves = np.stack([pairs & 15, pairs >> 4], axis=1).view(dtype("e2m1"))
    rows = []
    for element, count in (("f32", 1), ("f16", 1), ("e2m1", 1), ("i32", 1), ("bf16", 4)):
        shape = (-1, count) if count > 1 else (-1,)
        unpacked = convert(halves, element).reshape(-1, 2 * count)
        rows.append(TableRow("cast", (Column(PACKED, pairs.reshape(shape)),), element, unpacked))
        values = np.resize(sources_of(element), (256, 2 * count))
        codes = bits_of(convert(values, "e2m1"))
        together = (codes[:, ::2] | codes[:, 1::2] << 4).reshape(shape)
        rows.append(TableRow("cast", (Column(element, values),), PACKED, together))
    check_table(trial, rows, way, literals=4)


def _bitcast(source: str, lanes: int, target: str) -> TableRow:
    values = noise(source, 64 * lanes).reshape(64, lanes)
    expected = values.view(dtype(target))
    return TableRow("bitcast", (Column(source, values.squeeze()),), target, expected.squeeze())


@case(["loaded", "literals", "vec8"])
def bitcast(trial: Trial, way: str) -> None:
    rows = []
    for element in trial.supported(("i8", "i32", "index", "i64", *FLOATS, "e4m3", "ue8m0")):
        word = f"u{width(element)}"
        rows += [_bitcast(element, 1, word), _bitcast(word, 1, element)]
    check_table(trial, rows, way, literals=4)


@case(["loaded", "literals"])
def bitcast_regroups(trial: Trial, way: str) -> None:
    """Lane 0 holds the lowest bits."""
    shapes = [("u8", 4, "u32"), ("u32", 1, "u8"), ("f16", 2, "u32"), ("u64", 1, "f32"), ("u32", 2, "i64")]
    shapes += [("u8", 16, "u32"), ("f32", 8, "u16"), ("bf16", 8, "i64"), ("u16", 1, PACKED), ("u64", 1, "u8")]
    check_table(trial, [_bitcast(*shape) for shape in shapes], way, literals=2)
