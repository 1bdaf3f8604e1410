"""A large Mandelbrot on all cores against one, beside C: python benchmarks/scaling.py"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import peers
from harness import print_header, print_row, race, wall_clock
from workloads import mandelbrot

import cubec

workload = cache(partial(mandelbrot, side=4096))


@cache
def _checked(name):
    if name == "cubec":
        return workload().checked(workload().on(cubec.client("cpu")))
    return workload().checked(peers.load([name])[name].prepare(workload()))


def _seconds(name):
    return wall_clock(_checked(name))


def _idle_percent():
    """The share of one core that the process uses, starting 50 ms after a launch."""
    _checked("cubec")()
    time.sleep(0.05)
    used = time.process_time()
    return 100 / wall_clock(lambda: time.sleep(0.5)) * (time.process_time() - used)


def _process_on(cores):
    """A fresh process, since a pool of threads takes its size when it starts."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.sched_setaffinity, (0, cores))


def _ask(process, *call):
    return process.submit(*call).result()


def main():
    if not hasattr(os, "sched_setaffinity"):
        print("Skipped scaling: this system cannot hold a process to one core")
        return
    names = ["cubec", *peers.load(["C"])]
    cores = cubec.client("cpu").properties.hardware.num_cpu_cores
    allowed = os.sched_getaffinity(0)
    with _process_on({max(allowed)}) as one, _process_on(allowed) as every:
        runs = [partial(_ask, process, _seconds, name) for name in names for process in (one, every)]
        # Each process times itself. The pause lets the other's threads stop spinning.
        times = race(runs, lambda run: run(), rounds=3, turn_seconds=0.15, settle=partial(time.sleep, 0.05))
        idle = _ask(every, _idle_percent)
    print_header(workload().title, "1 core, ms", f"{cores} cores, ms", "Speed-up")
    for name, alone, together in zip(names, times[::2], times[1::2], strict=True):
        print_row(name, f"{alone * 1e3:.1f}", f"{together * 1e3:.1f}", f"{alone / together:.2f}")
    print(f"\nAn idle pool uses {idle:.2f}% of a core.")


if __name__ == "__main__":
    main()
