"""A plan with its kernels loaded and their arguments checked, so that a call only fills in addresses."""

import atexit
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from cubec.artifact import Argument
from cubec.clients import Client
from cubec.diagnostics import DeviceError
from cubec.kernels.framework.planning import Plan, PlannedLaunch, Scalar
from cubec.kernels.framework.views import ArrayView
from cubec.runtime.addresses import KNOWN_ALIGNMENT, ArrayLayout, host_address
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.memory import ArrayAccess, DeviceMemory
from cubec.runtime.ordering import Uses
from cubec.runtime.scalars import Refusal
from cubec.runtime.streams import Stream

_KEPT_SCRATCH_BYTES = 1 << 18
_PLAIN_ROLES = ("scalar", "pointer", "length", "shape", "stride")

_spare_scratch: dict[Device, list[DeviceMemory]] = {}
"""Small blocks for temporaries on the default stream, since allocating costs more than a launch."""


@atexit.register
def _free_spare_scratch() -> None:
    """While the runtime's modules are still whole."""
    for blocks in _spare_scratch.values():
        blocks.clear()


class Step:
    """One launch."""

    def __init__(self, plan: Plan, launch: PlannedLaunch, client: Client, addresses: Sequence[int]) -> None:
        variant, self._args = launch.kernel._variant(launch.args, launch.keywords, client)
        self.kernel, self.unchanged = variant.kernel, variant.unchanged
        self.count = self.kernel._counts.check(launch.cube_count)
        self._error = plan.error
        self.code = code = self.kernel._variants.general()
        self.dispatch = None if code.manifest["sites"] else code.code.dispatch
        check, self._order = self.kernel._arguments, code.order
        names = [argument["name"] for argument in check._arguments]
        self._pointers, self._scalars = [], []
        for place, field in enumerate(self._order):
            name, role, _ = check.fields[field]
            given, rule = self._args[names.index(name)], check.rules[names.index(name)]
            if isinstance(given, Scalar):
                self._scalars.append((place, given, rule))
            elif role == "pointer" and given.size:
                self._pointers.append((place, given.slot, given.offset))
        # A value of any other role, such as a tensor map, is computed from an address.
        is_plain = all(role in _PLAIN_ROLES for _, role, _ in check.fields)
        self._values = self._checked(tuple(addresses)) if is_plain else None
        self._by_addresses = lru_cache(maxsize=32)(self._checked)

    def _checked(self, addresses: tuple[int, ...]) -> list[Any]:
        device = self.kernel._device
        placeholder = DeviceMemory(0, device.default_stream)

        def stand_in(given: Any, argument: Argument) -> Any:
            if isinstance(given, Scalar):  # Each call fills in its own.
                return False if argument["element"] == "bool" else 0
            if not isinstance(given, ArrayView):
                return given
            strides = tuple(stride * given.dtype.itemsize for stride in given.strides)
            address = addresses[given.slot] + given.offset if given.size else 0
            return Array(device, placeholder, ArrayLayout(address, given.dtype, given.shape, strides, True))

        check = self.kernel._arguments
        values = check.check(list(map(stand_in, self._args, check._arguments)))
        return [values[field] for field in self._order]

    def bind(self, addresses: Sequence[int], scalars: Sequence[Any]) -> bytes:
        """Its block of params."""
        values = (self._values or self._by_addresses(tuple(addresses))).copy()
        for place, slot, offset in self._pointers:
            values[place] = addresses[slot] + offset
        for place, scalar, check in self._scalars:
            try:
                (values[place],) = check(scalars[scalar.place])
            except Refusal as refusal:
                raise self._error(f"'{scalar.name}' {refusal}") from None
        return self.code.pack(*values)


class Program:
    """All that one kind of call does."""

    def __init__(
        self,
        plan: Plan,
        client: Client,
        views: Sequence[ArrayView | None],
        given: Sequence[object],
        current_streams: Sequence[Callable[[], int] | None],
    ) -> None:
        """The last three have an entry for each operand, and then one for `out`."""
        assert plan.made is not None
        self._device, self._error = client._device, plan.error
        self._shape, self._dtype = plan.made.shape, plan.made.dtype
        self._scratch_bytes = plan.scratch_bytes
        self._spare = _spare_scratch.setdefault(self._device, [])
        # Far apart, and no better aligned than a later call's may be.
        skews = [*(KNOWN_ALIGNMENT + (view.skew if view else 0) for view in views), 0]
        addresses = [((slot + 1) << 48) + skew for slot, skew in enumerate(skews)]
        self._steps = [Step(plan, launch, client, addresses) for launch in plan.launches]
        self.guards = [step.unchanged for step in self._steps] if plan.runs_user_code else []
        operands = [array for array in given[:-1] if array is not None]
        self._gives_numpy = bool(operands) and all(isinstance(array, np.ndarray) for array in operands)
        self._ours = [slot for slot, array in enumerate(given) if isinstance(array, Array)]
        self._tensors = [slot for slot, array in enumerate(given) if adapter_for(type(array)).has_autograd]
        self._writes_tensor = len(given) - 1 in self._tensors
        self._framed = {type(given[slot]): slot for slot, found in enumerate(current_streams) if found}
        self._current_streams = list(filter(None, (current_streams[slot] for slot in self._framed.values())))
        self._later_streams, self._later_steps = self._current_streams[1:], self._steps[1:]
        self.overlap_ranges = _overlap_ranges(views)
        """For each operand, the open range of distances from it at which `out` shares its bytes."""

    def run(self, given: Sequence[Any], addresses: list[int], scalars: Sequence[Any], stream: object) -> Any:
        device, out = self._device, given[-1]
        if out is None:
            if self._gives_numpy:
                out = np.empty(self._shape, self._dtype)
                addresses[-1] = host_address(out)
            else:
                out = Array._new(device, self._shape, self._dtype)
                addresses[-1] = out.address
        is_plain = not (device.captures or device.faults.own.words[0])
        queue = self._ready_stream(given, stream) if is_plain else None
        if queue is None or (queue.handle and given[-1] is None):
            self._run_in_order(given, out, addresses, scalars, stream)
        elif not self._scratch_bytes:
            self._launch(addresses, scalars, queue)
        elif queue.handle or self._scratch_bytes > _KEPT_SCRATCH_BYTES:
            self._run_in_order(given, out, addresses, scalars, stream)
        else:
            try:
                scratch = self._spare.pop()
            except IndexError:
                scratch = device.allocate(_KEPT_SCRATCH_BYTES)
            self._launch([*addresses, scratch.address], scalars, queue)
            self._spare.append(scratch)
        return out

    def _ready_stream(self, given: Sequence[Any], stream: Any) -> Stream | None:
        """The call's stream, if that need wait for no other, and autograd needs at most a new version."""
        device = self._device
        if stream is None:
            handle = self._current_streams[0]() if self._current_streams else 0
            queue = device.as_stream(handle) if handle else device.default_stream
            others = self._later_streams
        elif isinstance(stream, Stream) and stream._device is device:
            queue, others = stream, self._current_streams
        else:
            return None
        for current in others:
            if current() != queue.handle:
                return None
        tensors = [given[slot] for slot in self._tensors] if self._tensors else []
        written = (given[-1],) if self._writes_tensor else ()
        for slot in self._ours:
            memory = given[slot]._memory
            if memory.home != queue.handle:
                return None
            if memory.tensor is not None:
                tensors.append(memory.tensor)
                if given[slot] is given[-1]:
                    written = (memory.tensor,)
        if tensors and not adapter_for(type(tensors[0])).autograd.quick_record(tensors, written):
            return None
        return queue

    def _launch(self, addresses: Sequence[int], scalars: Sequence[Any], queue: Stream) -> None:
        if scalars:
            # A wrong one is refused before anything runs.
            for step in self._later_steps:
                step.bind(addresses, scalars)
        for step in self._steps:
            if dispatch := step.dispatch:
                x, y, z = step.count
                dispatch(x, y, z, step.bind(addresses, scalars), queue.handle)
            else:
                step.code.start(step.count, step.bind(addresses, scalars), queue)

    def _run_in_order(
        self, given: Sequence[Any], out: Any, addresses: list[int], scalars: Sequence[Any], stream: object
    ) -> None:
        device = self._device
        device.check_usable()
        device.faults.poll()
        try:
            device.as_stream(stream)
        except DeviceError as error:
            raise self._error(str(error)) from None
        uses = Uses(
            frameworks={kind: given[slot] for kind, slot in self._framed.items()}, others=[given, out]
        )
        for slot in self._ours:
            uses.add(given[slot]._memory, writes=False)
        if isinstance(out, Array):
            uses.add(out._memory, writes=True)
        for slot in (*self._ours, *self._tensors):
            uses.add_operand(
                given[slot], ArrayAccess.OVERWRITE if slot == len(given) - 1 else ArrayAccess.READ
            )
        if given[-1] is None and isinstance(out, Array):
            uses.add_operand(out, ArrayAccess.OVERWRITE)
        if self._scratch_bytes:
            scratch = device.allocate(self._scratch_bytes)
            uses.add(scratch, writes=True)
            addresses = [*addresses, scratch.address]
        graph = device.captures.get(threading.get_ident())
        if graph is None:
            return uses.run(device, stream, partial(self._launch, addresses, scalars))
        if given[-1] is None:
            uses.tell_autograd()  # The result may go to PyTorch before the first replay.
        for step, bound in [(step, step.bind(addresses, scalars)) for step in self._steps]:
            step.code.record(graph, step.count, bound, uses)
        return None


def _overlap_ranges(views: Sequence[ArrayView | None]) -> list[tuple[int, int, int]]:
    def ends(view: ArrayView) -> tuple[int, int]:
        low = view.flat().offset
        return low, low + view.span * view.dtype.itemsize

    *operands, out = views
    if out is None or not out.size:
        return []
    low, high = ends(out)
    return [(view.slot, ends(view)[0] - high, ends(view)[1] - low) for view in operands if view and view.size]
