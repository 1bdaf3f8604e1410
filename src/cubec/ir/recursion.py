"""Raises Python's recursion limit while cubec walks nested blocks, and puts it back."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cubec.ir.limits import MAX_NESTING
from cubec.support.fork_hooks import register_at_fork

_LIMIT = 40 * MAX_NESTING + 7
"""Each level takes several Python frames, and no C stack. The odd number tells it from a user's limit."""

_lock = threading.RLock()
_walks: dict[object, int] = {}
"""Those under way, each with its thread. The limit is the whole process's, so the last to end restores it."""
_users_limit = sys.getrecursionlimit()


@contextmanager
def deep_recursion() -> Iterator[None]:
    global _users_limit
    walk = object()
    try:
        with _lock:
            _walks[walk] = threading.get_ident()
            if (limit := sys.getrecursionlimit()) < _LIMIT:
                _users_limit = limit
                sys.setrecursionlimit(_LIMIT)
        yield
    finally:
        _walks.pop(walk, None)
        _restore()


def _restore() -> None:
    # Python refuses if this thread went past the user's limit while it was raised. A later walk restores it.
    with _lock, suppress(RecursionError):
        if not _walks and sys.getrecursionlimit() == _LIMIT:
            sys.setrecursionlimit(_users_limit)


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    for walk in [walk for walk, thread in _walks.items() if thread != threading.get_ident()]:
        del _walks[walk]
    _restore()


register_at_fork(after_in_child=_forget_other_threads)
