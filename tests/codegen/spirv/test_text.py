"""The text, the binary and the manifest agree with each other, and with Khronos's tools."""

import re
import subprocess

import numpy as np
import pytest

import cubec
from tests.codegen.spirv.profiles import PROFILES, profile, validate
from tests.helpers import ROOT, require

EXAMPLES = sorted(ROOT.glob("examples/*.cube"))
ODD_LITERALS = """kernel @odd(%x: mut buffer<f32>, %y: mut buffer<f64>, %z: mut buffer<i64>) cube_dim(1) {
  store %x[0], -inf; store %x[1], nan; store %x[2], 1e-45; store %x[3], -0.0; store %x[4], 0.1
  store %y[0], inf; store %y[1], 5e-324; store %y[2], 0.1; store %z[0], -9223372036854775807
}"""
PLANE_SUM = """kernel @k(%x: mut buffer<f32>) cube_dim(64) {
  %i = absolute_pos; %v = load %x[%i]
  %sum = plane_sum %v
  store %x[%i], %sum
}"""
PRODUCT = """kernel @k(%x: buffer<f16>, %y: mut buffer<f32>) cube_dim(32) {
  %a: matrix<f16, 16, 16, a> = alloc; %b: matrix<f16, 16, 16, b> = alloc; %c: matrix<f32, 16, 16, acc> = alloc
  matrix_load %a, %x[0], 16, 1; matrix_load %b, %x[0], 1, 16
  matrix_mma %c, %a, %b, %c
  matrix_store %c, %y[0], 16, 1
}"""


def tool(name, given, *arguments):
    done = subprocess.run([require(name), *arguments, "-", "-o", "-"], input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def canonical(code):
    """With its ids numbered in the order of their first use."""
    numbers, text = {}, tool("spirv-dis", code, "--raw-id", "--no-header", "--no-indent").decode()
    return re.sub(r"%\d+", lambda found: f"%{numbers.setdefault(found[0], len(numbers))}", text)


@pytest.mark.parametrize("source", [*EXAMPLES, ODD_LITERALS], ids=[*(x.stem for x in EXAMPLES), "literals"])
def test_the_text_assembles_to_the_binary(source):
    module = cubec.parse(source) if isinstance(source, str) else cubec.load(source)
    for each in profile(), profile(add=["float_controls2", "subnormals_f32", "atomic_add_f32"]):
        text, binary = (cubec.compile(module, target=x, properties=each).code for x in ("spvasm", "spirv"))
        validate(binary)
        assert canonical(tool("spirv-as", text.encode(), "--target-env", "vulkan1.3")) == canonical(binary)


def test_the_validator_can_refuse():
    text = cubec.compile(cubec.parse(PLANE_SUM), target="spvasm").code.replace("OpFAdd", "OpIAdd")
    with pytest.raises(AssertionError, match="IAdd"):
        validate(tool("spirv-as", text.encode(), "--target-env", "vulkan1.3"))


def compiled(text, properties):
    return cubec.compile(cubec.parse(text), target="spvasm", properties=properties)


@pytest.mark.parametrize(
    ("name", "size", "is_emulated"),
    [("8", 8, True), ("32", 32, False), ("128", 128, False), ("none", None, True)],
)
def test_the_manifest_has_the_subgroup_size_and_the_shared_memory_of_emulation(name, size, is_emulated):
    (kernel,) = compiled(PLANE_SUM, PROFILES[name]).manifest["kernels"]
    assert (kernel.get("subgroup_size"), kernel["plane_dim"]) == (size, 32)
    assert kernel["shared_bytes"] == 256 * is_emulated


def test_the_manifest_requires_only_what_the_code_uses():
    plain = "kernel @k(%x: mut buffer<{0}>, %a: {0}) cube_dim(1) {{ %b = fma %a, %a, %a; store %x[0], %b }}"
    found = [compiled(plain.format(ty), PROFILES["32"]).manifest["requires"] for ty in ("i32", "f32", "f64")]
    assert found == [[], ["fused_fma"], ["float64"]]


@pytest.mark.parametrize("count", [30, 31, 62, 63])
def test_params_that_outgrow_the_push_constants_move_to_memory(count):
    names = [f"%p{number}" for number in range(count - 3)]
    stores = "; ".join(f"store %x[{number}], {name}" for number, name in enumerate(names))
    text = (
        f"kernel @k(%x: mut buffer<u32>, {', '.join(f'{x}: u32' for x in names)}) cube_dim(1) {{ {stores} }}"
    )
    for name, room in ("8", 128), ("32", 256):
        (kernel,) = compiled(text, PROFILES[name]).manifest["kernels"]
        fits = 8 + kernel["params_bytes"] <= room
        assert kernel.get("params_in_memory", False) == (not fits)
        assert kernel["push_constant_bytes"] == (8 + kernel["params_bytes"] if fits else 16)


def test_matrices_are_the_drivers_where_it_has_them():
    native, emulated = (compiled(PRODUCT, each) for each in (PROFILES["32"], profile()))
    assert "OpCooperativeMatrixMulAddKHR" in native.code and "CooperativeMatrix" not in emulated.code
    (product,) = native.manifest["cooperative_matrices"]
    assert product in map(str, PROFILES["32"].features.cooperative_matrices)
    assert "cooperative_matrices" not in emulated.manifest


def test_code_for_other_matrices_is_refused(vulkan):
    own, size = vulkan.properties, vulkan.properties.hardware.plane_size_max
    other = profile((size, size), ["cooperative_matrix"], matrices=[(16, 16, 4)], like=own)
    module = cubec.parse(PRODUCT.replace("cube_dim(32)", f"cube_dim({size}) plane_dim({size})"))
    with pytest.raises(cubec.DeviceError, match=r"its code requires .*f16.*which the device lacks"):
        vulkan.kernel(cubec.compile(module, target="spirv", properties=other))


def test_a_guarded_load_from_one_address_is_not_made(vulkan):
    text = """kernel @k(%x: buffer<u32>, %y: mut buffer<u32>, %far: index) cube_dim(8) {
      %i = absolute_pos
      for %n in range(%far) { %v = load %x[%far]; store %y[%i], %v; break }
    }"""
    y = vulkan.array(np.full(16, 7, np.uint32))
    vulkan.kernel(cubec.parse(text), opt_level=0).launch(2, vulkan.empty(0, np.uint32), y, 2**31)
    assert not y.numpy().any()
