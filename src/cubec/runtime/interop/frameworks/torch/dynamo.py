"""Keeps `torch.compile` out of cubec's code, so that a launch is a graph break and runs as it does eagerly.

Nothing here imports PyTorch or wraps a function, so a launch pays nothing for it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_REASON = "to put a launch in the graph, make it in a cubec.torch.op, which is a torch.library.custom_op"

_SKIPPED = "clients", "driver", "ir", "lang", "runtime", "target", "tile"
"""The packages that users call into, but for the library, whose functions lead to an operator."""

_waiting: dict[int, CodeType] = {}
"""The entry points that Dynamo has yet to be told of."""


def skip_in_dynamo(function: _Function) -> _Function:
    """Dynamo compiles neither this function nor any that it calls, such as the compiler's or the user's."""
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=_REASON)
    _waiting[id(function.__code__)] = function.__code__
    _tell_dynamo()
    return function


def trace_instead(function: Callable[..., Any], traceable: Callable[..., Any]) -> None:
    """Where compiled code calls an entry point, Dynamo traces the other function."""
    del vars(function)["_torchdynamo_disable"]
    vars(function)["_torchdynamo_inline"] = traceable


def _tell_dynamo() -> None:
    rules = sys.modules.get("torch._dynamo.trace_rules")
    if rules is None:
        return
    # The module may be half imported. And if these private names change, no import may fail for it.
    with suppress(AttributeError):
        skip_package, frames = rules.add, sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        while _waiting:
            frames.set_code_exec_strategy(_waiting.popitem()[1], skip)
        if not _Imports.skips_package:
            _Imports.skips_package = True
            for package in _SKIPPED:
                skip_package(f"cubec.{package}")


class _Imports:
    """An import hook that finds nothing. It only notices when Dynamo is being imported."""

    skips_package = False

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if _waiting:
            _tell_dynamo()


sys.meta_path.insert(0, _Imports)
