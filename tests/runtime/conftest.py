import pytest

import cubec


@pytest.fixture
def cpu():
    return cubec.client("cpu")


@pytest.fixture
def cuda():
    if not any(device.client_name == "cuda:0" for device in cubec.devices()):
        pytest.skip("this machine has no CUDA device")
    return cubec.client("cuda")


@pytest.fixture(params=["cpu", "cuda", "vulkan"])
def client(request):
    return request.getfixturevalue(request.param)
