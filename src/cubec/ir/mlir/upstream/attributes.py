"""Reads the types and attributes of ops that xDSL has parsed without knowing their dialects."""

from typing import TypeVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr

from cubec import types as t
from cubec.ir.core import TypingError

_Kind = TypeVar("_Kind", bound=Attribute)

DYNAMIC = builtin.DYNAMIC_INDEX
INDEX = t.I64
"""MLIR's `index` is signless and as wide as a pointer. The `narrow` pass finds where 32 bits will do."""
MAX_LANES = 4096

_FLOATS = {"f16": t.F16, "bf16": t.BF16, "f32": t.F32, "f64": t.F64, "f8E4M3FN": t.E4M3, "f8E5M2": t.E5M2}
_SPACES = {
    **dict.fromkeys(("0", "1", "global"), t.Space.GLOBAL),
    **dict.fromkeys(("3", "workgroup"), t.Space.SHARED),
    **dict.fromkeys(("4", "constant"), t.Space.CONSTANT),
    **dict.fromkeys(("5", "private"), t.Space.LOCAL),
}


class Malformed(ValueError):
    """MLIR's own verifier would refuse the op."""


def name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, builtin.UnregisteredOp) else op.name


def element_of(ty: Attribute) -> t.Element:
    """Of a scalar or a vector. A signless integer is held as a signed one."""
    lane = ty.element_type if isinstance(ty, builtin.VectorType) else ty
    if isinstance(lane, builtin.IndexType):
        return INDEX
    if isinstance(lane, builtin.IntegerType) and lane.bitwidth in (1, *t.SIGNED):
        family = t.UNSIGNED if lane.signedness.data is builtin.Signedness.UNSIGNED else t.SIGNED
        return t.BOOL if lane.bitwidth == 1 else family[lane.bitwidth]
    if isinstance(lane, builtin.AnyFloat) and lane.name in _FLOATS:
        return _FLOATS[lane.name]
    raise TypingError(
        f"cubec has no type for {lane}", f"use index, i1, i8, i16, i32, i64, {', '.join(_FLOATS)}"
    )


def shape_of(ty: Attribute) -> tuple[int, ...]:
    """Of a vector. A scalar's is empty."""
    if not isinstance(ty, builtin.VectorType):
        return ()
    if ty.get_num_scalable_dims() or not 1 <= ty.element_count() <= MAX_LANES:
        raise TypingError(f"cubec has no type for {ty}", f"use a fixed size of up to {MAX_LANES} elements")
    return ty.get_shape()


def item_of(memref: builtin.MemRefType) -> t.Type:
    element, shape = element_of(memref.element_type), shape_of(memref.element_type)
    if not isinstance(memref.element_type, builtin.VectorType):
        return element
    if len(shape) != 1 or shape[0] not in t.VECTOR_LANES:
        remedy = "use vectors of 2, 4, 8, 16, 32 or 64 elements, or a memref of scalars with vector.load"
        raise TypingError(f"memory cannot hold {memref.element_type}", remedy)
    return t.Vector(element, shape[0])


def space_of(memref: builtin.MemRefType) -> t.Space:
    """The numbers are NVVM's and AMDGPU's."""
    match memref.memory_space:
        case builtin.NoneAttr():
            return t.Space.GLOBAL
        case builtin.IntegerAttr() as number if str(number.value.data) in _SPACES:
            return _SPACES[str(number.value.data)]
        case builtin.UnregisteredAttr() as named if named.value.data.strip() in _SPACES:
            return _SPACES[named.value.data.strip()]
        case builtin.OpaqueAttr() as opaque if opaque.ident.data == "affine":
            raise _affine_layout("this memref")
    remedy = "use #gpu.address_space<global>, <workgroup> or <private>"
    raise TypingError(f"cubec has no memory space for {memref.memory_space}", remedy)


def strides_of(memref: builtin.MemRefType) -> tuple[int | None, ...] | None:
    """None for the row-major layout. A dynamic stride is None too."""
    layout, rank = memref.layout, memref.get_num_dims()
    if isinstance(layout, builtin.StridedLayoutAttr):
        return tuple(layout.get_strides())
    if isinstance(layout, builtin.AffineMapAttr) and layout.data != layout.data.identity(rank):
        raise _affine_layout(memref)
    return None


def _affine_layout(memref: object) -> TypingError:
    return TypingError(f"the layout of {memref} is an affine map", "write it as strided<[…]>")


def expect(attribute: object, kind: type[_Kind], what: str) -> _Kind:
    if not isinstance(attribute, kind):
        raise Malformed(f"it lacks {what}" if attribute is None else f"{what} cannot be {attribute}")
    return attribute


class Attributes:
    """An op's properties, and the attributes that older versions of MLIR printed in their place."""

    def __init__(self, op: Operation) -> None:
        self._all = {**op.attributes, **op.properties}

    def __contains__(self, name: str) -> bool:
        return name in self._all

    def get(self, name: str) -> Attribute | None:
        return self._all.get(name)

    def integer(self, name: str, default: int | None = None) -> int:
        if default is not None and name not in self:
            return default
        return _integer(self.get(name), name)

    def integers(self, name: str) -> list[int]:
        return integers(self.get(name), name)

    def array(self, name: str) -> tuple[Attribute, ...]:
        return tuple(expect(self.get(name), builtin.ArrayAttr, name).data)

    def text(self, name: str) -> str:
        found = self.get(name)
        if isinstance(found, builtin.BytesAttr):
            return found.data.decode(errors="replace")
        if isinstance(found, builtin.SymbolRefAttr):
            return "::".join(part.data for part in (found.root_reference, *found.nested_references))
        return expect(found, builtin.StringAttr, name).data

    def word(self, name: str, default: str | None = None) -> str:
        """The `x` of `#gpu<dim x>`, or the `add` of `#vector.kind<add>`."""
        if default is not None and name not in self:
            return default
        found = self.get(name)
        if not isinstance(found, builtin.UnregisteredAttr):
            raise Malformed(f"it lacks {name}")
        return found.value.data.strip()


def integers(attribute: Attribute | None, what: str) -> list[int]:
    if isinstance(attribute, builtin.DenseArrayBase):
        return [int(value) for value in attribute.get_values()]
    return [_integer(each, what) for each in expect(attribute, builtin.ArrayAttr, what).data]


def axes_of(attribute: Attribute | None, what: str) -> list[int | None]:
    """The dimension that each result of an affine map picks. None stands for the 0 of a broadcast."""
    results = expect(attribute, builtin.AffineMapAttr, what).data.results
    if not all(isinstance(each, AffineDimExpr) or each == AffineConstantExpr(0) for each in results):
        raise Malformed(f"{what} is not a permutation")
    return [each.position if isinstance(each, AffineDimExpr) else None for each in results]


def _integer(attribute: Attribute | None, what: str) -> int:
    return int(expect(attribute, builtin.IntegerAttr, what).value.data)
