"""Fault buffers: where kernels leave what they print and the checks that they fail.

A launch on the host has a buffer to itself, and raises its fault as it returns. On a GPU, all of a thread's
launches share one in the host's memory, which each later call of that thread looks at without waiting.
"""

from __future__ import annotations

import struct
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from cubec.artifact import FaultWord, KernelManifest
from cubec.diagnostics import DeviceError, Diagnostic, KernelFault
from cubec.runtime import at_exit
from cubec.runtime.addresses import host_address
from cubec.runtime.messages import SiteFormat

if TYPE_CHECKING:
    from cubec.runtime.device import Code, Device, Dispatch
    from cubec.runtime.streams import Stream

_WORD_BYTES = 4
_HEADER_WORDS = int(FaultWord.RECORDS)
_BUFFERS_IN_A_PAGE = 64
_as_param = struct.Struct("=Q").pack


class _HostBuffer(NamedTuple):
    """A fault buffer in the host's memory, for kernels that do not print."""

    param: bytes
    """Its address. That is a kernel's last param."""
    words: memoryview


class Launcher(NamedTuple):
    """Launches a kernel without waiting for its output."""

    dispatch: Dispatch
    takes_own_buffer: bool = False
    """Whether the params must end with the address of the calling thread's fault buffer."""


class _ThreadBuffer(threading.local):
    """The calling thread's fault buffer. It has none until it launches a kernel that may fault."""

    param = b""
    words = memoryview(bytes(_WORD_BYTES)).cast("I")
    lease: _Lease | None = None
    """Freed when the thread ends, which hands the buffer back."""


class _Lease:
    def __init__(self, buffer: _HostBuffer, give_back: Callable[[_HostBuffer], None]) -> None:
        self.buffer = buffer
        self.ending = weakref.finalize(self, give_back, buffer)
        self.ending.atexit = False


class FaultLog:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.own = _ThreadBuffer()
        self._kernels: dict[int, KernelManifest] = {}
        """By tag. A kernel may be gone by the time that its fault is seen."""
        self.reset()

    def reset(self) -> None:
        """What a parent has not yet reported is not its child's to report."""
        self._lines: deque[str] = deque()
        self._dropped = False
        self._buffers: list[_HostBuffer] = []
        self._spare: list[_HostBuffer] = []
        self._orphans: deque[_HostBuffer] = deque()
        """Those of threads that have ended, whose launches may still be running."""
        vars(self.own).clear()

    # Launching

    def launcher(self, code: Code) -> Launcher | None:
        """None if the kernel must `launch_alone`."""
        kernel = code.kernel
        if not kernel["sites"]:
            return Launcher(code.dispatch)
        if prints(kernel):
            return None
        if self._device.reads_host_memory:
            return Launcher(self._raising_at_once(code))
        if "fault_tag" not in kernel:  # Version 1 of the manifest leaves it optional.
            return None
        known = self._kernels.setdefault(kernel["fault_tag"], kernel)
        is_same = (known["name"], known["sites"]) == (kernel["name"], kernel["sites"])
        return Launcher(code.dispatch, takes_own_buffer=True) if is_same else None

    def _raising_at_once(self, code: Code) -> Dispatch:
        run, spare = code.dispatch, list[_HostBuffer]()

        def dispatch(x: int, y: int, z: int, params: bytes, stream: int) -> None:
            try:
                buffer = spare.pop()
            except IndexError:
                header = np.zeros(_HEADER_WORDS, np.uint32)
                buffer = _HostBuffer(_as_param(host_address(header)), header.data)
            run(x, y, z, params + buffer[0], stream)
            if buffer[1][0]:
                self.fail(_recorded_fault(code.kernel, buffer.words.tolist()))
            spare.append(buffer)

        return dispatch

    def launch_alone(self, code: Code, count: tuple[int, int, int], params: bytes, stream: Stream) -> None:
        """Launches with a fault buffer of its own in the device's memory, and waits to read it."""
        device, kernel = self._device, code.kernel
        words = np.zeros(FaultWord.END if prints(kernel) else _HEADER_WORDS, np.uint32)
        # No site has this number, so a record that was claimed but found no room ends the list.
        words[_HEADER_WORDS:] = 0xFFFFFFFF
        memory = device.allocate(words.nbytes)
        device.write(memory.address, words)
        memory.use(stream, writes=True)
        try:
            code.dispatch(*count, params + _as_param(memory.address), stream.handle)
        finally:  # After Ctrl-C, the next sync still gives what was printed.
            memory.use(device.default_stream, writes=True)
            device.read(memory.address, words)
            self.add_output(_printed_lines(kernel, words), bool(words[FaultWord.DROPPED]))
        if words[FaultWord.FAULTED]:
            self.fail(_recorded_fault(kernel, words[:_HEADER_WORDS].tolist()))

    def own_param(self) -> bytes:
        """The address of the calling thread's buffer."""
        own = self.own
        if not own.param:
            buffer = self._spare_buffer()
            own.param, own.words = buffer
            own.lease = _Lease(buffer, self._orphans.append)
            at_exit.report_at_exit(self._report_at_exit)
        return own.param

    def _spare_buffer(self) -> _HostBuffer:
        try:
            return self._spare.pop()
        except IndexError:
            size = _HEADER_WORDS * _WORD_BYTES
            address, page = self._device.visible_to_host(_BUFFERS_IN_A_PAGE * size)
        page.fill(0)
        first, *others = cut = [
            _HostBuffer(_as_param(address + start), page[start : start + size].view(np.uint32).data)
            for start in range(0, page.size, size)
        ]
        self._buffers += cut
        self._spare += others
        return first

    # Reporting

    def add_output(self, lines: list[str], dropped: bool) -> None:
        if lines or dropped:
            self._lines += lines
            self._dropped |= dropped
            at_exit.report_at_exit(self._report_at_exit)

    def print_output(self) -> None:
        lines = []
        with suppress(IndexError):  # Another thread may be taking them too.
            while True:
                lines.append(self._lines.popleft())
        if lines:
            print("\n".join(lines))
        if self._dropped:
            self._dropped = False
            room = (FaultWord.END - _HEADER_WORDS) * _WORD_BYTES
            print(f"cubec: some output was dropped: a launch has room to print {room} bytes", file=sys.stderr)

    def fail(self, fault: str | Diagnostic) -> NoReturn:
        self.print_output()
        raise KernelFault(fault)

    def poll(self) -> None:
        """Raises the first fault of this thread's launches, if the device has come to one."""
        if self.own.words[0]:
            self._device.wait()  # Or its other units would report it again.
            self.fail(self._take(self.own.words))

    def raise_at_end(self, work: Callable[[], None], stream: Stream, may_fault: bool) -> bool:
        """Runs work whose faults no later call could report, and waits for the stream if it can have any.

        Returns whether it could. Pass that as `may_fault` the next time, and its launches take the fast path.
        """
        own = vars(self.own)
        outer = own.copy()
        own.clear()  # So a launch that needs a buffer shows, by taking one.
        try:
            if may_fault:
                self.own_param()
            try:
                work()
            finally:
                if self.own.lease:
                    stream.sync()
            return bool(self.own.lease)
        finally:
            if (lease := self.own.lease) and not lease.buffer.words[0]:
                lease.ending.detach()
                self._spare.append(lease.buffer)
            own.clear()
            own.update(outer)

    def sync(self) -> None:
        """Waits for the device, prints what kernels printed, and raises this thread's first fault."""
        orphans = len(self._orphans)
        self._device.wait()
        with suppress(IndexError):
            for _ in range(orphans):
                buffer = self._orphans.popleft()
                if buffer.words[0]:
                    at_exit.report_unraised(self._take(buffer.words))
                self._spare.append(buffer)
        self.print_output()
        self.poll()

    def _take(self, words: memoryview) -> str:
        header = words.tolist()
        words[FaultWord.FAULTED] = 0
        return _recorded_fault(self._kernels[header[FaultWord.TAG]], header)

    def _report_at_exit(self) -> None:
        with redirect_stdout(sys.stderr):  # Standard output may be closed, or hold a command's code.
            self.print_output()
        # A kernel might never end, which may be why the program was interrupted.
        if self._buffers and not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            with suppress(DeviceError):  # What was written before the device failed is still there.
                self._device.wait()
            for buffer in self._buffers:
                if buffer.words[0]:
                    at_exit.report_unraised(self._take(buffer.words))


def prints(kernel: KernelManifest) -> bool:
    return any(site["kind"] == "print" for site in kernel["sites"])


def _recorded_fault(kernel: KernelManifest, header: list[int]) -> str:
    site = kernel["sites"][header[FaultWord.SITE]]
    text = SiteFormat(site, kernel["index_bits"]).render(header[FaultWord.VALUES : FaultWord.PRINTED])
    cube = tuple(header[FaultWord.CUBE_X : FaultWord.CUBE_Z + 1])
    message = fault_message(text, kernel, cube, header[FaultWord.UNIT])
    return f"{site['location']}: {message}"


def fault_message(text: str, kernel: KernelManifest, cube: tuple[int, ...], unit: int) -> str:
    in_unit = "" if "tiled" in kernel else f", unit {unit}"
    return f"{text} (kernel '{kernel['name']}', cube {cube}{in_unit})"


def _printed_lines(kernel: KernelManifest, buffer: np.ndarray) -> list[str]:
    formats = [SiteFormat(site, kernel["index_bits"]) for site in kernel["sites"]]
    records = buffer[_HEADER_WORDS : _HEADER_WORDS + int(buffer[FaultWord.PRINTED])].tolist()
    lines, start = [], 0
    while start < len(records) and records[start] < len(formats):
        site = formats[records[start]]
        end = start + 1 + site.words
        if end > len(records):
            break
        lines.append(site.render(records[start + 1 : end]))
        start = end
    return lines
