"""Causal linear attention whose state decays by a gate at each position, as in Mamba-2.

A cube walks along one head in chunks, and carries the state from each to the next. A gate is a logarithm.
"""

from benchmarks.tiles.common import FAST, Hint, T, cubes, described, jit, launch, power_of_two, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, exp, f32

CASES = {"256x4096x128": {"heads": 256, "length": 4096, "depth": 128, "dtype": "bf16"}}
SMALL = {"heads": 2, "length": 150, "depth": 32, "dtype": "f16"}
TOLERANCE = 0.04


@tile.kernel(units="units", fast_math=FAST)
def linear_attention(
    q: Tensor[T, 3],
    k: Tensor[T, 3],
    v: Tensor[T, 3],
    gates: Tensor[f32, 2],
    out: MutTensor[T, 3],
    depth: Comptime[int],
    chunk: Comptime[int],
    bv: Comptime[int],
    units: Hint = None,
):
    head, col, at = cube_pos_y(), cube_pos_x() * bv, tile.arange(chunk)
    state = tile.zeros((depth, bv), f32)
    for start in range(0, q.shape[1], chunk):
        queries = tile.load(q, (head, start, 0), (chunk, depth))
        keys = tile.load(k, (head, start, 0), (chunk, depth))
        values = tile.load(v, (head, start, col), (chunk, bv))
        gate = tile.load(gates, (head, start), (chunk,))
        decay, whole = gate.cumsum(0), gate.sum()
        fade = tile.where(at[:, None] >= at[None, :], exp(decay[:, None] - decay[None, :]), 0)
        earlier = (queries @ state.astype(T)) * exp(decay)[:, None]
        tile.store(out, (head, start, col), earlier + ((queries @ keys.T) * fade).astype(T) @ values)
        state = state * exp(whole) + keys.T @ (values * exp(whole - decay)[:, None]).astype(T)


def inputs(draw, heads, length, depth, dtype):
    q, k, v = (draw.normal((heads, length, depth), dtype, deviation=x) for x in (depth**-0.5, 1.0, 1.0))
    return [q, k, v, -abs(draw.normal((heads, length), "f32", deviation=0.03))]


def outputs(heads, length, depth, dtype):
    return [((heads, length, depth), dtype)]


def exact(xp, q, k, v, gates):
    def one_head(q, k, v, decay):
        return xp.tril(q @ k.T * xp.exp(decay[:, None] - decay)) @ v

    return [xp.stack(list(map(one_head, q, k, v, gates.cumsum(1))))]


def candidates(**size):
    return table("chunk bv units", (64, 64, None), (64, 128, None), (128, 64, None), (64, 128, 256))


def launches(q, k, v, gates, out, bv, **candidate):
    grid, depth = (cubes(v.shape[2], bv), v.shape[0]), power_of_two(q.shape[2])
    return [launch(linear_attention, grid, q, k, v, gates, out, depth, bv=bv, **candidate)]


@jit
def _linear_attention(
    q, k, v, gates, out, length, depth: tl.constexpr, chunk: tl.constexpr, bv: tl.constexpr
):
    head, col, at = tl.program_id(1), tl.program_id(0) * bv, tl.arange(0, chunk)
    state = tl.zeros((depth, bv), tl.float32)
    for start in range(0, length, chunk):
        queries = q.load([head, start, 0]).reshape(chunk, depth)
        keys = k.load([head, start, 0]).reshape(chunk, depth)
        values = v.load([head, start, col]).reshape(chunk, bv)
        gate = tl.load(gates + head * length + start + at, start + at < length, 0.0)
        decay, whole = tl.cumsum(gate, 0), tl.sum(gate, 0)
        fade = tl.where(at[:, None] >= at[None, :], tl.exp(decay[:, None] - decay[None, :]), 0.0)
        earlier = tl.dot(queries, state.to(q.dtype)) * tl.exp(decay)[:, None]
        result = tl.dot((tl.dot(queries, keys.T) * fade).to(q.dtype), values, earlier)
        out.store([head, start, col], result.to(q.dtype).reshape(1, chunk, bv))
        state = tl.dot(keys.T, (values * tl.exp(whole - decay)[:, None]).to(q.dtype), state * tl.exp(whole))


def triton_candidates(**size):
    rows = (64, 64, 4, 2), (64, 64, 4, 3), (64, 128, 4, 2), (64, 128, 8, 3), (128, 64, 8, 2), (128, 128, 8, 1)
    return table("chunk bv num_warps num_stages", *rows)


def run_triton(q, k, v, gates, out, chunk, bv, **candidate):
    grid, length, depth = (cubes(v.shape[2], bv), len(v)), q.shape[1], power_of_two(q.shape[2])
    q, k, v, out = (described(x, 1, chunk, side) for x, side in ((q, depth), (k, depth), (v, bv), (out, bv)))
    _linear_attention[grid](q, k, v, gates, out, length, depth, chunk, bv, **candidate)
