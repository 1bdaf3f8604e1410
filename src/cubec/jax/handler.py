"""Runs a function of cubec's arrays when XLA reaches its call, on XLA's buffers and stream."""

import atexit
import ctypes
import os
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import jax

from cubec.clients.base import started_client
from cubec.diagnostics import CubecError, LaunchError
from cubec.jax import ffi
from cubec.runtime.addresses import ArrayLayout
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.jit import link_ir
from cubec.runtime.memory import DeviceMemory
from cubec.runtime.streams import Stream
from cubec.support.fork_hooks import register_at_fork
from cubec.target.registry import CPU, CUDA

_PACKAGE = str(Path(__file__).parent.parent) + os.sep


@dataclass
class Callee:
    """What an executable calls."""

    title: str
    """For errors."""
    run: Callable[[Sequence[Array], Sequence[Array]], None]
    """Takes the operands and the results."""
    may_fault: bool = False
    """Whether it has launched a kernel that can fault on a GPU."""


CALLEES: dict[str, Callee] = {}
"""By the name that executables have for each. Nothing tells when the last of those has gone."""


@cache
def target() -> str:
    """The name of the handler, which the first call registers with XLA."""
    text = Path(__file__).with_name("handler.ll").read_text(encoding="utf-8")
    name = "cubec_call"
    for platform, callback in _CALLBACKS.items():
        library = link_ir(text, *(f"cubec_xla_{each}" for each in ("start", "handler", "callback", "calls")))
        library.keep_for_ever()
        slot = ctypes.c_size_t.from_address(library["cubec_xla_callback"])
        calls = ctypes.c_int64.from_address(library["cubec_xla_calls"])
        ctypes.PYFUNCTYPE(None, ctypes.py_object)(library["cubec_xla_start"])(callback)
        atexit.register(_close, slot, calls)
        register_at_fork(after_in_child=partial(setattr, calls, "value", 0))
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library["cubec_xla_handler"]), platform)
    return name


def _close(slot: ctypes.c_size_t, calls: ctypes.c_int64) -> None:
    """XLA may still have work queued at exit, and its threads must be out of Python before that ends."""
    slot.value = 0
    while True:
        time.sleep(0.001)
        if not calls.value:
            return


def _handle(run: Callable[[Callee, ffi.XlaCall, int], None], frame: int) -> bytes | None:
    """Returns the message of XLA's error, if there is to be one."""
    title = "cubec"
    try:
        if not ffi.answer_metadata(frame):
            call = ffi.read_call(frame)
            if call.name not in CALLEES:
                raise LaunchError(
                    f"this executable calls {call.name}, which this process has not traced; "
                    "compile it here, or use JAX's persistent compilation cache"
                )
            callee = CALLEES[call.name]
            title = callee.title
            run(callee, call, frame)
    except Exception as error:
        return _message(title, error).replace("\0", " ").encode(errors="replace")
    return None


def _message(title: str, error: Exception) -> str:
    """XLA carries only text, so this has the user's part of the traceback too."""
    steps = traceback.extract_tb(error.__traceback__)
    if isinstance(error, CubecError) or not steps[-1].filename.startswith(_PACKAGE):
        steps[:] = [step for step in steps if not step.filename.startswith(_PACKAGE)]
    return f"{title}: {type(error).__name__}: {error}\n{''.join(steps.format())}".rstrip()


def _run_on_cpu(callee: Callee, call: ffi.XlaCall, frame: int) -> None:
    device = started_client(CPU.name)._device
    stream = device.default_stream
    callee.run(_arrays(device, stream, call.operands), _arrays(device, stream, call.results))
    device.faults.print_output()


def _run_on_gpu(callee: Callee, call: ffi.XlaCall, frame: int) -> None:
    number, handle = ffi.gpu_of(frame)
    device = started_client(f"{CUDA.name}:{number}")._device
    stream = device.as_stream(handle)
    operands, results = _arrays(device, stream, call.operands), _arrays(device, stream, call.results)

    def work() -> None:
        try:
            with device.launching_on(stream):
                callee.run(operands, results)
        finally:
            # A copy, or a launch with its own `stream=`, runs elsewhere, and XLA may reuse any buffer next.
            for array in (*operands, *results):
                array._memory.use(stream, writes=True)

    callee.may_fault = device.faults.raise_at_end(work, stream, callee.may_fault)
    device.faults.print_output()


def _arrays(device: Device, stream: Stream, layouts: Sequence[ArrayLayout]) -> list[Array]:
    return [Array(device, DeviceMemory(layout.address, stream), layout) for layout in layouts]


_CALLBACKS = {"cpu": partial(_handle, _run_on_cpu), "CUDA": partial(_handle, _run_on_gpu)}
"""By XLA's name for the platform. This keeps them alive for the handlers."""
