"""Views: the layouts of a call's arrays, with no memory behind them. Planners work on these alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from cubec.runtime.addresses import KNOWN_ALIGNMENT, span
from cubec.runtime.placeholders import ArrayPart
from cubec.runtime.placeholders import packed_strides as packed_strides

Shape = tuple[int, ...]


class ArrayType(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


def common_factor(power: int, *numbers: int) -> int:
    """`math.gcd` with a power of two. Unlike that, it does not tie a plan to one value of a length."""
    for number in numbers:
        while number % power:
            power //= 2
    return power


def broadcast_shape(*shapes: Shape) -> Shape | None:
    """By NumPy's rule, or None if they disagree. NumPy's own function takes only 32 axes."""
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = [length for length in lengths if length != 1] or [1]
        if any(other != first for other in others):
            return None
        result.append(first)
    return tuple(reversed(result))


@dataclass(frozen=True)
class ArrayView(ArrayPart):
    """Part of an operand, of the result or of a temporary. It is an argument of `Plan.launch`."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements from its lowest to its highest, both included."""
        return span(self.shape, [abs(stride) for stride in self.strides])

    @property
    def alignment(self) -> int:
        """The largest power of two, up to `KNOWN_ALIGNMENT`, that divides its address."""
        return common_factor(KNOWN_ALIGNMENT, self.skew + self.offset)

    def lanes(self, most_bytes: int = KNOWN_ALIGNMENT) -> int:
        """The widest aligned `Vec`, of up to `most_bytes`, that a `Tensor` of this view can have."""
        if not self.shape or self.strides[-1] != 1:
            return 1
        steps = [step for length, step in zip(self.shape[:-1], self.strides, strict=False) if length > 1]
        most = max(min(most_bytes, self.alignment) // self.dtype.itemsize, 1)
        return common_factor(most, self.shape[-1], *steps)

    def strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> ArrayView:
        """Any layout over the same memory, which starts `skip` elements further on."""
        offset = self.offset + skip * self.dtype.itemsize
        return ArrayView(self.slot, self.dtype, tuple(shape), tuple(strides), offset, self.skew)

    def flat(self) -> ArrayView:
        """All that it spans as one contiguous axis, for a `Buffer` whose kernel applies the strides."""
        axes = zip(self.shape, self.strides, strict=True)
        below = sum((length - 1) * stride for length, stride in axes if stride < 0) if self.size else 0
        return self.strided((self.span,), (1,), below)

    def transpose(self, *axes: int) -> ArrayView:
        return self.strided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def narrow(self, axis: int, start: int, length: int) -> ArrayView:
        shape = list(self.shape)
        shape[axis] = length
        return self.strided(shape, self.strides, start * self.strides[axis])

    def broadcast_to(self, shape: Sequence[int]) -> ArrayView:
        """By NumPy's rule. The caller has checked that the shapes agree."""
        own = [0 if length == 1 else step for length, step in zip(self.shape, self.strides, strict=True)]
        return self.strided(shape, [0] * (len(shape) - self.ndim) + own)

    def reshape(self, *shape: int) -> ArrayView | None:
        """The same elements in the same order, or None if that needs a copy, as `copies.reshaped` makes."""
        assert math.prod(shape) == self.size
        if self.contiguous:
            return self.strided(shape, packed_strides(shape))
        (merged,) = merge_axes(self)
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides, left, step = [], 1, 1
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, step = runs.pop()
            if left % length:
                return None
            strides.append(step)
            left, step = left // length, step * length
        return self.strided(shape, strides[::-1])

    def bitcast(self, dtype: Any) -> ArrayView:
        """The same bytes as elements of the same size."""
        assert np.dtype(dtype).itemsize == self.dtype.itemsize
        return replace(self, dtype=np.dtype(dtype))


def views_in(tree: Any) -> Iterator[ArrayView]:
    """Of a view, or of nested tuples."""
    if isinstance(tree, ArrayView):
        yield tree
    elif isinstance(tree, tuple):
        for part in tree:
            yield from views_in(part)


def merge_axes(*views: ArrayView) -> list[ArrayView]:
    """Views of one shape, with as few axes as keep the order of all their elements. One axis always stays."""
    shape: list[int] = []
    strides: list[list[int]] = []
    for axis, length in enumerate(views[0].shape):
        steps = [view.strides[axis] for view in views]
        if length == 1:
            continue
        if shape and strides[-1] == [step * length for step in steps]:
            shape[-1], strides[-1] = shape[-1] * length, steps
        else:
            shape.append(length)
            strides.append(steps)
    if not shape:
        return [view.strided((1,), (1,)) for view in views]
    return [view.strided(shape, [steps[place] for steps in strides]) for place, view in enumerate(views)]
