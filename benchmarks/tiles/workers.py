"""Runs jobs in forked processes, so that one which hangs or crashes a GPU's context costs only itself.

The parent must not have started CUDA, which does not survive a fork.
"""

import multiprocessing
import os
import time
from collections import deque
from multiprocessing.connection import wait
from typing import NamedTuple

from cubec import CompileError
from cubec.tools.bench.comparing import describe


class Failure(NamedTuple):
    reason: str
    is_harmless: bool = False
    """Its process can take another job."""


def _serve(function, environment, pipe):
    os.environ.update(environment)
    while True:
        job = pipe.recv()
        try:
            pipe.send(function(job))
        except Exception as error:
            pipe.send(Failure(describe(error), isinstance(error, CompileError)))


class _Worker:
    def __init__(self, function, environment):
        context = multiprocessing.get_context("fork")
        self.environment = environment
        self.pipe, other = context.Pipe()
        self._process = context.Process(target=_serve, args=(function, environment, other), daemon=True)
        self._process.start()
        other.close()

    def outcome(self, timeout):
        if not self.pipe.poll():
            return Failure(f"it had not ended after {timeout:g} s")
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            return Failure(f"its process ended with the status {self._process.exitcode}")

    def stop(self):
        self._process.kill()

    def join(self):
        self._process.join()


def run_jobs(function, jobs, environment_of, processes, timeout):
    """Yields each job with its result or its `Failure`, as they end.

    A process goes on to another job if that has the same environment.
    """
    waiting, idle, busy = deque(jobs), [], {}
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                job, worker = waiting.popleft(), idle.pop() if idle else None
                if worker and worker.environment != environment_of(job):
                    worker.stop()
                    worker = None
                worker = worker or _Worker(function, environment_of(job))
                worker.pipe.send(job)
                busy[worker] = job, time.monotonic() + timeout
            soonest = min(deadline for _, deadline in busy.values())
            ready = wait([worker.pipe for worker in busy], max(soonest - time.monotonic(), 0))
            for worker, (job, deadline) in list(busy.items()):
                if worker.pipe in ready or deadline <= time.monotonic():
                    outcome = worker.outcome(timeout)
                    del busy[worker]
                    if isinstance(outcome, Failure) and not outcome.is_harmless:
                        worker.stop()
                    else:
                        idle.append(worker)
                    yield job, outcome
    finally:
        for worker in (*idle, *busy):
            worker.stop()
        for worker in (*idle, *busy):  # Until then, they hold the GPU's memory.
            worker.join()
