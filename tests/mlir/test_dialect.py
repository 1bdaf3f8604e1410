"""The cube dialect, as xDSL's own tools see it."""

import re
import subprocess
import sys

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, FloatAttr, f32
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern
from xdsl.utils.exceptions import VerifyException
from xdsl.xdsl_opt_main import xDSLOptMain

import cubec
from cubec.ir import core, dialect
from cubec.ir.dialect.exporting import print_mlir
from cubec.ir.functions import Source
from cubec.ir.module import parse_with
from cubec.tools.conformance.suite import Status, all_cases
from cubec.tools.conformance.trial import Subject, Trial
from tests.helpers import EXAMPLES, FORMATS, require
from tests.ir.test_every_op import in_func, outline, statements
from tests.sampling import sampled


@pytest.fixture
def xdsl_opt(tmp_path):
    def run(module, passes="cse,dce", locations=False):
        source, result = tmp_path / "in.mlir", tmp_path / "out.mlir"
        source.write_text(print_mlir(module, locations), encoding="utf-8")
        xDSLOptMain(
            args=[str(source), "-p", passes, "-o", str(result), *["--print-debuginfo"] * locations]
        ).run()
        return cubec.load(result)

    return run


def in_kernel(body, params="%y: mut buffer<f32>, %f: f32, %n: i32"):
    return cubec.parse(f"kernel @k({params}) cube_dim(32) {{\n{body}\n}}")


def opcodes(module):
    return [op.opcode for op in module.functions["k"].body.all_ops()]


def numbered(module):
    """Its text, but for the names of values."""
    return re.sub(r"%[\w.]+", "%", str(module))


@sampled(one_in=3)
@pytest.mark.parametrize("opcode", core.OPS)
def test_an_op_reads_back_the_same(opcode):
    module = cubec.parse(in_func("\n".join(statements(opcode))))
    exported = dialect.to_xdsl(module).clone()
    exported.verify()
    assert outline(dialect.from_xdsl(exported)) == outline(module)
    assert outline(cubec.parse(print_mlir(module, False))) == outline(module)


@pytest.mark.parametrize("ty", ["f16", "bf16", "f32", "f64", "e4m3", "tf32", "vec<f32, 2>"])
def test_float_literals_keep_their_bits(ty, xdsl_opt):
    numbers = ["0.0", "-0.0", "0.1", "nan", "0.013671875", "1e-7", "1.5"]
    numbers += {"f32": ["nan(0x7F800001)", "-inf", "1e-45", "3.4028235e38"], "f64": ["5e-324"]}.get(ty, [])
    module = in_kernel("\n".join(f"store %y[0], {each}" for each in numbers), f"%y: mut buffer<{ty}>")
    bits = [
        [op.args[-1].value for op in each.functions["k"].body.all_ops()]
        for each in (module, xdsl_opt(module))
    ]
    assert bits[0] == bits[1]


def test_integer_literals_and_attributes_are_kept(xdsl_opt):
    module = cubec.parse(
        """func @größe() { }
      kernel @k.größe(%größe_1: mut noalias aligned contiguous tensor<u64, 2>, %n: u8)
      cube_dim(4, 2) index(64) plane_dim(8) max_registers(64) fast_math(not_nan) {
      for %k in range(%n, 0, -1) { store %größe_1[18446744073709551615, 0], 18446744073709551615 padded }
      call @größe()
      unroll for %k in range(3, 0, -1) { print "é \\" {}", -128: i8 }
    }""".replace(")\n      cube_dim", ") cube_dim")
    )
    after = xdsl_opt(module)
    assert numbered(after) == numbered(module) and "%größe_1" in str(after)


def test_tiles_and_their_attributes_are_kept(xdsl_opt):
    module = cubec.load(FORMATS / "tiles-v1.cube")
    assert numbered(xdsl_opt(module, "cse")).count("tile_") == numbered(module).count("tile_")
    assert numbered(xdsl_opt(module, "")) == numbered(module)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_compiles_to_the_same_code_after_cse_and_dce(path, xdsl_opt):
    module = cubec.load(path)
    after = xdsl_opt(module)
    assert after.kernels == module.kernels
    codes = [cubec.compile(each, target="ptx", arch="sm_90").code for each in (module, after)]
    assert codes[0] == codes[1]


@sampled(one_in=90)
@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_a_conformance_case_gives_the_same_bits_after_cse_and_dce(case, xdsl_opt, monkeypatch):
    subject = Subject(cubec.client("interp"), emulated=True)
    before = case.run(subject)
    if before.status is Status.SKIPPED:
        pytest.skip(before.reasons[0])

    # These expect a refusal of arrays that nothing uses, which CSE and DCE would rightly delete.
    passes = "" if case.name.startswith("limits/too_much_memory") else "cse,dce"

    def load(self, text, constants=None, **options):
        module = parse_with(Source(text, "<text>"), constants or {})
        return self.client.kernel(xdsl_opt(module, passes, locations=True), **options)

    monkeypatch.setattr(Trial, "load", load)
    after = case.run(subject)
    assert after.status is Status.PASSED, after.reasons
    assert after == before


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("%a = neg %f; %b = neg %f; %c = add %a, %b; %d = exp %f; store %y[0], %c", "neg add store"),
        ("%a = load %y[1]; %b = load %y[1]; %c = add %a, %b; store %y[0], %c", "load add store"),
        ("%a = load %y[0]; sync_cube; %b = load %y[0]; %c = add %a, %b; store %y[0], %c", None),
        ("%a = plane_sum %f; if true { %b = plane_sum %f; %c = add %a, %b; store %y[0], %c }", None),
        ("%a: var<f32> = alloc %f; %b: var<f32> = alloc %f; store %a, 1; store %b, 2", None),
        ("%a: shared<f32, 4> = alloc; %b = load %y[0] padded; %v: var<f32> = alloc %f; %c = load %v", ""),
        ("%may_fault = load %y[9]", None),
        ("loop { }", None),
    ],
)
def test_cse_and_dce_follow_the_declared_effects(body, left, xdsl_opt):
    module = in_kernel(body)
    assert opcodes(xdsl_opt(module)) == (opcodes(module) if left is None else left.split())


def test_a_pattern_rewrites_a_kernel():
    class DoubleByAdding(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if isinstance(op, dialect.OPS["mul"]):
                x, factor = op.operands
                if isinstance(factor.owner, dialect.OPS["literal"]) and factor.owner.value_attr == FloatAttr(
                    2, f32
                ):
                    rewriter.replace(op, dialect.OPS["add"].create(operands=[x, x], result_types=[x.type]))

    exported = dialect.to_xdsl(
        in_kernel("%i = absolute_pos; %a = mul %f, 2; %b = mul %a, 3; store %y[%i], %b")
    )
    PatternRewriteWalker(DoubleByAdding()).rewrite_module(exported)
    exported.verify()
    module, y = dialect.from_xdsl(exported), np.full(64, -1, np.float32)
    cubec.client("cpu").kernel(module).launch(2, y, 1.5, 0)
    assert opcodes(module) == ["absolute_pos", "add", "mul", "store"] and y.tolist() == [9] * 64


_KERNEL = """"cube.kernel"() <{{sym_name = "k", cube_dim = array<i64: 32>}}> ({{
^bb0(%y: !cube.buffer<f32, mut>, %f: f32, %n: i32, %i: index, %c: i1):
  {}
}}) : () -> ()"""
_Y = "!cube.buffer<f32, mut>"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('%r = "cube.add"(%f, %n) : (f32, i32) -> f32', "i32"),
        ('%r = "cube.add"(%f, %f) : (f32, f32) -> i32', "i32"),
        ('"cube.add"(%f, %f) : (f32, f32) -> ()', "gives f32"),
        ('%r = "cube.add"(%f) : (f32) -> f32', "2 operands"),
        (f'%r = "cube.load"(%y) : ({_Y}) -> f32', "subscript"),
        ('%r = "cube.load"() : () -> f32', "operands of load"),
        ('%r = "cube.load"(%f, %i) : (f32, index) -> f32', "load"),
        (f'%r = "cube.load"(%y, %i) <{{padded, inbounds}}> : ({_Y}, index) -> f32', "cannot be"),
        ('%r = "cube.add"(%f, %f) <{approx}> : (f32, f32) -> f32', "approx"),
        ('"cube.print"(%f) : (f32) -> ()', "text"),
        ('"cube.print"(%f) <{text = "{} {}"}> : (f32) -> ()', "2"),
        ('"cube.break"() : () -> ()', "not inside a loop"),
        ('"cube.if"(%c) ({}) : (i1) -> ()', "2 regions"),
        ('"cube.for"(%i, %i, %i) ({}) : (index, index, index) -> ()', "takes index"),
        ('"cube.switch"(%n, %n) <{case_sizes = array<i64: 1>}> ({}, {}) : (i32, i32) -> ()', "literals only"),
        ('"cube.call"() <{callee = @g}> : () -> ()', "@g is not defined"),
        ('"cube.return"(%f) : (f32) -> ()', "0 are declared"),
        ('%r = "cube.literal"() <{value = 2 : i32}> : () -> f32', "must be a f32"),
        ('%r = "cube.literal"() <{value = "300"}> : () -> ui8', "300"),
        ('%r = "cube.cast"(%f) : (f32) -> i7', "no type i7"),
        ('%r = "cube.neg"(%s) : (f32) -> f32 %s = "cube.neg"(%f) : (f32) -> f32', "%s is not visible"),
    ],
)
def test_the_verifier_and_the_reader_refuse_the_same(line, cause):
    text, context = _KERNEL.format(line), Context()
    context.load_dialect(Builtin)
    context.load_dialect(dialect.Cube)
    with pytest.raises(VerifyException, match=cause):
        Parser(context, text).parse_module().verify()
    with pytest.raises(cubec.CompileError, match=cause) as error:
        cubec.parse(text)
    assert error.value.diagnostics[0].location.line == 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('%r = "cube.sqr"(%f) : (f32) -> f32', "cube.sqrt"),
        ('%r = "arith.addf"(%f, %f) : (f32, f32) -> f32', "arith.addf cannot stand"),
        ('%r = "cube.alloc"() : () -> !cube.shared<f32>', "shared<f32, 256>"),
        ("%r = cube.add %f, %f : f32", "custom"),
    ],
)
def test_what_is_not_of_the_dialect_is_refused_at_its_line(line, cause):
    with pytest.raises(cubec.CompileError, match=cause) as error:
        cubec.parse(_KERNEL.format(line))
    assert error.value.diagnostics[0].location.line == 3


def _piped(*commands):
    text = None
    for command in commands:
        text = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return text


_CUBEC = [sys.executable, "-m", "cubec", "opt"]
_SOFTMAX = next(str(path) for path in EXAMPLES if path.stem == "softmax")


def test_the_commands_make_a_pipeline_that_keeps_places():
    xdsl = [sys.executable, "-m", "xdsl.tools.xdsl_opt", "-p", "cse,dce", "--print-debuginfo"]
    text = _piped([*_CUBEC, _SOFTMAX, "--emit", "mlir", "--line-info"], xdsl, [*_CUBEC, "-"])
    assert "kernel @softmax(%x: buffer<f32>" in text and re.search(
        r'= exp .* loc\(".*softmax.cube", \d+', text
    )


def test_mlir_opt_reads_and_prints_it():
    command = [require("mlir-opt"), "--allow-unregistered-dialect", "--mlir-print-op-generic"]
    text = _piped([*_CUBEC, _SOFTMAX, "--emit", "mlir"], command)
    assert numbered(cubec.parse(text)) == numbered(cubec.parse(print_mlir(cubec.load(_SOFTMAX), False)))
