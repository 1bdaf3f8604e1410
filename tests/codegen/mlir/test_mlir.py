import dataclasses
import re
import subprocess

import numpy as np
import pytest

import cubec
from cubec.codegen.mlir.dialects import FORMS
from cubec.codegen.mlir.workers import optimise
from cubec.driver.compilation import Compilation
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.options import CompileOptions
from cubec.target.cpu import cpu_target
from cubec.target.registry import by_format
from cubec.types import F16
from tests.helpers import EXAMPLES, ROOT, require
from tests.ir.formed import map_of, use_of
from tests.sampling import sampled

each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)

EVERY_FORM = """
kernel @k(%x: buffer<i32>, %f: buffer<f32>, %out: mut tensor<f64, 2>, %count: mut buffer<atomic<u32>>,
          %halves: mut buffer<atomic<f16>>) cube_dim(40) {
  %table: constant<u8, 3> = alloc [7, 0, 255]
  %own: local<f32, 4> = alloc
  %i = absolute_pos
  %a = load %x[%i]
  %at: index = cast %a
  %gathered = load %f[%at]
  %p = add %gathered, 1.5
  %byte = load %table[%i]
  %b: i32 = cast %byte
  %u: u32 = cast %a
  %w: u32 = cast %p
  %n: i32 = cast %p
  %s0 = sub %a, %b; %s1 = div %s0, %n; %s2 = rem %s0, %b; %s3 = min %s1, %s2; %s4 = max %s3, %n
  %s5 = abs %s4; %s6 = shr %s0, %s5
  %u0 = div %u, %w; %u1 = rem %u, %w; %u2 = min %u0, %u1; %u3 = max %u2, %w; %u4 = shl %u3, %u
  %u5 = shr %u4, %w; %u6 = count_ones %u5; %u7 = leading_zeros %u6; %u8 = trailing_zeros %u7
  %u9 = reverse_bits %u8
  %q: f32 = cast %s6
  %r: f32 = cast %u9
  %f0 = div %q, %p; %f1 = abs %f0; %f2 = sqrt %f1; %f3 = floor %f2; %f4 = ceil %f2; %f5 = trunc %p
  %f6 = copysign %f3, %f5; %f7 = neg %f4; %f8 = fma %f6, %f7, %r; %f9 = sub %f8, %p
  %f10 = mul %f9, nan(0x7F800001); %f11 = max %f9, %f10; %f12 = add %f11, -0.0
  %pair = vec %f12, %p
  %wide: vec<f64, 2> = cast %pair
  %narrow: vec<f32, 2> = cast %wide
  %sum = reduce_add %narrow
  store %own[1], %sum
  switch %a { case 1, -2 { store %own[1], 0.5 } }
  %cube = cube_pos
  switch %cube { case 2 { fence } }
  %kept = load %own[1]
  %total = plane_sum %kept
  %result: f64 = cast %total
  %odd = gt %a, 0
  if %odd { store %out[0, %i], %result }
  atomic_or %count[0], %u6
  atomic_cas %count[1], 0, 5
  %seen = atomic_load %count[2]
  atomic_store %count[3], %seen
  atomic_add %halves[0], 1.0
}"""


def every_formed_op():
    """But for the two that take no f16."""
    chosen = [
        op
        for op in OPS.values()
        if issubclass(op, ops.IntrinsicOp) and op not in (ops.CopyAsync, ops.MmaScaled)
    ]
    uses = "\n".join(f"if true {{ {use_of(op.opcode, F16)} }}" for op in chosen)
    params = f"%memory: mut buffer<f16>, %map: {map_of(F16)}, %at: index"
    return cubec.parse(f"kernel @k({params}) cube_dim(128) cluster_dim(2) {{\n{uses}\n}}")


def run(tool, text, *flags):
    done = subprocess.run([require(tool), *flags], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def lowered(module, target, arch, **options):
    stages = []
    Compilation(module, CompileOptions.choose(target, arch, **options), stages.append).run()
    return next(stage.text for stage in stages if stage.suffix == "mlir")


@sampled(one_in=3, per=["arch"])
@each_example
@pytest.mark.parametrize("arch", by_format()["mlir"].arch_choices)
def test_mlir_opt_accepts_the_examples(example, arch):
    code = cubec.compile(cubec.load(example), target="mlir", arch=arch).code
    assert f"@cube_{example.stem}" in run("mlir-opt", code)


def test_mlir_opt_accepts_every_form_in_the_table(monkeypatch):
    monkeypatch.setattr("cubec.codegen.cpu.emitter.MOST_STACK_BYTES", 0)
    module = cubec.parse(EVERY_FORM)
    texts = [
        lowered(module, *choice)
        for choice in [("mlir", "x86-64-v3"), ("mlir", "x86-64-v4"), ("ptx", "sm_90")]
    ]
    texts.append(lowered(every_formed_op(), "ptx", "sm_90", opt_level=0))
    assert "llvm.byval" in texts[-1] and "!llvm.struct<(f32, f32, f32, f32)>" in texts[-1]
    for text in texts:
        run("mlir-opt", text)
    used = set(re.findall(r"^ +(?:%\w+ = )?([a-z]+\.[\w.]+)", "\n".join(texts), re.MULTILINE))
    assert {name.partition(" ")[0] for name in FORMS} <= used


def test_the_printed_mlir_is_what_runs():
    """Upstream's own lowering and translation of the text must give the same results as ours."""
    module, cpu = cubec.parse(EVERY_FORM), cpu_target("host")
    mlir = cubec.compile(module, target="mlir").code
    lowering = ["--convert-vector-to-llvm", "--convert-to-llvm", "--reconcile-unrealized-casts"]
    llvm = run("mlir-translate", run("mlir-opt", mlir, *lowering), "--mlir-to-llvmir")
    ours = cubec.compile(module, target="obj")
    with optimise(llvm, cpu.triple, cpu.cpu, cpu.feature_string, 2) as optimised:
        code = optimised.object_code()

    def results(artifact):
        random = np.random.default_rng(1)
        x, f = random.integers(-5, 90, 111, np.int32), 50 * random.random(77, np.float32) + 1
        outputs = [np.full((1, 130), -1.0), np.array([0, 0, 9, 0], np.uint32), np.zeros(1, np.float16)]
        cubec.client("cpu").kernel(artifact).launch(3, x, f, *outputs)
        return [output.tolist() for output in outputs]

    expected = results(ours)
    assert expected[1][1:] == [5, 9, 9] and expected[2] == [120] and len(set(expected[0][0])) > 3
    assert results(dataclasses.replace(ours, code=code)) == expected


@pytest.mark.parametrize("example", ["saxpy", "mandelbrot"])
@pytest.mark.parametrize(
    ("arch", "instruction"),
    [
        ("x86-64-v3", r"vfmadd\d+ps.*%ymm"),
        ("x86-64-v4", r"vfmadd\d+ps.*%zmm"),
        ("aarch64", r"fmla\sv\d+\.4s"),
    ],
)
def test_units_become_vector_lanes(example, arch, instruction):
    module = cubec.load(ROOT / f"examples/{example}.cube")
    assert re.search(instruction, cubec.compile(module, target="asm", arch=arch, kernel=example).code)


@pytest.mark.parametrize("target", ["mlir", "llvm", "asm", "obj", "ptx"])
def test_a_compile_gives_the_same_code_every_time(target):
    first, second = (cubec.compile(cubec.parse(EVERY_FORM), target=target) for _ in range(2))
    assert first.code == second.code and first.manifest == second.manifest
