"""The CPU as a device. Its memory is the host's, and a launch returns when its cubes have run."""

from __future__ import annotations

from functools import cached_property

from cubec.artifact import Artifact, KernelManifest
from cubec.runtime.cpu.linker import link_artifact
from cubec.runtime.cpu.pool import Pool
from cubec.runtime.device import Code
from cubec.runtime.host import HostDevice
from cubec.target.cpu import usable_memory
from cubec.target.profiles import properties


class CpuDevice(HostDevice):
    target = "obj"

    def __init__(self) -> None:
        host = properties("host")
        host.memory.max_page_size = usable_memory()
        super().__init__("cpu", host)

    @cached_property
    def pool(self) -> Pool:
        return Pool()

    def load(self, artifact: Artifact, kernel: KernelManifest) -> Code:
        symbol = kernel.get("polling_symbol", kernel["symbol"])
        return Code(self.pool.dispatcher(link_artifact(artifact, symbol), symbol, kernel), kernel)
