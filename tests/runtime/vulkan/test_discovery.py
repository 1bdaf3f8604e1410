"""Listing and choosing devices, and what a driver's claims come to. The GPUs here are made up."""

import copy
from types import SimpleNamespace

import pytest

import cubec
from cubec import DeviceError
from cubec.clients import base, registry
from cubec.runtime import CudaRuntime, DeviceKind, DeviceNotFound, PhysicalDevice, VulkanRuntime
from cubec.runtime.vulkan import capabilities, discovery, loader
from cubec.runtime.vulkan import structs as vk
from tests.runtime.vulkan.conftest import new_client
from tests.validation import vulkan_client

GIB = 1 << 30
LOCAL, VISIBLE, CACHED, UNCACHED_AMD = 0x1, 0x6, 0x8, 0xC0
DISCRETE, INTEGRATED, CPU = DeviceKind.DISCRETE, DeviceKind.INTEGRATED, DeviceKind.CPU


@pytest.fixture
def adapter():
    """Makes a copy of a real adapter, with other facts."""
    vulkan_client()
    real = discovery._listing()[VulkanRuntime.find_device()]

    def edited(kind=DISCRETE, **facts):
        made = copy.copy(real)
        own = {name: fact for name, fact in real.facts.items() if not name.startswith("pci")}
        made.kind, made.facts = kind, own | facts
        return made

    return edited


@pytest.fixture
def install(monkeypatch):
    monkeypatch.setattr(base, "_clients", {key: each for key, each in base._clients.items() if "cpu" in key})
    monkeypatch.setattr(registry, "_best_client", registry._best_client.__wrapped__)
    monkeypatch.setattr(CudaRuntime, "_present", list)
    return lambda *adapters: monkeypatch.setattr(discovery, "_listing", lambda: discovery._numbered(adapters))


def test_devices_are_named_by_kind_and_listed_best_first(adapter, install):
    old = adapter(apiVersion=vk.API_VERSION_1_2)
    install(adapter(CPU), adapter(INTEGRATED), old, adapter(deviceName="Second"))
    names = ["vulkan:discrete:1", "vulkan:integrated:0", "cpu", "vulkan:cpu:0", "vulkan:discrete:0"]
    assert [each.client_name for each in cubec.devices()] == names
    for name in "vulkan", "vulkan:0", "vulkan:discrete:1":
        assert VulkanRuntime.description(VulkanRuntime.find_device(name)).name == "Second"
    for name in "vulkan:4", "vulkan:virtual:0", "vulkan:integrated:1":
        with pytest.raises(DeviceNotFound, match=f"there is no device '{name}'"):
            cubec.client(name)


def test_the_default_is_a_gpu_after_cudas_and_never_a_software_rasteriser(adapter, install, monkeypatch):
    monkeypatch.setattr(registry, "client", lambda name: name)
    install(adapter(CPU), adapter(shaderInt64=0))
    assert cubec.client() == "cpu"
    install(adapter(CPU), adapter(INTEGRATED))
    assert cubec.client() == "vulkan"
    monkeypatch.setattr(CudaRuntime, "_present", lambda: [cubec.runtime.DeviceId(0, 0)])
    assert cubec.client() == "cuda"


def test_a_gpu_that_is_refused_is_passed_over_with_a_warning(adapter, install, monkeypatch):
    install(adapter())
    monkeypatch.setattr("cubec.clients.probes._refusals", {VulkanRuntime.find_device(): "wrong results"})
    with pytest.warns(RuntimeWarning, match="passes over vulkan, which does not start: wrong results"):
        assert cubec.client().name == "cpu"


def test_a_card_is_the_one_that_cuda_describes(adapter, install):
    uuid, pci = (
        "00010203-0405-0607-0809-0a0b0c0d0e0f",
        {"pciDomain": 0, "pciBus": 26, "pciDevice": 0, "pciFunction": 0},
    )
    facts = {"vendorID": 0x10DE, "deviceUUID": tuple(range(16)), "shaderSMCount": 132}
    install(adapter(**facts, **pci), adapter(**facts), adapter(CPU))
    with_address, without, software = (each for each in cubec.devices() if "vulkan" in each.client_name)
    cudas, another = (
        PhysicalDevice("NVIDIA", "0000:1a:00.0", uuid=uuid),
        PhysicalDevice("NVIDIA", "0000:1b:00.0"),
    )
    assert (with_address.physical, with_address.cores, software.physical) == (cudas, 132, None)
    assert without.physical.is_same_card(cudas) and not with_address.physical.is_same_card(another)


@pytest.mark.parametrize("offered", [0, 1])
def test_availability_chains_are_turned_on_where_offered(adapter, offered):
    features = adapter(vulkanMemoryModelAvailabilityVisibilityChains=offered).wanted_features()
    (chained,) = (each for each in features._referents if isinstance(each, vk.PhysicalDeviceVulkan12Features))
    assert chained.vulkanMemoryModelAvailabilityVisibilityChains == offered


def test_a_missing_loader_is_named(monkeypatch):
    monkeypatch.setattr(loader, "LIBRARY", "libvulkan-absent.so")
    monkeypatch.setattr(loader, "get_instance_proc_addr", loader.get_instance_proc_addr.__wrapped__)
    monkeypatch.setattr(discovery, "_listing", discovery._listing.__wrapped__)
    monkeypatch.setattr(base, "_clients", {})
    assert not VulkanRuntime.is_available()
    with pytest.raises(DeviceError, match=r"its loader, libvulkan-absent.so, cannot be loaded.*libvulkan1"):
        cubec.client("vulkan")


def test_a_missing_driver_is_named(monkeypatch, tmp_path):
    vulkan_client()
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path))
    monkeypatch.setattr(discovery, "_listing", discovery._listing.__wrapped__)
    monkeypatch.setattr(base, "_clients", {})
    assert not VulkanRuntime.is_available()
    with pytest.raises(DeviceError, match=r"finds? no d.*install the GPU's Vulkan driver"):
        cubec.client("vulkan")


@pytest.mark.parametrize(
    ("facts", "missing"),
    [
        ({"apiVersion": vk.API_VERSION_1_2}, r"Vulkan 1.3 \(it has 1.2\)"),
        ({"shaderInt64": 0, "bufferDeviceAddress": 0}, "shaderInt64, bufferDeviceAddress"),
        ({"families": {"queueFlags": vk.QUEUE_GRAPHICS_BIT}}, "a compute queue"),
    ],
)
def test_a_missing_feature_is_named(facts, missing):
    with pytest.raises(DeviceError, match=f"lacks what kernels need: {missing}; update its driver"):
        new_client(**facts)


@pytest.mark.parametrize(
    ("kind", "types", "arrays", "is_mapped", "host"),
    [
        # The host's RAM, then the card's own, then a small window on it.
        (
            DISCRETE,
            [(0, 64), (LOCAL, 24), (VISIBLE, 64), (VISIBLE | CACHED, 64), (LOCAL | VISIBLE, 1)],
            1,
            False,
            3,
        ),
        # All of the card's memory is visible, but it would be slow to read.
        (
            DISCRETE,
            [(LOCAL | VISIBLE, 16), (LOCAL | UNCACHED_AMD, 16), (LOCAL, 16), (VISIBLE, 32)],
            2,
            False,
            3,
        ),
        (DeviceKind.VIRTUAL, [(VISIBLE | CACHED, 64), (LOCAL, 8)], 1, False, 0),
        (INTEGRATED, [(LOCAL, 12), (LOCAL | VISIBLE, 12), (LOCAL | VISIBLE | CACHED, 12)], 2, True, 2),
        (INTEGRATED, [(LOCAL, 1), (VISIBLE, 8), (VISIBLE | CACHED, 8)], 2, True, 2),
        (INTEGRATED, [(LOCAL | VISIBLE, 8), (LOCAL | 0x2 | CACHED, 8)], 0, False, 0),
    ],
)
def test_arrays_go_in_the_devices_memory_and_staging_in_the_hosts(kind, types, arrays, is_mapped, host):
    made = SimpleNamespace(kind=kind, memory_types=[(flags, size * GIB) for flags, size in types])
    assert capabilities.array_memory(made) == (arrays, types[arrays][1] * GIB, is_mapped)
    assert capabilities.host_memory(made, -1).type_index == host
    assert capabilities.array_memory(made, ~(1 << arrays)).type_index != arrays


def test_the_queue_has_timestamps_and_no_graphics_if_it_can():
    def best(*families):
        made = [SimpleNamespace(queueFlags=flags, timestampValidBits=bits) for flags, bits in families]
        return capabilities.queue_family(SimpleNamespace(queue_families=made))

    assert (best((7, 64), (4, 64), (6, 64)), best((7, 64), (6, 0))) == (2, 0)


@pytest.mark.parametrize(
    ("facts", "sizes", "units", "has_subgroups"),
    [
        ({"minSubgroupSize": 32, "maxSubgroupSize": 64}, (32, 64), 1024, True),
        # A cube of 1,024 units would have too many subgroups of 8.
        ({"maxComputeWorkgroupSubgroups": 64}, (16, 32), 1024, True),
        ({"maxComputeWorkgroupSubgroups": 16}, (32, 32), 512, True),
        ({"requiredSubgroupSizeStages": 0}, (32, 32), 1024, False),
        ({"subgroupSupportedOperations": 1}, (8, 32), 1024, False),
        ({"maxComputeWorkGroupSize": (256, 256, 64)}, (8, 32), 256, True),
    ],
)
def test_subgroups_and_cubes_are_those_that_a_pipeline_can_be_sure_of(
    adapter, facts, sizes, units, has_subgroups
):
    usual = {
        "subgroupSize": 32,
        "minSubgroupSize": 8,
        "maxSubgroupSize": 32,
        "maxComputeWorkgroupSubgroups": 128,
    }
    properties = capabilities.claimed_properties(adapter(**usual | facts))
    hardware = properties.hardware
    assert (hardware.plane_size_min, hardware.plane_size_max) == sizes
    assert (hardware.max_units_per_cube, hardware.max_cube_dim) == (units, (units,) * 3)
    assert ("subgroups" in properties.features.vulkan) == has_subgroups


@pytest.mark.parametrize(("independence", "kept"), [(1, {"f16", "f32", "f64"}), (0, {"f32"}), (2, set())])
def test_subnormals_are_kept_only_where_each_width_has_its_own_mode(adapter, independence, kept):
    facts = {f"shaderDenormPreserveFloat{bits}": 1 for bits in (16, 32, 64)}
    features = capabilities.claimed_properties(
        adapter(**facts, denormBehaviorIndependence=independence)
    ).features
    assert {name[-3:] for name in features.vulkan if "subnormals" in name} == kept


def test_a_devices_properties_can_be_saved_and_compiled_for(vulkan):
    saved = cubec.DeviceProperties.from_json(vulkan.properties.to_json())
    assert saved == vulkan.properties and cubec.client("vulkan", properties=saved).properties == saved
