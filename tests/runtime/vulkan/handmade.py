"""An artifact of assembled SPIR-V, so that these tests judge the runtime and not the compiler."""

import subprocess
from functools import cache

import numpy as np

from cubec.artifact import MANIFEST_VERSION, Artifact
from tests.helpers import require
from tests.runtime.handmade import _params, buffer, scalar

_STEP = """
OpCapability Shader
OpCapability Int64
OpCapability PhysicalStorageBufferAddresses
OpCapability VulkanMemoryModel
OpMemoryModel PhysicalStorageBuffer64 Vulkan
OpEntryPoint GLCompute %main "step" %push %cube
OpExecutionMode %main LocalSize {units} 1 1
OpDecorate %cube BuiltIn WorkgroupId
OpDecorate %range Block
OpMemberDecorate %range 0 Offset 0
OpMemberDecorate %range 1 Offset 4
OpMemberDecorate %range 2 Offset 8
OpMemberDecorate %params 0 Offset 0
OpMemberDecorate %params 1 Offset 8
OpMemberDecorate %params 2 Offset 12
%void = OpTypeVoid
%function = OpTypeFunction %void
%u32 = OpTypeInt 32 0
%u64 = OpTypeInt 64 0
%u32x3 = OpTypeVector %u32 3
%params = OpTypeStruct %u64 %u32 %u32
%range = OpTypeStruct %u32 %u32 {third}
%to_range = OpTypePointer PushConstant %range
%to_cube = OpTypePointer Input %u32x3
%to_item = OpTypePointer PhysicalStorageBuffer %u32
%to_params = OpTypePointer PhysicalStorageBuffer %params
%push = OpVariable %to_range PushConstant
%cube = OpVariable %to_cube Input
%three = OpConstant %u32 3
%four = OpConstant %u64 4
%main = OpFunction %void None %function
%start = OpLabel
%pushed = OpLoad %range %push
%first = OpCompositeExtract %u32 %pushed 0
%count = OpCompositeExtract %u32 %pushed 1
{block}
%base = OpCompositeExtract %u64 %block 0
%a = OpCompositeExtract %u32 %block 2
%id = OpLoad %u32x3 %cube
%id_x = OpCompositeExtract %u32 %id 0
%y = OpCompositeExtract %u32 %id 1
%x = OpIAdd %u32 %id_x %first
%before = OpIMul %u32 %y %count
%flat = OpIAdd %u32 %before %x
%wide = OpUConvert %u64 %flat
%offset = OpIMul %u64 %wide %four
%address = OpIAdd %u64 %base %offset
%item = OpConvertUToPtr %to_item %address
%old = OpLoad %u32 %item Aligned 4
%tripled = OpIMul %u32 %old %three
%added = OpIAdd %u32 %tripled %a
%new = OpIAdd %u32 %added %flat
OpStore %item %new Aligned 4
OpReturn
OpFunctionEnd
"""
_PUSHED = "%block = OpCompositeExtract %params %pushed 2"
_IN_MEMORY = """
%where = OpCompositeExtract %u64 %pushed 2
%pointer = OpConvertUToPtr %to_params %where
%block = OpLoad %params %pointer Aligned 16
"""


@cache
def _assembled(text):
    command = [require("spirv-as"), "--target-env", "vulkan1.3", "-o", "-", "-"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


def step(in_memory=False, requires=(), units=1, **fields):
    """`step(y, a)` sets `y[i]` to `3 * y[i] + a + i` in cube i, so the order of launches shows."""
    arguments = [buffer("y", "u32", mutable=True, alignment=4), scalar("a", "u32")]
    params, params_bytes = _params(arguments, 32, ())
    kernel = {
        "name": "step",
        "symbol": "step",
        "cube_dim": [units, 1, 1],
        "plane_dim": 1,
        "index_bits": 32,
        "shared_bytes": 0,
        "features": [],
        "arguments": arguments,
        "sites": [],
        "params": params,
        "params_bytes": params_bytes,
        "params_in_memory": in_memory,
        "push_constant_bytes": 16 if in_memory else 24,
    }
    manifest = {
        "version": MANIFEST_VERSION,
        "target": "spirv",
        "arch": "vulkan1.3",
        "requires": list(requires),
        "options": {"mode": "unchecked", "opt_level": 2, "constants": {}},
        "kernels": [kernel | fields],
    }
    third, block = ("%u64", _IN_MEMORY) if in_memory else ("%params", _PUSHED)
    return Artifact(_assembled(_STEP.format(third=third, block=block, units=units)), manifest)


def stepped(y, *amounts):
    """What `step` makes of a NumPy array, with a cube for each item."""
    for amount in amounts:
        y = y * np.uint32(3) + np.uint32(amount) + np.arange(len(y), dtype=np.uint32)
    return y
