"""At exit, reports the output and the faults that no call has delivered. A fault makes the exit status 1."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
from collections.abc import Callable

from cubec.support.fork_hooks import register_at_fork

_FAIL = """
declare void @_exit(i32)
define void @cubec_fail() nounwind {
  call void @_exit(i32 1)
  ret void
}"""

_reporters: dict[Callable[[], None], None] = {}
_unraised: list[str] = []


def report_at_exit(reporter: Callable[[], None]) -> None:
    if not _reporters:
        atexit.register(_report, _fail_after_finalising)
        # A forked worker ends without running Python's exit handlers.
        if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, _report, [_fail_now], exitpriority=-sys.maxsize)
    _reporters[reporter] = None


def report_unraised(fault: str) -> None:
    _unraised.append(fault)
    print(f"cubec: a kernel failed, and no later call of its thread raised that: {fault}", file=sys.stderr)


def _report(fail: Callable[[], None]) -> None:
    while _reporters:
        _reporters.popitem()[0]()
    if _unraised:
        fail()


def _fail_after_finalising() -> None:
    """Python's exit handlers cannot change the status. One of C's can, and lets the others run first."""
    if sys.platform == "win32":  # Its handlers take no argument.
        from cubec.runtime.jit import link_ir

        library = link_ir(_FAIL, "cubec_fail")
        library.keep_for_ever()
        ctypes.pythonapi.Py_AtExit(ctypes.c_void_p(library["cubec_fail"]))
    else:
        library = ctypes.CDLL(None)
        getattr(library, "__cxa_atexit")(library._exit, ctypes.c_void_p(1), None)


def _fail_now() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def _forget() -> None:
    _reporters.clear()
    _unraised.clear()


register_at_fork(after_in_child=_forget)
