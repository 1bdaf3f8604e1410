"""Which profiles take each op, and the least that its PTX asks of the driver."""

import re

import pytest

import cubec
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.target.cuda import drop_arch_specific
from cubec.target.device import MMA_FEATURES
from tests.sampling import sampled
from tests.tensor_cores.checkers import PROFILES, ptx, ptxas, since
from tests.tensor_cores.snippets import kernel

KEPT = "; %e = extract %d, 0; %wide: f32 = cast %e; store %x[%unit], %wide"
AMPERE, HOPPER, WGMMA = since("sm_80"), since("sm_90"), ["sm_90"]
USES = {
    "mma": (PROFILES, "%d = mma %h4, %h2, %f4" + KEPT),
    "mma of k 16": (AMPERE, "%d = mma %h8, %h4, %f4" + KEPT),
    "mma of fp8": (since("sm_89"), "%d = mma %e16, %e8, %f4" + KEPT),
    "mma_scaled": (["sm_120"], "%d = mma_scaled %e16, %e8, %f4, %scale, %scale" + KEPT),
    "ldmatrix": (PROFILES, "%d: vec<f16, 8> = ldmatrix %s[0]" + KEPT),
    "ldmatrix_transposed": (PROFILES, "%d: vec<f16, 2> = ldmatrix_transposed %s[0]" + KEPT),
    "stmatrix": (HOPPER, "stmatrix %w[0], 1: f32"),
    "stmatrix_transposed": (HOPPER, "stmatrix_transposed %s[0], 1: vec<f16, 4>"),
    "pipeline_new": (AMPERE, "pipeline_new"),
    "copy_async": (AMPERE, "copy_async %p, %w[0], %x[0]"),
    "pipeline_commit": (AMPERE, "pipeline_commit %p"),
    "pipeline_wait": (AMPERE, "pipeline_wait %p, 7"),
    "pipeline_arrive": (AMPERE, "pipeline_arrive %p, %b[1]"),
    "barrier_init": (AMPERE, "barrier_init %b[0], 1"),
    "barrier_arrive": (AMPERE, "barrier_arrive %b[0]"),
    "barrier_wait": (AMPERE, "%token = barrier_arrive %b[0]; barrier_wait %b[0], %token"),
    "barrier_wait_parity": (AMPERE, "barrier_wait_parity %b[0], 3; barrier_wait_parity %b[1], 0"),
    "barrier_arrive_expect": (HOPPER, "barrier_arrive_expect %b[0], 1024"),
    "barrier_arrive_at": (HOPPER, "barrier_arrive_at %b[0], 0"),
    "tma_load": (HOPPER, "tma_load %s[0], %map[-1, 0], %b[0]"),
    "tma_multicast": (HOPPER, "tma_multicast %s[0], %map[0, 0], %b[0], 1"),
    "tma_store": (HOPPER, "tma_store %map[0, 0], %s[0]"),
    "tma_commit": (HOPPER, "tma_commit"),
    "tma_wait": (HOPPER, "tma_wait 0"),
    "fence_async": (HOPPER, "fence_async"),
    "sync_cluster": (HOPPER, "sync_cluster"),
    "sync_warpgroups": (WGMMA, "sync_warpgroups 1"),
    "wgmma_tile": (WGMMA, "%q: tile<f16, 64> = wgmma_tile %s[0], 0; wgmma %acc, %q, %q, %leads"),
    "wgmma": (WGMMA, "wgmma %acc, 1: vec<f16, 8>, %t, true"),
    "wgmma_fence": (WGMMA, "wgmma_fence"),
    "wgmma_commit": (WGMMA, "wgmma_commit"),
    "wgmma_wait": (WGMMA, "wgmma_wait 7"),
    "registers_lower": (HOPPER, "registers_lower 24"),
    "registers_raise": (HOPPER, "registers_raise 256"),
}
VERSIONS = ["6.2", "6.3", "6.4", "6.5", *(f"7.{n}" for n in range(9)), *(f"8.{n}" for n in range(9))]


def test_every_op_has_a_use():
    formed = {name for name, op in OPS.items() if issubclass(op, ops.IntrinsicOp)}
    assert {name for name in formed - set(USES) if not name.startswith("matrix_")} == set()


@sampled(one_in=len(PROFILES), per=["name"])
@pytest.mark.parametrize(("name", "arch"), [(name, arch) for name in USES for arch in USES[name][0]])
def test_the_ptx_asks_for_no_more_than_it_needs(name, arch):
    code = ptx(cubec.parse(kernel(USES[name][1])), arch)
    assert not (done := ptxas(code)).returncode, f"{arch}: {done.stderr}"
    version = re.search(r"\.version (.*)", code)[1]
    earlier = code.replace(f".version {version}", f".version {VERSIONS[VERSIONS.index(version) - 1]}")
    assert ptxas(earlier).returncode, f"{arch} does not need {version}"
    if f".target {arch}a" in code:
        assert ptxas(code.replace(f".target {arch}a", f".target {arch}")).returncode


@pytest.mark.parametrize(("arch", "space"), [("sm_90", "cluster"), ("sm_100", "cta"), ("sm_120", "cta")])
def test_a_copy_to_the_cubes_own_memory_says_so_where_it_can(arch, space):
    """On sm_120 the assembler turns a copy to the cluster's memory into a call of the driver's."""
    code = ptx(cubec.parse(kernel(USES["tma_load"][1])), arch)
    assert f"tensor.2d.shared::{space}.global" in code
    assert not (done := ptxas(code)).returncode, done.stderr


@pytest.mark.parametrize("name", USES)
def test_the_other_devices_refuse_it(name):
    arches, body = USES[name]
    module = cubec.parse(kernel(body))
    others = {
        **{arch: "ptx" for arch in PROFILES if arch not in arches},
        "x86-64-v3": "llvm",
        "apple9": "msl",
    }
    for arch, target in others.items():
        with pytest.raises(cubec.CompileError, match=rf"(?s)<text>:\d:.*{arch}") as compiled:
            cubec.compile(module, target=target, arch=arch)
    with pytest.raises(cubec.CompileError) as interpreted:
        cubec.client(f"interp:{arch}").kernel(module)
    assert str(interpreted.value) == str(compiled.value)


def test_a_later_gpu_gets_nothing_that_is_for_one_chip_alone():
    for arch in HOPPER:
        later = cubec.properties(arch)
        drop_arch_specific(later.features)
        for name in ("mma_scaled", "wgmma_fence", "registers_lower"):
            with pytest.raises(cubec.CompileError):
                cubec.compile(cubec.parse(kernel(USES[name][1])), target="ptx", properties=later)


@pytest.mark.parametrize(("held", "a"), [(36, "%q"), (32, "%h8")])
def test_the_assembler_takes_the_longest_accumulator_that_the_check_does(held, a):
    def compiled(held):
        body = f"%long: local<f32, {held}> = alloc; %q: tile<f16, 64> = wgmma_tile %s[0], 0; wgmma_fence; "
        body += f"wgmma %long, {a}, %q, true; wgmma_commit; wgmma_wait 0; %v = load %long[3]; store %x[0], %v"
        return ptx(cubec.parse(kernel(body, units=1024)), "sm_90")

    assert not ptxas(compiled(held)).returncode
    with pytest.raises(cubec.CompileError, match="needs 66 registers, but each unit of @k starts with 64"):
        compiled(held + 4)


@pytest.mark.parametrize("arch", [*PROFILES, "apple7", "x86-64"])
def test_a_saved_profile_keeps_its_products(arch, tmp_path):
    profile = cubec.properties(arch)
    profile.save(tmp_path / "profile.json")
    assert cubec.DeviceProperties.load(tmp_path / "profile.json").features == profile.features


def edited(tmp_path, old, new):
    cubec.properties("sm_90").save(path := tmp_path / "profile.json")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return cubec.DeviceProperties.load(path)


def test_a_product_that_is_taken_out_of_a_profile_is_refused(tmp_path):
    profile = edited(tmp_path, '"f16 * f16 + f32 64x8x16",', "")
    with pytest.raises(cubec.CompileError, match=r"does not support wgmma of f16 \* f16 \+ f32 64x8x16"):
        cubec.compile(cubec.parse(kernel(USES["wgmma"][1])), target="ptx", properties=profile)
    assert [name for name in MMA_FEATURES if not profile.features.has(name)] == ["scaled_mma"]


@pytest.mark.parametrize(
    "product",
    [
        "7",
        "null",
        '["f16"]',
        '""',
        '"f16 * f16 + f32"',
        '"half * f16 + f32 64x8x16"',
        '"f16 * f16 + f32 64x0x16"',
        '"f16 * f16 + f32 64x8x16 scaled by 0 ue8m0"',
        '"f16 * f16 + f32 64x8x16 scaled by 1 scale"',
        '"buffer<f16> * f16 + f32 64x8x16"',
        '"vec<f16, 2> * f16 + f32 64x8x16"',
        '"f16 * pipeline + f32 64x8x16"',
    ],
)
def test_a_bad_product_is_reported_at_its_place(tmp_path, product):
    with pytest.raises(cubec.CompileError, match=r"(?s)profile.json:\d+:\d+.*each product of .*wgmma"):
        edited(tmp_path, '"f16 * f16 + f32 64x8x16"', product)


@pytest.mark.parametrize(
    ("old", "new"), [('"scaled_mma": []', '"scaled_mma": true'), ('"stmatrix": true', '"stmatrix": []')]
)
def test_a_feature_of_the_wrong_kind_is_reported(tmp_path, old, new):
    with pytest.raises(cubec.CompileError, match=old.split('"')[1]):
        edited(tmp_path, old, new)
