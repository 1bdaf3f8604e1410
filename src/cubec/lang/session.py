"""What the parts of the frontend share while one kernel is being translated."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar

from cubec import types as t
from cubec.diagnostics import CubecError, Location
from cubec.lang.inspection.guards import Guards
from cubec.runtime.interop.registry import entry_point
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir import Builder
    from cubec.ir.core import Op, Value
    from cubec.lang.translator.frames import Frame
    from cubec.lang.values.launch_sizes import SharedSizes
    from cubec.lang.values.memory import Memory
    from cubec.lang.values.objects import Tracked

Decision = tuple[int, object]
"""A key of `Session.hints`: a guess's number and its place, or 0 and the subject of a lesson."""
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


class Missing(Misuse, AttributeError):
    """A missing attribute, about which `hasattr` can still ask."""


class NeedsTranslation(Misuse):
    """Ordinary Python asked for what only a translation of it can give, such as a run-time value's truth."""


class LanesWanted(BaseException):
    """A tensor of vectors has no view of one lane, so this parameter must be passed as a tensor of lanes."""

    def __init__(self, path: str) -> None:
        self.path = path


class Restart(BaseException):
    """The translation cannot go on from a decision that has been revised, and so starts again."""


class Widened(Restart):
    """A variable needs a wider type than it was read with. The other variables may still be looked at."""


@dataclass
class Session:
    """One walk of a kernel's syntax tree.

    A walk must guess, for example at the type of a variable that a loop will assign. When a guess turns out
    wrong, it records the right answer in `hints`, and the kernel is walked again with a new session. There
    are two kinds of hint. A *decision* is one guess, numbered in the order of the walk (`next_decision` and
    `revise`). A *lesson* holds for a function or a source position, wherever the walk meets it (`learn`).
    """

    builder: Builder
    properties: DeviceProperties
    index_bits: int
    bound: dict[object, Any]
    """The type of each type variable, and the value of each compile-time parameter by name."""
    hints: dict[Decision, Any]
    """What earlier walks have found out. All the sessions of a translation share it."""
    inline: Callable[..., Any]
    """Translates a call of a func, from the func, its arguments and its keywords."""
    guards: Guards = field(default_factory=Guards)
    default_float: t.Element = t.F32
    """The type of a float that is made of Python numbers and integers alone."""
    widens: bool = True
    """Whether narrow integers compute in 32 bits. `kernels.map` does without, to find its result's type."""
    always_validates: bool = False
    """Whether faults are reported whatever the mode, as in a user's function that the library calls."""
    is_tiled: bool = False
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
    """The calls being translated, the outermost first."""
    mutation_guards: list[Guards] = field(default_factory=list)
    """For each open block of run-time control, the Python objects that are older than it."""

    callee: object = None
    """The function that a call expression is about to call, with no ordinary Python in between."""

    older: dict[int, object] = field(default_factory=dict)
    """What was read out of an opaque object, and so is older than the kernel, by its id."""
    tracked: dict[int, Tracked] = field(default_factory=dict)
    """The objects whose changes need a store or a check, by their id."""
    arrays: list[Memory] = field(default_factory=list)
    """The parameters and allocations. Their numbers, unlike their values, outlive a restart."""
    tables: dict[object, Memory] = field(default_factory=dict)
    """The constants that hold Python's tables, by their contents."""
    tentative: list[tuple[Value, list[Op]]] = field(default_factory=list)
    """Loads from atomic memory, each with its ops. An unused one, as in `atomic_add(x[i], v)`, is removed."""
    late_reads: list[tuple[Op, Op, set[t.Space]]] = field(default_factory=list)
    """Where arithmetic on arrays was written, where an item of it is read, and where its operands lie."""
    copy_start: Op | None = None
    """Where the copy of an array that is now being written began."""

    draw: Location | None = None
    """The first call during which a global generator of random numbers moved on."""
    shared_sizes: SharedSizes | None = None
    took_entropy: bool = False
    """Whether a library read the system's entropy, which it may not have used."""

    def next_decision(self) -> Decision:
        self.decisions += 1
        return self.decisions, self.place

    def revise(self, decision: Decision, hint: object, reorders: bool = False) -> None:
        """Corrects a guess. `reorders` drops the later decisions' hints, whose numbers will change.

        They are kept otherwise, since finding them again would take exponential time.
        """
        for later in [each for each in self.hints if reorders and each[0] > decision[0]]:
            del self.hints[later]
        self.hints[decision] = hint
        self.is_revised = True

    def lesson(self, subject: object) -> Any:
        """What an earlier walk passed to `learn` for this subject, or None."""
        return self.hints.get((0, subject))

    def learn(self, subject: object, lesson: object) -> NoReturn:
        self.revise((0, subject), lesson, reorders=True)
        raise Restart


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
