"""The Vulkan loader. Finding that it is missing must cost next to nothing."""

import ctypes
import os
import sys
from functools import cache
from typing import Any

from cubec.runtime.errors import PlatformMissing, used_after_fork
from cubec.support.fork_hooks import register_at_fork

LIBRARY = "vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1"

_started_by: int | None = None


@cache
def get_instance_proc_addr() -> Any:
    try:
        function = ctypes.CDLL(LIBRARY).vkGetInstanceProcAddr
    except OSError as error:
        raise PlatformMissing(
            f"Vulkan is not available: its loader, {LIBRARY}, cannot be loaded ({error}); install the GPU's "
            "driver, and on Debian or Ubuntu the package libvulkan1"
        ) from None
    function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_char_p]
    return function


def note_start() -> None:
    """From now on the driver has threads, which a forked child would lack."""
    global _started_by
    refuse_after_fork()
    _started_by = os.getpid()


def _spare_the_parent() -> None:
    """In a child, the exit handlers of NVIDIA's driver would crash, and lose the parent's device.

    The last handler to be registered runs first, after Python has finished, and this one ends the process.
    """
    if _started_by and sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


register_at_fork(after_in_child=_spare_the_parent)


def is_forked() -> bool:
    return _started_by not in (None, os.getpid())


def refuse_after_fork() -> None:
    if is_forked():
        raise used_after_fork("Vulkan")
