"""Translates an ordinary function as a func, once Python has failed to run it on run-time values."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import imul, mul
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from cubec.diagnostics import CompileError
from cubec.lang.inspection.libraries import is_library
from cubec.lang.session import NeedsTranslation, session
from cubec.lang.translator.funcs import Func, PythonFunc
from cubec.lang.values.compounds import Overriding
from cubec.lang.values.expr import Expr, is_number
from cubec.lang.values.memory import Memory
from cubec.lang.values.objects import leaves

_SUBJECT = "ordinary functions"
_NO_UFUNCS = re.compile(r"ufunc.*'Expr'|'Expr'.*ufunc|does not support ufuncs", re.DOTALL)


def note_failure(error: BaseException) -> None:
    """If the error shows that an ordinary function must be translated, starts again to do that."""
    is_numpys = isinstance(error, TypeError) and bool(_NO_UFUNCS.search(str(error)))
    is_method = isinstance(error, AttributeError) and isinstance(error.obj, Memory)
    if not (is_numpys or is_method or isinstance(error, NeedsTranslation)):
        return
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    codes = {frame.f_code for frame in frames if not is_library(frame.f_globals.get("__name__"))}
    known = session().lesson(_SUBJECT) or frozenset()
    if new := {code for code in codes if not code.co_flags & inspect.CO_GENERATOR} - known:
        session().learn(_SUBJECT, known | new)


def translated(function: Any, args: Sequence[Any]) -> Any:
    """What to call in a function's place, which is mostly the function."""
    if not (failed := session().lesson(_SUBJECT)):
        return function
    if type(function) is FunctionType:
        has_values = any(isinstance(leaf, Expr | Memory | Overriding) for leaf in leaves(tuple(args)))
        if function.__code__ in failed and (has_values or function.__closure__):
            with suppress(CompileError):  # Without its source, the first error is the one to report.
                return PythonFunc(Func(function, None))
        return function
    if type(function) is MethodType:
        return MethodType(translated(function.__func__, [function.__self__, *args]), function.__self__)
    if type(function) is partial:
        inner = translated(function.func, [*function.args, *args, *function.keywords.values()])
        return partial(inner, *function.args, **function.keywords)
    if isinstance(function, type):
        initialise = _method(function, "__init__", args)
        return partial(_constructed, function, initialise) if initialise else function
    call = _method(type(function), "__call__", [function, *args])
    return partial(call, function) if call else function


def for_optionals(function: Any) -> Callable[[], Any] | None:
    """A factory for the function as a func, which can take a `Maybe`. None if it cannot be one."""
    if type(function) is MethodType:
        inner = for_optionals(function.__func__)
        return inner and (lambda: MethodType(inner(), function.__self__))
    if type(function) is PythonFunc:
        return (lambda: function) if function._names_its_arguments else None
    if type(function) is not FunctionType or is_library(function.__globals__.get("__name__")):
        return None
    flags = function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR)
    return None if flags else lambda: PythonFunc(Func(function, None))


def _constructed(kind: Any, initialise: Callable[..., None], /, *args: Any, **keywords: Any) -> Any:
    made = object.__new__(kind)
    initialise(made, *args, **keywords)
    return made


def _method(kind: type, name: str, args: Sequence[Any]) -> Any:
    """Its translation, or None if it needs none."""
    plain = getattr(kind, name, None)
    plain = plain.fget if type(plain) is property else plain
    return found if type(plain) is FunctionType and (found := translated(plain, args)) is not plain else None


def operate(operator: Callable[..., Any], *operands: Any) -> Any:
    """A function of the module `operator`, or `abs`, whose special method may be an ordinary function."""
    if session().lesson(_SUBJECT):
        name, first = operator.__name__.rstrip("_"), operands[0]
        is_plain = name.startswith("i") and name != "invert" and not hasattr(first, f"__{name}__")
        name = name[is_plain:]
        reflects = len(operands) == 2 and is_number(first)
        owner, *others = operands[::-1] if reflects else operands
        method = _method(type(owner), f"__{'r' * reflects}{name}__", operands)
        if method and (result := method(owner, *others)) is not NotImplemented:
            return result
    if operator in (mul, imul) and _repeats(*operands):
        return operands[1].__rmul__(operands[0])  # Which says what the class lacks.
    if any(isinstance(operand, np.integer) for operand in operands):
        with np.errstate(over="ignore"):  # It wraps, as it does at run time.
            return operator(*operands)
    return operator(*operands)


def _repeats(sequence: object, count: object) -> bool:
    """Whether Python would repeat a tuple a run-time number of times, without asking the number first."""
    return isinstance(count, Expr) and getattr(type(sequence), "__mul__", None) is tuple.__mul__


def read_attribute(owner: Any, name: str) -> Any:
    if session().lesson(_SUBJECT) and type(getattr(type(owner), name, None)) is property:
        getter = _method(type(owner), name, [owner])
        return getter(owner) if getter else getattr(owner, name)
    return getattr(owner, name)
