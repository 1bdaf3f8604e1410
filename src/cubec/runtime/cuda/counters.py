"""A card's counters, from NVML. It needs no context, so it never waits for the card's work."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any
from uuid import UUID

from cubec.runtime.counters import Quantity, UnavailableReason, UtilizationUnavailable

_GPU_SENSOR = 0
"""The bindings' name for it differs from one release to the next."""


def read_counter(uuid: UUID, pci_address: str, quantity: Quantity) -> float:
    """The card goes by its identity: NVML's numbers ignore CUDA_VISIBLE_DEVICES, so they are not CUDA's."""
    nvml = _nvml()
    try:
        card = _handle(nvml, uuid, pci_address)
        if quantity == "utilization":
            return float(nvml.device_get_utilization_rates(card).gpu)
        if quantity == "temperature":
            return float(_temperature(nvml, card))
        return float(nvml.device_get_power_usage(card)) / 1000
    except (nvml.NvmlError, RuntimeError) as error:  # The second: an old driver lacks the function.
        reason = {
            nvml.NotSupportedError: UnavailableReason.DEVICE_HAS_NO_COUNTER,
            nvml.NoPermissionError: UnavailableReason.PERMISSION_DENIED,
        }.get(type(error), UnavailableReason.QUERY_FAILED)
        message = f"NVML cannot read the {quantity} of the card at {pci_address}: {error}"
        raise UtilizationUnavailable(reason, message) from None


def _handle(nvml: Any, uuid: UUID, pci_address: str) -> int:
    try:
        return int(nvml.device_get_handle_by_uuid(f"GPU-{uuid}"))
    except nvml.NotFoundError:  # A MIG instance has a UUID of its own, and its card's address.
        return int(nvml.device_get_handle_by_pci_bus_id_v2(pci_address))


def _temperature(nvml: Any, card: int) -> int:
    try:
        return int(nvml.device_get_temperature_v(card, _GPU_SENSOR))
    except RuntimeError:
        # Drivers before R565 have only the form that later ones deprecate, and that the bindings leave out.
        library = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
        celsius, read = ctypes.c_uint(), ctypes.CDLL(library).nvmlDeviceGetTemperature
        nvml.check_status(read(ctypes.c_void_p(card), _GPU_SENSOR, ctypes.byref(celsius)))
        return celsius.value


@cache
def _nvml() -> Any:
    try:
        from cuda.bindings import nvml
    except ImportError:
        raise UtilizationUnavailable(
            UnavailableReason.LIBRARY_NOT_FOUND,
            "this release of cuda-bindings has no NVML; run `pip install --upgrade cuda-bindings`",
        ) from None
    try:
        nvml.init_v2()
    except (RuntimeError, OSError) as error:
        raise UtilizationUnavailable(
            UnavailableReason.LIBRARY_NOT_FOUND, f"the NVIDIA driver's NVML library cannot be loaded: {error}"
        ) from None
    except nvml.NvmlError as error:
        raise UtilizationUnavailable(UnavailableReason.QUERY_FAILED, f"NVML cannot start: {error}") from None
    return nvml
