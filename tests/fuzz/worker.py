"""A child process that examines cases, so that a crash or a hang of the device costs one case only."""

import multiprocessing
import os
import signal

from tests.fuzz import algorithms, generator
from tests.fuzz.compare import OPT_LEVELS, Finding, examine, subject
from tests.fuzz.tiles import generator as tiles

_SECONDS_TO_START = 120


class Worker:
    def __init__(self, device, seconds):
        self._device = device
        self.seconds = seconds
        self._process = None

    def generate(self, seed, options):
        """Only the child knows the device's profile: the parent must not start CUDA."""
        self._start()
        self._pipe.send(("generate", seed, options))
        return self._pipe.recv()

    def examine(self, case, opt_levels=OPT_LEVELS):
        self._start()
        self._pipe.send(("examine", case, opt_levels))
        stage = "the worker"
        try:
            while self._pipe.poll(self.seconds):
                answer = self._pipe.recv()
                if not isinstance(answer, str):
                    # After a fault of the hardware, a CUDA context fails at everything.
                    if answer and answer.detail.startswith("DeviceError"):
                        self.stop()
                    return answer
                stage = answer
            finding = Finding("hang", stage, f"no answer in {self.seconds} s")
        except (EOFError, ConnectionError):
            self._process.join()
            status = self._process.exitcode
            finding = Finding(
                "crash", stage, signal.Signals(-status).name if status < 0 else f"status {status}"
            )
        self.stop()
        return finding

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _start(self):
        if self._process:
            return
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads spin, and the jobs fill the cores.
        # A forked child cannot use CUDA, and would inherit the locks of the parent's other threads.
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._device, theirs), daemon=True)
        self._process.start()
        theirs.close()
        problem = self._pipe.recv() if self._pipe.poll(_SECONDS_TO_START) else "it does not answer"
        if problem:
            self.stop()
            raise ConnectionError(f"cannot start {self._device}: {problem}")


def _serve(device, pipe):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["CUBEC_CACHE"] = "off"  # No random kernel comes twice.
    try:
        properties = subject(device).reference.properties
    except BaseException as error:  # The stand-in says that clang is missing by skipping the test.
        pipe.send(str(error))
        return
    pipe.send(None)
    while True:
        try:
            request, first, second = pipe.recv()
        except EOFError:
            return
        if request == "generate" and second.pop("algorithms", False):
            pipe.send(algorithms.generate(first, properties))
        elif request == "generate" and second.pop("tiles", False):
            pipe.send(tiles.generate(first, properties, second["size"]))
        elif request == "generate":
            pipe.send(generator.generate(first, properties, **second))
        else:
            pipe.send(examine(first, device, second, on_stage=pipe.send))
