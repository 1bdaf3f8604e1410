"""The lengths of shared arrays that depend on a launch's arguments, which the host computes beforehand."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cubec import types as t
from cubec.diagnostics import Location
from cubec.ir import ops
from cubec.ir.core import Effect, Literal, Op, Parameter, Result, Value
from cubec.ir.functions import Kernel
from cubec.lang.session import Misuse, session
from cubec.lang.values.expr import Expr, emit
from cubec.runtime.readback import number_in
from cubec.types.floats import FORMATS

Measure = int | float | tuple[int, ...] | None
"""A scalar's value, or an array's shape in the IR's items. None for an argument that a launch will refuse."""

_LEAST_BYTES = 1024
_STEPS_PER_DOUBLING = 4
_MAX_REMEMBERED = 4096
_MAX_OPS = 200
_WAY_OUT = "compute it before the launch and pass it as an argument, or give the array a fixed length"


class _Read(NamedTuple):
    """Of a scalar parameter, or of an array's length along an axis."""

    name: str
    ty: t.Type
    axis: int | None = None


class _Step(NamedTuple):
    op: Op
    operands: tuple[_Step | _Read | Literal, ...]


class SharedSize(NamedTuple):
    formula: _Step | _Read | Literal
    kernel: Kernel
    item_bytes: int
    place: Location | None
    capacity: int

    def needed(self, measures: Mapping[str, Measure]) -> int:
        return _evaluate(self.formula, measures, self.kernel).value


@dataclass
class SharedSizes:
    """Those of one translation."""

    given: Mapping[str, Measure] = field(default_factory=dict)
    """By parameter."""
    is_exact: bool = True
    """If not, a capacity is rounded up, so that it serves other launches too."""
    found: list[SharedSize] = field(default_factory=list)
    read: dict[str, Parameter] = field(default_factory=dict)
    _suits: dict[tuple[Measure, ...], bool] = field(default_factory=dict)

    def measures(self, args: Sequence[Any]) -> dict[str, Measure]:
        return {name: measure(param.ty, args[param.index]) for name, param in self.read.items()}

    def suit(self, args: Sequence[Any]) -> bool:
        """Whether each array has room for a launch with these arguments, and little more."""
        key = tuple([measure(param.ty, args[param.index]) for param in self.read.values()])
        if (answer := self._suits.get(key)) is None:
            if len(self._suits) >= _MAX_REMEMBERED:
                self._suits.clear()
            needs = [(each, each.needed(self.measures(args))) for each in self.found]
            answer = self._suits[key] = all(
                needed <= each.capacity <= _rounded(needed, each.item_bytes) for each, needed in needs
            )
        return answer

    def too_small(self, measures: Mapping[str, Measure]) -> SharedSize | None:
        return next((each for each in self.found if each.needed(measures) > each.capacity), None)

    def describe(self, size: SharedSize, measures: Mapping[str, Measure]) -> str:
        given = ", ".join(
            f"{name} of shape {found}" if isinstance(found := measures[name], tuple) else f"{name} = {found}"
            for name in self.read
        )
        where = f"{size.place.file}:{size.place.line}" if size.place else "an unknown line"
        needed = size.needed(measures)
        is_negative = needed >= (1 << size.kernel.index_bits) - 1
        length = (
            "a negative or enormous length" if is_negative else f"{needed} items of {size.item_bytes} bytes"
        )
        return f"with {given}, the shared array at {where} has {length}"

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedSizes, ()  # The IR stays behind, and the kernel's own assertion takes over.


def capacity(items: Expr, item_bytes: int) -> int:
    """How many items to allocate for a shared array whose length is known only at the launch."""
    current = session()
    sizes, kernel = current.shared_sizes, current.builder._function
    assert sizes is not None and isinstance(kernel, Kernel)
    size = SharedSize(_formula(items.value, sizes, kernel, []), kernel, item_bytes, current.place, 0)
    needed = size.needed(sizes.given)
    most = current.properties.hardware.max_shared_memory_size // item_bytes
    room = max(min(needed if sizes.is_exact else _rounded(needed, item_bytes), most), 1)
    sizes.found.append(size._replace(capacity=room))
    # A launch checks this first, but a module or an artifact may be launched by other means.
    message = f"this shared array was compiled for at most {room} items; compile it for a larger size"
    emit("assert", items <= room, message)
    return room


def measure(ty: t.Type, value: Any) -> Measure:
    if type(value) is int and type(ty) is t.Element:
        return value
    shape = getattr(value, "shape", None)
    if not isinstance(ty, t.Buffer | t.Tensor):
        if shape == () and not isinstance(value, float):
            value = number_in(value, None)
            value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, int | float) else None
    lanes = t.lanes_of(ty.item) if isinstance(ty.item, t.Vector) else 1
    if shape is None or (isinstance(ty, t.Tensor) and len(shape) != ty.rank):
        return None
    return (math.prod(shape) // lanes,) if isinstance(ty, t.Buffer) else (*shape[:-1], shape[-1] // lanes)


def _rounded(items: int, item_bytes: int) -> int:
    size = max(items * item_bytes, _LEAST_BYTES)
    step = (1 << (size - 1).bit_length()) // (2 * _STEPS_PER_DOUBLING)
    return max((size + -size % step) // item_bytes, items, 1)


def _formula(value: Value, sizes: SharedSizes, kernel: Kernel, seen: list[Op]) -> _Step | _Read | Literal:
    from cubec.passes.utils.evaluate import evaluate

    if isinstance(value, Literal):
        return value
    if isinstance(value, Parameter) and value.block is kernel.body:
        return _read(value, sizes, value.ty)
    if not isinstance(value, Result):
        raise _depends_on("a loop's counter")
    seen.append(op := value.op)
    if isinstance(op, ops.Len | ops.Shape) and isinstance(op.args[0], Parameter):
        if isinstance(op.args[0].ty, t.Buffer | t.Tensor):
            return _read(op.args[0], sizes, value.ty, op.detail if isinstance(op, ops.Shape) else 0)
    elif isinstance(op, ops.Topology | ops.Len):
        if (known := evaluate(op, op.args, kernel)) is not None:
            return known
        raise _depends_on("the length of a slice" if op.args else f"{op.opcode}()")
    elif isinstance(op, ops.Load):
        is_variable = isinstance(op.container, t.Var)
        raise _depends_on(
            "a variable that a run-time branch or loop assigns" if is_variable else "an array's item"
        )
    elif op.effect is Effect.NONE and len(seen) < _MAX_OPS and not isinstance(op, ops.Stride):
        operands = tuple(_formula(each, sizes, kernel, seen) for each in op.args)
        if evaluate(op, [Literal(each.ty, 1) for each in op.args], kernel) is not None:
            return _Step(op, operands)
    raise _depends_on(f"the op '{op.opcode}'")


def _read(param: Parameter, sizes: SharedSizes, ty: t.Type, axis: int | None = None) -> _Read:
    name = str(param.name)
    if name not in sizes.given:
        what, example = ("value", "256") if axis is None else ("shape", "(16, 16)")
        what, example = ("length", "256") if isinstance(param.ty, t.Buffer) else (what, example)
        raise Misuse(
            f"the size of this shared array depends on '{name}', so its module needs a bound",
            f"give the largest {what}, as {name}={example} to module, or -D {name}={example} to the command",
        )
    sizes.read[name] = param
    return _Read(name, ty, axis)


def _depends_on(what: str) -> Misuse:
    return Misuse(
        f"the size of a shared array can depend on scalar parameters and arrays' shapes, but not on {what}",
        _WAY_OUT,
    )


def _evaluate(formula: _Step | _Read | Literal, measures: Mapping[str, Measure], kernel: Kernel) -> Literal:
    from cubec.passes.utils.evaluate import evaluate

    if isinstance(formula, Literal):
        return formula
    if isinstance(formula, _Read):
        found = measures[formula.name]
        number = found[formula.axis or 0] if isinstance(found, tuple) else found or 0
        if (element := t.element_of(formula.ty)).is_float:
            return Literal(element, FORMATS[element].encode(float(number)))
        return Literal(element, number if isinstance(number, int) else 0)
    op, operands = formula.op, [_evaluate(each, measures, kernel) for each in formula.operands]
    if isinstance(op, ops.Mul) and op.result.ty is t.INDEX:  # A product that wraps must not look small.
        return Literal(t.INDEX, operands[0].value * operands[1].value)
    result = evaluate(op, operands, kernel)
    assert result is not None
    return result
