import pytest


@pytest.fixture(params=["cpu", "cuda"])
def client(request):
    """The devices that share their arrays."""
    return request.getfixturevalue(request.param)
