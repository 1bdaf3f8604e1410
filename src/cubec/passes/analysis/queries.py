"""The analyses, as a user's pass asks them: of one value at a time."""

from functools import cached_property

from cubec.ir.core import Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.aliases import may_overlap, root_of
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.ranges import Range, Ranges
from cubec.passes.analysis.strides import strides_of
from cubec.passes.analysis.uniformity import Uniformity


class Queries:
    """Each analysis runs when it is first asked, and assumes nothing of a launch."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def range(self, value: Value) -> tuple[int, int]:
        low, high = self._ranges.get(value) or Ranges(self._kernel).of(value)
        return low, high

    def uniformity(self, value: Value) -> str:
        cube, plane = self._uniformities
        return "varies" if plane.varies(value) else "plane-uniform" if cube.varies(value) else "uniform"

    def stride(self, value: Value) -> int | None:
        return self._strides.get(value, 0)

    def may_alias(self, a: Value, b: Value) -> bool:
        return may_overlap(root_of(a), root_of(b), Launch())

    @cached_property
    def _ranges(self) -> dict[Value, Range]:
        analysis, found = Ranges(self._kernel), dict[Value, Range]()
        analysis.walk(lambda op: None, defined=lambda op, value: found.update({value: analysis.of(value)}))
        return found

    @cached_property
    def _uniformities(self) -> tuple[Uniformity, Uniformity]:
        return Uniformity.of_cube(self._kernel), Uniformity.of_gang(self._kernel, self._kernel.plane_dim)

    @cached_property
    def _strides(self) -> dict[Value, int | None]:
        return strides_of(self._kernel, self._kernel.plane_dim)
