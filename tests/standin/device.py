"""The stand-in as a device. It knows a kernel by its code and its manifest alone, as any Metal host does."""

import struct
from functools import cache, partial

import numpy as np

import cubec
from cubec.artifact import FaultWord
from cubec.clients import Client
from cubec.runtime.addresses import host_address, span
from cubec.runtime.device import Code
from cubec.runtime.dtypes import dtype_of
from cubec.runtime.host import HostDevice
from tests.standin.launch import Region, run_launch
from tests.standin.signature import entry_point
from tests.standin.toolchain import toolchain


class StandinDevice(HostDevice):
    target = "msl"

    def __init__(self, seconds, flushes):
        super().__init__("standin", cubec.properties("apple7"))
        self._settings = seconds, flushes

    def _allocate(self, nbytes):
        allocation = super()._allocate(nbytes)
        if allocation:
            self.fill(allocation.address, nbytes, 0xCD)
        return allocation

    def load(self, artifact, kernel):
        library = toolchain().library(artifact.code, entry_point(artifact.code, kernel))
        return Code(partial(self._launch, library, artifact.code, kernel), kernel)

    def _launch(self, library, code, kernel, x, y, z, packed, stream):
        regions = _merged(_buffer_regions(kernel, packed))
        block = np.frombuffer(packed, np.uint8, kernel["params_bytes"]).copy()
        if "params_binding" in kernel:
            start = host_address(block)
            regions.append(Region(start, start + block.size, 8, False, {kernel["params_binding"]: start}))
        run_launch(library, code, (x, y, z), kernel["cube_dim"], regions, *self._settings)


def standin_client(seconds=60, flushes=False):
    """A client for apple7, on which a launch may take `seconds`. Without clang the test is skipped.

    With `flushes`, f32 arithmetic takes subnormal operands and results for zero, as Apple's GPUs may.
    """
    toolchain()
    return _client(seconds, flushes)


@cache
def _client(seconds, flushes):
    return Client(StandinDevice(seconds, flushes))


def _buffer_regions(kernel, packed):
    def extents(name, role):
        return [
            int.from_bytes(packed[param["offset"] :][: kernel["index_bits"] // 8], "little")
            for param in kernel["params"]
            if (param["name"], param["role"]) == (name, role)
        ]

    arguments = {argument["name"]: argument for argument in kernel["arguments"]}
    for param in kernel["params"]:
        if "binding" not in param:
            continue
        name = param["name"]
        (start,) = struct.unpack_from("=Q", packed, kernel["params_bytes"] + 8 * param["binding"])
        if param["role"] == "fault_buffer":
            prints = any(site["kind"] == "print" for site in kernel["sites"])
            size, alignment, writable = 4 * (FaultWord.END if prints else FaultWord.RECORDS), 4, True
        else:
            argument = arguments[name]
            (items,) = extents(name, "length") or [span(extents(name, "shape"), extents(name, "stride"))]
            size = items * argument["lanes"] * dtype_of(argument["element"]).itemsize
            # A kernel of tiles is lowered for the alignment that its launch has.
            alignment, writable = 16 if "tiled" in kernel else argument["alignment"], argument["mutable"]
        yield Region(start, start + size, alignment, writable, {param["binding"]: start})


def _merged(regions):
    merged = []
    for region in sorted(regions, key=lambda region: (region.start, region.end)):
        if merged and region.start < merged[-1].end:
            last = merged[-1]
            last.end = max(last.end, region.end)
            last.alignment = max(last.alignment, region.alignment)
            last.writable |= region.writable
            last.addresses |= region.addresses
        else:
            merged.append(region)
    return merged
