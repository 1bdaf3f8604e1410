"""Runs one batch: gives each op that is not control flow to the part that knows its meaning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.artifact import FaultWord, Site
from cubec.diagnostics import Note
from cubec.interp import atomics, matrices, whole_tiles
from cubec.interp.arithmetic import apply, has_rule
from cubec.interp.batch import CubeBatch
from cubec.interp.control import Walker, restrict
from cubec.interp.conversions import bitcast, cast, to_index
from cubec.interp.fibers import Stopped
from cubec.interp.memory import VarStorage, Window, allocate, host_window
from cubec.interp.planes import plane_op
from cubec.interp.reports import Reports
from cubec.interp.routines import formula_of, routine
from cubec.interp.sanitizer.accesses import Accesses, AccessKind, name_of
from cubec.interp.sanitizer.checker import Sanitizer
from cubec.interp.values import Mask, Values, dtype_of, spread, unsigned
from cubec.interp.vectors import VECTOR_OPS, vector_op
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Function
from cubec.ir.ops.generic import Lanewise

_ROUTINE_UNITS = 1 << 13


@dataclass(frozen=True)
class LaunchState:
    """What the batches of one launch have in common."""

    mode: str
    reports: Reports
    sanitizer: Sanitizer | None = None
    step_limit: int | None = None
    sites: Sequence[Site] = ()
    fault_buffer: int = 0
    """With `sites`, it serves IR whose reports a pass has already lowered."""
    requested: Sequence[int] = ()
    """The cube count that the launch of a persistent kernel was asked for."""


class Machine(Walker):
    array_alignment = 16

    def __init__(self, batch: CubeBatch, launch: LaunchState) -> None:
        super().__init__(batch.index_bits)
        self.batch = batch
        self.mode = launch.mode
        self.reports = launch.reports
        self.sanitizer = launch.sanitizer
        self._launch = launch
        self._steps = 0
        self._arrays: dict[tuple[Op, ...], Window] = {}

    def execute(self, op: Op, mask: Mask, operands: list[Any]) -> Any:
        return _rule_for(type(op))(self, op, mask, *operands)

    def stop(self, op: Op, unit: int, text: str, *notes: str | Note) -> NoReturn:
        """Reports a fault after which the kernel has no meaning."""
        self.reports.diagnose(op, self.batch, unit, text, *notes)
        raise Stopped

    def step(self, mask: Mask) -> None:
        self._steps += 1
        if (limit := self._launch.step_limit) is not None and self._steps > limit:
            loop = max(self.iterations, key=self.iterations.__getitem__)
            where = f"iteration {self.iterations[loop]} at the limit of {limit} steps"
            text = f"this loop may never end: it is in {where}"
            self.stop(loop, int(np.argmax(mask)), text, "if it does end, raise step_limit")

    def sanitize(self, access: Accesses, stored: Values | None = None) -> None:
        if self.sanitizer and access.window.shadow:
            self.sanitizer.access(access, stored)

    def map(self, function: Function, given: Sequence[Value], mask: Mask) -> list[Values]:
        items, cubes = next(each.ty.items for each in given if isinstance(each.ty, t.Tile)), len(mask)
        machine, active = _MappedMachine(self, items), np.repeat(mask, items)

        def argument(value: Value) -> Any:
            held = self.values[value]
            if isinstance(held, Window):
                return held.of_units(np.arange(len(active)) // items)
            if isinstance(held, VarStorage):
                return VarStorage(whole_tiles.by_element(held.values, items, cubes, False), active)
            return whole_tiles.by_element(held, items, cubes, isinstance(value.ty, t.Tile))

        results = machine.call(function, [*map(argument, given)], active)
        return [spread(each, len(active)).reshape(cubes, items).T for each in results]

    def _sync(self, op: Op, mask: Mask) -> None:
        """The units are in step and share one memory, so only the sanitizer has anything to do."""
        if self.sanitizer is None:
            return
        if isinstance(op, ops.SyncCube):
            self.sanitizer.sync_cube(mask)
        elif isinstance(op, ops.SyncPlane):
            self.sanitizer.sync_plane(mask)
        else:
            self.sanitizer.fence(mask)

    def _promise(self, op: ops.AssumeUniform | ops.PlaneUniform, mask: Mask, x: Values) -> Values:
        width = self.batch.plane_dim if isinstance(op, ops.PlaneUniform) else self.batch.units_per_cube
        if self.sanitizer and x.shape[1] > 1:
            units = np.flatnonzero(mask)
            groups, bits = units - units % self.batch.units_per_cube % width, unsigned(x[:, units])
            differs = (groups[1:] == groups[:-1]) & (bits[:, 1:] != bits[:, :-1]).any(axis=0)
            if differs.any():
                first = np.argmax(differs)
                self.report_not_uniform(op, int(units[first]), int(units[first + 1]))
        return x

    def report_not_uniform(self, op: Op, other: int, unit: int) -> None:
        name = f"%{op.args[0].name}" if op.args[0].name else "its operand"
        text = f"{op.opcode} is false: {name} has another value in unit {self.batch.place_of(other)[1]}"
        self.reports.diagnose(op, self.batch, unit, text)

    def check_spans(self, op: ops.IntrinsicOp, mask: Mask) -> None:
        for span in op.spans():
            window, start = self.values[span.memory], self.values[span.start]
            name, index = name_of(window.origin), spread(start[0], len(mask))
            outside = mask & ((index > window.shape[0]) | (index + np.int64(span.items) > window.shape[0]))
            if outside.any():
                unit = int(np.argmax(outside))
                length = spread(window.shape[0], len(mask))[unit]
                text = f"{span.items} items from index {index[unit]}, but {name} has length {length}"
                self.stop(op, unit, f"{op.opcode} is out of bounds: {text}")
            if (askew := window.addresses([start], mask) % span.alignment).any():
                unit = int(np.flatnonzero(mask)[np.argmax(askew != 0)])
                text = (
                    f"starts at {name}[{index[unit]}], which is not a multiple of {span.alignment} bytes in"
                )
                self.stop(op, unit, f"{op.opcode} {text}")

    def _lanewise(self, op: Lanewise, mask: Mask, *operands: Values) -> Values:
        if type(op).formula and not has_rule(type(op)):
            is_mapped = isinstance(op.result.ty, t.Tile)
            gives, *types = (t.lane_of(x.ty) if is_mapped else x.ty for x in (op.result, *op.args))
            function = formula_of(type(op), tuple(types), gives, self.batch.index_bits)
            if is_mapped:
                return self.map(function, op.args, mask)[0]
            return self.call(function, operands, mask)[0]
        return apply(type(op), t.element_of(op.subject), *operands)

    def _math(self, op: ops.MathOp, mask: Mask, *operands: Values) -> Values:
        """Each active lane becomes a unit of its own in a run of the routine."""
        bits, element = self.batch.index_bits, t.element_of(op.subject)
        wide = t.F64 if element is t.F64 else t.F32
        function = routine(type(op), wide, bits)
        if all(operand.shape[1] == 1 for operand in operands):
            mask = self.batch.everyone[:1]
        rows = [
            cast(spread(operand, len(mask))[:, mask].reshape(1, -1), t.lane_of(arg.ty), param.ty, bits)
            for operand, arg, param in zip(operands, op.args, function.params, strict=True)
        ]
        parts = []
        for start in range(0, rows[0].size, _ROUTINE_UNITS):
            arguments = [row[:, start : start + _ROUTINE_UNITS] for row in rows]
            batch = CubeBatch((arguments[0].size, 1, 1), 1, bits, (1, 1, 1), 0, 1)
            machine = Machine(batch, LaunchState("checked", self.reports))
            (part,) = machine.call(function, arguments, batch.everyone)
            parts.append(spread(part, batch.units))
        results = cast(np.concatenate(parts, axis=1), wide, element, bits)
        return _scatter(results.reshape(len(operands[0]), -1), mask)

    def _alloc(
        self, op: ops.Alloc, mask: Mask, *initial: Values
    ) -> VarStorage | Window | matrices.MatrixFragment:
        if isinstance(op.container, t.Matrix):
            return matrices.new_fragment(op.container, self)
        if isinstance(op.container, t.Var):
            return VarStorage(initial[0], mask)
        site, watched = (*self.calls, op), self.sanitizer is not None
        if op.container.space is t.Space.LOCAL:
            return allocate(op, self.batch, mask, 1, watched)
        if site not in self._arrays:
            self._arrays[site] = allocate(op, self.batch, mask, self.array_alignment, watched)
        return self._arrays[site]

    def _access(self, op: ops.Access, mask: Mask, memory: VarStorage | Window, *operands: Values) -> Any:
        if isinstance(memory, VarStorage):
            return memory.store(operands[0], mask) if op.writes else memory.values
        subscripts = list(operands[: len(memory.shape)])
        scatters = self.sanitizer is not None and self.sanitizer.scatters.reach(op, mask)
        inside = self.in_bounds(op, mask, memory, subscripts)
        if inside is None:
            return np.zeros((t.lanes_of(op.item), 1), dtype_of(op.item, self.batch.index_bits))
        addresses = memory.addresses(subscripts, inside)
        values = [_gather(value, inside) for value in operands[len(subscripts) :]]
        if memory.shadow:
            stored = values[0] if isinstance(op, ops.Store) else None
            kind = AccessKind.SCATTER if scatters else AccessKind.of(op)
            self.sanitize(Accesses(op, kind, memory, addresses, np.flatnonzero(inside)), stored)
        if not op.writes:
            return _scatter(memory.read(addresses), inside)
        if isinstance(op, ops.AtomicAccess):
            return _scatter(atomics.update(op, memory, addresses, values), inside)
        return memory.write(addresses, values[0])

    def in_bounds(
        self, op: Op, mask: Mask, window: Window, subscripts: list[Values], owners: Values | None = None
    ) -> Mask | None:
        """The active units whose access takes place. The others fault, if the guard or the mode says so.

        With `owners`, the mask has an entry for each access, and that gives its unit.
        """
        silent = op.detail is ops.Guard.PADDED or (op.detail is ops.Guard.MODE and self.mode == "checked")
        for axis, (subscript, length) in enumerate(zip(subscripts, window.shape, strict=True)):
            fits = subscript[0] < length
            inside = restrict(mask, fits)
            if inside is not mask and not silent:
                unit = int(np.argmax(mask & ~fits))
                written = subscript
                if isinstance(op, ops.Access):
                    written = self.values[ops.as_written(op.subscripts[axis])]
                index, limit = (int(spread(x, len(mask))[unit]) for x in (written[0], length))
                unit = unit if owners is None else int(owners[unit])
                self.reports.fail(op, self.batch, unit, self._outside(op, window, axis, index, limit))
            if inside is None:
                return None
            mask = inside
        return mask

    def _outside(self, op: Op, window: Window, axis: int, index: int, length: int) -> str:
        name = name_of(window.origin)
        where = f"axis {axis} of {name}" if isinstance(window.origin.ty, t.Tensor) else name
        text = f"{op.opcode} is out of bounds: index {index}, but {where} has length {length}"
        if op.detail is ops.Guard.INBOUNDS:
            return f"{text}; it is marked inbounds"
        return f"{text}; in unchecked mode that is undefined" if self.mode == "unchecked" else text

    def _extent(self, op: ops.Len | ops.TensorAxis, mask: Mask, window: Window) -> Values:
        extents = window.strides if isinstance(op, ops.Stride) else window.shape
        return np.array(extents[op.detail or 0], ndmin=2).astype(dtype_of(t.INDEX, self.batch.index_bits))

    def _requested(self, op: ops.RequestedCubes, mask: Mask) -> Values:
        return np.array([[self._launch.requested[op.detail]]], dtype_of(t.INDEX, self.batch.index_bits))

    def _assert(self, op: ops.Assert, mask: Mask, holds: Values) -> None:
        if (failing := restrict(mask, ~holds[0])) is not None:
            text = f"assertion failed: {op.detail}" if op.detail else "assertion failed"
            self.reports.fail(op, self.batch, int(np.argmax(failing)), text)

    def _fault_unless(self, op: ops.FaultUnless, mask: Mask, holds: Values, *values: Values) -> None:
        kind, text = op.detail
        if (kind != "validate" or self.mode == kind) and (failing := restrict(mask, ~holds[0])) is not None:
            unit = int(np.argmax(failing))
            shown = [int(spread(value[0], len(mask))[unit]) for value in values]
            self.reports.fail(op, self.batch, unit, text.format(*shown))

    def _check_bounds(self, op: ops.CheckBounds, mask: Mask, index: Values, length: Values) -> Values:
        inside: Values = index < length
        if self.mode != "checked" and (failing := restrict(mask, ~inside[0])) is not None:
            unit, written = int(np.argmax(failing)), self.values[ops.as_written(op.args[0])]
            text = op.message.format(*(int(spread(each[0], len(mask))[unit]) for each in (written, length)))
            undefined = "; in unchecked mode that is undefined" * (self.mode == "unchecked")
            self.reports.fail(op, self.batch, unit, text + undefined)
        return inside

    def _lowered_buffer(self, op: ops.FaultBuffer, mask: Mask) -> Window:
        prints = any(site["kind"] == "print" for site in self._launch.sites)
        words = int(FaultWord.END if prints else FaultWord.RECORDS)
        return host_window(op.result, self._launch.fault_buffer, [words], [1], self.batch.index_bits)

    def _lowered_site(self, op: ops.FaultSite, mask: Mask) -> Values:
        kind, text, *types = op.detail
        site = {"kind": kind, "location": str(op.loc or "<unknown>"), "text": text, "types": types}
        return np.array([[self._launch.sites.index(site)]], np.uint32)


class _MappedMachine(Machine):
    """Runs a func on each element of a tile."""

    def __init__(self, outer: Machine, items: int) -> None:
        cubes = outer.batch
        place = cubes.cube_count, cubes.first_cube, cubes.cubes
        super().__init__(whole_tiles.ElementBatch((items, 1, 1), 1, cubes.index_bits, *place), outer._launch)

    def sanitize(self, access: Accesses, stored: Values | None = None) -> None:
        super().sanitize(replace(access, units=access.units // self.batch.units_per_cube), stored)


def _gather(values: Values, mask: Mask) -> Values:
    """The columns of the active units."""
    return np.compress(mask, spread(values, len(mask)), axis=1)


def _scatter(columns: Values, mask: Mask) -> Values:
    """The inverse of `_gather`, with zeros for the other units."""
    if columns.shape[1] == len(mask):
        return columns
    values = np.zeros((len(columns), len(mask)), columns.dtype)
    values[:, np.flatnonzero(mask)] = columns
    return values


_RULES: dict[type[Op], Callable[..., Any]] = {
    Lanewise: Machine._lanewise,
    ops.MathOp: Machine._math,
    ops.Const: lambda self, op, mask, x: x,
    **dict.fromkeys((ops.AssumeUniform, ops.PlaneUniform), Machine._promise),
    ops.Select: lambda self, op, mask, condition, a, b: np.where(condition, a, b),
    ops.Cast: lambda self, op, mask, x: cast(x, op.args[0].ty, op.result.ty, self.batch.index_bits),
    ops.Bitcast: lambda self, op, mask, x: bitcast(x, op.result.ty, self.batch.index_bits),
    ops.ToIndex: lambda self, op, mask, x: to_index(x, self.batch.index_bits),
    **dict.fromkeys(VECTOR_OPS, lambda self, op, mask, *operands: vector_op(op, *operands)),
    ops.Topology: lambda self, op, mask: self.batch.topology(op),
    ops.PlaneOp: lambda self, op, mask, *operands: plane_op(op, self.batch, mask, *operands),
    ops.MatrixOp: matrices.matrix_op,
    ops.Mma: matrices.mma,
    ops.BlockAccess: matrices.block_access,
    ops.TileAccess: whole_tiles.access,
    ops.TileArange: whole_tiles.arange,
    ops.TileRearrangement: whole_tiles.rearrange,
    ops.TileAlongAxis: whole_tiles.along_axis,
    ops.TileMatmul: whole_tiles.matmul,
    ops.Alloc: Machine._alloc,
    ops.Access: Machine._access,
    ops.Len: Machine._extent,
    ops.TensorAxis: Machine._extent,
    ops.Slice: lambda self, op, mask, window, start, stop: window.slice(op.result, start, stop),
    ops.View: lambda self, op, mask, window: window.view(op.result, op.detail or 0),
    ops.TensorMapOf: lambda self, op, mask, window: window.permuted(op.result, op.detail),
    ops.RequestedCubes: Machine._requested,
    **dict.fromkeys((ops.SyncCube, ops.SyncPlane, ops.Fence), Machine._sync),
    ops.Print: lambda self, op, mask, *values: self.reports.print(op, self.batch, mask, values),
    ops.Assert: Machine._assert,
    ops.FaultUnless: Machine._fault_unless,
    ops.CheckBounds: Machine._check_bounds,
    ops.FaultBuffer: Machine._lowered_buffer,
    ops.FaultSite: Machine._lowered_site,
}


@cache
def _rule_for(op: type[Op]) -> Callable[..., Any]:
    """The rule of the op itself, or of the nearest family that has one."""
    return next(_RULES[family] for family in op.__mro__ if family in _RULES)
