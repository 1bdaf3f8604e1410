"""Launches that run as one call, on arrays of known layouts. This is how the library launches."""

from __future__ import annotations

import atexit
import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from cubec.diagnostics import DeviceError, LaunchError
from cubec.runtime.addresses import span, word_at
from cubec.runtime.arrays import Array
from cubec.runtime.borrowing import callers_stream
from cubec.runtime.device import Device
from cubec.runtime.interop.adapter import Adapter
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.launch_writer import LaunchWriter, never, placed
from cubec.runtime.memory import ArrayAccess, DeviceMemory
from cubec.runtime.ordering import Uses, Work
from cubec.runtime.placeholders import ArrayPart
from cubec.runtime.readback import is_scalar_array, number_in
from cubec.runtime.scalars import Refusal
from cubec.runtime.steps import SequenceStep
from cubec.runtime.streams import Stream

FastRun = Callable[[Sequence[Any], Sequence[int], Sequence[Any], Sequence[int], object], Any]
"""Takes the arrays, their addresses, the scalars, the values of any `Length`s, and the stream.

It gives what `LaunchSequence.run` does, or else does nothing and gives False.
"""

_KEPT_SCRATCH_BYTES = 1 << 18

_spare_scratch: dict[Device, list[DeviceMemory]] = {}
"""Small blocks for temporaries on the default stream, since allocating costs more than a launch."""


@atexit.register
def _free_spare_scratch() -> None:
    """While the runtime's modules are still whole."""
    for blocks in _spare_scratch.values():
        blocks.clear()


class SequenceMemory(NamedTuple):
    given: Sequence[ArrayPart]
    """The whole of each array that a run is given."""
    new: Sequence[ArrayPart]
    scratch_bytes: int


class _Maker(NamedTuple):
    """Makes one class of array, of one dtype."""

    new: Callable[[Any, Any, Any], Any]
    """Takes the shape, its contiguous strides, and `dtype`."""
    dtype: Any
    address: str
    """An expression, in which `@` is the array."""


class LaunchSequence:
    """It reads its first `operands` arrays, and overwrites the others. Any may be None.

    Each run makes its new arrays, of the class `kind`. The caller sees to it that the others
    have the classes and the layouts of `samples`.
    """

    def __init__(
        self,
        device: Device,
        steps: Sequence[SequenceStep],
        samples: Sequence[object],
        operands: int,
        memory: SequenceMemory,
        kind: type,
        guards: Sequence[Callable[[], bool]],
        error: Callable[[str], LaunchError],
    ) -> None:
        self._device, self.steps, self._first_result, self._error = device, steps, operands, error
        (self._given, self._new, self._scratch_bytes), self._kind, self._guards = memory, kind, guards
        self._with_streams = [
            at for at, each in enumerate(samples) if callers_stream(device, each) is not None
        ]
        self._makers = [self._maker(kind, part.dtype) for part in self._new]
        # A framework's allocator follows its stream, and keeps the memory for a CUDA graph that it captures.
        owners = (type(samples[slot]) for slot in self._with_streams)
        self._scratch_maker = next((self._maker(owner, np.dtype(np.uint8)) for owner in owners), None)
        self.fast: FastRun = never
        self._choices: object = None
        """The variants that `fast` was written for. The first run chooses them."""

    def _maker(self, kind: type, dtype: np.dtype[Any]) -> _Maker:
        device, adapter = self._device, adapter_for(kind)
        if kind is Array:
            return _Maker(lambda shape, strides, dtype: Array._new(device, shape, dtype), dtype, "@.address")
        expressions = adapter.on_host if device.reads_host_memory else adapter.on_cuda
        assert expressions and device.dlpack_device and adapter.allocator
        try:
            new = adapter.allocator(None if device.reads_host_memory else device.dlpack_device[1])
            return _Maker(new, adapter.own_dtype(dtype), expressions.address)
        except BufferError as error:
            raise self._error(f"cannot make the result: {error}") from None

    def run(self, given: Sequence[Any], known: Sequence[int], scalars: Sequence[Any], stream: object) -> Any:
        """Gives the array that it writes, or a tuple if there are several. `known` has the addresses."""
        device, arrays, addresses = self._device, list(given), list(known)
        device.check_ready()
        try:
            device.as_stream(stream)
        except DeviceError as error:
            raise self._error(str(error)) from None
        for part, maker in zip(self._new, self._makers, strict=True):
            arrays[part.slot] = maker.new(part.shape, part.strides, maker.dtype)
            addresses[part.slot] = _address_reader(maker.address)(arrays[part.slot])
        uses = Uses(frameworks={type(arrays[at]): arrays[at] for at in self._with_streams}, others=[arrays])
        for slot, array in enumerate(arrays):
            writes = slot >= self._first_result
            if isinstance(array, Array) or adapter_for(type(array)).has_autograd:
                uses.add_operand(array, ArrayAccess.OVERWRITE if writes else ArrayAccess.READ)
            if isinstance(array, Array):
                uses.add(array._memory, writes)
        if self._scratch_bytes and self._scratch_maker:
            new, byte, address = self._scratch_maker
            uses.others.append(scratch := new((self._scratch_bytes,), (1,), byte))
            addresses.append(_address_reader(address)(scratch))
        elif self._scratch_bytes:
            uses.add(scratch := device.allocate(self._scratch_bytes), writes=True)
            addresses.append(scratch.address)
        scalar_arrays = list(filter(is_scalar_array, scalars))
        for array in scalar_arrays:
            uses.add_scalar(array)
        is_captured = bool(device.capture)
        if scalar_arrays and is_captured:
            steps: Sequence[Work] = [partial(self._read_and_run, addresses, scalars)]
        else:
            steps = self._packed(addresses, scalars, bool(scalar_arrays))
        if self._choices != (choices := [step.choices for step in self.steps]):
            self._choices, (self.fast, _) = choices, self.write(given)
        if self._new and is_captured:
            uses.tell_autograd()  # The result may go to PyTorch before the first replay.
        uses.submit(device, stream, steps)
        results = arrays[self._first_result :]
        return results[0] if len(results) == 1 else tuple(results)

    def _packed(
        self, addresses: Sequence[int], scalars: Sequence[Any], reads: bool, stream: Stream | None = None
    ) -> Sequence[Work]:
        try:
            numbers = [number_in(scalar, stream) for scalar in scalars] if reads else scalars
            return [step.packed(addresses, numbers) for step in self.steps]
        except BufferError as error:
            raise self._error(f"cannot read a number from an array: {error}") from None
        except Refusal as refusal:
            raise self._error(str(refusal)) from None

    def _read_and_run(self, addresses: Sequence[int], scalars: Sequence[Any], stream: Stream) -> None:
        for step in self._packed(addresses, scalars, True, stream):
            step(stream)

    # The fast path

    def traced(self, steps: Sequence[SequenceStep], memory: SequenceMemory) -> LaunchSequence:
        """The same sequence with `Length`s among its numbers, only to `write`."""
        sequence = copy.copy(self)
        sequence.steps, (sequence._given, sequence._new, sequence._scratch_bytes) = steps, memory
        return sequence

    def write(self, samples: Sequence[object]) -> tuple[FastRun, Sequence[Any]]:
        """With the `Length`s whose values it takes."""
        writer, slots = LaunchWriter(self._device), range(len(samples))
        for slot, sample in enumerate(samples):
            writer.use(slot, sample, slot >= self._first_result, slot in self._with_streams)
        for part in self._given:
            self._write_storage_check(writer, part, adapter_for(type(samples[part.slot])))
        writer.checks += [f"if not {writer.constant(guard)}(): return False" for guard in self._guards]
        if self._new and self._kind is Array and not self._device.reads_host_memory:
            writer.checks.append("if stream: return False")
        for part, maker in zip(self._new, self._makers, strict=True):
            _write_new(writer, part.slot, part.shape, part.strides, maker)
        ending = self._write_scratch(writer, len(samples)) if self._scratch_bytes else []
        results = ", ".join(f"a{slot}" for slot in slots[self._first_result :])
        work = [*(step.write(writer) for step in self.steps), *ending, f"return {results}"]
        opening = [
            f"[{', '.join(f'a{slot}' for slot in slots)}] = arrays",
            f"[{', '.join(f'address{slot}' for slot in slots)}] = addresses",
            *[f"[{', '.join(name for name, _ in writer.lengths.values())}] = lengths"] * bool(writer.lengths),
        ]
        fast = writer.function("arrays, addresses, scalars, lengths, ", opening, work)
        return fast, [length for _, length in writer.lengths.values()]

    def _write_storage_check(self, writer: LaunchWriter, part: ArrayPart, adapter: Adapter) -> None:
        expressions = adapter.on_host if self._device.reads_host_memory else adapter.on_cuda
        if expressions and expressions.lacks_memory and 0 not in part.shape:
            writer.names[f"itemsize{part.slot}"] = itemsize = part.dtype.itemsize
            tests = [expressions.lacks_memory]
            if expressions.storage:
                tests.append(
                    f"{writer.value(span(part.shape, part.strides) * itemsize)} > {expressions.storage}"
                )
            writer.check(part.slot, f"if {' or '.join(tests)}: return False")

    def _write_scratch(self, writer: LaunchWriter, slot: int) -> list[str]:
        """Gives the lines that follow the launches."""
        if self._scratch_maker:
            _write_new(writer, slot, (self._scratch_bytes,), (1,), self._scratch_maker)
            return []
        writer.check(slot, "if stream: return False")
        if self._scratch_bytes > _KEPT_SCRATCH_BYTES:
            writer.check(
                slot, f"address# = (@ := device.allocate({writer.value(self._scratch_bytes)})).address"
            )
            return []
        spare = writer.constant(_spare_scratch.setdefault(self._device, []))
        writer.check(
            slot, f"try: @ = {spare}.pop()", f"except IndexError: @ = device.allocate({_KEPT_SCRATCH_BYTES})"
        )
        writer.check(slot, "address# = @.address")
        return [placed(f"{spare}.append(@)", slot)]


def _write_new(writer: LaunchWriter, slot: int, shape: Any, strides: Any, maker: _Maker) -> None:
    given = ", ".join([writer.values(shape), writer.values(strides), writer.constant(maker.dtype)])
    writer.check(slot, f"@ = {writer.constant(maker.new)}({given})", f"address# = {maker.address}")


@cache
def _address_reader(expression: str) -> Callable[[Any], int]:
    reader: Callable[[Any], int] = eval(f"lambda a0: {placed(expression, 0)}", {"word_at": word_at})
    return reader
