"""Plain kernels beside Numba or CUDA C: python benchmarks/plain_kernels.py cpu|cuda [NAME...] [--quick]

The programs are in algorithms/. The peer is checked against NumPy at a small size, and cubec against the peer
at the size that is timed. A time is that of a program's whole host loop, by the host's clock.
"""

import argparse
import statistics
from importlib.util import find_spec

import algorithms
from algorithms.running import Cubec, CudaC, Numba, reference, share_wrong
from harness import compare, print_table

import cubec
from cubec.tools.bench.comparing import BenchmarkRow, Check, Measurement, describe
from cubec.tools.bench.timing import Effort, Timer

FULL = Effort(rounds=4, batches=5, turn_seconds=0.05)
QUICK = Effort(rounds=2, batches=3, turn_seconds=0.02)


class RestoringTimer(Timer):
    """A batch is one `Runner.run`. What the last one overwrote is put back before the clock starts."""

    def batch(self, run, calls):
        run.__self__.restore()
        self._sync()
        return super().batch(run, calls)


def outputs_of(runner):
    runner.run()
    return runner.outputs()


def measure(name, client, effort):
    program, on_cpu = algorithms.load(name), client.name == "cpu"
    peer_name, make_peer = ("Numba", Numba) if on_cpu else ("CUDA C", CudaC)
    small, inputs = program.make(*program.sizes[0]), program.make(*program.sizes[1 if on_cpu else 2])
    peers_error = share_wrong(program, outputs_of(make_peer(program, small)), reference(program, small))
    peer = make_peer(program, inputs)
    expected = outputs_of(peer)

    def error_of(run):
        return peers_error if run == peer.run else share_wrong(program, outputs_of(run.__self__), expected)

    runs = {
        "cubec": Cubec(program, inputs, client).run,
        "unchecked": Cubec(program, inputs, client, "unchecked").run,
        peer_name: peer.run,
    }
    return compare(name, runs, Check(error_of, program.outliers), effort, RestoringTimer(syncer(client)))


def syncer(client):
    if client.name == "cpu":
        return client.sync
    import cupy

    return cupy.cuda.runtime.deviceSynchronize


def print_summary(rows):
    """Above 1, the first of a column's pair is the faster."""
    peer = rows[0].scores[-1].name
    ratios = {}
    for row in rows:
        default, unchecked, theirs = (score.seconds for score in row.scores)
        ratios[row.name] = theirs / default, theirs / unchecked, unchecked / default
    columns = list(zip(*ratios.values(), strict=True))
    ratios[f"geometric mean of {len(rows)}"] = map(statistics.geometric_mean, columns)
    ratios["lowest"] = map(min, columns)
    print(f"\n{'SPEED':<22}{f'default/{peer}':>20}{f'unchecked/{peer}':>20}{'default/unchecked':>20}")
    for name, each in ratios.items():
        print(f"{name:<22}" + "".join(f"{ratio:20.2f}" for ratio in each))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(algorithms.NAMES))
    parser.add_argument("--quick", action="store_true", help="time fewer runs, of the same sizes")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in algorithms.NAMES]:
        parser.error(f"there is no program {unknown[0]}; choose from {', '.join(algorithms.NAMES)}")
    if options.device == "cpu" and not find_spec("numba"):
        parser.error('the peer on the CPU is Numba; install it with pip install ".[bench]"')
    client, rows = cubec.client(options.device), []

    def measured():
        for name in options.names or algorithms.NAMES:
            try:
                row = measure(name, client, QUICK if options.quick else FULL)
            except Exception as error:  # The other programs are still worth measuring.
                row = BenchmarkRow(name, "", [Measurement("cubec", "", "failed", describe(error))])
            if all(score.verdict == "right" for score in row.scores):
                rows.append(row)
            yield row

    try:
        print_table("Plain kernels", measured())
    finally:
        if rows:
            print_summary(rows)


if __name__ == "__main__":
    main()
