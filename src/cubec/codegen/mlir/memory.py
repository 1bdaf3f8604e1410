"""Where a container's items lie, and one unit's access to one of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cubec import types as t
from cubec.codegen.mlir.builder import FunctionBuilder, const
from cubec.codegen.mlir.model import I64, Ty, V
from cubec.codegen.mlir.values import ValueLowering, stored_type
from cubec.ir import ops
from cubec.ir.core import Op

_UPDATES: dict[type[Op], str] = {
    ops.AtomicSwap: "xchg",
    ops.AtomicAdd: "add",
    ops.AtomicSub: "sub",
    ops.AtomicMin: "min",
    ops.AtomicMax: "max",
    ops.AtomicAnd: "and",
    ops.AtomicOr: "or",
    ops.AtomicXor: "xor",
}
_MOST_PEELED = 1 << 24


@dataclass(frozen=True)
class MemRef:
    pointer: V
    item_bytes: int
    extents: Sequence[V]
    strides: Sequence[V] = ()
    """A tensor's, in items."""
    spacing: int = 1
    """Items from one subscript to the next, where a gang's local arrays are interleaved."""
    unit_bytes: int = 0
    """From one unit's local array to the next one's."""
    is_short: bool = False
    """Whether its rows are contiguous, and it is far shorter than half an index's range."""

    def viewed(self, b: FunctionBuilder, item_bytes: int) -> "MemRef":
        assert self.spacing == 1
        old, length = self.item_bytes, self.extents[0]
        if old != item_bytes:
            name, ratio = ("muli", old // item_bytes) if old > item_bytes else ("divui", item_bytes // old)
            length = b.arith(name, length, ratio)
        return replace(
            self,
            item_bytes=item_bytes,
            extents=[length],
            is_short=self.is_short and item_bytes >= old,
        )

    def viewed_along(self, b: FunctionBuilder, axis: int, item_bytes: int) -> "MemRef":
        """A tensor's view. Its strides are shifted once, and then it is addressed as a parameter is."""
        if not (shift := (item_bytes // self.item_bytes).bit_length() - 1):
            return self

        def scaled(items: V) -> V:
            return b.arith("shrui", items, shift)

        return replace(
            self,
            item_bytes=item_bytes,
            extents=[scaled(each) if k == axis else each for k, each in enumerate(self.extents)],
            strides=[const(1, each.ty) if k == axis else scaled(each) for k, each in enumerate(self.strides)],
            is_short=self.is_short and axis == len(self.strides) - 1,
        )

    def position(self, b: FunctionBuilder, subscripts: Sequence[V], flags: str = "") -> V:
        """Items from the start. The launch has checked that this fits an index if the subscripts do."""
        if not self.strides:
            return subscripts[0] if self.spacing == 1 else b.arith("muli", subscripts[0], self.spacing)
        total, *others = [
            index if stride.constant == 1 else b.arith(f"muli{flags}", index, b.tile(stride, index.ty.lanes))
            for index, stride in zip(subscripts, self.strides, strict=True)
        ]
        for term in others:
            total = b.arith(f"addi{flags}", total, term)
        return total

    def address(self, b: FunctionBuilder, subscripts: Sequence[V], is_inside: bool = True) -> V:
        """In short memory, the item may instead be a little way beyond an end of its row."""
        if not self.is_short:
            return b.offset(self.pointer, self.position(b, subscripts, " nuw" * is_inside), self.item_bytes)
        # The position is the same unwrapped, so its constant can go into the instruction.
        rest, fixed = b.split_constant(subscripts[-1])
        rest, fixed = (rest, fixed) if abs(fixed) < _MOST_PEELED else (subscripts[-1], 0)
        position = self.position(b, [*subscripts[:-1], rest], " nsw" * is_inside) if self.strides else rest
        step = self.item_bytes * self.spacing
        return b.offset(b.offset(self.pointer, b.resize(position, I64, signed=True), step), fixed, step)

    @property
    def has_rows(self) -> bool:
        """Whether the last axis is known to be contiguous."""
        return not self.strides or self.strides[-1].constant == 1

    @property
    def row_axis(self) -> int:
        """The last that is known to be contiguous, or else the last of all."""
        contiguous = (axis for axis, stride in enumerate(self.strides) if stride.constant == 1)
        return max(contiguous, default=len(self.extents) - 1)

    def holds(self, b: FunctionBuilder, subscripts: Sequence[V]) -> V:
        pairs = zip(subscripts, self.extents, strict=True)
        return b.all_of([b.compare("ult", index, b.tile(extent, index.ty.lanes)) for index, extent in pairs])


class AccessLowering:
    """One unit's loads, stores and atomics."""

    fresh_spaces: tuple[t.Space, ...] = (t.Space.LOCAL, t.Space.SHARED)
    """Those that LLVM knows to start undefined."""
    scope = ""
    """LLVM's name for the units that an atomic is seen by."""

    def __init__(self, values: ValueLowering) -> None:
        self.values = values
        self.b = values.b

    def alignment(self, ty: Ty) -> int:
        return min(ty.bytes, 16)

    def lower(
        self,
        op: ops.Access,
        memory: MemRef,
        subscripts: Sequence[V],
        inputs: Sequence[V],
        may_be_outside: bool = True,
    ) -> V | None:
        b = self.b
        if op.detail is not ops.Guard.PADDED or not may_be_outside:
            return self.at(op, memory.address(b, subscripts), inputs)
        result = b.slot(const(0, self.values.type_of(op.item))) if op.reads else None
        with b.if_(memory.holds(b, subscripts), likely=True):
            value = self.at(op, memory.address(b, subscripts), inputs)
            if result and value:
                result.set(value)
        return result.get() if result else None

    def at(self, op: ops.Access, address: V, inputs: Sequence[V]) -> V | None:
        ty = self.values.type_of(op.item)
        if isinstance(op, ops.Load):
            return self.load(op, address, ty)
        if isinstance(op, ops.Store):
            self.store(inputs[0], address)
            return None
        return self.atomic(op, address, inputs, ty)

    def load(self, op: ops.Access, address: V, ty: Ty) -> V:
        value = self.b.load(address, stored_type(ty), self.alignment(stored_type(ty)))
        if op.container.space in self.fresh_spaces:
            # Fresh memory holds some value; to LLVM it could be a different one at each use.
            value = self.b.op("llvm.freeze", value.ty, value)
        return self.values.from_stored(value, ty)

    def store(self, value: V, address: V) -> None:
        stored = self.values.to_stored(value)
        self.b.store(stored, address, self.alignment(stored.ty))

    def atomic(self, op: ops.Access, address: V, inputs: Sequence[V], ty: Ty) -> V | None:
        b, element, word = self.b, t.element_of(op.item), Ty("i", ty.bits)
        if element.is_float and isinstance(op, ops.AtomicAdd):
            addend = self.values.as_float(inputs[0], element)
            return b.bitcast(
                b.op("llvm.atomicrmw", addend.ty, address, addend, update="fadd", scope=self.scope), ty
            )
        words = [b.bitcast(value, word) for value in inputs]
        if isinstance(op, ops.AtomicStore):
            b.do("llvm.store atomic", words[0], address, scope=self.scope, align=ty.bytes)
            return None
        if isinstance(op, ops.AtomicLoad):
            old = b.op("llvm.load atomic", word, address, scope=self.scope, align=ty.bytes)
        elif isinstance(op, ops.AtomicCas):
            outcome = b.op("llvm.cmpxchg", Ty("pair", ty.bits), address, *words, scope=self.scope)
            old = b.op("llvm.extractvalue", word, outcome, field=0)
        else:
            old = b.op("llvm.atomicrmw", word, address, words[0], update=update_name(op), scope=self.scope)
        return b.bitcast(old, ty)


def update_name(op: ops.Access) -> str:
    """LLVM's name for what an atomic does to an integer."""
    unsigned = isinstance(op, ops.AtomicMin | ops.AtomicMax) and not t.element_of(op.item).is_signed
    return "u" * unsigned + _UPDATES[type(op)]
