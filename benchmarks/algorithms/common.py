"""What the programs are written with."""

from typing import NamedTuple

import numpy as np

import cubec

try:
    from numba import get_num_threads, njit, prange
except ImportError:  # Only the CPU's peer needs it.
    get_num_threads, njit, prange = lambda: 1, lambda **_: lambda function: function, range

parallel = njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
inlined = njit(inline="always", fastmath=True, error_model="numpy")
F, U = np.float32, np.uint32


class Program:
    """A subclass has these attributes and methods. `d` has an attribute for each of the arrays.

    sizes         the arguments of `make`: small and awkward, for timing on a CPU, and for timing on a GPU
    outputs       the names of the arrays to check
    cuda          the kernels in CUDA C, under the names of their twins
    make(*size)   the arrays, by name
    drive(go, d)  the host code of both cubec and CUDA C, which launches by `go(kernel, grid, *arguments)`
                  and reads an array by `go.get(array)`
    loops(d)      the same work in Numba
    reference(d)  the outputs, from NumPy
    """

    tolerance = 1e-4
    """Of a float, over its own size plus the mean size. Integers must be equal."""
    outliers = 0.0
    """The share of an output that may be outside the tolerance."""
    restored = ()
    """The arrays that a second run needs afresh in order to do the same work."""


class Kernel(NamedTuple):
    name: str
    cube_dim: tuple[int, ...]
    modes: dict


def kernel(cube_dim):
    """`cubec.kernel`, once for each mode."""

    def wrap(function):
        modes = {
            "default": cubec.kernel(cube_dim=cube_dim)(function),
            "unchecked": cubec.kernel(cube_dim=cube_dim, mode="unchecked")(function),
        }
        return Kernel(function.__name__, as_tuple(cube_dim), modes)

    return wrap


def as_tuple(dim):
    return dim if isinstance(dim, tuple) else (dim,)


def up(n, block):
    return -(-n // block)


up_loops = inlined(up)


def uniform(*shape, low=0.0, high=1.0):
    """The shape is the seed."""
    return np.random.default_rng(shape).random(shape, F) * F(high - low) + F(low)


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape, dtype)


def neighbours(a, edge="edge"):
    """North, south, west and east, with the edge repeated or, with "wrap", on a torus."""
    p = np.pad(a, 1, edge)
    return p[:-2, 1:-1], p[2:, 1:-1], p[1:-1, :-2], p[1:-1, 2:]
