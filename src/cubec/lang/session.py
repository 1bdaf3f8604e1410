"""What the parts of the frontend share while one kernel is being translated."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from cubec import types as t
from cubec.diagnostics import CubecError, Location
from cubec.lang.inspection.guards import Guards
from cubec.runtime.interop.registry import entry_point
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir import Builder
    from cubec.lang.translator.frames import Frame
    from cubec.lang.values.launch_sizes import SharedSizes

Decision = tuple[int, Location | None]
"""Its number, in the order in which decisions are made, and its place."""
_P = ParamSpec("_P")
_R = TypeVar("_R")


class Misuse(CubecError):
    """Something in a kernel is wrong. The translator adds the user's line."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(f"{message}; {remedy}" if remedy else message)
        self.message = message
        self.remedy = remedy


def without_our_frames(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """The user's line is in an error's message, and our frames would bury it."""

    @entry_point
    @wraps(function)
    def call(*args: _P.args, **keywords: _P.kwargs) -> _R:
        try:
            return function(*args, **keywords)
        except CubecError as error:
            error.__traceback__ = None
            raise

    return call


class Restart(BaseException):
    """The translation cannot go on from a decision that has been revised, and so starts again."""


@dataclass
class Session:
    builder: Builder
    properties: DeviceProperties
    index_bits: int
    bound: dict[object, Any]
    """The type of each type variable, and the value of each compile-time parameter by name."""
    hints: dict[Decision, Any]
    """They outlive a restart."""
    inline: Callable[..., Any]
    """Translates a call of a func, from the func, its arguments and its keywords."""
    guards: Guards = field(default_factory=Guards)
    default_float: t.Element = t.F32
    """The type of a float that is made of Python numbers and integers alone."""
    widens: bool = True
    """Whether narrow integers compute in 32 bits. `kernels.map` does without, to find its result's type."""
    always_validates: bool = False
    """Whether faults are reported whatever the mode, as in a user's function that the library calls."""
    decisions: int = 0
    place: Location | None = None
    """Of the expression or statement being translated."""
    is_revised: bool = False
    """Whether a decision has turned out wrong, so that this translation serves only to find hints."""
    steps: int = 0
    depth: int = 0
    ops: int = 0
    """These three are counted against `limits.py`."""
    frames: list[Frame] = field(default_factory=list)
    """The calls being translated."""
    mutation_guards: list[Guards] = field(default_factory=list)
    """For each open block of run-time control, the Python objects that are older than it."""

    draw: Location | None = None
    """The first call during which a global generator of random numbers moved on."""
    shared_sizes: SharedSizes | None = None
    took_entropy: bool = False
    """Whether a library read the system's entropy, which it may not have used."""

    def next_decision(self) -> Decision:
        self.decisions += 1
        return self.decisions, self.place

    def revise(self, decision: Decision, hint: object, reorders: bool = False) -> None:
        """Later hints stay unless their order will change: finding them again takes exponential time."""
        for later in [each for each in self.hints if reorders and each[0] > decision[0]]:
            del self.hints[later]
        self.hints[decision] = hint
        self.is_revised = True


CURRENT: ContextVar[Session | None] = ContextVar("cubec.lang", default=None)


KEEPS_CALLS = ContextVar("cubec.lang.calls", default=False)
"""Whether an op's place has the calls of funcs that led to it. That takes time, and the explorer wants it."""


def session() -> Session:
    current = CURRENT.get()
    if current is None:
        raise Misuse(
            "this works only inside a kernel", "use it in a function marked @cubec.kernel or @cubec.func"
        )
    return current
