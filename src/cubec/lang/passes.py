"""The `passes` of a Python kernel: when they must run again, and the parameters that they add."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from cubec.diagnostics import LaunchError
from cubec.lang.calls import mistyped_keyword
from cubec.lang.inspection.guards import Guards
from cubec.options import CompileOptions

if TYPE_CHECKING:
    from cubec.ir import Module


def rewritten(
    module: Module, unchanged: Callable[[], bool], options: CompileOptions
) -> tuple[Module, Callable[[], bool]]:
    """The module after the passes, and a test that also covers what they read."""
    from cubec.driver.own_passes import run_own_passes

    result, guards = run_own_passes(module, options)[0], Guards()
    for each in filter(callable, options.passes):
        function = inspect.unwrap(getattr(each, "func", each))
        function = getattr(function, "__func__", function)
        for code in (function, type(function).__call__):
            if isinstance(code, FunctionType):
                guards.code(code)  # So it counts as the user's, even if it is installed.
        guards.value(each)
    if guards.is_incomplete:
        text = str(result)
        guards.replace_reads(lambda: str(run_own_passes(module, options)[0]) == text)
    reads_same = guards.unchanged()
    return result, lambda: unchanged() and reads_same()


def split_arguments(
    signature: inspect.Signature, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any], Sequence[Any], dict[str, Any]]:
    """Those of the function, by position and by name, and then the others."""
    own = signature.parameters
    count = sum(each.kind < each.KEYWORD_ONLY for each in own.values())
    others = {name: value for name, value in keywords.items() if name not in own}
    return args[:count], {name: keywords[name] for name in keywords if name in own}, args[count:], others


def added_arguments(
    kernel: str,
    signature: inspect.Signature,
    added: Sequence[str],
    args: Sequence[Any],
    named: dict[str, Any],
) -> list[Any]:
    """One for each of the `added` parameters, in order."""
    given = dict(zip(added, args, strict=False))
    if len(args) > len(added):
        cause = "too many positional arguments"
    elif twice := given.keys() & named.keys():
        cause = f"multiple values for argument '{min(twice)}'"
    elif not (cause := mistyped_keyword(named, [*added, *signature.parameters])):
        given |= named
        if len(given) == len(added):
            return [given[name] for name in added]
        missing = next(name for name in added if name not in given)
        cause = f"there is no argument for '{missing}', which a pass has added"
    names = ", ".join([*signature.parameters, *added])
    raise LaunchError(f"kernel '{kernel}' takes a cube count, then ({names}): {cause}")
