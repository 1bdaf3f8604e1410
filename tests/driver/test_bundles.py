"""Writing bundles, choosing from them, and refusing bad ones."""

import copy
import hashlib
import struct
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import cubec
from cubec import CompileError, DeviceError
from cubec.artifact.bundle import Bundle, pack, unpack
from cubec.clients.choosing import best_artifact
from cubec.target.cpu import cpu_target
from tests.driver.kernels import SAXPY, TEXT, check_saxpy, filled
from tests.helpers import FORMATS

VERSION_1 = FORMATS / "saxpy-v1.bundle"


@pytest.fixture(scope="module")
def artifact():
    return cubec.compile(cubec.parse(TEXT), target="obj", mode="validate")


def labelled(artifact, code=None, **fields):
    return cubec.Artifact(code or artifact.code, artifact.manifest | fields)


def sealed(body, version=1):
    return struct.pack("<8sI", b"\x89CUBEC\r\n", version) + hashlib.sha256(body).digest() + body


def test_a_saved_artifact_loads_whatever_the_file_is_called(cpu, file, artifact):
    artifact.save(file)
    kernel = cpu.kernel(file)
    assert (kernel.artifact, filled(kernel)) == (artifact, 2)
    with pytest.raises(CompileError, match="cannot set mode"):
        cpu.kernel(file, mode="checked")


def test_what_cannot_be_saved(file, artifact):
    with pytest.raises(CompileError, match="cannot write the bundle"):
        artifact.save("missing/out")
    with pytest.raises(CompileError, match="no code to save"):
        cubec.client("interp").kernel(file).artifact.save("out")


def test_the_command_gives_the_same_bytes_for_any_order(cli, file):
    assert cli("bundle fill.cube --arch sm_90 --arch apple8 --arch aarch64 -o a") == (0, "", "")
    assert cli("bundle fill.cube --arch aarch64 --arch sm_90 --arch apple8 --arch sm_90 -o b").status == 0
    assert Path("a").read_bytes() == Path("b").read_bytes()
    held = [each.manifest["target"] for each in unpack(Path("a").read_bytes(), "a").artifacts]
    assert held == ["obj", "ptx", "msl"]
    cli("compile a --target msl").assert_failed(1, "a: error: this is a bundle")


def test_the_command_writes_nothing_unless_all_compile(cli, file):
    file.write_text(TEXT.replace("f32", "f64"))
    outcome = cli("bundle fill.cube --arch apple7 --arch apple9 --arch sm_80 -o out")
    outcome.assert_failed(1, "apple7 does not support")
    assert "apple9 does not support" in outcome.err
    assert not Path("out").exists()


def test_run_takes_a_bundle_with_no_compiler(cli, file, python):
    assert cli(f"bundle {SAXPY} --arch host --mode validate -O1 -o two").status == 0
    line = "run two --device cpu --cube-count 1 --arg x=zeros:4 --arg y=zeros:4 --arg a=inf"
    output = python(f"""
        import sys
        from cubec.cli.main import main
        print(main("{line} --kernel saxpy4".split()), {{"xdsl", "lark"}} & set(sys.modules))
    """)
    assert output == "y = [nan nan nan nan]\n0 set()\n"
    cli(line).assert_failed(2, "choose a kernel with --kernel: saxpy, saxpy4")
    cli(f"{line} --kernel saxpy -O2").assert_failed(1, "cannot set opt_level")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_bundle_of_version_1_runs(device):
    if sys.platform != "linux" or not any(each.client_name.startswith(device) for each in cubec.devices()):
        pytest.skip(f"this is not a Linux machine with {device}")
    client = cubec.client(device)
    check_saxpy(client, client.kernel(VERSION_1))


@pytest.mark.parametrize(
    ("target", "held", "device", "chosen"),
    [
        ("ptx", "sm_75 sm_100 sm_86 sm_80", "sm_90", "sm_86"),
        ("ptx", "sm_90 sm_100 sm_120", "sm_100", "sm_100"),
        ("ptx", "sm_80 sm_90a", "sm_90", "sm_90"),
        ("ptx", "sm_80 sm_90a", "sm_100", "sm_80"),
        ("ptx", "sm_80 sm_100a", "sm_103", "sm_80"),
        ("ptx", "sm_80 sm_100 sm_120", "sm_110", "sm_100"),
        ("msl", "apple9 apple7 apple8", "apple8", "apple8"),
    ],
)
def test_a_gpu_takes_the_newest_that_it_can_run(artifact, target, held, device, chosen):
    others = [
        labelled(artifact, f".target {arch}\n", target=target, arch=arch.removesuffix("a"))
        for arch in held.split()
    ]
    gpu = SimpleNamespace(target=target, chip=device, can_load=lambda *given: True)
    assert best_artifact(Bundle("b", (artifact, *others)), "fill", gpu).manifest["arch"] == chosen


@pytest.mark.parametrize(("level", "chosen"), [("x86-64",) * 2, ("x86-64-v3", "host"), ("x86-64-v4",) * 2])
def test_a_cpu_takes_the_widest_that_it_can_run(cpu, artifact, monkeypatch, level, chosen):
    extras = tuple(f"extra{number}" for number in range(20)) * (level != "x86-64")
    targets = {arch: cpu_target(arch) for arch in ("aarch64", "x86-64-v4", "x86-64", "x86-64-v3")}
    targets["host"] = replace(targets["x86-64-v3"], features=targets["x86-64-v3"].features + extras)
    machine = replace(targets[level], features=targets[level].features + extras)
    monkeypatch.setattr("cubec.runtime.cpu.linker.cpu_target", lambda _: machine)
    held = [
        labelled(artifact, arch=arch, triple=target.triple, cpu_features=target.features)
        for arch, target in targets.items()
    ]
    assert best_artifact(Bundle("b", held), "fill", cpu._device).manifest["arch"] == chosen


@pytest.mark.parametrize("device", ["cpu", "interp"])
def test_when_nothing_fits_the_error_lists_what_there_is(file, artifact, device):
    held = labelled(artifact, cpu_features=["warp-drive"]), labelled(artifact, target="ptx", arch="sm_80")
    file.write_bytes(pack(held))
    with pytest.raises(DeviceError, match=r"nothing in fill.cube, .* obj for host \(.*\), ptx for sm_80; "):
        cubec.client(device).kernel(file)


def test_any_cut_or_changed_byte_is_an_error(cpu, file, artifact):
    data = pack([artifact])
    for place in [*range(6, 50), *range(50, len(data), 97)]:
        for bad in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            file.write_bytes(bad)
            with pytest.raises(CompileError, match=r"the bundle (is damaged|has version)"):
                cpu.kernel(file)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x89CU", "it is cut short"),
        (b"\x89PNG\r\n\x1a\n", "not UTF-8"),
        (sealed(b"", version=2), "has version 2, but this cubec reads up to version 1"),
        (sealed(b'[{"manifest": {"version": 7}}]'), "a manifest in the bundle has version 7"),
        (sealed(b"[" * 100_000), "damaged"),
        (sealed(b"\xff"), "damaged"),
        (sealed(b"[]\n"), "does not match its code"),
        (sealed(b'[{"manifest": 3}]'), "index[0].manifest is not an object"),
    ],
    ids=range(8),
)
def test_a_foreign_or_newer_file_is_an_error(cli, file, data, words):
    file.write_bytes(data)
    cli("run fill.cube --device cpu --cube-count 1").assert_failed(1, words)


def test_code_that_does_not_link_is_an_error(cpu, file, artifact):
    for code in (b"cube_fill\0 is no object file", artifact.code[:-200], "text"):
        labelled(artifact, code).save(file)
        with pytest.raises(DeviceError, match=r"cannot link|object file"):
            cpu.kernel(file)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def test_any_wrong_field_of_a_manifest_is_an_error_of_ours(cpu, file, artifact):
    manifest = copy.deepcopy(artifact.manifest)
    del manifest["cpu_features"][2:]

    def loads():
        file.write_bytes(pack([cubec.Artifact(artifact.code, manifest)]))
        try:
            return bool(cpu.kernel(file))
        except cubec.CubecError:
            return False

    assert loads()
    for holder, key in list(places(manifest)):
        sound = holder[key]
        for holder[key] in (None, -1, 1.5, 1 << 64, [None]):
            assert not loads(), key
        # These have the right shape, so some may load. None may raise another's exception.
        for holder[key] in (type(sound)(), {int: 1 << 62, str: "odd"}.get(type(sound), sound)):
            loads()
        if isinstance(holder, dict):
            del holder[key]
            loads()
        holder[key] = sound
