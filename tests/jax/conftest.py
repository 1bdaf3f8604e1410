import os

import pytest

# By default JAX takes most of a GPU's memory, which other tests need.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(params=["cpu", "cuda"])
def platform(request):
    """JAX's default device is on it for the test."""
    jax = pytest.importorskip("jax", reason="needs jax")
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX has no CUDA device here")
    with jax.default_device(device):
        yield request.param
