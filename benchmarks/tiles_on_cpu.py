"""Kernels of tiles on the CPU, beside NumPy's BLAS and PyTorch: python benchmarks/tiles_on_cpu.py --help"""

import math
import timeit
from functools import partial
from typing import TypeVar

import click
import numpy as np
import torch
from harness import close_to, cubes, print_table

import cubec
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, exp, f32, rsqrt
from cubec.tools.bench.comparing import OURS, compare
from cubec.tools.bench.peers import Implementation
from cubec.tools.bench.timing import Effort, Timer

T = TypeVar("T")
EFFORT = Effort(rounds=5, batches=7, turn_seconds=0.1)
TOLERANCE = 2e-5
EPSILON = 1e-5
MATMUL_TILES = [(128, 256, 128), (256, 256, 128), (256, 256, 256), (256, 512, 128), (512, 512, 128)]
ATTENTION_TILES = [(128, 128), (256, 128), (512, 128)]


@tile.kernel
def matmul(
    a: Tensor[T, 2],
    b: Tensor[T, 2],
    c: MutTensor[T, 2],
    bm: Comptime[int],
    bn: Comptime[int],
    bk: Comptime[int],
):
    row, col = cube_pos_x() * bm, cube_pos_y() * bn
    acc = tile.zeros((bm, bn), f32)
    for k in range(0, a.shape[1], bk):
        acc += tile.load(a, (row, k), (bm, bk)) @ tile.load(b, (k, col), (bk, bn))
    tile.store(c, (row, col), acc)


@tile.kernel
def softmax(x: Tensor[T, 2], y: MutTensor[T, 2], width: Comptime[int]):
    v = tile.load(x, (cube_pos_x(), 0), (width,), fill=-math.inf).astype(f32)
    e = exp(v - v.max())
    tile.store(y, (cube_pos_x(), 0), e / e.sum())


@tile.kernel
def layer_norm(
    x: Tensor[T, 2], gain: Tensor[T, 1], bias: Tensor[T, 1], y: MutTensor[T, 2], width: Comptime[int]
):
    v, n = tile.load(x, (cube_pos_x(), 0), (width,)).astype(f32), x.shape[1]
    centred = tile.where(tile.arange(width) < n, v - v.sum() / f32(n), 0)
    scale = rsqrt((centred * centred).sum() / f32(n) + EPSILON)
    tile.store(y, (cube_pos_x(), 0), centred * scale * tile.load(gain, 0, width) + tile.load(bias, 0, width))


@tile.kernel
def attention(
    q: Tensor[T, 3],
    k: Tensor[T, 3],
    v: Tensor[T, 3],
    out: MutTensor[T, 3],
    depth: Comptime[int],
    bm: Comptime[int],
    bn: Comptime[int],
):
    head, top, length = cube_pos_y(), cube_pos_x() * bm, k.shape[1]
    queries = tile.load(q, (head, top, 0), (bm, depth)) * depth**-0.5
    peak, total = tile.full((bm, 1), -math.inf, f32), tile.zeros((bm, 1), f32)
    acc = tile.zeros((bm, depth), f32)
    for first in range(0, length, bn):
        scores = queries @ tile.load(k, (head, first, 0), (bn, depth)).T
        if first + bn > length:
            scores = tile.where(first + tile.arange(bn) < length, scores, -math.inf)
        higher = max(peak, scores.max(1, keepdims=True))
        weights, fade = exp(scores - higher), exp(peak - higher)
        total = total * fade + weights.sum(1, keepdims=True)
        acc = acc * fade + weights @ tile.load(v, (head, first, 0), (bn, depth))
        peak = higher
    tile.store(out, (head, top, 0), acc / total)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def power_of_two(size):
    return 1 << (size - 1).bit_length()


def row(name, exact, out, candidates, peers):
    """The quickest of the candidates stands for cubec. Each is checked before it is tried."""
    check = close_to(exact, TOLERANCE, lambda: out.fill(math.nan), lambda: out)
    right = {sizes: run for sizes, run in candidates.items() if check.error_of(run) <= TOLERANCE}
    if wrong := [sizes for sizes in candidates if sizes not in right]:
        raise click.ClickException(f"{name} is wrong with tiles of {wrong}")
    sizes = min(right, key=lambda each: min(timeit.repeat(right[each], number=1, repeat=5)))
    pairs = [(Implementation(OURS, right[sizes]), check)]
    for peer, run in peers.items():
        pairs.append((Implementation(peer, run), close_to(exact, TOLERANCE, *_result_of(run))))
    return compare(f"{name} by {str(sizes).strip('()').replace(', ', 'x')}", pairs, Timer(), EFFORT)


def _result_of(run):
    return lambda: None, lambda: np.asarray(run())


def matmul_row(m, n, k):
    a, b, c = normal(m, k), normal(k * n).reshape(k, n), np.empty((m, n), np.float32)
    candidates = {
        sizes: partial(matmul.launch, (cubes(m, sizes[0]), cubes(n, sizes[1])), a, b, c, *sizes)
        for sizes in MATMUL_TILES
    }
    left, right, out = map(torch.from_numpy, (a, b, c))
    peers = {"NumPy": partial(np.matmul, a, b, out=c), "PyTorch": partial(torch.mm, left, right, out=out)}
    return row(f"matmul {m}x{n}x{k}", a.astype(np.float64) @ b, c, candidates, peers)


def softmax_row(rows, columns):
    x, y, width = normal(rows, columns), np.empty((rows, columns), np.float32), power_of_two(columns)
    given, out = map(torch.from_numpy, (x, y))
    exact, ours = given.double().softmax(1).numpy(), {width: partial(softmax.launch, rows, x, y, width)}
    peers = {"PyTorch": partial(torch.softmax, given, 1, out=out)}
    return row(f"softmax {rows}x{columns}", exact, y, ours, peers)


def layer_norm_row(rows, columns):
    """PyTorch has no `out` here, so its time includes an allocation."""
    x, (gain, bias), width = normal(rows, columns), normal(2, columns), power_of_two(columns)
    y, theirs = np.empty_like(x), list(map(torch.from_numpy, (x, gain, bias)))

    def by_torch(x, gain, bias):
        return torch.nn.functional.layer_norm(x, (columns,), gain, bias, EPSILON)

    exact = by_torch(*(each.double() for each in theirs)).numpy()
    ours = {width: partial(layer_norm.launch, rows, x, gain, bias, y, width)}
    return row(f"layer norm {rows}x{columns}", exact, y, ours, {"PyTorch": partial(by_torch, *theirs)})


def attention_row(heads, length, depth):
    given = normal(3, heads, length, depth)
    out, theirs = np.empty_like(given[0]), torch.from_numpy(given)[:, None]
    by_torch = torch.nn.functional.scaled_dot_product_attention
    candidates = {
        sizes: partial(attention.launch, (cubes(length, sizes[0]), heads), *given, out, depth, *sizes)
        for sizes in ATTENTION_TILES
    }
    exact, peers = by_torch(*theirs.double()).numpy(), {"PyTorch": partial(by_torch, *theirs)}
    return row(f"attention {heads}x{length}x{depth}", exact, out, candidates, peers)


WORK = {
    "matmul": (matmul_row, [(2048, 2048, 2048), (1500, 1700, 1100)]),
    "softmax": (softmax_row, [(4096, 4096), (32768, 1024), (16384, 781)]),
    "layer-norm": (layer_norm_row, [(4096, 1024)]),
    "attention": (attention_row, [(16, 2048, 64)]),
}


@click.command()
@click.argument("work", nargs=-1, type=click.Choice(list(WORK)))
def main(work):
    """Checks and times the named work, or all of it, in f32. A ratio above 1 means that cubec is faster."""
    (cpu,) = (device for device in cubec.devices() if device.client_name == "cpu")
    cores = cubec.client("cpu").properties.hardware.num_cpu_cores
    torch.set_num_threads(cores)
    print(
        f"{cpu.name} ({cpu.architecture}), {cores} cores; NumPy {np.__version__}; PyTorch {torch.__version__}"
    )
    chosen = (WORK[name] for name in work or WORK)
    print_table("Kernels of tiles", (make(*size) for make, sizes in chosen for size in sizes))


if __name__ == "__main__":
    main()
