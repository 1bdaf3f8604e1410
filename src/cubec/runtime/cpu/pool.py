"""The Python side of the thread pool in pool.ll."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from pathlib import Path

from cubec.artifact import KernelManifest
from cubec.diagnostics import DeviceError
from cubec.runtime.device import Dispatch
from cubec.runtime.jit import Library, link_ir
from cubec.support.fork_hooks import register_at_fork
from cubec.target.cpu import cpu_target, usable_cores

_pack_launch = struct.Struct("=QQ4I").pack
"""The fields of `%Launch` that come before the params."""

_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    # Most Arm cores take `yield` for a no-op, whereas `isb` lasts about as long as x86's `pause`.
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
    "arm64": "call void @llvm.aarch64.isb(i32 15)",
}

_UNITS_IN_A_CALL = 1 << 22
"""A kernel that has no polls of its own gets through so many in well under a second."""
_FEWEST_UNITS = 32
"""A smaller cube takes as long as this, since it leaves lanes idle."""


def pool_ir(triple: str) -> str:
    hint = _SPIN_HINTS.get(triple.partition("-")[0], "")
    files = [Path(__file__).with_name(f"{name}.ll") for name in ("pool", "polls", "stacks")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    ulong = f"%ulong = type i{8 * ctypes.sizeof(ctypes.c_ulong)}"
    return f"{ulong}\n{text}define internal void @relax() nounwind {{\n{hint}\nret void\n}}\n"


class Pool:
    """A thread for each core that the process may use. The first launch of several cubes starts them."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads
        library = link_ir(pool_ir(cpu_target("host").triple), "cubec_pool_launch", "cubec_pool_reset")
        library.keep_for_ever()  # The workers outlive every Python object.
        # ctypes lets a function of this type raise, which this one does if a signal handler raised.
        self._launch = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(library["cubec_pool_launch"])
        self._set_threads = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_ulong)(
            library["cubec_pool_reset"]
        )
        self._reset()
        register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        if self._set_threads(self._threads or usable_cores(), threading.main_thread().ident):
            raise DeviceError("cpu is out of memory: cannot start its thread pool")

    def dispatcher(self, library: Library, symbol: str, kernel: KernelManifest) -> Dispatch:
        launch, address, scratch_bytes = self._launch, library[symbol], kernel.get("scratch_bytes", 0)
        most_cubes = max(_UNITS_IN_A_CALL // max(math.prod(kernel["cube_dim"]), _FEWEST_UNITS), 1)

        def dispatch(
            x: int, y: int, z: int, params: bytes, stream: int = 0, _keep_loaded: Library = library
        ) -> None:
            if launch(_pack_launch(address, scratch_bytes, x, y, z, most_cubes) + params):
                raise DeviceError(
                    f"cpu is out of memory: cannot allocate {scratch_bytes} bytes of scratch, and a stack"
                )

        return dispatch
