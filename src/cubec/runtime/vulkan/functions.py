"""The functions of an instance or a device, and their errors."""

import ctypes
from collections.abc import Callable
from typing import Any

from cubec.diagnostics import DeviceError
from cubec.runtime.vulkan import structs as vk

CODES: dict[str, Any] = {
    "p": ctypes.c_void_p,  # A pointer, or a dispatchable handle.
    "q": ctypes.c_uint64,  # A size, or any other handle.
    "u": ctypes.c_uint32,
    "r": ctypes.c_int32,  # A VkResult.
    "v": None,
}
SIGNATURES = {
    "CreateInstance": "r ppp",
    "DestroyInstance": "v pp",
    "EnumeratePhysicalDevices": "r ppp",
    "EnumerateDeviceExtensionProperties": "r pppp",
    "GetPhysicalDeviceProperties": "v pp",
    "GetPhysicalDeviceProperties2": "v pp",
    "GetPhysicalDeviceFeatures2": "v pp",
    "GetPhysicalDeviceMemoryProperties": "v pp",
    "GetPhysicalDeviceQueueFamilyProperties": "v ppp",
    "GetPhysicalDeviceCooperativeMatrixPropertiesKHR": "r ppp",
    "CreateDevice": "r pppp",
    "GetDeviceProcAddr": "p pp",
    "GetDeviceQueue": "v puup",
    "CreateBuffer": "r pppp",
    "DestroyBuffer": "v pqp",
    "GetBufferMemoryRequirements": "v pqp",
    "AllocateMemory": "r pppp",
    "FreeMemory": "v pqp",
    "BindBufferMemory": "r pqqq",
    "MapMemory": "r pqqqup",
    "GetBufferDeviceAddress": "q pp",
    "CreateShaderModule": "r pppp",
    "DestroyShaderModule": "v pqp",
    "CreatePipelineLayout": "r pppp",
    "CreateComputePipelines": "r pquppp",
    "DestroyPipeline": "v pqp",
    "CreateCommandPool": "r pppp",
    "DestroyCommandPool": "v pqp",
    "AllocateCommandBuffers": "r ppp",
    "BeginCommandBuffer": "r pp",
    "EndCommandBuffer": "r p",
    "CmdPipelineBarrier": "v puuuupupup",
    "CmdBindPipeline": "v puq",
    "CmdPushConstants": "v pquuup",
    "CmdDispatch": "v puuu",
    "CmdCopyBuffer": "v pqqup",
    "CmdFillBuffer": "v pqqqu",
    "CmdUpdateBuffer": "v pqqqp",
    "CmdExecuteCommands": "v pup",
    "CreateQueryPool": "r pppp",
    "CmdResetQueryPool": "v pquu",
    "CmdWriteTimestamp": "v puqu",
    "GetQueryPoolResults": "r pquuqpqu",
    "CreateSemaphore": "r pppp",
    "GetSemaphoreCounterValue": "r pqp",
    "WaitSemaphores": "r ppq",
    "QueueSubmit": "r pupq",
    "QueueWaitIdle": "r p",
}
"""The result, and then the parameters."""

OUT_OF_MEMORY = vk.ERROR_OUT_OF_HOST_MEMORY, vk.ERROR_OUT_OF_DEVICE_MEMORY, vk.ERROR_TOO_MANY_OBJECTS


class FunctionTable:
    """`table.CmdDispatch` is `vkCmdDispatch`. Each is looked up when it is first used."""

    def __init__(self, get_proc_addr: Callable[[Any, bytes], int | None], handle: Any) -> None:
        self._get_proc_addr, self._handle = get_proc_addr, handle

    def __getattr__(self, name: str) -> Any:
        if name not in SIGNATURES:
            raise AttributeError(name)
        result, parameters = SIGNATURES[name].split()
        function = ctypes.CFUNCTYPE(CODES[result], *(CODES[code] for code in parameters))(self._address(name))
        setattr(self, name, function)
        return function

    def unconverted(self, name: str) -> Any:
        """A function with no result, and cheaper to call. It takes ctypes objects, bytes and C ints."""
        function = ctypes.CFUNCTYPE(None)(self._address(name))
        function.argtypes = None  # type: ignore[assignment]
        return function

    def _address(self, name: str) -> int:
        if address := self._get_proc_addr(self._handle, f"vk{name}".encode()):
            return address
        raise DeviceError(f"Vulkan has no function vk{name}; update the loader and the GPU's driver")


def result_name(result: int) -> str:
    errors = {value: name for name, value in vars(vk).items() if name.startswith("ERROR_")}
    return f"VK_{errors[result]}" if result in errors else f"VkResult {result}"


def check(result: int, action: str) -> None:
    """`action` completes the word "cannot"."""
    if result < 0:
        raise DeviceError(f"cannot {action}: {result_name(result)}")


def listed(function: Callable[..., int | None], item: Any, action: str, *arguments: object) -> list[Any]:
    """What a function gives that is called first for a count, and then for the items."""
    count = ctypes.c_uint32()
    check(function(*arguments, ctypes.byref(count), None) or 0, action)
    items = (item * count.value)(*(item() for _ in range(count.value)))
    check(function(*arguments, ctypes.byref(count), items) or 0, action)
    return list(items[: count.value])
