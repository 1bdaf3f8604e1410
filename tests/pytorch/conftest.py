import pytest

torch = pytest.importorskip("torch", reason="needs torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this machine has no CUDA device")
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("this machine has no CUDA device")
    torch.manual_seed(0)


@pytest.fixture
def compiled():
    """`torch.compile` with no graph breaks, and with no generated code unless a backend is named."""
    torch.compiler.reset()
    return lambda function, backend="aot_eager", **options: torch.compile(
        function, backend=backend, fullgraph=True, **options
    )
