"""Copies between the host and devices, and between devices."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cubec.runtime.addresses import host_address, is_masked, numpy_at
from cubec.runtime.array_base import ArrayBase
from cubec.runtime.dtypes import has_gaps
from cubec.runtime.errors import BadType, BadValue
from cubec.runtime.interop.registry import adapter_for, entry_point
from cubec.runtime.memory import ArrayAccess

if TYPE_CHECKING:
    from cubec.runtime.streams import Stream


@entry_point
def copy(destination: ArrayBase | np.ndarray, source: ArrayBase | np.ndarray, stream: object) -> None:
    """One of the two is an Array. The stream belongs to the device that does the work."""
    _check(destination, source)
    ours = [array for array in (destination, source) if isinstance(array, ArrayBase)]
    device = next((array._device for array in ours if not array._device.reads_host_memory), ours[0]._device)
    device.refuse_in_capture("copy an array")
    device.check_ready()
    queue = device.as_stream(stream)
    into, out_of = _on_host(destination), _on_host(source)
    if not source.size:
        return
    if tensors := [array._memory.tensor for array in ours if array._memory.tensor is not None]:
        _tell_autograd(tensors[0], destination, source)
    given_stream = None if stream is None else queue
    if not isinstance(into, ArrayBase):
        if isinstance(out_of, ArrayBase):
            _download(into, out_of, given_stream)
        else:
            np.copyto(into, out_of)
    elif not into.contiguous:
        raise BadValue(f"a copy to {into.device} needs a contiguous destination; use a kernel on a tensor")
    elif isinstance(out_of, ArrayBase) and _can_copy_directly(into, out_of):
        into._memory.use(queue, writes=True)
        # A stream's handle means something only on its own device: every default stream has 0.
        theirs = queue if out_of._device is device else out_of._device.default_stream
        out_of._memory.use(theirs, writes=False)
        if theirs is not queue:
            queue.wait(theirs)
        device.copy(into.address, out_of.address, out_of._device, into.nbytes, queue)
        if theirs is not queue:
            theirs.wait(queue)
    else:
        if isinstance(out_of, ArrayBase):
            staged = np.empty(source.shape, source.dtype)
            _download(staged, out_of, None)
        else:
            staged = np.ascontiguousarray(out_of, into.dtype)
        into._memory.use(queue, writes=True)
        device.write(into.address, staged, given_stream)
    device.faults.poll()  # What it has waited for may have failed.


def _tell_autograd(tensor: object, destination: object, source: object) -> None:
    uses = (destination, ArrayAccess.OVERWRITE), (source, ArrayAccess.READ)
    try:
        adapter_for(type(tensor)).autograd.record(use for use in uses if isinstance(use[0], ArrayBase))
    except BufferError as error:
        raise BadValue(f"cannot make this copy: {error}") from None


def _check(destination: object, source: object) -> None:
    if not isinstance(destination, ArrayBase | np.ndarray) or not isinstance(source, ArrayBase | np.ndarray):
        raise BadType("a copy takes an Array or a NumPy array; client.from_dlpack makes one of any other")
    if is_masked(destination) or is_masked(source):
        raise BadType("a copy would ignore the mask of this array; pass its data, or its filled()")
    if destination.shape != source.shape or not _differ_at_most_in_byte_order(source, destination):
        raise BadValue(
            f"cannot copy {source.dtype}{list(source.shape)} to {destination.dtype}{list(destination.shape)}"
        )
    if not (destination.writable if isinstance(destination, ArrayBase) else destination.flags.writeable):
        raise BadValue("the destination of the copy is read-only")


def _differ_at_most_in_byte_order(a: ArrayBase | np.ndarray, b: ArrayBase | np.ndarray) -> bool:
    if a.dtype.names is None:
        return np.can_cast(a.dtype, b.dtype, "equiv")
    # NumPy counts records as equivalent even if their fields are at other offsets.
    return b.dtype.names is not None and a.dtype.newbyteorder("=") == b.dtype.newbyteorder("=")


def _on_host(array: ArrayBase | np.ndarray) -> ArrayBase | np.ndarray:
    """A subclass of NumPy's array becomes a plain one, so that it has no say in the copy."""
    return (
        array if isinstance(array, ArrayBase) and not array._device.reads_host_memory else np.asarray(array)
    )


def _can_copy_directly(into: ArrayBase, out_of: ArrayBase) -> bool:
    is_apart = abs(into.address - out_of.address) >= into.nbytes
    return type(out_of._device) is type(into._device) and out_of.contiguous and is_apart


def _download(destination: np.ndarray, source: ArrayBase, stream: Stream | None) -> None:
    device = source._device
    # The gaps in a view such as `records[["x", "z"]]` are other fields.
    is_whole = destination.flags.c_contiguous and (destination.flags.owndata or not has_gaps(source.dtype))
    if source.contiguous and is_whole and destination.dtype == source.dtype:
        source._memory.use(stream or device.default_stream, writes=False)
        return device.read(source.address, destination, stream)
    # The whole span comes over, and the host picks from it.
    reaches = [stride * (length - 1) for length, stride in zip(source.shape, source.strides, strict=True)]
    below = -sum(reach for reach in reaches if reach < 0)
    staged = np.empty(sum(map(abs, reaches)) + source.dtype.itemsize, np.uint8)
    source._memory.use(device.default_stream, writes=False)
    device.read(source.address - below, staged)
    return np.copyto(
        destination, numpy_at(host_address(staged) + below, source.dtype, source.shape, source.strides)
    )
