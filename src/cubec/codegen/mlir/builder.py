"""Writes the blocks and ops of one MLIR function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cubec.codegen.mlir.model import I1, I8, I32, I64, PTR, BasicBlock, Instruction, MlirFunction, Ty, V
from cubec.diagnostics import Location
from cubec.ir.literals import as_signed

_TERMINATORS = frozenset(("cf.br", "cf.cond_br", "cf.switch", "func.return"))


def const(bits: int, ty: Ty) -> V:
    return V(ty, bits % (1 << ty.bits))


def const_lanes(lanes: Sequence[int], scalar: Ty) -> V:
    if len(lanes) == 1:
        return const(lanes[0], scalar)
    return V(scalar.times(len(lanes)), tuple(lane % (1 << scalar.bits) for lane in lanes))


def broadcast_of(vector: V) -> V | None:
    """The scalar that fills all its lanes, if that is how it was made."""
    return vector.source.operands[0] if vector.source and vector.source.name == "vector.broadcast" else None


TRUE = const(1, I1)


class StackSlot:
    """A mutable value, in stack memory that LLVM turns back into SSA."""

    def __init__(self, builder: FunctionBuilder, ty: Ty, hint: str | None = None) -> None:
        self._builder = builder
        self.ty = ty
        self.address = builder.alloca(ty, hint=hint)

    def get(self) -> V:
        return self._builder.load(self.address, self.ty, 1)

    def set(self, value: V) -> None:
        assert value.ty == self.ty, f"{value.ty} stored in a slot of {self.ty}"
        self._builder.store(value, self.address, 1)


class FunctionBuilder:
    def __init__(self, symbol: str, place: Location | None = None) -> None:
        self.function = MlirFunction(symbol, place=place)
        self.place = place
        """Where the instructions that are now being written come from."""
        self._allocas: list[Instruction] = []
        self.enter(BasicBlock("entry"))

    def param(self, ty: Ty, hint: str) -> V:
        self.function.params.append(V(ty, hint=hint))
        return self.function.params[-1]

    def finish(self) -> MlirFunction:
        """Drops the blocks that nothing reaches: those opened after a jump."""
        blocks = self.function.blocks
        blocks[0].instructions[:0] = self._allocas
        reached = set()
        pending = [blocks[0]]
        while pending:
            if (block := pending.pop()) not in reached:
                reached.add(block)
                assert block.instructions[-1].name in _TERMINATORS
                pending += block.instructions[-1].successors
        self.function.blocks = [block for block in blocks if block in reached]
        return self.function

    # Ops

    def op(self, name: str, ty: Ty, *operands: V, **attributes: Any) -> V:
        result = V(ty)
        result.source = Instruction(name, operands, result, attributes, (), self.place)
        self._emit(result.source)
        return result

    def do(self, name: str, *operands: V, **attributes: Any) -> None:
        self._emit(Instruction(name, operands, None, attributes, (), self.place))

    def arith(self, name: str, a: V, b: V | int) -> V:
        """A two-operand op of the arith dialect."""
        b = const(b, a.ty) if isinstance(b, int) else b
        assert a.ty == b.ty, f"{name} of {a.ty} and {b.ty}"
        return self.op(f"arith.{name}", a.ty, a, b)

    def split_constant(self, value: V, depth: int = 4) -> tuple[V, int]:
        """An integer as another one plus a constant, modulo its type's size."""
        name = value.source.name.partition(" ")[0].removeprefix("arith.") if value.source else ""
        if not (value.source and depth and name in ("addi", "subi", "muli")):
            return value, 0
        a, b = value.source.operands
        a, b = (b, a) if a.constant is not None and name != "subi" else (a, b)
        sign = -1 if name == "subi" else 1
        if name == "muli" and not isinstance(b.constant, int):
            return value, 0
        rest, fixed = self.split_constant(a, depth - 1)
        if isinstance(b.constant, int):
            constant = as_signed(b.constant, b.ty.bits)
            if name != "muli":
                return rest, fixed + sign * constant
            return (self.arith(name, rest, b), fixed * constant) if fixed else (value, 0)
        other, more = self.split_constant(b, depth - 1)
        return (self.arith(name, rest, other), fixed + sign * more) if fixed or more else (value, 0)

    def compare(self, predicate: str, a: V, b: V | int) -> V:
        b = const(b, a.ty) if isinstance(b, int) else b
        assert a.ty == b.ty, f"{predicate} of {a.ty} and {b.ty}"
        return self.op(
            "arith.cmpi" if a.ty.kind == "i" else "arith.cmpf", a.ty.of(I1), a, b, predicate=predicate
        )

    def select(self, condition: V, a: V, b: V | int) -> V:
        return self.op("arith.select", a.ty, condition, a, const(b, a.ty) if isinstance(b, int) else b)

    def invert(self, a: V) -> V:
        return self.arith("xori", a, -1)

    def all_of(self, conditions: Sequence[V]) -> V:
        result = conditions[0] if conditions else TRUE
        for condition in conditions[1:]:
            result = self.arith("andi", result, condition)
        return result

    def resize(self, a: V, scalar: Ty, signed: bool = False) -> V:
        """An integer at another width."""
        if a.ty.bits == scalar.bits:
            return a
        name = "trunci" if scalar.bits < a.ty.bits else "extsi" if signed else "extui"
        return self.op(f"arith.{name}", a.ty.of(scalar), a)

    def bitcast(self, a: V, ty: Ty) -> V:
        return a if a.ty == ty else self.op("llvm.bitcast", ty, a)

    def intrinsic(self, name: str, ty: Ty, *operands: V) -> V:
        return self.op("llvm.call_intrinsic", ty, *operands, callee=f"llvm.{name}")

    # Vectors. One of a single lane is a scalar.

    def shuffle(self, a: V, lanes: Sequence[int], b: V | None = None) -> V:
        """Picks lanes of `a`, and after them of `b`."""
        if b is None and list(lanes) == list(range(a.ty.lanes)):
            return a
        if b is None and isinstance(a.constant, int):
            return V(a.ty.scalar.times(len(lanes)), a.constant)
        if b is None and a.ty.lanes == 1:
            return self.op("vector.broadcast", a.ty.times(len(lanes)), a)
        if b is None and len(lanes) == 1:
            return self.extract(a, const(lanes[0], I32))
        return self.op("vector.shuffle", a.ty.scalar.times(len(lanes)), a, b or a, lanes=tuple(lanes))

    def tile(self, a: V, count: int) -> V:
        """The whole of `a`, `count` times over."""
        return self.shuffle(a, list(range(a.ty.lanes)) * count)

    def repeat(self, a: V, count: int) -> V:
        """Each lane of `a`, `count` times in a row."""
        return self.shuffle(a, [lane for lane in range(a.ty.lanes) for _ in range(count)])

    def concatenate(self, parts: Sequence[V]) -> V:
        """The number of parts is a power of two."""
        if len(parts) == 1:
            return parts[0]
        if parts[0].ty.lanes == 1:
            vector = const(0, parts[0].ty.times(len(parts)))
            for lane, part in enumerate(parts):
                vector = self.op("llvm.insertelement", vector.ty, vector, part, const(lane, I32))
            return vector
        low, high = self.concatenate(parts[: len(parts) // 2]), self.concatenate(parts[len(parts) // 2 :])
        return self.shuffle(low, range(2 * low.ty.lanes), high)

    def extract(self, a: V, lane: V) -> V:
        return self.op("llvm.extractelement", a.ty.scalar, a, lane)

    # Memory

    def alloca(self, ty: Ty, count: int = 1, hint: str | None = None) -> V:
        address = V(PTR, hint=hint)
        attributes = {"item": ty, "align": min(max(ty.bytes, 16 if count > 1 else 1), 64)}
        self._allocas.append(Instruction("llvm.alloca", (const(count, I32),), address, attributes))
        return address

    def slot(self, initial: V, hint: str | None = None) -> StackSlot:
        slot = StackSlot(self, initial.ty, hint)
        slot.set(initial)
        return slot

    def offset(self, pointer: V, count: V | int, step: int = 1) -> V:
        """The address `count` (unsigned) times `step` bytes further on."""
        if isinstance(count, int):
            count, step = const(count * step, I64), 1
        if count.constant == 0:
            return pointer
        distance = self.resize(count, I64)
        distance = distance if step == 1 else self.arith("muli", distance, step)
        return self.op("llvm.getelementptr", pointer.ty, pointer, distance, item=I8)

    def load(self, address: V, ty: Ty, align: int) -> V:
        return self.op("llvm.load", ty, address, align=align)

    def store(self, value: V, address: V, align: int) -> None:
        self.do("llvm.store", value, address, align=align)

    # Control

    def enter(self, block: BasicBlock) -> None:
        self.function.blocks.append(block)
        self._emit = block.instructions.append

    def _terminate(
        self, name: str, operands: Sequence[V], successors: Sequence[BasicBlock], **more: Any
    ) -> None:
        self._emit(Instruction(name, operands, None, more, successors, self.place))
        self.enter(BasicBlock("unreachable"))

    def jump(self, target: BasicBlock) -> None:
        self._terminate("cf.br", (), (target,))

    def go_on_at(self, block: BasicBlock) -> None:
        self.jump(block)
        self.enter(block)

    def branch(
        self,
        condition: V,
        then: BasicBlock,
        otherwise: BasicBlock,
        likely: bool | None = None,
        whole: bool = False,
    ) -> None:
        """With `whole`, LLVM makes one jump of the condition, and not one for each of its terms."""
        if condition.constant is not None:
            self.jump(then if condition.constant else otherwise)
        else:
            self._terminate("cf.cond_br", (condition,), (then, otherwise), likely=likely, whole=whole)

    def go_on_if(self, condition: V, otherwise: BasicBlock, likely: bool | None = None) -> None:
        onward = BasicBlock("then")
        self.branch(condition, onward, otherwise, likely)
        self.enter(onward)

    def switch(self, selector: V, cases: Sequence[tuple[int, BasicBlock]], default: BasicBlock) -> None:
        labels = tuple(label % (1 << selector.ty.bits) for label, _ in cases)
        self._terminate("cf.switch", (selector,), (default, *(block for _, block in cases)), labels=labels)

    def return_(self) -> None:
        self._terminate("func.return", (), ())

    @contextmanager
    def if_(self, condition: V, likely: bool | None = None) -> Iterator[None]:
        after = BasicBlock("endif")
        self.go_on_if(condition, after, likely)
        yield
        self.go_on_at(after)

    @contextmanager
    def count(self, start: V, stop: V, hint: str) -> Iterator[V]:
        """A loop from `start` up to `stop`, which must be greater."""
        counter, body = self.slot(start, hint), BasicBlock(hint)
        self.go_on_at(body)
        index = counter.get()
        yield index
        following = self.arith("addi", index, 1)
        counter.set(following)
        self.go_on_if(self.compare("eq", following, stop), body)
