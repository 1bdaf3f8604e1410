"""Other frameworks' arrays, taken with no copy, by DLPack or the CUDA array interface."""

from typing import Any

import numpy as np

from cubec.runtime.addresses import FOREIGN_ORDER, ArrayLayout, host_address, is_masked
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.interop import dlpack
from cubec.runtime.interop.registry import adapter_for, entry_point
from cubec.runtime.memory import DeviceMemory
from cubec.runtime.streams import Stream

_DEVICE_NAMES = {1: "the host", 2: "cuda:{}", 3: "the host", 8: "a Metal device", 13: "CUDA managed memory"}
_MANAGED = 13


def callers_stream(device: Device, array: object) -> Stream | None:
    """The stream on which the array's framework is now putting its work, if it has such a notion."""
    if device.reads_host_memory or device.dlpack_device is None:
        return None
    stream = adapter_for(type(array)).current_stream(device.dlpack_device[1])
    return None if stream is None else device.as_stream(stream)


@entry_point
def borrow(device: Device, foreign: Any, ordered_by_caller: bool = False, may_be_copy: bool = False) -> Array:
    """An Array on the same memory, ready for the default stream. Raises BufferError, with the reason.

    With `ordered_by_caller`, all its uses are in order with `callers_stream`, whose framework will
    therefore neither write nor reuse the memory too soon. `may_be_copy` is for a caller that wants only
    the values that it holds now.
    """
    if isinstance(foreign, Array) and foreign._device is device:
        return foreign  # A second DeviceMemory on the same bytes would not know which streams use the first.
    if device.dlpack_device is None:
        raise BufferError(f"{device.name} does not share arrays; copy it with client.array(array)")
    adapter = adapter_for(type(foreign))
    adapter.check_concrete(foreign)
    owner: object = foreign
    if isinstance(foreign, np.ndarray):
        _check_place(device, dlpack.HOST)
        _check_plain(is_masked(foreign), foreign.dtype)
        address = host_address(foreign)
        layout = ArrayLayout(address, foreign.dtype, foreign.shape, foreign.strides, foreign.flags.writeable)
    elif hasattr(foreign, "__dlpack__"):
        owner = _capsule(device, foreign, ordered_by_caller, may_be_copy)
        layout = dlpack.read_capsule(owner, may_be_copy)
    else:
        try:
            layout = _from_cuda_interface(device, foreign.__cuda_array_interface__)
        except (KeyError, TypeError, ValueError) as error:
            raise BufferError(f"its __cuda_array_interface__ is malformed ({error!r})") from None
    if not layout.address and 0 not in layout.shape:
        raise BufferError("it has no memory")
    if not adapter.has_writable_arrays:
        layout = layout._replace(writable=False)
    waits = not (ordered_by_caller or device.reads_host_memory)
    release = (lambda stream: device.keep_until_done(stream, owner)) if waits else None
    tensor = foreign if adapter.has_autograd and not may_be_copy else None
    memory = DeviceMemory(layout.address, device.default_stream, owner, release, tensor)
    try:
        return Array(device, memory, layout)
    except TypeError as error:
        raise BufferError(str(error)) from None


def _check_place(device: Device, place: tuple[int, int]) -> None:
    kind, number = place
    reachable = dlpack.HOST_TYPES if device.reads_host_memory else (_MANAGED,)
    if place != device.dlpack_device and kind not in reachable:
        where = _DEVICE_NAMES.get(kind, f"a device of DLPack's type {kind}").format(number)
        raise BufferError(f"it is on {where}, not on {device.name}; move it there first")


def _check_plain(masked: bool, dtype: np.dtype[Any]) -> None:
    if masked:
        raise BufferError("it has a mask, which a kernel would ignore; pass its data")
    # `isnative` overlooks a field that is an array.
    if not dtype.isnative or (dtype.names and dtype != dtype.newbyteorder("=")):
        raise BufferError(f"its {FOREIGN_ORDER}")


def _capsule(device: Device, foreign: Any, ordered_by_caller: bool, may_be_copy: bool) -> object:
    try:
        kind, number = foreign.__dlpack_device__()
        _check_place(device, (int(kind), number))
        on_gpu = dlpack.UNKNOWN_STREAM if ordered_by_caller else dlpack.LEGACY_STREAM
        stream = None if device.reads_host_memory else on_gpu
        with adapter_for(type(foreign)).exporting(foreign) as producer:
            try:
                copy = None if may_be_copy else False
                return producer.__dlpack__(stream=stream, max_version=dlpack.VERSION, copy=copy)
            except TypeError:  # The protocol's way to find a producer from before version 1.
                return producer.__dlpack__(stream=stream)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise BufferError(str(error)) from None


def _from_cuda_interface(device: Device, interface: dict[str, Any]) -> ArrayLayout:
    address, read_only = interface["data"]
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    _check_plain(interface.get("mask") is not None, dtype)
    if device.reads_host_memory:
        raise BufferError(f"it is on a CUDA device, not on {device.name}; move it there first")
    if address:
        _check_place(device, device.place_of(address))
    if interface.get("stream") is not None:
        device.default_stream.wait(device.as_stream(interface["stream"]))
    strides = interface.get("strides")
    return ArrayLayout(address, dtype, tuple(interface["shape"]), strides and tuple(strides), not read_only)
