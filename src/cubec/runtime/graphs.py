"""Graphs: launches that are recorded once, and replayed with one call."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import groupby

from cubec.diagnostics import DeviceError
from cubec.runtime.device import Device, GraphNode
from cubec.runtime.interop.registry import entry_point
from cubec.runtime.ordering import Uses, Work
from cubec.runtime.streams import Stream
from cubec.runtime.variants import PackedLaunch


class Graph:
    """The launches that one thread makes inside `with client.capture() as graph:`. They do not run then.

    A replay uses the same scalars and the same arrays, which the graph keeps alive, with what they hold now.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._thread: int | None = None
        self._uses = Uses()
        self._recorded: list[GraphNode | Work] = []
        self._steps: dict[bytes, list[Work]] = {}
        """By fault buffer: each thread that replays the graph has steps that write to its own."""
        self._may_fault = False

    def __enter__(self) -> Graph:
        self._device.check_usable()
        self._device.refuse_in_capture("start a capture")
        if self._thread is not None:
            raise DeviceError("a graph is captured once; call client.capture() for another")
        self._thread = threading.get_ident()
        self._device.captures[self._thread] = self
        return self

    def __exit__(self, error: object, *details: object) -> None:
        # A fork ends a capture, and the child's graph would lack the later launches.
        if self._thread and self._device.captures.pop(self._thread, None) and error is None:
            self._instantiated()

    def _instantiated(self) -> list[Work]:
        buffer = self._device.faults.own_param() if self._may_fault else b""
        if buffer not in self._steps:
            steps: list[Work] = []
            for are_nodes, run in groupby(self._recorded, lambda step: isinstance(step, GraphNode)):
                if are_nodes:
                    nodes = [_writing_to(buffer, node) for node in run if isinstance(node, GraphNode)]
                    steps.append(self._device.instantiate(nodes))
                else:
                    steps += [step for step in run if not isinstance(step, GraphNode)]
            self._steps[buffer] = steps
        return self._steps[buffer]

    def _record(self, steps: Sequence[Work], uses: Uses) -> None:
        """A launch that needs the host each time, to read an array or to print, is not a node."""
        for step in steps:
            node = step.node() if isinstance(step, PackedLaunch) else None
            self._recorded.append(node or step)
            self._may_fault |= bool(node and node.code.kernel["sites"])
        self._uses.include(uses)

    @entry_point
    def replay(self, *, stream: object = None) -> None:
        """Runs the launches again, in order."""
        if not self._steps:
            raise DeviceError("cannot replay this graph, since its capture failed or has not ended")
        self._device.check_ready()

        def run(queue: Stream) -> None:
            for step in self._instantiated():
                step(queue)

        self._uses.submit(self._device, stream, [run])


def _writing_to(fault_buffer: bytes, node: GraphNode) -> GraphNode:
    return node._replace(params=node.params + fault_buffer) if node.code.kernel["sites"] else node
