"""Kernels that are one program for each cube, and compute on whole tiles. docs/tiles.md is the guide."""

from cubec.tile import methods as _methods  # noqa: F401
from cubec.tile.arrays import atomic_add, gather, load, scatter, scatter_add, store
from cubec.tile.kernels import kernel
from cubec.tile.making import arange, concatenate, full, random, stack, where, zeros

__all__ = [
    "arange",
    "atomic_add",
    "concatenate",
    "full",
    "gather",
    "kernel",
    "load",
    "random",
    "scatter",
    "scatter_add",
    "stack",
    "store",
    "where",
    "zeros",
]
