"""The limit of memory: a parallel copy that reads and writes as many bytes in all as the kernel must."""

from functools import partial

import numpy as np

from peers.with_c import THREADS, library

VERSION = "a copy of as many bytes, with streaming stores"


def prepare(workload):
    if not workload.traffic:
        return None
    size = workload.traffic // 128 * 16
    source, room = np.arange(size, dtype=np.uint32), np.zeros(size + 16, np.uint32)
    target = room[-room.ctypes.data % 64 // 4 :][:size]
    run = partial(library.copy, source.ctypes, target.ctypes, size, THREADS)
    run()
    assert np.array_equal(source, target)
    return run
