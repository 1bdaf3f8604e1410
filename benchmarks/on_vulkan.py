"""Vulkan beside CUDA on the same card: python benchmarks/on_vulkan.py [WORK...] [--small]

With --small the peer is the CPU. That checks the script on a software driver, and its times mean nothing.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import algorithms
import numpy as np
from algorithms.running import Cubec, reference, share_wrong
from harness import EXAMPLES, close_to, compare, cubes, print_table, thousand_times
from plain_kernels import QUICK, RestoringTimer, outputs_of

import cubec
from cubec import kernels
from cubec.tools.bench import comparing
from cubec.tools.bench.comparing import Check
from cubec.tools.bench.peers import Implementation
from cubec.tools.bench.timing import Effort, Timer

TILES = (128, 128, 32), (128, 128, 64), (256, 128, 32), (128, 64, 32), (64, 64, 32)


class Comparison:
    def __init__(self, is_small):
        self.is_small, self.random = is_small, np.random.default_rng(0)
        self.vulkan, self.peer = cubec.client("vulkan"), cubec.client("cpu" if is_small else "cuda")
        self.effort = QUICK if is_small else Effort(rounds=7, calls=20)
        cards = {each.client_name: each.physical for each in cubec.devices()}
        if not (is_small or cards[self.peer.name].is_same_card(cards[self.vulkan.name])):
            sys.exit(f"{self.vulkan.name} and {self.peer.name} are not one card")

    def sync(self):
        self.vulkan.sync()
        self.peer.sync()

    def check(self, out, exact, tolerance):
        blank = np.full(out.shape, np.nan, out.dtype)
        return close_to(exact, tolerance, lambda: out.copy_from(blank), out.numpy)

    def row(self, name, unit, *entries):
        """An entry has a name, a run, its check and its variant."""
        pairs = [(Implementation(label, run, *variant), check) for label, run, check, *variant in entries]
        return comparing.compare(name, pairs, Timer(self.sync), self.effort, unit)

    def plain(self):
        for name in algorithms.NAMES:
            yield self._algorithm(name, algorithms.load(name))

    def _algorithm(self, name, program):
        """The peer is checked against NumPy at a small size, and Vulkan against the peer."""
        small, inputs = (program.make(*program.sizes[size]) for size in (0, 0 if self.is_small else 2))
        error = share_wrong(program, outputs_of(Cubec(program, small, self.peer)), reference(program, small))
        ours, peer = (Cubec(program, inputs, client) for client in (self.vulkan, self.peer))
        expected = outputs_of(peer)

        def error_of(run):
            return error if run == peer.run else share_wrong(program, outputs_of(ours), expected)

        runs = {"Vulkan": ours.run, self.peer.name: peer.run}
        return compare(name, runs, Check(error_of, program.outliers), QUICK, RestoringTimer(self.sync))

    def memory(self):
        host = self.random.random((8, 4096) if self.is_small else (32768, 4096), np.float32)
        x, y, total = self.vulkan.array(host), self.vulkan.array(host), self.vulkan.empty((), np.float32)
        copies = [
            (
                f"{name}'s copy",
                partial(to.copy_from, source),
                self.check(to, host, 0)._replace(amount=2 * host.nbytes),
            )
            for name, source, to in ((self.peer.name, *map(self.peer.array, (host, host))), ("Vulkan", x, y))
        ]
        powers = np.exp(host, dtype=np.float64)
        check = self.check(y, powers / powers.sum(1, keepdims=True), 1e-5)._replace(amount=2 * host.nbytes)
        yield self.row("softmax", "B", ("Vulkan", partial(kernels.softmax, x, out=y), check), *copies)
        check = self.check(total, np.array(host.sum(dtype=np.float64)), 1e-5)._replace(amount=host.nbytes)
        yield self.row("sum", "B", ("Vulkan", partial(kernels.sum, x, out=total), check), *copies)

    def matmul(self):
        import torch

        sys.path.append(str(Path(__file__).parents[1]))
        from benchmarks.tiles.matmul import matmul

        n = 64 if self.is_small else 4096
        a, b = self.random.standard_normal((2, n, n)).astype(np.float16)
        exact, work = a.astype(np.float32) @ b.astype(np.float32), 2 * n**3
        ours, theirs = ([each.array(x) for x in (a, b, a)] for each in (self.vulkan, self.peer))
        left, right, out = map(torch.from_dlpack, theirs)
        check = self.check(ours[2], exact, 2e-3)._replace(amount=work)
        entries = [
            (
                "Vulkan",
                partial(matmul.launch, (cubes(n, m), cubes(n, w)), *ours, m, w, k),
                check,
                f"{m}x{w}x{k}",
            )
            for m, w, k in (TILES[-1:] if self.is_small else TILES)
        ]
        check = self.check(theirs[2], exact, 2e-3)._replace(amount=work)
        peer = "PyTorch", partial(torch.matmul, left, right, out=out), check
        yield self.row(f"tile matmul, f16, {n}^3", "FLOP", *entries, peer)

    def launch(self):
        def entry(name, client):
            x, y = client.array(np.ones(256, np.float32)), client.zeros(256, np.float32)
            run = thousand_times(
                partial(client.kernel(EXAMPLES / "saxpy.cube", "saxpy").launch, 1, x, y, 1.0)
            )
            zeros = np.zeros(256, np.float32)
            return name, run, close_to(zeros + 1000, 0, lambda: y.copy_from(zeros), y.numpy)

        yield self.row("1,000 launches", "", entry("Vulkan", self.vulkan), entry(self.peer.name, self.peer))


WORK = {
    "plain": "Plain kernels",
    "memory": "The library, beside a copy",
    "matmul": "A user's tile kernel",
    "launch": "Launches",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", metavar="WORK", help=", ".join(WORK))
    parser.add_argument("--small", action="store_true", help="use tiny sizes, and the CPU as the peer")
    options = parser.parse_args()
    if unknown := [name for name in options.work if name not in WORK]:
        parser.error(f"there is no work {unknown[0]}; choose from {', '.join(WORK)}")
    comparison = Comparison(options.small)
    for name in options.work or WORK:
        print_table(WORK[name], getattr(comparison, name)(), averaged=name == "plain")


if __name__ == "__main__":
    main()
