import os
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

import cubec
from cubec import CompileError, DeviceError, TypeUsage
from cubec.cli.main import main
from cubec.target.cpu import cpu_target
from cubec.target.cuda import cuda_arch_for
from cubec.target.profiles import properties
from cubec.target.registry import by_format, target_of
from cubec.types import ELEMENTS


def test_each_format_has_a_default_architecture_and_one_target():
    found = {format: (target.default_arch, target.name) for format, target in by_format().items()}
    assert (
        found.items()
        >= {
            "ptx": ("sm_80", "cuda"),
            "msl": ("apple7", "metal"),
            **dict.fromkeys(["mlir", "llvm", "asm", "obj"], ("host", "cpu")),
        }.items()
    )


@pytest.mark.parametrize(
    ("call", "arch", "words"),
    [
        (properties, "SM90", "did you mean 'sm_90'"),
        (properties, "native", "CUDA driver"),
        (target_of, "x86_64", "did you mean 'x86-64'"),
        (cpu_target, "sm_90", "not a CPU"),
    ],
)
def test_a_wrong_arch(call, arch, words):
    with pytest.raises(CompileError, match=words):
        call(arch)


@pytest.mark.parametrize("arch", ["sm_90", "apple7", "host"])
def test_each_call_gives_a_fresh_profile(arch):
    before = properties(arch).to_json()
    edited = properties(arch)
    features = edited.features
    for part in features.plane, features.address_types, features.semantic_types, features.storage_types:
        part.clear()
    edited.memory.alignment = edited.hardware.max_bindings = 1
    assert properties(arch).to_json() == before


@pytest.mark.parametrize(
    ("arch", "integers", "floats"),
    [
        ("x86-64", "i8 i16 i32 i64 u8 u16 u32 u64 index", "f16 bf16 f32 f64"),
        ("sm_75", "i32 i64 u32 u64 index", "f16 bf16 f32 f64"),
        ("apple9", "i32 u32 index", "f32"),
    ],
)
def test_atomics(arch, integers, floats):
    every = {usage for usage in TypeUsage if usage.name.startswith("Atomic")}
    found = {name: set(properties(arch).type_usage(f"atomic<{name}>")) for name in ELEMENTS}
    assert {name: usages for name, usages in found.items() if usages} == {
        **dict.fromkeys(integers.split(), every),
        **dict.fromkeys(floats.split(), every - {TypeUsage.AtomicBitwise}),
    }


@pytest.mark.parametrize(("arch", "absent"), [("aarch64", []), ("sm_75", []), ("apple7", ["f64"])])
def test_elements(arch, absent):
    device = properties(arch)
    stored = [
        name for name in ELEMENTS if list(device.type_usage(name)) == [TypeUsage.Conversion, TypeUsage.Buffer]
    ]
    assert stored == ["tf32", "e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "ue8m0"]
    assert [name for name in ELEMENTS if not device.supports_type(name)] == absent


@pytest.mark.parametrize(
    ("major", "minor", "sm"),
    [(7, 5, 75), (8, 0, 80), (8, 7, 87), (9, 0, 90), (10, 1, 100), (10, 3, 103), (11, 0, 110), (13, 0, 121)],
)
def test_the_profile_for_a_gpu(major, minor, sm):
    assert cuda_arch_for(major, minor) == f"sm_{sm}"


def test_a_gpu_that_is_too_old():
    with pytest.raises(DeviceError, match=r"capability 7\.2, and cubec needs 7\.5"):
        cuda_arch_for(7, 2)


@pytest.mark.parametrize("arch", by_format()["obj"].arch_choices)
def test_llvm_uses_registers_as_wide_as_the_target_says(arch, capfd):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = cpu_target(arch)
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.feature_string)
    module = llvm.parse_assembly(
        "define <64 x i8> @f(<64 x i8> %a, <64 x i8> %b) { %c = add <64 x i8> %a, %b  ret <64 x i8> %c }"
    )
    adds = [line for line in machine.emit_assembly(module).splitlines() if "add" in line]
    assert len(adds) == 512 // target.vector_bits
    assert capfd.readouterr().err == ""  # where LLVM complains of names that it does not know


def test_the_host_turns_off_what_it_lacks():
    flags = cpu_target("host").feature_string.split(",")
    assert set(flags) >= set(llvm.get_host_cpu_features().flatten().split(","))


@pytest.mark.parametrize(
    ("system", "triple"), [("linux", "aarch64-unknown-linux-gnu"), ("darwin", "aarch64-apple-darwin")]
)
def test_the_triple_follows_the_system(monkeypatch, system, triple):
    monkeypatch.setattr(sys, "platform", system)
    assert cpu_target("aarch64").triple == triple


def test_only_the_host_counts_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 4, 9}, raising=False)
    assert properties("host").hardware.num_cpu_cores == 3
    assert properties("x86-64-v3").hardware.num_cpu_cores is None


def test_named_profiles_import_nothing_heavy():
    script = (
        "import sys, cubec\n"
        "for arch in 'sm_90', 'apple7', 'x86-64-v4':\n"
        "    cubec.DeviceProperties.from_json(cubec.properties(arch).to_json())\n"
        "print(*{'xdsl', 'numpy', 'llvmlite'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize(
    ("arch", "hint"),
    [
        ("sm_101", "did you mean 'sm_110'"),
        ("sm_101a", "did you mean 'sm_110'"),
        ("sm_70", "needs sm_75 or later"),
        ("sm_122", "did you mean 'sm_121'"),
        ("compute_89", "did you mean 'sm_89'"),
    ],
)
def test_the_hint_for_a_gpu_goes_by_its_compute_capability(arch, hint, capsys):
    with pytest.raises(cubec.CompileError, match=hint):
        cubec.properties(arch)
    with pytest.raises(cubec.CompileError, match=hint):
        cubec.compile(cubec.parse("kernel @k() cube_dim(1) { }"), target="ptx", arch=arch)
    assert main(["properties", arch]) == 2 and hint in capsys.readouterr().err
