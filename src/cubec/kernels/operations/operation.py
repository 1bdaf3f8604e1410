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

With `results=("dx", "dweight")`, the planner calls `plan.result` or `plan.no_result` for each in turn, the
function passes `(dy, x, *_OPERATION.outs(out))`, and the call gives a tuple.
"""

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any

from cubec.clients import Client
from cubec.diagnostics import CubecError, LaunchError
from cubec.kernels.blocks.copies import packed, plan_copy
from cubec.kernels.framework.families import CallFamily
from cubec.kernels.framework.keys import CallKey, KeyReader, key_reader, learn_class
from cubec.kernels.framework.operands import as_array, choose_client, operand_class, option_value, view_of
from cubec.kernels.framework.planning import Plan, ResultsKnown, Scalar, TypingPlan, is_plain
from cubec.kernels.framework.programs import FastProgram, Program
from cubec.kernels.framework.views import ArrayType, ArrayView, packed_strides
from cubec.runtime.addresses import may_overlap_itself
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import adapter_for, entry_point, operation_call
from cubec.runtime.launch_writer import never
from cubec.target.device import DeviceProperties
from cubec.target.profiles import properties as profile_of

_MAX_PROGRAMS = 512

Overlaps = tuple[tuple[int, int, bool], ...]
"""The slots of an `out` and of an array that shares its bytes, and whether the two start together."""

OPERATIONS: dict[str, "Operation"] = {}
"""Those that have been imported, by name."""

_module = cache(import_module)


def _split(key: CallKey, overlaps: Overlaps) -> tuple[Hashable, list[int]]:
    """What a call shares with its family, and its shapes and strides."""
    alike, numbers = [key[0], overlaps], list[int]()
    for signature in key[1:]:
        if signature:
            numbers += signature[0]
            numbers += signature[1]
        alike.append(signature and (len(numbers), signature[2:]))
    return tuple(alike), numbers


def _overlaps(program: FastProgram, addresses: Sequence[int]) -> Overlaps:
    found: Overlaps = ()
    for out, slot, low, high in program.overlap_ranges:
        if low < (distance := addresses[out] - addresses[slot]) < high:
            found += ((out, slot, not distance),)
    return found


class Operation:
    def __init__(
        self,
        name: str,
        planner: Callable[..., None],
        operands: Sequence[str],
        optional: Collection[str] = (),
        scalars: Sequence[str] = (),
        results: Sequence[str] = ("result",),
    ) -> None:
        """`operands` name the arrays, for errors; further ones are numbered. `optional` ones may be None."""
        self.name = name
        OPERATIONS[name] = self
        self._results = results
        self._outs = ["out"] if len(results) == 1 else [f"out[{place}]" for place in range(len(results))]
        self.no_outs = (None,) * len(results)
        self._planner, self._operands, self._optional = planner, operands, {*optional, *self._outs}
        self._scalars = [Scalar(*scalar) for scalar in enumerate(scalars)]
        self._programs: dict[Hashable, FastProgram] = {}
        self._families: dict[Hashable, CallFamily] = {}
        self._read_key: KeyReader = never
        """That of the last call, since the next most often has arrays of the same classes."""

    def outs(self, out: Any) -> Sequence[Any]:
        """What was given as `out=` to an operation with several results, with an entry for each."""
        if out is None:
            return self.no_outs
        if type(out) not in (tuple, list) or len(out) != len(self._outs):
            wanted = f"a tuple with an array or None for each of ({', '.join(self._results)})"
            raise LaunchError(f"kernels.{self.name}: 'out' must be {wanted}")
        return tuple(out)

    @cached_property
    def places(self) -> Mapping[str, int | slice]:
        """Where each argument of the planner lies among a call's operands, options and scalars."""
        found = inspect.getfullargspec(self._planner)
        places: dict[str, int | slice] = {name: place for place, name in enumerate(found.args[1:])}
        return places | {found.varargs: slice(len(places), None)} if found.varargs else places

    @operation_call
    def __call__(
        self,
        given: tuple[Any, ...],
        options: tuple[Any, ...],
        stream: object,
        client: Client | None,
        scalars: Sequence[Any] = (),
    ) -> Any:
        """`given` is the operands, then each `out`. Other `options` get another plan; `scalars` do not."""
        try:
            try:
                key, addresses = self._read_key(given, options, client) or self._key(given, options, client)
                program = self._programs.get(key) or self._from_family(key, ())
                if program and program.overlap_ranges and (overlaps := _overlaps(program, addresses)):
                    program = self._programs.get((key, overlaps)) or self._from_family(key, overlaps)
            except (KeyError, RuntimeError, TypeError):
                program = None
            if program:
                result = program.fast(given, addresses, scalars, program.lengths, stream)
                if result is not False:
                    return result
            for array in given:
                if array is not None and (module := adapter_for(type(array)).takes_over(array)):
                    return _module(module).call(self, given, options, stream, client, scalars)
            for scalar in scalars:
                if module := adapter_for(type(scalar)).takes_over(scalar):
                    return _module(module).call(self, given, options, stream, client, scalars)
            return self.run(given, options, stream, client, scalars)
        except CubecError as error:
            raise error.with_traceback(None) from None

    @entry_point
    def run(
        self,
        given: tuple[Any, ...],
        options: tuple[Any, ...],
        stream: object,
        client: Client | None,
        scalars: Sequence[Any],
    ) -> Any:
        """A call that no framework takes over."""
        key: CallKey | None
        try:
            key, addresses = self._key(given, options, client)
        except (KeyError, RuntimeError):
            return self._run_borrowed(given, options, stream, client, scalars)
        try:
            program = self._programs.get(key) or self._from_family(key, ())
        except TypeError:
            program = key = None
        if program is None and (numbers := option_value(self.name, options)) is not options:
            return self.run(given, numbers, stream, client, scalars)

        planned = []

        def prepare(overlaps: Overlaps) -> Program:
            planned.append((self._prepare(key, given, options, client, overlaps), overlaps))
            return planned[-1][0]

        program = program or prepare(())
        if overlaps := _overlaps(program, addresses):
            known = key and (self._programs.get((key, overlaps)) or self._from_family(key, overlaps))
            program = known or prepare(overlaps)
        if (result := program.fast(given, addresses, scalars, program.lengths, stream)) is not False:
            return result
        if (
            not isinstance(program, Program)
            or not all(unchanged() for unchanged in program.guards)
            or any(adapter_for(type(array)).lacks_memory(array) for array in given)
        ):
            program = prepare(overlaps)
        result = program.run(given, addresses, scalars, stream)
        for program, overlaps in planned if key else ():
            self._teach_family(key, program, given, options, overlaps)
        return result

    def plan(
        self,
        properties: DeviceProperties,
        views: Sequence[ArrayView | None],
        options: tuple[Any, ...],
        overlaps: Overlaps = (),
        may_alias: bool = True,
    ) -> Plan:
        """What a call does on such a device. `views` are those of the operands and then of each `out`."""
        operands, outs = views[: -len(self._outs)], views[-len(self._outs) :]
        plan = Plan(self.name, properties, len(operands), dict(zip(self._outs, outs, strict=True)))
        for name, out in plan.outs:
            if out and may_overlap_itself(out.shape, [abs(stride) for stride in out.strides]):
                raise plan.error(f"'{name}' may overlap itself, as a broadcast array does; pass a copy")
        for first, second, _ in overlaps:
            if second >= len(operands):
                one, other = (self._name_of(slot, len(views)) for slot in (second, first))
                raise plan.error(f"'{one}' and '{other}' may overlap; pass separate arrays")

        def layout(slot: int) -> object:
            view = views[slot]
            return view and (view.shape, view.strides, view.dtype.itemsize)

        def out_overlaps(out: int, in_place: bool) -> bool:
            same = [together and layout(slot) == layout(out) for at, slot, together in overlaps if at == out]
            return bool(same) and not (in_place and may_alias and all(same))

        plan.out_overlaps = out_overlaps
        plain = [view if view is None or is_plain(view) else packed(plan, view) for view in operands]
        self._planner(plan, *plain, *options, *self._scalars)
        for made, out in zip(plan.made, outs, strict=True):
            if out and made and made is not out:
                plan_copy(plan, made, out)
        return plan

    def result_types(
        self,
        operands: Sequence[ArrayType | None],
        options: tuple[Any, ...],
        properties: DeviceProperties | None = None,
    ) -> list[ArrayType | None]:
        """Of each result, or None for one that is left out. It raises what the planner's checks raise."""
        outs = dict.fromkeys(self._outs)
        plan = TypingPlan(self.name, properties or profile_of("host"), len(operands), outs)
        views = [
            each and ArrayView(slot, each.dtype, each.shape, packed_strides(each.shape))
            for slot, each in enumerate(operands)
        ]
        with suppress(ResultsKnown):
            self._planner(plan, *views, *options, *self._scalars)
        return [ArrayType(made.shape, made.dtype) if made else None for made in plan.made]

    def _key(
        self, given: Sequence[Any], options: tuple[Any, ...], client: object
    ) -> tuple[CallKey, list[int]]:
        """With the addresses."""
        self._read_key = read = key_reader(len(options), *map(type, given))
        found: tuple[CallKey, list[int]] = read(given, options, client)
        return found

    def _plan_on(
        self, client: Client, options: tuple[Any, ...], overlaps: Overlaps, views: Sequence[ArrayView | None]
    ) -> Plan:
        return self.plan(
            client.properties, views, options, overlaps, client._device.takes_overlapping_arguments
        )

    def _from_family(self, key: CallKey, overlaps: Overlaps) -> FastProgram | None:
        alike, lengths = _split(key, overlaps)
        if (family := self._families.get(alike)) and (program := family.find(lengths)):
            self._keep((key, overlaps) if overlaps else key, program)
            return program
        return None

    def _teach_family(
        self, key: Any, program: Program, given: Sequence[Any], options: tuple[Any, ...], overlaps: Overlaps
    ) -> None:
        alike, lengths = _split(key, overlaps)
        if len(self._families) >= _MAX_PROGRAMS and alike not in self._families:
            self._families.clear()
        family = self._families.setdefault(alike, CallFamily(lengths))
        family.learn(lengths, program, partial(self._plan_on, program.client, options, overlaps), given)

    def _keep(self, key: Hashable, program: FastProgram) -> None:
        """Those that a family gave go first, since it can give them again."""
        if len(self._programs) >= _MAX_PROGRAMS:
            kept: dict[Hashable, FastProgram] = {
                key: each for key, each in self._programs.copy().items() if isinstance(each, Program)
            }
            self._programs = kept if 2 * len(kept) <= _MAX_PROGRAMS else {}
        self._programs[key] = program

    def _prepare(
        self,
        key: CallKey | None,
        given: Sequence[Any],
        options: tuple[Any, ...],
        named: object,
        overlaps: Overlaps,
    ) -> Program:
        client, arrays = self._arrays(given, named)
        views: list[ArrayView | None] = []
        for slot, array in enumerate(arrays):
            try:
                views.append(None if array is None else view_of(array, slot))
            except BufferError as error:
                raise self._refusal(slot, len(given), error) from None
        for name, out in zip(self._outs, arrays[-len(self._outs) :], strict=True):
            if out is not None and not out.writable:
                raise LaunchError(f"kernels.{self.name}: '{name}' is read-only; pass a writable array")
        program = Program(self._plan_on(client, options, overlaps, views), client, views, given)
        if key:  # An option such as a list is planned for each time.
            self._keep((key, overlaps) if overlaps else key, program)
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

    def _run_borrowed(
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
            self._key(taken, options, client)
        except RuntimeError as error:
            raise LaunchError(f"kernels.{self.name}: cannot take an array: {error}") from None
        result = self.run(taken, options, stream, client, scalars)
        results = list(result) if len(self._outs) > 1 else [result]
        for place in range(-len(results), 0):
            if given[place] is not None:
                # Its owner has no stream that could be made to wait.
                if taken[place] is not given[place] and not client._device.capture:
                    results[place]._memory._writer.sync()
                results[place] = given[place]
            elif isinstance(results[place], Array) and not client._device.capture:
                results[place] = adapter_for(operand_class(given[: -len(results)])).adopt(results[place])
        return tuple(results) if len(self._outs) > 1 else results[0]

    def _name_of(self, slot: int, count: int) -> str:
        if count - slot <= len(self._outs):
            return self._outs[slot - count]
        return self._operands[slot] if slot < len(self._operands) else f"array {slot}"

    def _refusal(self, slot: int, count: int, error: BufferError) -> LaunchError:
        return LaunchError(f"kernels.{self.name}: cannot take '{self._name_of(slot, count)}': {error}")
