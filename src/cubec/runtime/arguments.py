"""The checks that a launch makes of its cube count and its arguments, before anything runs.

Each check is built once, when the kernel is loaded, and words its message only when it fails.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from cubec.artifact import Argument, KernelManifest, Role
from cubec.diagnostics import LaunchError
from cubec.runtime.addresses import FOREIGN_ORDER, host_address, is_masked, may_overlap_itself, span
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.dtypes import dtype_of
from cubec.runtime.scalars import Check, Refusal, describe, is_integer, scalar_check
from cubec.runtime.sizes import units
from cubec.target.device import DeviceProperties
from cubec.target.registry import target_of
from cubec.types import parse_type

Field = tuple[str, Role, int | None]
"""One value that comes of an argument: the parameter's name, the value's role, and its axis if it has one."""

_WIDER_INDEX = "give the kernel the attribute index(64)"
_OVERLAP_WORK = 100_000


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
        self.most_in_a_row = most if self._cluster == (1, 1, 1) else 0
        """Up to this, a count that is one integer needs no other check."""
        self.most_in_a_plane = self.most_in_a_row, min(limits[1], self._most_along[1]), self._most_cubes
        """Likewise for x, y and their product."""

    def check(self, count: Any) -> tuple[int, int, int]:
        """The cubes along x, y and z."""
        if type(count) is int and 0 <= count <= self.most_in_a_row:
            return count, 1, 1
        if type(count) is units:
            count = self._covering(count._sizes)
            if type(count) is int and count <= self.most_in_a_row:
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
            remedy = f"; {_WIDER_INDEX}" if bits < 64 else ""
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
            if type(size := sizes[0]) is int and size >= 0 and self.most_in_a_row:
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


class ArgumentCheck:
    """Checks the arguments of one kernel on one device. It reads nothing of the manifest's `params`."""

    def __init__(self, kernel_name: str, arguments: Sequence[Argument], device: Device) -> None:
        self._kernel_name = kernel_name
        self._arguments = arguments
        self.elements = [parse_type(argument["element"]) for argument in arguments]
        self.rules: list[Check] = [
            scalar_check(element) if argument["kind"] == "scalar" else _array_rules(argument, device)
            for argument, element in zip(arguments, self.elements, strict=True)
        ]
        self.names = [argument["name"] for argument in arguments]
        self.scalar_places = [
            place for place, argument in enumerate(arguments) if argument["kind"] == "scalar"
        ]
        self.fields = [field for argument in arguments for field in _fields_of(argument)]
        """What each value that `check` gives stands for."""
        arrays = [
            (place, argument) for place, argument in enumerate(arguments) if argument["kind"] != "scalar"
        ]
        self.disjoint_pairs = [
            (i, j)
            for (i, a), (j, b) in combinations(arrays, 2)
            if (a.get("noalias") or b.get("noalias") or not device.takes_overlapping_arguments)
            and (a.get("mutable") or b.get("mutable"))
        ]
        self._overlap_remedy = (
            "pass a copy, or take noalias off"
            if device.takes_overlapping_arguments
            else f"{device.name} allows that only if neither is written, so pass a copy"
        )

    def check(self, args: Sequence[object], rules: Sequence[Check] = ()) -> list[Any]:
        """The value of each of `fields`. Raises LaunchError for the first argument that is wrong.

        `rules` stand in for its own.
        """
        checks = rules or self.rules
        if len(args) != len(checks):
            raise self._wrong_count(len(args))
        values: list[Any] = []
        place = 0
        try:
            for check in checks:
                values += check(args[place])
                place += 1
        except Refusal as refusal:
            raise self.error(place, str(refusal)) from None
        for i, j in self.disjoint_pairs:
            if _overlap(args[i], args[j]):
                noalias, other = (i, j) if self._arguments[i].get("noalias") else (j, i)
                name = self._arguments[other]["name"]
                raise self.error(noalias, f"overlaps '{name}'; {self._overlap_remedy}")
        return values

    def fields_at(self, place: int) -> list[int]:
        """Which of `fields` come of one argument."""
        return [number for number, (name, _, _) in enumerate(self.fields) if name == self.names[place]]

    def zero(self, place: int) -> object:
        """A value that any scalar parameter takes, to stand for one that is not known yet."""
        return False if self._arguments[place]["element"] == "bool" else 0

    def error(self, place: int, problem: str) -> LaunchError:
        argument = self._arguments[place]
        return LaunchError(
            f"kernel '{self._kernel_name}': parameter '{argument['name']}' ({argument['type']}) {problem}"
        )

    def _wrong_count(self, given: int) -> LaunchError:
        wanted = len(self._arguments)
        listed = ", ".join(f"{argument['name']}: {argument['type']}" for argument in self._arguments)
        missing = f"; '{self._arguments[given]['name']}' is missing" if given < wanted else ""
        return LaunchError(
            f"kernel '{self._kernel_name}' takes a cube count and {wanted} argument{'s' * (wanted != 1)} "
            f"({listed}), but got {given}{missing}"
        )


def _fields_of(argument: Argument) -> list[Field]:
    name, kind = argument["name"], argument["kind"]
    if kind in ("scalar", "tensor_map"):
        return [(name, kind, None)]
    if kind == "buffer":
        return [(name, "pointer", None), (name, "length", None)]
    axes = range(argument["rank"])
    shape: list[Field] = [(name, "shape", axis) for axis in axes]
    strides: list[Field] = [(name, "stride", axis) for axis in axes]
    return [(name, "pointer", None), *shape, *strides]


class ArrayRules:
    """What one `buffer` or `tensor` parameter asks of an array."""

    def __init__(self, argument: Argument, device: Device) -> None:
        self.device = device
        self.is_tensor = argument["kind"] != "buffer"
        self.takes_numpy = device.reads_host_memory
        self.dtype = dtype_of(argument["element"])
        self.lanes = argument.get("lanes", 1)
        self.item_bytes = self.lanes * self.dtype.itemsize
        self.rank = argument.get("rank", 1)
        self.mutable = argument.get("mutable", False)
        self.alignment = argument.get("alignment", self.dtype.itemsize)
        self.row_alignment = argument.get("row_alignment")
        """None unless it is a contiguous tensor."""
        self.max_length = argument.get("max_length", 2**64 - 1)
        # Checking a layout takes longer than the rest of a launch, and a program has few of them.
        self.known_layout = lru_cache(maxsize=256)(self.layout)

    def __call__(self, array: Any) -> tuple[Any, ...]:
        address = self._address(array)
        if self.is_tensor:
            return (address, *self.known_layout(array.shape, array.strides))
        if not (array.contiguous if type(array) is Array else array.flags.c_contiguous):
            fortran = (array._outline() if type(array) is Array else array).flags.f_contiguous
            cause = "is in Fortran order" if fortran else f"has the strides {array.strides}"
            raise Refusal(
                f"takes a C-contiguous array, but this one {cause}; pass a contiguous copy, or use a tensor"
            )
        return address, self.length(array.size)

    def length(self, elements: int) -> int:
        """Of a buffer, in items."""
        length = self._vectors(elements, "the array") if self.lanes > 1 else elements
        if length > self.max_length:
            raise self._too_long(f"holds {length} items")
        return length

    def layout(self, given_shape: tuple[int, ...], byte_strides: tuple[int, ...]) -> tuple[int, ...]:
        """The shape and then the strides, in items."""
        shape, strides, empty = list(given_shape), list(byte_strides), 0 in given_shape
        if self.lanes > 1 and shape[self.rank :] == [self.lanes]:  # The lanes have an axis of their own.
            if not empty and shape[-2] > 1 and strides[-2] != self.item_bytes:
                raise Refusal(f"needs its last two axes to be contiguous, but has the strides {byte_strides}")
            shape[-2:], strides[-2:] = [shape[-2] * self.lanes], strides[-1:]
        if len(shape) != self.rank:
            raise Refusal(f"takes an array of rank {self.rank}, not one of shape {given_shape}")
        if self.lanes > 1:
            shape[-1] = self._vectors(shape[-1], "the last axis")
            if not empty and strides[-1] != self.dtype.itemsize:
                raise Refusal(f"needs a contiguous last axis, but its stride is {strides[-1]} bytes")
            strides[-1] = self.item_bytes
        if self.row_alignment:
            strides = self._row_strides(shape, strides, self.row_alignment)
        for axis, length in enumerate(shape):
            if length > self.max_length:
                raise self._too_long(f"has {length} items on axis {axis}")
            stride, rest = divmod(strides[axis], self.item_bytes)
            if rest or not 0 <= stride <= self.max_length:
                if empty or length == 1:
                    stride = 0
                elif rest or stride < 0:
                    raise self._bad_stride(axis, strides[axis])
            strides[axis] = stride
        if (items := span(shape, strides)) > self.max_length:
            raise self._too_long(f"spans {items} items")
        if self.mutable and may_overlap_itself(shape, strides):
            raise Refusal(
                f"is written, but with shape {given_shape} and strides {byte_strides} "
                "the array may overlap itself, as a broadcast one does; pass a copy"
            )
        return (*shape, *strides)

    def _row_strides(self, shape: list[int], strides: list[int], alignment: int) -> list[int]:
        """In bytes. One that is never stepped along is replaced by what the parameter promises."""
        steps = [length > 1 and 0 not in shape for length in shape]
        padded = f"part of an array whose rows are padded to a multiple of {alignment} bytes"
        copy = (
            padded if any(steps[:-1]) and shape[-1] * self.item_bytes % alignment else "a C-contiguous copy"
        )
        if steps[-1] and strides[-1] != self.item_bytes:
            raise Refusal(
                f"needs a contiguous last axis, but its stride is {strides[-1]} bytes; "
                f"pass {copy}, or use a plain tensor"
            )
        for axis, stride in enumerate(strides[:-1]):
            if steps[axis] and stride % alignment:
                raise Refusal(
                    f"needs rows aligned to {alignment} bytes, but the stride of axis {axis} is {stride}; "
                    f"pass {copy}, or declare it contiguous and not aligned"
                )
        return [*(0 if stride % alignment else stride for stride in strides[:-1]), self.item_bytes]

    def _address(self, array: Any) -> int:
        if type(array) is Array and array._device is self.device:
            address, writable = array.address, array.writable
        elif is_masked(array):
            raise Refusal("would ignore the mask of this array; pass its data, or its filled()")
        elif self.takes_numpy and isinstance(array, np.ndarray):
            address, writable = host_address(array), array.flags.writeable
        else:
            raise self._not_here(array)
        if self.mutable and not writable:
            raise Refusal("is written, but the array is read-only")
        if array.dtype is not self.dtype and array.dtype != self.dtype:
            order = "" if array.dtype.isnative else f", whose {FOREIGN_ORDER}"
            raise Refusal(f"takes an array of {self.dtype}, not of {array.dtype}{order}")
        if address % self.alignment and array.size:
            raise Refusal(
                f"needs an address aligned to {self.alignment} bytes, not {address:#x}; pass a copy"
            )
        return address

    def _vectors(self, elements: int, where: str) -> int:
        if elements % self.lanes:
            raise Refusal(f"takes vectors of {self.lanes}, but {where} has {elements} elements")
        return elements // self.lanes

    def _not_here(self, value: object) -> Refusal:
        here = self.device.name
        if isinstance(value, Array):
            return Refusal(
                f"takes an array on {here}, not one on {value.device}; copy it with client.array(array)"
            )
        if isinstance(value, np.ndarray):
            return Refusal(f"takes an array on {here}, not a NumPy array; copy it with client.array(array)")
        return Refusal(f"takes an array, not {describe(value)}")

    def _bad_stride(self, axis: int, stride: int) -> Refusal:
        problem = "negative" if stride < 0 else f"no multiple of the item's {self.item_bytes} bytes"
        return Refusal(f"cannot take the stride {stride} of axis {axis}, which is {problem}; pass a copy")

    def _too_long(self, size: str) -> Refusal:
        remedy = f"; {_WIDER_INDEX}" if self.max_length < 2**32 else ""
        return Refusal(f"takes at most {self.max_length} items, but the array {size}{remedy}")


class TensorMapRules(ArrayRules):
    """What a `tensor_map` parameter asks besides. Its one value is the device's description of the array."""

    def __init__(self, argument: Argument, device: Device) -> None:
        super().__init__(argument, device)
        self._argument = argument
        self.encoded = lru_cache(maxsize=256)(self.encode)

    def __call__(self, array: Any) -> tuple[Any, ...]:
        return (self.encoded(*super().__call__(array)),)

    def encode(self, address: int, *layout: int) -> bytes:
        shape, strides = layout[: self.rank], [stride * self.item_bytes for stride in layout[self.rank :]]
        if min(shape) < 1 or max(shape) >= 1 << 31:
            raise Refusal(f"takes from 1 to 2**31 - 1 items on each axis, not the shape {shape}")
        if address % 16:
            raise Refusal(f"needs an address aligned to 16 bytes, not {address:#x}; pass a copy")
        if shape[-1] > 1 and strides[-1] != self.item_bytes:
            raise Refusal(f"needs a contiguous last axis, but its stride is {strides[-1]} bytes")
        if self._argument["mutable"] and (row := shape[-1] * self.item_bytes) % 16:
            raise Refusal(
                f"is stored to 16 bytes at a time, but a row takes {row}; "
                "pass an array whose rows are padded to a multiple of 16 bytes"
            )
        for axis, length in enumerate(shape[:-1]):
            if length == 1:
                strides[axis] = 16
            elif strides[axis] % 16:
                raise Refusal(
                    f"needs strides that are multiples of 16 bytes, but axis {axis} has {strides[axis]}; "
                    "pass part of an array with longer rows"
                )
        return self.device.encode_tensor_map(self._argument, address, shape, [*strides[:-1], self.item_bytes])


def _array_rules(argument: Argument, device: Device) -> ArrayRules:
    if argument["kind"] != "tensor_map":
        return ArrayRules(argument, device)
    if "tile" not in argument:
        raise LaunchError(
            f"no array fits the parameter '{argument['name']}'; give it an element and a tile, "
            "as in tensor_map<f16, 128, 64>"
        )
    return TensorMapRules(argument, device)


def _overlap(*arrays: Any) -> bool:
    """Exact, so that two blocks of columns of one matrix count as apart."""
    a, b = (array._outline() if isinstance(array, Array) else array for array in arrays)
    try:
        return np.shares_memory(a, b, _OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
