"""Topology. These ops locate a unit in its plane, cube and launch. In a flat position, x varies fastest."""

from collections.abc import Sequence
from typing import Any, ClassVar

from cubec.ir.core import Argument, Op, Operand, Signature, TypingError, TypingSite, expect_operands
from cubec.types import INDEX


class Topology(Op, family=True):
    uniform: ClassVar[bool] = True
    """Whether every unit of a cube sees the same value."""
    axis: ClassVar[int | None] = None
    flat: ClassVar[type["Topology"]]
    """The form with no axis."""
    axes: ClassVar[tuple[type["Topology"], ...]] = ()

    def __init_subclass__(cls, axes: bool = False) -> None:
        super().__init_subclass__()
        if cls.axis is None:
            cls.flat = cls
        if axes:
            members = ({"axis": axis, "__doc__": cls.__doc__} for axis in range(3))
            cls.axes = tuple(type(cls.__name__ + name, (cls,), next(members)) for name in "XYZ")

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 0)
        return (), (INDEX,)


class UnitPos(Topology, axes=True):
    """The unit's position in its cube."""

    uniform = False


class CubePos(Topology, axes=True):
    """The cube's position in the launch."""


class CubePosCluster(Topology):
    """The cube's flat position in its cluster. It is 0 in a kernel with no `cluster_dim`."""


class CubeDim(Topology, axes=True):
    """The number of units in a cube."""


class CubeCount(Topology, axes=True):
    """The number of cubes in the launch."""


class AbsolutePos(Topology, axes=True):
    """The unit's position in the launch. The flat form is the flattened (x, y, z) absolute position."""

    uniform = False


class PlaneDim(Topology):
    """The number of units in a full plane."""


class PlanePos(Topology):
    """The plane's position in its cube: `unit_pos / plane_dim`."""

    uniform = False


class UnitPosPlane(Topology):
    """The unit's lane in its plane: `unit_pos % plane_dim`."""

    uniform = False


class RequestedCubes(Op):
    """`requested_cubes axis` is the cube count that the launch of a `persistent` kernel was asked for."""

    detail: int

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        super().from_arguments((), flag)
        if len(arguments) != 1 or type(arguments[0]) is not int:
            raise TypingError("requested_cubes takes a literal axis", "write requested_cubes 0")
        return [], arguments[0]

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [self.detail], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 0)
        if site.detail not in range(3):
            raise TypingError(f"a launch has no axis {site.detail}", "its axes are 0, 1 and 2")
        return (), (INDEX,)
