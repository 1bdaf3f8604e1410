"""A kernel, loaded on a GPU."""

from __future__ import annotations

import ctypes
import math
import re
import struct
import threading
import uuid
from typing import Any

from cubec.artifact import Artifact, KernelManifest
from cubec.diagnostics import DeviceError
from cubec.runtime.cuda.context import CudaContext
from cubec.runtime.cuda.driver import checked, driver_function, failure
from cubec.runtime.device import Code, Dispatch, GraphNode, Resources

_JIT_LOG_BYTES = 1 << 16
_LAUNCH_CONFIG = struct.Struct("=7I4xQQI4x")
"""CUlaunchConfig: the grid, the block, the shared bytes, the stream, the attributes and their number."""
_START_EARLY = ctypes.create_string_buffer(struct.pack("=I4xI60x", 6, 1))
"""CUlaunchAttribute: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, allowed."""
_CLUSTER = struct.Struct("=I4x3I52x")
"""CUlaunchAttribute: CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, which is 4, and the three sizes."""


class _LoadedPtx:
    def __init__(self, context: CudaContext, text: bytes, what: str, verbose: bool = False) -> None:
        info, errors = bytearray(_JIT_LOG_BYTES), bytearray(_JIT_LOG_BYTES)
        with context as api:
            given = {
                "INFO_LOG_BUFFER": info,
                "INFO_LOG_BUFFER_SIZE_BYTES": len(info),
                "ERROR_LOG_BUFFER": errors,
                "ERROR_LOG_BUFFER_SIZE_BYTES": len(errors),
                "LOG_VERBOSE": int(verbose),
            }
            options = [getattr(api.CUjit_option, f"CU_JIT_{name}") for name in given]
            status, self.handle = api.cuModuleLoadDataEx(
                text + b"\0", len(options), options, list(given.values())
            )
        if status:
            raise DeviceError(f"{failure(status, f'load {what}')}\n{_log_text(errors)}".strip())
        self.log = _log_text(info)
        context.release_with(self, api.cuModuleUnload, self.handle, waits=True)


def _log_text(log: bytearray) -> str:
    return log.partition(b"\0")[0].decode(errors="replace")


class CudaCode(Code):
    def __init__(
        self, context: CudaContext, artifact: Artifact, kernel: KernelManifest, max_shared: int
    ) -> None:
        self._context = context
        self._text = artifact.code.encode() if isinstance(artifact.code, str) else artifact.code
        self._what = f"kernel '{kernel['name']}' for {artifact.manifest['arch']} on {context.name}"
        self._module = _LoadedPtx(context, self._text, self._what)
        self._shared_bytes = kernel.get("dynamic_shared_bytes", 0)
        symbol = kernel["symbol"]
        with context as api:
            found = api.cuModuleGetFunction(self._module.handle, symbol.encode())
            self._function = checked(found, f"find '{symbol}' in the PTX")
            # The default limit of 48 KiB counts static memory too, so less than that may need this.
            if self._shared_bytes:
                attribute = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                reply = api.cuFuncSetAttribute(self._function, attribute, self._shared_bytes)
                wanted = (
                    f"{kernel['shared_bytes']} bytes of shared memory, where {context.name} has {max_shared}"
                )
                checked(reply, f"give {self._what} {wanted}")
        # Through ctypes the call costs a microsecond less than through the bindings.
        super().__init__(self._dispatcher(driver_function("cuLaunchKernelEx"), kernel), kernel)

    def _dispatcher(self, launch: Any, kernel: KernelManifest) -> Dispatch:
        context, shared_bytes, pack = self._context, self._shared_bytes, _LAUNCH_CONFIG.pack
        function = ctypes.c_void_p(int(self._function))
        dim_x, dim_y, dim_z = kernel["cube_dim"]
        attributes, count = ctypes.addressof(_START_EARLY), int(kernel.get("starts_early", False))
        own = threading.local()  # The driver reads the block without the GIL.

        def prepare_thread() -> tuple[Any, Any]:
            context.adopt_thread()
            block = ctypes.create_string_buffer(_LAUNCH_CONFIG.size + kernel["params_bytes"])
            pointers = _pointers_into(ctypes.addressof(block) + _LAUNCH_CONFIG.size, kernel)
            own.buffers = block, pointers
            return block, pointers

        def dispatch(
            x: int, y: int, z: int, params: bytes, stream: int, _keep: object = self._module
        ) -> None:
            try:
                block, pointers = own.buffers
            except AttributeError:
                block, pointers = prepare_thread()
            block.raw = pack(x, y, z, dim_x, dim_y, dim_z, shared_bytes, stream, attributes, count) + params
            # Ours is nearly always the current context, and in any other the launch is refused.
            if launch(block, function, pointers, None):
                with context:
                    status = launch(block, function, pointers, None)
                if status:
                    raise failure(status, f"launch kernel '{kernel['name']}'")

        return dispatch

    def add_to(self, graph: Any, after: list[Any], node: GraphNode) -> Any:
        """Adds a launch to one of the driver's graphs, which copies the params."""
        block = ctypes.create_string_buffer(node.params)
        pointers = _pointers_into(ctypes.addressof(block), self.kernel)
        with self._context as api:
            launch = api.CUDA_KERNEL_NODE_PARAMS()
            launch.func, launch.sharedMemBytes = self._function, self._shared_bytes
            launch.gridDimX, launch.gridDimY, launch.gridDimZ = node.cube_count
            launch.blockDimX, launch.blockDimY, launch.blockDimZ = self.kernel["cube_dim"]
            launch.kernelParams = ctypes.addressof(pointers) if pointers else 0
            return checked(
                api.cuGraphAddKernelNode(graph, after, len(after), launch), "add a launch to a graph"
            )

    def cubes_that_fit(self, processors: int) -> int:
        """On the whole GPU at once. A cluster must lie in one group of multiprocessors, which wastes some."""
        cluster, action = self.kernel.get("cluster_dim", [1])[0], f"find the occupancy of {self._what}"
        with self._context as api:
            if cluster == 1:
                cube = self._function, math.prod(self.kernel["cube_dim"]), self._shared_bytes
                return processors * int(
                    checked(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(*cube), action)
                )
            attribute, clusters = ctypes.create_string_buffer(_CLUSTER.pack(4, cluster, 1, 1)), ctypes.c_int()
            shape = cluster * processors, 1, 1, *self.kernel["cube_dim"]
            launch = _LAUNCH_CONFIG.pack(*shape, self._shared_bytes, 0, ctypes.addressof(attribute), 1)
            count = driver_function("cuOccupancyMaxActiveClusters")
            if status := count(ctypes.byref(clusters), ctypes.c_void_p(int(self._function)), launch):
                raise failure(status, action)
        return cluster * clusters.value

    def resources(self) -> Resources:
        with self._context as api:
            registers, local_bytes, static_bytes = (
                checked(
                    api.cuFuncGetAttribute(
                        getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), self._function
                    ),
                    "read a kernel's resources",
                )
                for name in ("NUM_REGS", "LOCAL_SIZE_BYTES", "SHARED_SIZE_BYTES")
            )
        spill_bytes = self._spill_bytes() if local_bytes else 0
        return Resources(static_bytes + self._shared_bytes, registers, spill_bytes, local_bytes)

    def _spill_bytes(self) -> int | None:
        """Only the assembler's log tells spills from arrays, and it is empty when the driver's cache hits."""
        log = _LoadedPtx(
            self._context, self._text + f"\n// {uuid.uuid4()}".encode(), self._what, verbose=True
        ).log
        found = re.search(
            rf"properties for {re.escape(self.kernel['symbol'])}\s.*?(\d+) bytes spill stores", log, re.DOTALL
        )
        return int(found[1]) if found else None


def _pointers_into(block: int, kernel: KernelManifest) -> Any:
    """The driver takes a pointer to each param. Unlike passing the block whole, that ignores its padding."""
    addresses = [block + param["offset"] for param in kernel["params"]]
    return (ctypes.c_void_p * len(addresses))(*addresses) if addresses else None
