"""Casts a matrix to fp8 with a scale for each square block, and also writes its transpose, as training does."""

from benchmarks.tiles.common import FAST, Hint, T, cubes, launch, table
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, e4m3, f32

CASES = {"16384x8192": {"rows": 16384, "columns": 8192, "block": 128, "dtype": "bf16"}}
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
