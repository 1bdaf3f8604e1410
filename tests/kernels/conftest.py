import pytest

import cubec
from tests.kernels.devices import ONE_IN, Device
from tests.sampling import skip_unless_drawn
from tests.standin import standin_client
from tests.validation import vulkan_client


def _client(name):
    if name == "standin":
        return standin_client()
    if name == "vulkan":
        return vulkan_client()
    if name == "cuda" and not any(device.client_name == "cuda:0" for device in cubec.devices()):
        pytest.skip("this machine has no CUDA device")
    return cubec.client(name)


@pytest.fixture(params=["cpu", "interp", "standin", "interp:sm_90", "cuda", "vulkan"])
def device(request):
    """Each device. `@on("cpu", "cuda")` of tests/kernels/devices.py picks fewer."""
    if request.param == "vulkan":
        skip_unless_drawn(request.node, ONE_IN["vulkan"])
    return Device(_client(request.param))


@pytest.fixture
def drawn_by_cost(request):
    skip_unless_drawn(request.node, ONE_IN[request.node.callspec.params["device"]])
