"""Kernels that are one program for each cube, and compute on whole tiles. docs/tiles.md is the guide."""

from typing import TYPE_CHECKING

from cubec.tile import methods as _methods  # noqa: F401
from cubec.tile import numpy_forms as _numpy_forms  # noqa: F401
from cubec.tile.arrays import atomic_add, gather, load, scatter, scatter_add, store
from cubec.tile.kernels import kernel
from cubec.tile.making import (
    arange,
    broadcast_to,
    concatenate,
    full,
    full_like,
    ones,
    ones_like,
    random,
    stack,
    unstack,
    where,
    zeros,
    zeros_like,
)
from cubec.tile.making import missing as _missing

if not TYPE_CHECKING:
    __getattr__ = _missing

__all__ = [
    "arange",
    "atomic_add",
    "broadcast_to",
    "concatenate",
    "full",
    "full_like",
    "gather",
    "kernel",
    "load",
    "ones",
    "ones_like",
    "random",
    "scatter",
    "scatter_add",
    "stack",
    "store",
    "unstack",
    "where",
    "zeros",
    "zeros_like",
]
