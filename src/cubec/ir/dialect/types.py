"""Types and literals in the dialect. They are MLIR's own where it has them."""

import math
from functools import lru_cache
from typing import ClassVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from cubec import types as t
from cubec.ir import declarations
from cubec.ir.core import Literal, Number, TypingError
from cubec.ir.literals import integer_range, literal_text, number_of
from cubec.ir.type_names import type_from_text
from cubec.types.numbers import parse_number

_WIDTHS = (8, 16, 32, 64)
_BUILTIN: dict[t.Type, Attribute] = {
    t.BOOL: builtin.i1,
    t.INDEX: builtin.IndexType(),
    t.F16: builtin.f16,
    t.BF16: builtin.bf16,
    t.F32: builtin.f32,
    t.F64: builtin.f64,
    **{t.NAMED_TYPES[f"i{bits}"]: builtin.IntegerType(bits) for bits in _WIDTHS},
    **{t.NAMED_TYPES[f"u{bits}"]: builtin.IntegerType(bits, builtin.Signedness.UNSIGNED) for bits in _WIDTHS},
}
_ELEMENTS = {attribute: ty for ty, attribute in _BUILTIN.items()}
_MOST_DEPTH = 4


class CubeType(Data[t.Type], TypeAttribute):
    """`mut buffer<f32>` is written `!cube.buffer<f32, mut>`. Inside the brackets it is the text form."""

    word: ClassVar[str]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> t.Type:
        start = parser.pos
        arguments = _parse_arguments(parser, 0)
        qualifiers = [each for each in arguments if each in declarations.QUALIFIERS]
        others = ", ".join(each for each in arguments if each not in qualifiers)
        try:
            return type_from_text(" ".join([*qualifiers, cls.word]) + f"<{others}>" * bool(others))
        except TypingError as error:
            parser.raise_error(f"{error.message}; {error.remedy}", start)

    def print_parameter(self, printer: Printer) -> None:
        heading, _, arguments = str(self.data).partition("<")
        if arguments:
            printer.print_string(f"<{', '.join([arguments[:-1], *heading.split()[:-1]])}>")


def _parse_arguments(parser: AttrParser, depth: int) -> list[str]:
    def argument() -> str:
        if (size := parser.parse_optional_integer(allow_boolean=False)) is not None:
            return str(size)
        word = parser.parse_identifier()
        if word not in declarations.TYPE_FORMS or word in list(t.Space):
            return word
        return f"{word}<{', '.join(_parse_arguments(parser, depth + 1))}>"

    if depth > _MOST_DEPTH:
        parser.raise_error("no type is nested this deep")
    return parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, argument) or []


def _define(word: str) -> type[CubeType]:
    name = word.title().replace("_", "") + "Type"
    return irdl_attr_definition(type(name, (CubeType,), {"name": f"cube.{word}", "word": word}))


TYPES = {
    word: _define(word)
    for word in (*t.NAMED_TYPES, *declarations.TYPE_FORMS)
    if t.NAMED_TYPES.get(word) not in _BUILTIN
}


@lru_cache(maxsize=256)
def type_attribute(ty: t.Type) -> Attribute:
    if ty in _BUILTIN:
        return _BUILTIN[ty]
    if isinstance(ty, t.Vector) and ty.element in _BUILTIN:
        return builtin.VectorType(_BUILTIN[ty.element], [int(ty.lanes)])
    text = str(ty)  # Read back, it has no sizes that name a `comptime` constant.
    return TYPES[text.partition("<")[0].split()[-1]](type_from_text(text))


def cube_type(attribute: Attribute) -> t.Type:
    """Raises TypingError."""
    if attribute in _ELEMENTS:
        return _ELEMENTS[attribute]
    if isinstance(attribute, CubeType):
        return attribute.data
    if isinstance(attribute, builtin.VectorType) and not attribute.get_num_scalable_dims():
        return declarations.make_type("vec", [cube_type(attribute.element_type), *attribute.get_shape()])
    raise TypingError(
        f"the cube dialect has no type {attribute}",
        "its types look like f32, i32, ui32, i1, index, vector<4xf32> and !cube.buffer<f32, mut>",
    )


def value_attribute(literal: Literal) -> Attribute:
    """A number of the lane's type. A string stands in where MLIR's text could lose bits, or has no type."""
    number, lane = number_of(literal), _BUILTIN.get(t.lane_of(literal.ty))
    if isinstance(number, float):
        if isinstance(lane, builtin.AnyFloat) and math.isfinite(number):
            return builtin.FloatAttr(number, lane)
    elif isinstance(lane, builtin.IntegerType | builtin.IndexType):
        element = t.element_of(literal.ty)
        low, high = integer_range(t.I64 if element is t.INDEX else element, 64)
        if low <= number <= high:
            return builtin.IntegerAttr(int(number), lane)
    return builtin.StringAttr(literal_text(literal))


def number_in(value: Attribute | None, ty: t.Type) -> Number:
    """The inverse of `value_attribute`. Raises TypingError."""
    if isinstance(value, builtin.StringAttr):
        return parse_number(value.data)
    if isinstance(value, builtin.FloatAttr | builtin.IntegerAttr) and value.type == _BUILTIN.get(
        t.lane_of(ty)
    ):
        return bool(value.value.data) if value.type == builtin.i1 else value.value.data
    raise TypingError(
        f"the value of this literal must be a {type_attribute(t.lane_of(ty))}, or a string",
        'write <{value = 2.0 : f32}> or <{value = "nan"}>',
    )
