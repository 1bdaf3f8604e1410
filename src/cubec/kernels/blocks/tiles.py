"""What the kernels of tiles share: their grid, and rows that asynchronous copies can read."""

from enum import Enum
from typing import Any

from cubec.kernels.blocks.copies import plan_copy
from cubec.kernels.framework.planning import Plan, ceil_div, power_of_two
from cubec.kernels.framework.views import ArrayView
from cubec.lang import cube_count_y, cube_pos_y, cube_pos_z, index
from cubec.runtime.addresses import KNOWN_ALIGNMENT

_LINE_BYTES = 128
_MOST_ALONG_Y = 65535


class Multiplier(Enum):
    """What a device multiplies tiles of some dtype with. It decides their best sizes."""

    WGMMA = "wgmma"
    MMA = "mma"
    MATRICES = "cooperative matrices"
    FMA = "fma"
    CPU = "cpu"

    @property
    def is_tensor_cores(self) -> bool:
        return self in (Multiplier.WGMMA, Multiplier.MMA)


def multiplier(plan: Plan, element: Any) -> Multiplier:
    features = plan.properties.features
    if plan.is_cpu:
        return Multiplier.CPU
    for kind, products in ((Multiplier.WGMMA, features.wgmma), (Multiplier.MMA, features.mma)):
        if any(each.a_type is element._ty for each in products):
            return kind
    if any(each.a_type is element._ty for each in features.cooperative_matrices):
        return Multiplier.MMA
    return Multiplier.FMA if features.mma or features.vulkan else Multiplier.MATRICES


def grid(along_x: int, lines: int) -> tuple[int, int, int]:
    """The lines spread over y and z, since each of those is short. So a few cubes may lie past the last."""
    layers = max(ceil_div(lines, _MOST_ALONG_Y), 1)
    return along_x, ceil_div(lines, layers), layers


def line_pos() -> Any:
    """This cube's line of a `grid`."""
    return index(cube_pos_z() * cube_count_y() + cube_pos_y())


def with_aligned_rows(plan: Plan, view: ArrayView) -> ArrayView:
    """The view or a copy, with a stride of 1 on the last axis and multiples of 16 bytes on the others."""
    size, (*outer, length) = view.dtype.itemsize, view.shape
    steps = [step for count, step in zip(outer, view.strides, strict=False) if count > 1]
    is_aligned = view.alignment == KNOWN_ALIGNMENT and not any(
        step * size % KNOWN_ALIGNMENT for step in steps
    )
    if not view.size or (is_aligned and (view.strides[-1] == 1 or length == 1)):
        return view
    # Long rows start a cache line, and short ones share one.
    grain = min(max(power_of_two(length * size), KNOWN_ALIGNMENT), _LINE_BYTES) // size
    copy = plan.temporary((*outer, ceil_div(length, grain) * grain), view.dtype).narrow(len(outer), 0, length)
    plan_copy(plan, view, copy)
    return copy
