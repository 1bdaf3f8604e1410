"""Where a GPU has one instruction for what others expand, it is used, and it gives the same bits."""

import re

import numpy as np
import pytest

import cubec
from cubec.runtime.dtypes import dtype_of
from tests.codegen.ptx.test_ptx import assemble, ptx
from tests.helpers import known_to_ptxas
from tests.lang.running import client_or_skip


def mapping(source, target, *lines):
    """A kernel that makes each `%r` from `%a` and `%b`."""
    return f"""
    kernel @k(%x: buffer<{source}>, %y: buffer<{source}>, %out: mut buffer<{target}>) cube_dim(64) {{
      %i = absolute_pos; %a = load %x[%i]; %b = load %y[%i]
      {"; ".join(lines)}
      store %out[%i], %r
    }}"""


def cast(source, target, lanes):
    source, target = (f"vec<{each}, {lanes}>" if lanes > 1 else each for each in (source, target))
    return mapping(source, target, f"%r: {target} = cast %a")


def halves(other="%b", ty="u32"):
    return mapping(ty, ty, "%low = mul %a, %b", f"%high = mul_hi %a, {other}", "%r = xor %low, %high")


NATIVE = {
    "to e4m3": (cast("f32", "e4m3", 1), "sm_89", "cvt.rn.satfinite.e4m3x2.f32", 1),
    "to four e5m2": (cast("f32", "e5m2", 4), "sm_89", "cvt.rn.satfinite.e5m2x2.f32", 2),
    "from e5m2": (cast("e5m2", "f32", 1), "sm_89", "cvt.rn.f16x2.e5m2x2", 1),
    "from four e4m3": (cast("e4m3", "f32", 4), "sm_89", "cvt.rn.f16x2.e4m3x2", 2),
    "maximum": (mapping("f32", "f32", "%r = maximum %a, %b"), "sm_80", "max.NaN.f32", 1),
    "minimum": (mapping("f32", "f32", "%r = minimum %a, %b"), "sm_80", "min.NaN.f32", 1),
    "both halves": (halves(), "sm_75", "mul.wide.u32 wide", 1),
    "both halves of two": (halves(ty="vec<u32, 2>"), "sm_75", "mul.wide.u32 wide", 2),
}
"""A kernel, the first architecture with its instruction, that instruction, and how often it is needed."""
_BEFORE = {"sm_89": "sm_86", "sm_80": "sm_75"}


@pytest.mark.parametrize("name", NATIVE)
def test_it_is_used_from_the_first_architecture_that_has_it(name, tmp_path):
    text, arch, instruction, count = NATIVE[name]
    code = ptx(text, arch).code
    assert code.count(instruction) == count
    if arch in _BEFORE:
        assert instruction not in ptx(text, _BEFORE[arch]).code
    assemble(code, known_to_ptxas(arch), tmp_path)


def test_halves_of_different_products_stay_apart():
    code = ptx(halves(other="%a")).code
    assert "mul.wide.u32 wide" not in code and "mul.hi.u32" in code


@pytest.mark.parametrize("name", NATIVE)
def test_a_gpu_gives_what_the_interpreter_does(name):
    text, results = NATIVE[name][0], []
    source, _, target = re.findall(r"buffer<(?:vec<)?(\w+)", text)
    x, y = np.random.default_rng(0).integers(256, size=(2, 1 << 14), dtype=np.uint8).view(dtype_of(source))
    if source == "f32":
        x[:2048] = np.linspace(-600, 600, 2048)
        x[:8], y[:8] = [0, -0.0, np.nan, 1, np.inf, -np.inf, 6e4, 2**-10], [-0.0, 0, 1, np.nan, 1, 1, 1, 1]
    for client in (client_or_skip("cuda"), cubec.client("interp")):
        out = client.array(np.ones(len(x), dtype_of(target)))
        client.kernel(cubec.parse(text)).launch(len(x) // 64, client.array(x), client.array(y), out)
        with np.errstate(invalid="ignore"):
            results.append(out.numpy().astype(np.float64))
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(*(np.signbit(each[~np.isnan(each)]) for each in results))


def test_a_copy_from_past_the_end_ignores_its_source(tmp_path):
    text = """
    kernel @k(%x: buffer<vec<f32, 4>>, %y: mut buffer<vec<f32, 4>>) cube_dim(64) {
      %i = absolute_pos; %own = unit_pos; %stage: shared<vec<f32, 4>, 64> = alloc; %queue = pipeline_new
      copy_async %queue, %stage[%own], %x[%i]
      pipeline_commit %queue; pipeline_wait %queue, 0
      %r = load %stage[%own]; store %y[%i], %r
    }"""
    code = ptx(text, "sm_80").code
    assert len(re.findall(r"cp\.async\.cg\.shared\.global \[.*\], \[.*\], 16, %p\d+;", code)) == 1
    assert float(re.search(r"\.version (\S+)", code)[1]) >= 7.5
    assemble(code, known_to_ptxas("sm_80"), tmp_path)
