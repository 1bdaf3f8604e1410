"""The examples in checked mode, beside Numba's parallel loops: benchmarks/on_cpu.py [work…]"""

import sys
import time

import numba
import numpy as np
from harness import EXAMPLES, Contest, cubes, race, report, wall_clock
from workloads import WORKLOADS

import cubec

client = cubec.client("cpu")
random = np.random.default_rng(0)
parallel = numba.njit(parallel=True, fastmath=True)


@parallel
def numba_saxpy(x, y, a):
    for i in numba.prange(len(y)):
        y[i] = a * x[i] + y[i]


@parallel
def numba_mandelbrot(out, limit):
    side = out.shape[0]
    dx, dy = np.float32(3) / np.float32(side), np.float32(2) / np.float32(side)
    for row in numba.prange(side):
        for col in range(side):
            cr, ci = np.float32(col) * dx - np.float32(2), np.float32(row) * dy - np.float32(1)
            re = im = np.float32(0)
            steps = 0
            while steps < limit and re * re + im * im <= np.float32(4):
                re, im = re * re - im * im + cr, (re + re) * im + ci
                steps += 1
            out[row, col] = steps


@parallel
def numba_softmax(x, y):
    for row in numba.prange(x.shape[0]):
        top, total = x[row].max(), np.float32(0)
        for col in range(x.shape[1]):
            y[row, col] = np.exp(x[row, col] - top)
            total += y[row, col]
        for col in range(x.shape[1]):
            y[row, col] *= np.float32(1) / total


@parallel
def numba_sum(x):
    total = np.float32(0)
    for i in numba.prange(len(x)):
        total += x[i]
    return total


def saxpy():
    x, y = random.random((2, 1 << 24), np.float32)
    kernel = client.kernel(EXAMPLES / "saxpy.cube", "saxpy")
    contest = Contest(
        "saxpy, 2^24 floats",
        lambda: kernel.launch(cubes(len(y), 256), x, y, 0.5),
        "Numba",
        lambda: numba_saxpy(x, y, np.float32(0.5)),
    )
    for run in (contest.ours, contest.theirs):
        expected = 0.5 * x + y
        run()
        np.testing.assert_allclose(y, expected, rtol=1e-6)
    return contest


def mandelbrot():
    side, limit = 1024, 256
    ours, theirs = np.full((2, side, side), -1, np.int32)
    kernel = client.kernel(EXAMPLES / "mandelbrot.cube")
    contest = Contest(
        "Mandelbrot, 1024², 256 steps",
        lambda: kernel.launch((cubes(side, 32), cubes(side, 8)), ours, limit),
        "Numba",
        lambda: numba_mandelbrot(theirs, limit),
    )
    contest.ours(), contest.theirs()
    # Numba fuses other pairs of ops, which moves points at the very edge of the set.
    assert ours.min() >= 0 and (ours != theirs).mean() < 0.005
    return contest


def softmax():
    x = random.standard_normal((4096, 4096), np.float32)
    ours, theirs = np.full((2, *x.shape), np.nan, np.float32)
    kernel = client.kernel(EXAMPLES / "softmax.cube")
    contest = Contest(
        "softmax, 4096²",
        lambda: kernel.launch(len(x), x.ravel(), ours.ravel(), x.shape[1]),
        "Numba",
        lambda: numba_softmax(x, theirs),
    )
    contest.ours(), contest.theirs()
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, equal_nan=False)
    return contest


def total():
    x = random.random(1 << 24, np.float32)
    result = np.zeros(1, np.float32)
    kernel = client.kernel(EXAMPLES / "sum.cube")
    contest = Contest(
        "sum, 2^24 floats", lambda: kernel.launch(256, x, result), "Numba", lambda: numba_sum(x)
    )
    contest.ours()
    np.testing.assert_allclose([result[0], contest.theirs()], x.sum(dtype=np.float64), rtol=1e-3)
    return contest


def busy_cores(run):
    """Processor time over wall-clock time, while the work repeats for half a second."""
    time.sleep(0.5)
    start, used = time.perf_counter(), time.process_time()
    while time.perf_counter() - start < 0.5:
        run()
    return (time.process_time() - used) / (time.perf_counter() - start)


WORK = {"saxpy": saxpy, "mandelbrot": mandelbrot, "softmax": softmax, "sum": total}

if __name__ == "__main__" and sys.argv[1:2] == ["--alone"]:
    for name in sys.argv[2:] or WORKLOADS:
        workload = WORKLOADS[name]()
        (seconds,) = race([workload.checked(workload.on(client))], wall_clock, rounds=3)
        print(f"{workload.title}: {seconds * 1e3:.3f} ms", flush=True)
elif __name__ == "__main__":
    contests = [WORK[name]() for name in sys.argv[1:] or WORK]
    (cpu,) = (device for device in cubec.devices() if device.client_name == "cpu")
    cores = client.properties.hardware.num_cpu_cores
    report(f"{cpu.name} ({cpu.architecture}), {cores} cores; Numba {numba.__version__}", contests, wall_clock)
    print("\nCores kept busy:", "; ".join(f"{each.work}: {busy_cores(each.ours):.1f}" for each in contests))
