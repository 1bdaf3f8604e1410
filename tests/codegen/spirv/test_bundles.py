"""A bundle runs on devices that differ from the stock profile."""

import numpy as np
import pytest

import cubec
from cubec.artifact.bundle import unpack
from cubec.cli.main import main
from tests.codegen.spirv.profiles import profile
from tests.codegen.spirv.test_text import PLANE_SUM


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cube").write_text(PLANE_SUM)
    return tmp_path


def bundled(folder, *options):
    assert main(["bundle", "k.cube", *options, "-o", "k.bundle"]) == 0
    return unpack((folder / "k.bundle").read_bytes(), "k.bundle").artifacts


def test_there_is_other_code_only_where_the_kernel_needs_it(folder):
    sizes = [x.manifest["kernels"][0].get("subgroup_size") for x in bundled(folder, "--arch", "vulkan1.3")]
    assert sizes == [32, None]
    (folder / "k.cube").write_text(PLANE_SUM.replace("plane_sum %v", "add %v, %v"))
    assert len(bundled(folder, "--arch", "vulkan1.3")) == 1


@pytest.mark.parametrize("has_own_profile", [False, True])
def test_a_device_takes_the_first_code_that_it_can_load(folder, vulkan, has_own_profile):
    assert main(["properties", "--device", "vulkan", "-o", "device.json"]) == 0
    artifacts = bundled(folder, "--arch", "vulkan1.3", *["--properties", "device.json"] * has_own_profile)
    x, kernel = vulkan.array(np.arange(128, dtype=np.float32)), vulkan.kernel("k.bundle", "k")
    kernel.launch(2, x)
    assert (np.arange(128).reshape(4, 32).sum(1) == x.numpy().reshape(4, 32).T).all()
    hardware = vulkan.properties.hardware
    takes_first = has_own_profile or hardware.plane_size_min <= 32 <= hardware.plane_size_max
    assert kernel.artifact.code == artifacts[0 if takes_first else 1].code


@pytest.mark.parametrize(("feature", "item"), [("float64", "f64"), ("int64_atomics", "atomic<u64>")])
def test_a_type_goes_with_its_feature(feature, item):
    edited, store = profile(), "atomic_store" if "atomic" in item else "store"
    module = cubec.parse(f"kernel @k(%x: mut buffer<{item}>) cube_dim(1) {{ {store} %x[0], 1 }}")
    assert cubec.compile(module, target="spirv", properties=edited).manifest["requires"] == [feature]
    edited.features.vulkan.remove(feature)
    with pytest.raises(cubec.CompileError, match="does not support"):
        cubec.compile(module, target="spirv", properties=edited)
