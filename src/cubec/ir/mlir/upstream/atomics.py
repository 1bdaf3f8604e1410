"""The atomics of the `memref` dialect."""

from collections.abc import Callable

from cubec import types as t
from cubec.ir.core import Value
from cubec.ir.mlir.upstream.arith import Rule, combining
from cubec.ir.mlir.upstream.attributes import Malformed
from cubec.ir.mlir.upstream.scalars import ScalarBuilder
from cubec.ir.mlir.upstream.translation import OpSite, reads, values_only
from cubec.ir.mlir.upstream.views import Indices, MemRefView

_KINDS = (
    ("addf", "atomic_add"),
    ("addi", "atomic_add"),
    ("andi", "atomic_and"),
    ("assign", "atomic_swap"),
    ("maximumf", None),
    ("maxnumf", "atomic_max"),
    ("maxsi", "atomic_max"),
    ("maxui", None),
    ("minimumf", None),
    ("minnumf", "atomic_min"),
    ("minsi", "atomic_min"),
    ("minui", None),
    ("mulf", None),
    ("muli", None),
    ("ori", "atomic_or"),
    ("xori", "atomic_xor"),
)
"""By their numbers in MLIR 22: the `arith` op, and the atomic op that does the same."""


@reads("memref.atomic_rmw")
def _read_modify_write(site: OpSite) -> Value:
    b, value, memref, indices = site.b, site.scalar(0), site.memref(1), site.indices(2)
    if (number := site.attributes.integer("kind")) not in range(len(_KINDS)):
        raise Malformed(f"there is no kind {number}")
    kind, opcode = _KINDS[number]
    rule: Rule = (lambda b, old, new: new) if kind == "assign" else combining(kind, value.ty)
    if opcode and memref.is_atomic:
        old: Value = b.op(opcode, memref.item(b, indices), value)
        return old
    return _update(b, memref, indices, lambda old: rule(b, old, value))


@reads("memref.generic_atomic_rmw")
def _generic(site: OpSite) -> Value:
    def change(old: Value) -> Value:
        (new,) = values_only(site.run(site.op.regions[0], [old], "memref.atomic_yield"))
        value: Value = new.item()
        return value

    return _update(site.b, site.memref(0), site.indices(1), change)


def _update(
    b: ScalarBuilder, memref: MemRefView, indices: Indices, change: Callable[[Value], Value]
) -> Value:
    """Gives the old value. Private memory needs no atomic op."""
    first = memref.read(b, indices)
    if not memref.is_atomic:
        memref.write(b, indices, change(first))
        return first

    def bits(value: Value) -> Value:
        element = t.element_of(value.ty)
        return b.bitcast(value, type=t.UNSIGNED[element.bits]) if element.is_float else value

    item = memref.item(b, indices)
    with b.loop(carry=[first]) as (expected,):
        found = b.atomic_cas(item, expected, change(expected))
        with b.if_(b.eq(bits(found), bits(expected))):
            b.break_(found)
        b.yield_(found)
    return b.results()[0]
