"""Runs the planes of one cluster each on its own, for kernels in which they wait for one another.

A fiber is a thread only so that it can stop in the middle of a block: one runs at a time, in a fixed order.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import copy_context

from cubec.ir.core import Op


class Stopped(BaseException):
    """A fault has made it meaningless to go on with the batch."""


class Fiber:
    def __init__(self, cube: int, first_unit: int, run: Callable[[Fiber], None]) -> None:
        self.cube = cube
        self.first_unit = first_unit
        self.ended = False
        self.waiting_at: Op | None = None
        self._may_go_on: Callable[[], bool] = lambda: True
        self._failure: BaseException | None = None
        self._stopping = False
        self._turn, self._turn_over = threading.Semaphore(0), threading.Semaphore(0)
        # NumPy's `errstate` is part of the context.
        self._thread = threading.Thread(target=copy_context().run, args=(self._main, run), daemon=True)

    def wait(self, op: Op, until: Callable[[], bool] = lambda: True) -> None:
        """Lets the fibers before it run, even if there is nothing to wait for."""
        self.waiting_at, self._may_go_on = op, until
        self._turn_over.release()
        self._await_turn()

    def _start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError as error:  # There is no room for its stack.
            raise MemoryError from error

    def _await_turn(self) -> None:
        self._turn.acquire()
        self.check_stop()

    def check_stop(self) -> None:
        """Ctrl-C reaches only the launching thread, so a fiber in a long loop must ask."""
        if self._stopping:
            raise Stopped

    def _main(self, run: Callable[[Fiber], None]) -> None:
        try:
            self._await_turn()
            run(self)
        except BaseException as failure:
            self._failure = failure
        self.ended = True
        self._turn_over.release()


def run_all(fibers: list[Fiber]) -> list[Fiber]:
    """Each turn goes to the first fiber that can go on. Gives those that are left waiting when none can."""
    try:
        for fiber in fibers:
            fiber._start()
        while chosen := next((each for each in fibers if not each.ended and each._may_go_on()), None):
            chosen._turn.release()
            # A signal ends no wait on Windows, nor elsewhere if another thread receives it.
            while not chosen._turn_over.acquire(timeout=0.05):
                pass
            if chosen._failure:
                raise chosen._failure
        return [fiber for fiber in fibers if not fiber.ended]
    finally:
        for fiber in fibers:
            fiber._stopping = True
            fiber._turn.release()
        # The launch's arrays may be freed once this returns.
        for fiber in fibers:
            if fiber._thread.is_alive():
                fiber._thread.join()
