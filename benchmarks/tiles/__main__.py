"""Checks, tunes and times the programs on tiles, beside Triton and other peers.

Every candidate first runs once in a pool of processes, which fills the disk caches and finds those that fail
or hang. Then one process measures the rest. All sides use the same arrays, which together are larger than
the L2 cache. The status is 1 if a result was wrong, or if a row has no time for cubec.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from benchmarks.tiles import NAMES, common, program, report
from benchmarks.tiles.measuring import TRITON, Bench, Entry, Row
from benchmarks.tiles.workers import Failure, run_jobs
from cubec.tools.bench.comparing import OURS

OLDER = "sm_80"
_COMPILER = ["cubec.driver.compile", "cubec.passes.pipeline"]


def _options(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.tiles", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="program", help=f"by default all of: {', '.join(NAMES)}")
    add(
        "--cases",
        nargs="+",
        default=[],
        help=f"only the rows with one of these words, such as d64 or {OLDER}",
    )
    add(
        "--only",
        nargs="+",
        choices=["cubec", "triton", "cublas", "library"],
        type=str.lower,
        help="these sides",
    )
    add(
        "--device", default="cuda", help="cpu and interp take small sizes, and Triton with TRITON_INTERPRET=1"
    )
    add("--small", action="store_true", help="small sizes on a GPU too")
    add("--no-first-compile", action="store_true", help="do not time the winners' compiles with cold caches")
    add("--peer-cache", type=Path, metavar="FILE", help="keep Triton's winners here, and try only those")
    add("--json", type=Path, metavar="FILE", help="write the results here")
    add("--processes", type=int, default=min(os.cpu_count(), 16), help="that compile at once")
    add("--timeout", type=float, default=30, help="the seconds after which a job counts as hung")
    add("--verbose", action="store_true", help="print each candidate's time, and whole errors")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no program {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    options.is_gpu = options.device.startswith("cuda")
    options.has_triton = common.HAS_TRITON and (options.is_gpu or os.environ.get("TRITON_INTERPRET") == "1")
    return options


def _rows(options):
    names, is_small = options.names or NAMES, options.small or not options.is_gpu
    rows = [Row(name, case) for name in names for case in (["small"] if is_small else program(name).CASES)]
    rows += [row._replace(arch=OLDER) for row in rows if row.program == "matmul" and options.is_gpu]
    return [row for row in rows if not options.cases or {row.case, row.arch} & set(options.cases)]


def _entries(row, options, known):
    module = program(row.program)
    sides = {OURS: module.candidates(**row.size)}
    if options.has_triton:
        every = module.triton_candidates(arch=row.arch, **row.size)
        sides[TRITON] = [each for each in every if each == known.get(str(row))] or every
    if options.is_gpu:
        sides |= {
            side: [{}] for side in getattr(module, "OTHERS", ()) if not (row.arch and side == "library")
        }
    wanted = [side for side in sides if not options.only or side.lower() in options.only]
    return [Entry(side, tuple(each.items())) for side in wanted for each in sides[side]]


def _environment(job):
    return {"DISABLE_MMA_V3": "1"} if job[0].arch else {}


class Session:
    def __init__(self, options):
        self.faults, self._options = [], options
        self._bench = Bench(options.device, _torch(options))
        for name in _COMPILER:  # Once, ahead of the forks.
            import_module(name)

    def _finished(self, function, jobs, processes, environment=_environment):
        start = time.monotonic()
        for (row, what), outcome in run_jobs(function, jobs, environment, processes, self._options.timeout):
            if isinstance(outcome, Failure):
                self.faults.append(
                    (row, what if isinstance(what, Entry) else "all", f"failed: {outcome.reason}")
                )
            else:
                yield row, what, outcome
        print(f"{function.__name__}: {len(jobs)} jobs in {time.monotonic() - start:.0f} s", flush=True)

    def working(self, entries):
        jobs = [(row, entry) for row in entries for entry in entries[row]]
        ran = {job[:2] for job in self._finished(self._bench.first_run, jobs, self._options.processes)}
        return {row: [entry for entry in entries[row] if (row, entry) in ran] for row in entries}

    def measured(self, entries):
        results = {row: {} for row in entries}
        jobs = [job for job in entries.items() if job[1]]
        for row, _, measured in self._finished(self._bench.measure, jobs, 1):
            results[row] = measured.best
            self.faults += [(row, *fault) for fault in measured.faults]
            if self._options.verbose:
                lines = [f"{each.seconds * 1e6:10.1f} µs  {each.entry}" for each in measured.tuning]
                print(row, *lines, sep="\n", flush=True)
        return results

    def first_compiles(self, results):
        """Of each program's first row. Half of the cores stay free, so that no compile waits for one."""
        rows = {row.program: row for row in reversed(results) if not row.arch}.values()
        jobs = [
            (row, results[row][side].entry) for row in rows for side in (OURS, TRITON) if side in results[row]
        ]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            cold = {
                name: f"{folder}/{name}"
                for name in ("CUBEC_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
            }
            processes = max(self._options.processes // 2, 1)
            finished = self._finished(self._bench.first_compile, jobs, processes, lambda job: cold)
            return {(row, entry.side): seconds for row, entry, seconds in finished}


def _torch(options):
    try:
        return import_module("torch") if options.is_gpu or options.has_triton else None
    except ImportError:
        sys.exit("a GPU's arrays and references need PyTorch; install it, or give --device cpu")


def main(arguments=None):
    options = _options(arguments)
    cache = options.peer_cache
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    entries = {row: _entries(row, options, known) for row in _rows(options)}
    if not entries:
        sys.exit(f"no row has the case {' or '.join(options.cases)}; leave out --cases to see their names")
    session = Session(options)
    results = session.measured(session.working(entries))
    compiles = {} if options.no_first_compile else session.first_compiles(results)
    print(*report.faults(session.faults, options.verbose), report.table(results, compiles), sep="\n")
    if options.json:
        options.json.write_text(json.dumps(report.as_json(results, compiles, session.faults), indent=1))
    if cache:
        winners = {
            str(row): dict(best[TRITON].entry.settings) for row, best in results.items() if TRITON in best
        }
        cache.write_text(json.dumps(known | winners, indent=1))
    is_wrong = any(reason.startswith("WRONG") for *_, reason in session.faults)
    ours = [row for row in entries if any(entry.side == OURS for entry in entries[row])]
    return int(is_wrong or any(OURS not in results[row] for row in ours))


if __name__ == "__main__":
    sys.exit(main())
