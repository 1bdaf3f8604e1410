"""What an ordinary function reads, by its bytecode."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

Step = tuple[bool, Any]
"""True and an attribute's name, or False and a constant subscript."""

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


class Reads(NamedTuple):
    globals: tuple[tuple[str, tuple[Step, ...]], ...]
    """Each with the steps that follow it, as in `config.rates[0]`."""
    cells: tuple[tuple[str, tuple[Step, ...]], ...]
    attributes: frozenset[str]
    imports: frozenset[str]
    inspects: bool
    """Whether it, or a function inside it, has any `inspections`."""


class Inspection(NamedTuple):
    """A question about an object that the object cannot answer itself, such as `type(x)`."""

    what: str
    variables: tuple[str, ...]
    attributes: tuple[str, ...] = ()
    is_subscripted: bool = False


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Itself, and those inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


@lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    every = [each for inner in codes_in(code) for each in _instructions(inner)]

    def chains(*opnames: str) -> tuple[tuple[str, tuple[Step, ...]], ...]:
        found = (
            (each.argval, _steps(every, at + 1)) for at, each in enumerate(every) if each.opname in opnames
        )
        return tuple(dict.fromkeys(found))

    def names(*opnames: str) -> frozenset[str]:
        return frozenset(each.argval for each in every if each.opname in opnames and type(each.argval) is str)

    return Reads(
        chains("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"),
        chains("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"),
        names(*_ATTRIBUTES, "IMPORT_FROM", "LOAD_CONST"),
        names("IMPORT_NAME"),
        any(map(inspections, codes_in(code))),
    )


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"


def _steps(every: Sequence[dis.Instruction], at: int) -> tuple[Step, ...]:
    steps: list[Step] = []
    while at + 1 < len(every):
        first, second = every[at], every[at + 1]
        if first.opname in _ATTRIBUTES:
            steps.append((True, first.argval))
        elif first.opname in _CONSTANTS and _is_subscript(second):
            steps.append((False, first.argval))
            at += 1
        else:
            break
        at += 1
    return tuple(steps)


@lru_cache(maxsize=1024)
def inspections(code: CodeType) -> dict[int, Inspection]:
    """By the offset of an instruction."""
    every, found = _instructions(code), {}
    for at, each in enumerate(every):
        if each.opname == "LOAD_GLOBAL" and each.argval in ("type", "id", "hasattr", "getattr"):
            inside = list(takewhile(lambda later: not later.opname.startswith("CALL"), every[at + 1 :]))
            texts = tuple(
                one.argval for one in inside if one.opname == "LOAD_CONST" and type(one.argval) is str
            )
            # Not for `isinstance(x, type)`, where it is loaded as an argument.
            is_called = each.arg and each.arg & 1
            if is_called and not any(one.opname in ("BUILD_LIST", "BUILD_TUPLE") for one in inside):
                found[each.offset] = Inspection(
                    each.argval, _variables(inside), texts, any(map(_is_subscript, inside))
                )
        elif each.opname == "IS_OP" and type(every[at - 1].argval) is bool:
            found[each.offset] = Inspection("is", _variables([every[at - 2]])[-1:])
    return found


def _variables(instructions: Sequence[dis.Instruction]) -> tuple[str, ...]:
    loads = [
        each.argval for each in instructions if "LOAD_FAST" in each.opname or each.opname == "LOAD_DEREF"
    ]
    return tuple(name for load in loads for name in (load if isinstance(load, tuple) else (load,)))
