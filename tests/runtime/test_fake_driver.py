"""The real bindings over fake_driver.c: an old driver, two GPUs, and rules that one GPU does not enforce."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec.artifact.bundle import Bundle
from tests.helpers import require
from tests.runtime.handmade import counter, run_python


def build(source, library):
    pytest.importorskip("cuda.bindings")
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run([require("clang"), *flags, Path(__file__).with_name(source), "-o", library], check=True)
    return library


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build("fake_driver.c", tmp_path_factory.mktemp("driver") / "libcuda.so.1")


@pytest.fixture
def driver_of(library, monkeypatch):
    def run(version, code, **settings):
        for name, value in {"driver_version": version, **settings}.items():
            monkeypatch.setenv(f"FAKE_{name.upper()}", str(value))
        # Once it is loaded, it answers to its name before any driver that the machine has.
        return run_python(f"import ctypes; ctypes.CDLL({str(library)!r}); {code}")

    return run


def scene():
    first, second = cubec.client("cuda:0"), cubec.client("cuda:1")
    values = np.arange(5, dtype=np.uint32)
    x, side = first.array(values), first.stream()
    assert first.array(x).numpy().tolist() == second.array(x).numpy().tolist() == values.tolist()

    start, end = side.record(), side.record()
    assert (end.seconds_since(start), start.seconds_since(end)) == (0.25, -0.25)

    kernel = first.kernel(counter("cuda"))
    for stream in (side, 2, None, side):
        kernel.launch(5, first.zeros(5, np.uint32), 1, stream=stream)
        kernel.launch(5, x, 1, stream=stream)
        kernel.launch(second.array(values)[4], x, x[1], stream=stream)
        kernel.bind(5, x, 1)(stream=stream)
    for stream in (None, 1, 2):
        x.__dlpack__(stream=stream)
    assert not first._device._lent
    x.__dlpack__(stream=-1)
    assert first._device._lent == {x.address}

    with first.capture() as graph:
        kernel.launch(5, x, 1)
        kernel.launch(5, x, x[1])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: graph.replay(), range(20)))


@pytest.mark.parametrize("pools", [1, 0])
def test_an_old_driver_with_two_gpus_takes_every_call(driver_of, pools):
    driver_of(12020, "from tests.runtime.test_fake_driver import scene; scene()", pools=pools)


def plain_memory():
    gpu, fake = cubec.client(), ctypes.CDLL("libcuda.so.1")
    blocks, waits = (ctypes.c_int.in_dll(fake, name) for name in ("plain_blocks", "stream_waits"))
    assert gpu.name == "cuda:0"
    address = gpu.empty(1000, np.uint8).address
    before, again = waits.value, gpu.empty(1001, np.uint8)
    assert (again.address, blocks.value, waits.value) == (address, 1, before + 1)
    gpu.empty(4096, np.uint8)
    assert (gpu.memory_usage().bytes_reserved, blocks.value) == (1024 + 4096, 2)
    # The fake has room for two blocks, so the one that is kept must go.
    last = gpu.array(np.arange(5000, dtype=np.uint32))
    assert last.numpy().tolist() == list(range(5000))
    with pytest.raises(cubec.DeviceError, match="out of memory"):
        gpu.empty(1, np.uint8)
    del again, last
    gpu.memory_cleanup()
    assert (gpu.memory_usage().bytes_reserved, blocks.value) == (0, 0)
    assert gpu.zeros(0, np.uint8).numpy().size == 0


def test_a_gpu_without_pools_reuses_and_frees_plain_memory(driver_of):
    code = "from tests.runtime.test_fake_driver import plain_memory; plain_memory()"
    driver_of(12020, code, pools=0, most_blocks=2)


BEST = """import cubec, warnings
with warnings.catch_warnings(record=True) as said:
    print(cubec.client().name, cubec.client().name, *(f"{each.filename}: {each.message}" for each in said))"""


@pytest.mark.parametrize(
    ("version", "settings", "cause"),
    [
        (12020, {"start_status": 46}, "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        (12020, {"init_status": 803}, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        (12020, {"chip": 61}, "compute capability 6.1"),
        (11080, {}, "the NVIDIA driver is for CUDA 11.8"),
    ],
)
def test_a_gpu_that_does_not_start_is_passed_over_with_one_warning(driver_of, version, settings, cause):
    output = driver_of(version, BEST, **settings)
    assert output.startswith("cpu cpu <string>: cubec.client() passes over cuda") and output.count(cause) == 1


def test_a_driver_with_no_gpu_is_passed_over_in_silence(driver_of):
    assert driver_of(12020, BEST, init_status=100) == "cpu cpu\n"


def load_code_for_sm_100a():
    module = cubec.parse("kernel @k() cube_dim(128) { registers_lower 24 }")
    artifact = cubec.compile(module, target="ptx", arch="sm_100")
    assert ".target sm_100a" in artifact.code
    try:
        print(cubec.client("cuda").kernel(Bundle("b", (artifact,))))
    except cubec.DeviceError as error:
        print(error)


@pytest.mark.parametrize(
    ("chip", "outcome"),
    [
        (100, "<Kernel k on cuda:0>"),
        (103, "cuda:0 (sm_103) can run nothing in b, which holds 'k' as ptx for sm_100 alone"),
    ],
)
def test_code_for_one_chip_is_chosen_on_that_chip_alone(driver_of, chip, outcome):
    code = "from tests.runtime.test_fake_driver import load_code_for_sm_100a as load; load()"
    assert driver_of(12020, code, chip=chip).startswith(outcome)


def test_a_driver_before_r565_gives_the_temperature(tmp_path):
    pytest.importorskip("cuda.bindings.nvml")
    nvml = build("fake_nvml.c", tmp_path / "libnvidia-ml.so.1")
    output = run_python(f"""
        import ctypes, uuid
        ctypes.CDLL({str(nvml)!r})
        from cubec.runtime import UtilizationUnavailable
        from cubec.runtime.cuda.counters import read_counter
        print(read_counter(uuid.UUID(int=0), "", "temperature"))
        try:
            read_counter(uuid.UUID(int=1), "", "temperature")
        except UtilizationUnavailable as error:
            print(error.reason.name)
    """)
    assert output.split() == ["47.0", "DEVICE_HAS_NO_COUNTER"]


def test_a_driver_before_cuda_12_is_named_and_passed_over(driver_of):
    output = driver_of(
        11080,
        "import cubec\ntry: cubec.client('cuda')\n"
        "except cubec.DeviceError as error: print(cubec.client().name, error)",
    )
    assert output.startswith(
        "cpu CUDA is not available: the NVIDIA driver is for CUDA 11.8; install one for 12.0"
    )
