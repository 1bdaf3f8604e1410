"""A call being translated, and its variables."""

from __future__ import annotations

import builtins
import types
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from cubec import types as t
from cubec.diagnostics import Location
from cubec.lang.session import Misuse, session
from cubec.lang.translator.errors import name_hint
from cubec.lang.translator.funcs import Func
from cubec.lang.translator.reads import outside
from cubec.lang.translator.scopes import LostVariable, UndefinedName
from cubec.lang.translator.variables import Cell, carried
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.expr import Expr, emit, validate
from cubec.lang.values.matrices import OpHandle
from cubec.lang.values.memory import Memory
from cubec.lang.values.objects import holds_mutable

if TYPE_CHECKING:
    from cubec.lang.translator.constructs import Construct

_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)  # From Python 3.15 on.


@dataclass
class OpenBlock:
    """A block of the IR that a frame has opened for run-time control flow."""

    is_loop: bool = False
    construct: Construct | None = None
    wrappers: ExitStack = field(default_factory=ExitStack)
    """The `if not returned` blocks that enclose the rest of it."""


class Frame:
    def __init__(self, func: Func, is_kernel: bool = False, around: Frame | None = None) -> None:
        self.func = func
        self.around = around
        """For a comprehension, the frame that it is in."""
        self.is_kernel = is_kernel
        self.caller: Location | None = around.caller if around else None
        """The place of the call, under `KEEPS_CALLS`."""
        self.arguments: tuple[object, ...] = ()
        self.variables: dict[str, Any] = {}
        """A value, or the Cell that holds it."""
        self.depths: dict[str, int] = {}
        """How deep in the IR's blocks each variable was last bound."""
        self.unsure: frozenset[str] = frozenset()
        """The variables that only some paths to here assign."""
        self._flags: dict[str, Any] = {}
        """For those that are read where they may have no value, a var that says whether they have one."""
        self.starts: dict[str, Any] = {}
        """The value before the loop, of each variable that an open unrolled loop assigns."""
        self.carried: set[str] = set()
        """Those of `starts` that the loop has read, and so carries from one iteration to the next."""
        self.counters: set[str] = set()
        """The targets of its unrolled loops."""
        self.regions = [OpenBlock()]
        self.returns = 0
        """How many returns under run-time control have been met."""
        self.result = Cell("the result", "result", may_be_none=True)
        self.returned: Any = None
        self.depth = session().builder.depth or 1  # A kernel's frame is older than its block.
        self._checked: frozenset[str] = session().lesson((func.definition, "unsure")) or frozenset()

    def get(self, name: str) -> Any:
        if name in self.unsure:
            self._check_assigned(name)
        if name in self.variables:
            value = self.variables[name]
            if name in self.starts:
                self.carried.add(name)
            value = value.get() if type(value) is Cell else value
            if type(value) is Expr:  # The common case, on which a failing `isinstance` is slow.
                return value
            if isinstance(value, Iterator) and self.depths.get(name, 0) < session().builder.depth:
                raise Misuse("an iterator cannot be used up under run-time control", "make it a tuple first")
            return value
        if self.around is not None:
            return self.around.get(name)
        if self.func.enclosing is not None:
            if self.func.liveness.assigned_in(self.func.definition).get(name):
                raise Misuse(f"'{name}' has no value here", "pass it in, and return its new value")
            return self.func.enclosing.get(name)
        value = outside(self._outside(name))
        if isinstance(value, TypeVar) and value in session().bound:
            return ValueType(found) if isinstance(found := session().bound[value], t.Type) else found
        return value

    def _check_assigned(self, name: str) -> None:
        value = self.variables.get(name)
        if name not in self.variables or (type(value) is Cell and not value.is_set):
            raise Misuse(f"'{name}' may have no value here", "give it one before the if or the loop")
        if name not in self._flags:
            session().learn((self.func.definition, "unsure"), self._checked | {name})
        validate(emit("load", self._flags[name]), f"'{name}' has no value here")

    def super(self) -> Any:
        """What `super()` means here."""
        method = self
        while outer := method.around or method.func.enclosing:
            method = outer
        if (
            "__class__" not in method.func.function.__code__.co_freevars
            or not method.func.signature.parameters
        ):
            raise Misuse("super() has no class here", "call it in a method, or write super(Class, instance)")
        return super(method.get("__class__"), method.get(next(iter(method.func.signature.parameters))))

    @property
    def is_in_loop(self) -> bool:
        """One that runs at run time."""
        return any(region.is_loop for region in self.regions)

    def is_counter(self, name: str) -> bool:
        return name in self.counters or bool(self.around and self.around.is_counter(name))

    def has(self, name: str) -> bool:
        """Whether it is a local variable or a parameter, here or in a function around this one."""
        outer = self.around or self.func.enclosing
        return name in self.variables or bool(outer and outer.has(name))

    def _outside(self, name: str) -> Any:
        function, guards = self.func.function, session().guards
        code = function.__code__
        if name in code.co_freevars and function.__closure__:
            cell = function.__closure__[code.co_freevars.index(name)]
            guards.cell(cell)
            return cell.cell_contents
        if name in (*code.co_varnames, *code.co_cellvars):
            raise Misuse(f"'{name}' has no value here", "assign it first, before any if or loop that uses it")
        if name in self.func.scope.variables:
            return self.func.scope.variables[name]
        if name in self.func.scope.lost:
            raise LostVariable(name)
        if type(function.__globals__.get(name)) is _LAZY_IMPORT:  # Python would import it at this use.
            function.__globals__[name] = function.__globals__[name].resolve()
        guards.name(function.__globals__, name)
        for namespace in (function.__globals__, vars(builtins)):
            if name in namespace:
                return namespace[name]
        raise UndefinedName(name, name_hint(name, [*self.variables, *function.__globals__]))

    def set(self, name: str, value: Any) -> None:
        self.unsure -= {name}
        if name in self._checked:
            if name not in self._flags:
                self._flags[name] = session().builder.declare(t.BOOL, depth=self.depth, name=f"has_{name}")
            emit("store", self._flags[name], True)
        # An object may yet be changed in place, so it goes into the var only when the block ends.
        if type(cell := self.variables.get(name)) is Cell and not holds_mutable(value):
            cell.set(value)
        else:
            if name in self.carried:
                value = carried(self.starts[name], value)
            elif isinstance(value, Expr):
                self.starts.pop(name, None)
            self.variables[name] = value
            self.depths[name] = session().builder.depth
        if isinstance(value, Expr | OpHandle) and value.value.name is None:
            value.value.name = name
        elif isinstance(value, Memory):
            value._name(name)
