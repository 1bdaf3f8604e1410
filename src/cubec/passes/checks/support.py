"""Checks a kernel against a device: type usages, semantic types, features and hardware limits.

It runs before any optimisation, so the outcome is the same at every level and names the user's line.
"""

import math
from collections.abc import Iterator

from cubec import types as t
from cubec.diagnostics import CompileError, Diagnostic, Location, diagnostic
from cubec.ir import limits, ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.arrays import ARRAY_ALIGNMENT, allocations, contents, lay_out
from cubec.passes.analysis.parameters import lay_out_parameters
from cubec.passes.analysis.subgroups import arrays_for_emulation, involves_plane, subgroup_size
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.checks.matrices import matrix_errors
from cubec.passes.checks.tiles import tile_errors
from cubec.passes.context import Context
from cubec.target.device import DeviceProperties, TypeUsage
from cubec.target.profiles import properties as profile_of
from cubec.target.registry import target_of

_ANY_USAGE = TypeUsage(0)
_DIVERGENT_PLANES = "plane.non_uniform_control_flow"
_MAX_CLUSTER = 8
"""The largest cluster that CUDA promises on every GPU that has clusters."""
_USAGE_WORDS = {
    _ANY_USAGE: "{}",
    TypeUsage.Conversion: "{} conversion",
    TypeUsage.Arithmetic: "{} arithmetic",
    TypeUsage.DotProduct: "{} dot products",
    TypeUsage.Buffer: "{} in buffers",
}


def check_support(kernel: Kernel, context: Context) -> None:
    # An edited profile can take from its architecture, but cannot make it do more.
    given = context.options.properties
    ceiling = context.options.target.ceiling
    stock = ceiling(given) if ceiling else profile_of(given.arch)
    for device in (given, stock) if stock != given else (stock,):
        errors = [*_setting_errors(kernel, device), *_memory_errors(kernel, device)]
        errors += _nesting_errors(kernel, device)
        errors += _type_errors(kernel, device)
        errors += _feature_errors(kernel, device)
        errors += matrix_errors(kernel, device)
        errors += tile_errors(kernel)
        if errors:
            raise CompileError(errors[: limits.MAX_ERRORS])


def features_needed(kernel: Kernel, with_divergence: bool = True) -> dict[str, Op]:
    """Each feature that the kernel needs, with the first op that needs it. Divergence takes an analysis."""
    needed: dict[str, Op] = {"cube_cluster": kernel} if kernel.settings.cluster_dim else {}
    all_ops = kernel.body.all_ops()
    for op in all_ops:
        if feature := "cmma" if ops.is_matrix_alloc(op) else op.feature:
            needed.setdefault(feature, op)
    if with_divergence and (plane_ops := [op for op in all_ops if isinstance(op, ops.PlaneOp)]):
        splits = Uniformity.of_gang(kernel, kernel.plane_dim).divergences
        if divergent := next((op for op in plane_ops if op in splits), None):
            needed[_DIVERGENT_PLANES] = divergent
    return needed


def _feature_errors(kernel: Kernel, device: DeviceProperties) -> Iterator[Diagnostic]:
    for feature, op in features_needed(kernel, not device.features.has(_DIVERGENT_PLANES)).items():
        if not device.features.has(feature):
            what = "cluster_dim" if op is kernel else op.opcode
            message = f"{device.arch} does not support {what} here: it lacks the feature {feature}"
            remedy = "do without it, or compile for a device that has the feature"
            if isinstance(op, ops.InlinePtx):
                remedy = "only CUDA runs inline PTX, and the interpreter never does; use the IR's own ops"
            yield diagnostic(op.loc, message, remedy)


def _type_errors(kernel: Kernel, device: DeviceProperties) -> Iterator[Diagnostic]:
    supported: dict[tuple[t.Type, TypeUsage], bool] = {}

    def allows(ty: t.Type, usage: TypeUsage) -> bool:
        if (ty, usage) not in supported:
            stored = _as_stored(ty, kernel)
            supported[ty, usage] = all(
                device.supports_type(each) and (not usage or usage in device.type_usage(each))
                for each in (t.lane_of(ty) if isinstance(ty, t.Tile) else ty, stored)
            )
        return supported[ty, usage]

    for param in kernel.params:
        ty, usage = _need_of(param.ty)
        if not allows(ty, usage):
            yield _refusal(param.place, _as_stored(ty, kernel), usage, "", device)
    # Most ops have the kind and the types of an earlier one, and need no second check.
    passed = set()
    for op in kernel.body.all_ops():
        likeness = (type(op), op.detail, *[value.ty for value in (*op.outputs, *op.args)])
        if likeness in passed:
            continue
        values = (*op.outputs, *(arg for arg in op.args if t.is_value(arg.ty)))
        for ty, usage in (*op.needs(), *(_need_of(value.ty) for value in values)):
            if not allows(ty, usage):
                yield _refusal(op.loc, _as_stored(ty, kernel), usage, op.opcode, device)
                break
        else:
            passed.add(likeness)


def _as_stored(ty: t.Type, kernel: Kernel) -> t.Type:
    """An atomic index needs what the atomic of its width needs."""
    ty = ty.element if isinstance(ty, t.Tile) else ty
    return t.Atomic(t.U64) if ty == t.Atomic(t.INDEX) and kernel.index_bits == 64 else ty


def _need_of(ty: t.Type) -> tuple[t.Type, TypeUsage]:
    if isinstance(ty, t.TensorMap):
        return t.TENSOR_MAP, _ANY_USAGE
    if not isinstance(ty, t.Container):
        return ty.element if isinstance(ty, t.WgmmaOperand) else ty, _ANY_USAGE
    in_buffer = ty.space is t.Space.GLOBAL and not isinstance(ty.item, t.Atomic)
    return ty.item, TypeUsage.Buffer if in_buffer else _ANY_USAGE


def _refusal(
    place: Location | None, ty: t.Type, usage: TypeUsage, opcode: str, device: DeviceProperties
) -> Diagnostic:
    ty = t.lane_of(ty)
    what = _USAGE_WORDS.get(usage, f"{opcode} on {{}}").format(ty)
    message = f"{device.arch} does not support {what}"
    if isinstance(ty, t.Semantic):
        present = ", ".join(sorted(map(str, device.features.semantic_types))) or "none"
        return diagnostic(place, message, f"its semantic types are: {present}")
    note = f"{ty} has {_listed(device.type_usage(ty))} on this device"
    if usage and device.supports_type(ty):
        note += f", but not {usage.name}"
    stand_ins = [t.Atomic(t.U32), t.Atomic(t.I32)] if isinstance(ty, t.Atomic) else [t.F32, t.I32]
    if isinstance(ty, t.Element) and ty.is_integer:
        stand_ins.reverse()
    for other in stand_ins:
        if device.supports_type(other) and usage in device.type_usage(other):
            return diagnostic(place, message, f"{note}; {other} has {_listed(device.type_usage(other))}")
    return diagnostic(place, message, note, "compile for a device that has it")


def _listed(usages: TypeUsage) -> str:
    return ", ".join(str(usage.name) for usage in usages) or "no usages"


def _setting_errors(kernel: Kernel, device: DeviceProperties) -> Iterator[Diagnostic]:
    hardware = device.hardware

    def over(what: str, need: int, limit: int, remedy: str) -> Iterator[Diagnostic]:
        if need > limit:
            message = f"{kernel} has {need} {what}, but {device.arch} allows {limit}"
            yield diagnostic(kernel.loc, message, remedy)

    yield from over("units in a cube", kernel.units, hardware.max_units_per_cube, "use more, smaller cubes")
    if kernel.units <= hardware.max_units_per_cube:
        for axis, size, limit in zip("xyz", kernel.cube_dim, hardware.max_cube_dim, strict=True):
            yield from over(f"units along {axis}", size, limit, "put the longest axis of the cube first")
    bindings = sum(isinstance(param.ty, t.Container) for param in kernel.params)
    yield from over("buffers and tensors", bindings, hardware.max_bindings, "merge some, and slice them")
    block = lay_out_parameters(kernel, bound=False, fault_buffer=True)[1]
    yield from over("bytes of parameters", block, hardware.max_parameter_bytes, "pass some in a buffer")
    cubes = math.prod(kernel.cluster_dim)
    yield from over("cubes in a cluster", cubes, _MAX_CLUSTER, "use a smaller cluster_dim")
    if kernel.settings.persistent:
        if cubes != kernel.cluster_dim[0]:
            remedy = f"its cubes start along x alone, so write cluster_dim({cubes})"
            yield diagnostic(kernel.loc, f"{kernel} is persistent, so its clusters must lie along x", remedy)
    elif not kernel.settings.tiled:
        for op in (op for op in kernel.body.all_ops() if isinstance(op, ops.RequestedCubes)):
            yield diagnostic(op.loc, "requested_cubes needs a persistent kernel", "use cube_count instead")
    is_native = hardware.plane_size_min <= kernel.plane_dim <= hardware.plane_size_max
    if not is_native and not target_of(device.arch).emulates_planes:
        sizes = sorted({hardware.plane_size_min, hardware.plane_size_max})
        message = f"{device.arch} does not support plane_dim({kernel.plane_dim})"
        yield diagnostic(kernel.loc, message, f"its planes have {' to '.join(map(str, sizes))} units")
    if t.UNSIGNED[kernel.index_bits] not in device.features.address_types:
        message = f"{device.arch} does not support index({kernel.index_bits})"
        yield diagnostic(kernel.loc, message, f"try index({96 - kernel.index_bits})")


def _nesting_errors(kernel: Kernel, device: DeviceProperties) -> Iterator[Diagnostic]:
    if most := target_of(device.arch).max_loop_depth:
        around = {kernel.body: 0}
        for op in kernel.body.all_ops():
            loops = around[op.block] + isinstance(op, ops.Repetition)
            if loops > most:
                message = f"loops are nested more than {most} deep, which is all that {device.arch} allows"
                yield diagnostic(op.loc, message, "merge some into one loop")
                return
            around |= dict.fromkeys(op.blocks, loops)


def _added_shared_memory(
    kernel: Kernel, device: DeviceProperties, limit: int, total: int
) -> Iterator[Diagnostic]:
    """Refuses a kernel whose own arrays leave no room for those of the lowerings."""
    target, all_ops = target_of(device.arch), kernel.body.all_ops()
    added: list[tuple[Op, list[t.Array], str]] = []
    if matrix := next(filter(ops.is_matrix_alloc, all_ops), None):
        added.append(
            (
                matrix,
                target.matrices.chosen_for(kernel, device).shared_arrays(kernel, device),
                "its matrices take {} of them there; use less shared memory, or fewer planes",
            )
        )
    if target.emulates_planes and (arrays := arrays_for_emulation(kernel, device)):
        op = next((op for op in all_ops if involves_plane(op)), kernel)
        note = "its planes and barriers take {} of them there; use less shared memory"
        if 1 < subgroup_size(kernel, device) < kernel.plane_dim:
            note += f", or a plane_dim of {device.best_plane_dim}"
        added.append((op, arrays, note))
    for op, arrays, note in added:
        size = sum(
            -(-t.size_of(each, kernel.index_bits) // ARRAY_ALIGNMENT) * ARRAY_ALIGNMENT for each in arrays
        )
        if (total := total + size) > limit:
            message = f"{kernel} needs {total} bytes of shared memory, but {device.arch} has {limit}"
            yield diagnostic(op.loc, message, note.format(size))
            return


def _memory_errors(kernel: Kernel, device: DeviceProperties) -> Iterator[Diagnostic]:
    hardware = device.hardware
    for space, limit in (
        (t.Space.SHARED, hardware.max_shared_memory_size),
        (t.Space.LOCAL, hardware.max_local_memory_size),
        (t.Space.CONSTANT, hardware.max_constant_memory_size),
    ):
        arrays = allocations(kernel, space)
        if space is t.Space.CONSTANT:
            arrays = list({contents(alloc): alloc for alloc in reversed(arrays)}.values())[::-1]
        offsets, total = lay_out(arrays, kernel.index_bits)
        if total > limit:
            starts = {offsets[alloc.result]: alloc for alloc in arrays}
            last_to_start = starts[max(start for start in starts if start <= limit)]
            yield diagnostic(
                last_to_start.loc,
                f"{kernel} needs {total} bytes of {space} memory, but {device.arch} has {limit}",
                "this array crosses the limit; make the arrays smaller, or keep the data in a buffer",
            )
        elif space is t.Space.SHARED:
            yield from _added_shared_memory(kernel, device, limit, total)
