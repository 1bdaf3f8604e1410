"""`@tile.kernel`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, overload

from cubec.lang.calls import checked_call
from cubec.lang.kernels import PythonKernel, Size
from cubec.lang.session import without_our_frames
from cubec.lang.translator.funcs import Func
from cubec.options import Passes, listed_passes

_Function = Callable[..., None]


@overload
def kernel(function: _Function, /) -> PythonKernel: ...
@overload
def kernel(
    *,
    units: Size | None = ...,
    stages: Size | None = ...,
    index: int | None = ...,
    fast_math: bool | Sequence[str] = ...,
    mode: str | None = ...,
    opt_level: int = ...,
    passes: Passes | None = ...,
) -> Callable[[_Function], PythonKernel]: ...
@checked_call("write @tile.kernel, or with hints, @tile.kernel(units=128, stages=3)", "tile")
def kernel(
    function: _Function | None = None,
    /,
    *,
    units: Size | None = None,
    stages: Size | None = None,
    index: int | None = None,
    fast_math: bool | Sequence[str] = False,
    mode: str | None = None,
    opt_level: int = 2,
    passes: Passes | None = None,
) -> Any:
    """Marks a function as a kernel of tiles. It is launched, tuned and compiled as a `@cubec.kernel` is.

    `units` for each cube and `stages` of loads in flight are hints, which change only the speed. Each may be
    the name of a `Comptime` parameter.
    """
    sizes = {"cube_dim": None, "units": units, "stages": stages}
    attributes = {
        "tiled": True,
        "index": index,
        "fast_math": [fast_math] if isinstance(fast_math, str) else fast_math,
    }
    options = {"mode": mode, "opt_level": opt_level, "passes": listed_passes(passes)}

    def made(function: Any, depth: int) -> PythonKernel:
        plain = function.__func__ if isinstance(function, classmethod | staticmethod) else function
        return PythonKernel(Func(plain, sys._getframe(depth)), sizes, attributes, options)

    return made(function, 4) if function is not None else without_our_frames(lambda given: made(given, 3))
