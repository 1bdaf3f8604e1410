"""From the IR to the dialect."""

import io

from xdsl import ir as xdsl
from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc, IntAttr, ModuleOp, StringAttr
from xdsl.printer import Printer

from cubec.diagnostics import CompileError
from cubec.ir.core import Block, Literal, Op, Value
from cubec.ir.dialect.definitions import OPS
from cubec.ir.dialect.properties import properties_of
from cubec.ir.dialect.types import type_attribute, value_attribute
from cubec.ir.functions import Definitions, Function
from cubec.ir.recursion import deep_recursion


@deep_recursion()
def to_xdsl(module: Definitions) -> ModuleOp:
    """A copy of the module in the `cube` dialect. Its `comptime` constants become their values."""
    if not isinstance(module, Definitions):
        message = f"to_xdsl takes a Module, not {type(module).__name__}"
        raise CompileError.at(None, message, "get one from cubec.load, cubec.parse or a kernel's module()")
    return ModuleOp([_Exporter().op(function, []) for function in module.functions.values()])


@deep_recursion()
def print_mlir(module: Definitions, locations: bool) -> str:
    text = io.StringIO()
    Printer(text, print_generic_format=True, print_debuginfo=locations).print_op(to_xdsl(module))
    return text.getvalue() + "\n"


class _Exporter:
    def __init__(self) -> None:
        self._values: dict[Value | tuple[xdsl.Attribute, int], xdsl.SSAValue] = {}
        """Those in scope. A literal goes by its type and bits."""

    def op(self, op: Op, operands: list[xdsl.SSAValue]) -> xdsl.Operation:
        properties, name = properties_of(op), op.opcode
        if isinstance(op, Function) and not op.is_kernel:
            properties["results"], name = ArrayAttr(map(type_attribute, op.gives)), "func"
        made = OPS[name].create(
            operands=operands,
            result_types=[type_attribute(output.ty) for output in op.outputs],
            properties=properties,
            regions=[xdsl.Region(self._block(block)) for block in op.blocks],
        )
        if op.loc:
            file = op.loc.file.encode(errors="replace").decode()
            made.location = FileLineColLoc(StringAttr(file), IntAttr(op.loc.line), IntAttr(op.loc.column))
        for output, result in zip(op.outputs, made.results, strict=True):
            self._define(output, result)
        return made

    def _block(self, source: Block) -> xdsl.Block:
        outer, block = len(self._values), xdsl.Block(arg_types=[type_attribute(p.ty) for p in source.params])
        for param, arg in zip(source.params, block.args, strict=True):
            self._define(param, arg)
        for op in source.statements():
            block.add_op(self.op(op, [self._operand(arg, block) for arg in op.args]))
        while len(self._values) > outer:
            self._values.popitem()
        return block

    def _operand(self, value: Value, block: xdsl.Block) -> xdsl.SSAValue:
        if not isinstance(value, Literal):
            return self._values[value]
        key = type_attribute(value.ty), value.value
        if key not in self._values:
            literal = OPS["literal"].create(
                result_types=key[:1], properties={"value": value_attribute(value)}
            )
            block.add_op(literal)
            self._values[key] = literal.results[0]
        return self._values[key]

    def _define(self, value: Value, made: xdsl.SSAValue) -> None:
        if value.name and value.name.isascii() and made.is_valid_name(value.name):
            made.name_hint = value.name
        self._values[value] = made
