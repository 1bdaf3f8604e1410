"""Slices of vectors, as in `q[:3]`. A slice is a vector of its own, and not a view."""

from collections.abc import Sequence
from typing import Any

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.values.expr import Expr
from cubec.lang.values.vectors import is_vector, vector_of


def slice_of(vector: Any, key: slice) -> Any:
    return joined_lanes([vector[lane] for lane in sliced_lanes(len(vector), key)])


def with_slice(vector: Any, key: slice, new: Any) -> Any:
    """A copy in which some lanes are replaced."""
    positions = sliced_lanes(len(vector), key)
    for position, value in zip(positions, lane_values(new, len(positions)), strict=True):
        vector = vector.with_lane(position, value)
    return vector


def sliced_lanes(count: int, key: slice) -> range:
    if any(isinstance(each, Expr) for each in (key.start, key.stop, key.step)):
        raise Misuse(
            "a slice of a vector needs its bounds at compile time",
            "take the lanes one by one, as in Vec[f32, 2](v[k], v[k + 1])",
        )
    return range(count)[key]


def joined_lanes(lanes: Sequence[Any]) -> Any:
    if len(lanes) not in (1, 3, *t.VECTOR_LANES):
        raise Misuse(
            f"this slice has {len(lanes)} lanes, which no vector has",
            "slice a tuple of the lanes, as in tuple(v)[a:b]",
        )
    return vector_of(lanes) if lanes[1:] else lanes[0]


def lane_values(new: Any, count: int) -> list[Any]:
    """What an assignment gives to each lane of a slice: one number, or an item of a sequence."""
    if not (is_vector(new) or isinstance(new, tuple | list | range) or getattr(new, "ndim", None)):
        return [new] * count
    if hasattr(new, "_expect_length"):  # An array, whose length only the run may know.
        new._expect_length(count)
    elif len(new) != count:
        raise Misuse(
            f"{len(new)} values cannot be assigned to {count} lanes", "give one number, or one for each lane"
        )
    return [new[place] for place in range(count)]
