"""Finds the best candidate for a call: from memory, from disk, or by timing them all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from textwrap import indent

from cubec.clients import Client, devices
from cubec.diagnostics import CompileError, CubecError, DeviceError, KernelFault, LaunchError
from cubec.lang.kernels import PythonKernel
from cubec.lang.tuning import winners
from cubec.lang.tuning.agreement import Agreement
from cubec.lang.tuning.candidates import Candidate, TuningCall, Values, describe, without_addresses
from cubec.lang.tuning.progress import Progress
from cubec.lang.tuning.trials import Trials
from cubec.lang.tuning.winners import Ranking
from cubec.support.signatures import signature_of

REFUSALS = (CompileError, LaunchError, DeviceError)
_REASONS_SHOWN = 5


class Search:
    def __init__(self, kernel: PythonKernel, space: Sequence[Values], agreement: Agreement) -> None:
        self._kernel = kernel
        self._space = space
        self._agreement = agreement
        self._rankings: dict[tuple[Client, str], tuple[str, Ranking]] = {}
        """Each with the name of its file."""

    def best(self, call: TuningCall, key: str, show_progress: bool) -> Candidate:
        shown = without_addresses(key)
        name, known = self._rankings.get((call.client, key)) or ("", None)
        title = f"{self._kernel.__name__}({shown}) on {call.client.name}"
        if not (known and self._is_current(known, call)):
            name = self._file_name(call, shown)
            known = self._stored(name, call, title)
        # If an odd size was tuned first, the wider candidates have yet to be given their chance.
        if known and not self._first_admitted(known.untried, call):
            self._rankings[call.client, key] = name, known
            if winner := self._first_admitted(known.order, call):
                return winner
        with Progress(title, len(self._space), show_progress) as progress:
            winner, ranking = self._tune(call, known, progress)
        self._rankings[call.client, key] = name, ranking
        winners.save(name, ranking, title, describe(winner.values))
        return winner

    def _file_name(self, call: TuningCall, key: str) -> str:
        """Compiling every candidate would cost most of a search, so one stands for what the source calls."""
        code = None
        for values in self._space:
            with suppress(*REFUSALS):
                code = call.prepare(values).digest()
                break
        source = self._kernel._func.source.lines
        search: tuple[object, ...] = _device_facts(call.client), source, [*map(describe, self._space)], key
        if self._agreement != Agreement():  # A winner by a laxer standard is none by a stricter one.
            compare, rtol, atol = self._agreement
            search += (compare and list(signature_of(compare).parameters), rtol, atol)
        return winners.name_for(search, code)

    def _stored(self, name: str, call: TuningCall, title: str) -> Ranking | None:
        ranking = winners.load(name, len(self._space))
        if not (ranking and self._is_current(ranking, call)):
            ranking = winners.inherited(name, len(self._space))
        elif not winners.is_of_other_release(name):
            return ranking
        if not (ranking and (winner := self._verified(ranking.order[0], call))):
            return None
        # Saved as this release's, or the user's next edit would pass for a change of release.
        ranking = ranking._replace(code=winner.digest())
        winners.save(name, ranking, title, describe(winner.values))
        return ranking

    def _verified(self, number: int, call: TuningCall) -> Candidate | None:
        """Another release's winner, if it agrees with another candidate. A helper may have been edited."""
        self._find_attributes(call)
        winner = self._first_admitted([number], call)
        first = self._first_admitted([each for each in range(len(self._space)) if each != number], call)
        if not (winner and first):
            return winner
        call.client._device.refuse_in_capture("tune a kernel")
        trials = Trials(call, first, self._agreement)
        with suppress(KernelFault, *REFUSALS):  # A whole search then skips the candidate, or says why not.
            trials.compare(first)
            trials.compare(winner)
            return winner
        return None

    def _is_current(self, ranking: Ranking, call: TuningCall) -> bool:
        with suppress(*REFUSALS):
            return call.prepare(self._space[ranking.order[0]]).digest() == ranking.code
        return False

    def _first_admitted(self, numbers: Sequence[int], call: TuningCall) -> Candidate | None:
        for number in numbers:
            with suppress(*REFUSALS):
                return call.admit(self._space[number])
        return None

    def _find_attributes(self, call: TuningCall) -> None:
        """Translates each candidate of a method, so that all take and write the same attributes."""
        for values in self._space if self._kernel._specialiser.owner else ():
            with suppress(*REFUSALS):
                call.prepare(values)

    def _tune(self, call: TuningCall, known: Ranking | None, progress: Progress) -> tuple[Candidate, Ranking]:
        call.client._device.refuse_in_capture("tune a kernel")
        self._find_attributes(call)
        trials: Trials | None = None
        timed: dict[int, Candidate] = {}
        seconds: dict[int, float] = {}
        refused: dict[int, CubecError] = {}
        for number, values in enumerate(self._space):
            progress.trying(number, describe(values))
            try:
                candidate = call.admit(values)
            except REFUSALS as error:
                refused[number] = error.with_traceback(None)
                continue
            trials = trials or Trials(call, candidate, self._agreement)
            to_beat = min(seconds.values(), default=math.inf)
            try:
                seconds[number] = trials.time(candidate, to_beat, len(self._space) > 1)
                timed[number] = candidate
            except (KernelFault, DeviceError) as error:
                refused[number] = error.with_traceback(None)
        if not timed:
            raise self._all_refused(refused)
        order = sorted(seconds, key=seconds.__getitem__)
        winner = timed[order[0]]
        faults = [(n, error) for n, error in refused.items() if isinstance(error, KernelFault)]
        progress.finish(
            describe(winner.values),
            seconds[order[0]],
            len(refused),
            [f"{describe(self._space[number])} faulted: {error}" for number, error in faults[:1]],
        )
        untried = [number for number, error in refused.items() if isinstance(error, LaunchError)]
        if known:  # What earlier arguments admitted stays, so that two calls cannot tune by turns.
            order += [number for number in known.order if number in untried]
            untried = [number for number in untried if number in known.untried]
        return winner, Ranking(order, untried, winner.digest())

    def _all_refused(self, refused: dict[int, CubecError]) -> CubecError:
        by_reason: dict[str, list[int]] = {}
        for number, error in refused.items():
            by_reason.setdefault(str(error), []).append(number)
        if len(by_reason) == 1:
            return refused[0]
        lines = [f"kernel '{self._kernel.__name__}': none of its {len(refused)} candidates can run"]
        for reason, (first, *others) in list(by_reason.items())[:_REASONS_SHOWN]:
            more = f" and {len(others)} more" if others else ""
            lines += [f"  {describe(self._space[first])}{more}:", indent(reason, "    ")]
        if len(by_reason) > _REASONS_SHOWN:
            lines.append(f"  and {len(by_reason) - _REASONS_SHOWN} more reasons")
        kinds, message = set(map(type, refused.values())), "\n".join(lines)
        if kinds == {CompileError}:
            return CompileError.at(None, message)
        return (KernelFault if KernelFault in kinds else LaunchError)(message)


@cache
def _device_facts(client: Client) -> object:
    """Two cards of one model share their winners."""
    model = next((device.name for device in devices() if device.client_name == client.name), client.name)
    hardware = client.properties.hardware
    return model, client.properties.arch, hardware.num_cpu_cores, hardware.num_streaming_multiprocessors
