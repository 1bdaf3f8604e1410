"""NVIDIA's assembler judges the CUDA tables: it takes an instruction just where a profile advertises it."""

import subprocess

import pytest

from cubec.target.profiles import properties
from cubec.target.registry import by_format
from tests.helpers import known_to_ptxas, require

every_arch = pytest.mark.parametrize("arch", by_format()["ptx"].arches)

TENSOR_COPY = "cp.async.bulk.tensor.3d.shared::cta.global.{}.mbarrier::complete_tx::bytes [s], {}"
FEATURES = {
    "fence": "fence.sc.gpu",
    "copy_async": "cp.async.ca.shared.global [s], [%p], 16",
    "cube_cluster": "barrier.cluster.arrive",
    "tma.base": TENSOR_COPY.format("tile", "[%p, {%r, %r, %r}], [s]"),
    "tma.im2col_wide": TENSOR_COPY.format("im2col::w", "[%p, {%r, %r, %r}], [s], {%h, %h}"),
    "tma.swizzle_atomicity": "tensormap.replace.tile.swizzle_atomicity.global.b1024.b32 [%p], 1",
}
TYPES = {
    "barrier": "mbarrier.init.shared.b64 [s], 32",
    "barrier_token": "mbarrier.arrive.shared.b64 %p, [s]",
    "pipeline": "cp.async.commit_group",
    "tensor_map": "prefetch.tensormap [%p]",
}


def assembles(tmp_path, arch, instruction, *, shared=1024, constant=4):
    target = known_to_ptxas(arch) + "a" * (int(arch.removeprefix("sm_")) >= 90)
    source = tmp_path / "probe.ptx"
    source.write_text(f"""
        .version {"9.4" if arch == "sm_107" else "9.0"}
        .target {target}
        .address_size 64
        .const .align 4 .b8 c[{constant}];
        .visible .entry probe(.param .u64 p) {{
            .shared .align 128 .b8 s[{shared}];
            .reg .b64 %p; .reg .b32 %r; .reg .b16 %h;
            ld.param.u64 %p, [p]; mov.u32 %r, %tid.x; mov.u16 %h, 0;
            {instruction};
            ret;
        }}""")
    command = [require("ptxas"), f"-arch={target}", source, "-o", tmp_path / "probe.cubin"]
    return subprocess.run(command, capture_output=True).returncode == 0


@every_arch
def test_features(tmp_path, arch):
    features = properties(arch).features
    accepted = {name: assembles(tmp_path, arch, instruction) for name, instruction in FEATURES.items()}
    assert accepted == {name: features.has(name) for name in FEATURES}


@every_arch
def test_opaque_and_semantic_types(tmp_path, arch):
    accepted = {name: assembles(tmp_path, arch, instruction) for name, instruction in TYPES.items()}
    assert accepted == {name: properties(arch).supports_type(name) for name in TYPES}


@every_arch
def test_constant_memory(tmp_path, arch):
    limit = properties(arch).hardware.max_constant_memory_size
    use = "ld.const.u32 %r, [c]; st.global.u32 [%p], %r"
    assert assembles(tmp_path, arch, use, constant=limit)
    assert not assembles(tmp_path, arch, use, constant=limit + 4)


# Before sm_90a, ptxas holds static shared memory to 48 KiB.
@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_103", "sm_107", "sm_110", "sm_120", "sm_121"])
def test_shared_memory(tmp_path, arch):
    limit = properties(arch).hardware.max_shared_memory_size
    use = "st.volatile.shared.u32 [s], %r"
    assert assembles(tmp_path, arch, use, shared=limit)
    assert not assembles(tmp_path, arch, use, shared=limit + 1024)
