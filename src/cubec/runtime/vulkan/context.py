"""A VkDevice: its functions, and the making and destroying of its objects."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from ctypes import byref
from typing import Any

from cubec.diagnostics import DeviceError
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.capabilities import queue_family
from cubec.runtime.vulkan.functions import FunctionTable, check, result_name
from cubec.runtime.vulkan.instance import VulkanAdapter, VulkanInstance
from cubec.runtime.vulkan.loader import is_forked, refuse_after_fork


class VulkanContext:
    """It lasts as long as the process, since pinned arrays point into its memory."""

    def __init__(self, name: str, instance: VulkanInstance, adapter: VulkanAdapter) -> None:
        self.name, self.adapter = name, adapter
        self.family = queue_family(adapter) or 0
        self.failure: str | None = None
        """Why the device is lost, once it is."""
        self._is_reported = False
        extensions = adapter.wanted_extensions()
        info = vk.DeviceCreateInfo(
            pNext=adapter.wanted_features(),
            queueCreateInfoCount=1,
            pQueueCreateInfos=vk.DeviceQueueCreateInfo(
                queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=ctypes.c_float(1)
            ),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=vk.texts(*extensions),
        )
        self.handle = ctypes.c_void_p()
        check(
            instance.api.CreateDevice(adapter.handle, byref(info), None, byref(self.handle)), f"start {name}"
        )
        self.api = FunctionTable(instance.api.GetDeviceProcAddr, self.handle)

    def check_usable(self) -> None:
        refuse_after_fork()
        if self.failure is None:
            return
        if self._is_reported:
            raise DeviceError(f"{self.name} was lost earlier; start a new process to use it again")
        self._is_reported = True
        raise DeviceError(self.failure)

    def lose(self, result: int, action: str) -> None:
        """Once work has gone missing, no array can be trusted, so every later use raises."""
        if result == vk.ERROR_DEVICE_LOST:
            cause = "A kernel may have run past the system's time limit, or gone out of bounds unchecked"
        else:
            cause = "The work that was queued has not run"
        self.failure = self.failure or (
            f"{self.name} is lost, and its arrays with it: cannot {action}: {result_name(result)}. "
            f"{cause}. Start a new process to use the device again"
        )

    def check(self, result: int, action: str) -> None:
        """For a call whose failure harms no other work."""
        if result == vk.ERROR_DEVICE_LOST:
            self.lose(result, action)
            self.check_usable()
        check(result, f"{action} on {self.name}")

    def create(self, function: Callable[..., int], info: Any, what: str) -> int:
        handle = ctypes.c_uint64()
        self.check(function(self.handle, byref(info), None, byref(handle)), f"make {what}")
        return handle.value

    def destroy_with(self, owner: object, destroy: Callable[..., None], handle: int) -> None:
        """Work that uses the object must keep its owner alive. At exit the driver frees everything itself."""
        weakref.finalize(owner, self._destroy, destroy, handle).atexit = False

    def _destroy(self, destroy: Callable[..., None], handle: int) -> None:
        if not is_forked():
            destroy(self.handle, handle, None)

    def command_pool(self, flags: int) -> int:
        info = vk.CommandPoolCreateInfo(flags=flags, queueFamilyIndex=self.family)
        return self.create(self.api.CreateCommandPool, info, "a command pool")

    def command_buffer(self, pool: int, level: int) -> ctypes.c_void_p:
        info = vk.CommandBufferAllocateInfo(commandPool=pool, level=level, commandBufferCount=1)
        commands = ctypes.c_void_p()
        self.check(
            self.api.AllocateCommandBuffers(self.handle, byref(info), byref(commands)),
            "make a command buffer",
        )
        return commands
