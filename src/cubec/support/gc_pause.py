"""Holds back Python's cyclic garbage collector while the compiler works."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from cubec.support.fork_hooks import register_at_fork

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Nearly every op that is made lives to the end, so searching them all again and again frees little.

    Only the call that began a pause ends it, so a nested call or another thread cannot prolong it.
    """
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


# The thread that would resume it does not exist in a child.
register_at_fork(after_in_child=_resume)
