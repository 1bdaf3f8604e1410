"""Matmul on tiles. With split-K, each range of k has its own cubes, and a second kernel adds them up."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cubec import tile
from cubec.kernels.blocks.tiles import line_pos
from cubec.lang import Comptime, MutTensor, Tensor, clamp, cube_pos_x, f32, f64, i32, i64, index, maximum, u8
from cubec.lang.kernels import func

A, B, Out, Bias, Sum = TypeVar("A"), TypeVar("B"), TypeVar("Out"), TypeVar("Bias"), TypeVar("Sum")


class MatmulTile(NamedTuple):
    rows: int
    columns: int
    depth: int


class FusedActivation(NamedTuple):
    function: Callable[[Any, bool], Any]
    narrow: bool = False
    """Whether it is built in and its result is rounded to 16 bits, so that it may approximate."""


class Epilogue(NamedTuple):
    """The arrays that meet each sum on its way out. A scale has an item for each batch and line."""

    a_scale: Tensor[f32, 2] | None = None
    b_scale: Tensor[f32, 2] | None = None
    bias: Tensor[Bias, 1] | None = None


def _store(out: Any, corner: Any, sums: Any, epilogue: Epilogue, activation: FusedActivation | None) -> None:
    (batch, top, left), (rows, columns) = corner, sums.shape
    if not sums.type.is_float and out.item != i32:
        sums = sums.astype(f32)
    if epilogue.a_scale is not None:
        sums *= tile.load(epilogue.a_scale, (batch, top), (rows,))[:, None]
    if epilogue.b_scale is not None:
        sums *= tile.load(epilogue.b_scale, (batch, left), (columns,))
    if epilogue.bias is not None:
        sums += tile.load(epilogue.bias, left, (columns,)).astype(sums.type)
    tile.store(out, corner, activation.function(sums, activation.narrow) if activation else sums)


def _corner(out: Any, rows: int, columns: int) -> tuple[Any, Any, Any]:
    matrix, column = divmod(line_pos(), index((out.shape[2] + (columns - 1)) // columns))
    return matrix, cube_pos_x() * rows, column * columns


@func
def _own_steps(matrix: Any, splits: Any, steps: Any) -> tuple[Any, Any, Any]:
    """The batch, and the start and the stop of its steps."""
    if splits is None:
        return matrix, 0, steps
    (batch, split), share = divmod(matrix, splits), index((steps + splits - 1) // splits)
    return batch, split * share, min((split + 1) * share, steps)


@tile.kernel(mode="checked", stages="stages")
def matmul_tiles(
    a: Tensor[A, 3],
    b: Tensor[B, 3],
    out: MutTensor[Out, 3],
    epilogue: Epilogue,
    splits: index | None,
    activation: Comptime[FusedActivation | None],
    size: Comptime[MatmulTile],
    stages: Comptime[int | None],
) -> None:
    """An operand with one batch serves them all. Split s of batch z goes to `out[z * splits + s]`."""
    rows, columns, depth = size
    matrix, top, left = _corner(out, rows, columns)
    batch, first, last = _own_steps(matrix, splits, index((a.shape[2] + (depth - 1)) // depth))
    # A tile's sides are powers of two, so 192 columns are two tiles.
    widths = [1 << bit for bit in reversed(range(columns.bit_length())) if columns >> bit & 1]
    wide = f64 if a.item == f64 else f32 if a.item.is_float else i32
    sums = [tile.zeros((rows, width), wide) for width in widths]
    for step in range(first, last):
        lefts = tile.load(a, (batch * (a.shape[0] > 1), top, step * depth), (rows, depth))
        for part, width in enumerate(widths):
            corner = batch * (b.shape[0] > 1), step * depth, left + sum(widths[:part])
            sums[part] += lefts @ tile.load(b, corner, (depth, width))
    for part, each in enumerate(sums):
        _store(out, (matrix, top, left + sum(widths[:part])), each, epilogue, activation)


@tile.kernel(mode="checked", stages="stages")
def int4_matmul_tiles(
    a: Tensor[A, 3],
    packed: Tensor[u8, 2],
    scales: Tensor[A, 2],
    group: Comptime[int],
    joins: Comptime[bool],
    out: MutTensor[Out, 3],
    epilogue: Epilogue,
    splits: index | None,
    activation: Comptime[FusedActivation | None],
    size: Comptime[MatmulTile],
    stages: Comptime[int | None],
) -> None:
    """The low halves of a group's bytes hold the first half of its rows.

    `joins` makes one matmul of both halves, which is free if they stay in registers. Only then may a step
    have several groups.
    """
    (rows, columns, depth), groups = size, size.depth // group
    matrix, top, left = _corner(out, rows, columns)
    _, first, last = _own_steps(matrix, splits, index((scales.shape[0] + (groups - 1)) // groups))
    sums = tile.zeros((rows, columns), f32)
    for step in range(first, last):
        pairs = tile.load(packed, (step * (depth // 2), left), (depth // 2, columns)).reshape(
            groups, -1, columns
        )
        scale = tile.load(scales, (step * groups, left), (groups, columns))[:, None]
        halves = [(each.astype(a.item) - 8) * scale for each in (pairs & 15, pairs >> 4)]
        parts = [tile.concatenate(halves, 1)] if joins else halves
        for at, part in enumerate(each.reshape(-1, columns) for each in parts):
            sums += tile.load(a, (0, top, step * depth + at * len(part)), (rows, len(part))) @ part
    _store(out, (matrix, top, left), sums, epilogue, activation)


@tile.kernel(mode="checked")
def quantize_groups(
    w: Tensor[A, 2], packed: MutTensor[u8, 2], scales: MutTensor[A, 2], shape: Comptime[tuple[int, int]]
) -> None:
    """`shape` is that of a cube's bytes."""
    group, left = line_pos(), cube_pos_x() * shape[1]
    halves = [tile.load(w, ((2 * group + half) * shape[0], left), shape).astype(f32) for half in (0, 1)]
    scale = (maximum(abs(halves[0]), abs(halves[1])).max(0, keepdims=True) / 7).astype(scales.item)
    tile.store(scales, (group, left), scale)
    steps = [tile.where(scale == 0, 0, round(each / scale.astype(f32))) for each in halves]
    low, high = (clamp(each, -8, 7).astype(i32) + 8 for each in steps)
    tile.store(packed, (group * shape[0], left), (low | high << 4).astype(u8))


@tile.kernel(mode="checked")
def add_splits(
    parts: Tensor[Sum, 3],
    out: MutTensor[Out, 3],
    epilogue: Epilogue,
    splits: index,
    activation: Comptime[FusedActivation | None],
    size: Comptime[tuple[int, int]],
) -> None:
    batch, top, left = _corner(out, *size)
    sums = tile.zeros(size, i64 if parts.item == i32 != out.item else parts.item)
    for split in range(splits):
        sums += tile.load(parts, (batch * splits + split, top, left), size).astype(sums.type)
    _store(out, (batch, top, left), sums, epilogue, activation)
