"""A kernel, made into a compute pipeline, and the commands that launch it."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref
from typing import TYPE_CHECKING

from cubec.artifact import Artifact, KernelManifest
from cubec.diagnostics import DeviceError
from cubec.runtime.device import Code, GraphNode
from cubec.runtime.streams import Stream
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.capabilities import subgroup_sizes
from cubec.runtime.vulkan.commands import CommandBuffer
from cubec.runtime.vulkan.context import VulkanContext

if TYPE_CHECKING:
    from cubec.runtime.vulkan.device import VulkanGpu

_MAGIC = struct.pack("=I", 0x07230203)
_HEADER_WORDS = 5
_OP_ENTRY_POINT, _OP_FUNCTION = 15, 54
_RANGE_HEADER = struct.Struct("=II")
"""`first_x` and `count_x`."""


class VulkanCode(Code):
    def __init__(self, device: VulkanGpu, artifact: Artifact, kernel: KernelManifest) -> None:
        what = f"kernel '{kernel['name']}'"
        if reason := obstacle(device, artifact, kernel):
            raise DeviceError(f"cannot load {what} on {device.name}: {reason}")
        assert isinstance(artifact.code, bytes)
        self.record = record = _recorder(device, ComputePipeline(device, artifact.code, kernel, what), kernel)
        self.transfers = transfers = kernel.get("params_in_memory", False)
        add = device.queue.add
        super().__init__(
            lambda x, y, z, params, stream: add(record, x, y, z, params, transfers=transfers), kernel
        )


def obstacle(device: VulkanGpu, artifact: Artifact, kernel: KernelManifest) -> str | None:
    """A driver checks none of this, and may crash or give wrong results."""
    hardware, facts = device.properties.hardware, device.context.adapter.facts
    remedy = (
        f"load its source, or compile it with the --properties of `cubec properties --device {device.name}`"
    )
    features, manifest = device.properties.features, artifact.manifest
    offered = {*features.vulkan, *map(str, features.cooperative_matrices)}
    if lacking := sorted({*manifest["requires"], *manifest.get("cooperative_matrices", ())} - offered):
        return f"its code requires {', '.join(lacking)}, which the device lacks; {remedy}"
    size, least, most = kernel.get("subgroup_size"), hardware.plane_size_min, hardware.plane_size_max
    if size and not least <= size <= most:
        sizes = least if least == most else f"{least} to {most}"
        return f"its code needs subgroups of {size}, but the device's have {sizes}; {remedy}"
    axes = zip("xyz", kernel["cube_dim"], hardware.max_cube_dim, strict=True)
    for taken, limit, noun in (
        (math.prod(kernel["cube_dim"]), hardware.max_units_per_cube, "units in a cube"),
        *((units, limit, f"units along {axis}") for axis, units, limit in axes),
        (kernel["shared_bytes"], hardware.max_shared_memory_size, "bytes of shared memory"),
        (kernel["push_constant_bytes"], facts["maxPushConstantsSize"], "bytes of push constants"),
        (kernel["params_bytes"], hardware.max_parameter_bytes, "bytes of parameters"),
    ):
        if taken > limit:
            return f"it has {taken} {noun}, but the limit is {limit}; {remedy}"
    if not isinstance(artifact.code, bytes) or not artifact.code.startswith(_MAGIC) or len(artifact.code) % 4:
        return "its code is not SPIR-V"
    if kernel["symbol"].encode() not in _entry_points(artifact.code):
        return f"its code has no entry point '{kernel['symbol']}'"
    return None


def _entry_points(code: bytes) -> Iterator[bytes]:
    words, at = memoryview(code).cast("I"), _HEADER_WORDS
    while at < len(words) and (length := words[at] >> 16) and words[at] & 0xFFFF != _OP_FUNCTION:
        if words[at] & 0xFFFF == _OP_ENTRY_POINT:
            yield words[at + 3 : at + length].tobytes().partition(b"\0")[0]
        at += length


def pipeline_layout(context: VulkanContext, push_bytes: int) -> int:
    pushed = vk.PushConstantRange(stageFlags=vk.SHADER_STAGE_COMPUTE_BIT, size=push_bytes)
    info = vk.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=pushed)
    return context.create(context.api.CreatePipelineLayout, info, "a pipeline layout")


class ComputePipeline:
    def __init__(self, device: VulkanGpu, code: bytes, kernel: KernelManifest, what: str) -> None:
        context, api = device.context, device.context.api
        self.layout = ctypes.c_uint64(device.layout(kernel["push_constant_bytes"]))
        words = (ctypes.c_uint32 * (len(code) // 4)).from_buffer_copy(code)
        source = vk.ShaderModuleCreateInfo(codeSize=len(code), pCode=words)
        module = context.create(api.CreateShaderModule, source, f"a shader of {what}")
        flags, required = 0, None
        if size := kernel.get("subgroup_size"):
            if len(subgroup_sizes(context.adapter)) > 1:
                required = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=size)
            if math.prod(kernel["cube_dim"]) % size == 0 and context.adapter.has("computeFullSubgroups"):
                flags = vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
        stage = vk.PipelineShaderStageCreateInfo(
            pNext=required,
            flags=flags,
            stage=vk.SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=kernel["symbol"].encode(),
        )
        info = vk.ComputePipelineCreateInfo(stage=stage, layout=self.layout)
        self.handle = ctypes.c_uint64()
        result = api.CreateComputePipelines(context.handle, 0, 1, byref(info), None, byref(self.handle))
        api.DestroyShaderModule(context.handle, module, None)
        context.check(result, f"make a pipeline of {what}")
        context.destroy_with(self, api.DestroyPipeline, self.handle.value)


def _recorder(
    device: VulkanGpu, pipeline: ComputePipeline, kernel: KernelManifest
) -> Callable[[CommandBuffer, int, int, int, bytes], None]:
    """What adds a launch to a command buffer, after a barrier."""
    api, most_x = device.context.api, device.context.adapter.facts["maxComputeWorkGroupCount"][0]
    bind, push, dispatch = map(api.unconverted, ("CmdBindPipeline", "CmdPushConstants", "CmdDispatch"))
    handle, layout, size = pipeline.handle, pipeline.layout, kernel["push_constant_bytes"]
    header, stage, padding = _RANGE_HEADER.pack, vk.SHADER_STAGE_COMPUTE_BIT, bytes(size)

    def record(recording: CommandBuffer, x: int, y: int, z: int, params: bytes) -> None:
        commands = recording.commands
        if recording.pipeline is not pipeline:
            recording.kept.append(pipeline)
            recording.pipeline = pipeline
            bind(commands, vk.PIPELINE_BIND_POINT_COMPUTE, handle)
        push(commands, layout, stage, 0, size, header(0, x) + params + padding)
        if x <= most_x:
            dispatch(commands, x, y, z)
            return
        for first in range(0, x, most_x):
            push(commands, layout, stage, 0, _RANGE_HEADER.size, header(first, x))
            dispatch(commands, min(most_x, x - first), y, z)

    if not kernel.get("params_in_memory"):
        return record
    # Launches never overlap, so one place in the device's own memory serves them all.
    block = device.params_block
    offset, _ = block.holes[0]
    address = struct.pack("=Q", block.address + offset)

    def record_through_memory(recording: CommandBuffer, x: int, y: int, z: int, params: bytes) -> None:
        params += bytes(-len(params) % 4)
        api.CmdUpdateBuffer(recording.commands, block.buffer, offset, len(params), params)
        recording.barrier(transfers=False)
        record(recording, x, y, z, address)

    return record_through_memory


class RecordedGraph(CommandBuffer):
    """Launches in a secondary command buffer, so that a replay is one command."""

    def __init__(self, device: VulkanGpu, nodes: Sequence[GraphNode]) -> None:
        context, self._api, self._queue = device.context, device.context.api, device.queue
        pool = context.command_pool(0)
        context.destroy_with(self, self._api.DestroyCommandPool, pool)
        super().__init__(context, context.command_buffer(pool, vk.COMMAND_BUFFER_LEVEL_SECONDARY))
        info = vk.CommandBufferBeginInfo(
            flags=vk.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
            pInheritanceInfo=vk.CommandBufferInheritanceInfo(),
        )
        context.check(self._api.BeginCommandBuffer(self.commands, byref(info)), "record a graph")
        for index, (code, (x, y, z), params) in enumerate(nodes):
            assert isinstance(code, VulkanCode)
            if index:
                self.barrier(code.transfers)
            code.record(self, x, y, z, params)
        context.check(self._api.EndCommandBuffer(self.commands), "record a graph")

    def replay(self, stream: Stream) -> None:
        self._queue.add(self._execute)

    def _execute(self, recording: CommandBuffer) -> None:
        recording.kept.append(self)
        recording.pipeline = None  # A secondary command buffer leaves the binding undefined.
        self._api.CmdExecuteCommands(recording.commands, 1, byref(self.commands))
