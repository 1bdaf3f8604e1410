"""The product of two matrices."""

import cubec
from benchmarks.tiles.common import T, cubes, launch, table
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, f32

CASES = {f"{n}^3": {"m": n, "n": n, "k": n, "dtype": "bf16"} for n in (4096, 8192)}
SMALL = {"m": 136, "n": 264, "k": 72, "dtype": "f16"}
TOLERANCE = 0.0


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


def inputs(draw, m, n, k, dtype):
    return [draw.normal((m, k), dtype), draw.normal((k, n), dtype)]


def outputs(m, n, k, dtype):
    return [((m, n), dtype)]


def exact(xp, a, b):
    return [a @ b]


def candidates(**size):
    return table("bm bn bk", (128, 256, 64), (256, 128, 64), (128, 128, 64), (128, 256, 32), (128, 128, 32))


def launches(a, b, c, bm, bn, bk):
    return [launch(matmul, (cubes(c.shape[0], bm), cubes(c.shape[1], bn)), a, b, c, bm, bn, bk)]


def triton_candidates(arch=None, **size):
    names = "rows columns depth stages warps tma"
    plain = (128, 256, 64, 3, 8, False), (128, 128, 64, 3, 4, False)
    if arch == "sm_80":
        return table(names, *plain, (256, 128, 64, 3, 8, False), (128, 128, 32, 4, 4, False))
    return table(names, *plain, (128, 256, 64, 3, 8, True), (128, 256, 64, 4, 8, True))


def run_triton(a, b, c, **candidate):
    """The kernels of `cubec bench`: tiles in grouped order, or persistent programs with TMA."""
    import torch

    from cubec.tools.bench.peers import with_triton

    processors = torch.cuda.get_device_properties(c.device).multi_processor_count if c.is_cuda else 2
    with_triton.matmul(with_triton.TritonConfig(**candidate), processors, a, b, c)


def _with_cublas(a, b, c):
    import torch

    torch.matmul(a, b, out=c)


OTHERS = {"cuBLAS": _with_cublas, "library": lambda a, b, c: cubec.kernels.matmul(a, b, out=c)}
