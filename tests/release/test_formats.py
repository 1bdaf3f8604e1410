"""The stored samples still open, whole, and work. When one fails, mend cubec: users have such files."""

import hashlib
import json
import platform
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import cubec
from cubec.artifact.bundle import unpack
from cubec.ir.core import OPS
from cubec.lang import Comptime, MutBuffer, Vec, absolute_pos, f32
from cubec.types import ELEMENTS
from tests.helpers import FORMATS

DIGESTS = {
    "bounds-v1.cube": "3b2ad31d6c232c26",
    "bundled-v1.cube": "19ebc509dcf39047",
    "language-v1.cube": "f3f4de166055b506",
    "language-v1.txt": "7399804d383d8882",
    "lavapipe-v1.json": "27a338799f4aafd0",
    "manifest-v1.json": "9ea593e7c8e7cdce",
    "polling-v1.bundle": "a47e2235e1e3bed2",
    "portable-v1.cube": "280121ac9b23fd80",
    "profile-v1.json": "f75d8fbf0d178ce2",
    "qualifiers-v1.cube": "7a41ceca5184e3c4",
    "qualifiers-v1.json": "7c224476c0aa21bf",
    "saxpy-v1.bundle": "72a7fad7fe02f03f",
    "subgroups-v1.cube": "143302292920afdd",
    "subgroups-v1.json": "57b98465a79fca67",
    "subgroups-v1.spv": "81eed9787a95df30",
    "subscripts-v1.cube": "3768bb87833b7aa6",
    "targets-v1.bundle": "85ba44ddf29d4337",
    "tiled-v1.bundle": "940f315a3b3b97c8",
    "tiled-v1.cube": "1bae9ff23b87eadb",
    "tiles-v1.cube": "1f10132c1001a609",
    "vulkan-v1.bundle": "70fcbdbf63c06941",
    "warpgroups-v1.cube": "4a6e0c9f6becba40",
    "winner-v1.json": "2185478877932157",
}
_NUMBER = re.compile(r"-?\d+\.\d+")


def stored(name):
    return (FORMATS / name).read_text(encoding="utf-8")


def holds(now, then):
    """Whether JSON data has all that it had. An object may have gained keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.fixture(params=["cpu", "cuda"])
def client(request):
    if (sys.platform, platform.machine()) not in (("linux", "x86_64"), ("linux", "aarch64")):
        pytest.skip("the stored code is for Linux")
    if request.param == "cuda" and not any(each.client_name == "cuda:0" for each in cubec.devices()):
        pytest.skip("this machine has no CUDA device")
    return cubec.client(request.param)


def check_kernels(client, source, capsys):
    x = np.arange(60, dtype=np.float32).reshape(20, 3)
    rows, sums = client.array(x).T, client.array(np.full(3, -1, np.float32))
    row_sums = client.kernel(source, "row_sums")
    row_sums.launch(3, rows, sums, 0.5)
    assert sums.numpy().tolist() == (x.sum(axis=0) / 2).tolist()
    with pytest.raises(cubec.KernelFault, match=r"bundled-v1.cube:18:5: .* index 3, but %sums has length 3"):
        row_sums.launch(4, rows, sums, 0.5)
        client.sync()

    total, count = client.array(np.array([100], np.int32)), client.kernel(source, "count")
    count.launch(2, client.array(np.arange(8, dtype=np.int32)), total)
    assert total.numpy() == 128
    assert capsys.readouterr().out == "[0, 1, 2, 3] is small\n"
    with pytest.raises(cubec.KernelFault, match="the sum is positive"):
        count.launch(1, client.zeros(4, np.int32), total)
        client.sync()


def test_no_sample_has_changed():
    found = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in FORMATS.glob("*-v*")}
    assert found == DIGESTS, "a sample is never edited or made again: add a new one"


def test_the_text_means_what_it_did(capsys):
    client, module = cubec.client("interp"), cubec.load(FORMATS / "language-v1.cube")
    client.kernel(module, "ops").launch(1, np.array([5], np.int32), 0.75, -2.5, 1.25, -22, 5, 3)
    client.kernel(module, "forms").launch(
        1, np.arange(6, dtype=np.int32).reshape(2, 3), np.full(3, -1, np.int32)
    )
    client.sync()
    now, then = capsys.readouterr().out, stored("language-v1.txt")
    # A math function may change within its bound.
    assert _NUMBER.sub("#", now) == _NUMBER.sub("#", then)
    assert [*map(float, _NUMBER.findall(now))] == pytest.approx([*map(float, _NUMBER.findall(then))], 1e-6)


def test_the_text_with_subscripts_means_what_it_did():
    client, module = cubec.client("interp"), cubec.load(FORMATS / "subscripts-v1.cube")
    x, y = np.arange(1, 5, dtype=np.int32), np.full(4, -1, np.int32)
    for by, expected in {-1: [0, 1, 2, 3], 2**32: [0, 0, 0, 0]}.items():
        client.kernel(module).launch(2, x, y, by)
        assert y.tolist() == expected
    with pytest.raises(cubec.KernelFault, match="unit 0 has the negative subscript -1"):
        client.kernel(module, mode="validate").launch(2, x, y, -1)


def test_the_text_with_bounds_means_what_it_did():
    client, module = cubec.client("interp"), cubec.load(FORMATS / "bounds-v1.cube")
    x, y = np.arange(1, 5, dtype=np.int32), np.full(4, -1, np.int32)
    client.kernel(module, mode="checked").launch(2, x, y, 3)
    assert y.tolist() == [1, 2, 3, -1]
    with pytest.raises(cubec.KernelFault, match="index 3, but the row has length 3"):
        client.kernel(module, mode="validate").launch(2, x, y, 3)


def test_the_text_with_tiles_means_what_it_did():
    client, module = cubec.client("interp:host"), cubec.load(FORMATS / "tiles-v1.cube")
    del module.functions["lowered"]
    x = np.arange(-6, 9, dtype=np.float32).reshape(5, 3)
    y, sums = np.full((2, 6, 4), -1, np.float32), np.zeros(5, np.float32)
    client.kernel(module).launch(2, x, y, sums)
    tiles = [np.pad(x[n : n + 4], ((0, 0), (1, 0)), constant_values=2) for n in range(2)]
    for got, tile in zip(y, tiles, strict=True):
        least = tile.min(axis=1, keepdims=True)
        assert (got[:4] == (tile @ tile.T + 1).cumsum(axis=1) + np.maximum(least, least / 2)).all()
        assert got[4:].tolist() == [[*x.diagonal(), 0], [tile.max(axis=0).sum(), -1, -1, -1]]
    assert sums.tolist() == [*np.max(tiles, axis=1).sum(axis=0), np.prod(tiles, axis=1).sum()]


def test_the_texts_have_every_op_and_element_and_print_back():
    opcodes, words = set(), set()
    for path in FORMATS.glob("*.cube"):
        module = cubec.load(path)
        assert str(cubec.parse(str(module))) == str(module)
        opcodes |= {op.opcode for function in module.functions.values() for op in function.body.all_ops()}
        words |= set(re.findall(r"\w+", stored(path.name)))
    assert opcodes == set(OPS) and words >= set(ELEMENTS), "add a sample with what is new"


def test_the_bundle_opens_whole():
    artifacts = unpack((FORMATS / "targets-v1.bundle").read_bytes(), "sample").artifacts
    assert {each.manifest["arch"] for each in artifacts} == {"x86-64", "aarch64", "sm_75", "sm_90", "apple7"}
    for each in artifacts:
        code = each.code if isinstance(each.code, bytes) else each.code.encode()
        assert [kernel["symbol"].encode() in code for kernel in each.manifest["kernels"]] == [True, True]


def test_the_bundle_runs(client, capsys):
    check_kernels(client, FORMATS / "targets-v1.bundle", capsys)


@pytest.mark.parametrize("client", ["cpu"], indirect=True)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored manifest is of code for x86-64")
def test_the_manifest_launches_its_code(client, capsys):
    code = client.kernel(FORMATS / "targets-v1.bundle", "count").artifact.code
    artifact = cubec.Artifact(code, json.loads(stored("manifest-v1.json")))
    check_kernels(client, artifact, capsys)
    assert "offsetof(cubec_row_sums_params, arg_scale) == 36" in artifact.header


def test_a_new_manifest_has_all_that_hosts_read_in_the_stored_ones():
    module = cubec.parse(stored("bundled-v1.cube"), "bundled-v1.cube")
    for each in unpack((FORMATS / "targets-v1.bundle").read_bytes(), "sample").artifacts:
        then = each.manifest
        now = cubec.compile(module, target=then["target"], arch=then["arch"], mode="validate").manifest
        for kernel, new in zip(then["kernels"], now["kernels"], strict=True):
            # These values are the compiler's to choose.
            kernel |= {key: new[key] for key in ("scratch_bytes", "sites") if key in kernel}
        then |= {key: now[key] for key in ("triple",) if key in then}
        assert holds(now, then), then["arch"]


def test_the_profile_opens_whole_and_is_obeyed():
    profile = cubec.DeviceProperties.load(FORMATS / "profile-v1.json")
    assert holds(json.loads(profile.to_json()), json.loads(stored("profile-v1.json")))
    module = cubec.load(FORMATS / "bundled-v1.cube")
    assert ".target sm_90" in cubec.compile(module, target="ptx", properties=profile, kernel="count").code
    with pytest.raises(cubec.CompileError, match=r"128 bytes.* 64\b"):
        cubec.compile(module, target="ptx", properties=profile, kernel="row_sums")


# A tuning result's name covers these lines.
@cubec.kernel(cube_dim="block")
def bump(x: MutBuffer[Vec[f32, "width"]], block: Comptime[int], width: Comptime[int]):  # noqa: F821
    x[absolute_pos()] += 1


def test_the_tuning_result_is_found_and_obeyed(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("cubec.lang.tuning.search._device_facts", lambda client: ("A CPU", "host", 2, None))
    name = "91e62228cf501d7e2e40976b869fdd5a" + "0" * 32 + ".cubec-winner.json"
    (tmp_path / name).write_text(stored("winner-v1.json"))
    tuned = cubec.autotune({"block": [8, 16], "width": [1, 4]})(bump)
    winner = tuned.winner(lambda block, width: 256 // block // width, np.zeros(256, np.float32))
    assert winner == {"block": 16, "width": 4}
    assert tuned.winner(4, np.zeros(255, np.float32)) == {"block": 8, "width": 1}
    assert capsys.readouterr().err == "", "it tuned again"


def test_a_later_version_is_refused(tmp_path):
    def later(name, version, next_version):
        (tmp_path / name).write_bytes((FORMATS / name).read_bytes().replace(version, next_version, 1))
        return tmp_path / name

    cpu, in_json = cubec.client("cpu"), (b'"version": 1', b'"version": 2')
    manifest = json.loads(later("manifest-v1.json", *in_json).read_bytes())
    for attempt in [
        lambda: cubec.load(later("language-v1.cube", b"cube 1\n", b"// New\ncube 2\nsyntax { to come ] $\n")),
        lambda: cpu.kernel(later("targets-v1.bundle", struct.pack("<I", 1), struct.pack("<I", 2)), "count"),
        lambda: cubec.DeviceProperties.load(later("profile-v1.json", *in_json)),
        lambda: cpu.kernel(cubec.Artifact(b"", manifest), "count"),
        lambda: cubec.Artifact(b"", manifest).header,
    ]:
        with pytest.raises(cubec.CubecError, match=r"(?s)(version 2, but|format 1, not 2).*upgrade cubec"):
            attempt()


def test_the_qualifiers_give_the_manifest_that_they_did():
    artifact = cubec.compile(cubec.load(FORMATS / "qualifiers-v1.cube"), target="ptx", arch="sm_80")
    assert holds(artifact.manifest, json.loads(stored("qualifiers-v1.json")))


def check_portable_kernels(client, bundle):
    starts, steps = client.array(np.array([1, 6, 27], np.uint32)), client.array(np.full(4, 77, np.uint32))
    collatz = client.kernel(bundle, "collatz")
    collatz.launch(3, starts, steps)
    assert steps.numpy().tolist() == [0, 8, 111, 77]
    with pytest.raises(cubec.KernelFault, match=r"collatz.py:3:1: .* index 2, but %steps has length 2"):
        collatz.launch(3, starts, steps[:2])
        client.sync()

    x = np.arange(16, dtype=np.int32).reshape(2, 2, 2, 2)
    y = client.array(np.full_like(x, -1))
    client.kernel(bundle, "corner").launch(2, client.array(x), y)
    assert y.numpy().ravel().tolist() == [-1] * 6 + [5, 13] + [-1] * 8


def test_the_bundle_for_vulkan_runs(vulkan):
    check_portable_kernels(vulkan, FORMATS / "vulkan-v1.bundle")


def test_the_manifest_for_vulkan_launches_its_code(vulkan):
    manifest = json.loads(stored("subgroups-v1.json"))
    if (
        vulkan.properties.hardware.plane_size_max != 8
        or {*manifest["requires"]} - vulkan.properties.features.vulkan
    ):
        pytest.skip("the stored code is for lavapipe, with subgroups of 8")
    x = (np.arange(128) % 7).astype(np.float16)
    y = vulkan.array(np.full(128, -1, np.float32))
    vulkan.kernel(cubec.Artifact((FORMATS / "subgroups-v1.spv").read_bytes(), manifest)).launch(
        2, vulkan.array(x), y
    )
    assert (y.numpy() == np.linalg.matrix_power(x.reshape(2, 8, 8), 2).ravel()).all()


def test_the_profile_for_vulkan_opens_whole_and_gives_the_manifest_that_it_did():
    profile = cubec.DeviceProperties.load(FORMATS / "lavapipe-v1.json")
    assert holds(json.loads(profile.to_json()), json.loads(stored("lavapipe-v1.json")))
    now = cubec.compile(
        cubec.load(FORMATS / "subgroups-v1.cube"), target="spirv", properties=profile
    ).manifest
    then = json.loads(stored("subgroups-v1.json"))
    # These values are the compiler's to choose.
    then["requires"], then["kernels"][0]["shared_bytes"] = now["requires"], now["kernels"][0]["shared_bytes"]
    assert holds(now, then)


ENDLESS = """
import signal, sys, numpy as np, cubec
from signal import ITIMER_REAL, setitimer
collatz = cubec.client("cpu").kernel(sys.argv[1], "collatz")
steps = np.zeros(2, np.uint32)
signal.signal(signal.SIGALRM, lambda *_: sys.exit(7) if steps.any() else setitimer(ITIMER_REAL, 0.01))
setitimer(ITIMER_REAL, 0.01)
collatz.launch(2, np.zeros(2, np.uint32), steps)
"""


@pytest.mark.parametrize("client", ["cpu"], indirect=True)
def test_the_bundle_with_polls_runs_and_can_be_stopped(client):
    bundle = FORMATS / "polling-v1.bundle"
    check_portable_kernels(client, bundle)
    assert subprocess.run([sys.executable, "-c", ENDLESS, bundle], timeout=120).returncode == 7


def test_the_bundle_with_tiles_runs(client):
    if client.properties.arch != "sm_90" and (client.name != "cpu" or platform.machine() != "x86_64"):
        pytest.skip("the stored code is for x86-64 and sm_90")
    bundle = FORMATS / "tiled-v1.bundle"
    a, b = (
        (np.arange(rows * cols) % 5).astype(np.float16).reshape(rows, cols)
        for rows, cols in ((70, 32), (32, 16))
    )
    c = client.array(np.full((70, 16), -1, np.float32))
    client.kernel(bundle, "product").launch(2, client.array(a), client.array(b), c)
    assert (c.numpy() == a @ b).all()

    x, y = client.array(np.arange(8, dtype=np.uint16).reshape(2, 4)), client.array(np.full(2, 77, np.uint32))
    pairs = client.kernel(bundle, "pairs")
    pairs.launch(2, x, y)
    assert y.numpy().tolist() == [0x30002, 0x70006]
    with pytest.raises(cubec.LaunchError, match="is viewed along axis 1"):
        pairs.launch(2, x.T, y)


def test_the_manifest_with_derived_maps_gives_a_header():
    artifacts = unpack((FORMATS / "tiled-v1.bundle").read_bytes(), "sample").artifacts
    (hopper,) = (each for each in artifacts if each.manifest["arch"] == "sm_90")
    del hopper.manifest["kernels"][1]  # A header refuses a kernel with views.
    header = hopper.header
    assert re.findall(r"SWIZZLE_32B, \{(.*?)\}", header) == ["16, 64", "16, 16"]
    assert len(re.findall(r"&params\.requested", header)) == 3
