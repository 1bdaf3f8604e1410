"""Lets a framework run a function on arrays that have no memory, and skip or record its launches."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

LaunchRecorder = Callable[[Any, Any, Sequence[Any], dict[str, Any]], None]
"""Takes a kernel, and the cube count, the arguments and the keywords of its `launch`."""


class _ThreadState(threading.local):
    recorder: LaunchRecorder | None = None


THIS_THREAD = _ThreadState()


@contextmanager
def dry_run(recorder: LaunchRecorder | None = lambda *launch: None) -> Iterator[None]:
    """With None, launches run again."""
    before, THIS_THREAD.recorder = THIS_THREAD.recorder, recorder
    try:
        yield
    finally:
        THIS_THREAD.recorder = before
