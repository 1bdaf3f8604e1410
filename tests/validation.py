"""Every Vulkan device that a test starts has Khronos's validation layer on, and any message fails the test.

A test gets the client from the fixture `vulkan`, or from `vulkan_client()`. A child process that calls
`vulkan_client()` is validated too, and writes the messages to its standard error.
"""

import ctypes
import json
import os
import sys
from ctypes import byref
from functools import cache
from pathlib import Path

import pytest

from tests.helpers import lacks

LAYER = "VK_LAYER_KHRONOS_validation"
_WARNINGS_AND_ERRORS, _VALIDATION_AND_PERFORMANCE = 0x1100, 0x6
_MESSENGER_CREATE_INFO = 1000128004
_MESSAGE_OFFSET = 40

messages = []


def _layer_folder():
    for folder in filter(None, os.environ.get("VK_LAYER_PATH", "").split(os.pathsep)):
        for manifest in Path(folder).glob("*.json"):
            if json.loads(manifest.read_text()).get("layer", {}).get("name") == LAYER:
                return Path(folder)
    return None


def installed(path):
    """A file of the installation that has the layer, if there is one."""
    folder = _layer_folder()
    return file if folder and (file := folder.parent.parent.parent / path).exists() else None


def _preload(name):
    """A library from the layer's installation, which then stands for the system's of the same name."""
    if library := installed(f"lib/{name}"):
        ctypes.CDLL(str(library))


@ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)
def _note(severity, kind, data, user_data):
    messages.append(
        ctypes.c_char_p.from_address(data + _MESSAGE_OFFSET).value.decode(errors="replace")[:2000]
    )
    print(messages[-1], file=sys.stderr)
    return 0


@cache
def _validate_devices():
    """The instance that only lists the devices stays as it is, since the layer is slow to load."""
    from cubec.runtime.vulkan import discovery, instance, loader
    from cubec.runtime.vulkan import structs as vk

    os.environ["VK_KHRONOS_VALIDATION_VALIDATE_SYNC"] = "true"
    os.environ["VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING"] = "false"
    os.environ["VK_KHRONOS_VALIDATION_ENABLE_MESSAGE_LIMIT"] = "false"
    fields = "flags messageSeverity messageType pfnUserCallback:u64 pUserData:ptr"
    messenger = vk.declare("DebugUtilsMessengerCreateInfoEXT", _MESSENGER_CREATE_INFO, fields)(
        messageSeverity=_WARNINGS_AND_ERRORS,
        messageType=_VALIDATION_AND_PERFORMANCE,
        pfnUserCallback=ctypes.cast(_note, ctypes.c_void_p).value,
    )

    class ValidatedInstance(instance.VulkanInstance):
        def __init__(self):
            super().__init__(layers=[LAYER], extensions=["VK_EXT_debug_utils"])
            address = loader.get_instance_proc_addr()(self.handle, b"vkCreateDebugUtilsMessengerEXT")
            create = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4)(address)
            assert create(self.handle, byref(messenger), None, byref(ctypes.c_uint64())) == 0

    start = discovery.VulkanRuntime._start

    def start_validated(device):
        _preload("libVkLayer_khronos_validation.so")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(instance, "VulkanInstance", ValidatedInstance)
            return start(device)

    discovery.VulkanRuntime._start = start_validated


def vulkan_client():
    """Skips the test unless there is a device that starts, and the layer to check its use."""
    import cubec

    if not _layer_folder():
        lacks("Vulkan's validation layer in VK_LAYER_PATH (see docs/contributing.md)")
    _validate_devices()
    try:
        return cubec.client("vulkan")
    except cubec.DeviceError as error:
        return lacks(f"a Vulkan device, such as lavapipe 26 (see docs/contributing.md): {error}")


@pytest.fixture
def vulkan():
    return vulkan_client()


def pytest_sessionstart():
    if _layer_folder():
        _validate_devices()


@pytest.fixture(autouse=True)
def _no_validation_messages():
    yield
    if messages:
        found, messages[:] = list(dict.fromkeys(messages)), []
        pytest.fail("Vulkan's validation layer reports:\n" + "\n".join(found[:5]), pytrace=False)


# conda-forge's layer needs a newer C++ library than Debian's, which NumPy would load.
_preload("libstdc++.so.6")
_preload("libvulkan.so.1")
