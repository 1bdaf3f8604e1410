"""What every array in a kernel can do, whatever it is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.ir.core import Value
from cubec.lang.limits import bounded
from cubec.lang.session import Misuse, NeedsTranslation, session
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.compounds import Compound
from cubec.lang.values.expr import Expr, assign, convert, describe, is_float_constant, subscript, validate
from cubec.lang.values.memory.subscripts import (
    Along,
    FromEnd,
    Length,
    as_length,
    is_negative,
    is_static,
    least,
    product,
    quotient,
)
from cubec.lang.values.placement import copying, recording
from cubec.lang.values.structs import Struct

Key = tuple[Any, ...]
"""For each axis, an `Along`, which removes it, or a slice."""
Packed = tuple[Any, ...]
"""A recipe for an array, less its run-time lengths and offsets: a function, and then its arguments."""


class Memory:
    """`t[i, j]` reads and writes an item, `t[i]` and `t[i, a:b]` are views, and `len(x)` is a length."""

    rank: int
    item_type: Struct | t.Type
    is_mutable: bool
    is_padded = False
    name: str | None = None

    # What each kind defines

    def _length(self, axis: int) -> Length:
        raise NotImplementedError

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        """A load, a store or an atomic. A struct is the list of its leaves."""
        raise NotImplementedError

    def _derived(self, change: Callable[[Any], Memory]) -> Memory:
        """Applies a change of shape, which only the arrays of plain items can make themselves."""
        return change(self)

    def _packed(self, lengths: list[Length]) -> Packed:
        raise NotImplementedError

    def _roots(self) -> Iterator[Value]:
        """The parameters or allocations that hold it."""
        raise NotImplementedError

    def _sources(self) -> Iterator[Memory]:
        """The arrays whose items at a position give its own item there."""
        yield self

    def _located(self, at: Sequence[Along]) -> tuple[Value, list[Expr]]:
        """An item as the IR names it."""
        raise Misuse(
            "this op needs a place in one whole array, or in part of one along its first axes",
            "give the arrays a first axis and choose along that, as in stages.at[k % 2, i]",
        )

    def _column(self, name: object) -> Memory | None:
        """One field or lane of every item, if that can be stored to alone."""
        return None

    @property
    def _is_atomic(self) -> bool:
        return isinstance(self.item_type, t.Atomic)

    def _place(self, at: Sequence[Along]) -> MemoryPlace:
        return MemoryPlace(self, tuple(at))

    # Shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self._length, range(self.rank)))

    @property
    def strides(self) -> tuple[Any, ...]:
        raise Misuse("an array of structs has no strides", "subscript it on each axis, or use its shape")

    @property
    def ndim(self) -> int:
        return self.rank

    @property
    def size(self) -> Any:
        return product(self.shape)

    @property
    def item(self) -> Any:
        item = self.item_type
        if isinstance(item, Struct):
            return getattr(item.make(convert(0, leaf) for leaf in item.leaves()), "type", item)
        return ValueType(item.element if isinstance(item, t.Atomic) else item)

    dtype = item

    @property
    def at(self) -> _Places:
        """`x.at[i]` names a place without reading it, for the matrix and asynchronous ops."""
        return _Places(self)

    @property
    def padded(self) -> Memory:
        """The same memory, where out of bounds a load gives 0 and a store is dropped, in every mode."""
        same = copy(self)
        same.is_padded = True
        return same

    @property
    def T(self) -> Memory:
        return self.transpose()

    def transpose(self, *axes: Any) -> Memory:
        order = [axis % self.rank for axis in _spread(axes)] or list(range(self.rank))[::-1]
        if sorted(order) != list(range(self.rank)):
            raise Misuse(f"{order} is not a permutation of {self.rank} axes", "name each axis once")
        return self._changed(lambda plain: plain._transposed(order))

    def reshape(self, *shape: Any) -> Memory:
        """The same items, in rows. One length may be -1."""
        given = _spread(shape)
        known = [as_length(each) for each in given if not is_negative(each)]
        if not given or len(given) > len(known) + 1:
            raise Misuse("a shape has one or more lengths, of which one may be -1", "write x.reshape(-1, 4)")
        size = self.size
        lengths = [quotient(size, product(known)) if is_negative(x) else as_length(x) for x in given]
        fits = product(lengths) == size
        if fits is False:
            raise Misuse(f"{size} items cannot take the shape {tuple(given)}", "keep the number of items")
        validate(fits, "{} items cannot take a shape of {} items", *map(subscript, (size, product(lengths))))
        return self._changed(lambda plain: plain._reshaped(lengths))

    def ravel(self) -> Memory:
        return self._changed(lambda plain: plain._reshaped([plain.size]))

    def view(self, item: object) -> Memory:
        """The same bytes as other items."""
        if isinstance(self.item_type, Struct):
            raise Misuse(f"an array of {self.item_type} has no view", 'take a field, as in x["name"]')
        return self._changed(lambda plain: plain._flat()._viewed(item))

    def _changed(self, change: Callable[[Any], Memory]) -> Memory:
        changed = self._derived(change)
        return changed.padded if self.is_padded else changed

    # Items

    def __getitem__(self, key: Any) -> Any:
        found = self._part(key)
        return found if isinstance(found, Memory) else self._read(found)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._check_mutable()
        found = self._part(key)
        found.fill(value) if isinstance(found, Memory) else self._write(found, value)

    def _check_mutable(self) -> None:
        root = next(self._roots())
        assert isinstance(root.ty, t.Container)
        if not self.is_mutable and root.ty.space is t.Space.GLOBAL:
            kind = "Tensor" if isinstance(root.ty, t.Tensor) else "Buffer"
            raise Misuse(f"{root.name or 'this memory'} is read-only", f"declare it Mut{kind}[…]")

    def _read(self, at: Sequence[Along]) -> Any:
        if t.is_value(self.item_type):  # type: ignore[arg-type]
            return self._access("load", at, [], self.is_padded)[0]
        if not isinstance(self.item_type, t.Atomic):
            return MemoryPlace(self, tuple(at))
        with recording() as ops:
            (value,) = self._access("atomic_load", at, [], self.is_padded)
        session().tentative.append((value.value, ops))
        value._atomic_item = MemoryPlace(self, tuple(at))
        return value

    def _write(self, at: Sequence[Along], value: Any) -> None:
        if t.is_integer(item := getattr(self.item_type, "element", self.item_type)) and _is_float(value):
            value = ValueType(item)(value)  # As in NumPy.
        self._place(at).access("atomic_store" if self._is_atomic else "store", value)

    def _part(self, key: Any) -> Memory | list[Along]:
        """A view, or the subscripts of an item."""
        if isinstance(key, str):
            if (column := self._column(key)) is None:
                raise Misuse(f"the items of {self} have no field '{key}'", "a subscript is an integer")
            return column
        parts = list(key) if isinstance(key, tuple) else [key]
        for place in [place for place, part in enumerate(parts) if part is ...][:1]:
            parts[place : place + 1] = [slice(None)] * (self.rank + 1 - len(parts))
        if len(parts) > self.rank:
            raise Misuse(f"{self} takes {self.rank} subscripts, not {len(parts)}", "give one for each axis")
        at = [part if type(part) is slice else self._along(axis, part) for axis, part in enumerate(parts)]
        if len(at) == self.rank and slice not in map(type, at):
            return at  # type: ignore[return-value]
        whole = (*at, *[slice(None)] * (self.rank - len(at)))
        return self._changed(lambda plain: plain._selected(whole))

    def _along(self, axis: int, given: Any) -> Along:
        if not is_negative(given):
            return Along(subscript(given))
        # `x.padded[j - 1]` strays on purpose, and must do the same whether or not its loop is unrolled.
        if self.is_padded and not isinstance(given, FromEnd):
            return Along(subscript(convert(int(given), t.I64)))
        position = self._length(axis) + int(given)
        return Along(subscript(convert(position, t.I64) if is_negative(position) else position))

    def fill(self, value: Any) -> None:
        """`x[:] = value`: a number or a struct for every item, or a sequence or an array of this shape."""
        self._check_mutable()
        if isinstance(value, Memory):
            self._check_copy(value)
            with copying():
                self._copy(value)
        elif self._is_sequence(value):
            self._expect_length(len(value))
            for position, item in enumerate(value):
                self[position] = item
        else:
            with session().builder.for_(subscript(self._length(0)).value) as counter:
                self[Expr(counter)] = value

    def _copy(self, source: Memory) -> None:
        count = self._length(0)
        if source.rank == self.rank:
            self._expect_length(source._length(0))
            count = least(count, source._length(0))  # So that neither side needs a check in the loop.
        with session().builder.for_(subscript(count).value) as counter:
            part = source[Expr(counter)] if source.rank == self.rank else source
            found = self._part(Expr(counter))
            found._copy(part) if isinstance(found, Memory) else self._write(found, part)

    def _is_sequence(self, value: Any) -> bool:
        """Whether it has one item for each of this array's, and is not itself an item."""
        item = self.item_type
        if isinstance(item, Struct) and not isinstance(value, np.ndarray):
            return type(value) is list and item.form.kind is not list
        if isinstance(value, tuple | list | np.ndarray):
            return True
        lanes = getattr(getattr(value, "type", None), "lanes", 1)
        return self.rank == 1 and lanes > 1 and not isinstance(item, t.Vector)

    def _expect_length(self, length: Length, axis: int = 0) -> None:
        own = self._length(axis)
        if is_static(own, length) and own != length:
            raise Misuse(f"{length} items do not match the length {own}", "match their numbers")
        if not is_static(own, length):
            own, length = subscript(own), subscript(length)
            validate(own == length, "{} items do not match the length {}", length, own)

    def _check_copy(self, source: Memory) -> None:
        if source.rank > self.rank:
            raise Misuse(f"{source} has more axes than {self}", "subscript it first")
        roots = set(self._roots())
        related = [each for each in source._sources() if each is not self and roots & set(each._roots())]
        if not all(map(self._is_apart_or_same, related)):
            raise Misuse(
                "these two parts of one array may overlap, so the order of the copy would matter",
                "copy the items in a loop",
            )

    def _is_apart_or_same(self, other: Memory) -> bool:
        return False

    def __len__(self) -> int:
        if not is_static(length := self._length(0)):
            raise NeedsTranslation(
                f"the length of {self} is known only when the kernel runs",
                "loop over it in a for statement, or take len(x) in a @cubec.func",
            )
        return int(length)

    def __iter__(self) -> Any:
        return (self[position] for position in bounded(range(len(self))))

    # `computed.py` defines the operators.
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None

    def __array_function__(self, function: Any, types: object, args: Any, keywords: Any) -> Any:
        if function not in (np.shape, np.ndim, np.size):
            self.__array__()  # Some functions would swallow this error, and give a wrong answer.
        return function._implementation(*args, **keywords)

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        raise NeedsTranslation(
            "this function of NumPy does not take an array of a kernel",
            "write a loop; docs/arrays-and-structs.md lists the functions that do",
        )

    def __deepcopy__(self, memo: object = None) -> NoReturn:
        raise Misuse(
            "a kernel cannot make a deep copy of an array", "write b = local(type, n), then b[:] = a"
        )

    copy = __deepcopy__

    def __getattr__(self, name: str) -> Any:
        has_fields = not name.startswith("_") and isinstance(vars(self).get("item_type"), Struct)
        if has_fields and (column := self._column(name)) is not None:
            return column
        raise AttributeError(f"'Memory' object has no attribute '{name}'", name=name, obj=self)

    def __str__(self) -> str:
        return f"an array of {self.item_type} with {self.rank} ax{'ei'[self.rank == 1]}s"

    def __repr__(self) -> str:
        return f"<{self}>"

    def _name(self, name: str) -> None:
        """After the first variable that holds it."""
        self.name = self.name or name
        for root in self._roots():
            root.name = root.name or name

    def _axis_name(self, axis: int) -> str:
        name = self.name or next(self._roots()).name
        return f"axis {axis} of " * (self.rank > 1) + (f"%{name}" if name else "memory")


def unpacked(packed: Packed, lengths: Iterator[Length]) -> Memory:
    made: Memory = packed[0](lengths, *packed[1:])
    return made


def _is_float(value: object) -> bool:
    return t.lane_of(value.ty) in t.FLOATS if isinstance(value, Expr) else is_float_constant(value)


def _spread(given: Sequence[Any]) -> list[Any]:
    return list(given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)


@dataclass(frozen=True, eq=False)
class MemoryPlace:
    """`x.at[i]`; also `x[i]` in a tensor map or an array of barriers, which give no value."""

    memory: Memory
    at: tuple[Along, ...]

    @property
    def subscripted(self) -> Any:
        value, subscripts = self.memory._located(self.at)
        return value[tuple(each.value for each in subscripts)]

    def access(self, opcode: str, *values: object) -> Any:
        if any(isinstance(getattr(value, "ty", None), t.Tile) for value in values):
            raise Misuse("one item cannot hold a tile", "use tile.store, or reduce the tile first")
        stored = [assign(value, self.memory.item._ty) for value in values]
        return next(iter(self.memory._access(opcode, self.at, stored, self.memory.is_padded)), None)

    def _refuse(self, *others: object) -> NoReturn:
        raise Misuse(f"a place in {self.memory} is not a value", "pass it to an op that takes a place")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __and__ = __or__ = __xor__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __str__ = _refuse


@dataclass(frozen=True)
class _Places:
    memory: Memory

    def __getitem__(self, key: Any) -> MemoryPlace:
        if isinstance(at := self.memory._part(key), Memory):
            raise Misuse(f"a place in {self.memory} takes one integer for each axis", "write t.at[i, 0]")
        return self.memory._place(at)


def atomic(opcode: str, item: object, *values: object) -> Any:
    place = getattr(item, "_atomic_item", item) if isinstance(item, Expr | Compound) else item
    if not (isinstance(place, MemoryPlace) and place.memory._is_atomic):
        given = f"an item of {place.memory}" if isinstance(place, MemoryPlace) else describe(item)
        count = {"atomic_load": 0, "atomic_cas": 2}.get(opcode, 1)
        raise Misuse(
            f"{opcode} takes an item of atomic memory, not {given}",
            f"declare it MutBuffer[Atomic[u32]], and write {opcode}(x[i]{', v' * count})",
        )
    return place.access(opcode, *values)
