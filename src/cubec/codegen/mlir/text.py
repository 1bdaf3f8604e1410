"""Writes an MLIR module as MLIR, or translates it to LLVM IR. Both read one table, in `dialects`."""

import re
import struct
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

from cubec.codegen.mlir.dialects import FORMS
from cubec.codegen.mlir.model import F32, I32, Global, Instruction, MlirFunction, MlirModule, Ty, V
from cubec.codegen.places import LineTable, mlir_location
from cubec.diagnostics import Location
from cubec.ir.literals import as_signed
from cubec.support.names import Namer

_LIKELY_WEIGHTS = ([1, 2000], [2000, 1])
"""Of a branch that is unlikely, and of one that is likely."""


class _SsaName(str):
    __slots__ = ("ty", "typed")

    ty: str
    typed: str


class _Syntax(ABC):
    """The walk that both languages share."""

    label_sigil: str

    def __init__(self, line_info: bool) -> None:
        self.line_info = line_info
        self.lines: list[str] = []
        self.type = cache(self._type)

    @abstractmethod
    def _type(self, ty: Ty) -> str: ...

    @abstractmethod
    def _constant(self, value: V) -> str: ...

    def _attribute(self, name: str, value: Any, instruction: Instruction) -> Any:
        if name == "scope":
            return f'syncscope("{value}") ' if value else ""
        return self.type(value) if name == "item" else value

    @abstractmethod
    def _line(self, instruction: Instruction, fields: dict[str, Any], operands: list[_SsaName]) -> str: ...

    @abstractmethod
    def _placed(self, line: str, place: Location) -> str: ...

    def _start(self, function: MlirFunction) -> None:
        self._namer = Namer()
        self._operands: dict[V, _SsaName] = {}
        self._literals: dict[tuple[Ty, object], _SsaName] = {}
        self._labels = {block: self._namer.fresh(block.hint) for block in function.blocks}

    def _operand(self, value: V) -> _SsaName:
        operand = self._operands.get(value)
        if operand is None:
            if value.constant is None:
                # The namer's names start with a letter, so the numbered ones cannot clash with them.
                name = f"%{self._namer.fresh(value.hint)}" if value.hint else f"%_{len(self._operands)}"
                operand = self._named(name, value.ty)
            elif (operand := self._literals.get((value.ty, value.constant))) is None:
                operand = self._named(self._constant(value), value.ty)
                self._literals[value.ty, value.constant] = operand
            self._operands[value] = operand
        return operand

    def _named(self, name: str, ty: Ty) -> _SsaName:
        operand = _SsaName(name)
        operand.ty = self.type(ty)
        operand.typed = f"{operand.ty} {name}"
        return operand

    def _body(self, function: MlirFunction, indent: str) -> list[str]:
        lines = []
        for block in function.blocks:
            if block is not function.blocks[0]:
                lines.append(f"{indent[2:]}{self.label_sigil.strip('%')}{self._labels[block]}:")
            for instruction in block.instructions:
                operands = [self._operand(operand) for operand in instruction.operands]
                fields = {
                    name: self._attribute(name, value, instruction)
                    for name, value in instruction.attributes.items()
                }
                fields["names"] = ", ".join(operands)
                if instruction.successors:
                    fields["to"] = [self.label_sigil + self._labels[to] for to in instruction.successors]
                line = indent + self._line(instruction, fields, operands)
                place = self.line_info and function.place and instruction.place
                lines.append(self._placed(line, place) if place else line)
        return lines


def _integer(bits: int, ty: Ty) -> str:
    return ("false", "true")[bits] if ty.bits == 1 else str(as_signed(bits, ty.bits))


def _escaped(contents: bytes) -> str:
    return "".join([f"\\{byte:02X}" for byte in contents])


class _Mlir(_Syntax):
    label_sigil = "^"

    def write(self, module: MlirModule) -> str:
        self.lines.append(f'module attributes {{llvm.target_triple = "{module.triple}"}} {{')
        self.lines += [f"  {self._global(variable)}" for variable in module.globals]
        for function in module.functions:
            self._function(function)
        return "\n".join([*self.lines, "}", ""])

    def _global(self, variable: Global) -> str:
        linkage = "private constant" if variable.contents else "internal" if variable.size else "external"
        contents = f'"{_escaped(variable.contents)}"' if variable.contents else ""
        attributes = f"{{addr_space = {variable.space} : i32, alignment = {variable.alignment} : i64}}"
        array = f"!llvm.array<{variable.size} x i8>"
        return f"llvm.mlir.global {linkage} @{variable.symbol}({contents}) {attributes} : {array}"

    def _function(self, function: MlirFunction) -> None:
        self._start(function)
        self._constants: dict[str, str] = {}
        params = ", ".join(
            f"{self._operand(param)}: {self.type(param.ty)}{self._promises(param, function)}"
            for param in function.params
        )
        passed = ", ".join(f'["{name}", "{value}"]' for name, value in function.attributes.items())
        passed += "".join(f', "{flag}"' for flag in function.flags)
        dialect, mark = "func", "gpu.kernel, " * function.is_gpu_kernel
        body = self._body(function, "    ")
        if function.by_value:
            # Upstream takes `nvvm.grid_constant` on no other kind of function.
            dialect, mark = "llvm", "nvvm.kernel, "
            body = [re.sub(r"^    func\.return", "    llvm.return", line) for line in body]
        attributes = f"{mark}passthrough = [{passed}]"
        self.lines.append(f"  {dialect}.func @{function.symbol}({params}) attributes {{{attributes}}} {{")
        self.lines += [f"    {name} = arith.constant {text}" for text, name in self._constants.items()]
        end = self._placed("  }", function.place) if self.line_info and function.place else "  }"
        self.lines += [*body, end]

    def _placed(self, line: str, place: Location) -> str:
        return f"{line} {mlir_location(place)}"

    @staticmethod
    def _promises(param: V, function: MlirFunction) -> str:
        if param in function.by_value:
            size, alignment = function.by_value[param]
            return f" {{llvm.byval = !llvm.array<{size} x i8>, llvm.align = {alignment}, nvvm.grid_constant}}"
        promises = ["llvm.noalias"] * (param in function.noalias)
        promises += [f"llvm.align = {function.aligned[param]}"] if param in function.aligned else []
        return f" {{{', '.join(promises)}}}" * bool(promises)

    def _type(self, ty: Ty) -> str:
        if ty.is_struct:
            return f"!llvm.struct<({', '.join([self._type(ty.field)] * ty.lanes)})>"
        if ty.lanes > 1:
            return f"vector<{ty.lanes}x{self._type(ty.scalar)}>"
        if ty.kind == "ptr":
            return f"!llvm.ptr<{ty.bits}>" if ty.bits else "!llvm.ptr"
        return f"!llvm.struct<(i{ty.bits}, i1)>" if ty.kind == "pair" else f"{ty.kind}{ty.bits}"

    def _constant(self, value: V) -> str:
        def lane(bits: int) -> str:
            return _integer(bits, value.ty) if value.ty.kind == "i" else f"0x{bits:0{value.ty.bits // 4}X}"

        bits = value.constant
        assert bits is not None
        text = lane(bits) if isinstance(bits, int) else f"[{', '.join(map(lane, bits))}]"
        if value.ty.lanes > 1:
            text = f"dense<{text}>"
        if text not in ("false", "true"):
            text += f" : {self.type(value.ty)}"
        if text not in self._constants:
            small = value.ty.kind == "i" and value.ty.lanes == 1
            self._constants[text] = "%" + self._namer.fresh(
                f"c{text}".replace(" : ", "_").replace("-", "m") if small else "cst"
            )
        return self._constants[text]

    def _attribute(self, name: str, value: Any, instruction: Instruction) -> Any:
        match name:
            case "lanes":
                return list(value)
            case "update":
                return f"_{value}" if value in ("and", "or", "xor") else value
            case "likely":
                return "" if value is None else f" weights({_LIKELY_WEIGHTS[value]})"
            case "labels":
                ty = instruction.operands[0].ty
                targets = zip(value, instruction.successors[1:], strict=True)
                return "".join(f", {as_signed(label, ty.bits)}: ^{self._labels[to]}" for label, to in targets)
        return super()._attribute(name, value, instruction)

    def _line(self, instruction: Instruction, fields: dict[str, Any], operands: list[_SsaName]) -> str:
        result = instruction.result and self._operand(instruction.result)
        types = ", ".join([operand.ty for operand in operands])
        text = FORMS[instruction.name].mlir.format(
            *operands, types=types, ty=result.ty if result else "()", **fields
        )
        return f"{result} = " * bool(result) + f"{instruction.name.partition(' ')[0]} {text}".rstrip()


class _Llvm(_Syntax):
    label_sigil = "%"

    def write(self, module: MlirModule) -> str:
        self._table = LineTable(first_number=len(_LIKELY_WEIGHTS))
        self.lines.append(f'target triple = "{module.triple}"')
        self.lines += map(self._global, module.globals)
        for function in module.functions:
            self._function(function)
        for number, weights in enumerate(_LIKELY_WEIGHTS):
            self.lines.append(f'!{number} = !{{!"branch_weights", i32 {weights[0]}, i32 {weights[1]}}}')
        return "\n".join([*self.lines, *self._table.lines(), ""])

    def _global(self, variable: Global) -> str:
        place, array = f"addrspace({variable.space})", f"[{variable.size} x i8]"
        if variable.contents:
            definition = f'private {place} constant {array} c"{_escaped(variable.contents)}"'
        elif variable.size:
            definition = f"internal {place} global {array} undef"
        else:
            definition = f"external {place} global {array}"
        return f"@{variable.symbol} = {definition}, align {variable.alignment}"

    def _function(self, function: MlirFunction) -> None:
        self._start(function)
        params = ", ".join(
            f"{self.type(param.ty)} {self._promises(param, function)}{self._operand(param)}"
            for param in function.params
        )
        attributes = "".join(f' "{name}"="{value}"' for name, value in function.attributes.items())
        attributes += "".join(f" {flag}" for flag in function.flags)
        if self.line_info and function.place:
            attributes += f" !dbg {self._table.function(function.symbol, function.place)}"
        convention, convergent = ("ptx_kernel ", " convergent") if function.is_gpu_kernel else ("", "")
        convention += "internal " * function.is_internal
        self.lines.append(
            f"define {convention}void @{function.symbol}({params}) nounwind{convergent}{attributes} {{"
        )
        self.lines += [*self._body(function, "  "), "}"]

    def _placed(self, line: str, place: Location) -> str:
        return "\n".join(f"{each}, !dbg {self._table.location(place)}" for each in line.split("\n"))

    @staticmethod
    def _promises(param: V, function: MlirFunction) -> str:
        if param in function.by_value:
            return 'byval([{} x i8]) align {} "nvvm.grid_constant" '.format(*function.by_value[param])
        aligned = f"align {function.aligned[param]} " if param in function.aligned else ""
        return "noalias " * (param in function.noalias) + aligned

    def _type(self, ty: Ty) -> str:
        if ty.is_struct:
            return f"{{{', '.join([self._type(ty.field)] * ty.lanes)}}}"
        if ty.lanes > 1:
            return f"<{ty.lanes} x {self._type(ty.scalar)}>"
        if ty.kind == "ptr":
            return f"ptr addrspace({ty.bits})" if ty.bits else "ptr"
        if ty.kind == "f":
            return {16: "half", 32: "float", 64: "double"}[ty.bits]
        return {"i": f"i{ty.bits}", "bf": "bfloat", "pair": f"{{i{ty.bits}, i1}}"}[ty.kind]

    def _constant(self, value: V) -> str:
        scalar = value.ty.scalar

        def lane(bits: int) -> str:
            if scalar.kind == "i":
                return _integer(bits, scalar)
            return f"0x{_as_double(bits) if scalar == F32 else bits:016X}"

        bits, name = value.constant, self.type(scalar)
        assert bits is not None
        if isinstance(bits, tuple):
            return f"<{', '.join([f'{name} {lane(each)}' for each in bits])}>"
        return f"splat ({name} {lane(bits)})" if value.ty.lanes > 1 else lane(bits)

    def _attribute(self, name: str, value: Any, instruction: Instruction) -> Any:
        match name:
            case "lanes":
                return f"<{', '.join([f'i32 {lane}' for lane in value])}>"
            case "likely":
                return "" if value is None else f", !prof !{int(value)}"
            case "whole":
                return ", !unpredictable !{}" * value
            case "labels":
                ty = self.type(instruction.operands[0].ty)
                targets = zip(value, instruction.successors[1:], strict=True)
                return " ".join(f"{ty} {label}, label %{self._labels[to]}" for label, to in targets)
        return super()._attribute(name, value, instruction)

    def _line(self, instruction: Instruction, fields: dict[str, Any], operands: list[_SsaName]) -> str:
        fields["typed"] = ", ".join([operand.typed for operand in operands])
        if instruction.result is None:
            return FORMS[instruction.name].llvm.format(*operands, ty="void", **fields)
        result, prelude = self._operand(instruction.result), ""
        if instruction.name.startswith("vector."):
            fields["lane_numbers"] = self.type(instruction.result.ty.of(I32))
            if instruction.name == "vector.broadcast":
                fields["first_lane"] = f"{result}.first"
                prelude = f"{result}.first = insertelement {result.ty} poison, {operands[0].typed}, i32 0\n  "
        return f"{prelude}{result} = " + FORMS[instruction.name].llvm.format(
            *operands, ty=result.ty, **fields
        )


def _as_double(bits: int) -> int:
    """LLVM writes a float as the double of the same value, and a NaN with the same payload."""
    if bits & 0x7F800000 == 0x7F800000:
        return bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
    double: int = struct.unpack("<Q", struct.pack("<d", *struct.unpack("<f", struct.pack("<I", bits))))[0]
    return double


def to_mlir(module: MlirModule) -> str:
    return _Mlir(module.line_info).write(module)


def to_llvm(module: MlirModule) -> str:
    return _Llvm(module.line_info).write(module)
