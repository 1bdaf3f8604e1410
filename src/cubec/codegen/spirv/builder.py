"""Writes the blocks of one entry point.

A value is a list of scalars, since every driver splits vectors anyway. A float that SPIR-V does not compute
with is held as its bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cubec import types as t
from cubec.codegen.spirv import limits
from cubec.codegen.spirv.module import Id, SpirvModule, SpirvOp, Word
from cubec.codegen.spirv.spec import NONE, BuiltIn, Decoration, Glsl, StorageClass
from cubec.diagnostics import Location
from cubec.ir.literals import wrap


class Lane(NamedTuple):
    """A scalar. Its element tells the signedness, which its SPIR-V type does not."""

    id: Id
    element: t.Element
    value: int | None = None
    """Set for a literal."""


def held_as(ty: t.Type, index_bits: int) -> t.Element:
    lane = t.lane_of(ty)
    lane = lane.element if isinstance(lane, t.Atomic) else lane
    if isinstance(lane, t.Element) and lane is not t.INDEX and (not lane.is_float or lane in (t.F32, t.F64)):
        return lane
    return t.UNSIGNED[8 * t.size_of(lane, index_bits)]


class SpirvBuilder:
    def __init__(self, module: SpirvModule, is_strict: bool) -> None:
        self.module = module
        self.is_strict = is_strict
        """Whether an execution mode forbids all fast math, so that no instruction needs to."""
        self.place: Location | None = None
        self.interface: list[Id] = []
        """The global variables that it uses."""
        self.float_bits: set[int] = set()
        """The widths of the floats that it computes with."""
        self.unknown_zero: Lane
        """A u32 that the driver's compiler cannot know to be 0. The push constants give it."""
        self.label: Id | None = module.id()
        """That of the block being written, or None after a jump."""
        self._head = [SpirvOp("Label", self.label, None, ())]
        self._code: list[SpirvOp] = []
        self._built_ins: dict[BuiltIn, Id] = {}
        self._merges: list[Id] = []
        """The block that ends each open construct."""

    def instructions(self) -> list[SpirvOp]:
        return self._head + self._code

    def do(self, opcode: str, *operands: Word) -> None:
        self._code.append(SpirvOp(opcode, None, None, operands, self.place))

    def make(self, opcode: str, type: Id, *operands: Word) -> Id:
        result = self.module.id()
        self._code.append(SpirvOp(opcode, result, type, operands, self.place))
        return result

    def op(self, opcode: str, element: t.Element, *operands: Lane | Word) -> Lane:
        words = [each.id if isinstance(each, Lane) else each for each in operands]
        if element.is_float:
            self.float_bits.add(element.bits)
        return Lane(self.make(opcode, self.module.type(element), *words), element)

    def on(self, opcode: str, first: Lane, *others: Lane | int) -> Lane:
        """An op whose operands and result have one type."""
        return self.op(opcode, first.element, first, *(self.like(first, each) for each in others))

    def test(self, opcode: str, left: Lane, right: Lane | int) -> Lane:
        return self.op(opcode, t.BOOL, left, self.like(left, right))

    def glsl(self, function: Glsl, first: Lane, *others: Lane | int) -> Lane:
        operands = [first, *(self.like(first, each) for each in others)]
        return self.op("ExtInst", first.element, self.module.glsl, function, *operands)

    def select(self, condition: Lane, chosen: Lane | int, otherwise: Lane) -> Lane:
        return self.op("Select", otherwise.element, condition, self.like(otherwise, chosen), otherwise)

    def literal(self, element: t.Element, value: int) -> Lane:
        value = value if element.is_float else wrap(value, element, 0)
        return Lane(self.module.constant(element, value), element, value)

    def like(self, model: Lane, value: Lane | int) -> Lane:
        return value if isinstance(value, Lane) else self.literal(model.element, value)

    def word(self, value: int) -> Id:
        return self.module.constant(t.U32, int(value))

    def resize(self, x: Lane, element: t.Element) -> Lane:
        """An integer, converted by value."""
        if x.value is not None:
            return self.literal(element, x.value)
        if x.element.bits == element.bits:
            return Lane(x.id, element)
        return self.op("SConvert" if x.element.is_signed else "UConvert", element, x)

    def vector(self, lanes: Sequence[Lane]) -> Id:
        if len(lanes) == 1:
            return lanes[0].id
        type = self.module.type(lanes[0].element, len(lanes))
        return self.make("CompositeConstruct", type, *(lane.id for lane in lanes))

    def lanes(self, vector: Id, element: t.Element, count: int) -> list[Lane]:
        if count == 1:
            return [Lane(vector, element)]
        return [self.op("CompositeExtract", element, vector, lane) for lane in range(count)]

    def regroup(self, lanes: Sequence[Lane], element: t.Element) -> list[Lane]:
        """The same bits, as lanes of another element."""
        old, new = lanes[0].element, element
        if self.module.type(old) is self.module.type(new):
            return [Lane(lane.id, new) for lane in lanes]
        if {old.bits, new.bits} == {8, 64}:  # A vector has at most four lanes.
            return self.regroup(self.regroup(lanes, t.U32), new)
        taken, given = max(new.bits // old.bits, 1), max(old.bits // new.bits, 1)
        regrouped = []
        for start in range(0, len(lanes), taken):
            cast = self.make(
                "Bitcast", self.module.type(new, given), self.vector(lanes[start : start + taken])
            )
            regrouped += self.lanes(cast, new, given)
        return regrouped

    def hidden(self, x: Lane) -> Lane:
        """The same value, which the driver's compiler cannot relate to any other."""
        word = t.UNSIGNED[x.element.bits]
        (bits,) = self.regroup([x], word)
        return self.regroup([self.on("BitwiseXor", bits, self.resize(self.unknown_zero, word))], x.element)[0]

    def variable(
        self, storage: StorageClass, type: Id, name: str | None = None, initial: Id | None = None
    ) -> Id:
        result, pointer = self.module.id(name), self.module.pointer(storage, type)
        operands: list[Word] = [storage, initial] if initial else [storage]
        self.module.count_variable(is_local=storage is StorageClass.Function)
        if storage is StorageClass.Function:
            self._head.append(SpirvOp("Variable", result, pointer, operands))
        else:
            self.module.globals.append(SpirvOp("Variable", result, pointer, operands))
            self.interface.append(result)
        return result

    def built_in(self, which: BuiltIn) -> list[Lane]:
        """It is loaded at each use, so that what only a fault's report needs takes no register."""
        count = 1 if which is BuiltIn.LocalInvocationIndex else 3
        type = self.module.type(t.U32, count)
        if which not in self._built_ins:
            self._built_ins[which] = self.variable(StorageClass.Input, type, which.name)
            self.module.decorate(self._built_ins[which], Decoration.BuiltIn, which)
        return self.lanes(self.make("Load", type, self._built_ins[which]), t.U32, count)

    def construct(self, opcode: str, merge: Id, *operands: Word) -> None:
        """Opens a selection or a loop, which lasts until `merge` begins."""
        if len(self._merges) >= limits.MAX_NESTING:
            raise limits.PastSpirvLimit(
                limits.MAX_NESTING, "levels of nested control flow", "use fewer levels"
            )
        self._merges.append(merge)
        self.do(opcode, merge, *operands, NONE)

    def begin(self, label: Id) -> None:
        if self._merges and self._merges[-1] is label:
            self._merges.pop()
        self.label = label
        self._code.append(SpirvOp("Label", label, None, ()))

    def end(self, opcode: str, *operands: Word) -> None:
        """Ends the block, unless a jump has."""
        if self.label:
            self.do(opcode, *operands)
        self.label = None

    def branch(
        self, condition: Lane, then: Callable[[], object], otherwise: Callable[[], object] | None
    ) -> None:
        first, merge = self.module.id(), self.module.id()
        second = self.module.id() if otherwise else merge
        self.construct("SelectionMerge", merge)
        self.end("BranchConditional", condition.id, first, second)
        for label, arm in (first, then), (second, otherwise):
            if arm:
                self.begin(label)
                arm()
                self.end("Branch", merge)
        self.begin(merge)

    def only_if(self, condition: Lane | None, write: Callable[[], list[Lane]]) -> list[Lane]:
        """What `write` gives where the condition holds, and zeros elsewhere."""
        if condition is None:
            return write()
        before, arms = self.label, []
        self.branch(condition, lambda: arms.append((write(), self.label)), None)
        lanes, inside = arms[0]
        assert before and inside
        return [self.op("Phi", x.element, x, inside, self.like(x, 0), before) for x in lanes]
