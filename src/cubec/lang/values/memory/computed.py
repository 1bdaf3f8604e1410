"""Arithmetic on whole arrays. The result has no memory: each item is computed where it is read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir import ops
from cubec.ir.core import Effect, Op, Value
from cubec.lang.session import Misuse, session
from cubec.lang.values.expr import Expr, convert, describe, is_number
from cubec.lang.values.memory.allocation import table_of
from cubec.lang.values.memory.base import Memory, Packed
from cubec.lang.values.memory.subscripts import Along, Length, guarded, is_static
from cubec.lang.values.memory.views import Addressed
from cubec.lang.values.placement import mark

Function = Callable[..., Any]
_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor"
_KEEP = "store it first, as in d = local(f32, n); d[:] = a - b"


class ComputedMemory(Addressed):
    """An operand with fewer axes is repeated along the first ones, as in NumPy."""

    is_mutable = False

    def __init__(self, function: Function, *operands: Any) -> None:
        if session().is_tiled:
            raise Misuse("an array takes no arithmetic as a whole", "take a tile of it with tile.load")
        operands = tuple(table_of(x) if isinstance(x, np.ndarray) and x.ndim else x for x in operands)
        self.function, self.operands = function, operands
        self.arrays = [each for each in operands if isinstance(each, Memory)]
        for each in operands:
            _check_operand(each)
        self.rank = max(array.rank for array in self.arrays)
        self.lengths = [self._common_length(axis) for axis in range(-self.rank, 0)]
        sample = function(*(convert(1, x.item._ty) if isinstance(x, Memory) else x for x in operands))
        if not isinstance(sample, Expr):
            raise Misuse(f"arithmetic on arrays cannot give {describe(sample)}", "loop over their items")
        self.item_type, self.origin = sample.ty, mark()

    def _common_length(self, axis: int) -> Length:
        arrays = [array for array in self.arrays if array.rank >= -axis]
        lengths = [array._length(array.rank + axis) for array in arrays]
        for array in arrays[1:]:
            array._expect_length(lengths[0], array.rank + axis)
        return next(filter(is_static, lengths), lengths[0])

    def _length(self, axis: int) -> Length:
        return self.lengths[axis]

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        current = session()
        spaces = {root.ty.space for root in self._roots() if isinstance(root.ty, t.Container)}
        current.late_reads.append((self.origin, current.copy_start or mark(), spaces))

        def item(array: Memory) -> Any:
            return (array.padded if is_padded else array)._read(at[-array.rank :])

        def compute() -> list[Expr]:
            return [self.function(*(item(x) if isinstance(x, Memory) else x for x in self.operands))]

        tests = [(along, length, "the result") for along, length in zip(at, self.lengths, strict=True)]
        return guarded(tests if is_padded else [], is_padded, compute)

    def _roots(self) -> Iterator[Value]:
        return (root for array in self.arrays for root in array._roots())

    def _sources(self) -> Iterator[Memory]:
        return (source for array in self.arrays for source in array._sources())

    def __bool__(self) -> NoReturn:
        raise Misuse(
            "an array is neither true nor false",
            "write (a < b).any(), (a < b).all() or np.where(a < b, x, y)",
        )

    def _name(self, name: str) -> None:
        self.name = self.name or name

    def _check_mutable(self) -> NoReturn:
        raise Misuse("the result of arithmetic on arrays has no memory", _KEEP)

    _flat = _check_mutable

    @property
    def strides(self) -> tuple[Any, ...]:
        self._check_mutable()

    def _packed(self, lengths: list[Length]) -> Packed:
        raise Misuse("run-time control cannot choose the result of arithmetic on arrays", _KEEP)


def _check_operand(given: object) -> None:
    if isinstance(given, Memory):
        if not (isinstance(given.item_type, t.Type) and t.is_value(given.item_type)):
            raise Misuse(f"{given} takes no arithmetic as a whole", "loop over its items, as in x[i]")
    elif not is_number(given) or getattr(getattr(given, "type", None), "lanes", 1) > 1:
        raise Misuse(
            f"an array does not mix with {describe(given)}",
            "loop over the items, or make known real numbers an array with constant(f32, values)",
        )


def check_late_reads() -> None:
    """NumPy would have computed each result at once, so its operands must not change before it is read."""
    reads = session().late_reads
    if not reads:
        return
    everything = [*reads[0][0].ancestors()][-1].all_ops()
    order = {op: number for number, op in enumerate(everything)}
    for origin, read, spaces in reads:
        around = set(origin.ancestors())
        loops = [op for op in read.ancestors() if isinstance(op, ops.For | ops.Loop) and op not in around]
        end = order[loops[-1].all_ops()[-1] if loops else read]
        if any(_may_change(op, spaces) for op in everything[order[origin] : end + 1]):
            raise CompileError.at(
                read.loc,
                "this reads the result of arithmetic on arrays, which a store or a barrier may have changed",
                f"write the arithmetic here, or {_KEEP}",
            )


def _may_change(op: Op, spaces: set[t.Space]) -> bool:
    if op.effect is not Effect.ACTS or spaces <= {t.Space.CONSTANT}:
        return False
    if isinstance(op, ops.Access):
        return not isinstance(op.container, t.Var) and op.container.space in spaces
    if op.opcode.startswith("sync_"):
        return not spaces <= {t.Space.CONSTANT, t.Space.LOCAL}
    return isinstance(op, ops.IntrinsicOp | ops.MatrixAccess | ops.InlinePtx)


def _method(function: Function) -> Function:
    return lambda self, *others: ComputedMemory(function, self, *others)


def _reflected(function: Function) -> Function:
    return lambda self, other: ComputedMemory(function, other, self)


def _in_place(function: Function) -> Function:
    def update(self: Memory, other: Any) -> Memory:
        self.fill(ComputedMemory(function, self, other))
        return self

    return update


def inverted(item: Any) -> Any:
    """NumPy's `~`, which keeps the type."""
    return item ^ True if t.lane_of(item.ty) is t.BOOL else convert(~item, item.ty)


for _name in _BINARY.split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Memory, f"__{_name}__", _method(_function))
    setattr(Memory, f"__r{_name}__", _reflected(_function))
    setattr(Memory, f"__i{_name}__", _in_place(_function))
for _name in ("neg", "pos", "invert", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Memory, f"__{_name}__", _method(inverted if _name == "invert" else getattr(operator, _name)))
