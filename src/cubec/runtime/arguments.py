"""The checks that a launch makes of its arguments, before anything runs.

Each check is built once, when the kernel is loaded, and words its message only when it fails.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from cubec.artifact import Argument, Role
from cubec.diagnostics import LaunchError
from cubec.runtime.addresses import FOREIGN_ORDER, host_address, is_masked, may_overlap_itself, span
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.dtypes import dtype_of
from cubec.runtime.scalars import Check, Refusal, describe, scalar_check
from cubec.types import parse_type

Field = tuple[str, Role, int | None]
"""One value that comes of an argument: the parameter's name, the value's role, and its axis if it has one."""

WIDER_INDEX = "give the kernel the attribute index(64)"
_OVERLAP_WORK = 100_000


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
        problem = "negative" if stride < 0 else f"not a multiple of the item's {self.item_bytes} bytes"
        return Refusal(f"cannot take the stride {stride} of axis {axis}, which is {problem}; pass a copy")

    def _too_long(self, size: str) -> Refusal:
        remedy = f"; {WIDER_INDEX}" if self.max_length < 2**32 else ""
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
