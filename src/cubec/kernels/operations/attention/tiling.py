"""The blocks of queries and keys that suit a device."""

from cubec.kernels.blocks.tiles import Multiplier
from cubec.kernels.framework.planning import Plan, power_of_two

_LEAST_SIDE = 16
_FORWARD = {
    Multiplier.WGMMA: {64: (128, 128), 128: (128, 128), 256: (128, 64)},
    Multiplier.MMA: {64: (128, 64), 128: (128, 64), 256: (64, 32)},
    Multiplier.FMA: {64: (128, 64), 128: (128, 64)},
    Multiplier.MATRICES: {64: (32, 32)},
    Multiplier.CPU: {256: (128, 128)},
}
"""The queries and the keys of a block, for each side of the depth up to the longest that is taken whole."""
_BACKWARD = {
    Multiplier.WGMMA: {64: (128, 64), 128: (128, 64)},
    Multiplier.MMA: {64: (64, 64), 128: (64, 32)},
    Multiplier.FMA: {64: (64, 32), 128: (32, 32)},
    Multiplier.MATRICES: {32: (32, 16)},
    Multiplier.CPU: {256: (128, 128)},
}
"""Likewise: the lines that a cube keeps, and those that pass by."""
_FEWEST_QUERIES = {Multiplier.WGMMA: 64, Multiplier.MMA: 32, Multiplier.FMA: 16, Multiplier.MATRICES: 8}


def choose_blocks(
    plan: Plan, kind: Multiplier, itemsize: int, depths: tuple[int, int], is_backward: bool
) -> tuple[int, int, int, int]:
    """The lines of the two blocks, and the sides of the keys' and the values' depths."""
    table = (_BACKWARD if is_backward else _FORWARD)[
        Multiplier.FMA if itemsize == 8 and not plan.is_cpu else kind
    ]
    key_side, value_side = (min(max(power_of_two(depth), _LEAST_SIDE), max(table)) for depth in depths)
    side = max(key_side, value_side)
    kept, passing = table[min(each for each in table if each >= side)]
    if itemsize == 8 and not plan.is_cpu:
        kept, passing = kept // 2, max(passing // 2, _LEAST_SIDE)
    size = 4 if kind is Multiplier.MATRICES else itemsize

    def shared_bytes() -> int:
        """With no load ahead of its use. The backward pass has twice the factors."""
        return ((kept + passing) * side + kept * passing * max(4 // size, 1)) * size * (1 + is_backward)

    while not plan.is_cpu and shared_bytes() > plan.properties.hardware.max_shared_memory_size * 7 // 8:
        kept, passing = (kept // 2, passing) if kept > passing else (kept, passing // 2)
    return kept, passing, key_side, value_side


def fewest_queries(kind: Multiplier, queries: int) -> int:
    """The shortest block that holds them."""
    return max(power_of_two(queries), _FEWEST_QUERIES.get(kind, 1))
