"""The pipelines as a whole."""

import pytest

import cubec
from cubec.diagnostics import InternalError
from cubec.driver.compilation import Compilation
from cubec.ir.core import Literal
from cubec.ir.module import Module
from cubec.options import CompileOptions, Mode
from cubec.passes import pipeline
from cubec.passes.context import Context
from cubec.passes.lowering.legality import is_basic
from cubec.passes.utils.cloning import clone_kernel
from tests.helpers import EXAMPLES
from tests.ir.texts import errors_of, kernel, round_trip
from tests.sampling import sampled

ARCHES = {"cpu": "host", "cuda": "sm_90", "metal": "apple7"}

# What the examples leave out: early returns, unrolled jumps, views, reports and odd constants.
AWKWARD = """
comptime %tile: index = 2
func @find(%b: buffer<f32>, %v: f32) -> index, bool {
  for %k in range(%tile) { %a = load %b[%k]; %hit = eq %a, %v; if %hit { return %k, true } }
  return 0, false
}
kernel @k(%x: buffer<f32>, %y: mut buffer<f32>, %h: mut buffer<e5m2>, %n: i32) cube_dim(8, 4) {
  %u = absolute_pos
  %p = slice %y, %u, 99
  %w: mut slice<vec<u16, 4>, global> = view %p
  unroll for %k in range(%tile) {
    %at, %found = call @find(%x, nan(0x7FC00001))
    if %found { continue }
    switch %n { case -1 { break } default { store %w[%at], 0xFFFF } }
  }
  loop { sync_cube; %more = lt %n, 0; if %more { continue }; break }
  %infinity: e5m2 = bitcast 0x7C: u8
  store %h[0], %infinity
  %total = plane_sum -0.0: f32
  print "{} {}", %total, 1: u64
}
"""


@pytest.mark.parametrize("platform", ARCHES)
def test_the_order_of_passes(platform):
    names = [step.name for step in CompileOptions.choose(arch=ARCHES[platform]).target.pipeline]
    for first, second, reason in pipeline.ORDERING:
        if first not in names or second not in names:
            assert {first, second} <= set(pipeline.known_passes())
            continue
        last_of_first = max(place for place, name in enumerate(names) if name == first)
        assert last_of_first < names.index(second), reason


@pytest.mark.parametrize("platform", ARCHES)
def test_level_0_checks_and_lowers_but_does_not_optimise(platform):
    names = {
        step.name for step in pipeline.pipeline_for(CompileOptions.choose(arch=ARCHES[platform], opt_level=0))
    }
    assert names >= {"check-support", "check-barriers", "guard-accesses", "legalize"}
    assert not names & {"fold", "cse", "dce", "forward-vars", "prove-bounds"}


def constants_of(function):
    return [
        (arg.ty, arg.value) for op in function.body.all_ops() for arg in op.args if isinstance(arg, Literal)
    ]


@sampled(one_in=3)
@pytest.mark.parametrize(
    ("source", "arch", "mode"),
    [
        *((path.read_text(), ARCHES["cuda"], "checked") for path in EXAMPLES),
        *((AWKWARD, arch, mode) for arch, mode in zip(ARCHES.values(), Mode, strict=True)),
    ],
    ids=[*(path.stem for path in EXAMPLES), *(f"awkward on {platform}" for platform in ARCHES)],
)
def test_the_text_reads_back_after_every_pass(source, arch, mode):
    module = cubec.parse(source)
    context = Context(CompileOptions.choose(arch=arch, mode=mode, opt_level=3), is_basic)
    for name in module.kernels:
        copy, text = clone_kernel(module.functions[name]), None
        for step in pipeline.pipeline_for(context.options):
            step.run(copy, context)
            if text != str(Module({name: copy})):
                text = round_trip(Module({name: copy}))
                assert constants_of(cubec.parse(text).functions[name]) == constants_of(copy), step.name
        assert all(is_basic(op, copy) for op in copy.body.all_ops())


def test_compiling_leaves_the_module_as_it_was():
    module = cubec.parse(AWKWARD)
    before = str(module)
    assert cubec.compile(module, target="msl") == cubec.compile(module, target="msl")
    assert str(module) == before


def _with_last_pass(monkeypatch, run):
    monkeypatch.setattr(pipeline, "METAL", (*pipeline.METAL, pipeline.Pass("odd", run)))


def test_a_pass_that_crashes_is_named(monkeypatch):
    _with_last_pass(monkeypatch, lambda kernel, context: 1 / 0)
    module = cubec.parse(kernel("fence"))
    with pytest.raises(InternalError, match="internal error in the pass odd: ZeroDivisionError") as caught:
        cubec.compile(module, target="msl")
    assert caught.value.reproducer == str(module)


def test_an_error_in_a_late_pass_stops_the_compile(monkeypatch):
    def refuse(kernel, context):
        raise cubec.CompileError.at(kernel.loc, "not this one")

    _with_last_pass(monkeypatch, refuse)
    with pytest.raises(cubec.CompileError, match="not this one"):
        cubec.compile(cubec.parse(kernel("fence")), target="msl")


def test_a_check_runs_wherever_it_is_in_the_pipeline(monkeypatch):
    def refuse(kernel, context):
        raise cubec.CompileError.at(kernel.loc, "not this one")

    idle, check = pipeline.Pass("idle", lambda *_: None), pipeline.Pass("odd", refuse, validates=True)
    monkeypatch.setattr(pipeline, "METAL", (idle, *pipeline.METAL, check))
    with pytest.raises(cubec.CompileError, match="not this one"):
        Compilation(cubec.parse(kernel("fence")), CompileOptions.choose("msl")).check()


def test_a_pass_that_breaks_the_ir_is_named_when_stages_are_observed(monkeypatch):
    _with_last_pass(monkeypatch, lambda kernel, context: kernel.body.adopt(kernel.body.statements()[:1]))
    module = cubec.parse(kernel("%a = neg %f; store %y[0], %a"))
    with pytest.raises(InternalError, match=r"(?s)internal error in the pass odd: .*not visible there"):
        Compilation(module, CompileOptions.choose("msl"), lambda stage: None).run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "pxt"}, "unknown target 'pxt'"),
        ({"target": "cuda"}, "'cuda' names a device"),
        ({"arch": "sm_90"}, "unknown msl architecture 'sm_90'"),
        ({"mode": "safe"}, "unknown mode 'safe'"),
        ({"opt_level": 4}, "unknown optimisation level 4"),
        ({"kernel": "g"}, "the module has no kernel 'g'"),
        ({"properties": cubec.properties("sm_90")}, "unknown msl architecture 'sm_90'"),
    ],
)
def test_wrong_options(options, message):
    (fault,) = errors_of(cubec.compile, cubec.parse(kernel("")), **{"target": "msl", **options})
    assert fault.message == message


def test_an_argument_of_the_wrong_type_gets_the_right_way():
    @cubec.kernel(cube_dim=1)
    def in_python():
        pass

    module = in_python.module()
    for call, remedy in (
        (lambda: cubec.compile(in_python, target="ptx"), "a Python kernel's .module"),
        (lambda: cubec.compile(module, target="ptx", properties="sm_90"), "give a name as arch="),
        (lambda: cubec.compile(module, target="ptx", opt_level="2"), "leave out the quotes"),
        (lambda: cubec.parse(b"kernel"), "cubec.load reads a file"),
    ):
        with pytest.raises(cubec.CompileError, match=remedy):
            call()
