"""Casts a matrix to fp8 with a scale for each square block, and also writes its transpose."""

from benchmarks.tiles.common import FAST, Hint, T, cubes, jit, launch, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, e4m3, f32

CASES = {"16384x8192": {"rows": 16384, "columns": 8192, "block": 128, "dtype": "bf16"}}
SMALL = {"rows": 40, "columns": 72, "block": 32, "dtype": "f16"}
TOLERANCE = 0.0
LARGEST = 448.0


@tile.kernel(units="units", fast_math=FAST)
def quantize(
    x: Tensor[T, 2],
    block: Comptime[int],
    y: MutTensor[e4m3, 2],
    transposed: MutTensor[e4m3, 2],
    scales: MutTensor[f32, 2],
    units: Hint = None,
):
    row, col = cube_pos_y() * block, cube_pos_x() * block
    v = tile.load(x, (row, col), (block, block)).astype(f32)
    scale = max(abs(v).max(), 1e-12) / LARGEST
    narrow = (v * (1 / scale)).astype(e4m3)
    tile.store(y, (row, col), narrow)
    tile.store(transposed, (col, row), narrow.T)
    tile.store(scales, (cube_pos_y(), cube_pos_x()), scale)


def inputs(draw, rows, columns, block, dtype):
    return [draw.normal((rows, columns), dtype), block]


def outputs(rows, columns, block, dtype):
    blocks = cubes(rows, block), cubes(columns, block)
    return [((rows, columns), "e4m3"), ((columns, rows), "e4m3"), (blocks, "f32")]


def exact(xp, x, block):
    (rows, columns), (down, across) = x.shape, (cubes(side, block) for side in x.shape)
    padded = xp.zeros((down * block, across * block), dtype=x.dtype, device=x.device)
    padded[:rows, :columns] = x
    blocks = padded.reshape(down, block, across, block)
    scales = xp.amax(abs(blocks), axis=(1, 3)) / LARGEST
    y = (blocks / scales[:, None, :, None]).reshape(padded.shape)[:rows, :columns]
    return [y, y.T, scales]


def candidates(**size):
    return table("units", None, 128, 256, 512)


def launches(x, block, y, transposed, scales, **hints):
    return [launch(quantize, tuple(scales.shape)[::-1], x, block, y, transposed, scales, **hints)]


@jit
def _quantize(x, y, transposed, scales, m, n, largest, block: tl.constexpr):
    rows = tl.program_id(1) * block + tl.arange(0, block)[:, None]
    cols = tl.program_id(0) * block + tl.arange(0, block)[None, :]
    inside = (rows < m) & (cols < n)
    v = tl.load(x + rows * n + cols, inside, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(v)), 1e-12) / largest
    narrow = (v * (1 / scale)).to(y.dtype.element_ty)
    tl.store(y + rows * n + cols, narrow, inside)
    tl.store(transposed + cols * m + rows, narrow, inside)
    tl.store(scales + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), scale)


def triton_candidates(**size):
    return table("num_warps", 4, 8, 16)


def run_triton(x, block, y, transposed, scales, **candidate):
    _quantize[tuple(scales.shape)[::-1]](x, y, transposed, scales, *x.shape, LARGEST, block, **candidate)
