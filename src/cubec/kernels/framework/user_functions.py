"""Calls a function of the user's, such as a map's or an activation, from one of the library's kernels."""

from collections.abc import Callable
from typing import Any

from cubec.lang.session import Misuse, session
from cubec.lang.translator.errors import At, users_call
from cubec.lang.translator.mapping import map_over_tiles
from cubec.lang.translator.python_functions import call
from cubec.lang.values.expr import Expr, common_type, describe, is_number


def one_number_from(function: Callable[..., Any], *arguments: Any) -> Any:
    """An error that has no line in the function is placed at the user's call of the operation."""
    with At(users_call()):
        session().always_validates = True  # The library's own accesses are unchecked.
        try:
            result = call(function, list(arguments), {})
        finally:
            session().always_validates = False
        if not is_number(result) or (isinstance(result, Expr) and len(result) > 1):
            name = getattr(function, "__name__", "the function")
            raise Misuse(f"{name} returned {describe(result)}", "return one number")
        # A Python number that no type holds must be refused here too.
        common_type(result)
        return result


def each_number_from(function: Callable[..., Any], tile: Any) -> Any:
    """The function sees one element at a time, even if it could take the whole tile."""
    return map_over_tiles("function", (tile,), lambda element: one_number_from(function, *element))
