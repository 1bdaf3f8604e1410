"""xDSL's parser, made to remember where each op is and to take what `mlir-opt` prints."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import (
    AnyFloat,
    FileLineColLoc,
    LocationAttr,
    ModuleOp,
    OpaqueAttr,
    UnknownLoc,
    UnregisteredOp,
)
from xdsl.ir import AttributeInvT, Operation, SSAValue
from xdsl.parser import AttrParser, UnresolvedOperand
from xdsl.utils.exceptions import ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind

from cubec.diagnostics import CompileError, Location
from cubec.ir import limits
from cubec.ir.functions import Source
from cubec.ir.mlir.bounded import BoundedParser, PastLimit, check_length, too_many_ops
from cubec.ir.mlir_opt import mlir_opt
from cubec.ir.parsing.size_check import check_bytes, too_deep

_HEADING = re.compile(r'(?:%[^=\n]*+=\s*)?(?:(?P<bare>[A-Za-z_][\w$.]*)|"[^"\n]*"(?:\([^()\n]*\))?)')
"""An op's results, name and operands. A name without quotes begins the custom form."""
_LONGEST_MAP = 1024
_OUTER_OPS = 4
"""The modules and the function around a kernel's blocks."""


class ParsedText(NamedTuple):
    module: ModuleOp
    places: Mapping[Operation, Location]
    """Where each op is in the text. The `loc` that an op carries is its `location`."""
    file: str


def parse_text(source: Source, context: Context) -> ParsedText:
    """Raises CompileError."""
    check_bytes(len(source.text), source.file)
    text = _Lines(source)
    remedy = f"`{mlir_opt(source.file)}` checks and prints it"
    try:
        check_length(text.text)
        parser = _PlacingParser(context, text)
        try:
            module = parser.parse_module()
        except (CompileError, ParseError, PastLimit):
            raise
        except (RecursionError, MemoryError):
            message = "an attribute or a type here is too large, or nested too deep"
            raise CompileError.at(parser.current_op(), message, "pass data in a memref") from None
        except Exception as error:
            # xDSL makes an attribute before it checks it. Its constructors raise anything, and know no place.
            message = f"this is not valid MLIR: {error}".removesuffix(": ")
            raise CompileError.at(parser.current_op(), message, remedy) from None
    except PastLimit as error:
        raise CompileError.at(text.place(error.position, 0), error.message, error.remedy) from None
    except ParseError as error:
        raise CompileError.at(text.place(error.span.start, error.span.end), error.msg, remedy) from None
    if [len(region.blocks) for region in module.regions] != [1]:
        message = "a builtin.module has one region, of one block"
        raise CompileError.at(parser.places[module], message, "put the kernels in it")
    return ParsedText(module, parser.places, source.file)


class _Lines:
    def __init__(self, source: Source) -> None:
        self.file = source.file
        self.text = source.text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._lines = self.text.split("\n")
        self._starts = [0, *(found.end() for found in re.finditer("\n", self.text))]

    def place(self, start: int, end: int) -> Location:
        row = bisect_right(self._starts, start) - 1
        line, column = self._lines[row], start - self._starts[row]
        return Location(self.file, row + 1, column + 1, max(min(end - start, len(line) - column), 1), line)


class _PlacingParser(BoundedParser):
    class _TensorLiteralElement(AttrParser._TensorLiteralElement):
        def to_type(self, parser: AttrParser, type: Any) -> Any:
            """In `dense<0xFF800000>` of floats the number is the bits, but xDSL takes it as the value."""
            if isinstance(type, AnyFloat) and isinstance(self.value, int) and self.span.text[:2] == "0x":
                return next(type.iter_unpack(self.value.to_bytes(type.compile_time_size, "little")))
            return super().to_type(parser, type)

    def __init__(self, context: Context, lines: _Lines) -> None:
        super().__init__(context, lines.text, lines.file)
        self.places: dict[Operation, Location] = {}
        self._lines = lines
        self._open: list[Location] = []
        self._early_uses: dict[str, UnresolvedOperand] = {}

    def current_op(self) -> Location:
        return self._open[-1] if self._open else self._lines.place(self.pos, self.pos)

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        """xDSL reports a name that is never defined at the end of the text, and not at its use."""
        try:
            return super().parse_module(allow_implicit_module)
        except ParseError as error:
            if not error.msg.startswith("values used but not defined"):
                raise
        use = self._early_uses[next(iter(self.forward_ssa_references))]
        raise ParseError(use.span, f"{use.span.text} is not defined")

    def resolve_operand(self, operand: UnresolvedOperand, type: AttributeInvT) -> SSAValue[AttributeInvT]:
        if operand.operand_name not in self.ssa_values:
            self._early_uses.setdefault(operand.operand_name, operand)
        return super().resolve_operand(operand, type)

    def parse_operation(self) -> Operation:
        heading = _HEADING.match(self._lines.text, self.pos)
        place = self._lines.place(self.pos, heading.end() if heading else self.pos)
        if heading and heading["bare"]:
            self._expect_custom_form(heading["bare"], self._lines.place(*heading.span("bare")))
        if len(self._open) > limits.MAX_NESTING + _OUTER_OPS:
            raise too_deep(place)
        if len(self.places) > limits.MAX_MODULE_OPS:
            raise too_many_ops(self.pos)
        self._open.append(place)
        op = super().parse_operation()
        if type(op) is UnregisteredOp:  # Each name gets a subclass, unless it is that of the class itself.
            raise CompileError.at(place, f"MLIR has no op {op.name}", "remove it")
        self.places[op] = self._open.pop()
        return op

    def _expect_custom_form(self, name: str, place: Location) -> None:
        if issubclass(self._get_op_by_name(name), UnregisteredOp):
            raise CompileError.at(
                place,
                f"{name} is in MLIR's custom form, and cubec reads the generic form",
                f"convert the file with `{mlir_opt(self._lines.file)}`",
            )

    def _parse_builtin_affine_map(self) -> Any:
        """xDSL has no maps that multiply by a symbol. The host's code has them, and is not translated.

        Nor is a long map, whose terms xDSL would nest too deep to compare or print.
        """
        start = self.pos
        if self._current_token.kind is not MLIRTokenKind.LESS:
            self.raise_error("expected '<'")
        if len(body := self._parse_dialect_symbol_body()) <= _LONGEST_MAP:
            end = self.pos
            self._resume_from(start)
            with suppress(NotImplementedError):
                return super()._parse_builtin_affine_map()
            self._resume_from(end)
        return OpaqueAttr.from_strings("affine", body)

    def _parse_builtin_affine_set(self) -> Any:
        """Only the host's code has them."""
        start = self.pos
        self.parse_punctuation("<")
        while (kind := self._consume_token().kind) is not MLIRTokenKind.EOF:
            if kind is MLIRTokenKind.GREATER and self._current_token.kind is not MLIRTokenKind.EQUAL:
                break
        return OpaqueAttr.from_strings("affine", self._lines.text[start : self.pos])

    def parse_optional_location(self) -> LocationAttr | None:
        """Skips one that xDSL cannot read: `mlir-opt` prints ranges, and aliases that it defines later."""
        start = self.pos
        try:
            found = super().parse_optional_location()
            # The other kinds are not used, and may nest without end.
            return found if found is None or isinstance(found, FileLineColLoc) else UnknownLoc()
        except ParseError:
            self._resume_from(start)
        self.parse_keyword("loc")
        self.parse_punctuation("(")
        depth = 1
        while depth:
            if self._current_token.kind is MLIRTokenKind.EOF:
                self.raise_error("this loc is never closed", start)
            kind = self._consume_token().kind
            depth += (kind is MLIRTokenKind.L_PAREN) - (kind is MLIRTokenKind.R_PAREN)
        return UnknownLoc()
