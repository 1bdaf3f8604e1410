"""Says what is wrong with the arguments of a call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

from cubec.diagnostics import CompileError, suggestion
from cubec.lang.session import Misuse, without_our_frames

_P = ParamSpec("_P")
_R = TypeVar("_R")


def mistyped_keyword(keywords: Iterable[str], known: Collection[str]) -> str:
    """Names the first keyword that is not known, and its likely spelling; "" if all are known."""
    for keyword in keywords:
        if keyword not in known:
            hint = suggestion(keyword, known)
            return f"there is no parameter '{keyword}'" + f"; {hint}" * bool(hint)
    return ""


def check_keywords(signature: inspect.Signature, keywords: Iterable[str]) -> None:
    """For a call in a kernel that has failed."""
    parameters = signature.parameters.values()
    if all(each.kind is not each.VAR_KEYWORD for each in parameters):
        named = [each.name for each in parameters if each.kind is not each.VAR_POSITIONAL]
        if cause := mistyped_keyword(keywords, named):
            raise Misuse(cause, f"it takes {', '.join(named) or 'its arguments by position'}")


def checked_call(example: str, module: str = "cubec") -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """For a decorator of ours: arguments that do not fit it give a CompileError, with the example."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        signature = inspect.signature(function)

        @wraps(function)
        def call(*args: _P.args, **keywords: _P.kwargs) -> _R:
            try:
                signature.bind(*args, **keywords)
            except TypeError as error:
                cause = mistyped_keyword(keywords, signature.parameters) or error
                raise CompileError.at(None, f"{module}.{function.__name__}: {cause}", example) from None
            return function(*args, **keywords)

        return without_our_frames(call)

    return decorate
