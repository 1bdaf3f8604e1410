"""For each bag, a weighted sum of rows of a table, as in a recommender. The bags differ in length."""

from benchmarks.tiles.common import FAST, Hint, T, jit, launch, power_of_two, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, f32, i32

CASES = {"32768x64x128": {"bags": 32768, "longest": 128, "rows": 1 << 22, "columns": 128, "dtype": "f16"}}
SMALL = {"bags": 5, "longest": 40, "rows": 50, "columns": 24, "dtype": "f16"}
TOLERANCE = 0.0


@tile.kernel(units="units", fast_math=FAST)
def embedding_bag(
    embeddings: Tensor[T, 2],
    ids: Tensor[i32, 1],
    weights: Tensor[f32, 1],
    offsets: Tensor[i32, 1],
    out: MutTensor[T, 2],
    width: Comptime[int],
    block: Comptime[int],
    units: Hint = None,
):
    bag = cube_pos_x()
    acc, end = tile.zeros((block, width), f32), offsets[bag + 1]
    for start in range(offsets[bag], end, block):
        rows = tile.where(start + tile.arange(block) < end, tile.load(ids, start, (block,)), -1)
        found = tile.gather(embeddings, (rows[:, None], tile.arange(width)[None, :]))
        acc += found * tile.load(weights, start, (block,))[:, None]
    tile.store(out, (bag, 0), acc.sum(0))


def inputs(draw, bags, longest, rows, columns, dtype):
    ends = (draw.integers((bags + 1,), "i32", longest) + 1).cumsum(0)
    offsets = draw.cast(ends - ends[0], "i32")
    count = int(offsets[-1])
    ids, weights = draw.integers((count,), "i32", rows), draw.normal((count,), "f32")
    return [draw.normal((rows, columns), dtype), ids, weights, offsets]


def outputs(bags, longest, rows, columns, dtype):
    return [((bags, columns), dtype)]


def exact(xp, embeddings, ids, weights, offsets):
    total = 0
    for step in range(int(xp.diff(offsets).max())):
        at = offsets[:-1] + step
        inside, at = at < offsets[1:], at.clip(0, len(ids) - 1)
        total = total + embeddings[ids[at]] * (weights[at] * inside)[:, None]
    return [total]


def candidates(**size):
    return table("block units", (16, None), (32, None), (8, 32), (16, 32), (16, 64))


def launches(*arrays, **candidate):
    bags, columns = arrays[-1].shape
    return [launch(embedding_bag, (bags,), *arrays, power_of_two(columns), **candidate)]


@jit
def _embedding_bag(embeddings, ids, weights, offsets, out, n, width: tl.constexpr, block: tl.constexpr):
    bag, cols = tl.program_id(0), tl.arange(0, width)
    acc, end = tl.zeros((block, width), tl.float32), tl.load(offsets + bag + 1)
    for start in range(tl.load(offsets + bag), end, block):
        at = start + tl.arange(0, block)
        rows = tl.load(ids + at, at < end, 0).to(tl.int64)
        found = tl.load(embeddings + rows[:, None] * n + cols, (at < end)[:, None] & (cols < n), 0.0)
        acc += found * tl.load(weights + at, at < end, 0.0)[:, None]
    tl.store(out + bag * n + cols, tl.sum(acc, 0), cols < n)


def triton_candidates(**size):
    return table("block num_warps", (4, 1), (8, 1), (16, 1), (16, 2), (32, 4))


def run_triton(*arrays, **candidate):
    bags, columns = arrays[-1].shape
    _embedding_bag[(bags,)](*arrays, columns, power_of_two(columns), **candidate)
