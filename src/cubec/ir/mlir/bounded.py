"""xDSL's parser, with bounds on all that would let a short text take minutes or gigabytes."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Self, TypeVar

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Attribute, BlockArgument, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import Parser, ParserState
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from cubec.ir import limits

_Parsed = TypeVar("_Parsed")

MOST_DEPTH = 64
"""Of attributes and types inside each other. Python compares and prints them on the C stack."""
MOST_ALIAS_BYTES = 64 << 20
MOST_BLOCK_ARGUMENTS = 16_384
MOST_INTEGER_BITS = 1024
_MOST_DIGITS = 1024
_COMMENT_OR_STRING = re.compile(r'//[^\n]*+|"(?:[^"\\\n]++|\\.)*+"?')
_WORD = re.compile(r'[\w.$]++|[-"(<[{?]')
_OP_NAME = re.compile(r'"\s*+\(')


class PastLimit(Exception):
    def __init__(self, position: int, message: str, remedy: str) -> None:
        self.position, self.message, self.remedy = position, message, remedy


def too_many_ops(position: int) -> PastLimit:
    return PastLimit(position, f"the module has more than {limits.MAX_MODULE_OPS:,} ops", "split the module")


def check_length(text: str) -> None:
    """The parser would take a minute to get as far as these limits. Raises PastLimit."""
    code = _COMMENT_OR_STRING.sub(lambda found: ('"' * (found[0][0] == '"')).ljust(len(found[0])), text)
    if found := next(islice(_OP_NAME.finditer(code), limits.MAX_MODULE_OPS, None), None):
        raise too_many_ops(found.start())
    if found := next(islice(_WORD.finditer(code), limits.MAX_WORDS, None), None):
        message = f"the module has more than {limits.MAX_WORDS:,} words and brackets"
        raise PastLimit(found.start(), message, "split the module, and pass data in memrefs")


@irdl_attr_definition
class Splat(ParametrizedAttribute):
    """A `dense` of one repeated element, which xDSL would write out."""

    name = "builtin.splat"

    type: Attribute
    element: Attribute


class _Lexer(MLIRLexer):
    # Possessive, since xDSL's own pattern takes exponential time on a string that is not closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')
    _whitespace_regex = re.compile(r"(?://[^\n]*+|\s++)*+", re.ASCII)

    def _lex_number(self, start_pos: int) -> MLIRToken:
        token = super()._lex_number(start_pos)
        if self.pos - start_pos > _MOST_DIGITS:
            raise PastLimit(start_pos, f"this number has more than {_MOST_DIGITS:,} digits", "shorten it")
        return token


class _Scopes(dict[str, tuple[SSAValue, ...]]):
    """xDSL copies the visible names for each region, which is quadratic. A region drops its own instead."""

    def copy(self) -> Self:
        return self


class BoundedParser(Parser):
    """Raises PastLimit, besides xDSL's own errors."""

    def __init__(self, context: Context, text: str, file: str) -> None:
        super().__init__(context, "", file)
        self._parser_state = ParserState(_Lexer(Input(text, file)))
        self.ssa_values = _Scopes()
        self._depth = self._deepest = self._rank = self._alias_bytes = 0
        self._aliases: dict[str, tuple[int, int]] = {}
        """The length and the depth of each, with the aliases in it written out."""

    def parse_optional_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region | None:
        outer = len(self.ssa_values)
        region = super().parse_optional_region(arguments)
        while len(self.ssa_values) > outer:
            self.ssa_values.popitem()
        return region

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        if values and isinstance(values[0], BlockArgument) and values[0].index >= MOST_BLOCK_ARGUMENTS:
            message = f"a block has more than {MOST_BLOCK_ARGUMENTS:,} arguments"
            raise PastLimit(span.start, message, "pass data in memrefs")
        super()._register_ssa_definition(name, values, span)

    def parse_optional_attribute(self) -> Attribute | None:
        return self._nested(super().parse_optional_attribute)

    def _parse_optional_builtin_parametrized_type(self) -> TypeAttribute | None:
        self._rank = 0
        return self._nested(super()._parse_optional_builtin_parametrized_type)

    def parse_optional_function_type(self) -> builtin.FunctionType | None:
        return self._nested(super().parse_optional_function_type)

    def _nested(self, parse: Callable[[], _Parsed]) -> _Parsed:
        self._reach(self._depth)
        self._depth += 1
        try:
            return parse()
        finally:
            self._depth -= 1

    def _reach(self, depth: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > MOST_DEPTH:
            message = f"attributes and types are nested more than {MOST_DEPTH} deep"
            raise PastLimit(self.pos, message, "pass data in a memref")

    def _parse_alias_def(self) -> None:
        name, start, earlier, self._deepest = self._current_token.text, self.pos, self._alias_bytes, 0
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        if isinstance(self.attribute_aliases[name], builtin.UnknownLoc):
            self._aliases[name] = 0, 0
        else:
            self._aliases[name] = self.pos - start + self._alias_bytes - earlier, self._deepest

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: Any) -> Any:
        length, depth = self._aliases.get("#!"[is_type] + attr_or_dialect_name, (0, 0))
        self._reach(self._depth + depth)
        self._alias_bytes += length
        if self._alias_bytes > MOST_ALIAS_BYTES:
            message = f"the uses of aliases stand for more than {MOST_ALIAS_BYTES >> 20} MiB of text"
            raise PastLimit(self.pos, message, "split the module, and pass data in memrefs")
        return super()._parse_extended_type_or_attribute(attr_or_dialect_name, is_type)

    def parse_shape_dimension(self, allow_dynamic: bool = True) -> int:
        start, self._rank = self.pos, self._rank + 1
        if self._rank > limits.MAX_RANK:
            raise PastLimit(start, f"this type has more than {limits.MAX_RANK} axes", "merge some of them")
        if (size := super().parse_shape_dimension(allow_dynamic)) >= 1 << 63:
            raise PastLimit(start, "this size does not fit in an i64", "make it smaller, or write ?")
        return size

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        found = self._builtin_integer_type_regex.match(self._current_token.text)
        if found and float(found[1]) > MOST_INTEGER_BITS:
            message = f"this integer type has more than {MOST_INTEGER_BITS:,} bits"
            raise PastLimit(self.pos, message, "use index, i1, i8, i16, i32 or i64")
        return super()._parse_optional_integer_or_float_type()

    def _parse_builtin_dense_attr(self) -> Any:
        start = self.pos
        self.parse_punctuation("<", " in dense attribute")
        if self._current_token.kind in (MLIRTokenKind.L_SQUARE, MLIRTokenKind.GREATER):
            self._resume_from(start)
            return super()._parse_builtin_dense_attr()
        if (digits := self.parse_optional_str_literal()) is None:
            self._parse_tensor_literal_element()
        self.parse_punctuation(">", " in dense attribute")
        self.parse_punctuation(":", " in dense attribute")
        ty, end = self._parse_dense_literal_type(), self.pos
        self._resume_from(start)
        parsed: Attribute
        if digits is None or len(bytes.fromhex(digits[2:])) == ty.element_type.compile_time_size:
            one = self.parse_dense_int_or_fp_elements_attr(builtin.TensorType(ty.element_type, []))
            parsed = Splat(ty, one)
        else:
            parsed = self.parse_dense_int_or_fp_elements_attr(ty)
        self._resume_from(end)
        return parsed
