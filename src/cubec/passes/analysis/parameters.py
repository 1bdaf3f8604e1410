"""The values that machine code takes for a kernel's parameters, and where each one lies."""

from typing import NamedTuple

from cubec import types as t
from cubec.artifact import Role
from cubec.ir import ops
from cubec.ir.core import Op, Parameter
from cubec.ir.functions import Kernel

_POINTER_BYTES = 8
_PLAIN_ROLES = ("pointer", "scalar", "tensor_map", "fault_buffer")
TENSOR_MAP_BYTES = 128
TENSOR_MAP_ALIGNMENT = 64


class DerivedMap(NamedTuple):
    """What a `tensor_map_of` asks the launch to encode."""

    array: Parameter
    axes: tuple[int, ...]
    ty: t.TensorMap

    @staticmethod
    def of(op: Op) -> "DerivedMap":
        array, ty = op.args[0], op.result.ty
        assert isinstance(array, Parameter) and isinstance(ty, t.TensorMap)
        return DerivedMap(array, tuple(map(int, op.detail)), ty)


class ParameterSlot(NamedTuple):
    param: Parameter | None
    """None for what the launch adds: derived maps, the requested cube count and the fault buffer."""
    role: Role
    element: t.Element | None
    """None for a pointer or a tensor map."""
    axis: int | None = None
    offset: int | None = None
    binding: int | None = None
    derived: DerivedMap | None = None

    @property
    def name(self) -> str:
        if owner := self.derived.array if self.derived else self.param:
            return owner.name or ""
        return "faults" if self.role == "fault_buffer" else "cubes"

    @property
    def is_map(self) -> bool:
        return self.role in ("tensor_map", "derived_map")

    @property
    def suffix(self) -> str:
        """Tells an extent from its container, in a name."""
        axis = "" if self.axis is None else self.axis
        return "" if self.role in _PLAIN_ROLES else f"_{self.role}{axis}"


def argument_slots(kernel: Kernel) -> list[ParameterSlot]:
    """Those that come of the arguments. No pass changes them."""
    index = t.UNSIGNED[kernel.index_bits]
    return [slot for param in kernel.params for slot in _slots_of(param, index)]


def derived_maps(kernel: Kernel) -> list[DerivedMap]:
    """In the order of their arrays."""
    asked = (op for op in kernel.body.all_ops() if isinstance(op, ops.TensorMapOf))
    maps = dict.fromkeys(DerivedMap.of(op) for op in asked if op.args[0] in kernel.params)
    return sorted(maps, key=lambda each: kernel.params.index(each.array))


def lay_out_parameters(kernel: Kernel, *, bound: bool, fault_buffer: bool) -> tuple[list[ParameterSlot], int]:
    """The slots in order, each at its natural alignment, and the size of the block that holds them.

    With `bound`, as on Metal, pointers take bindings and stay out of the block.
    """
    index = t.UNSIGNED[kernel.index_bits]
    slots = argument_slots(kernel)
    slots += [ParameterSlot(None, "derived_map", None, derived=each) for each in derived_maps(kernel)]
    if kernel.settings.persistent:
        slots += [ParameterSlot(None, "requested", index, axis) for axis in range(3)]
    slots += [ParameterSlot(None, "fault_buffer", None)] * fault_buffer
    placed = []
    end = bindings = 0
    for slot in slots:
        if slot.is_map:
            end += -end % TENSOR_MAP_ALIGNMENT
            placed.append(slot._replace(offset=end))
            end += TENSOR_MAP_BYTES
        elif slot.element is None and bound:
            placed.append(slot._replace(binding=bindings))
            bindings += 1
        else:
            size = _POINTER_BYTES if slot.element is None else t.size_of(slot.element, kernel.index_bits)
            end += -end % size
            placed.append(slot._replace(offset=end))
            end += size
    # A Metal struct is padded to its widest member.
    return placed, end + -end % _POINTER_BYTES * bound


def _slots_of(param: Parameter, index: t.Element) -> list[ParameterSlot]:
    match param.ty:
        case t.Element() as element:
            return [ParameterSlot(param, "scalar", index if element is t.INDEX else element)]
        case t.Buffer():
            return [ParameterSlot(param, "pointer", None), ParameterSlot(param, "length", index)]
        case t.Tensor(rank=rank):
            roles: tuple[Role, ...] = ("shape", "stride")
            extents = [ParameterSlot(param, role, index, axis) for role in roles for axis in range(rank)]
            return [ParameterSlot(param, "pointer", None), *extents]
    return [ParameterSlot(param, "tensor_map", None)]
