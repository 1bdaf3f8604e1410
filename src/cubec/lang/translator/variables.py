"""Python variables that run-time control flow assigns. Each becomes a var, or if it has parts, several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from cubec import types as t
from cubec.lang.session import Decision, Misuse, Restart, Widened, session
from cubec.lang.translator.array_variables import ArrayVariable
from cubec.lang.translator.optionals import Maybe, as_maybe, zeros_like
from cubec.lang.translator.references import Holder, count_references, variables
from cubec.lang.values.compounds import Compound, overrider
from cubec.lang.values.expr import Expr, as_number, convert, describe, emit, is_number
from cubec.lang.values.memory import Memory, PlainMemory
from cubec.lang.values.objects import Aliases, is_mutable, is_older, leaves, split, track
from cubec.lang.values.placement import is_visible
from cubec.lang.values.promotion import Number, beside_sentinel, holds, is_sentinel, own_type, promote
from cubec.lang.values.structs import Form

_UNSET = object()
_MAX_PARTS = 1024
References = Callable[[], Counter[int]]


class Cell(Holder):
    """Holds a value across run-time control flow. Its first value decides how.

    A number goes in a var, whose type is the common type of all its values. Widening that type starts the
    translation again. A tuple or a struct gets a cell for each part, and `get` then makes a copy. An array
    goes in an `ArrayVariable`. An object that is the same on every path is kept as it is.
    """

    def __init__(
        self,
        what: str,
        name: str | None = None,
        depth: int | None = None,
        is_in_loop: bool = False,
        may_be_none: bool = False,
    ) -> None:
        self._may_be_none = may_be_none
        self._optional: Decision | None = None
        self._what = what
        self._name = name
        self._depth = depth or session().builder.depth
        self._is_in_loop = is_in_loop
        self._subject: tuple[object, ...] = session().place, what
        self._var: Any = None
        self._decision: Decision = 0, None
        self._literals: list[Number] | None = []
        """What it has been given, while all were Python numbers and it has not been read."""
        self._is_read = False
        self._is_sentinel: bool | None = None
        """Whether its only floats are constants such as `math.inf`. None until it has had a float."""
        self._integers: set[t.Type] = set()
        self._counts: list[Expr] | None = []
        """Its loads, while it has held only non-negative Python integers, and so may yet be a `u64`."""
        self._tile: t.Tile | None = None
        """The first that it has been given."""
        self._form: Form | None = None
        self._parts: list[Cell] = []
        self._aliases = Aliases()
        self._array: ArrayVariable | None = None
        self._fixed: object = _UNSET

    @property
    def is_set(self) -> bool:
        return self._var is not None or bool(self._form or self._array) or self._fixed is not _UNSET

    @property
    def gives_mutable(self) -> bool:
        """Whether each `get` makes a new object that the kernel can change."""
        return self._form is not None and (
            is_mutable(self._form.kind) or any(x.gives_mutable for x in self._parts)
        )

    def objects(self) -> list[object]:
        return [self._fixed, *(each for part in self._parts for each in part.objects())]

    def get(self) -> Any:
        if self._var is not None:
            self._literals, self._is_read = None, True
            value: Expr = emit("load", self._var)
            value.is_sentinel = bool(self._is_sentinel)
            if self._counts is not None and t.lane_of(value.ty) in (t.I32, t.I64):
                value.joins = (t.U64,)
                self._counts.append(value)
            return value
        if self._form:
            made = self._form.make([part.get() for part in self._parts])
            if is_mutable(self._form.kind):
                self._aliases.add(track(made))
            return made
        if self._array:
            return self._array.get()
        if self._fixed is _UNSET:
            raise Misuse(f"{self._what} has no value yet", "give it one before the loop or the if")
        return self._fixed

    def set(self, value: Any, references: References | None = None, is_shared: bool = False) -> None:
        """`references` counts the ways in which each mutable object can be reached from here on."""
        if self._var is not None and type(value) is Expr:
            return self._store(value)
        if isinstance(compound := overrider([value]), Compound):
            value = compound
        if self._may_be_none:
            value = self._with_presence(value)
        if not self.is_set:
            self._begin(value)
        if self._form:
            references = references or cache(lambda: count_references([*variables(), ((0, ""), value)]))
            self._set_parts(value, references, is_shared)
        elif self._array and isinstance(value, Memory):
            self._array.set(value)
        elif (
            self._fixed is _UNSET and not self._array and not isinstance(value, Compound) and is_number(value)
        ):
            self._store(as_number(value))
        elif value is not self._fixed and not (isinstance(value, str) and value == self._fixed):
            self._take_apart(value)
        return None

    def _with_presence(self, value: Any) -> Any:
        """Once it has had both None and something else, it holds a `Maybe`."""
        current = session()
        self._optional = self._optional or current.next_decision()
        if zeros := current.hints.get(self._optional):
            return as_maybe(value, zeros)
        if type(value) is Maybe:
            zeros = zeros_like(value.value)
        elif self.is_set and (value is None) != (self._fixed is None):
            zeros = zeros_like(self.get() if value is None else value)
        if zeros:
            current.revise(self._optional, zeros, reorders=True)
            raise Restart
        return value

    def _begin(self, value: Any) -> None:
        form = session().lesson(self._subject)
        if form and not self._fits(form, value):
            form = None
        if isinstance(value, Memory) and (form or not self._may_stay(value)):
            self._array = ArrayVariable(self._depth, self._name, self._is_in_loop)
        elif form or ((found := split(value)) and not self._may_stay(value) and (form := found[0])):
            if len(form.names) > _MAX_PARTS:
                raise Misuse(f"{self._what} has over {_MAX_PARTS:,} items", "keep them in local(type, n)")
            self._form = form
            self._parts = [Cell(self._what, self._name, self._depth, self._is_in_loop) for _ in form.names]
            for name, part in zip(form.names, self._parts, strict=True):
                part._subject = *self._subject, name
        elif not is_number(value):
            self._fixed = value

    def _may_stay(self, value: Any) -> bool:
        """Whether it can be used as it is after the branch or the loop, if no other value comes."""
        if isinstance(value, Memory):
            return isinstance(value, PlainMemory) and is_visible(value.value, self._depth)
        if isinstance(value, tuple | Compound):
            return False
        held = [each for each in leaves(value) if isinstance(each, Expr | Memory)]
        return (is_mutable(type(value)) or not held) and all(
            is_visible(each.value, self._depth) if type(each) is Expr else self._may_stay(each)
            for each in held
        )

    @staticmethod
    def _fits(form: Any, value: Any) -> bool:
        if form is Memory:
            return isinstance(value, Memory)
        found = split(value)
        if found is None:
            return issubclass(form.kind, Compound) and is_number(value)
        return found[0].kind is form.kind and set(found[0].names) == set(form.names)

    def _take_apart(self, value: Any) -> None:
        """A second value has come, so the translation must start again with a var for each part."""
        found, first = split(value), 0 if self._var is not None else self._fixed
        form = Memory if isinstance(value, Memory) else found and found[0]
        if not (form and self._fits(form, first)):
            raise self._mismatch(value)
        session().learn(self._subject, form)

    def _mismatch(self, value: Any) -> Misuse:
        remedy = "only numbers, arrays, and tuples, lists and structs of one form can be chosen at run time"
        if value is None or self._fixed is None:
            remedy = "in place of None use a value of the other kind, such as one whose distance is math.inf"
        return Misuse(
            f"{self._what} cannot be {describe(value)} on one path and something else on another", remedy
        )

    def _set_parts(self, value: Any, references: References, is_shared: bool) -> None:
        form = self._form
        assert form is not None
        if not self._fits(form, value):
            raise self._mismatch(value)
        if found := split(value):
            by_name = dict(zip(found[0].names, found[1], strict=True))
            parts = [by_name[name] for name in form.names]
        else:
            parts = form.kind._parts_of(value, len(form.names))  # type: ignore[attr-defined]
        is_shared = is_shared or is_older(value)
        if is_mutable(form.kind):
            tracked = track(value)
            is_shared = is_shared or references()[id(value)] > 1 or tracked.is_shared(references())
            if is_shared:
                tracked.is_anchored |= is_older(value)
                blocks = list(session().builder._open)[self._depth :]
                self._aliases.add(tracked, blocks[0] if self._is_in_loop and blocks else None)
            else:
                self._aliases.take_over(tracked)
        each_of(
            partial(cell.set, part, references, is_shared)
            for cell, part in zip(self._parts, parts, strict=True)
        )

    def _store(self, number: Expr | Number) -> None:
        current = session()
        types, numbers = ([number.ty], []) if isinstance(number, Expr) else ([], [number])
        if types and isinstance(types[0], t.Tile):
            self._keep_shape(types[0])
        if self._var is None:
            self._decision = current.next_decision()
            ty = current.hints.get(self._decision) or promote(types, numbers)
            self._var = current.builder.declare(ty, depth=self._depth, name=self._name)
        held = self._var.ty.item
        lane = t.lane_of(types[0]) if types and self._decision not in current.hints else None
        literals = self._literals
        if isinstance(lane, t.Element) and literals and all(holds(lane, each) for each in literals):
            wanted = types[0]
        else:
            wanted = promote([self._as_seen_by(number, held), *types], numbers)
        wanted = self._without_rounding(number, wanted)
        if wanted != held:
            current.revise(self._decision, wanted)
            if self._is_read:
                raise Widened
            # Nothing has the old type, so one walk can find the hints for many variables.
            self._var = current.builder.declare(wanted, depth=self._depth, name=self._name)
        self._literals = None if types or literals is None else [*literals, *numbers]
        emit("store", self._var, convert(number, wanted))

    def _keep_shape(self, tile: t.Tile) -> None:
        """To broadcast the smaller would change its sums, and what a store of it covers."""
        first = self._tile = self._tile or tile
        if tile.shape != first.shape:
            raise Misuse(
                f"{self._what} cannot have the shape {first.shape} on one path and {tile.shape} on another",
                "give it one shape, with keepdims=True, t[:, None] or tile.broadcast_to",
            )

    def _as_seen_by(self, number: Expr | Number, held: t.Type) -> t.Type:
        """No type holds both `i32` and `u64`, but a sum that starts from 0 can be either."""
        counts = self._counts
        if not (isinstance(number, int) and number >= 0):
            self._counts = None
        if counts is None or self._counts is not None:
            return held
        if isinstance(number, Expr) and t.lane_of(number.ty) is t.U64:
            return t.like(held, t.U64)
        may_be_negative = not isinstance(number, Expr) or t.element_of(number.ty).is_signed
        if may_be_negative and any(each.has_joined for each in counts):
            promote([held, t.U64], [])  # Which refuses.
        return held

    def _without_rounding(self, number: Expr | Number, ty: t.Type) -> t.Type:
        if isinstance(number, Expr) and not t.element_of(number.ty).is_float:
            self._integers.add(number.ty)
        elif isinstance(number, Expr):
            self._is_sentinel = number.is_sentinel and self._is_sentinel is not False
        elif self._is_sentinel is None and is_sentinel(number):
            self._is_sentinel = True
        return beside_sentinel(ty, self._integers) if self._is_sentinel else ty


def each_of(stores: Iterable[Callable[[], None]]) -> None:
    """Runs them all, so that one translation finds every variable that needs a wider type."""
    is_widened = False
    for store in stores:
        try:
            store()
        except Widened:
            is_widened = True
    if is_widened:
        raise Widened


def carried(start: Any, value: Any) -> Any:
    """The next value of a variable that an unrolled loop starts from a Python number, and has read.

    It gets the type that it would have in a run-time loop.
    """
    if isinstance(start, tuple) and isinstance(value, tuple) and len(start) == len(value):
        return tuple.__new__(type(value), list(map(carried, start, value)))
    is_plain = isinstance(value, Expr) and isinstance(t.lane_of(value.ty), t.Element)
    if not (is_plain and is_number(start)) or isinstance(start, Expr | np.integer):
        return value
    first = as_number(start)
    assert not isinstance(first, Expr)
    joins_u64 = t.lane_of(value.ty) is t.U64 and isinstance(first, int) and first >= 0
    ty = value.ty if joins_u64 else promote([own_type(first), value.ty], [])
    has_sentinel = is_sentinel(first) and (value.is_sentinel or not t.element_of(value.ty).is_float)
    result = Expr(convert(value, beside_sentinel(ty, [value.ty]) if has_sentinel else ty).value)
    result.is_sentinel = has_sentinel
    return result
