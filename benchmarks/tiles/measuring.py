"""What a worker does on the device: it tries a candidate, times a first compile, or measures a row."""

import statistics
import time
from functools import cached_property, partial
from typing import NamedTuple

import cubec
from benchmarks.tiles import program
from benchmarks.tiles.common import jit, tl
from benchmarks.tiles.data import NumpyData, Problem, TorchData
from cubec import tile
from cubec.lang import MutTensor, f32
from cubec.tools.bench.comparing import OURS, describe
from cubec.tools.bench.timing import QUICK, Effort, QueueTimer, Timer, spread, time_in_turns

TRITON = "Triton"
_TUNING = Effort(rounds=3, batch_seconds=0.004)
_FINAL = Effort(rounds=9, batch_seconds=0.015, extra_seconds=0.3)


class Row(NamedTuple):
    program: str
    case: str
    arch: str | None = None
    """An older one than the GPU's, which both sides compile for."""

    @property
    def size(self):
        module = program(self.program)
        return module.SMALL if self.case == "small" else module.CASES[self.case]

    def __str__(self):
        return " ".join(filter(None, self))


class Entry(NamedTuple):
    """One candidate of one side."""

    side: str
    settings: tuple = ()

    def __str__(self):
        return " ".join([self.side, *(f"{name}={value}" for name, value in self.settings)])


class Timing(NamedTuple):
    entry: Entry
    seconds: float
    spread: float


class Measured(NamedTuple):
    best: dict[str, Timing]
    """By side."""
    tuning: list[Timing]
    faults: list[tuple[Entry, str]]


@tile.kernel
def _one_tile(x: MutTensor[f32, 1]):
    tile.store(x, 0, tile.zeros((128,), f32))


@jit
def _one_block(x):
    tl.store(x + tl.arange(0, 128), 0.0)


class Bench:
    """It touches the device only when first used, which is after the fork."""

    def __init__(self, device, torch):
        self._device, self._torch, self._is_gpu = device, torch, device.startswith("cuda")
        self._problems = {}
        self._started = set()

    @cached_property
    def _client(self):
        if self._is_gpu:
            self._torch.cuda.set_device(self._torch.device(self._device).index or 0)
        return cubec.client(self._device)

    @cached_property
    def _timer(self):
        return QueueTimer(self._client) if self._is_gpu else Timer()

    def _data(self):
        if self._torch is None:
            return NumpyData()
        return TorchData(self._torch, self._device if self._is_gpu else "cpu")

    def _problem(self, row):
        if row not in self._problems:
            self._problems.clear()
            if self._is_gpu:
                self._torch.cuda.empty_cache()  # The other processes need the memory.
            self._problems[row] = Problem.make(program(row.program), row.size, self._data())
        return self._problems[row]

    def _run(self, row, entry):
        client, problem = self._client, self._problem(row)
        module, arrays = problem.program, [*problem.inputs, *problem.outputs]
        if entry.side == TRITON:
            return partial(module.run_triton, *arrays, **dict(entry.settings))
        if entry.side != OURS:
            return partial(module.OTHERS[entry.side], *arrays)
        if row.arch:
            client = cubec.client(self._device, properties=cubec.properties(row.arch))
        launches = module.launches(*arrays, **dict(entry.settings))

        def run():
            for kernel, grid, args, keywords in launches:
                kernel.launch(grid, *args, client=client, **keywords)

        return run

    def _sync(self):
        self._client.sync()
        if self._is_gpu:
            self._torch.cuda.synchronize()

    def first_run(self, job):
        """Its seconds. It leaves the code in the disk caches."""
        run = self._run(*job)
        self._sync()
        start = time.perf_counter()
        run()
        self._sync()
        return time.perf_counter() - start

    def first_compile(self, job):
        """A trivial kernel goes first, so that neither compiler's start is counted."""
        if (side := job[1].side) not in self._started:
            self._started.add(side)
            client, x = self._client, self._data().empty((128,), "f32")
            _one_tile.launch(1, x, client=client) if side == OURS else _one_block[(1,)](x)
        return self.first_run(job)

    def measure(self, job):
        """Tunes each side among its right candidates, and then times the winners afresh."""
        row, entries = job
        runs, faults = self._checked(row, entries)
        tuning = self._timed(runs, _TUNING)
        slowest_first = sorted(tuning, key=lambda timing: -timing.seconds)
        winners = {timing.entry.side: timing.entry for timing in slowest_first}
        final = self._timed({entry: runs[entry] for entry in winners.values()}, _FINAL)
        return Measured({timing.entry.side: timing for timing in final}, tuning, faults)

    def _checked(self, row, entries):
        runs = {entry: self._run(row, entry) for entry in entries}
        problem, faults = self._problem(row), []
        exact = problem.exact()
        for entry, run in runs.items():
            problem.poison()
            try:
                run()
                self._sync()
            except Exception as raised:
                faults.append((entry, f"failed: {describe(raised)}"))
                continue
            if not (error := problem.error(exact)) <= 1:
                faults.append((entry, f"WRONG: its error is {error:.3g} times what is allowed"))
        return {entry: run for entry, run in runs.items() if entry not in dict(faults)}, faults

    def _timed(self, runs, effort):
        effort = effort if self._is_gpu else QUICK._replace(rounds=2, batch_seconds=0.0)
        samples = time_in_turns(list(runs.values()), self._timer, effort) if runs else []
        pairs = zip(runs, samples, strict=True)
        return [Timing(entry, statistics.median(times), spread(times)) for entry, times in pairs]
