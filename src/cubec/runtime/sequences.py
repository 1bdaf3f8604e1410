"""Bound launches that run as one call, on arrays of known layouts. This is how the library launches."""

from __future__ import annotations

import atexit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cubec.diagnostics import DeviceError, LaunchError
from cubec.runtime.arrays import Array
from cubec.runtime.borrowing import callers_stream
from cubec.runtime.bound import BoundLaunch
from cubec.runtime.device import Device
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.launch_writer import LaunchWriter, never
from cubec.runtime.memory import ArrayAccess, DeviceMemory
from cubec.runtime.ordering import Uses, Work
from cubec.runtime.readback import is_scalar_array, number_in
from cubec.runtime.scalars import Refusal
from cubec.runtime.streams import Stream

_KEPT_SCRATCH_BYTES = 1 << 18

_spare_scratch: dict[Device, list[DeviceMemory]] = {}
"""Small blocks for temporaries on the default stream, since allocating costs more than a launch."""


@atexit.register
def _free_spare_scratch() -> None:
    """While the runtime's modules are still whole."""
    for blocks in _spare_scratch.values():
        blocks.clear()


class LaunchSequence:
    """It reads its first `operands` arrays, and overwrites the others. Any may be None.

    The caller sees to it that each run's arrays have the classes and the layouts of `samples`.
    """

    def __init__(
        self,
        device: Device,
        launches: Sequence[BoundLaunch],
        samples: Sequence[object],
        operands: int,
        scratch_bytes: int,
        has_new_result: bool,
        error: Callable[[str], LaunchError],
    ) -> None:
        self._device, self._launches, self._error = device, launches, error
        self._scratch_bytes, self._has_new_result = scratch_bytes, has_new_result
        self._spare = _spare_scratch.setdefault(device, [])
        self._keeps_scratch = 0 < scratch_bytes <= _KEPT_SCRATCH_BYTES
        self.guards = [launch._call.unchanged for launch in launches if launch._call.unchanged]
        """If one is false, something that a kernel was compiled from has changed."""
        self._operands: list[tuple[int, ArrayAccess]] = []
        self._with_streams: list[int] = []
        self._first_result = operands
        for slot, sample in enumerate(samples):
            is_ours = isinstance(sample, Array)
            if is_ours or adapter_for(type(sample)).has_autograd:
                self._operands.append((slot, ArrayAccess.OVERWRITE if slot >= operands else ArrayAccess.READ))
            if not is_ours and callers_stream(device, sample) is not None:
                self._with_streams.append(slot)
        self._fast_launch: Callable[..., bool] = never
        self._choices: object = None
        """The variants that the fast launch was written for. The first run chooses them."""

    def _write(self, samples: Sequence[object]) -> Callable[..., bool]:
        if self._scratch_bytes > _KEPT_SCRATCH_BYTES:
            return never
        writer = LaunchWriter(self._device)
        for slot, sample in enumerate(samples):
            writer.use(slot, sample, slot >= self._first_result, slot in self._with_streams)
        if self._scratch_bytes:
            writer.checks.append("if stream: return False")
        work = [*(launch._write_packed(writer) for launch in self._launches), "return True"]
        opening = [f"[{', '.join(f'a{slot}' for slot in range(len(samples)))}] = arrays"]
        return writer.function("arrays, addresses, scalars, ", opening, work)

    def run(
        self, arrays: Sequence[Any], addresses: list[int], scalars: Sequence[Any], stream: object
    ) -> None:
        if self._keeps_scratch:
            try:
                scratch = self._spare.pop()
            except IndexError:
                scratch = self._device.allocate(_KEPT_SCRATCH_BYTES)
            has_run = self._fast_launch(arrays, [*addresses, scratch.address], scalars, stream)
            self._spare.append(scratch)
            if has_run:
                return
        elif self._fast_launch(arrays, addresses, scalars, stream):
            return
        self._submit(arrays, addresses, scalars, stream)
        if self._choices != (choices := [launch._choices for launch in self._launches]):
            self._choices, self._fast_launch = choices, self._write(arrays)

    def _submit(
        self, arrays: Sequence[Any], addresses: list[int], scalars: Sequence[Any], stream: object
    ) -> None:
        device = self._device
        device.check_ready()
        try:
            device.as_stream(stream)
        except DeviceError as error:
            raise self._error(str(error)) from None
        uses = Uses(frameworks={type(arrays[at]): arrays[at] for at in self._with_streams}, others=[arrays])
        for slot, access in self._operands:
            uses.add_operand(array := arrays[slot], access)
            if isinstance(array, Array):
                uses.add(array._memory, access is not ArrayAccess.READ)
        if self._scratch_bytes:
            scratch = device.allocate(self._scratch_bytes)
            uses.add(scratch, writes=True)
            addresses = [*addresses, scratch.address]
        scalar_arrays = list(filter(is_scalar_array, scalars))
        for array in scalar_arrays:
            uses.add_scalar(array)
        is_captured = bool(device.capture)
        if scalar_arrays and is_captured:
            steps: Sequence[Work] = [partial(self._read_and_run, addresses, scalars)]
        else:
            steps = self._packed(addresses, scalars, bool(scalar_arrays))
        if self._has_new_result and is_captured:
            uses.tell_autograd()  # The result may go to PyTorch before the first replay.
        uses.submit(device, stream, steps)

    def _packed(
        self, addresses: Sequence[int], scalars: Sequence[Any], reads: bool, stream: Stream | None = None
    ) -> Sequence[Work]:
        try:
            numbers = [number_in(scalar, stream) for scalar in scalars] if reads else scalars
            return [launch._packed(addresses, numbers) for launch in self._launches]
        except BufferError as error:
            raise self._error(f"cannot read a number from an array: {error}") from None
        except Refusal as refusal:
            raise self._error(str(refusal)) from None

    def _read_and_run(self, addresses: Sequence[int], scalars: Sequence[Any], stream: Stream) -> None:
        for step in self._packed(addresses, scalars, True, stream):
            step(stream)
