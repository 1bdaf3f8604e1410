"""The push constants: the launch's place along x, and then the block of params or its address."""

from collections.abc import Sequence

from cubec import types as t
from cubec.codegen.spirv.builder import Lane, SpirvBuilder, held_as
from cubec.codegen.spirv.memory import SpirvMemory
from cubec.codegen.spirv.spec import Decoration, StorageClass
from cubec.passes.analysis.parameters import ParameterSlot

_FIRST_X, _COUNT_X, _BLOCK = 0, 1, 2
"""Places in words."""
LEAST_PUSH_BYTES, MOST_PUSH_BYTES = 128, 256


class PushConstants:
    def __init__(self, b: SpirvBuilder, memory: SpirvMemory, params_bytes: int, room: int) -> None:
        self._b, self._memory, module = b, memory, b.module
        words = -(-params_bytes // 4)
        self.in_memory = 4 * (_BLOCK + words) > room
        count = _BLOCK + (2 if self.in_memory else words)
        self.size = 4 * count
        # A decoration belongs to the type, so each kernel has its own.
        block = module.new_struct([module.type(t.U32)] * count, "PushConstants")
        module.decorate(block, Decoration.Block)
        for member in range(count):
            module.decorate(block, member, Decoration.Offset, 4 * member, opcode="MemberDecorate")
        self._variable = b.variable(StorageClass.PushConstant, block, "pushed")
        self.first_x, self.count_x = self._pushed(_FIRST_X), self._pushed(_COUNT_X)
        self.never = b.test("IEqual", self.count_x, 0)
        """False, though the driver's compiler cannot know it."""
        b.unknown_zero = b.on("ShiftRightLogical", self.first_x, 31)

    def _pushed(self, place: int) -> Lane:
        b = self._b
        type = b.module.pointer(StorageClass.PushConstant, b.module.type(t.U32))
        return b.op("Load", t.U32, b.make("AccessChain", type, self._variable, b.word(place)))

    def read(self, slots: Sequence[ParameterSlot], index_bits: int) -> list[Lane]:
        """An address is a u64."""
        b, values = self._b, []
        if self.in_memory:
            (address,) = b.regroup([self._pushed(_BLOCK), self._pushed(_BLOCK + 1)], t.U64)
        for slot in slots:
            assert slot.offset is not None
            element = held_as(slot.element or t.U64, index_bits)
            places = range(slot.offset // 4, slot.offset // 4 + -(-element.bits // 32))
            words = [
                self._memory.load_word(address, x) if self.in_memory else self._pushed(_BLOCK + x)
                for x in places
            ]
            lanes = b.regroup(words, t.U8 if element is t.BOOL else element)
            value = lanes[slot.offset % 4 * len(lanes) // 4]
            values.append(b.test("INotEqual", value, 0) if element is t.BOOL else value)
            values[-1].id.name = slot.name + slot.suffix
        return values
