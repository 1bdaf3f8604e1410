"""A unit keeps its first fault in variables, and writes it to the fault buffer when it ends."""

from cubec import types as t
from cubec.artifact import FaultWord
from cubec.codegen.spirv.builder import Lane, SpirvBuilder
from cubec.codegen.spirv.memory import SpirvMemory
from cubec.codegen.spirv.module import Id
from cubec.codegen.spirv.spec import MemoryScope, StorageClass

_NO_SITE = 0xFFFFFFFF


class KeptFault:
    def __init__(self, b: SpirvBuilder, memory: SpirvMemory, words: int) -> None:
        """`words` is the most that the values of a site take."""
        self._b, self._memory = b, memory
        self._site = self._variable("fault_site", _NO_SITE)
        self._values = [self._variable("fault_value", 0) for _ in range(words)]

    def _variable(self, name: str, initial: int) -> Id:
        return self._b.variable(
            StorageClass.Function, self._b.module.type(t.U32), name, self._b.word(initial)
        )

    def unless(self, holds: Lane, site: int, values: list[Lane]) -> None:
        """Keeps the site and its values if the check fails, and no earlier one has."""
        b = self._b

        def keep() -> None:
            b.do("Store", self._site, b.word(site))
            words = [b.regroup([x], t.U32) if x.element.bits > 32 else [b.resize(x, t.U32)] for x in values]
            for variable, word in zip(self._values, (word for each in words for word in each), strict=False):
                b.do("Store", variable, word.id)

        is_first = b.test("IEqual", b.op("Load", t.U32, self._site), _NO_SITE)
        b.branch(b.on("LogicalAnd", b.on("LogicalNot", holds), is_first), keep, None)

    def report(self, buffer: Lane, tag: int, positions: list[Lane]) -> None:
        """`positions` are the cube's three and the unit's."""
        b = self._b
        site = b.op("Load", t.U32, self._site)

        def fill_in() -> None:
            words = [site, *positions, *(b.op("Load", t.U32, each) for each in self._values)]
            places = {**dict(enumerate(words, FaultWord.SITE)), int(FaultWord.TAG): b.literal(t.U32, tag)}
            self._memory.store_words(buffer, places)

        def claim() -> None:
            type = b.module.pointer(StorageClass.PhysicalStorageBuffer, b.module.type(t.U32))
            where = b.make("ConvertUToPtr", type, buffer.id), b.word(MemoryScope.QueueFamily), b.word(0)
            b.branch(b.test("IEqual", b.op("AtomicExchange", t.U32, *where, b.word(1)), 0), fill_in, None)

        b.branch(b.test("INotEqual", site, _NO_SITE), claim, None)
