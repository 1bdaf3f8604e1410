"""Loops for Numba, on every core and with fast math. Each compiles at its first call."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

from cubec.tools.bench import cases
from cubec.tools.bench.cases import BINS, EPSILON
from cubec.tools.bench.peers import Implementation

TITLE, VERSION = "Numba", numba.__version__

_BLOCK = 1 << 14
_TILE = 32

# Python's own error model would test every divisor, which stops a loop from being vectorised.
parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy")
_serial = numba.njit(fastmath=True)


def implementations(case: cases.BenchmarkCase, *operands: Any, out: Any) -> Iterator[Implementation]:
    if function := _FUNCTIONS.get(type(case)):
        yield Implementation(TITLE, partial(function, *operands, out))


@_serial
def _serial_total(x: Any) -> Any:
    total = np.float32(0)
    for i in range(len(x)):
        total += x[i]
    return total


@parallel
def _block_totals(x: Any) -> Any:
    totals = np.empty(-(-len(x) // _BLOCK), np.float32)
    for block in numba.prange(len(totals)):
        totals[block] = _serial_total(x[block * _BLOCK : (block + 1) * _BLOCK])
    return totals


def sum_of(x: Any, out: Any) -> Any:
    return _block_totals(x).sum(out=out)


@parallel
def _gelu(x: Any, out: Any) -> Any:
    for i in numba.prange(len(x)):
        half = np.float32(0.5) * x[i]
        out[i] = half + half * math.erf(x[i] * np.float32(0.5**0.5))
    return out


@parallel
def softmax(x: Any, out: Any) -> Any:
    for row in numba.prange(len(x)):
        values, powers = x[row], out[row]
        top, total = values[0], np.float32(0)
        for i in range(len(values)):
            top = max(top, values[i])
        for i in range(len(values)):
            powers[i] = math.exp(values[i] - top)
            total += powers[i]
        scale = np.float32(1) / total
        for i in range(len(values)):
            powers[i] *= scale
    return out


@parallel
def _layer_norm(x: Any, weight: Any, bias: Any, out: Any) -> Any:
    for row in numba.prange(len(x)):
        values, results, count = x[row], out[row], np.float32(x.shape[1])
        mean, squares = _serial_total(values) / count, np.float32(0)
        for i in range(len(values)):
            squares += (values[i] - mean) * (values[i] - mean)
        scale = np.float32(1 / math.sqrt(squares / count + EPSILON))
        for i in range(len(values)):
            results[i] = (values[i] - mean) * scale * weight[i] + bias[i]
    return out


@parallel
def _transpose(x: Any, out: Any) -> Any:
    for band in numba.prange(-(-len(out) // _TILE)):
        for top in range(0, len(x), _TILE):
            source = x[top : top + _TILE, band * _TILE : (band + 1) * _TILE]
            tile = out[band * _TILE : (band + 1) * _TILE, top : top + _TILE]
            for row in range(tile.shape[0]):
                for column in range(tile.shape[1]):
                    tile[row, column] = source[column, row]
    return out


@parallel
def _scan_blocks(x: Any, starts: Any, out: Any) -> Any:
    for block in numba.prange(len(starts)):
        values, sums = x[block * _BLOCK : (block + 1) * _BLOCK], out[block * _BLOCK : (block + 1) * _BLOCK]
        running = starts[block]
        for i in range(len(values)):
            running += values[i]
            sums[i] = running
    return out


def _scan(x: Any, out: Any) -> Any:
    totals = _block_totals(x)
    return _scan_blocks(x, totals.cumsum() - totals, out)


@parallel
def _count_parts(x: Any, counts: Any) -> Any:
    length = -(-len(x) // len(counts))
    for part in numba.prange(len(counts)):
        values, own = x[part * length : (part + 1) * length], counts[part]
        for i in range(len(values)):
            own[values[i]] += 1
    return counts


def _histogram(x: Any, out: Any) -> Any:
    # The spare half of each row keeps two threads out of one cache line.
    counts = np.zeros((numba.get_num_threads(), 2 * BINS), np.uint32)
    return _count_parts(x, counts)[:, :BINS].sum(axis=0, dtype=out.dtype, out=out)


_FUNCTIONS = {
    cases.ArraySum: sum_of,
    cases.Gelu: _gelu,
    cases.Softmax: softmax,
    cases.LayerNorm: _layer_norm,
    cases.Transpose: _transpose,
    cases.Scan: _scan,
    cases.Histogram: _histogram,
}
