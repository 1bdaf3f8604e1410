"""Containers, and the accesses to them.

Global memory is reached through addresses, so any view of it is free. SPIR-V cannot reinterpret other
memory, so an array is declared as the smallest items that the kernel takes from it, and a larger item is
several of those.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from cubec import types as t
from cubec.codegen.spirv import limits
from cubec.codegen.spirv.builder import Lane, SpirvBuilder, held_as
from cubec.codegen.spirv.module import Id, Word
from cubec.codegen.spirv.spec import (
    Capability,
    Decoration,
    MemoryAccess,
    MemoryScope,
    Semantics,
    StorageClass,
)
from cubec.codegen.structured import Extents
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.arrays import ARRAY_ALIGNMENT, with_its_parts

_WIDEST = 16
_GLOBAL = StorageClass.PhysicalStorageBuffer
_NARROW = {8: Capability.StorageBuffer8BitAccess, 16: Capability.StorageBuffer16BitAccess}
_FLOAT_ADD = {32: Capability.AtomicFloat32AddEXT, 64: Capability.AtomicFloat64AddEXT}
_ATOMICS: dict[type[Op], str] = {
    ops.AtomicSwap: "Exchange",
    ops.AtomicAdd: "IAdd",
    ops.AtomicSub: "ISub",
    ops.AtomicMin: "{}Min",
    ops.AtomicMax: "{}Max",
    ops.AtomicAnd: "And",
    ops.AtomicOr: "Or",
    ops.AtomicXor: "Xor",
}


class MemoryPiece(NamedTuple):
    """What one instruction moves."""

    element: t.Element
    lanes: int = 1

    @staticmethod
    def of(size: int) -> "MemoryPiece":
        return MemoryPiece(t.UNSIGNED[8 * min(size, 4)], max(min(size, _WIDEST) // 4, 1))

    @property
    def size(self) -> int:
        return self.lanes * self.element.bits // 8


class SpirvArray(NamedTuple):
    storage: StorageClass
    start: Lane
    """A global array's address, or any other's variable."""
    extents: Extents[Lane]
    piece: MemoryPiece | None = None
    """What that variable is an array of."""
    is_coherent: bool = False
    """Whether barriers must order its accesses."""
    past: int = 0
    """Bytes that are added to a global address last, so that they can go into the instruction."""


class SpirvMemory:
    def __init__(self, b: SpirvBuilder, kernel: Kernel) -> None:
        self._b, self._index_bits = b, kernel.index_bits
        self._index = t.UNSIGNED[kernel.index_bits]
        kinds = set(map(type, kernel.body.all_ops()))
        self.has_fence = ops.Fence in kinds
        self._syncs = bool(kinds & {ops.SyncCube, ops.SyncPlane, ops.Fence})
        self.arrays: dict[Value, SpirvArray] = {}

    def place_global(self, memory: Value, address: Lane, extents: Extents[Lane]) -> None:
        ty = ops.container_type(memory)
        may_change = ty.mutable or not (isinstance(ty, t.Buffer | t.Tensor) and ty.noalias)
        self.arrays[memory] = SpirvArray(_GLOBAL, address, extents, None, self._syncs and may_change)

    def allocate(self, op: ops.Alloc) -> None:
        b, ty, piece = self._b, op.container, self._piece_of(op)
        assert isinstance(ty, t.Array)
        count = -(-t.size_of(ty, self._index_bits) // piece.size)
        type = b.module.declare("TypeArray", b.module.type(*piece), b.word(count))
        storage = StorageClass.Workgroup if ty.space is t.Space.SHARED else StorageClass.Function
        contents = self._contents(op, piece, count, type) if ty.space is t.Space.CONSTANT else None
        variable = b.variable(storage, type, op.result.name, contents)
        if contents:
            b.module.decorate(variable, Decoration.NonWritable)
        extents = Extents([b.literal(self._index, int(ty.length))])
        is_shared = storage is StorageClass.Workgroup
        self.arrays[op.result] = SpirvArray(storage, Lane(variable, t.U32), extents, piece, is_shared)

    def _piece_of(self, op: ops.Alloc) -> MemoryPiece:
        users = [user for part in with_its_parts(op.result) for user in part.users()]
        accesses = [user for user in users if isinstance(user, ops.Access)]
        if atomic := next((each for each in accesses if each.atomic), None):
            return MemoryPiece(t.UNSIGNED[8 * self._size(atomic.item)])  # The verifier allows only one size.
        whole = t.size_of(op.container, self._index_bits)
        size = min([whole & -whole, ARRAY_ALIGNMENT, *(self._size(each.item) for each in accesses)])
        # One instruction lists a constant's pieces, and 64 KiB of bytes are just too many for it.
        is_too_long = op.container.space is t.Space.CONSTANT and 3 + whole // size > limits.MAX_WORDS
        return MemoryPiece.of(4 if is_too_long else size)

    def _contents(self, op: ops.Alloc, piece: MemoryPiece, count: int, type: Id) -> Id:
        module = self._b.module
        size, width = self._size(t.lane_of(op.container.item)), piece.element.bits // 8
        data = b"".join((lane % (1 << 8 * size)).to_bytes(size, "little") for lane in op.constant_lanes())
        starts = range(0, count * piece.size, width)
        items = [
            module.constant(piece.element, int.from_bytes(data[at : at + width], "little")) for at in starts
        ]
        if piece.lanes > 1:
            groups = zip(*[iter(items)] * piece.lanes, strict=True)
            items = [module.declare("ConstantComposite", *each, type=module.type(*piece)) for each in groups]
        return module.declare("ConstantComposite", *items, type=type)

    def view(self, op: ops.View) -> None:
        whole, b = self.arrays[op.args[0]], self._b
        shifted = partial(b.on, "ShiftRightLogical")
        extents = whole.extents.viewed(op, self._index_bits, b.literal(self._index, 1), shifted)
        self.arrays[op.result] = whole._replace(extents=extents)

    def _size(self, ty: t.Type) -> int:
        return t.size_of(ty, self._index_bits)

    def access(
        self,
        op: ops.Access,
        subscripts: Sequence[Lane],
        values: Sequence[list[Lane]],
        peeled: tuple[Lane, int] | None,
    ) -> list[Lane]:
        """`peeled` is the last subscript as a base and a constant, which then goes into the instruction."""
        b, array, element = self._b, self.arrays[op.memory], held_as(op.item, self._index_bits)
        if (tests := array.extents.tests(op, subscripts)) is None:
            return [b.literal(element, 0)] * t.lanes_of(op.item) * op.reads

        def unchecked() -> list[Lane]:
            if peeled and all(stride.value == 1 for stride in array.extents.strides[-1:]):
                # Without its constant, the position may be a little below zero.
                position = Lane(self.offset(array, [*subscripts[:-1], peeled[0]]).id, t.I32)
                item = b.resize(position, t.U64)
                moved = array._replace(past=peeled[1] * self._size(op.item))
            else:
                item, moved = self.offset(array, subscripts), array
            if op.atomic:
                return self._atomic(op, moved, item, element, [value[0] for value in values])
            if op.reads:
                return self._load(moved, item, self._size(op.item), element)
            return self._store(moved, item, values[0])

        inside = [b.test("ULessThan", *pair) for pair in tests]
        return b.only_if(reduce(partial(b.on, "LogicalAnd"), inside) if inside else None, unchecked)

    def offset(self, array: SpirvArray, subscripts: Sequence[Lane]) -> Lane:
        """In items."""
        b, strides = self._b, array.extents.strides
        terms = [x if n.value == 1 else b.on("IMul", x, n) for x, n in zip(subscripts, strides, strict=False)]
        return reduce(partial(b.on, "IAdd"), terms or subscripts or [b.literal(self._index, 0)])

    def pointers(self, array: SpirvArray, item: Lane, size: int, piece: MemoryPiece) -> Iterator[Id]:
        """To each piece of an item. An item that is smaller than its array's pieces lies within one."""
        b = self._b
        type = b.module.pointer(array.storage, b.module.type(*piece))
        if array.storage is _GLOBAL:
            if piece.element.bits in _NARROW:
                b.module.need(_NARROW[piece.element.bits])
            first = b.on("IAdd", array.start, self.scaled(b.resize(item, t.U64), size, 1))
            for offset in range(array.past, array.past + size, piece.size):
                yield b.make("ConvertUToPtr", type, (b.on("IAdd", first, offset) if offset else first).id)
        else:
            first = self.scaled(b.resize(item, t.U32), size, piece.size)
            for number in range(max(size // piece.size, 1)):
                yield b.make(
                    "AccessChain", type, array.start.id, (b.on("IAdd", first, number) if number else first).id
                )

    def scaled(self, count: Lane, old: int, new: int) -> Lane:
        """A number of items of `old` bytes, as one of items of `new` bytes."""
        if count.value is not None or old == new:
            return count if count.value is None else self._b.like(count, count.value * old // new)
        opcode = "ShiftLeftLogical" if old > new else "ShiftRightLogical"
        return self._b.on(opcode, count, abs(old.bit_length() - new.bit_length()))

    @staticmethod
    def flags(array: SpirvArray, alignment: int) -> list[Word]:
        coherent = MemoryAccess.NonPrivatePointer if array.is_coherent else MemoryAccess(0)
        if array.storage is _GLOBAL:
            return [MemoryAccess.Aligned | coherent, alignment]
        return [coherent] if coherent else []

    @staticmethod
    def _piece_for(array: SpirvArray, size: int, element: t.Element) -> MemoryPiece:
        if array.piece or element.bits < 32:
            return array.piece or MemoryPiece.of(size)
        return MemoryPiece(element, 8 * min(size, _WIDEST) // element.bits)

    def _load(self, array: SpirvArray, item: Lane, size: int, element: t.Element) -> list[Lane]:
        b, piece, words = self._b, self._piece_for(array, size, element), []
        for pointer in self.pointers(array, item, size, piece):
            if size < piece.size:
                if array.storage is StorageClass.Workgroup:
                    scope = b.word(MemoryScope.Workgroup)
                    word = b.op("AtomicLoad", piece.element, pointer, scope, b.word(0))
                else:
                    word = b.op("Load", piece.element, pointer)
                moved = b.on("ShiftRightLogical", word, self._place_in_word(item, size, piece))
                words.append(b.resize(moved, t.UNSIGNED[8 * size]))
            else:
                loaded = b.make("Load", b.module.type(*piece), pointer, *self.flags(array, piece.size))
                words += b.lanes(loaded, *piece)
        lanes = b.regroup(words, t.U8 if element is t.BOOL else element)
        return [b.test("INotEqual", lane, 0) for lane in lanes] if element is t.BOOL else lanes

    def _store(self, array: SpirvArray, item: Lane, lanes: list[Lane]) -> list[Lane]:
        b = self._b
        if lanes[0].element is t.BOOL:
            lanes = [b.select(lane, 1, b.literal(t.U8, 0)) for lane in lanes]
        size = len(lanes) * lanes[0].element.bits // 8
        piece = self._piece_for(array, size, lanes[0].element)
        pointers = self.pointers(array, item, size, piece)
        if size < piece.size:
            # Other units may be storing the rest of the word.
            shift = self._place_in_word(item, size, piece)
            where = next(pointers), b.word(MemoryScope.Workgroup), b.word(0)
            bits = b.resize(b.regroup(lanes, t.UNSIGNED[8 * size])[0], piece.element)
            b.op(
                "AtomicAnd",
                piece.element,
                *where,
                b.on("Not", b.on("ShiftLeftLogical", b.like(bits, 256**size - 1), shift)),
            )
            b.op("AtomicOr", piece.element, *where, b.on("ShiftLeftLogical", bits, shift))
            return []
        words = b.regroup(lanes, piece.element)
        for start, pointer in zip(range(0, len(words), piece.lanes), pointers, strict=True):
            b.do(
                "Store", pointer, b.vector(words[start : start + piece.lanes]), *self.flags(array, piece.size)
            )
        return []

    def _place_in_word(self, item: Lane, size: int, piece: MemoryPiece) -> Lane:
        b = self._b
        return b.on(
            "BitwiseAnd", b.on("IMul", b.resize(item, piece.element), 8 * size), piece.element.bits - 1
        )

    def _atomic(
        self, op: ops.Access, array: SpirvArray, item: Lane, element: t.Element, values: list[Lane]
    ) -> list[Lane]:
        b, adds_floats = self._b, element.is_float and isinstance(op, ops.AtomicAdd)
        stored = element if adds_floats else t.UNSIGNED[element.bits]
        if adds_floats or element.bits == 64:
            b.module.need(_FLOAT_ADD[element.bits] if adds_floats else Capability.Int64Atomics)
        (pointer,) = self.pointers(array, item, element.bits // 8, MemoryPiece(stored))
        scope = b.word(MemoryScope.QueueFamily if array.storage is _GLOBAL else MemoryScope.Workgroup)
        relaxed, operands = b.word(0), b.regroup(values, stored) if values else []
        # A fence only acquires and releases. If the atomics around it are all read-modify-writes, each
        # reads from the one before, so the fences synchronise in one order, as sequential consistency asks.
        if isinstance(op, ops.AtomicStore):
            if self.has_fence:
                b.op("AtomicExchange", stored, pointer, scope, relaxed, *operands)
            else:
                b.do("AtomicStore", pointer, scope, relaxed, operands[0].id)
            return []
        if isinstance(op, ops.AtomicLoad) and self.has_fence:
            old = b.op("AtomicOr", stored, pointer, scope, b.word(Semantics.Volatile), b.literal(stored, 0))
        elif isinstance(op, ops.AtomicLoad):
            old = b.op("AtomicLoad", stored, pointer, scope, b.word(Semantics.Volatile))
        elif isinstance(op, ops.AtomicCas):
            old = b.op("AtomicCompareExchange", stored, pointer, scope, relaxed, relaxed, *operands[::-1])
        else:
            name = "FAddEXT" if adds_floats else _ATOMICS[type(op)].format("S" if element.is_signed else "U")
            old = b.op(f"Atomic{name}", stored, pointer, scope, relaxed, *operands)
        return b.regroup([old], element)

    def store_words(self, address: Lane, words: dict[int, Lane]) -> None:
        """By their places in a global array."""
        array = SpirvArray(_GLOBAL, address, Extents())
        for place, word in words.items():
            self._store(array, self._b.literal(t.U32, place), [word])

    def load_word(self, address: Lane, place: int) -> Lane:
        return self._load(SpirvArray(_GLOBAL, address, Extents()), self._b.literal(t.U32, place), 4, t.U32)[0]
