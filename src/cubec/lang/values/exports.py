"""What the functions of `cubec.lang` have in common: a checked signature, which compounds may take over."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from cubec.lang.calls import check_keywords
from cubec.lang.session import Misuse, without_our_frames
from cubec.lang.values.compounds import overridable

_F = TypeVar("_F", bound=Callable[..., Any])
_IN_USAGE = {"item": "x[i]", "value": "v"}
"""An atomic function's first parameter is written as a subscript."""


def checked(function: _F, signature: inspect.Signature | None = None) -> _F:
    """Arguments that do not fit give an error with the right call. The function gets them by position."""
    name, known = function.__name__, signature or inspect.signature(function)
    positional = [each for each in known.parameters.values() if each.kind is not each.KEYWORD_ONLY]
    required = [each.name for each in positional if each.default is each.empty]
    usage = ", ".join(_IN_USAGE.get(each, each) if "item" in required else each for each in required)

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not keywords and len(required) <= len(args) <= len(positional):
            return function(*args)
        if "approx" in keywords and "approx" not in known.parameters:
            raise Misuse(f"{name} has no approximation", "leave out approx; docs/math.md lists those that do")
        check_keywords(known, keywords)
        try:
            bound = known.bind(*args, **keywords)
        except TypeError as error:
            raise Misuse(f"{name}: {error}", f"write {name}({usage})") from None
        return function(*bound.args, **bound.kwargs)

    call.__signature__ = known  # type: ignore[attr-defined]
    return cast(_F, without_our_frames(call))


def exported(function: _F, signature: inspect.Signature | None = None) -> _F:
    """`checked`, for a function that is written for scalars and the IR's vectors."""
    return cast(_F, checked(overridable(function.__name__, function), signature))
