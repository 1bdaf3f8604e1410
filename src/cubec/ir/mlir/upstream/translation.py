"""Walks a kernel's ops, and hands each to the function that reads it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TypeAlias

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from cubec import types as t
from cubec.diagnostics import CompileError, Location
from cubec.ir import limits
from cubec.ir.core import Parameter, Result, TypingError, Value
from cubec.ir.mlir.syntax import ParsedText
from cubec.ir.mlir.upstream.attributes import (
    DYNAMIC,
    INDEX,
    Attributes,
    Malformed,
    element_of,
    expect,
    name_of,
    shape_of,
)
from cubec.ir.mlir.upstream.lanes import Lanes, as_lanes, lanes
from cubec.ir.mlir.upstream.refusals import unsupported
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, index
from cubec.ir.mlir.upstream.symbols import SymbolTable, only_block
from cubec.ir.mlir.upstream.views import MemRefView
from cubec.ir.mlir_opt import mlir_opt

Held: TypeAlias = Lanes | MemRefView
"""What stands for an MLIR value."""
Reading: TypeAlias = Callable[["OpSite"], Value | Held | Sequence[Value | Held] | None]

READINGS: dict[str, Reading] = {}


def reads(*names: str) -> Callable[[Reading], Reading]:
    def register(reading: Reading) -> Reading:
        READINGS.update(dict.fromkeys(names, reading))
        return reading

    return register


@contextmanager
def reported_at(place: Location, op: Operation) -> Iterator[None]:
    """No verifier has seen the op, so a wrong count of operands or a wrong shape shows up as it is read."""
    try:
        yield
    except TypingError as error:
        raise CompileError.at(place, error.message, error.remedy) from None
    except (ValueError, IndexError, OverflowError) as error:
        cause = error if isinstance(error, Malformed) else "its operands, attributes and types do not agree"
        remedy = f"`{mlir_opt(place.file)}` says what is wrong"
        raise CompileError.at(place, f"this {name_of(op)} is malformed: {cause}", remedy) from None


def cube_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]", "_", name) or "_"


class BodyReader:
    """Of a kernel, or of one call of a func, which is inlined because a view cannot be an argument."""

    def __init__(self, b: ScalarBuilder, parsed: ParsedText, symbols: SymbolTable, units: int) -> None:
        self.b, self.parsed, self.symbols, self.units = b, parsed, symbols, units
        self.globals: dict[Operation, MemRefView] = {}
        self.values: dict[SSAValue, Held] = {}
        self.calls: list[tuple[Block, Location]] = []
        self.mask: Lanes | None = None
        """That of the `vector.mask` around the op."""
        self._depth = 0

    def run(self, block: Block, arguments: Sequence[Value | Held], *endings: str) -> list[Held]:
        """Gives the operands of the block's terminator."""
        if self._depth - len(self.calls) > limits.MAX_NESTING:
            message = f"regions are nested more than {limits.MAX_NESTING} deep, with calls expanded"
            raise TypingError(message, "use fewer levels")
        self._depth += 1
        self.bind(block.args, arguments)
        *body, last = block.ops
        for op in body:
            with self.at(op) as site:
                if site.name not in READINGS:
                    raise unsupported(site.name, self.parsed.file)
                given = READINGS[site.name](site)
                self.bind(
                    op.results, given if isinstance(given, Sequence) else [given] if given is not None else []
                )
        with self.at(last) as site:
            if site.name not in endings:
                raise Malformed(f"the block must end in {endings[0]}")
            self._depth -= 1
            return site.operands

    def call(self, body: Block, arguments: Sequence[Held], place: Location) -> list[Held]:
        if any(body is running for running, _ in self.calls):
            raise TypingError(
                "this call is recursive", "funcs are inlined, so they cannot recurse; use a loop"
            )
        if len(self.calls) >= limits.MAX_NESTING:
            raise TypingError(f"calls are nested more than {limits.MAX_NESTING} deep", "use loops")
        outer, self.values = self.values, {}
        self.calls.append((body, place))
        results = self.run(body, arguments, "func.return", "gpu.return")
        self.calls.pop()
        self.values = outer
        return results

    @contextmanager
    def at(self, op: Operation) -> Iterator[OpSite]:
        place = self.parsed.places[op]._replace(caller=self.calls[-1][1] if self.calls else None)
        with reported_at(place, op), self.b.placed(place):
            self.b.count_op()
            yield OpSite(self, op, place)

    def bind(self, names: Sequence[SSAValue], given: Sequence[Value | Held]) -> None:
        if len(names) != len(given):
            raise Malformed(f"it gives {len(given)} values where {len(names)} are declared")
        for name, each in zip(names, given, strict=True):
            held = self.values[name] = each if isinstance(each, MemRefView) else as_lanes(each)
            self.b.count_lanes(_size_of(held))
            check_type(held, name.type)
            value = None if isinstance(held, MemRefView) or held.ndim else held.item()
            if name.name_hint and isinstance(value, Result | Parameter):
                value.name = value.name or cube_name(name.name_hint)


def _size_of(held: Held) -> int:
    return 1 if isinstance(held, MemRefView) else held.size


def check_type(held: Held, ty: Attribute) -> None:
    if isinstance(ty, MemRefType):
        fits = (
            isinstance(held, MemRefView)
            and len(held.sizes) == ty.get_num_dims()
            and t.element_of(held.container.item) is element_of(ty.element_type)
        )
    else:
        element, shape = element_of(ty), shape_of(ty)
        fits = (
            not isinstance(held, MemRefView)
            and held.shape == shape
            and all(x.ty is element for x in held.flat)
        )
    if not fits:
        raise Malformed(f"it does not give the {ty} that is declared")


class OpSite:
    """An op, with what its operands have become. Its accessors raise Malformed."""

    def __init__(self, reader: BodyReader, op: Operation, place: Location) -> None:
        self.reader, self.b, self.op, self.place = reader, reader.b, op, place
        self.name, self.attributes = name_of(op), Attributes(op)
        if not all(operand in reader.values for operand in op.operands):
            raise Malformed("an operand is not defined before it, in the same function")
        self.operands = [reader.values[operand] for operand in op.operands]
        self.b.count_lanes(sum(map(_size_of, self.operands)))

    @property
    def element(self) -> t.Element:
        """Of the first result."""
        return element_of(self.op.result_types[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.op.result_types[0])

    @property
    def memref_type(self) -> MemRefType:
        if not isinstance(ty := self.op.result_types[0], MemRefType):
            element_of(ty)  # Refuses an unranked memref for what it is.
        return expect(ty, MemRefType, "the result")

    def memref(self, position: int) -> MemRefView:
        if not isinstance(found := self.operands[position], MemRefView):
            raise Malformed(f"operand {position} is not a memref")
        return found

    def vector(self, position: int) -> Lanes:
        return values_only([self.operands[position]])[0]

    def vectors(self) -> list[Lanes]:
        return values_only(self.operands)

    def scalar(self, position: int) -> Value:
        value: Value = self.vector(position).item()
        return value

    def indices(self, start: int, count: int | None = None) -> list[Value]:
        stop = len(self.operands) if count is None else start + count
        found = [self.scalar(position) for position in range(start, stop)]
        if any(each.ty is not INDEX for each in found):
            raise Malformed("an index has another type")
        return found

    def mixed(self, start: int, *names: str) -> list[list[Value]]:
        """Static lists, whose dynamic entries are the operands from `start` on."""
        lists = [self.attributes.integers(name) for name in names]
        dynamic = self.indices(start)
        if len(dynamic) != sum(each.count(DYNAMIC) for each in lists):
            raise Malformed("its operands are not those that its static lists leave open")
        return [[dynamic.pop(0) if entry == DYNAMIC else index(entry) for entry in each] for each in lists]

    def run(self, region: Region, arguments: Sequence[Value | Held], *endings: str) -> list[Held]:
        return self.reader.run(only_block(region), arguments, *endings)


def values_only(held: Sequence[Held]) -> list[Lanes]:
    if any(isinstance(each, MemRefView) for each in held):
        raise TypingError(
            "a memref cannot be chosen or carried at run time, or be used as a value",
            "choose or carry an index instead, and take a memref.subview at that index",
        )
    return [each for each in held if not isinstance(each, MemRefView)]


def regroup(values: Sequence[Value], types: Sequence[Attribute]) -> list[Lanes]:
    """The inverse of `flatten`."""
    shapes, rest = [shape_of(ty) for ty in types], iter(values)
    if sum(map(math.prod, shapes)) != len(values):
        raise Malformed("its regions do not give the types that are declared")
    return [lanes(islice(rest, math.prod(shape)), shape) for shape in shapes]
