"""Dumps from Python and from the environment, compiling on from one, and line info."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec.diagnostics import InternalError
from cubec.driver.compilation import Compilation
from cubec.lang import MutBuffer, absolute_pos, f32
from cubec.options import CompileOptions
from cubec.passes import pipeline
from tests.helpers import ROOT, require

SOFTMAX = ROOT / "examples" / "softmax.cube"
FILL = "kernel @k(%y: mut buffer<f32>) cube_dim(2) { %i = absolute_pos; store %y[%i], 1 }"


def stages_of(module, target, **options):
    stages = []
    Compilation(module, CompileOptions.choose(target, **options), stages.append).run()
    return stages


def folders(root="d"):
    return sorted(path.name for path in Path(root).glob("[!.]*"))


def test_an_edit_to_a_middle_dump_shows_in_the_result(cli):
    cli(f"compile {SOFTMAX} --target mlir --dump-ir d")
    (dump,) = Path("d").glob("*-prove-bounds.cube")
    Path("edited.cube").write_text(dump.read_text().replace("= recip ", "= div 100.0, "))
    arguments = "--arg x=zeros:8 --arg y=zeros:8 --arg cols=4"
    cli(f"run edited.cube --device cpu --cube-count 2 {arguments} --save y=y.npy")
    assert np.load("y.npy").tolist() == [25] * 8


def test_every_dump_gives_the_same_bits_even_with_fast_math():
    source = """kernel @k(%y: mut buffer<f32>) cube_dim(64) fast_math(allow_contraction) {
      %i = absolute_pos; %x = load %y[%i]
      %a = log1p %x; %b = mul %a, %x; %c = add %b, %a; store %y[%i], %c }"""
    client, results = cubec.client("cpu"), set()
    for text in {stage.text for stage in stages_of(cubec.parse(source), "mlir") if stage.suffix == "cube"}:
        y = client.array(np.linspace(0.1, 9, 128, dtype=np.float32))
        client.kernel(cubec.parse(text)).launch(2, y)
        results.add(y.numpy().tobytes())
    assert len(results) == 1


def test_no_dump_needs_support_for_an_arm_that_is_not_taken():
    source = """comptime %wide: bool = false
    kernel @k(%y: mut buffer<f32>) cube_dim(1) {
      if %wide { %d: f64 = const 1; %f: f32 = cast %d; store %y[0], %f } }"""
    for stage in stages_of(cubec.parse(source), "msl")[:4]:
        assert "double" not in cubec.compile(cubec.parse(stage.text), target="msl").code


def test_each_compile_gets_a_folder_even_on_a_cache_hit(monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", "cache")
    module = cubec.parse(FILL)
    cached = cubec.compile(module, target="msl")
    for _ in range(2):
        assert cubec.compile(module, target="msl", dump_ir=Path("d")) == cached
    (folder,) = Path("d").iterdir()
    assert re.fullmatch("k-apple7-[0-9a-f]{10}", folder.name)
    (last := max(folder.iterdir())).write_text("edited")
    cubec.compile(module, target="msl", dump_ir="d")
    assert (last.read_text(), last.with_suffix(".edited1.metal").read_text()) == (cached.code, "edited")
    cubec.compile(module, target="msl", mode="validate", dump_ir="d")
    cubec.compile(cubec.parse(FILL.replace(", 1 ", ", 2 ")), target="msl", dump_ir="d")
    cubec.compile(cubec.parse(FILL.replace("@k", "@" + "k" * 300)), target="msl", dump_ir="d")
    cubec.client("interp").kernel(module, dump_ir="d")
    assert len(folders()) == 5


def test_the_environment_reaches_the_command_and_kernels_in_python(cli, monkeypatch):
    @cubec.kernel(cube_dim=2)
    def größe(y: MutBuffer[f32]):
        y[absolute_pos()] = 3.0

    monkeypatch.setenv("CUBEC_DUMP_IR", "d")
    monkeypatch.setenv("CUBEC_LINE_INFO", "on")
    Path("k.cube").write_text(FILL)
    assert "[1. 1. 1. 1.]" in cli("run k.cube --device cpu --cube-count 2 --arg y=zeros:4").out
    y = cubec.client("cpu").array(np.full(4, -1, np.float32))
    größe.launch(2, y)
    assert y.numpy().tolist() == [3] * 4
    assert [name.partition("-")[0] for name in folders()] == ["gr__e", "k"]
    assert Path(__file__).name in max(Path("d", folders()[0]).glob("[0-9]*")).read_text()


def test_a_folder_that_is_used_again_loses_its_old_dumps_and_nothing_else(cli):
    Path("k.cube").write_text(FILL)
    Path("own.py").write_text("def größe(kernel): pass")
    Path("d/97-dce.cube").mkdir(parents=True)
    Path("d/98-fold.cube").symlink_to("../k.cube")
    for name in ("01-intro.cube", "02-notes.txt", "40-final.ptx.bak", "fold.cube"):
        Path("d", name).touch()
    others = folders()
    for line in (
        "compile --target ptx",
        "compile --target asm",
        "compile --target msl",
        "opt --passes own.py:größe",
    ):
        assert cli(f"{line} k.cube --dump-ir d").status == 0
    assert folders() == sorted([*others, "00-input.cube", "01-unchanged-by-own-gr__e.cube"])
    cli("opt k.cube --dump-ir d")
    assert folders() == ["00-input.cube", *others]


def test_no_edit_to_a_dump_is_lost(cli):
    Path("d").mkdir()
    Path("d/00-input.cube").write_text("never a dump")
    assert cli("opt saxpy.cube --passes inline,dce --dump-ir d").status == 0
    Path("d/00-input.cube").write_text("first")
    Path("d/02-unchanged-by-dce.cube").write_text("last")
    for _ in range(2):
        assert cli("opt saxpy.cube --dump-ir d").status == 0
    texts = {name: Path("d", name).read_text() for name in folders()}
    assert "kernel @saxpy" in texts.pop("00-input.cube")
    assert texts == {
        "00-input.edited1.cube": "never a dump",
        "00-input.edited2.cube": "first",
        "02-unchanged-by-dce.edited1.cube": "last",
    }


def test_names_that_clean_to_the_same_get_folders_of_their_own():
    names = ["k", "K", "é", "è", "..", "a.b", "a_b", "数" * 200, "数" * 201]
    module = cubec.parse("\n".join(f"kernel @{name}() cube_dim(1) {{ }}" for name in names), "../../x.cube")
    for name in (*names, None):
        cubec.compile(module, target="msl", kernel=name, opt_level=0, dump_ir="d")
    assert len({name.lower() for name in folders()}) == len(names) + 1
    assert all(re.fullmatch(r"\w[\w+-]{,99}", name, re.ASCII) for name in folders())
    assert folders(".") == ["d", "saxpy.cube"]


@pytest.mark.parametrize(("given", "words"), [(True, "the path of a folder"), ("saxpy.cube", "cannot make")])
def test_a_wrong_folder(given, words):
    with pytest.raises(cubec.CompileError, match=words):
        cubec.compile(cubec.parse(FILL), target="msl", dump_ir=given)


def _instructions(code):
    lines = (re.sub(r"\s*(//|#).*", "", line) for line in code.splitlines())
    notes = r"\s*(\.loc\s|\.file|\.cfi_|\.section\s+\.debug|\.Ltmp|\.Lfunc|\$L__(tmp|func)|$)"
    return [line for line in lines if not re.match(notes, line)]


@pytest.mark.parametrize(
    ("target", "mark"), [("ptx", r"\.loc\s+1 8 5"), ("asm", r"\.loc\s+1 8 5"), ("msl", r'saxpy.cube":8:5')]
)
def test_line_info_changes_no_instruction(target, mark):
    module, arch = cubec.load("saxpy.cube"), "x86-64-v3" if target == "asm" else None
    plain, placed = (
        cubec.compile(module, target=target, arch=arch, kernel="saxpy", line_info=on).code
        for on in (False, True)
    )
    assert re.search(mark, placed) and not re.search(r"\bloc\b", plain)
    assert _instructions(placed) == _instructions(plain)


def test_the_assembler_takes_line_info_for_any_file_name():
    module = cubec.parse(FILL, 'a "b"\\ é\n.cube')
    Path("k.ptx").write_text(cubec.compile(module, target="ptx", line_info=True).code)
    subprocess.run([require("ptxas"), "-arch=sm_80", "-lineinfo", "k.ptx", "-o", "k.cubin"], check=True)
    assert b".debug_line" in Path("k.cubin").read_bytes()


def test_upstream_mlir_takes_line_info():
    code = cubec.compile(cubec.parse(FILL, 'a "b".cube'), target="mlir", line_info=True).code
    printed = subprocess.check_output([require("mlir-opt"), "--mlir-print-debuginfo"], input=code, text=True)
    assert '.cube":1:65)' in printed


def test_a_crash_in_python_leaves_a_reproducer(monkeypatch):
    monkeypatch.setattr(pipeline, "METAL", (pipeline.Pass("odd", lambda kernel, context: 1 / 0),))
    with pytest.raises(InternalError, match="in the pass odd") as caught:
        cubec.compile(cubec.parse(FILL), target="msl", opt_level=1)
    reproducer = Path(caught.value.__notes__[0].split()[-1])
    assert "$ cubec compile FILE --target msl --arch apple7 --mode checked -O1" in reproducer.read_text()
    assert str(cubec.load(reproducer)) == str(cubec.parse(FILL))


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("cube_dim", ["64", "8, 4, 2"])
def test_the_last_dump_still_shows_that_a_branch_on_plane_pos_keeps_planes_whole(cube_dim, opt_level):
    source = f"""kernel @k(%y: mut buffer<f16>) cube_dim({cube_dim}) {{
      %s: shared<f16, 256> = alloc; %plane = plane_pos; %first = eq %plane, 0
      if %first {{ %r: vec<f16, 2> = ldmatrix %s[0]; %item = extract %r, 0; store %y[0], %item }} }}"""
    stages = stages_of(cubec.parse(source), "ptx", opt_level=opt_level)
    last = [stage.text for stage in stages if stage.suffix == "cube"][-1]
    assert "ldmatrix" in cubec.compile(cubec.parse(last), target="ptx").code
    for wrong in (last.replace(", 32 ", ", 16 "), last.replace("= unit_pos_x", "= absolute_pos_x")):
        with pytest.raises(cubec.CompileError, match="needs every unit of the plane"):
            cubec.compile(cubec.parse(wrong), target="ptx")


@pytest.mark.parametrize("choice", ["", "--kernel saxpy"])
def test_the_dump_of_a_python_file_quotes_its_lines(cli, choice):
    assert (
        cli(f"compile {ROOT / 'examples' / 'in_python.py'} {choice} --target msl -O0 --dump-ir d").status == 0
    )
    assert " // y[i] = fma(a, x[i], y[i])\n" in Path("d/00-input.cube").read_text()
