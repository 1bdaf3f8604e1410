"""Python's own functions, for when an argument is known only at run time."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import reduce
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.lang.calls import check_keywords
from cubec.lang.inspection.libraries import is_ours
from cubec.lang.limits import bounded
from cubec.lang.parameters.owners import StandIn
from cubec.lang.session import Misuse, session
from cubec.lang.translator.array_functions import OF_ARRAYS
from cubec.lang.translator.effects import refusing_effects
from cubec.lang.translator.iteration import ITERATORS, Items, RunTimeRange, length_of, mapped, positions
from cubec.lang.translator.math_functions import MATH
from cubec.lang.translator.numpy_functions import OF_TILES, numpy_form
from cubec.lang.translator.ordering import extreme, in_order
from cubec.lang.translator.ordinary import operate, translated
from cubec.lang.translator.tables import either
from cubec.lang.translator.type_queries import ANSWERS, refusing_inspections
from cubec.lang.translator.variables import carried
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.complex_numbers import COMPLEX_FUNCTIONS, Complex
from cubec.lang.values.compounds import Overriding, overrider
from cubec.lang.values.expr import (
    Expr,
    apply,
    choose,
    convert,
    emit,
    is_float_constant,
    is_number,
    is_tile,
    select,
    truth,
)
from cubec.lang.values.memory import Memory
from cubec.lang.values.objects import is_struct_class, leaves, split
from cubec.lang.values.promotion import promote_elements
from cubec.lang.values.quotients import clamped
from cubec.lang.values.reflection import no_text
from cubec.lang.values.vectors import Vector
from cubec.support.signatures import signature_of


@dataclass(frozen=True, eq=False, repr=False)
class FormatString:
    """An f-string: its pieces are strings and values."""

    pieces: tuple[object, ...]

    def _refuse(self, *others: object) -> NoReturn:
        raise no_text()

    __eq__ = __hash__ = __repr__ = _refuse


def is_run_time(value: object) -> bool:
    kind: Any = type(value)
    if kind is Expr or issubclass(kind, Memory | FormatString | Overriding | RunTimeRange | Items):
        return True
    if issubclass(kind, tuple | list):
        return any(map(is_run_time, value))  # type: ignore[call-overload]
    return is_struct_class(kind) and any(isinstance(leaf, Expr | Memory) for leaf in leaves(value))


def _pieces(item: Any) -> list[object]:
    if isinstance(item, FormatString):
        return [piece for part in item.pieces for piece in _pieces(part)]
    if type(item) is Complex:
        return ["complex(", item.real, ", ", item.imag, ")"]
    if isinstance(item, Vector):
        item = list(item)
    if not (is_run_time(item) and (found := split(item))):
        return [item]
    (kind, names), parts = found
    names = getattr(kind, "_fields", names)
    labels = [f", {name}=" if isinstance(name, str) else ", " for name in names]
    inner = [piece for label, part in zip(labels, parts, strict=True) for piece in (label, *_pieces(part))]
    inner[0] = inner[0][2:]  # type: ignore[index]
    if kind is list:
        return ["[", *inner, "]"]
    return (
        ["(", *inner, ",)" if len(item) == 1 else ")"]
        if kind is tuple
        else [f"{kind.__name__}(", *inner, ")"]
    )


def template(items: Iterable[object], sep: str | None = None) -> tuple[str, list[Expr]]:
    """What `print` shows, with `{}` for each of the run-time values."""
    pieces: list[object] = []
    if any(map(is_tile, leaves(items))):
        raise Misuse("print cannot show a tile", "print one element, as in t[0, 0], or store the tile")
    for item in items:
        pieces += [" " if sep is None else sep] * bool(pieces) + _pieces(item)
    text = "".join(
        "{}" if isinstance(piece, Expr) else str(piece).replace("{", "{{").replace("}", "}}")
        for piece in pieces
    )
    return text, [piece for piece in pieces if isinstance(piece, Expr)]


def _print(*items: object, sep: str | None = None) -> None:
    text, values = template(items, sep)
    emit("print", text, *values)


def _extreme(opcode: str) -> Callable[..., Any]:
    never_chosen = math.inf if opcode == "min" else -math.inf

    def of_two(a: Any, b: Any) -> Any:
        if _has_fields([a, b]):
            return extreme(opcode == "min", [(a, a), (b, b)])[1]
        for number, other in ((a, b), (b, a)):
            is_integer = isinstance(other, Expr) and not t.element_of(other.ty).is_float
            if is_integer and is_float_constant(number) and number == never_chosen:
                return other
            if isinstance(number, Expr) and number.ratio and (is_integer or type(other) is int):
                return clamped(opcode, number, other)
        if (compound := overrider([a, b])) is not None:
            return compound._apply(opcode, of_two, [a, b], {})
        return choose(opcode, a, b) if is_run_time([a, b]) else (min if opcode == "min" else max)(a, b)

    return lambda *items, default=None: reduce(of_two, items[0] if len(items) == 1 else items)


def _by_key(function: Any, args: list[Any], key: Any = None, **options: Any) -> Any:
    """`sorted`, or `min` or `max` with a key."""
    items = list(args[0]) if len(args) == 1 else args
    pairs = [(item if key is None else call(key, [item], {}), item) for item in items]
    if not is_run_time([value for value, _ in pairs]):
        values = (value for value, _ in pairs)
        return function(items, key=lambda _: next(values), **options)
    function([0], **options)  # Which refuses a wrong option.
    if function is sorted:
        return in_order(pairs, bool(options.get("reverse")))
    return extreme(function is min, pairs)[1]


def _total(operate: Callable[[Any, Any], Any], neutral: int) -> Callable[..., Any]:
    """`sum` or `math.prod`, with the types of a loop."""

    def total(items: Iterable[Any], /, start: Any = neutral) -> Any:
        return reduce(lambda so_far, item: carried(start, operate(so_far, item)), bounded(items), start)

    return total


def _vote(opcode: str) -> Callable[[Iterable[Any]], Any]:
    return lambda items: reduce(lambda a, b: apply(opcode, a, b, adjust=lambda ty: ty), map(truth, items))


def _wide_float(x: Expr) -> Any:
    element = t.element_of(x.ty)
    result = ValueType(promote_elements(element, session().default_float))(x)
    result.ratio = x.ratio if element.is_float else (x, 1)
    return result


_AT_RUN_TIME: dict[object, Callable[..., Any]] = {
    print: _print,
    len: length_of,
    range: lambda *bounds: RunTimeRange(bounds),
    min: _extreme("min"),
    max: _extreme("max"),
    all: _vote("and"),
    any: _vote("or"),
    str: lambda x: FormatString((x,)),
    repr: lambda x: FormatString((x,)),
    bool: truth,
    sum: _total(operator.add, 0),
    math.prod: _total(operator.mul, 1),
    float: _wide_float,
    **MATH,
    **COMPLEX_FUNCTIONS,
}


def _has_fields(choices: list[Any]) -> bool:
    """`select` itself takes numbers, complex ones too, and vectors."""
    return not is_number(choices[0]) and overrider(choices) is None


def is_translated(function: Any) -> bool:
    """Whether it is one of cubec's, or a func, so that any ordinary Python in it is called through `call`."""
    inner = function.__func__ if isinstance(function, MethodType) else function
    return is_ours(
        inner.__globals__.get("__name__") if type(inner) is FunctionType else type(inner).__module__
    )


def call(function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Calls any function, or the form of it that takes run-time values."""
    is_builtin = isinstance(function, type | BuiltinFunctionType)
    if is_builtin and function in ANSWERS and args and isinstance(args[0], Expr | Memory | Overriding):
        return ANSWERS[function](*args, **keywords)
    if (function is type or function is isinstance) and args and isinstance(args[0], FormatString):
        return function("", *args[1:])
    if function is type and len(args) == 1 and type(args[0]) is StandIn:
        session().guards.value(args[0].__class__)
        return args[0].__class__
    if function is map and args and (args[0] is type or args[0] is id):
        return (call(args[0], [item], {}) for item in args[1])
    if is_builtin and any(isinstance(each, Memory | RunTimeRange | Items) for each in args):
        if function in ITERATORS:
            return ITERATORS[function](*args, **keywords)
        if function is map:
            return mapped(lambda items: call(args[0], items, {}), *args[1:])
    if function is select and len(args) == 3 and type(args[0]) is Expr and _has_fields(args[1:]):
        return either(convert(args[0], t.BOOL), *args[1:])
    if (function is sorted and len(args) == 1) or (
        (function is min or function is max) and "key" in keywords
    ):
        return _by_key(function, args, **keywords)
    if id(function) in OF_ARRAYS and any(isinstance(each, Memory) for each in args):
        return OF_ARRAYS[id(function)](*args, **keywords)
    if id(function) in OF_TILES and any(map(is_tile, leaves(tuple(args)))):
        return OF_TILES[id(function)](*args, **keywords)
    if function is np.ndindex and is_run_time(args):
        return positions(*args)
    if function is abs and len(args) == 1:
        return operate(abs, *args)
    if is_builtin and function in _AT_RUN_TIME:
        args = [list(bounded(arg)) if isinstance(arg, GeneratorType | map) else arg for arg in args]
        kind: Any = type(args[0]) if args else None
        is_struct = kind and function in (bool, len, float, int) and is_struct_class(kind)
        operands = [*args, *keywords.values()] if function is complex else args
        if function is print or (is_run_time(operands) and not is_struct):
            name, function = function.__name__, _AT_RUN_TIME[function]
            if (compound := overrider(args)) is not None:
                return compound._apply(name, function, args, keywords)
            try:
                inspect.signature(function).bind(*args, **keywords)
            except TypeError as error:
                raise Misuse(f"in a kernel, {name}: {error}", "leave out its optional arguments") from None
    elif (form := numpy_form(function)) and is_run_time([*args, *keywords.values()]):
        return form(*args, **keywords)
    else:
        function = translated(function, [*args, *keywords.values()])
    guards = session().guards
    is_harmless = not (guards.may_be_impure or guards.inspects) or is_translated(function)
    try:
        if is_harmless or (is_builtin and function in _AT_RUN_TIME and not keywords):
            return function(*args, **keywords)
        with ExitStack() as checks:
            if guards.may_be_impure:
                checks.enter_context(refusing_effects(function, [*args, *keywords.values()]))
            if guards.inspects:
                checks.enter_context(refusing_inspections())
            return function(*args, **keywords)
    except TypeError:
        # A wrapper of the user's may take keywords that the function inside it does not.
        is_users = isinstance(function, FunctionType) and not is_ours(function.__globals__.get("__name__"))
        with suppress(TypeError, ValueError):  # A builtin may have no signature.
            check_keywords(signature_of(function, follow_wrapped=not is_users), keywords)
        raise
