"""Slices of vectors, as in `q[:3]`. A slice is a vector of its own, and not a view."""

from typing import Any

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.values.expr import Expr, describe
from cubec.lang.values.vectors import is_vector, vector_of


def slice_of(vector: Any, key: slice) -> Any:
    lanes = [vector[lane] for lane in _positions(vector, key)]
    if len(lanes) not in (1, 3, *t.VECTOR_LANES):
        raise Misuse(
            f"this slice of {describe(vector)} has {len(lanes)} lanes, which no vector has",
            "slice a tuple of the lanes, as in tuple(v)[a:b]",
        )
    return vector_of(lanes) if lanes[1:] else lanes[0]


def with_slice(vector: Any, key: slice, new: Any) -> Any:
    """A copy in which some lanes are replaced, by one number or by a value each."""
    positions = _positions(vector, key)
    is_sequence = is_vector(new) or isinstance(new, tuple | list | range) or getattr(new, "ndim", None)
    if is_sequence and hasattr(new, "_expect_length"):  # An array, whose length only the run may know.
        new._expect_length(len(positions))
        new = [new[place] for place in range(len(positions))]
    values = list(new) if is_sequence else [new] * len(positions)
    if len(values) != len(positions):
        raise Misuse(
            f"{len(values)} values cannot be assigned to {len(positions)} lanes",
            "give one number, or one for each lane",
        )
    for position, value in zip(positions, values, strict=True):
        vector = vector.with_lane(position, value)
    return vector


def _positions(vector: Any, key: slice) -> range:
    if any(isinstance(each, Expr) for each in (key.start, key.stop, key.step)):
        raise Misuse(
            "a slice of a vector needs its bounds at compile time",
            "take the lanes one by one, as in Vec[f32, 2](v[k], v[k + 1])",
        )
    return range(len(vector))[key]
