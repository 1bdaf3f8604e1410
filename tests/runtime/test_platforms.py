"""Each platform's Runtime: finding devices, describing them, and reading their counters."""

import csv
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace
from uuid import UUID

import psutil
import pytest

import cubec
from cubec import DeviceError
from cubec.cli.main import main
from cubec.clients import base
from cubec.runtime import (
    CpuRuntime,
    CudaRuntime,
    DeviceDescription,
    DeviceId,
    DeviceKind,
    DeviceNotFound,
    PhysicalDevice,
    Runtime,
    UtilizationUnavailable,
)
from cubec.runtime.cpu import counters as cpu_counters
from cubec.runtime.cpu.device import CpuDevice
from cubec.runtime.cuda import counters as cuda_counters
from cubec.runtime.cuda import discovery as cuda_discovery
from cubec.target import cgroups
from cubec.target.registry import CPU, registered
from tests.helpers import WINDOWS
from tests.runtime.handmade import run_python

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity and cgroups")


def unavailable(read, *device):
    with pytest.raises(UtilizationUnavailable) as caught:
        read(*device)
    return caught.value


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


# Finding devices


@pytest.mark.parametrize("runtime", [CpuRuntime, CpuRuntime()], ids=["class", "instance"])
def test_the_cpu_is_one_device_however_it_is_named(runtime):
    only = DeviceId(0, 0)
    assert runtime.is_available()
    assert runtime.enumerate_all_devices() == runtime.enumerate_devices(0) == [only]
    assert runtime.enumerate_devices_like(DeviceId(0, 7)) == [only]
    assert runtime.enumerate_devices(1) == []
    for device in [(), (only,), ("cpu",), ("cpu:0",)]:
        assert runtime.find_device(*device) == only
        assert runtime.client(*device) is cubec.client("cpu")
        assert runtime.description(*device) in cubec.devices()
    assert runtime.max_cube_count() == runtime.client().properties.hardware.max_cube_count
    assert runtime.can_read_tensor((3, 4), (1, 3))
    assert not runtime.can_read_tensor((3, 4), (-4, 1))


@pytest.mark.parametrize(
    ("device", "count"), [(DeviceId(0, 1), 1), (DeviceId(0, -1), 1), (DeviceId(2, 0), 0)]
)
def test_a_missing_device_says_how_many_of_its_kind_there_are(device, count):
    assert CpuRuntime.description(device) is None
    for ask in ("find_device", "client", "utilization", "temperature", "power"):
        with pytest.raises(DeviceNotFound, match=f"has {count} of that kind") as caught:
            getattr(CpuRuntime, ask)(device)
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (copy.count, str(copy)) == (count, str(caught.value))


def test_what_is_no_device_of_the_platform_is_refused():
    with pytest.raises(DeviceError, match="unknown device 'cuda:0'"):
        CpuRuntime.client("cuda:0")
    with pytest.raises(TypeError, match="a device is a DeviceId or a name"):
        CpuRuntime.client(0)
    with pytest.raises(DeviceError, match="has no name"):
        CudaRuntime.device_name(DeviceId(1, 0))


@pytest.mark.parametrize(("runtime", "name"), [(CpuRuntime, "cpu"), (CudaRuntime, "cuda:3")])
def test_an_id_makes_the_round_trip_through_its_name(runtime, name):
    assert runtime.device_name(runtime.device_id(name)) == name


def test_a_missing_platform_has_no_devices_and_says_why():
    output = run_python("""
        import sys; sys.modules["cuda.bindings"] = None
        from cubec.runtime import CudaRuntime as cuda, DeviceNotFound
        print(cuda.is_available(), cuda.enumerate_all_devices(), cuda.description(), cuda.max_cube_count())
        try:
            cuda.power()
        except DeviceNotFound as error:
            print(error.count, error)
    """)
    assert output.startswith("False [] None (2147483647, 65535, 65535)\n0 CUDA needs the package")


def test_without_pyobjc_metal_is_not_listed_and_says_so():
    output = run_python("""
        import sys; sys.modules["Metal"] = None
        import cubec
        from cubec.runtime import MetalRuntime as metal
        listed = [device for device in cubec.devices() if "metal" in device.client_name]
        print(metal.is_available(), metal.description("metal:1"), listed)
        for name in ("metal", "metal:1"):
            try:
                cubec.client(name)
            except cubec.DeviceError as error:
                print(error)
    """)
    first, *errors = output.splitlines()
    assert first == "False None []"
    assert len(errors) == 2
    assert all(re.match("Metal .*needs (macOS|the package pyobjc-framework-Metal)", e) for e in errors)


def test_asking_about_a_device_does_not_start_it(monkeypatch):
    monkeypatch.setattr(base, "_clients", {})
    cubec.devices(), CpuRuntime.description(), CpuRuntime.find_device(), main(["devices"])
    assert base._clients == {}


class Chooser(Runtime):
    """A platform that picks its default itself, among devices of several types."""

    name = "pick"
    _chooses_default = True

    @classmethod
    def device_id(cls, name):
        return DeviceId(*map(int, name.split(":")[1:] or "00"))

    @classmethod
    def device_name(cls, device):
        return f"pick:{device.type_id}:{device.index_id}"

    @classmethod
    def _present(cls):
        return [DeviceId(2, 0), DeviceId(1, 0), DeviceId(1, 1)]

    @classmethod
    def _describe(cls, device):
        return DeviceDescription(cls.device_name(device), "chosen", DeviceKind.OTHER)

    @classmethod
    def _start(cls, device):
        return CpuDevice()


@pytest.fixture
def chooser():
    with registered(replace(CPU, name="pick", formats=("picked",), arches=(), runtime=Chooser)):
        yield


def test_the_you_choose_device_shares_the_client_of_the_one_chosen(monkeypatch, chooser):
    monkeypatch.setattr(base, "_clients", {})
    assert Chooser.description() is None
    assert Chooser.description(Chooser.find_device()).client_name == "pick:2:0"
    assert cubec.client("pick") is Chooser.client() is Chooser.client(DeviceId(2, 0))
    assert cubec.client("pick") is not cubec.client("pick:1:0")
    with pytest.raises(DeviceNotFound, match="has 2 of that kind"):
        cubec.client("pick:1:2")
    assert unavailable(Chooser.power).reason == "runtime_reads_no_counter"


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"pci_address": "a", "luid": 1}, {"pci_address": "a", "luid": 2}, True),
        ({"pci_address": "a", "luid": 1}, {"pci_address": "b", "luid": 1}, False),
        ({"pci_address": "a", "luid": 1}, {"luid": 1}, True),
        ({"luid": 1, "registry_entry_id": 5}, {"luid": 2, "registry_entry_id": 5}, False),
        ({"registry_entry_id": 0}, {"registry_entry_id": 0}, True),
        ({"vendor": "NVIDIA"}, {"vendor": "NVIDIA"}, False),
    ],
)
def test_the_first_shared_identity_tells_cards_apart(one, other, same):
    one, other = PhysicalDevice(**one), PhysicalDevice(**other)
    assert one.is_same_card(other) is other.is_same_card(one) is same


def test_only_cuda_has_matrix_registers():
    mma = CudaRuntime.target_properties().mma
    assert (mma.register_layout_a, mma.register_layout_b) == ("row_major", "col_major")
    assert [mma.contiguous_elements(matrix, 8) for matrix in ("a", "b", "acc")] == [4, 4, 2]
    assert mma.contiguous_elements("a", 64) == 1
    assert CpuRuntime.target_properties().mma.register_layout_a is None


# The CPU's limits

V2 = "30 1 0:26 / {}/all rw shared:4 - cgroup2 cgroup2 rw"
V1 = (
    "31 1 0:27 {top} {{0}}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 1 0:28 {top} {{0}}/memory rw - cgroup cgroup rw,memory\n"
    "33 1 0:29 {top} {{0}}/cpuset rw - cgroup cgroup rw,cpuset"
).format
V1_GROUPS = "4:memory:/a/b\n2:cpu,cpuacct:/a/b\n3:cpuset:/other"


def quota(group, microseconds):
    return {f"{group}/cpu.cfs_quota_us": microseconds, f"{group}/cpu.cfs_period_us": 100000}


TREES = {
    "version 2": (
        V2,
        "0::/a/b",
        {"all/a/b/cpu.max": "250000 100000", "all/a/b/memory.max": 300 * MIB},
        (3, 300 * MIB),
    ),
    "a stricter ancestor, and a sibling": (
        V2,
        "0::/a/b",
        {"all/a/b/cpu.max": "600000 100000", "all/a/b/memory.max": "max", "all/c/memory.max": MIB}
        | {"all/a/cpu.max": "100000 50000", "all/a/memory.max": 400 * MIB, "all/memory.max": 200 * MIB},
        (2, 200 * MIB),
    ),
    "under one core": (V2, "0::/", {"all/cpu.max": "1000 100000"}, (1, None)),
    "unlimited": (V2, "0::/", {"all/cpu.max": "max 100000", "all/memory.max": "max"}, (8, None)),
    "beyond the machine": (V2, "0::/", {"all/cpu.max": "90000 1000", "all/memory.max": 2**60}, (8, None)),
    "outside the namespace": (V2, "0::/../a", {"all/cpu.max": "1000 100000"}, (8, None)),
    "version 1 beside an idle version 2": (
        f"{V1(top='/')}\n{V2}".replace("{}", "{0}"),
        V1_GROUPS + "\n0::/",
        quota("cpu/a/b", -1)
        | quota("cpu/a", 400001)
        | {"memory/a/b/memory.limit_in_bytes": 2**63 - 4096, "memory/a/memory.limit_in_bytes": 500 * MIB},
        (5, 500 * MIB),
    ),
    "version 1 in a container, with a hidden ancestor": (
        V1(top="/a/b"),
        V1_GROUPS,
        quota("cpu", 200000)
        | quota("cpu/a/b", 100000)
        | {"memory/memory.stat": f"rss 1\nhierarchical_memory_limit {100 * MIB}"},
        (2, 100 * MIB),
    ),
    "another group's mount": (V1(top="/a/bc"), V1_GROUPS, quota("cpu", 100000), (8, None)),
    "no cgroups": ("", "", {}, (8, None)),
}


def plant(folder, mounts, groups, files):
    """Writes a tree of cgroups, and gives the folder that stands for /proc/self."""
    root = folder / "c groups"
    write(root, files)
    write(folder, {"mountinfo": mounts.format(str(root).replace(" ", r"\040")), "cgroup": groups})
    return str(folder)


@pytest.mark.skipif(WINDOWS, reason="Windows has no cgroups")
@pytest.mark.parametrize("name", TREES)
def test_the_cpu_respects_its_cgroups(name, tmp_path, monkeypatch):
    *tree, (cores, memory) = TREES[name]
    monkeypatch.setattr(cgroups, "_PROCESS", plant(tmp_path, *tree))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(0, 16, 2)), raising=False)
    monkeypatch.setattr(base, "_clients", {})
    expected = cores, memory or psutil.virtual_memory().total
    description, properties = CpuRuntime.description(), CpuRuntime.client().properties
    assert (description.cores, description.max_memory) == expected
    assert (properties.hardware.num_cpu_cores, properties.memory.max_page_size) == expected


@linux_only
def test_the_pool_and_the_allocator_keep_to_the_limits(tmp_path):
    output = run_python(f"""
        import os, numpy as np, cubec
        from concurrent.futures import ThreadPoolExecutor
        from cubec.target import cgroups
        from tests.runtime.handmade import counter
        cgroups._PROCESS = {plant(tmp_path, *TREES["version 2"][:3])!r}
        os.sched_getaffinity = lambda pid: set(range(8))
        client = cubec.client("cpu")
        kernel, out = client.kernel(counter("cpu")), np.zeros(1000, np.uint32)
        def count_workers():  # A launch by the main thread would start the watchdog too.
            before = len(os.listdir("/proc/self/task"))
            kernel.launch(1000, out, 1)
            print(len(os.listdir("/proc/self/task")) - before, "workers")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(count_workers).result()
        try:
            client.empty(301 << 20, np.uint8)
        except cubec.DeviceError as error:
            print(error)
    """)
    assert output.startswith("2 workers\ncpu is out of memory")


# The CPU's counters


@linux_only
def test_the_load_is_that_of_the_cores_in_use(monkeypatch):
    monkeypatch.setattr(psutil, "cpu_times", lambda: (1.0, 2.0))
    monkeypatch.setattr(psutil, "cpu_percent", lambda interval, percpu: [100.0, 10.0, 100.0, 30.0])
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 3})
    assert CpuRuntime.utilization().busy_percent == 20
    monkeypatch.setattr(psutil, "cpu_times", lambda: (0.0, 0.0))
    assert unavailable(CpuRuntime.utilization).reason == "device_has_no_counter"


@linux_only
def test_a_core_that_spins_is_busy():
    if not any(psutil.cpu_times()):
        pytest.skip("this system does not count the CPU's time")
    output = run_python("""
        import os, threading
        from cubec.runtime import CpuRuntime
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        threading.Thread(target=exec, args=["while True: pass"], daemon=True).start()
        print(max(CpuRuntime.utilization().busy_percent for _ in range(3)))
    """)
    assert 50 < float(output) <= 100


def test_the_temperature_is_the_hottest_of_the_cpus_own_sensors(monkeypatch):
    sensors = {"nvme": [SimpleNamespace(current=90.0)]}
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: sensors, raising=False)
    assert unavailable(CpuRuntime.temperature).reason == "device_has_no_counter"
    sensors["coretemp"] = [SimpleNamespace(current=degrees) for degrees in (41.0, 57.5, 44.0)]
    assert CpuRuntime.temperature().celsius == 57.5


def test_the_power_sums_the_sockets_across_a_wrap(tmp_path, monkeypatch):
    def energy(*microjoules):
        write(tmp_path, {f"intel-rapl:{z}/energy_uj": n for z, n in zip(zones, microjoules, strict=True)})

    monkeypatch.setattr(cpu_counters, "_POWERCAP", tmp_path)
    assert unavailable(CpuRuntime.power).reason == "device_has_no_counter"
    zones = {"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"}
    for zone, name in zones.items():
        write(tmp_path / f"intel-rapl:{zone}", {"name": name, "max_energy_range_uj": 100_000_000})
    assert unavailable(CpuRuntime.power).reason == "query_failed"
    energy(1_000_000, 0, 99_000_000, 0)
    clock = SimpleNamespace(
        perf_counter=iter([3.0, 3.5]).__next__, sleep=lambda _: energy(21_000_000, 7_000, 9_000_000, 7_000)
    )
    monkeypatch.setattr(cpu_counters, "time", clock)
    assert CpuRuntime.power().watts == pytest.approx(60)


def test_an_energy_counter_that_only_root_may_read_says_so(tmp_path, monkeypatch):
    def refuse(zone):
        raise PermissionError(13, "Permission denied", "energy_uj")

    write(tmp_path, {"intel-rapl:0/name": "package-0"})
    monkeypatch.setattr(cpu_counters, "_POWERCAP", tmp_path)
    monkeypatch.setattr(cpu_counters, "_microjoules", refuse)
    error = pickle.loads(pickle.dumps(unavailable(CpuRuntime.power)))
    assert (error.reason, str(error)) == ("permission_denied", "this user may not read energy_uj")


# CUDA, against a fake driver and a fake NVML. CUDA sees card 2, then card 1, then a MIG instance of card 3.


@pytest.fixture
def nvml(monkeypatch):
    bindings = pytest.importorskip("cuda.bindings")
    real = pytest.importorskip("cuda.bindings.driver")
    facts = {"COMPUTE_CAPABILITY_MAJOR": 8, "COMPUTE_CAPABILITY_MINOR": 7, "INTEGRATED": 0}
    facts |= {"MULTIPROCESSOR_COUNT": 16, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 12345}
    driver = SimpleNamespace(
        CUdevice_attribute=real.CUdevice_attribute,
        cuDriverGetVersion=lambda: (0, 12080),
        cuDeviceGetCount=lambda: (0, 3),
        cuDeviceGet=lambda index: (0, (2, 1, 3)[index]),
        cuDeviceGetName=lambda size, card: (0, f"Card {card}\0".encode().ljust(size)),
        cuDeviceGetUuid=lambda card: (0, UUID(int=card)),
        cuDeviceGetPCIBusId=lambda size, card: (0, f"0000:{card}A:00.0\0".encode().ljust(size)),
        cuDeviceTotalMem=lambda card: (0, card << 30),
        cuDeviceGetAttribute=lambda key, _: (0, facts.get(key.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 32)),
    )
    # The real errors cannot be made without the library, which words their messages.
    fake = SimpleNamespace(NvmlError=type("NvmlError", (Exception,), {}))
    for name in ("NotFoundError", "NotSupportedError", "NoPermissionError", "GpuIsLostError"):
        setattr(fake, name, type(name, (fake.NvmlError,), {}))

    def by_uuid(text):
        return {f"GPU-{UUID(int=card)}": card for card in (1, 2)}.get(text) or raiser(fake.NotFoundError)()

    fake.init_v2 = lambda: None
    fake.device_get_handle_by_uuid = by_uuid
    fake.device_get_handle_by_pci_bus_id_v2 = {"0000:3a:00.0": 3}.__getitem__
    fake.device_get_utilization_rates = lambda card: SimpleNamespace(gpu=10 * card, memory=99)
    fake.device_get_temperature_v = lambda card, sensor: 40 + card
    fake.device_get_power_usage = lambda card: 70_250 * card
    monkeypatch.setattr(cuda_discovery, "driver", lambda: driver)
    monkeypatch.setitem(vars(bindings), "nvml", fake)
    monkeypatch.setattr(cuda_counters, "_nvml", cuda_counters._nvml.__wrapped__)
    return fake


def raiser(error):
    def call(*_):
        raise error("the cause")

    return call


def test_a_gpu_is_described_by_its_driver(nvml):
    card = PhysicalDevice("NVIDIA", "0000:1a:00.0", uuid="00000000-0000-0000-0000-000000000001")
    expected = DeviceDescription("cuda:1", "Card 1", DeviceKind.DISCRETE, 1 << 30, card, "sm_87", "12.8", 16)
    assert CudaRuntime.description(DeviceId(0, 1)) == expected
    native = cuda_discovery.native_properties(1)
    assert (native.memory.max_page_size, native.hardware.max_shared_memory_size) == (1 << 30, 12345)
    with pytest.raises(DeviceNotFound, match="has 3 of that kind; its cuda devices are cuda:0, cuda:1"):
        cubec.client("cuda:3")


@pytest.mark.parametrize(("device", "card"), [(None, 2), ("cuda:1", 1), (DeviceId(0, 2), 3)])
def test_counters_follow_the_card_and_not_its_number(nvml, device, card):
    assert CudaRuntime.utilization(device).busy_percent == 10 * card
    assert CudaRuntime.temperature(device).celsius == 40 + card
    assert CudaRuntime.power(device).watts == 70.25 * card


@pytest.mark.parametrize(
    ("function", "error", "reason"),
    [
        ("init_v2", RuntimeError, "library_not_found"),
        ("init_v2", "GpuIsLostError", "query_failed"),
        ("device_get_power_usage", "NotSupportedError", "device_has_no_counter"),
        ("device_get_handle_by_uuid", "NoPermissionError", "permission_denied"),
        ("device_get_power_usage", "GpuIsLostError", "query_failed"),
        ("device_get_power_usage", RuntimeError, "query_failed"),
    ],
)
def test_a_failure_of_nvml_has_its_reason(nvml, function, error, reason):
    setattr(nvml, function, raiser(vars(nvml).get(error, error)))
    failure = unavailable(CudaRuntime.power)
    assert failure.reason == reason
    assert str(failure).endswith("the cause")


def test_the_command_shows_each_reading_or_why_there_is_none(nvml, capsys):
    nvml.device_get_temperature_v = raiser(nvml.NotSupportedError)
    assert main(["devices"]) == 0
    row = " ".join(capsys.readouterr().out.splitlines()[2].split())
    assert row == "cuda:1 discrete sm_87 16 1.0 GiB 10% - 70 W 0000:1a:00.0 12.8 Card 1"
    assert main(["devices", "--json"]) == 0
    second = json.loads(capsys.readouterr().out)[1]
    assert (second["id"], second["power"]) == ({"type_id": 0, "index_id": 1}, {"watts": 70.25})
    assert second["temperature"]["unavailable"] == "device_has_no_counter"


# CUDA, on a real GPU

# Each step waits for the one before, so 2**30 of them take any GPU some seconds.
SPIN = """
kernel @spin(%out: mut buffer<f32>, %steps: i32) cube_dim(1) {
  %x: var<f32> = alloc 0.5
  for %step in range(0, %steps) {
    %old = load %x
    %half = fma %old, %old, -1.5
    %new = fma %half, %half, -1.5
    store %x, %new
  }
  %last = load %x
  store %out[0], %last
}
"""


def test_the_runtime_gives_the_gpus_one_client(cuda):
    assert CudaRuntime.client() is CudaRuntime.client(DeviceId(0, 0)) is cuda
    assert CudaRuntime.max_cube_count() == cuda.properties.hardware.max_cube_count


def test_reading_counters_starts_no_gpu(cuda):
    output = run_python("""
        from cuda.bindings import driver
        from cubec.runtime import CudaRuntime as cuda
        cuda.description(), cuda.utilization(), cuda.temperature(), cuda.power()
        print(driver.cuDevicePrimaryCtxGetState(driver.cuDeviceGet(0)[1])[2])
    """)
    assert output == "0\n"


def test_counters_do_not_wait_for_the_gpus_work(cuda):
    kernel = cuda.kernel(cubec.parse(SPIN))
    out = cuda.zeros(1, "float32")
    CudaRuntime.power()
    kernel.launch(1, out, 2**30)
    finished = cuda.default_stream.record()
    time.sleep(1.2)  # NVML's period is up to a second.
    busy, _, _ = CudaRuntime.utilization(), CudaRuntime.temperature(), CudaRuntime.power()
    still_running = not finished.done
    cuda.sync()
    assert still_running
    assert busy.busy_percent > 10


def nvidia_smi(*fields):
    """Each card's fields, by its PCI address."""
    query = ["nvidia-smi", f"--query-gpu=pci.bus_id,{','.join(fields)}", "--format=csv,noheader,nounits"]
    rows = csv.reader(subprocess.check_output(query, text=True).splitlines(), skipinitialspace=True)
    # It pads the domain to eight digits.
    return {address.lower()[-12:]: dict(zip(fields, rest, strict=True)) for address, *rest in rows}


def test_the_command_agrees_with_nvidia_smi(cuda):
    if not shutil.which("nvidia-smi"):
        pytest.skip("this machine has no nvidia-smi")
    fields = ("name", "compute_cap", "memory.total", "memory.reserved", "temperature.gpu", "power.draw")
    before = nvidia_smi(*fields)
    ours = json.loads(subprocess.check_output([sys.executable, "-m", "cubec", "devices", "--json"]))[0]
    after = nvidia_smi(*fields)
    address = ours["physical"]["pci_address"]
    assert address in before
    theirs = before[address]
    assert ours["name"] == theirs["name"]
    assert ours["architecture"] == "sm_" + theirs["compute_cap"].replace(".", "")
    # CUDA's total leaves out what the driver reserves.
    total, reserved = int(theirs["memory.total"]), int(theirs["memory.reserved"])
    assert ours["max_memory"] / MIB == pytest.approx(total - reserved, abs=16)
    report = subprocess.check_output(["nvidia-smi", "--query"], text=True)
    assert ours["driver_version"] in re.findall(r"CUDA (?:UMD )?Version\s*: (\d+\.\d+)", report)
    for reading, field, tolerance in [
        (ours["temperature"]["celsius"], "temperature.gpu", 3),
        (ours["power"]["watts"], "power.draw", 25),
    ]:
        low, high = sorted(float(cards[address][field]) for cards in (before, after))
        assert low - tolerance <= reading <= high + tolerance
