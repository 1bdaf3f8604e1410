"""Arrays of complex numbers and of records."""

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.runtime.borrowing import _from_cuda_interface
from tests.runtime.kernels import load

PACKED = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4")])
PADDED = np.dtype([("id", "u1"), ("at", "f8", (3,)), ("inner", [("z", "c8"), ("on", "?")])], align=True)
DTYPES = [np.dtype("c8"), np.dtype("c16"), PACKED, PADDED]


@pytest.fixture(params=["cpu", "interp", "cuda", "vulkan"])
def client(request):
    return cubec.client("interp") if request.param == "interp" else request.getfixturevalue(request.param)


def numbered(dtype):
    values = np.arange(24).reshape(4, 6)
    return (values * (1 - 2j) if dtype.kind == "c" else values).astype(dtype)


def check_copies_and_views(client, dtype):
    host = numbered(dtype)
    array = client.array(host)
    assert array.dtype == dtype and (array.numpy() == host).all()
    assert (array.T[::-2, 1:].numpy() == host.T[::-2, 1:]).all()
    assert (client.array(array[:, ::2]).numpy() == host[:, ::2]).all()
    assert (client.array(host.astype(dtype.newbyteorder())).numpy() == host).all()
    assert (client.zeros(3, dtype).numpy() == np.zeros(3, dtype)).all()
    assert (array.view(np.uint32).view(dtype).numpy() == host).all()
    for name in dtype.names or ():
        assert (array[1:][name].numpy() == host[1:][name]).all()
    if dtype.kind == "c":
        assert (array.real.numpy() == host.real).all() and (array.T.imag.numpy() == host.T.imag).all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_copies_and_views(client, dtype):
    check_copies_and_views(client, dtype)


def test_kernels_and_the_library_take_the_parts(client):
    points, z = client.array(numbered(PACKED)), client.zeros((4, 6), np.complex64)
    load(client, "copy2d").launch((1, 2), points["y"], z.imag)
    assert (z.numpy() == 1j * np.arange(24).reshape(4, 6)).all()
    assert kernels.sum(z.imag).numpy() == 276
    for operation in (kernels.sum, kernels.transpose):
        with pytest.raises(cubec.LaunchError, match=r"complex64.*pass its real or imag"):
            operation(z)
        with pytest.raises(cubec.LaunchError, match=r"records; pass one field, such as array\['x'\]"):
            operation(points)


def test_a_copy_leaves_the_fields_that_a_view_hides(client):
    host = numbered(PACKED)
    client.zeros(host.shape, host[["x", "z"]].dtype).copy_to(host[["x", "z"]])
    assert not host["x"].any() and (host["y"] == numbered(PACKED)["y"]).all()


def test_what_is_refused(cpu):
    points = cpu.zeros(2, PACKED)
    moved = np.dtype({"names": PACKED.names, "formats": ["f4"] * 3, "offsets": [8, 4, 0]})
    with pytest.raises(ValueError, match="cannot copy"):
        points.copy_from(np.zeros(2, moved))
    with pytest.raises(ValueError, match="no field 'w'; the fields are: x, y, z"):
        points["w"]
    with pytest.raises(TypeError, match="Python objects"):
        cpu.empty(2, [("name", object)])
    with pytest.raises(BufferError, match="export a field"):
        np.from_dlpack(points)
    assert not hasattr(points, "imag")


def test_the_cuda_array_interface_describes_records(cpu, monkeypatch):
    points = cpu.zeros(0, PADDED)
    monkeypatch.setattr(cpu._device, "dlpack_device", (2, 0))
    monkeypatch.setattr(cpu._device, "reads_host_memory", False)
    interface = points.__cuda_array_interface__ | {"stream": None}
    assert _from_cuda_interface(cpu._device, interface).dtype == PADDED


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_complex_tensors_are_shared(cpu, dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(numbered(dtype))
    array = cpu.from_dlpack(tensor.T)
    assert array.address == tensor.data_ptr() and (array.numpy() == numbered(dtype).T).all()
    assert torch.equal(torch.from_dlpack(cpu.array(tensor)), tensor)
    with pytest.raises(cubec.DeviceError, match="resolve_conj"):
        cpu.from_dlpack(tensor.conj())
    assert (cpu.array(tensor.conj().resolve_conj()).numpy() == numbered(dtype).conj()).all()


def test_backward_through_a_complex_result_raises(cpu):
    torch = pytest.importorskip("torch")
    z = torch.zeros(4, dtype=torch.complex64)
    load(cpu, "copy").launch(2, torch.ones(8, requires_grad=True), cpu.from_dlpack(z).view(np.float32))
    with pytest.raises(RuntimeError, match="no gradient"):
        z.abs().sum().backward()
