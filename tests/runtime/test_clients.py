"""Finding devices, making arrays, and loading artifacts."""

import copy
import gc
import weakref
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec import CompileError, DeviceError
from cubec.runtime.cpu import device as cpu_device
from cubec.runtime.dtypes import DTYPE_NAMES, dtype_of
from tests.runtime.handmade import buffer, build, counter, run_python


def edited(artifact, **fields):
    return replace(artifact, manifest=artifact.manifest | fields)


def test_each_device_has_one_client_and_the_best_comes_first():
    listed = [device for device in cubec.devices() if not device.client_name.startswith("vulkan")]
    assert [cubec.client(device.client_name).name for device in listed] == [d.client_name for d in listed]
    assert cubec.client() is cubec.client(cubec.devices()[0].client_name)
    assert cubec.client("cpu") is cubec.client("cpu:0")
    assert (listed[-1].client_name, listed[-1].kind) == ("cpu", "cpu")
    assert listed[-1].max_memory > 2**28


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cdua", "unknown device 'cdua'; did you mean 'cuda'"),
        ("CPU", "did you mean 'cpu'"),
        ("cuda:first", "unknown device"),
        ("quantum", "the devices are .*cpu"),
        (0, "unknown device 0"),
        ("cpu:1", "there is no device 'cpu:1': this machine has 1 of that kind"),
    ],
)
def test_an_unknown_device_is_an_error(name, message):
    with pytest.raises(DeviceError, match=message):
        cubec.client(name)


def test_the_runtime_loads_no_compiler_and_cuda_only_when_asked():
    output = run_python("""
        import sys, numpy as np, cubec, cubec.runtime.cuda.discovery
        from tests.runtime.handmade import counter
        cubec.client("cpu").kernel(counter("cpu")).launch(2, np.zeros(2, np.uint32), 1)
        print(sorted({"xdsl", "lark", "cuda.bindings", "cubec.driver.compilation"} & set(sys.modules)))
    """)
    assert output == "[]\n"


@pytest.mark.parametrize("dtype", dict.fromkeys(map(dtype_of, DTYPE_NAMES)), ids=str)
def test_an_array_of_any_element_makes_the_round_trip(client, dtype):
    host = np.array([[1, 2, 4], [4, 1, 2]]).astype(dtype)
    array = client.array(host)
    assert (array.shape, array.dtype) == ((2, 3), dtype)
    assert (array.numpy().dtype, array.numpy().tobytes()) == (dtype, host.tobytes())


@pytest.mark.parametrize(
    "host",
    [
        np.arange(12).reshape(3, 4).T[::-1],
        np.arange(3, dtype=">f4"),
        np.float32(2),
        np.zeros((3, 0), np.int8),
    ],
)
def test_any_layout_is_copied_by_value(client, host):
    back = client.array(host).numpy()
    assert back.dtype.isnative
    assert (back.shape, back.tolist()) == (host.shape, host.tolist())


def test_an_array_shares_memory_with_neither_its_source_nor_its_result(client):
    host = np.full(4, 7, np.int32)
    array = client.array(host)
    host[:] = 0
    array.numpy()[:] = 1
    assert array.numpy().tolist() == [7] * 4
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(array)


def test_zeros_clears_memory_that_was_used(client):
    for _ in range(10):
        client.array(np.full(1001, -1, np.int16))
        array = client.zeros((7, np.int64(143)), ml_dtypes.bfloat16)
        assert array.numpy().tobytes() == bytes(2002)
        assert array.address % client.properties.memory.alignment == 0


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "message"),
    [
        ((2, -1), np.int8, ValueError, "negative"),
        (2.0, np.int8, TypeError, "integer"),
        (2, object, TypeError, "no element type"),
        (2, "datetime64[s]", TypeError, "no element type"),
        (2**50, np.int8, DeviceError, f"out of memory: cannot allocate {2**50} bytes"),
        ((2**40, 2**40), np.int8, DeviceError, "out of memory"),
    ],
)
def test_an_impossible_array_is_refused_and_the_client_goes_on(client, shape, dtype, error, message):
    with pytest.raises(error, match=message):
        client.empty(shape, dtype)
    assert client.array(np.arange(3)).numpy().tolist() == [0, 1, 2]


def test_a_tensor_is_readable_unless_it_steps_backwards(cpu):
    assert cpu.can_read_tensor((3, 4), (0, 3))
    assert cpu.can_read_tensor((1, 4), (-4, 1))
    assert cpu.can_read_tensor((3, 0), (-4, 1))
    assert not cpu.can_read_tensor((3, 4), (-4, 1))
    assert not cpu.can_read_tensor((3, 4), (1,))


@pytest.mark.parametrize("client", ["cpu", "cuda"], indirect=True)
def test_a_kernel_of_several_is_picked_by_name(client):
    one = counter(client.name)
    (kernel,) = one.manifest["kernels"]
    two = edited(one, kernels=[kernel | {"name": "first", "symbol": "absent"}, kernel | {"name": "second"}])
    out, second = client.array(np.full(3, 7, np.uint32)), client.kernel(two, "second")
    second.launch(2, out, 1)
    assert out.numpy().tolist() == [8, 8, 7]
    assert second.artifact is two
    with pytest.raises(CompileError, match=r"name the one to load\n.*first, second"):
        client.kernel(two)
    with pytest.raises(CompileError, match="did you mean 'second'"):
        client.kernel(two, "secnod")
    with pytest.raises(DeviceError, match="'absent'"):
        client.kernel(two, "first")


def test_an_artifact_takes_no_new_options(cpu):
    assert cpu.kernel(counter("cpu"), mode="checked", constants={}).name == "k"
    with pytest.raises(CompileError, match="cannot set mode for an artifact"):
        cpu.kernel(counter("cpu"), mode="validate")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": 99}, "version 99.*upgrade cubec"),
        ({"target": "ptx"}, "cpu cannot run an artifact for the target 'ptx'; compile with target='obj'"),
        ({"triple": "riscv64-unknown-linux-gnu"}, "is for riscv64-unknown-linux-gnu, but this machine is"),
        ({"cpu_features": ["neon", "sse2"]}, "this CPU lacks: (neon|sse2);"),
    ],
)
def test_an_artifact_for_another_machine_is_refused(cpu, fields, message):
    with pytest.raises(DeviceError, match=message):
        cpu.kernel(edited(counter("cpu"), **fields))


def test_object_code_may_call_the_c_library(cpu):
    body = """
        %at = getelementptr double, ptr %x.pointer, i64 %cube
        %x = load double, ptr %at
        %rest = frem double %x, 2.5
        store double %rest, ptr %at"""
    x = np.array([6.0, -9.0, 77.0])
    cpu.kernel(build("cpu", [buffer("x", "f64", mutable=True)], body)).launch(2, x)
    assert x.tolist() == [1.0, -1.5, 77.0]


def test_code_that_does_not_link_is_an_error_and_no_abort():
    output = run_python("""
        import cubec
        from dataclasses import replace
        from tests.runtime.handmade import build, counter
        good = counter("cpu")
        unresolved = build("cpu", [], "call void @nowhere()", declarations="declare void @nowhere()")
        for artifact in (unresolved, replace(good, code=b"junk"), replace(good, code=good.code[:200]), good):
            try:
                print(cubec.client("cpu").kernel(artifact))
            except cubec.DeviceError as error:
                print(str(error).partition(":")[0])
    """)
    assert output.splitlines() == ["cannot link 'entry' into this process"] * 3 + ["<Kernel k on cpu>"]


def test_code_is_freed_with_its_kernel(cpu, monkeypatch):
    link, libraries = cpu_device.link_artifact, []

    def watched(*args):
        library = link(*args)
        libraries.append(weakref.ref(library))
        return library

    monkeypatch.setattr(cpu_device, "link_artifact", watched)
    kernel = cpu.kernel(counter("cpu"))
    gc.collect()
    assert libraries[0]() is not None
    del kernel
    assert libraries[0]() is None
