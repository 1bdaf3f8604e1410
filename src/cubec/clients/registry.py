"""Finds the client for a device's name."""

from __future__ import annotations

import warnings
from functools import cache
from typing import TYPE_CHECKING

from cubec.clients.base import Client, profiled_client, started_client
from cubec.clients.interp import INTERP, InterpClient, stock_client
from cubec.diagnostics import DeviceError, suggestion
from cubec.runtime.errors import PlatformMissing
from cubec.runtime.interop.registry import entry_point
from cubec.target.device import DeviceProperties
from cubec.target.registry import CPU, device_names, load_plugins, look_for, runtime_named, target_of

if TYPE_CHECKING:
    from cubec.runtime.description import DeviceDescription, DeviceId
    from cubec.runtime.discovery import Runtime


@entry_point
def client(
    name: str | None = None,
    *,
    properties: DeviceProperties | None = None,
    sanitize: bool | None = None,
    step_limit: int | None = None,
) -> Client:
    """The client of a device such as "cpu", "cuda", "cuda:1" or "metal". With no name, the best one present.

    "interp" is the reference interpreter. It stands in for the host's CPU, for an architecture as in
    "interp:sm_90", or for the device that `properties` describe. Its sanitizer is on unless `sanitize` is
    False, and ends a kernel whose loops make more than `step_limit` iterations.

    For any other device, `properties` are those to compile for, such as an older architecture's. That client
    shares its arrays and streams with the device's own.
    """
    if properties is not None:
        if not isinstance(properties, DeviceProperties) or str(name).startswith(f"{INTERP}:") or name is None:
            raise DeviceError(
                "properties takes DeviceProperties, and a device's name with no architecture: "
                'write cubec.client("interp", properties=cubec.properties("sm_90"))'
            )
        target_of(properties.arch)
        if name == INTERP:
            return InterpClient(INTERP, properties)._with(sanitize, step_limit)
        return profiled_client(
            client(name, sanitize=sanitize, step_limit=step_limit).name, properties.to_json()
        )
    if isinstance(name, str) and name.partition(":")[0] == INTERP:
        return stock_client(name)._with(sanitize, step_limit)
    if sanitize is not None or step_limit is not None:
        raise DeviceError('only the device "interp" has a sanitizer and a step limit')
    if name is None:
        return _best_client()
    platform = name.partition(":")[0] if isinstance(name, str) else None
    look_for(platform)
    if platform not in device_names():
        hint = suggestion(str(name).lower(), [*device_names(), INTERP])
        names = ", ".join([*(device.client_name for device in devices()), INTERP])
        raise DeviceError(f"unknown device {name!r}; {hint or f'the devices are {names}'}")
    return started_client(name)


def devices() -> list[DeviceDescription]:
    """The machine's devices, best first. None of them is started."""
    return [runtime._describe(device) for runtime, device in present()]


def present() -> list[tuple[type[Runtime], DeviceId]]:
    load_plugins()
    runtimes = map(runtime_named, device_names())
    found = [(runtime, device) for runtime in runtimes for device in runtime.enumerate_all_devices()]
    return sorted(found, key=lambda pair: not pair[0]._may_be_default(pair[1]))


@cache
def _best_client() -> Client:
    names, last_resort = device_names(), CPU.name
    preferred = names[: names.index(last_resort)]
    for platform in preferred:
        try:
            runtime = runtime_named(platform)
            if any(map(runtime._may_be_default, runtime._present()[:1])):
                return client(platform)
        except PlatformMissing:
            continue
        except DeviceError as error:
            # The caller named no device, so any will do, but the CPU is far slower than what was expected.
            message = (
                f"cubec.client() passes over {platform}, which does not start: {error}. "
                f'Write cubec.client("{last_resort}") to ask for the CPU'
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    return client(last_resort)
