"""The named profiles: DeviceProperties for an architecture, with no device present."""

from cubec.target.device import DeviceProperties
from cubec.target.registry import by_arch, target_of


def properties(arch: str) -> DeviceProperties:
    """The profile of an architecture such as "sm_90", "apple7" or "host". It is the caller's to edit."""
    owners = (target for target in by_arch().values() if arch in target.arch_variants)
    return (next(owners, None) or target_of(arch)).profile(arch)
