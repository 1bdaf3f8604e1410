"""A call's arrays: their client, and the full checks when a plan is made."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cubec.clients import Client
from cubec.clients import client as client_named
from cubec.diagnostics import DeviceError, LaunchError
from cubec.kernels.framework.views import ArrayView
from cubec.lang.devices import client_of
from cubec.lang.values.expr import Expr
from cubec.runtime.addresses import SKEW_MASK
from cubec.runtime.arrays import Array
from cubec.runtime.borrowing import borrow, callers_stream
from cubec.runtime.device import is_capturing
from cubec.runtime.interop.registry import is_foreign_array
from cubec.runtime.readback import is_scalar_array, number_in


def operand_class(operands: Sequence[object]) -> type:
    """Which decides the class of the results: that of the first operand that is not NumPy's."""
    kinds = [type(array) for array in operands if array is not None]
    return next((each for each in kinds if not issubclass(each, np.ndarray)), np.ndarray if kinds else Array)


def choose_client(arrays: Sequence[object], client: object) -> Client:
    """Raises BufferError, with the reason."""
    if isinstance(client, Client):
        return client
    if client is not None:
        raise BufferError(f"'client' must be what cubec.client() gives, not {client!r}")
    # Our own arrays may be an interpreter's, which takes NumPy's too.
    ours = [array for array in arrays if isinstance(array, Array)]
    try:
        return client_named(ours[0].device) if ours else client_of(arrays)
    except (DeviceError, RuntimeError, ValueError) as error:
        raise BufferError(f"cannot tell its device ({error}); pass client=") from None


def as_array(client: Client, given: object) -> Array:
    """The same memory as an Array of the client's. Raises BufferError, with the reason."""
    device = client._device
    if isinstance(given, Array):
        if given._device is not device:
            raise BufferError(
                f"it is on {given.device}, not on {device.name}; copy it with client.array(array)"
            )
        return given
    if isinstance(given, np.ndarray) and not device.reads_host_memory:
        raise BufferError(f"it is a NumPy array, not on {device.name}; copy it with client.array(array)")
    if isinstance(given, Expr):
        raise BufferError('it is a value in a kernel; call the operation outside, or write activation="gelu"')
    if not is_foreign_array(given):
        raise BufferError(f"it is a {type(given).__name__}, not an array; make one with np.asarray")
    return borrow(device, given, ordered_by_caller=callers_stream(device, given) is not None)


def view_of(array: Array, slot: int) -> ArrayView:
    """Raises BufferError if its items are not elements, or a stride is no whole number of them."""
    if array.dtype.kind == "c":
        raise BufferError(
            f"it holds {array.dtype}, and the library takes real numbers; pass its real or imag"
        )
    if array.dtype.names:
        raise BufferError(f"it holds records; pass one field, such as array['{array.dtype.names[0]}']")
    itemsize = array.dtype.itemsize
    strides = []
    for length, stride in zip(array.shape, array.strides, strict=True):
        if length > 1 and array.size and stride % itemsize:
            raise BufferError(
                f"its stride {stride} is no multiple of an element's {itemsize} bytes; pass a copy"
            )
        strides.append(stride // itemsize if array.size and (length > 1 or stride == itemsize) else 0)
    return ArrayView(
        slot, array.dtype, array.shape, tuple(strides), 0, array.address & SKEW_MASK if array.size else 0
    )


def option_value(operation: str, option: Any) -> Any:
    """An option, with numbers in place of its 0-d arrays. A plan depends on it, so a graph cannot."""
    if type(option) in (tuple, list):
        values = [option_value(operation, each) for each in option]
        return option if all(map(operator.is_, values, option)) else type(option)(values)
    if not is_scalar_array(option):
        return option
    if is_capturing():
        raise LaunchError(
            f"kernels.{operation}: an option is an array, whose value a graph would fix; pass a Python number"
        )
    if getattr(option, "requires_grad", False):
        raise LaunchError(
            f"kernels.{operation}: an option requires grad, and has no gradient; pass its detach()"
        )
    try:
        number = number_in(option)
    except BufferError as error:
        raise LaunchError(f"kernels.{operation}: cannot read an option from an array: {error}") from None
    return number.item() if isinstance(number, np.generic) else number
