"""Reads the text form into a checked module."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral, Real

from lark import Token

from cubec import types as t
from cubec.diagnostics import CompileError, Diagnostic, Location, Note, diagnostic, suggestion
from cubec.ir import declarations, limits, ops
from cubec.ir.core import OPS, Argument, Block, Comptime, Number, Op, Operand, Subscripted, TypingError, Value
from cubec.ir.functions import FORMAT_VERSION, Definitions, Function, Kernel, Source
from cubec.ir.literals import typed_literal
from cubec.ir.parsing.size_check import check_bytes, check_lines, too_deep
from cubec.ir.parsing.syntax import LITERAL_WORDS, SourceText, SyntaxNode, parse_type_syntax
from cubec.ir.recursion import deep_recursion
from cubec.ir.verifier import structural_errors
from cubec.ir.writer import Writer
from cubec.support.gc_pause import collector_paused
from cubec.types.numbers import parse_number

Constants = Mapping[str, bool | int | float | str]

_FLAGS = (ops.Guard.PADDED, ops.Guard.INBOUNDS, ops.APPROXIMATE)
_MOST_NEAR = 500
"""The names that are compared with a mistyped one."""


@collector_paused()
@deep_recursion()
def read_into(module: Definitions, source: Source, constants: Constants) -> None:
    """`constants` has other values for some `comptime` constants."""
    check_bytes(len(source.text), source.file)
    text = SourceText(*source)
    check_lines(text.lines, text.file)
    _refuse_later_format(text)
    _Reader(module, text, constants).read(text.parse())
    module.source = source


def _refuse_later_format(text: SourceText) -> None:
    """Before the parse, since a later format may have syntax that this one lacks."""
    for number, line in enumerate(text.lines, 1):
        if (found := re.match(r"\s*cube\s+([0-9]{1,9})\s*(;|//|$)", line)) and int(found[1]) > FORMAT_VERSION:
            raise _other_format(text.place(number, found.start(1) + 1, len(found[1])), found[1])
        if line.partition("//")[0].strip():
            return


def _other_format(place: Location, version: str) -> CompileError:
    return CompileError.at(place, f"this cubec reads format {FORMAT_VERSION}, not {version}", "upgrade cubec")


@lru_cache(maxsize=256)
def type_from_text(text: str) -> t.Type:
    """Any type, from its text form. Raises TypingError."""
    node = parse_type_syntax(text)
    if node is None:
        raise TypingError(f"{text!r} is not a type", "types look like f32, vec<f32, 4> or mut buffer<f32>")
    return _Reader(Definitions(), SourceText("", "<type>"), {}).type(node)


class _AlreadyReported(Exception):
    """A statement depends on one that failed, so it has nothing new to say."""


class _ErrorAt(TypingError):
    """An error that one token of the statement shows best."""

    def __init__(self, token: Token, message: str, remedy: str = "", earlier: Location | None = None) -> None:
        super().__init__(message, remedy)
        self.token = token
        self.earlier = earlier


class _Reader:
    def __init__(self, module: Definitions, text: SourceText, overrides: Constants) -> None:
        self.text = text
        self.overrides = overrides
        self.module = module
        self.errors: list[Diagnostic] = []
        self.visible: dict[str, tuple[Value | Comptime | None, Token]] = {}
        """None stands for a name whose statement failed."""
        self.ended: dict[str, Token] = {}
        self.broken_functions: set[str] = set()
        self.writer = Writer(Block(), None)
        self.gives: tuple[t.Type, ...] = ()
        self.depth = 0
        self.line: Location | None = None
        """What the function's last `line` gave."""

    def read(self, tree: SyntaxNode) -> None:
        items: list[SyntaxNode] = tree.children
        for position, item in enumerate(items):
            with self._reporting(self.text.statement(item.children[0])):
                if item.data == "version":
                    self._version(item.children[1], position)
                elif item.data == "comptime":
                    self._comptime(*item.children[1:])
        self._check_overrides()
        declared = [(self._declare(item), item) for item in items if item.data in ("kernel", "func")]
        for function, item in declared:
            if function is not None:
                self._define(function, item)
        errors = [*self.errors, *structural_errors(self.module, whole=not self.errors)]
        if errors:
            errors.sort(key=lambda error: (error.location or Location(""))[:3])
            raise CompileError(errors[: limits.MAX_ERRORS])

    @contextmanager
    def _reporting(self, place: Location) -> Iterator[None]:
        try:
            yield
        except _AlreadyReported:
            pass
        except TypingError as error:
            notes: list[str | Note] = [error.remedy]
            if isinstance(error, _ErrorAt):
                place = place if place.text is None else self.text.token(error.token)
                notes += [Note("it is defined here", error.earlier)] if error.earlier else []
            self.errors.append(diagnostic(place, error.message, *notes))
            if len(self.errors) >= limits.MAX_ERRORS:
                raise CompileError(self.errors) from None

    def _version(self, number: Token, position: int) -> None:
        if position:
            raise TypingError("the format version comes first", "move this line to the top")
        if number != str(FORMAT_VERSION):
            raise _other_format(self.text.token(number), number)

    def _comptime(self, name: Token, type_node: SyntaxNode, default: Token) -> None:
        with self._binding([name]) as values:
            ty = self.type(type_node)
            if not isinstance(ty, t.Element):
                raise TypingError(f"a comptime constant is a scalar, not {ty}", "a literal fills any vector")
            number = self._number(default)
            if name[1:] in self.overrides:
                number = _given_number(self.overrides[name[1:]])
            literal = self.module.constants[name[1:]] = typed_literal(number, ty, 64)
            values.append(Comptime(name[1:], literal))

    def _check_overrides(self) -> None:
        names = [name[1:] for name in self.visible]
        for name in self.overrides:
            if name not in names:
                hint = suggestion(str(name), names) or f"it declares: {', '.join(names) or 'none'}"
                message = f"the module has no comptime constant '{name}'"
                self.errors.append(diagnostic(Location(self.text.file), message, hint))

    def _declare(self, item: SyntaxNode) -> Function | None:
        keyword, symbol, parameters, heading, _, loc = item.children
        place = self._place(keyword, loc)
        with self._reporting(place):
            declarations.check_name(symbol[1:])
            if earlier := self.module.functions.get(symbol[1:]):
                raise _ErrorAt(symbol, f"{symbol} is defined twice", "rename one", earlier.loc)
            function: Function
            if item.data == "kernel":
                settings = declarations.make_attributes([self._attribute(node) for node in heading.children])
                function = Kernel.with_settings(symbol[1:], settings, place)
            else:
                function = Function.declare(symbol[1:], [self.type(node) for node in heading.children], place)
                for ty in function.gives:
                    declarations.check_result(ty)
            for name, type_node, own_loc in (parameter.children for parameter in parameters.children):
                param_place = self._place(name, own_loc or loc, whole_statement=False)
                with self._reporting(param_place):
                    ty = self.type(type_node)
                    declarations.check_parameter(ty, function.is_kernel)
                    function.body.add_param(ty, name[1:], param_place)
            if len(function.params) == len(parameters.children):
                self.module.functions[function.symbol] = function
                return function
        self.broken_functions.add(symbol[1:])
        return None

    def _attribute(self, node: SyntaxNode) -> tuple[str, list[int | str]]:
        name, *arguments = node.children
        return str(name), [str(token) if token.type == "NAME" else self._size(token) for token in arguments]

    def _define(self, function: Function, item: SyntaxNode) -> None:
        self.writer = Writer(function.body, function.index_bits if isinstance(function, Kernel) else None)
        self.gives = function.gives
        self.ended, self.line = {}, None
        names = [parameter.children[0] for parameter in item.children[2].children]
        self._block(function.body, item.children[4], names)

    def _block(self, block: Block, node: SyntaxNode, param_names: Sequence[Token] = ()) -> None:
        if self.depth > limits.MAX_NESTING:
            raise too_deep(self.writer.loc)
        outer = len(self.visible)
        self.depth += 1
        for position, name in enumerate(param_names):
            with self._reporting(self.text.token(name)), self._binding([name]) as values:
                values += block.params[position : position + 1]
        with self.writer.inside(block):
            for statement in node.children:
                self._statement(*statement.children)
        self.depth -= 1
        while len(self.visible) > outer:
            ended, (_, token) = self.visible.popitem()
            self.ended[ended] = token

    @contextmanager
    def _binding(self, names: Sequence[Token]) -> Iterator[list[Value | Comptime]]:
        """Binds the names to the values that the body appends, or marks them failed if it does not."""
        values: list[Value | Comptime] = []
        try:
            yield values
        finally:
            for position, name in enumerate(names):
                value = values[position] if values else None
                self.visible.setdefault(name.value, (value, name))
                if isinstance(value, Value):
                    value.name = name[1:]
        for name in names:
            declarations.check_name(name[1:])
            if (earlier := self.visible[name.value][1]) is not name:
                remedy = "choose another name; a value that changes lives in a var"
                raise _ErrorAt(name, f"{name} is already defined", remedy, self.text.token(earlier))

    def _statement(self, node: SyntaxNode, loc: SyntaxNode | None) -> None:
        first = next(child for child in node.children if child is not None)
        first = first if isinstance(first, Token) else first.children[0].children[0]
        if node.data == "plain" and first == "line":
            with self._reporting(self.text.statement(first)):
                self._line(node, loc)
            return
        place = self.writer.loc = self.line if self.line and loc is None else self._place(first, loc)
        if node.data in ("plain", "call"):
            results = [result.children for result in node.children[0].children] if node.children[0] else []
            with self._reporting(place), self._binding([name for name, _ in results]) as values:
                values += self._simple(node, [ty and self.type(ty) for _, ty in results]).outputs
            return
        bodies = self._bodies(node)
        blocks: Sequence[Block] = [Block() for _ in bodies]  # a bad heading does not hide its body's errors
        with self._reporting(place):
            blocks = self._heading(node).blocks
        counter = node.children[2].children[:1] if node.data == "counted" else []
        for block, body in zip(blocks, bodies, strict=False):
            if body.data == "branch":
                body = SyntaxNode("block", [SyntaxNode("statement", [body, loc])])
            self._block(block, body, counter)

    def _line(self, node: SyntaxNode, loc: SyntaxNode | None) -> None:
        _, _, arguments, flag = node.children
        match arguments.children if arguments and not (flag or loc) else ():
            case [Token(type="STRING") as name, Token(type="NUMBER") as number]:
                file = _string(name)
            case [Token(type="NUMBER") as number] if self.line:
                file = self.line.file
            case _:
                raise TypingError(
                    "line takes a file and a number",
                    'write line "model.py", 12; after that, line 13 means the same file',
                )
        line = int(self._size(number))
        declarations.check_position(line, 1, 0)
        self.line, self.module.by_line = Location(file, line, 1, 0), True

    def _simple(self, node: SyntaxNode, declared: list[t.Type | None]) -> Op:
        op_class: type[Op]
        if node.data == "call":
            op_class, detail = ops.Call, self._callee(node.children[2])
            operands = [self._operand(child) for child in node.children[3].children]
        else:
            _, opcode, argument_list, flag = node.children
            if opcode.value not in OPS:
                hint = suggestion(opcode, OPS) or "docs/ops.md lists the ops"
                raise _ErrorAt(opcode, f"unknown op '{opcode}'", hint)
            op_class = OPS[opcode.value]
            is_unknown = flag and flag not in _FLAGS and flag.value not in OPS
            if is_unknown and (hint := self._hint(flag, _FLAGS + LITERAL_WORDS)):
                raise _ErrorAt(flag, f"{opcode} takes no '{flag}'", hint)
            arguments = [self._argument(child) for child in argument_list.children] if argument_list else []
            operands, detail = op_class.from_arguments(arguments, flag and str(flag))
        op = self.writer.emit(
            op_class, operands, next(iter(declared), None), self.gives if op_class is ops.Return else detail
        )
        if declared and len(declared) != len(op.outputs):
            count = len(op.outputs)
            raise TypingError(
                f"this {op.opcode} gives {count or 'no'} result{'s' * (count != 1)}, not {len(declared)}",
                "write one name for each result, or none",
            )
        for ty, output in zip(declared, op.outputs, strict=False):
            if ty not in (None, output.ty):
                raise TypingError(f"this {op.opcode} gives {output.ty}, not {ty}", "leave the type out")
        return op

    def _callee(self, symbol: Token) -> Function:
        if symbol[1:] in self.broken_functions:
            raise _AlreadyReported
        if symbol[1:] not in self.module.functions:
            hint = suggestion(symbol, [f"@{name}" for name in list(self.module.functions)[-_MOST_NEAR:]])
            raise _ErrorAt(symbol, f"{symbol} is not defined", hint or f"define it: func {symbol}(…) {{ }}")
        return self.module.functions[symbol[1:]]

    @staticmethod
    def _bodies(node: SyntaxNode) -> list[SyntaxNode]:
        if node.data == "switch":
            return [arm.children[-1] for arm in node.children[2:] if arm is not None]
        return [child for child in node.children[2 if node.data == "branch" else -1 :] if child is not None]

    def _heading(self, node: SyntaxNode) -> Op:
        if node.data == "loop":
            return self.writer.open_loop()
        if node.data == "counted":
            unroll, _, counter, bounds, _ = node.children
            ty = counter.children[1] and self.type(counter.children[1])
            return self.writer.open_for([self._operand(bound) for bound in bounds.children], ty, bool(unroll))
        subject = self._operand(node.children[1])
        if node.data == "branch":
            return self.writer.open_if(subject)
        cases = [[self._operand(label) for label in case.children[:-1]] for case in node.children[2:-1]]
        return self.writer.open_switch(subject, cases)

    def _argument(self, node: SyntaxNode | Token) -> Argument:
        if isinstance(node, Token):
            return _string(node) if node.type == "STRING" else self._operand(node)
        if node.data == "typed":
            return self._operand(node)
        operands = [self._operand(child) for child in node.children]
        if node.data == "values":
            return operands
        if not isinstance(operands[0], Value):
            raise _ErrorAt(node.children[0], "a comptime constant takes no subscript")
        return Subscripted(operands[0], tuple(operands[1:]))

    def _operand(self, node: SyntaxNode | Token) -> Operand:
        if not isinstance(node, Token):
            return self.writer.literal(self._number(node.children[0]), self.type(node.children[1]))
        if node.type == "NUMBER":
            try:
                return parse_number(str(node))
            except TypingError as error:
                raise _ErrorAt(node, error.message, error.remedy) from None
        # A token's `value` is a plain string, which compares far faster.
        if known := self.visible.get(node.value):
            if known[0] is None:
                raise _AlreadyReported
            return known[0]
        if node in self.ended:
            remedy = "a value ends with its block: store it in a var that is allocated outside"
            raise _ErrorAt(node, f"{node} is not visible here", remedy, self.text.token(self.ended[node]))
        raise _ErrorAt(node, f"{node} is not defined", self._hint(node) or "define it before this statement")

    def _hint(self, token: Token, words: Sequence[str] = ()) -> str:
        """For what is mistyped where a value, or one of the words, could stand."""
        return suggestion(token, [*list(self.visible)[-_MOST_NEAR:], *words])

    def _number(self, token: Token) -> Number:
        number = self._operand(token)
        if isinstance(number, Value):
            raise _ErrorAt(token, f"{token} is not known at compile time", "use a literal or a comptime")
        return number

    def _size(self, token: Token) -> int:
        number = self._number(token)
        if isinstance(number, Comptime) and t.element_of(number.literal.ty).is_integer:
            return t.NamedSize(number.literal.value, number.name)
        if type(number) is not int or abs(number) >> 64:
            raise _ErrorAt(token, f"{token[:40]} is not a size", "write a whole number")
        return number

    def type(self, node: SyntaxNode, depth: int = 0) -> t.Type:
        words = [child for child in node.children if isinstance(child, Token)]
        name = next(word for word in words if word.type == "NAME")
        if depth > 4:
            raise _ErrorAt(name, "no type is nested this deep", "the deepest is like buffer<vec<f32, 4>>")
        qualifiers = node.children[: node.children.index(name)]
        arguments: list[declarations.TypeArgument] = []
        for child in node.children[len(qualifiers) + 1 :]:
            if isinstance(child, Token):
                arguments.append(self._size(child))
            elif len(child.children) == 1 and child.children[0] in list(t.Space):
                arguments.append(t.Space(child.children[0]))
            elif len(child.children) == 1 and child.children[0] in list(t.Word) and arguments:
                arguments.append(t.Word(child.children[0]))
            elif len(child.children) == 1 and arguments and child.children[0] not in t.NAMED_TYPES:
                word, known = child.children[0], [*t.Space, *t.Word]
                hint = suggestion(word, known) or f"a type takes sizes, and these: {', '.join(known)}"
                raise _ErrorAt(word, f"unknown word '{word}' in a type", hint)
            else:
                arguments.append(self.type(child, depth + 1))
        try:
            return declarations.make_type(str(name), arguments, qualifiers)
        except TypingError as error:
            raise _ErrorAt(name, error.message, error.remedy) from None

    def _place(self, first: Token, loc: SyntaxNode | None, whole_statement: bool = True) -> Location:
        if loc is not None:
            keyword, file, *numbers = loc.children
            with self._reporting(self.text.token(keyword)):
                line, column, length = (int(self._size(number)) if number else 1 for number in numbers)
                declarations.check_position(line, column, length)
                return Location(_string(file), line, column, length)
        return self.text.statement(first) if whole_statement else self.text.token(first)


def _string(token: Token) -> str:
    try:
        text: str = json.loads(token, strict=False)
        text.encode()
    except ValueError:
        raise _ErrorAt(
            token, "this string has a bad escape", r"there are \\, \", \n, \t and \uXXXX"
        ) from None
    return text


def _given_number(given: object) -> Number:
    """The value of a constant from `constants=` or `-D`."""
    if isinstance(given, str):
        return parse_number(given.strip())
    if isinstance(given, bool):
        return given
    if isinstance(given, Real):
        return int(given) if isinstance(given, Integral) else float(given)
    raise TypingError(f"{given!r} cannot be the value of a comptime constant", "give a number or a bool")
