"""Makes a fork wait for compiles and loads, whose locks and half-done imports a child could never finish."""

# Fork hooks run in reverse order. logging's takes a lock that a compile's imports need, so it must run last.
import logging  # noqa: F401
import sys
import threading
from contextlib import ExitStack

from cubec.support.fork_hooks import register_at_fork

no_fork = threading.RLock()
"""Held while compiling or loading. Those run under the GIL or LLVM's one lock, so threads lose little."""

_held: list[ExitStack] = []


def _hold() -> None:
    locks = ExitStack()
    locks.enter_context(no_fork)
    _held.append(locks)
    # Any thread takes this one when it drops an object of LLVM's.
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        locks.enter_context(library._lock._lock)


def _release() -> None:
    _held.pop().close()


register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
