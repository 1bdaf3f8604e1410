"""Runs the user's command on variants, and says whether it fails as it first did."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import psutil

from cubec.diagnostics import CompileError
from cubec.support.files import save_file
from cubec.tools.reducer.search import Variant

_PLACEHOLDER = "{}"
_SHELL_CANNOT_START = (126, 127)
_TIMEOUT_FACTOR = 10
"""Without a timeout, a run gets this many times as long as the first, and at least as many seconds."""
_LINES_SHOWN = 5


class RunResult(NamedTuple):
    status: int | None
    """None for a run that was out of time, and negative for a signal."""
    output: str

    def __str__(self) -> str:
        if self.status is None:
            return "runs out of time"
        return f"dies of signal {-self.status}" if self.status < 0 else f"exits with {self.status}"

    def last_lines(self) -> list[str]:
        return [f"it printed: {line[:200]}" for line in self.output.strip().splitlines()[-_LINES_SHOWN:]]


class _CommandRun:
    """The command on one text, which has a folder of its own."""

    def __init__(self, command: Sequence[str], name: str, text: bytes) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="cubec-reduce-", ignore_cleanup_errors=True)
        path = os.path.join(self._folder.name, name)
        try:
            save_file(path, text, "a candidate")
        except BaseException:
            self._folder.cleanup()
            raise
        words = [word.replace(_PLACEHOLDER, path) for word in command]
        # A pipe would have to be read all the time, and stays open while any child of the command lives.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._started = time.monotonic()
        try:
            self._process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                # What a run leaves there, such as a crash's reproducer, goes with the variant.
                env={**os.environ, "TMPDIR": self._folder.name},
                process_group=None if sys.platform == "win32" else 0,
            )
        except OSError as error:
            self._clean_up()
            remedy = "name a program on PATH, or a script that is executable and starts with #!"
            shell = "for a line of shell, write -- sh -c 'LINE'"
            raise CompileError.at(
                None, f"cannot start {command[0]!r}: {error.strerror}", remedy, shell
            ) from None

    def result(self, timeout: float | None) -> RunResult:
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(timeout and max(0, self._started + timeout - time.monotonic()))
        self._output.seek(0)
        return RunResult(status, self._output.read().decode(errors="replace"))

    def close(self) -> None:
        """Ends whatever the command has started, too."""
        if sys.platform == "win32":  # It has no way to kill a process group.
            with suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            self._process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._clean_up()

    def _clean_up(self) -> None:
        self._output.close()
        self._folder.cleanup()


class InterestingnessTest:
    def __init__(
        self, command: Sequence[str], name: str, match: str | None, timeout: float | None, jobs: int
    ) -> None:
        """`name` is what each variant's file is called."""
        has_place = any(_PLACEHOLDER in word for word in command)
        self._command = [*command] if has_place else [*command, _PLACEHOLDER]
        self._name = name
        self._match = match
        self._timeout = timeout
        self._jobs = jobs
        self._status: int | None = None
        self.runs = 0

    def learn(self, original: bytes, printed: str) -> RunResult:
        """Finds how the command fails, on the file as it is and as the printer writes it."""
        started = time.monotonic()
        first = self._run_once(original)
        if self._timeout is None:
            self._timeout = _TIMEOUT_FACTOR * max(1, time.monotonic() - started)
        self._status = first.status
        said, shown = first.last_lines(), shlex.join(self._command)
        if first.status in _SHELL_CANNOT_START:
            message = f"the command {first}, which means that it could not start a program"
            raise CompileError.at(None, message, *said, f"try it by hand: {shown}")
        if self._match is None and first.status == 0:
            remedy = (
                "it must exit with another status than 0 on a kernel that shows the fault, or give --match"
            )
            raise CompileError.at(None, "the command does not fail on this file", *said, remedy)
        if not self._is_the_failure(first):
            message = f"the command {first}, but does not print {self._match!r}"
            raise CompileError.at(None, message, *said, "give --match a part of what it prints")
        if not self._is_the_failure(second := self._run_once(printed.encode())):
            raise CompileError.at(
                None,
                "the command does not fail in the same way once the file is parsed and printed again",
                f"at first it {first}; now it {second}",
                *second.last_lines(),
                "the failure must come on every run, and not depend on comments, layout or line numbers",
            )
        return first

    def first_failing(self, variants: Iterable[Variant]) -> Variant | None:
        """The results are read in order, so the number of jobs does not change the result."""
        waiting = iter(variants)
        running: deque[tuple[Variant, _CommandRun]] = deque()
        try:
            while True:
                for variant in islice(waiting, self._jobs - len(running)):
                    running.append((variant, self._start(variant.text.encode())))
                if not running:
                    return None
                variant, run = running[0]
                if self._is_the_failure(run.result(self._timeout)):
                    return variant
                running.popleft()[1].close()
        finally:
            for _, run in running:
                run.close()

    def _is_the_failure(self, result: RunResult) -> bool:
        return result.status == self._status and (self._match or "") in result.output

    def _start(self, text: bytes) -> _CommandRun:
        self.runs += 1
        return _CommandRun(self._command, self._name, text)

    def _run_once(self, text: bytes) -> RunResult:
        run = self._start(text)
        try:
            return run.result(self._timeout)
        finally:
            run.close()
