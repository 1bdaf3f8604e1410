"""Tiled kernels. Their sums are of small whole numbers, and so are the same in any order."""

import numpy as np

from cubec.target.device import TypeUsage
from cubec.tools.conformance.elements import Values, blank
from cubec.tools.conformance.suite import case
from cubec.tools.conformance.trial import Trial, fill


def _whole(element: str, *shape: int, seed: int = 0) -> Values:
    numbers: Values = np.random.default_rng(seed).integers(-3, 4, shape).astype(blank(element, 1).dtype)
    return numbers


@case(["f32", "f16", "i8"])
def edges(trial: Trial, element: str) -> None:
    text = """
    kernel @edges(%x: tensor<$T, 2>, %y: mut tensor<$T, 2>) tiled {
      %cube = cube_pos; %n: i32 = cast %cube; %row = mul %n, 16; %above = sub %row, 3
      %t: tile<16, 32, $T> = tile_load %x[%above, -2], 9
      %turned = tile_transpose %t, 1, 0
      tile_store %y[1, %row], %turned
    }"""
    x, expected = _whole(element, 21, 27), blank(element, 32, 30)
    _, y = trial.run(fill(text, T=element), 2, x, expected)
    expected[1:] = np.pad(x, ((3, 6), (2, 2)), constant_values=9).T
    trial.expect("a load and a store", y, expected)


@case()
def indices(trial: Trial) -> None:
    text = """
    kernel @indices(%x: buffer<i32>, %y: mut tensor<i32, 2>, %sums: mut tensor<i32, 2>) tiled {
      %cube = cube_pos
      %i: tile<64, i32> = tile_arange
      %at = fma %i, 3, -5; %back = sub 60, %i; %bin = and %i, 7
      %t = tile_gather %x[%at], 7
      tile_scatter %y[%cube, %back], %t
      tile_scatter_add %sums[0, %bin], %t
      tile_atomic_add %sums[1, -1], %t
    }"""
    x = _whole("i32", 150)
    _, y, sums = trial.run(text, 3, x, blank("i32", 3, 61), np.zeros((2, 8), np.int32))
    gathered = np.pad(x, (5, 37), constant_values=7)[::3]
    trial.expect("a gather and a scatter", y, gathered[60::-1])
    trial.expect("atomic adds", sums, 3 * np.stack([gathered.reshape(8, 8).sum(axis=0), gathered[1:9]]))


@case([0, 1])
def reductions(trial: Trial, axis: int) -> None:
    text = """
    kernel @reductions(%x: tensor<f32, 3>, %lines: mut tensor<f32, 3>, %y: mut tensor<f32, 3>) tiled {
      %n = cube_pos
      %t: tile<16, 16, f32> = tile_load %x[%n, 0, 0], 0
      %sum = tile_sum %t, $axis; tile_store %lines[0, %n, 0], %sum
      %least = tile_minimum %t, $axis; tile_store %lines[1, %n, 0], %least
      %most = tile_maximum %t, $axis; tile_store %lines[2, %n, 0], %most
      %halves = copysign 0.5, %t
      %product = tile_prod %halves, $axis; tile_store %lines[3, %n, 0], %product
      %column: tile<16, 1, f32> = tile_reshape %sum
      %wide: tile<16, 16, f32> = tile_broadcast %column
      %running = tile_cumsum %t, $axis; %both = sub %running, %wide
      tile_store %y[%n, 0, 0], %both
    }"""
    x, along = _whole("f32", 2, 16, 16), axis + 1
    x[1, 5, 6] = np.nan
    _, lines, y = trial.run(fill(text, axis=axis), 2, x, blank("f32", 4, 2, 16), blank("f32", 2, 16, 16))
    expected = [x.sum(along), x.min(along), x.max(along), np.copysign(0.5, x).prod(along)]
    trial.expect("sum, minimum, maximum and product", lines, np.stack(expected))
    trial.expect("a running sum", y, x.cumsum(along) - x.sum(along)[:, :, None])


@case([("f16", "f32"), ("f32", "f32"), ("i8", "i32"), ("f64", "f64")])
def matmul(trial: Trial, element: str, total: str) -> None:
    trial.require(element, TypeUsage.Arithmetic)
    text = """
    kernel @matmul(%a: tensor<$T, 2>, %b: tensor<$T, 2>, %c: mut tensor<$S, 2>) tiled {
      %cube = cube_pos; %row = mul %cube, 64; %depth = shape %a, 1
      %total: var<tile<64, 32, $S>> = alloc 1
      for %k in range(0, %depth, 32) {
        %left: tile<64, 32, $T> = tile_load %a[%row, %k], 0
        %right: tile<32, 32, $T> = tile_load %b[%k, 0], 0
        %old = load %total; %new = tile_matmul %left, %right, %old; store %total, %new
      }
      %last = load %total
      tile_store %c[%row, 0], %last
    }"""
    a, b = _whole(element, 100, 80), _whole(element, 80, 32, seed=1)
    *_, c = trial.run(fill(text, T=element, S=total), 2, a, b, blank(total, 100, 32))
    trial.expect("a product", c, a.astype(np.int64) @ b.astype(np.int64) + 1)
