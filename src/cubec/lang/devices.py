"""Which device a launch runs on."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, filterfalse
from typing import Any

from cubec.clients import Client
from cubec.clients import client as client_named
from cubec.diagnostics import LaunchError
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.readback import is_scalar_array
from cubec.runtime.streams import Stream
from cubec.target.registry import CPU, CUDA, TARGETS, load_plugins

_DLPACK_CPU = 1


def chosen_client(given: object, values: Sequence[Any]) -> Client:
    if given is None:
        return client_of(values)
    if not isinstance(given, Client):
        raise LaunchError(f"'client' must be what cubec.client() gives, not {given!r}")
    return given


def client_of(values: Sequence[Any]) -> Client:
    """That of the first array or stream; with none, the best device."""
    # A 0-d array may stand for a scalar, and so be anywhere.
    for value in chain(filterfalse(is_scalar_array, values), filter(is_scalar_array, values)):
        if isinstance(value, Array | Stream):
            return client_named(value._device.name)
        try:
            adapter_for(type(value)).check_concrete(value)
        except BufferError:
            continue  # It has no device to speak of, and the launch will refuse it by name.
        if hasattr(value, "__dlpack_device__"):
            kind, number = value.__dlpack_device__()
            if kind not in (_DLPACK_CPU, *(target.dlpack_type for target in TARGETS)):
                load_plugins()
            owners = (f"{target.name}:{number}" for target in TARGETS if target.dlpack_type == kind)
            return client_named(next(owners, CPU.name))
        if hasattr(value, "__cuda_array_interface__"):
            return client_named(CUDA.name)
    return client_named()
