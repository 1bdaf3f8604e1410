"""What the emitters of MSL and SPIR-V share, since both keep the IR's structure and its typed memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.parameters import ParameterSlot


class Emitted(Protocol):
    @property
    def value(self) -> int | None:
        """Set for a literal."""


E = TypeVar("E", bound=Emitted)


class Extents(NamedTuple, Generic[E]):
    """Of a container, in items. A slice's view has none: lowering the slices has checked its accesses."""

    shape: Sequence[E] = ()
    strides: Sequence[E] = ()
    """Only a tensor has them."""

    def asked_by(self, op: Op) -> E:
        """The result of a `len`, a `shape` or a `stride`."""
        return (self.strides if isinstance(op, ops.Stride) else self.shape)[op.detail or 0]

    def tests(self, op: ops.Access, subscripts: Sequence[E]) -> list[tuple[E, E]] | None:
        """Each subscript that must be tested, with its length, or None if the access never happens."""
        pairs = list(zip(subscripts, self.shape, strict=True)) if op.detail is ops.Guard.PADDED else []
        known = [(x.value, n.value) for x, n in pairs if x.value is not None and n.value is not None]
        if any(subscript >= length for subscript, length in known):
            return None
        return [(x, n) for x, n in pairs if x.value is None or n.value is None]

    def viewed(self, op: ops.View, index_bits: int, one: E, shifted: Callable[[E, int], E]) -> "Extents[E]":
        if op.detail is None:
            return Extents()
        new, old = (t.size_of(ops.container_type(each).item, index_bits) for each in (op.result, op.args[0]))
        if not (shift := (new // old).bit_length() - 1):
            return self
        return Extents(
            [shifted(each, shift) if axis == op.detail else each for axis, each in enumerate(self.shape)],
            [one if axis == op.detail else shifted(each, shift) for axis, each in enumerate(self.strides)],
        )


def extents_of_parameters(
    read: Iterable[tuple[ParameterSlot, E]], one: E, launch: Launch
) -> dict[Value, Extents[E]]:
    """From each slot and its value."""
    shapes: dict[Value, list[E]] = defaultdict(list)
    strides: dict[Value, list[E]] = defaultdict(list)
    for slot, value in read:
        if slot.param and slot.role in ("length", "shape"):
            shapes[slot.param].append(value)
        elif slot.param and slot.role == "stride":
            axis = len(strides[slot.param])
            strides[slot.param].append(one if launch.has_unit_stride(slot.param, axis) else value)
    return {param: Extents(shape, strides[param]) for param, shape in shapes.items()}


def is_approximate(op: Op) -> bool:
    return op.detail == ops.APPROXIMATE and t.lane_of(op.result.ty) is t.F32


def converts_half(op: Op) -> bool:
    """Whether it is a cast between f16 and f32."""
    is_cast = isinstance(op, ops.Cast)
    return is_cast and {t.element_of(op.args[0].ty), t.element_of(op.result.ty)} == {t.F16, t.F32}
