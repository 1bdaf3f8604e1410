"""Memory. These ops allocate, read and write containers."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, ClassVar

from cubec import types as t
from cubec.ir.core import (
    Argument,
    Comptime,
    Effect,
    Literal,
    Op,
    Operand,
    Signature,
    Subscripted,
    TypingError,
    TypingSite,
    Untyped,
    Value,
    as_operand,
    expect_operands,
)


class Guard(StrEnum):
    """What an access does when it is out of bounds."""

    MODE = ""
    """Whatever the compile mode says."""
    PADDED = "padded"
    """A load gives 0 and a store is dropped."""
    INBOUNDS = "inbounds"
    """It never is: the author or a pass promises so."""


def guard_named(op: type[Op], flag: str | None) -> Guard:
    if flag not in (None, Guard.PADDED, Guard.INBOUNDS):
        raise TypingError(f"{op.opcode} takes no '{flag}'", "an access may end in padded or inbounds")
    return Guard(flag or "")


class Alloc(Op):
    """Creates a `var`, a `matrix`, or a local, shared or constant array.

    A `var` takes its initial value, and a `constant` takes a list with one literal per item or one per lane.
    A `var`, `local` or `matrix` is new each time the op runs, and a `matrix` starts as zeros. There is one
    `shared` array for each cube and call site.
    """

    effect = Effect.OBSERVES
    is_allocation = True
    takes_tiles = True

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        if len(arguments) == 1 and isinstance(arguments[0], list):
            return super().from_arguments(arguments[0], flag)
        return super().from_arguments(arguments, flag)

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return ([list(self.args)] if self.container.space is t.Space.CONSTANT else self.args), None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        ty, count = site.declared, len(site.types)
        if ty is None and count == 1 and site.types[0] is not None and t.is_value(site.types[0]):
            ty = t.Var(site.types[0])
        if ty is None:
            raise Untyped("nothing gives this alloc a type", "write one, as in %sum: var<f32> = alloc 0.0")
        if isinstance(ty, t.Var):
            if count != 1:
                raise TypingError("a var starts with one value", f"write %v: {ty} = alloc 0")
            return (ty.item,), (ty,)
        if not isinstance(ty, t.Array | t.Matrix):
            raise TypingError(f"alloc cannot give {ty}", "it gives a var, local, shared, constant or matrix")
        if isinstance(ty, t.Matrix):
            if count:
                raise TypingError("a matrix starts as zeros", "allocate it, then use matrix_fill")
            return (), (ty,)
        if ty.space is not t.Space.CONSTANT:
            if count:
                raise TypingError(f"{ty.space} memory has no first value", "allocate it, then store to it")
            return (), (ty,)
        if count not in (ty.length, ty.length * t.lanes_of(ty.item)):
            raise TypingError(f"{ty} needs {ty.length} values, not {count}", "list them: alloc [1, 2, 3]")
        return (ty.item if count == ty.length else t.lane_of(ty.item),) * count, (ty,)

    @property
    def container(self) -> t.Container:
        return container_type(self.result)

    def constant_lanes(self) -> list[int]:
        """The `Literal.value` of each lane of each item of a constant."""
        return [arg.value for arg in self.args if isinstance(arg, Literal) for _ in range(t.lanes_of(arg.ty))]


class Access(Op, family=True):
    """An op on one item. Its operands are the container, the subscripts, then `inputs` values."""

    inputs: ClassVar[int] = 0
    reads: ClassVar[bool] = True
    writes: ClassVar[bool] = False
    atomic: ClassVar[bool] = False
    takes_tiles = True
    detail: Guard

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        guard = guard_named(cls, flag)
        if len(arguments) != 1 + cls.inputs:
            form = f"{cls.opcode} %memory[%i]" + ", %value" * cls.inputs
            raise TypingError(f"{cls.opcode} takes {1 + cls.inputs} operands, not {len(arguments)}", form)
        first, *inputs = arguments
        container, subscripts = first if isinstance(first, Subscripted) else (first, ())
        if not isinstance(container, Value) or not isinstance(container.ty, t.Container):
            found = container.ty if isinstance(container, Value) else "a literal"
            remedy = "use extract or insert" if isinstance(found, t.Vector) else "alloc makes a var or array"
            raise TypingError(f"{cls.opcode} needs memory, not {found}", remedy)
        _expect_items(cls, container.ty)
        if len(subscripts) != container.ty.rank:
            rank = container.ty.rank
            raise TypingError(
                f"{container.ty} takes {rank or 'no'} subscript{'s' * (rank != 1)}, not {len(subscripts)}",
                f"write %{container.name or 'memory'}" + f"[{', '.join(['%i'] * rank)}]" * bool(rank),
            )
        operands = [container, *subscripts, *(as_operand(cls, value) for value in inputs)]
        return operands, guard

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        place = Subscripted(self.memory, self.subscripts) if self.subscripts else self.memory
        return [place, *self.values], self.detail or None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        container = _container_operand(cls, site)
        expect_operands(cls, site, 1 + container.rank + cls.inputs)
        item = container.item
        if isinstance(item, t.Atomic) and not cls.atomic:
            raise TypingError(f"{item} takes only atomic_ ops", f"use atomic_{cls.opcode}")
        if cls.atomic and not isinstance(item, t.Atomic):
            raise TypingError(f"{cls.opcode} needs atomic memory, not {item}", "declare the item atomic<T>")
        if isinstance(item, t.Opaque):
            raise TypingError(f"{cls.opcode} cannot touch a {item}", "only its own ops may")
        if cls.writes:
            expect_mutable(container)
        value = item.element if isinstance(item, t.Atomic) else item
        return (container, *(t.INDEX,) * container.rank, *(value,) * cls.inputs), (value,) * cls.reads

    @property
    def memory(self) -> Value:
        return self.args[0]

    @property
    def container(self) -> t.Container:
        return self.args[0].ty  # type: ignore[return-value]

    @property
    def subscripts(self) -> tuple[Value, ...]:
        return self.args[1 : len(self.args) - self.inputs]

    @property
    def values(self) -> tuple[Value, ...]:
        return self.args[len(self.args) - self.inputs :]

    @property
    def item(self) -> t.Type:
        """The type that is read or written."""
        return self.result.ty if self.reads else self.args[-1].ty


class Load(Access):
    """Reads an item. Write `load %var`, `load %b[%i]` or `load %t[%i, %j]`. Out of bounds, it gives 0."""

    effect = Effect.OBSERVES


class Store(Access):
    """`store %b[%i], %v` writes an item. A store that is out of bounds is dropped."""

    effect = Effect.ACTS
    inputs = 1
    reads = False
    writes = True


class Len(Op):
    """The number of items in a buffer, an array or a slice."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        return (_linear_operand(cls, site),), (t.INDEX,)


class TensorAxis(Op, family=True):
    detail: int

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        operands, _ = super().from_arguments(arguments, flag)
        axis = operands.pop() if len(operands) == 2 else None
        if isinstance(axis, Comptime) and t.element_of(axis.literal.ty).is_integer:
            return operands, t.NamedSize(axis.literal.value, axis.name)
        if type(axis) is not int:
            raise TypingError(f"{cls.opcode} takes a tensor and a literal axis", f"write {cls.opcode} %t, 0")
        return operands, axis

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [self.args[0], self.detail], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        tensor = _container_operand(cls, site)
        if not isinstance(tensor, t.Tensor):
            raise TypingError(f"{cls.opcode} needs a tensor, not {tensor}", "len gives a buffer's length")
        if not 0 <= site.detail < tensor.rank:
            raise TypingError(f"{tensor} has no axis {site.detail}", f"its axes are 0 to {tensor.rank - 1}")
        return (tensor,), (t.INDEX,)


class Shape(TensorAxis):
    """`shape %t, axis` is a tensor's extent on an axis. The axis must be a literal."""


class Stride(TensorAxis):
    """`stride %t, axis` is a tensor's stride on an axis, in items. The axis must be a literal."""


class Slice(Op):
    """`slice %b, start, stop` is a range of items. It excludes stop. Both ends are clamped to `%b`."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 3)
        parent = _linear_operand(cls, site)
        mutable = parent.mutable and (not isinstance(site.declared, t.Slice) or site.declared.mutable)
        return (parent, t.INDEX, t.INDEX), (t.Slice(parent.item, parent.space, mutable),)


class View(Op):
    """Reinterprets memory as items of another type.

    Write `%w: slice<u32, global> = view %b`. The view holds as many whole items as fit. If the old or the new
    item is atomic, both must be scalars of one size.

    `view %t, axis` gives a tensor of the same rank, whose items may be larger. A larger one is made of
    neighbours along that axis, whose stride must be 1, and must be aligned to its size.
    """

    feature = "memory_reinterpret"

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        operands, _ = super().from_arguments(arguments, flag)
        has_axis = len(operands) == 2 and type(operands[1]) is int
        return (operands[:1], operands[1]) if has_axis else (operands, None)

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [*self.args, *[self.detail] * (self.detail is not None)], None

    @classmethod
    def _of_tensor(cls, site: TypingSite) -> Signature:
        parent, view = site.types[0], site.declared
        if not (isinstance(parent, t.Tensor) and 0 <= site.detail < parent.rank):
            raise TypingError(f"{parent} has no axis {site.detail} to view", "only a tensor's view takes one")
        if not isinstance(view, t.Tensor) or view != t.Tensor(view.item, parent.rank, view.mutable):
            raise TypingError(
                "view needs the tensor type to give", f"write %w: tensor<u32, {parent.rank}> = view …"
            )
        if view.mutable:
            expect_mutable(parent)
        expect_viewable(parent.item, view.item, site.index_bits)
        if t.size_of(view.item, site.index_bits or 64) < t.size_of(parent.item, site.index_bits or 32):
            raise TypingError(f"a view of {parent} cannot have smaller items", "load an item and bitcast it")
        return (parent,), (view,)

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        if site.detail is not None:
            return cls._of_tensor(site)
        parent, view = _linear_operand(cls, site), site.declared
        if not isinstance(view, t.Slice):
            raise TypingError(
                "view needs the slice type to give", f"write %w: slice<u32, {parent.space}> = view …"
            )
        if view.mutable:
            expect_mutable(parent)
        expect_viewable(parent.item, view.item, site.index_bits)
        return (parent,), (t.Slice(view.item, parent.space, view.mutable),)


def expect_viewable(old: t.Type, new: t.Type, index_bits: int | None) -> None:
    items = (old, new)
    if any(isinstance(item, t.Opaque) for item in items):
        raise TypingError(f"{old} cannot be seen as {new}", "opaque items have no view")
    if index_bits and any(isinstance(item, t.Atomic) for item in items):
        sizes = {t.size_of(item, index_bits) for item in items}
        if len(sizes) > 1 or any(isinstance(item, t.Vector) for item in items):
            raise TypingError(
                f"{old} cannot be seen as {new}", "an atomic pairs only with a scalar of its own size"
            )


def container_type(value: Value) -> t.Container:
    assert isinstance(value.ty, t.Container)
    return value.ty


def _container_operand(op: type[Op], site: TypingSite) -> t.Container:
    container = site.types[0] if site.types else None
    if not isinstance(container, t.Container):
        raise TypingError(f"{op.opcode} needs memory, not {container or 'a literal'}", "name a container")
    _expect_items(op, container)
    return container


def _expect_items(op: type[Op], container: t.Container) -> None:
    if isinstance(container, t.Matrix | t.TensorMap):
        own = "matrix_" if isinstance(container, t.Matrix) else "tma_"
        raise TypingError(f"{op.opcode} cannot touch a {container}", f"only the {own} ops may")


def _linear_operand(op: type[Op], site: TypingSite) -> t.Container:
    container = _container_operand(op, site)
    if isinstance(container, t.Tensor | t.Var):
        remedy = "shape %t, axis gives a tensor's extents" if container.rank else "a var holds one value"
        raise TypingError(f"{op.opcode} needs a buffer, an array or a slice, not {container}", remedy)
    return container


def expect_mutable(container: t.Container) -> None:
    if not container.mutable:
        remedy = "use local memory" if container.space is t.Space.CONSTANT else f"declare it mut {container}"
        raise TypingError(f"{container} is read-only", remedy)
