"""Writes the text form. Printing, parsing and printing again gives the same text."""

import json
import linecache
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache

from cubec import types as t
from cubec.diagnostics import Location, escaped
from cubec.ir import ops
from cubec.ir.core import (
    Argument,
    Block,
    Comptime,
    Effect,
    Literal,
    Op,
    Operand,
    Subscripted,
    TypingError,
    Value,
)
from cubec.ir.functions import FAST_MATH_FLAGS, FORMAT_VERSION, Definitions, Function, Kernel
from cubec.ir.inference import signature_of
from cubec.ir.literals import literal_text, number_of
from cubec.ir.recursion import deep_recursion

_INDENT = "  "
_MOST_QUOTED = 100


@deep_recursion()
def print_module(
    module: Definitions,
    *,
    locations: bool = False,
    comments: Mapping[Op, str] | None = None,
    for_reading: bool = False,
) -> str:
    """A frontend's locations are always written; with `locations`, so are those of the text form.

    A module that is `by_line` loses its columns, unless it is printed with `locations` and not `for_reading`.
    With `for_reading`, each `line` quotes its Python.
    """
    by_line = module.by_line and (for_reading or not locations)
    constants = [
        f"comptime %{name}: {literal.ty} = {literal_text(literal)}"
        for name, literal in module.constants.items()
    ]
    functions = [
        _Printer(module, locations, comments or {}, by_line, for_reading).function(each)
        for each in module.functions.values()
    ]
    return "\n\n".join(filter(None, [f"cube {FORMAT_VERSION}", "\n".join(constants), *functions])) + "\n"


@lru_cache(maxsize=64)
def _quoted(file: str) -> str:
    return json.dumps(file.encode(errors="replace").decode(), ensure_ascii=False)


def _python_at(place: Location) -> str:
    """As a comment. A dump is passed on, so it quotes no other kind of file."""
    is_python = os.path.isfile(place.file) and os.path.realpath(place.file).lower().endswith(".py")
    is_cell = place.file in linecache.cache and not os.path.exists(place.file)
    text = linecache.getline(place.file, place.line).strip() if is_python or is_cell else ""
    return text and f" // {escaped(text[:_MOST_QUOTED])}{'…' * (len(text) > _MOST_QUOTED)}"


class _Printer:
    def __init__(
        self, module: Definitions, locations: bool, comments: Mapping[Op, str], by_line: bool, quotes: bool
    ) -> None:
        self.by_line, self.quotes = by_line, quotes
        self.source_line: tuple[str | None, int] = None, 0
        self.comments = comments
        self.constants = module.constants
        self.locations = locations
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.visible = dict.fromkeys(module.constants)
        self.next_suffix: dict[str, int] = {}

    def function(self, function: Function) -> str:
        params = ", ".join(
            self._define(param) + (self._loc(param.place) if param.place != function.loc else "")
            for param in function.params
        )
        heading = f"{'kernel' if function.is_kernel else 'func'} @{function.symbol}({params})"
        if isinstance(function, Kernel):
            heading += self._attributes(function)
        elif function.gives:
            heading += " -> " + ", ".join(map(self._type, function.gives))
        self.lines.append(heading + " {")
        self._body(function.body, 1)
        self.lines.append("}" + self._loc(function.loc))
        return "\n".join(self.lines)

    def _attributes(self, kernel: Kernel) -> str:
        settings = kernel.settings
        sized = {
            "cube_dim": not settings.tiled and settings.cube_dim,
            "units": settings.units and (settings.units,),
            "stages": settings.stages and (settings.stages,),
            "persistent": settings.persistent and (settings.persistent,),
            "index": settings.index and (settings.index,),
            "plane_dim": settings.plane_dim and (settings.plane_dim,),
            "cluster_dim": settings.cluster_dim,
            "max_registers": settings.max_registers and (settings.max_registers,),
        }
        text = " tiled" * settings.tiled + "".join(
            f" {name}({', '.join(map(self._size, sizes))})" for name, sizes in sized.items() if sizes
        )
        if settings.fast_math == tuple(FAST_MATH_FLAGS):
            return text + " fast_math"
        return text + f" fast_math({', '.join(settings.fast_math)})" * bool(settings.fast_math)

    def _body(self, block: Block, depth: int) -> None:
        outer = len(self.visible)
        for op in block.statements():
            if self.by_line and op.loc and op.loc[:2] != self.source_line:
                self._line(op.loc, depth)
            first = len(self.lines)
            if op.blocks:
                self._compound(op, depth)
            else:
                self.lines.append(_INDENT * depth + self._simple(op))
            if not self.by_line:
                self.lines[-1] += self._loc(op.loc)
            if op in self.comments:
                self.lines[first] += f"  // {self.comments[op]}"
        while len(self.visible) > outer:
            self.visible.popitem()

    def _line(self, place: Location, depth: int) -> None:
        if place.text is None or self.locations:
            file = f"{_quoted(place.file)}, " * (place.file != self.source_line[0])
            quote = _python_at(place) if self.quotes else ""
            self.lines.append(f"{_INDENT * depth}line {file}{place.line}{quote}")
            self.source_line = place.file, place.line

    def _simple(self, op: Op) -> str:
        typed = self._literals_needing_types(op)
        if isinstance(op, ops.Call):
            text = f"call {op.detail}({self._list(op.args, typed)})"
        else:
            arguments, flag = op.to_arguments()
            text = " ".join(filter(None, (op.opcode, self._list(arguments, typed), flag)))
        named = op.effect is not Effect.ACTS or op.is_used or any(output.name for output in op.outputs)
        # Its result is $0, used or not.
        named |= isinstance(op, ops.InlinePtx)
        return f"{', '.join(map(self._define, op.outputs))} = {text}" if op.outputs and named else text

    def _compound(self, op: Op, depth: int) -> None:
        indent = _INDENT * depth
        if isinstance(op, ops.If):
            self._branch(op, indent, depth)
        elif isinstance(op, ops.Switch):
            selector = self._list(op.args[:1], self._literals_needing_types(op))
            self.lines.append(f"{indent}switch {selector} {{")
            arms = [(f"case {self._list(labels)}", block) for labels, block in op.cases()]
            for heading, block in arms + [("default", op.default)] * (not op.default.is_empty):
                self.lines.append(f"{indent}{_INDENT}{heading} {{")
                self._body(block, depth + 2)
                self.lines.append(indent + _INDENT + "}")
        elif isinstance(op, ops.For):
            step = op.args[2]
            bounds = self._list(op.args[: 2 if isinstance(step, Literal) and self._text(step) == "1" else 3])
            counter = self._define(op.counter)
            self.lines.append(f"{indent}{'unroll ' * op.detail}for {counter} in range({bounds}) {{")
            self._body(op.body, depth + 1)
            self.visible.popitem()
        else:
            self.lines.append(indent + "loop {")
            self._body(op.blocks[0], depth + 1)
        self.lines.append(indent + "}")

    def _branch(self, op: ops.If, opening: str, depth: int) -> None:
        self.lines.append(f"{opening}if {self._list(op.args)} {{")
        self._body(op.then, depth + 1)
        opening = _INDENT * depth + "} else "
        match op.otherwise.statements():
            case []:
                pass
            case [ops.If() as chained] if (
                not self.by_line
                and self._loc(chained.loc) == self._loc(op.loc)
                and chained not in self.comments
            ):
                self._branch(chained, opening, depth)
            case _:
                self.lines.append(opening + "{")
                self._body(op.otherwise, depth + 1)

    def _literals_needing_types(self, op: Op) -> list[Literal]:
        """The literals to write as `1: i32`, because their place would give them no type, or another."""
        literals = [arg for arg in op.args if isinstance(arg, Literal)]
        if not literals:
            return []
        declared = op.result.ty if op.outputs else None
        for typed in ([], literals[:1]):
            # By position, as a pass may use one literal for several operands.
            first = op.args.index(literals[0]) if typed else None
            operands = [arg if at == first else self._as_written(arg) for at, arg in enumerate(op.args)]
            try:
                wanted, _ = signature_of(type(op), operands, declared, op.detail, None)
            except TypingError:
                continue
            if list(wanted) == [arg.ty for arg in op.args]:
                return typed
        return literals

    def _as_written(self, value: Value) -> Operand:
        if not isinstance(value, Literal):
            return value
        if value.symbol is not None and value.symbol in self.constants:
            return Comptime(value.symbol, self.constants[value.symbol])
        return number_of(value)

    def _list(self, arguments: Iterable[Argument], typed: list[Literal] | None = None) -> str:
        return ", ".join(self._argument(argument, typed) for argument in arguments)

    def _argument(self, argument: Argument, typed: list[Literal] | None) -> str:
        match argument:
            case Literal() if typed and argument in typed:
                typed.remove(argument)
                return f"{literal_text(argument)}: {self._type(argument.ty)}"
            case Literal():
                return self._text(argument)
            case Value():
                # A broken pass may leave a use with no definition, and its dump is then most wanted.
                return self.names.get(argument, "%?")
            case Subscripted(container, subscripts):
                return f"{self._argument(container, typed)}[{self._list(subscripts, typed)}]"
            case list():
                return f"[{self._list(argument, typed)}]"
            case int():
                return self._size(argument)
        return json.dumps(argument, ensure_ascii=False)

    def _text(self, literal: Literal) -> str:
        return f"%{literal.symbol}" if literal.symbol in self.constants else literal_text(literal)

    def _size(self, size: int) -> str:
        if isinstance(size, t.NamedSize) and size.name in self.constants:
            return f"%{size.name}"
        return str(int(size))

    def _type(self, ty: t.Type) -> str:
        return ty.spell(self._size)

    def _define(self, value: Value) -> str:
        """Keeps the value's own name unless it is taken, as it is after inlining and unrolling."""
        name = value.name
        stem = f"{name}." if name else ""
        while not name or name in self.visible:
            number = self.next_suffix.get(stem, int(bool(stem)))
            self.next_suffix[stem] = number + 1
            name = f"{stem}{number}"
        self.visible[name] = None
        self.names[value] = f"%{name}"
        return f"%{name}: {self._type(value.ty)}"

    def _loc(self, place: Location | None) -> str:
        if place is None or (place.text is not None and not self.locations):
            return ""
        length = f", {place.length}" * (place.length != 1)
        return f" loc({_quoted(place.file)}, {place.line}, {place.column}{length})"
