"""Describes a kernel's interface for the manifest."""

import zlib

from cubec import types as t
from cubec.artifact import Argument, KernelManifest, MapEntry, Param, Site, ViewEntry
from cubec.ir import ops
from cubec.ir.core import Op, Parameter, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.arrays import allocations, lay_out, with_its_parts
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.parameters import DerivedMap, ParameterSlot, lay_out_parameters
from cubec.passes.checks.support import features_needed
from cubec.passes.lowering.reports import shown_types
from cubec.target.device import DeviceProperties
from cubec.target.registry import target_of


class Interface:
    """What a kernel asks of a launch, read before optimisation so that every level asks the same."""

    def __init__(self, kernel: Kernel, device: DeviceProperties, is_tiled: bool) -> None:
        self.is_tiled, self.plane_dim = is_tiled, kernel.plane_dim
        self.views = [view for param in kernel.params for view in _views(param, kernel.index_bits)]
        self.features = sorted(features_needed(kernel))
        self.arguments = [_argument(param, kernel, device) for param in kernel.params]

    def manifest(self, kernel: Kernel, symbol: str, bound: bool) -> KernelManifest:
        slots, params_bytes = slots_of(kernel, bound)
        manifest: KernelManifest = {
            "name": kernel.symbol,
            "symbol": symbol,
            "cube_dim": list(kernel.cube_dim),
            "plane_dim": self.plane_dim,
            "index_bits": kernel.index_bits,
            "shared_bytes": lay_out(allocations(kernel, t.Space.SHARED), kernel.index_bits)[1],
            "features": self.features,
            "arguments": self.arguments,
            "params": [_param(slot) for slot in slots],
            "params_bytes": params_bytes,
            "sites": [_site(op, kernel) for op in site_numbers(kernel)],
        }
        if manifest["sites"] and not any(isinstance(op, ops.FaultBuffer) for op in kernel.body.all_ops()):
            manifest["fault_tag"] = fault_tag(kernel)
        if slots and slots[-1].role == "fault_buffer" and not manifest["sites"]:
            # An edited dump can lose its sites, and a host passes the buffer only if there is one.
            manifest["sites"] = [{"kind": "assert", "location": str(kernel.loc), "text": "", "types": []}]
        if kernel.settings.cluster_dim:
            manifest["cluster_dim"] = list(kernel.cluster_dim)
        if self.is_tiled:
            manifest["tiled"] = True
        if kernel.settings.persistent:
            manifest["persistent"] = int(kernel.settings.persistent)
        if maps := [_map(slot.derived) for slot in slots if slot.derived]:
            manifest["derived_maps"] = maps
        if self.views:
            manifest["views"] = self.views
        return manifest


def slots_of(kernel: Kernel, bound: bool = False) -> tuple[list[ParameterSlot], int]:
    reports = any(
        isinstance(op, ops.FaultBuffer | ops.FaultSite | ops.FaultUnless) for op in kernel.body.all_ops()
    )
    return lay_out_parameters(kernel, bound=bound, fault_buffer=reports)


def site_numbers(kernel: Kernel) -> dict[Op, int]:
    """The place in the manifest's `sites` of each op that has one."""
    sites = [op for op in kernel.body.all_ops() if isinstance(op, ops.FaultSite | ops.FaultUnless)]
    return {op: number for number, op in enumerate(sites)}


def fault_tag(kernel: Kernel) -> int:
    """A digest of what the text of a fault is made from, but for the columns, which a dump leaves out."""
    sites = [{**_site(op, kernel), "location": op.loc and op.loc[:2]} for op in site_numbers(kernel)]
    return zlib.crc32(ascii((kernel.symbol, sites)).encode())


def _site(op: Op, kernel: Kernel) -> Site:
    kind, text, *types = op.detail
    types += shown_types(op.args[1:], kernel.index_bits)
    return {"kind": kind, "location": str(op.loc or "<unknown>"), "text": text, "types": types}


def _map(derived: DerivedMap) -> MapEntry:
    array, axes, ty = derived
    return {
        "argument": array.name or "",
        "axes": list(axes),
        "tile": list(map(int, ty.tile)),
        "swizzle": int(ty.row_bytes) * ty.swizzled,
        "mutable": ty.mutable,
    }


def _views(param: Parameter, bits: int) -> list[ViewEntry]:
    widest: dict[int, int] = {}
    for part in with_its_parts(param)[1:] if isinstance(param.ty, t.Tensor) else ():
        view = defining_op(part)
        assert view
        size = int(t.size_of(ops.container_type(part).item, bits))
        if size > t.size_of(ops.container_type(param).item, bits):
            widest[view.detail] = max(size, widest.get(view.detail, 1))
    declared = Launch()
    return [
        {"argument": param.name or "", "axis": axis, "alignment": size}
        for axis, size in widest.items()
        if not (declared.has_unit_stride(param, axis) and declared.is_aligned(param, size, axis))
    ]


def _param(slot: ParameterSlot) -> Param:
    ty = slot.element or (t.TENSOR_MAP if slot.is_map else "ptr")
    param: Param = {"name": slot.name, "role": slot.role, "type": str(ty)}
    if slot.axis is not None:
        param["axis"] = slot.axis
    if slot.offset is not None:
        param["offset"] = slot.offset
    if slot.binding is not None:
        param["binding"] = slot.binding
    return param


def _argument(param: Parameter, kernel: Kernel, device: DeviceProperties) -> Argument:
    ty, bits = param.ty, kernel.index_bits
    lane = t.lane_of(ty.item if isinstance(ty, t.Container) else ty)
    lane = lane.element if isinstance(lane, t.Atomic) else lane
    argument: Argument = {
        "name": param.name or "",
        "type": str(ty),
        "kind": "scalar",
        "element": str(t.UNSIGNED[bits] if lane is t.INDEX else lane),
    }
    if isinstance(ty, t.TensorMap):
        argument |= {"kind": "tensor_map", "rank": ty.rank, "mutable": ty.mutable, "alignment": 16}
        argument |= {"tile": list(map(int, ty.tile)), "swizzle": int(ty.row_bytes) * ty.swizzled}
    elif ty == t.TENSOR_MAP:
        argument["kind"] = "tensor_map"
    elif isinstance(ty, t.Buffer | t.Tensor):
        parts = with_its_parts(param) if isinstance(ty, t.Buffer) else [param]
        items = {ops.container_type(part).item for part in parts}
        takes_unaligned = device.features.unaligned_io and not target_of(device.arch).abi.aligns_vectors
        aligned = [t.lane_of(item) for item in items] if takes_unaligned else list(items)
        finest = t.size_of(ty.item, bits) // min(t.size_of(item, bits) for item in items)
        argument["kind"] = "buffer" if isinstance(ty, t.Buffer) else "tensor"
        argument["lanes"] = int(t.lanes_of(ty.item))
        argument["rank"] = int(ty.rank)
        argument["mutable"] = ty.mutable
        argument["noalias"] = ty.noalias
        argument["alignment"] = max(t.alignment_of(item, bits) for item in aligned)
        argument["max_length"] = ((1 << bits) - 1) // finest
        if ty.aligned:
            argument["alignment"] = max(argument["alignment"], t.ALIGNED_BYTES)
        if isinstance(ty, t.Tensor) and ty.contiguous:
            argument["kind"] = "contiguous_tensor"
            argument["row_alignment"] = t.ALIGNED_BYTES if ty.aligned else 1
    return argument
