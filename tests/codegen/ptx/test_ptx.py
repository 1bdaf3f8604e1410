import json
import re
import subprocess
import sys

import numpy as np
import pytest

import cubec
from cubec.codegen.ptx.workarounds import avoid_assembler_bugs
from cubec.target.registry import by_format
from tests.helpers import EXAMPLES, ROOT, check_snapshot, known_to_ptxas, require
from tests.sampling import sampled

PROFILES = by_format()["ptx"].arches
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)


def ptx(text, arch="sm_90", **options):
    return cubec.compile(cubec.parse(text), target="ptx", arch=arch, **options)


def assemble(code, arch, folder):
    (folder / "kernel.ptx").write_text(code)
    command = [require("ptxas"), "-v", "-arch", arch, "kernel.ptx"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@sampled(one_in=6, per=["arch"])
@each_example
@pytest.mark.parametrize("arch", PROFILES)
def test_ptxas_accepts_the_examples_without_spills(example, arch, tmp_path):
    code = cubec.compile(cubec.load(example), target="ptx", arch=known_to_ptxas(arch)).code
    report = assemble(code, arch, tmp_path)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}


@each_example
@pytest.mark.parametrize(("mode", "opt_level"), [("validate", 0), ("unchecked", 3)])
def test_ptxas_accepts_other_modes_and_levels(example, mode, opt_level, tmp_path):
    code = cubec.compile(cubec.load(example), target="ptx", mode=mode, opt_level=opt_level).code
    assert "Compiling entry function" in assemble(code, "sm_80", tmp_path)


@each_example
def test_snapshot(example):
    check_snapshot(f"ptx/{example.stem}.ptx", cubec.compile(cubec.load(example), target="ptx").code)


def test_vectors_move_in_one_instruction():
    code = cubec.compile(cubec.load(ROOT / "examples/saxpy.cube"), target="ptx", kernel="saxpy4").code
    assert re.findall(r"(?:ld|st)\.global\S*", code) == ["ld.global.v4.b32"] * 2 + ["st.global.v4.b32"]


MULTIPLY_ADD = """
kernel @k(%x: mut buffer<f32>) cube_dim(32) {attributes} {{
  %i = absolute_pos
  %v = load %x[%i]
  %square = mul %v, %v
  %sum = add %square, %v
  %root = sqrt %sum
  store %x[%i], %root
}}"""


def test_nothing_is_fused_or_approximate_unasked():
    code = ptx(MULTIPLY_ADD.format(attributes="")).code
    # Only the explicit rounding mode stops ptxas from fusing them.
    assert re.findall(r"\t(\w+\.\S*f32)", code) == ["mul.rn.f32", "add.rn.f32", "sqrt.rn.f32"]


def test_fast_math_takes_the_approximate_instructions():
    code = ptx(MULTIPLY_ADD.format(attributes="fast_math")).code
    assert re.findall(r"\t(\w+\.\S*f32)", code) == ["fma.rn.f32", "sqrt.approx.ftz.f32"]


@pytest.mark.parametrize(("items", "dynamic"), [(12288, 0), (12289, 49168)])
def test_shared_memory_over_48_kib_is_dynamic(items, dynamic, tmp_path):
    artifact = ptx(f"""kernel @k(%out: mut buffer<f32>, %at: index) cube_dim(32) {{
      %s: shared<f32, {items}> = alloc
      %i = unit_pos
      store %s[%i], 1.0
      sync_cube
      %v = load %s[%at]
      store %out[%i], %v
    }}""")
    assert artifact.manifest["kernels"][0]["dynamic_shared_bytes"] == dynamic
    assert (".extern .shared" in artifact.code) == bool(dynamic)
    assemble(artifact.code, "sm_90", tmp_path)


@pytest.mark.parametrize("where", ["header", "named", "unnamed"])
@pytest.mark.parametrize(("limit", "may_wrap"), [(-2, True), (2**31 - 1, True), (704, False)])
def test_the_assembler_may_not_unroll_a_short_loop_whose_test_may_wrap(where, limit, may_wrap):
    latch = {
        "header": "",
        "named": "$L__BB0_2: // %next\n    //   in Loop: Header=BB0_1 Depth=1\n",
        "unnamed": "// %bb.2: //   in Loop: Header=BB0_1 Depth=1\n",
    }[where]
    code = avoid_assembler_bugs(
        "$L__BB0_1: // %short_for\n    // =>This Inner Loop Header: Depth=1\n\tadd.s32 \t%r1, %r1, -4;\n"
        f"{latch}\tsetp.lt.u32 \t%p1, %r1, {limit};\n\t@%p1 bra \t$L__BB0_1;\n"
    )
    assert ("nounroll" in code) == may_wrap


@pytest.mark.parametrize(("bounds", "is_long"), [("%n", True), ("%few", False), ("0, %few, %n", True)])
def test_the_assembler_may_unroll_only_a_loop_that_cannot_wrap(bounds, is_long):
    code = ptx(f"""kernel @k(%x: mut buffer<f32>, %n: index) cube_dim(1) {{
      %few = min %n, 1000
      %product: var<f32> = alloc 1.0
      for %k in range({bounds}) {{
        %a = load %x[%k]; %p = load %product; %q = mul %p, %a; store %product, %q
      }}
      %all = load %product
      store %x[0], %all
    }}""").code
    targets = re.finditer(r"bra(?:\.uni)? \t(\S+);", code)
    loops = {each[1] for each in targets if code.index(f"{each[1]}:") < each.start()}
    assert loops
    assert all(f'{label}:\n\t.pragma "nounroll";' in code for label in loops) == is_long


def test_plane_masks_come_from_ballots():
    code = ptx("""kernel @k(%x: mut buffer<f32>) cube_dim(64) {
      %i = absolute_pos
      %v = load %x[%i]
      %positive = gt %v, 0.0
      if %positive { %sum = plane_sum %v; store %x[%i], %sum }
    }""").code
    assert "vote.sync.ballot" in code and "activemask" not in code


def test_any_name_becomes_an_ascii_symbol(tmp_path):
    artifact = ptx("\n".join(f"kernel @{name}() cube_dim(1) {{ }}" for name in ("größe", "a.b", "a_b", "0")))
    symbols = [kernel["symbol"] for kernel in artifact.manifest["kernels"]]
    assert re.findall(r"\.entry (\w+)", artifact.code) == symbols
    assert len(set(symbols)) == 4 and artifact.code.isascii()
    assemble(artifact.code, "sm_90", tmp_path)


def test_another_host_launches_it_from_the_manifest_alone(tmp_path):
    cupy = pytest.importorskip("cupy", reason="needs CuPy and a CUDA device")
    command = [sys.executable, "-m", "cubec", "compile", ROOT / "examples/softmax.cube", "--target", "ptx"]
    printed = subprocess.run([*command, "--manifest", tmp_path / "m.json"], capture_output=True, check=True)
    (tmp_path / "softmax.ptx").write_bytes(printed.stdout)
    (kernel,) = json.loads((tmp_path / "m.json").read_text())["kernels"]

    rows, cols = 37, 1009
    x = np.random.default_rng(0).standard_normal((rows, cols), np.float32)
    given = {"x": cupy.asarray(x), "y": cupy.full(x.shape, -1, np.float32), "cols": cols}
    scalar = {"u32": np.uint32, "u64": np.uint64}
    by_role = {
        "pointer": lambda param: given[param["name"]],
        "length": lambda param: scalar[param["type"]](given[param["name"]].size),
        "scalar": lambda param: scalar[param["type"]](given[param["name"]]),
    }
    function = cupy.RawModule(path=str(tmp_path / "softmax.ptx")).get_function(kernel["symbol"])
    params = tuple(by_role[param["role"]](param) for param in kernel["params"])
    function((rows,), tuple(kernel["cube_dim"]), params, shared_mem=kernel["dynamic_shared_bytes"])

    weights = np.exp(x, dtype=np.float64)
    np.testing.assert_allclose(given["y"].get(), weights / weights.sum(axis=1, keepdims=True), rtol=2e-6)
