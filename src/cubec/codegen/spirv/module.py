"""A SPIR-V module: its sections, types and constants, and its two forms."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from cubec import types as t
from cubec.codegen.places import mlir_location
from cubec.codegen.spirv import limits
from cubec.codegen.spirv.spec import MAGIC, OPCODES, VERSION, Capability, Model, StorageClass
from cubec.diagnostics import Location
from cubec.ir.core import Literal
from cubec.ir.literals import literal_text, wrap
from cubec.support.names import Namer
from cubec.types.floats import FORMATS

_NEEDED_BY = {
    t.U8: Capability.Int8,
    t.U16: Capability.Int16,
    t.U64: Capability.Int64,
    t.F16: Capability.Float16,
    t.F64: Capability.Float64,
}
_EXTENSIONS = {
    Capability.CooperativeMatrixKHR: "SPV_KHR_cooperative_matrix",
    Capability.FloatControls2: "SPV_KHR_float_controls2",
    Capability.AtomicFloat32AddEXT: "SPV_EXT_shader_atomic_float_add",
    Capability.AtomicFloat64AddEXT: "SPV_EXT_shader_atomic_float_add",
}
_FEATURES = {
    Capability.Float16: "float16",
    Capability.Float64: "float64",
    Capability.Int64Atomics: "int64_atomics",
    Capability.GroupNonUniformBallot: "subgroups",
    Capability.GroupNonUniformShuffle: "subgroups",
    Capability.CooperativeMatrixKHR: "cooperative_matrix",
    Capability.FloatControls2: "float_controls2",
    Capability.AtomicFloat32AddEXT: "atomic_add_f32",
    Capability.AtomicFloat64AddEXT: "atomic_add_f64",
}
_SMALLER = "use loops that are not unrolled, or compile one kernel at a time, with --kernel"


class Id:
    __slots__ = ("name", "number")

    def __init__(self, number: int, name: str | None = None) -> None:
        self.number = number
        self.name = name


class Bits(NamedTuple):
    """A literal of a type."""

    element: t.Element
    value: int


Word = Id | int | str | Bits
"""An operand. An enumerant is an int with a name."""


class SpirvOp(NamedTuple):
    opcode: str
    result: Id | None
    type: Id | None
    operands: Sequence[Word]
    place: Location | None = None


class SpirvModule:
    def __init__(self) -> None:
        self._bound = 1
        self._variables = {True: 0, False: 0}
        self._declared: dict[Hashable, Id] = {}
        self._capabilities = dict.fromkeys(
            [Capability.Shader, Capability.VulkanMemoryModel, Capability.PhysicalStorageBufferAddresses]
        )
        self.extensions: dict[str, None] = {}
        self.requires: set[str] = set()
        """The members of `features.vulkan` that it relies on."""
        self.matrix_products: set[str] = set()
        """Likewise, of `features.cooperative_matrices`."""
        self.glsl = self.id("glsl")
        self.entry_points: list[SpirvOp] = []
        self.modes: list[SpirvOp] = []
        self.strings: list[SpirvOp] = []
        self.decorations: list[SpirvOp] = []
        self.globals: list[SpirvOp] = []
        self.functions: list[SpirvOp] = []

    def id(self, name: str | None = None) -> Id:
        self.expect_ids(1)
        self._bound += 1
        return Id(self._bound - 1, name)

    def expect_ids(self, count: int) -> None:
        if self._bound - 1 + count > limits.MAX_ID:
            raise limits.PastSpirvLimit(limits.MAX_ID, "ids in a module", _SMALLER)

    def count_variable(self, is_local: bool) -> None:
        self._variables[is_local] += 1
        most = limits.MAX_LOCAL_VARIABLES if is_local else limits.MAX_GLOBAL_VARIABLES
        if self._variables[is_local] > most:
            raise limits.PastSpirvLimit(
                most, f"{'local' if is_local else 'global'} variables in a module", _SMALLER
            )

    def need(self, capability: Capability) -> None:
        self._capabilities[capability] = None
        if capability in _EXTENSIONS:
            self.extensions[_EXTENSIONS[capability]] = None
        if capability in _FEATURES:
            self.requires.add(_FEATURES[capability])

    def declare(self, opcode: str, *operands: Word, type: Id | None = None, name: str | None = None) -> Id:
        """A type, a constant or a string. Equal ones share an id."""
        key = opcode, type, *operands
        if (result := self._declared.get(key)) is None:
            result = self._declared[key] = self.id(name)
            section = self.strings if opcode == "String" else self.globals
            section.append(SpirvOp(opcode, result, type, operands))
        return result

    def new_struct(self, members: Sequence[Id], name: str) -> Id:
        result = self.id(name)
        self.globals.append(SpirvOp("TypeStruct", result, None, members))
        return result

    def decorate(self, target: Id, *operands: Word, opcode: str = "Decorate") -> None:
        self.decorations.append(SpirvOp(opcode, None, None, (target, *operands)))

    def type(self, element: t.Element, lanes: int = 1) -> Id:
        """Every integer type is unsigned: the instructions say how to read it."""
        if (known := self._declared.get((element, lanes))) is not None:
            return known
        if element.is_signed and element.is_integer:
            result = self.type(t.UNSIGNED[element.bits], lanes)
        elif lanes > 1:
            result = self.declare("TypeVector", self.type(element), lanes, name=f"{element}x{lanes}")
        elif element is t.BOOL:
            result = self.declare("TypeBool", name="bool")
        elif element.is_float:
            result = self.declare("TypeFloat", element.bits, name=str(element))
        else:
            result = self.declare("TypeInt", element.bits, 0, name=str(element))
        if element in _NEEDED_BY:
            self.need(_NEEDED_BY[element])
        self._declared[element, lanes] = result
        return result

    def pointer(self, storage: StorageClass, pointee: Id) -> Id:
        return self.declare("TypePointer", storage, pointee, name=f"ptr_{pointee.name or 'array'}")

    def constant(self, element: t.Element, value: int) -> Id:
        """`value` is as in `Literal`."""
        if element is t.BOOL:
            opcode, name = ("ConstantTrue", "true") if value else ("ConstantFalse", "false")
            return self.declare(opcode, type=self.type(element), name=name)
        if not element.is_float:
            element = t.UNSIGNED[element.bits]
            value = wrap(value, element, 0)
        name = f"{element}_{value:#x}" if element.is_float or value > 1 << 20 else f"{element}_{value}"
        return self.declare("Constant", Bits(element, value), type=self.type(element), name=name)

    def _sections(self) -> Iterator[list[SpirvOp]]:
        yield [
            *(SpirvOp("Capability", None, None, [each]) for each in self._capabilities),
            *(SpirvOp("Extension", None, None, [each]) for each in self.extensions),
            SpirvOp("ExtInstImport", self.glsl, None, ["GLSL.std.450"]),
            SpirvOp("MemoryModel", None, None, [Model.PhysicalStorageBuffer64, Model.Vulkan]),
        ]
        yield from (self.entry_points + self.modes, self.strings, self.decorations, self.globals)
        yield self.functions

    def binary(self) -> bytes:
        words = [MAGIC, VERSION, 0, self._bound, 0]
        for section in self._sections():
            for opcode, result, type, operands, _ in section:
                start = len(words)
                words += [0, *(each.number for each in (type, result) if each)]
                for operand in operands:
                    words += [operand.number] if isinstance(operand, Id) else _encoded(operand)
                words[start] = len(words) - start << 16 | OPCODES[opcode]
        return struct.pack(f"<{len(words)}I", *words)

    def text(self) -> str:
        """In the syntax of spirv-as. Only the statements of functions are indented."""
        namer, names = Namer(), dict[Id, str]()

        def spelled(operand: Word) -> str:
            if not isinstance(operand, Id):
                return _literal_text(operand)
            if operand not in names:
                names[operand] = f"%{namer.fresh(operand.name) if operand.name else operand.number}"
            return names[operand]

        lines = ["; Generated by cubec. Assemble it with spirv-as --target-env vulkan1.3."]
        for section in filter(None, self._sections()):
            lines.append("")
            for opcode, result, type, operands, place in section:
                line = " ".join([f"Op{opcode}", *map(spelled, [type, *operands] if type else operands)])
                line = f"{spelled(result)} = {line}" if result else line
                if section is self.functions and opcode not in ("Function", "FunctionEnd", "Label"):
                    line = f"  {line}  ; {mlir_location(place)}" if place else f"  {line}"
                lines.append(line)
        return "\n".join(lines) + "\n"


def _encoded(operand: int | str | Bits) -> Sequence[int]:
    if isinstance(operand, Bits):
        return [operand.value & 0xFFFFFFFF, operand.value >> 32][: 1 + (operand.element.bits > 32)]
    if isinstance(operand, str):
        data = operand.encode()
        return struct.unpack(f"<{len(data) // 4 + 1}I", data + bytes(4 - len(data) % 4))
    return [operand]


def _literal_text(operand: int | str | Bits) -> str:
    if isinstance(operand, Enum):
        return operand.name or "None"
    if isinstance(operand, str):
        return f'"{operand}"'
    if not isinstance(operand, Bits):
        return str(operand)
    if not operand.element.is_float:
        return str(operand.value)
    layout = FORMATS[operand.element]
    number = layout.decode(operand.value)
    if math.isfinite(number):
        is_subnormal = number != 0 and operand.value & layout.infinity == 0
        return number.hex() if is_subnormal else literal_text(Literal(*operand))
    # The assembler reads an infinity or a NaN as a number with the highest exponent.
    digits = -(-layout.fraction_bits // 4)
    fraction = operand.value % (1 << layout.fraction_bits) << 4 * digits - layout.fraction_bits
    return f"{'-' * bool(operand.value & layout.sign)}0x1.{fraction:0{digits}x}p+{layout.bias + 1}"
