"""Containers: how each is declared, and the accesses to it."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from cubec import types as t
from cubec.artifact import FaultWord
from cubec.codegen.msl.scope import MslScope
from cubec.codegen.msl.values import Expression, MslType, is_nan
from cubec.codegen.structured import Extents
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.passes.analysis.arrays import ARRAY_ALIGNMENT

_SPACES = {
    t.Space.GLOBAL: "device",
    t.Space.SHARED: "threadgroup",
    t.Space.LOCAL: "thread",
    t.Space.CONSTANT: "constant",
}
_ATOMICS: dict[type[Op], str] = {
    ops.AtomicLoad: "load",
    ops.AtomicStore: "store",
    ops.AtomicSwap: "exchange",
    ops.AtomicAdd: "fetch_add",
    ops.AtomicSub: "fetch_sub",
    ops.AtomicMin: "fetch_min",
    ops.AtomicMax: "fetch_max",
    ops.AtomicAnd: "fetch_and",
    ops.AtomicOr: "fetch_or",
    ops.AtomicXor: "fetch_xor",
}
_LINE_WIDTH = 100


class MslArray(NamedTuple):
    """An array or a pointer."""

    name: str
    stored: MslType
    """What one subscript of it gives."""
    extents: Extents[Expression]

    def item(self, subscripts: Sequence[Expression]) -> str:
        return f"{self.name}[{_offset(subscripts, self.extents.strides)}]"


class MslMemory:
    def __init__(self, scope: MslScope, coherent: bool) -> None:
        self.scope = scope
        self.places: dict[Value, MslArray] = {}
        self.constants: list[str] = []
        """Declarations for the top of the file, where Metal wants them."""
        self._coherent = coherent

    def stored_form(self, container: t.Container) -> MslType:
        form = self.scope.form(container.item)
        if form.element is t.BOOL:
            # A byte that is neither 0 nor 1, as in fresh memory or through a view, is no valid `bool`.
            form = form._replace(element=t.U8)
        if isinstance(container.item, t.Atomic) and form.element.is_float:
            # `atomic_float` is for device memory alone, and compare-and-swap must compare bits.
            form = MslType(t.U32)
        return MslType(form.element) if container.space is t.Space.CONSTANT else form

    def pointer_type(self, container: t.Container, item: str | None = None) -> str:
        qualifiers = _SPACES[container.space]
        if not isinstance(container.item, t.Atomic):
            if container.space is t.Space.GLOBAL and self._coherent:
                qualifiers = f"coherent(device) {qualifiers}"
            if container.space is not t.Space.CONSTANT and not container.mutable:
                qualifiers += " const"
        return f"{qualifiers} {item or self._item_type(container)}*"

    def _item_type(self, container: t.Container) -> str:
        return "atomic_" * isinstance(container.item, t.Atomic) + str(self.stored_form(container))

    def declare_constant(self, op: ops.Alloc, name: str) -> None:
        stored, lanes = self.stored_form(op.container), op.constant_lanes()
        if any(is_nan(stored.element, lane) for lane in lanes):
            # No constant expression gives a NaN of chosen bits.
            stored = MslType(t.UNSIGNED[stored.bits])
        items = ", ".join(stored.literal(lane).text.replace(" ", "") for lane in lanes)
        listed = textwrap.indent(textwrap.fill(items, _LINE_WIDTH, break_on_hyphens=False), "  ")
        self.constants.append(f"{_alignment(op)}constant {stored} {name}[{len(lanes)}] = {{\n{listed}\n}};")
        self._place_array(op, name, stored)

    def allocate(self, op: ops.Alloc) -> None:
        scope, container = self.scope, op.container
        if not isinstance(container, t.Array):
            scope.define(op.result, scope[op.args[0]].parts(), mutable=True)
        elif container.space is not t.Space.CONSTANT:
            name = scope.name(op.result)
            array = f"{self._item_type(container)} {name}[{int(container.length)}]"
            # An index that came from an uninitialised variable would let the compiler drop its check.
            declaration = f"threadgroup {array}" if container.space is t.Space.SHARED else f"{array} = {{}}"
            scope.line(f"{_alignment(op)}{declaration};")
            self._place_array(op, name, self.stored_form(container))

    def _place_array(self, op: ops.Alloc, name: str, stored: MslType) -> None:
        assert isinstance(op.container, t.Array)
        self.places[op.result] = MslArray(
            name, stored, Extents([self.scope.index.literal(op.container.length)])
        )

    def place_fault_buffer(self, op: Op, name: str) -> None:
        self.places[op.result] = MslArray(
            name, MslType(t.U32), Extents([self.scope.index.literal(FaultWord.END)])
        )

    def view(self, op: ops.View) -> None:
        container, name = ops.container_type(op.result), self.scope.name(op.result)
        stored, item = self.stored_form(container), None
        if stored.lanes == 1 and not isinstance(container.item, t.Atomic):
            # The compiler takes scalars of two types to be apart. Vectors and atomics may alias anything.
            item = self.scope.namer.fresh(f"{name}_item")
            self.scope.line(f"typedef {stored} __attribute__((may_alias)) {item};")
        pointer = self.pointer_type(container, item)
        self.scope.line(f"{pointer} {name} = ({pointer}){self.places[op.args[0]].name};")
        index = self.scope.index
        extents = self.places[op.args[0]].extents.viewed(
            op, index.bits, index.literal(1), lambda items, shift: Expression(f"({items} >> {shift})", index)
        )
        self.places[op.result] = MslArray(name, stored, extents)

    def access(self, op: ops.Access) -> None:
        scope = self.scope
        if isinstance(op.container, t.Var):
            self._access_var(op)
            return
        place, form = self.places[op.memory], scope.form(op.item)
        subscripts = [scope[subscript] for subscript in op.subscripts]
        if (tests := place.extents.tests(op, subscripts)) is None:
            if op.outputs:
                scope.define(op.result, form.literal(0).parts())
            return
        inside = " && ".join(f"{subscript} < {length}" for subscript, length in tests)
        item = place.item(subscripts)
        if isinstance(op, ops.AtomicAccess):
            parts = [self._atomic(op, Expression(item, place.stored), form)]
        elif isinstance(op, ops.Store):
            stored = [part.to(place.stored.element) for part in scope[op.values[0]].parts()]
            parts = Expression(item, place.stored).assignments(stored)
        elif op.container.space is t.Space.CONSTANT:
            parts = _read_constant(place, subscripts[0], form)
        else:
            parts = [part.to(form.element).text for part in Expression(item, place.stored).parts()]
        if not op.outputs or (op.atomic and not op.is_used):
            scope.perform(parts, inside)
        elif not inside:
            scope.define(op.result, parts)
        elif form.lanes == 1:
            scope.define(op.result, [f"{inside} ? {parts[0]} : {form.literal(0)}"])
        else:
            result = scope.define(op.result, form.literal(0).parts(), mutable=True)
            scope.perform(result.assignments(parts), inside)

    def _access_var(self, op: ops.Access) -> None:
        variable = self.scope[op.memory]
        if op.outputs:
            self.scope.define(op.result, variable.parts())
        else:
            self.scope.perform(variable.assignments(self.scope[op.values[0]].parts()))

    def _atomic(self, op: ops.AtomicAccess, item: Expression, form: MslType) -> str:
        address, stored = f"&{item}", item.form
        if form.element.is_float and isinstance(op, ops.AtomicAdd):
            address, stored = f"(device atomic_float*){address}", form
        operands = ", ".join([address, *(self.scope[value].bits_as(stored).text for value in op.values)])
        if isinstance(op, ops.AtomicCas):
            call = f"cubec::compare_and_swap({operands})"
        else:
            call = f"atomic_{_ATOMICS[type(op)]}_explicit({operands}, memory_order_relaxed)"
        return Expression(call, stored).bits_as(form).text if op.is_used else call


def _alignment(op: ops.Alloc) -> str:
    viewed = any(isinstance(user, ops.View) for user in op.result.users())
    return f"alignas({ARRAY_ALIGNMENT}) " * viewed


def _offset(subscripts: Sequence[Expression], strides: Sequence[Expression]) -> str:
    if not strides:
        return subscripts[0].text if subscripts else "0"
    return " + ".join(f"{index} * {stride}" for index, stride in zip(subscripts, strides, strict=True))


def _read_constant(place: MslArray, index: Expression, form: MslType) -> list[str]:
    """Constant memory is declared lane by lane."""
    offsets = (
        [f"{index} * {form.lanes} + {lane}" for lane in range(form.lanes)] if form.lanes > 1 else [index.text]
    )
    lanes = [Expression(f"{place.name}[{offset}]", place.stored) for offset in offsets]
    if form.element is t.BOOL:
        return form.group([lane.to(t.BOOL) for lane in lanes])
    return form.group([lane.bits_as(MslType(form.element)) for lane in lanes])
