"""The limit of memory: a parallel copy that reads and writes as many bytes in all as the kernel must."""

from functools import partial

import numpy as np
from harness import close_to
from peers.with_c import THREADS, library

TITLE, VERSION = "a copy", "of as many bytes, with streaming stores"


def run_and_check(workload):
    if not workload.traffic:
        return None
    size = workload.traffic // 128 * 16
    source, room = np.arange(size, dtype=np.uint32), np.zeros(size + 16, np.uint32)
    target = room[-room.ctypes.data % 64 // 4 :][:size]
    run = partial(library.copy, source.ctypes, target.ctypes, size, THREADS)
    return run, close_to(source, 0.0, lambda: target.fill(0), lambda: target)
