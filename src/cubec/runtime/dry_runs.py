"""Lets a framework run a function for the shapes of its results alone, on arrays that have no memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _ThreadState(threading.local):
    skips_launches = False


THIS_THREAD = _ThreadState()


@contextmanager
def dry_run() -> Iterator[None]:
    before, THIS_THREAD.skips_launches = THIS_THREAD.skips_launches, True
    try:
        yield
    finally:
        THIS_THREAD.skips_launches = before
