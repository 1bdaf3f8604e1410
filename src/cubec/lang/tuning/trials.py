"""Times and compares candidates on copies, so that nothing in a trial can reach the caller's arrays."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout

import numpy as np

from cubec import types as t
from cubec.diagnostics import LaunchError
from cubec.lang.tuning.agreement import Agreement, Outputs, by_field, explain, is_uniform
from cubec.lang.tuning.candidates import Candidate, TuningCall
from cubec.runtime.addresses import ArrayLayout
from cubec.runtime.arguments import ArrayRules
from cubec.runtime.arrays import Array
from cubec.runtime.dtypes import dtype_of
from cubec.runtime.faults import prints
from cubec.runtime.interop.registry import adapter_for

_ALIGNMENT = 4096
"""A copy keeps its place within a page, which caches notice too."""
_MOST_RUNS = 20
_FEWEST_RUNS = 2
_ENOUGH_SECONDS = 0.1
_CUTOFF = 1.5
"""Times the best so far."""


class Trials:
    """A call's arguments, with a copy in place of all memory that the kernel may write."""

    def __init__(self, call: TuningCall, first: Candidate, agreement: Agreement) -> None:
        client, kernel, args = call.client, first.kernel, first.flat(call.run_time)
        self._leaves = first.variant.leaves
        client.sync()  # The caller's own output and faults must not be taken for a trial's.
        self._client, self._cube_count, self._agreement = client, call.cube_count, agreement
        self._args = list(args)
        self._copies: dict[tuple[int, ...], tuple[Array, Array]] = {}
        """Each stretch of bytes with its original, by the places of the arguments in it."""
        arrays, written = {}, set()
        for place, (rules, value) in enumerate(zip(kernel._arguments.rules, args, strict=True)):
            if isinstance(rules, ArrayRules):
                array = self._args[place] = value if isinstance(value, Array) else client.from_dlpack(value)
                if array.size:
                    arrays[place] = array
                if rules.mutable:
                    written.add(place)
        # Whoever owns a borrowed array may free it once it is let go.
        self._originals = arrays
        for start, end, places in _overlapping(arrays):
            if written.intersection(places):
                self._copy(start, end, places)
        self._written = {kernel._arguments._arguments[place]["name"]: place for place in sorted(written)}
        tensors = [array._memory.tensor for array in arrays.values() if array._memory.tensor is not None]
        self._no_grad = adapter_for(type(tensors[0])).autograd.no_grad if tensors else nullcontext
        self._reference: tuple[Candidate, Outputs] | None = None
        """The first candidate that ran, with its results."""
        self._before: Outputs = {}
        self._wiped: set[int] = set()
        """Outputs that start with every bit set, since they may hold the answer from an earlier launch."""

    def time(self, candidate: Candidate, to_beat: float, compares: bool) -> float:
        """Its best time in seconds. Raises KernelFault if it faults, and LaunchError if it disagrees."""
        with self._no_grad():
            warm_up = self.compare(candidate) if compares else self._run(candidate)
            return self._best_time(candidate, warm_up, to_beat)

    def compare(self, candidate: Candidate) -> float:
        """Runs it once, and checks its results against those of the first that ran. Otherwise as `time`."""
        with self._no_grad():
            self._choose_start(candidate)
            seconds = self._run(candidate)
            self._check_results(candidate)
            return seconds

    def _choose_start(self, candidate: Candidate) -> None:
        if self._reference is None:
            # A candidate may count on a fill, as one does that skips blocks of zeros.
            self._wiped = {
                place
                for place in self._written.values()
                if self._agreement.compare is None
                and place in candidate.variant.write_only
                and (place,) in self._copies
                and not is_uniform(self._originals[place].numpy())
            }
        elif self._wiped <= candidate.variant.write_only:
            return
        self._wiped &= candidate.variant.write_only
        self._reset()
        self._before = by_field(self._outputs())
        if self._reference:
            first, _ = self._reference
            self._run(first)
            self._reference = first, self._agreement.results(self._outputs(), first.values)

    def _check_results(self, candidate: Candidate) -> None:
        results = self._agreement.results(self._outputs(), candidate.values)
        first, expected = self._reference = self._reference or (candidate, results)
        dtypes = [
            dtype_of(each)
            for at in self._originals
            for each in self._leaves[at].elements()
            if each in t.FLOATS
        ]
        if found := self._agreement.difference(expected, results, self._before, dtypes):
            raise LaunchError(explain(candidate.kernel.name, first.values, candidate.values, found))

    def _outputs(self) -> Outputs:
        return {
            name: self._leaves[place].restored(self._args[place].numpy())
            for name, place in self._written.items()
        }

    def _best_time(self, candidate: Candidate, warm_up: float, to_beat: float) -> float:
        # Starting cold explains milliseconds, but not this.
        if warm_up > _ENOUGH_SECONDS + 2 * _CUTOFF * to_beat:
            return warm_up
        times: list[float] = []
        while len(times) < _MOST_RUNS:
            times.append(self._run(candidate))
            # The first timed run still takes a launch's slow path.
            is_too_slow = len(times) > _FEWEST_RUNS and min(times) > _CUTOFF * to_beat
            if is_too_slow or (len(times) >= _FEWEST_RUNS and sum(times) > _ENOUGH_SECONDS):
                break
        return min(times)

    def _reset(self) -> None:
        """Each run starts from the caller's data, on which its time and its assertions may depend."""
        for places, (copy, original) in self._copies.items():
            if places[0] in self._wiped:
                self._client._device.fill(copy.address, copy.nbytes, 0xFF)
            else:
                copy.copy_from(original)

    def _run(self, candidate: Candidate) -> float:
        kernel, cube_count = candidate.kernel, candidate.count(self._cube_count)
        self._reset()
        # Redirecting holds for every thread, so it is avoided. The interpreter lists no print sites.
        may_print = (
            any(prints(each.manifest) for each in kernel._variants.choices)
            or self._client._device.target == "interp"
        )
        with redirect_stdout(io.StringIO()) if may_print else nullcontext():
            try:
                with self._client.profile() as profile:
                    kernel.launch(cube_count, *self._args)
                return profile.seconds
            finally:
                self._client.sync()

    def _copy(self, start: int, end: int, places: list[int]) -> None:
        device, length = self._client._device, end - start
        room = self._client.empty(length + _ALIGNMENT, np.uint8)
        copy = room[(start - room.address) % _ALIGNMENT :][:length]
        memory = self._originals[places[0]]._memory
        original = Array(device, memory, ArrayLayout(start, copy.dtype, (length,), None, False))
        self._copies[tuple(places)] = copy, original
        for place in places:
            array = self._originals[place]
            address = copy.address + array.address - start
            layout = ArrayLayout(address, array.dtype, array.shape, array.strides, array.writable)
            self._args[place] = Array(device, room._memory, layout)


def _overlapping(arrays: dict[int, Array]) -> Iterator[tuple[int, int, list[int]]]:
    """Each stretch of memory that a chain of overlapping arrays covers, with their places."""
    start = end = 0
    places: list[int] = []
    for place, array in sorted(arrays.items(), key=lambda item: item[1].address):
        if places and array.address >= end:
            yield start, end, places
            places = []
        # A launch refuses negative strides, so the address is that of the lowest item.
        reach = sum((length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True))
        start = start if places else array.address
        end = max(end, array.address + reach + array.dtype.itemsize)
        places.append(place)
    if places:
        yield start, end, places
