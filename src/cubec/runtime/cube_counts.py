"""The check of a launch's cube count against the device's limits and the kernel's index type."""

import math
from collections.abc import Sequence
from typing import Any

from cubec.artifact import KernelManifest
from cubec.diagnostics import LaunchError
from cubec.runtime.arguments import WIDER_INDEX
from cubec.runtime.scalars import describe, is_integer
from cubec.runtime.sizes import units
from cubec.target.device import DeviceProperties
from cubec.target.registry import target_of


class CubeCountCheck:
    def __init__(self, kernel: KernelManifest, properties: DeviceProperties) -> None:
        self._kernel = kernel
        self._limits = limits = properties.hardware.max_cube_count
        self._most_along = limits
        self._most_units = target_of(properties.arch).abi.max_units_along_axis
        # A persistent kernel's count is only passed to it, and does not say which units start.
        started = [1, 1, 1] if "persistent" in kernel else kernel["cube_dim"]
        if self._most_units:
            x, y, z = (self._most_units // along for along in started)
            self._most_along = x, y, z
        self._units = math.prod(started)
        self._most_cubes = (2 ** kernel["index_bits"] - 1) // self._units
        self._cluster = (1, 1, 1) if "persistent" in kernel else tuple(kernel.get("cluster_dim", (1, 1, 1)))
        written = [1, 1, 1] if "tiled" in kernel else kernel["cube_dim"]
        self.steps = [a * b for a, b in zip(written, self._cluster, strict=True)]
        """The units of a cluster, along each axis."""
        most = min(self._most_cubes, limits[0], self._most_along[0])
        self.max_1d = most if self._cluster == (1, 1, 1) else 0
        """Up to this, a count that is one integer needs no other check."""
        self.max_2d = self.max_1d, min(limits[1], self._most_along[1]), self._most_cubes
        """The same for a count of two integers: the most along x, along y, and in all."""

    def check(self, count: Any) -> tuple[int, int, int]:
        """The cubes along x, y and z."""
        if type(count) is int and 0 <= count <= self.max_1d:
            return count, 1, 1
        if type(count) is units:
            count = self._covering(count._sizes)
            if type(count) is int and count <= self.max_1d:
                return count, 1, 1
        given: Sequence[Any] = count if isinstance(count, (tuple, list)) else (count,)
        if not 1 <= len(given) <= 3:
            raise self._error(f"must have 1 to 3 axes, not {len(given)}")
        x, y, z = (*given, 1, 1)[:3]
        if not (type(x) is type(y) is type(z) is int):
            x, y, z = map(self._integer, (x, y, z))
        return self.check_axes(x, y, z)

    def check_axes(self, x: int, y: int, z: int) -> tuple[int, int, int]:
        if x < 0 or y < 0 or z < 0:
            raise self._error(f"{x, y, z} is negative")
        cubes = x * y * z
        most_x, most_y, most_z = self._limits
        if cubes and (x > most_x or y > most_y or z > most_z):
            raise self._error(f"{x, y, z} is over the device's limit of {self._limits}")
        if cubes and (x % self._cluster[0] or y % self._cluster[1] or z % self._cluster[2]):
            raise self._error(f"{x, y, z} is not a multiple of the kernel's cluster_dim, {self._cluster}")
        if cubes > self._most_cubes:
            bits = self._kernel["index_bits"]
            remedy = f"; {WIDER_INDEX}" if bits < 64 else ""
            raise self._error(
                f"{x, y, z} makes {cubes * self._units} units, "
                f"but a {bits}-bit index counts at most {2**bits - 1}{remedy}"
            )
        most_x, most_y, most_z = self._most_along
        if cubes and (x > most_x or y > most_y or z > most_z):
            raise self._error(
                f"{x, y, z} is too long for the device, which runs at most {self._most_units} units "
                "along an axis; spread the cubes over two"
            )
        return x, y, z

    def allows(self, x: int, y: int, z: int) -> bool:
        try:
            return bool(self.check_axes(x, y, z))
        except LaunchError:
            return False

    def _covering(self, sizes: Sequence[Any]) -> int | list[int]:
        """The fewest whole clusters that have so many units."""
        if len(sizes) == 1:
            if type(size := sizes[0]) is int and size >= 0 and self.max_1d:
                return -(-size // self.steps[0])
            sizes = size if isinstance(size, tuple | list) else sizes
        if not 1 <= len(sizes) <= 3 or not all((type(x) is int or is_integer(x)) and x >= 0 for x in sizes):
            raise self._error(
                f"cannot be {units(*sizes)}; give 1 to 3 integers that are not negative, or a shape"
            )
        axes = zip((*sizes, 1, 1), self.steps, self._cluster, strict=False)
        return [-(-int(size) // step) * cubes for size, step, cubes in axes]

    def _integer(self, value: Any) -> int:
        if not is_integer(value):
            raise self._error(f"must be an integer or a tuple of integers, not {describe(value)}")
        return int(value)

    def _error(self, problem: str) -> LaunchError:
        return LaunchError(f"kernel '{self._kernel['name']}': the cube count {problem}")
