"""Puts a launch, or a graph, in order with everything else that touches its arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cubec.diagnostics import LaunchError
from cubec.runtime.arrays import Array
from cubec.runtime.borrowing import callers_stream
from cubec.runtime.device import Device
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.memory import ArrayAccess, DeviceMemory
from cubec.runtime.streams import Stream

Work = Callable[[Stream], None]


@dataclass
class Uses:
    """The arrays that some work touches. Holding this keeps them alive."""

    memories: dict[DeviceMemory, bool] = field(default_factory=dict)
    """Whether each is written."""
    frameworks: dict[type, object] = field(default_factory=dict)
    """One array of each framework that has a current stream."""
    others: list[object] = field(default_factory=list)
    must_finish: bool = False
    """Whether it writes an array whose owner has no stream to be made to wait."""
    operands: dict[tuple[int, ArrayAccess], object] = field(default_factory=dict)
    """For autograd: each Array and tensor, by its id and what is done to it."""
    has_tensors: bool = False

    def add_operand(self, operand: object, access: ArrayAccess) -> None:
        self.operands[id(operand), access] = operand
        self.has_tensors |= not isinstance(operand, Array) or operand._memory.tensor is not None

    def add_scalar(self, array: object) -> None:
        """A 0-d array that the host reads. That needs no ordering here, but the results depend on it."""
        if isinstance(array, Array) or adapter_for(type(array)).has_autograd:
            self.add_operand(array, ArrayAccess.READ)

    def add(self, memory: DeviceMemory, writes: bool) -> None:
        self.memories[memory] = writes or self.memories.get(memory, False)

    def include(self, more: Uses) -> None:
        for memory, writes in more.memories.items():
            self.add(memory, writes)
        self.frameworks |= more.frameworks
        self.others += more.others
        self.must_finish |= more.must_finish
        self.operands |= more.operands
        self.has_tensors |= more.has_tensors

    def tell_autograd(self) -> None:
        if not self.has_tensors:
            for memory in self.memories:  # A graph's arrays may have joined autograd since its capture.
                if memory.tensor is not None:
                    break
            else:
                return
        tensors, written = [], []
        for (_, access), operand in self.operands.items():
            tensor = operand._memory.tensor if isinstance(operand, Array) else operand
            if tensor is not None:
                tensors.append(tensor)
                if access is not ArrayAccess.READ:
                    written.append(tensor)
        if not tensors:
            return
        autograd = adapter_for(type(tensors[0])).autograd
        if autograd.quick_record(tensors, written):
            return
        try:
            autograd.record((operand, access) for (_, access), operand in self.operands.items())
        except BufferError as error:
            raise LaunchError(f"cannot run this call: {error}") from None

    def submit(self, device: Device, stream: object, steps: Sequence[Work]) -> None:
        """Runs the steps, or records them if this thread is capturing a graph.

        With no stream given, they join the one that the caller's framework is using.
        """
        if graph := device.capture:
            graph._record(steps, self)
            return
        self.tell_autograd()
        callers = [found for array in self.frameworks.values() if (found := callers_stream(device, array))]
        queue = callers[0] if stream is None and callers else device.launch_stream(stream)
        callers = [caller for caller in callers if caller.handle != queue.handle]
        for caller in callers:
            queue.wait(caller)
        for memory, writes in self.memories.items():
            memory.use(queue, writes)
        for step in steps:
            step(queue)
        for caller in callers:
            caller.wait(queue)
        if self.must_finish:
            queue.sync()
