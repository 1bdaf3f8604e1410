"""Atomics on the CPU, where cores that update one cache line in turn each wait for it.

So a gang joins its updates of one item, and a thread counts into its own copy of a small array. Either way,
the outcome is that of some order of the atomics. Sums of floats would be regrouped in a copy, and get none.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cubec import types as t
from cubec.codegen.cpu.records import GangRecords
from cubec.codegen.mlir.builder import const
from cubec.codegen.mlir.memory import AccessLowering, MemRef, update_name
from cubec.codegen.mlir.model import I1, I64, BasicBlock, Ty, V
from cubec.codegen.mlir.values import ValueLowering
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.literals import integer_range

_PLAIN_UPDATES = {"add": "addi", "sub": "subi", "and": "andi", "or": "ori", "xor": "xori"}
_PLAIN_UPDATES |= {"min": "minsi", "max": "maxsi", "umin": "minui", "umax": "maxui"}
_COPY_BYTES, _MOST_COPIES = 64 << 10, 4


class CpuAccesses(AccessLowering):
    fresh_spaces = (t.Space.LOCAL,)

    def __init__(self, values: ValueLowering) -> None:
        super().__init__(values)
        self.is_copied: dict[Value, V] = {}

    def alignment(self, ty: Ty) -> int:
        return ty.scalar.bytes

    def atomic(self, op: ops.Access, address: V, inputs: Sequence[V], ty: Ty) -> V | None:
        """One thread runs a whole cube, so its shared memory needs no atomic instructions."""
        if op.container.space is t.Space.SHARED:
            return self._plain(op, address, inputs, ty)
        if op.memory not in self.is_copied:
            return super().atomic(op, address, inputs, ty)
        done = BasicBlock("updated")
        with self.b.if_(self.is_copied[op.memory], likely=True):
            self._plain(op, address, inputs, ty)
            self.b.jump(done)
        super().atomic(op, address, inputs, ty)
        self.b.go_on_at(done)
        return const(0, ty)

    def _plain(self, op: ops.Access, address: V, inputs: Sequence[V], ty: Ty) -> V | None:
        b = self.b
        old = self.load(op, address, ty) if op.reads else None
        if old and isinstance(op, ops.AtomicCas):
            same = b.compare("eq", *(b.bitcast(value, Ty("i", ty.bits)) for value in (old, inputs[0])))
            self.store(b.select(same, inputs[1], old), address)
        elif old and inputs and not isinstance(op, ops.AtomicSwap):
            update = "addf" if ty.kind == "f" else _PLAIN_UPDATES[update_name(op)]
            self.store(b.arith(update, old, inputs[0]), address)
        elif inputs:
            self.store(inputs[0], address)
        return old


class GangAtomics(GangRecords):
    accesses: CpuAccesses

    @contextmanager
    def counting_in_copies(self, cubes: V, reserve: Callable[[object, int], V]) -> Iterator[None]:
        """Around a call's cubes. A copy that is short beside their work is used, and added in after."""
        b, endings = self.b, []
        for param, update in self._only_updated()[:_MOST_COPIES]:
            memory, ty = self.memories[param], self.type_of(_element(param))
            copy, length = reserve(param, _COPY_BYTES), b.resize(memory.extents[0], I64)
            most = b.arith(
                "minui", b.arith("muli", cubes, -(-self.kernel.units // 2)), _COPY_BYTES // ty.bytes
            )
            self.accesses.is_copied[param] = is_copied = b.compare("ult", b.arith("subi", length, 1), most)
            neutral = const(_neutral(update, _element(param), self.kernel.index_bits), ty)
            with b.if_(is_copied), b.count(const(0, I64), length, "item") as item:
                b.store(neutral, b.offset(copy, item, ty.bytes), ty.bytes)
            self.memories[param] = replace(memory, pointer=b.select(is_copied, copy, memory.pointer))
            endings.append((is_copied, length, copy, memory.pointer, neutral, update))
        yield
        for is_copied, length, copy, pointer, neutral, update in endings:
            with b.if_(is_copied), b.count(const(0, I64), length, "item") as item:
                size = neutral.ty.bytes
                value = b.load(b.offset(copy, item, size), neutral.ty, size)
                with b.if_(b.compare("ne", value, neutral)):
                    b.op(
                        "llvm.atomicrmw",
                        value.ty,
                        b.offset(pointer, item, size),
                        value,
                        update=update,
                        scope="",
                    )

    def _only_updated(self) -> list[tuple[Value, str]]:
        """Buffers of integers that one kind of atomic writes, and that nothing reads or waits for."""
        all_ops = self.kernel.body.all_ops()
        atomics = [
            op for op in all_ops if isinstance(op, ops.AtomicAccess) and op.container.space is t.Space.GLOBAL
        ]
        if (
            not atomics
            or any(op.is_used for op in atomics)
            or any(isinstance(op, ops.Fence) for op in all_ops)
        ):
            return []
        found: list[tuple[Value, str]] = []
        arrays = [each for each in self.kernel.params if isinstance(each.ty, t.Buffer | t.Tensor)]
        for param in (each for each in arrays if isinstance(each.ty, t.Buffer)):
            users = [op for op in param.users() if not isinstance(op, ops.Len)]
            updates = [op for op in users if isinstance(op, _COMMUTING)]
            kinds = {update_name(op).replace("sub", "add") for op in updates}
            is_simple = len(kinds) == 1 and len(updates) == len(users) and _element(param).is_integer
            if is_simple and all(
                self.launch.are_apart(param, other) for other in arrays if other is not param
            ):
                found.append((param, kinds.pop()))
        return found

    def access(self, op: ops.Access) -> None:
        is_one_item = self.width > 1 and all(self.stride(each) == 0 for each in op.subscripts)
        if not (is_one_item and isinstance(op, ops.AtomicAdd) and op.container.space is t.Space.GLOBAL):
            return super().access(op)
        if t.element_of(op.item).is_integer:
            return self._add_integers(op, self.memories[op.memory])
        return super().access(op) if op.is_used else self._add_floats(op, self.memories[op.memory])

    def may_miss(self, op: ops.Access) -> bool:
        return op.memory not in self.accesses.is_copied and super().may_miss(op)

    def _running_total(self, op: ops.Access, start: V, before: V | None = None) -> V:
        """Adds the active units' values in turn. `before` gets the total that each of them finds."""
        b, value = self.b, op.values[0]
        total, lanes = (
            b.slot(start),
            self.spill(self.operand(value), 0) if self.stride(value) is None else None,
        )
        with self.each_active_unit() as unit:
            if before:
                b.store(total.get(), b.offset(before, unit, start.ty.bytes), 1)
            total.set(
                b.arith(
                    "addf" if start.ty.kind == "f" else "addi", total.get(), self.of_unit(value, lanes, unit)
                )
            )
        return total.get()

    def _add_integers(self, op: ops.Access, memory: MemRef) -> None:
        b, ty, subscripts = self.b, self.type_of(op.item), list(map(self.operand, op.subscripts))
        before = self.spill(const(0, ty.times(self.width)), 1) if op.is_used else None
        old = self.accesses.lower(
            op, memory, subscripts, [self._running_total(op, const(0, ty), before)], self.is_padded(op)
        )
        if before and old:
            found = b.arith("addi", b.tile(old, self.width), b.load(before, ty.times(self.width), 1))
            self.define(op.result, b.select(memory.holds(b, subscripts), found, 0), None)

    def _add_floats(self, op: ops.Access, memory: MemRef) -> None:
        b, ty, subscripts = self.b, self.type_of(op.item), list(map(self.operand, op.subscripts))
        word, again = Ty("i", ty.bits), BasicBlock("again")
        with b.if_(memory.holds(b, subscripts), likely=True):
            address = memory.address(b, subscripts)
            b.go_on_at(again)
            old = b.op("llvm.load atomic", word, address, scope="", align=ty.bytes)
            new = b.bitcast(self._running_total(op, b.bitcast(old, ty)), word)
            outcome = b.op("llvm.cmpxchg", Ty("pair", ty.bits), address, old, new, scope="")
            b.go_on_if(b.op("llvm.extractvalue", I1, outcome, field=1), again)


_COMMUTING = (ops.AtomicAdd, ops.AtomicSub, ops.AtomicMin, ops.AtomicMax, ops.AtomicBitwise)


def _element(param: Value) -> t.Element:
    item = ops.container_type(param).item
    return t.element_of(item.element if isinstance(item, t.Atomic) else item)


def _neutral(update: str, element: t.Element, index_bits: int) -> int:
    low, high = integer_range(element, index_bits)
    return high if update.endswith("min") else low if update.endswith("max") else -(update == "and")
