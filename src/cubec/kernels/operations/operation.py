"""Joins a public function to its planner, and keeps the plans.

An operation is a kernel, a planner and a function:

    Item = Vec[T, "lanes"]  # Inside an annotation, a linter would take the string for a name.

    @kernel(cube_dim=256, mode="unchecked")
    def scale_items(x: Buffer[Item], y: MutBuffer[Item], a: f32, lanes: Comptime[int]):
        y.padded[absolute_pos()] = x.padded[absolute_pos()] * a

    def _plan_scale(plan: Plan, x: ArrayView, factor: Scalar) -> None:
        plan.check_dtype("x", x.dtype, FLOATS)
        y = plan.result(x.shape, x.dtype, in_place=True).strided((x.size,), (1,))
        x = (x if x.contiguous else packed(plan, x)).strided((x.size,), (1,))
        lanes = min(x.lanes(), y.lanes())
        plan.launch(scale_items, ceil_div(x.size // lanes, 256), x, y, factor, lanes)

    _SCALE = Operation("scale", _plan_scale, operands=("x",), scalars=("factor",))

    def scale(x, factor, *, out=None, stream=None, client=None):
        return _SCALE((x, out), (), stream, client, (factor,))

The planner takes the plan, a view for each operand, the options, and a `Scalar` for each scalar. It runs once
for each device, set of layouts and set of options, so it may take its time. No view that it gets has a
negative stride or a misaligned element: those have been copied. Streams, graphs, overlap with `out`, and the
width of the index are seen to here.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any

from cubec.clients import Client
from cubec.diagnostics import CubecError, LaunchError
from cubec.kernels.blocks.copies import packed, plan_copy
from cubec.kernels.framework.operands import (
    SIGNATURES,
    as_array,
    choose_client,
    learn_class,
    option_value,
    view_of,
)
from cubec.kernels.framework.planning import Plan, Scalar, is_plain
from cubec.kernels.framework.programs import Program
from cubec.kernels.framework.views import ArrayView
from cubec.runtime.addresses import may_overlap_itself
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import entry_point
from cubec.target.device import DeviceProperties

_MAX_PROGRAMS = 512

Overlaps = tuple[tuple[int, bool], ...]
"""Each operand that shares bytes with `out`, and whether the two start together."""


class Operation:
    def __init__(
        self,
        name: str,
        planner: Callable[..., None],
        operands: Sequence[str],
        optional: Collection[str] = (),
        scalars: Sequence[str] = (),
    ) -> None:
        """`operands` name the arrays, for errors; further ones are numbered. `optional` ones may be None."""
        self.name = name
        self._planner, self._operands, self._optional = planner, operands, {*optional, "out"}
        self._scalars = [Scalar(*scalar) for scalar in enumerate(scalars)]
        self._programs: dict[Hashable, Program] = {}

    @entry_point
    def __call__(
        self,
        given: tuple[Any, ...],
        options: tuple[Any, ...],
        stream: object,
        client: Client | None,
        scalars: Sequence[Any] = (),
    ) -> Any:
        """`given` is the operands, then `out`. Each value of `options` gets a plan; `scalars` share one."""
        try:
            # 1, 1.0 and True are equal, but not all are an axis.
            parts: list[object] = [client, options]
            for option in options:
                parts.append(tuple(map(type, option)) if type(option) is tuple else type(option))
            addresses = []
            try:
                for array in given:
                    form, address = SIGNATURES[type(array)](array)
                    parts.append(form)
                    addresses.append(address)
                key = tuple(parts)
            except (KeyError, RuntimeError):
                return self._call_slow_path(given, options, stream, client, scalars)
            try:
                program = self._programs[key]
            except (KeyError, TypeError):
                if (numbers := option_value(self.name, options)) is not options:
                    return self(given, numbers, stream, client, scalars)
                program = self._prepare(key, given, options, client, ())
            overlaps: Overlaps = ()
            for slot, low, high in program.overlap_ranges:
                if low < (distance := addresses[-1] - addresses[slot]) < high:
                    overlaps += ((slot, not distance),)
            if overlaps:
                key = key, overlaps
                try:
                    program = self._programs[key]
                except (KeyError, TypeError):
                    program = self._prepare(key, given, options, client, overlaps)
            for unchanged in program.guards:
                if not unchanged():
                    program = self._prepare(key, given, options, client, overlaps)
                    break
            return program.run(given, addresses, scalars, stream)
        except CubecError as error:
            raise error.with_traceback(None) from None

    def plan(
        self,
        properties: DeviceProperties,
        views: Sequence[ArrayView | None],
        options: tuple[Any, ...],
        overlaps: Overlaps = (),
        may_alias: bool = True,
    ) -> Plan:
        """What a call does on such a device. `views` are those of the operands and then of `out`."""
        *operands, out = views
        plan = Plan(self.name, properties, len(operands))
        plan.out = out
        if out and may_overlap_itself(out.shape, [abs(stride) for stride in out.strides]):
            raise plan.error("'out' may overlap itself, as a broadcast array does; pass a copy")

        def is_out(slot: int) -> bool:
            view = operands[slot]
            assert view and out
            return (view.shape, view.strides, view.dtype.itemsize) == (
                out.shape,
                out.strides,
                out.dtype.itemsize,
            )

        harmless = may_alias and all(together and is_out(slot) for slot, together in overlaps)
        plan.out_overlaps = lambda in_place: bool(overlaps) and not (in_place and harmless)
        plain = [view if view is None or is_plain(view) else packed(plan, view) for view in operands]
        self._planner(plan, *plain, *options, *self._scalars)
        if out and plan.made and plan.made is not out:
            plan_copy(plan, plan.made, out)
        return plan

    def _prepare(
        self, key: Hashable, given: Sequence[Any], options: tuple[Any, ...], named: object, overlaps: Overlaps
    ) -> Program:
        client, arrays = self._arrays(given, named)
        views: list[ArrayView | None] = []
        for slot, array in enumerate(arrays):
            try:
                views.append(None if array is None else view_of(array, slot))
            except BufferError as error:
                raise self._refusal(slot, len(given), error) from None
        if arrays[-1] is not None and not arrays[-1].writable:
            raise LaunchError(f"kernels.{self.name}: 'out' is read-only; pass a writable array")
        plan = self.plan(
            client.properties, views, options, overlaps, client._device.takes_overlapping_arguments
        )
        program = Program(plan, client, views, given)
        if len(self._programs) >= _MAX_PROGRAMS:
            self._programs.clear()
        with suppress(TypeError):  # An option such as a list is planned for each time.
            self._programs[key] = program
        return program

    def _arrays(self, given: Sequence[Any], named: object) -> tuple[Client, list[Array | None]]:
        try:
            client = choose_client(given, named)
        except BufferError as error:
            raise LaunchError(f"kernels.{self.name}: {error}") from None
        arrays: list[Array | None] = []
        for slot, array in enumerate(given):
            try:
                is_absent = array is None and self._name_of(slot, len(given)) in self._optional
                arrays.append(None if is_absent else as_array(client, array))
            except BufferError as error:
                raise self._refusal(slot, len(given), error) from None
        return client, arrays

    def _call_slow_path(
        self,
        given: Sequence[Any],
        options: tuple[Any, ...],
        stream: object,
        named: Any,
        scalars: Sequence[Any],
    ) -> Any:
        """For arrays of a class that is new, or that only DLPack can look into."""
        client, arrays = self._arrays(given, named)
        taken = tuple(own if learn_class(own) else array for own, array in zip(given, arrays, strict=True))
        try:
            for array in taken:
                SIGNATURES[type(array)](array)
        except RuntimeError as error:
            raise LaunchError(f"kernels.{self.name}: cannot take an array: {error}") from None
        result = self(taken, options, stream, client, scalars)
        if given[-1] is None:
            return result
        # Its owner has no stream that could be made to wait.
        if taken[-1] is not given[-1] and not client._device.capture:
            result._memory._writer.sync()
        return given[-1]

    def _name_of(self, slot: int, count: int) -> str:
        if slot == count - 1:
            return "out"
        return self._operands[slot] if slot < len(self._operands) else f"array {slot}"

    def _refusal(self, slot: int, count: int, error: BufferError) -> LaunchError:
        return LaunchError(f"kernels.{self.name}: cannot take '{self._name_of(slot, count)}': {error}")
