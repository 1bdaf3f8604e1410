"""Fills an array with the random numbers of `cubec.lang`. Each unit computes one block of Philox."""

from collections.abc import Callable
from typing import Any

from cubec.lang import Vec, absolute_pos_x, index, u64
from cubec.lang.kernels import func

Draw = Callable[..., Any]
"""`random_bits`, `random_uniform` or `random_normal`."""


@func
def draw_blocks(out: Any, seed: Any, first_block: Any, skipped: Any, draw: Draw, is_aligned: bool) -> None:
    """The first block starts `skipped` values before the array."""
    block = Vec[out.item, 2 if out.item.size == 8 else 4]
    values = draw(seed, first_block + u64(absolute_pos_x()), type=block)
    start = index(absolute_pos_x() * len(values) - skipped)
    if is_aligned and start + len(values) <= len(out):
        out.view(values.type)[absolute_pos_x()] = values
    else:
        for lane, value in enumerate(values):
            out.padded[start + lane] = value
