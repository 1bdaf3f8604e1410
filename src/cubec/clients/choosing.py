"""Picks the artifact of a bundle that suits a device best."""

from cubec.artifact import Artifact
from cubec.artifact.bundle import Bundle
from cubec.diagnostics import DeviceError
from cubec.runtime.device import Device
from cubec.target.registry import by_format


def best_artifact(bundle: Bundle, kernel: str, device: Device) -> Artifact:
    """Raises DeviceError, with what the bundle holds, if nothing fits."""
    holders = [
        artifact
        for artifact in bundle.artifacts
        if any(entry["name"] == kernel for entry in artifact.manifest["kernels"])
    ]
    if ranked := [artifact for artifact in holders if _rank(artifact, device)]:
        # If none can be loaded, loading the first says why.
        return max(
            ranked, key=lambda artifact: (_can_load(artifact, kernel, device), _rank(artifact, device))
        )
    arch = device.properties.arch
    option = arch if arch == device.chip else "native"
    remedy = "give it the source" if device.target == "interp" else f"bundle it here, with --arch {option}"
    raise DeviceError(
        f"{device.name} ({device.chip}) can run nothing in {bundle.name}, which holds '{kernel}' as "
        f"{', '.join(map(_describe, holders))}; {remedy}"
    )


def _can_load(artifact: Artifact, kernel: str, device: Device) -> bool:
    entry = next(each for each in artifact.manifest["kernels"] if each["name"] == kernel)
    return device.can_load(artifact, entry)


def _describe(artifact: Artifact) -> str:
    format, arch = artifact.manifest["target"], artifact.manifest["arch"]
    target = by_format().get(format)
    requirement = target.requirement if target and format == target.loaded_format else None
    return f"{format} for {arch} {requirement(artifact) if requirement else ''}".rstrip()


def _rank(artifact: Artifact, device: Device) -> tuple[int, ...]:
    """The higher the better. It is empty for an artifact that the device cannot run."""
    target, arch = by_format().get(device.target), artifact.manifest["arch"]
    if target is None or artifact.manifest["target"] != device.target:
        return ()
    if target.rank:
        return target.rank(artifact, device.chip)
    usable = target.arches[: target.arches.index(device.chip) + 1]
    return (usable.index(arch),) if arch in usable else ()
