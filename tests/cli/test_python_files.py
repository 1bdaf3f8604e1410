import json
from pathlib import Path

import numpy as np
import pytest

from tests.cli.calling import shell

HEAD = """\
from typing import TypeVar
import cubec
from cubec.lang import *
T = TypeVar("T")
"""
FILL = """
@cubec.kernel(cube_dim="block", mode="validate")
def fill(y: MutBuffer[Vec[T, "width"]], width: Comptime[int], block: Comptime[int] = 4):
    y[absolute_pos()] = 7
"""
OTHER = FILL.replace("def fill", "def other")
COMPILE = "compile k.py --target msl -D T=f32 -D width=4"


def write(text):
    Path("k.py").write_text(HEAD + text)


@pytest.mark.parametrize("extra", ["", "--time-passes"])
def test_d_sets_types_and_comptime_parameters(cli, extra):
    write(FILL + OTHER)
    line = f"compile k.py --kernel other --target msl -D T=f16 -D width=2 -D block=96 --manifest m {extra}"
    assert "half2" in cli(line).out
    (kernel,) = json.loads(Path("m").read_text())["kernels"]
    assert (kernel["name"], kernel["cube_dim"]) == ("other", [96, 1, 1])


@pytest.mark.parametrize("text", ["{move}" + FILL, FILL + "{move}"], ids=["first", "last"])
def test_a_file_that_changes_folder_moves_no_path_of_the_command(cli, text):
    Path("sub").mkdir()
    Path("sub/out").write_text("precious")
    write(text.format(move="import os; os.chdir('sub')\n"))
    assert cli(f"{COMPILE} -o out").status == 0
    assert "float4" in Path("out").read_text()
    assert Path("sub/out").read_text() == "precious"


@pytest.mark.parametrize(("extra", "mode"), [("", "validate"), ("--mode checked", "checked")])
def test_the_decorator_gives_the_default_mode(cli, extra, mode):
    write(FILL)
    assert cli(f"{COMPILE} --manifest m {extra}").status == 0
    assert json.loads(Path("m").read_text())["options"]["mode"] == mode


def test_a_kernel_with_no_mode_faults_however_it_is_compiled(cli):
    write("@cubec.kernel(cube_dim=2)\ndef fill(y: MutBuffer[f32]):\n    y[absolute_pos()] = 7\n")
    assert cli("compile k.py --target msl --manifest m").status == 0
    assert json.loads(Path("m").read_text())["options"]["mode"] == "validate"
    assert cli("bundle k.py --arch host -o k.bundle").status == 0
    for source in "k.py", "k.bundle":
        cli(f"run {source} --device cpu --cube-count 2 --arg y=zeros:3").assert_failed(1, "index 3")


def test_main_does_not_run_and_prints_stay_out_of_the_code(cli):
    write(FILL + 'print("loading")\nif __name__ == "__main__":\n    print("working")\n')
    done = cli(COMPILE)
    assert (done.status, done.err) == (0, "loading\n")
    assert "float4" in done.out
    assert "loading" not in done.out


def test_a_tuned_kernel_takes_its_values_from_d(cli):
    write('@cubec.autotune({"width": [1, 2]})' + FILL)
    assert "float4" in cli(COMPILE).out


def test_run_and_bundle(cli):
    write(FILL)
    launch = "--device cpu --cube-count 2 --arg y=zeros:16 --save y=y.npy"
    assert cli("bundle k.py -D T=i32 -D width=2 --arch host --arch sm_80 -o k.bundle").status == 0
    for source, dtype in ("k.py -D T=u8 -D width=2", np.uint8), ("k.bundle", np.int32):
        assert cli(f"run {source} {launch}").status == 0
        np.testing.assert_array_equal(np.load("y.npy"), np.full(16, 7, dtype), strict=True)


def test_d_takes_text_words_and_names_of_the_file(cli):
    write("""
def twice(x): return 2 * x
@cubec.kernel(cube_dim=2)
def k(y: MutBuffer[f32], f: Comptime[object], text: Comptime[str], on: Comptime[bool], a: Comptime[float]):
    y[absolute_pos()] = f(a) + len(text) + 100 * on
""")
    given = "-D f=twice -D text=twice -D on=false -D a=0.25"
    assert cli(f"run k.py {given} --device cpu --cube-count 2 --arg y=zeros:4 --save y=y.npy").status == 0
    assert np.load("y.npy").tolist() == [5.5] * 4


@pytest.mark.parametrize(
    ("text", "extra", "words"),
    [
        ("def f():\n    return 1 / 0\nf()\n", "", "k.py:6:5: error: ZeroDivisionError: division by zero"),
        ("import no_such_module\n", "", "k.py:5:1: error: ModuleNotFoundError"),
        ("raise SystemExit(0)\n", "", "k.py:5:1: error: SystemExit"),
        ("def f(:\n", "", "k.py:5:7: error: SyntaxError"),
        ("", "", "it has no kernel"),
        (FILL, "--kernel fil", "did you mean 'fill'?"),
        (FILL, "-D blok=2", "did you mean 'block'?"),
        (FILL, "-D block=big", "-D block=big is not a valid int"),
        (FILL.replace(" = 4", ""), "", "fill needs a value for block"),
        (FILL.replace("= 7", "= seven"), "", "'seven' is not defined"),
    ],
)
def test_faults_in_the_file(cli, text, extra, words):
    write(text)
    done = cli(f"{COMPILE} {extra}")
    done.assert_failed(1, words)
    assert "src/cubec" not in done.err


def compiled_kernels(cli, line):
    done = cli(f"{line} -o /dev/null --manifest -")
    assert done.status == 0, done.err
    return {kernel["name"]: kernel for kernel in json.loads(done.out)["kernels"]}


SEVERAL = """
def make(units):
    @cubec.kernel(cube_dim=units)
    def made(y: MutBuffer[f32]):
        y[0] = 1
    return made

small, large = make(8), make(64)
again = small
"""


def test_every_kernel_is_compiled_with_the_choices_that_it_has(cli):
    write(FILL + OTHER)
    together = compiled_kernels(cli, COMPILE)
    assert list(together) == ["fill", "other"]
    assert together["fill"] == compiled_kernels(cli, f"{COMPILE} --kernel fill")["fill"]
    cli(f"{COMPILE} -D widht=2").assert_failed(1, "has no choice 'widht'")
    cli("run k.py --device cpu --cube-count 1").assert_failed(2, "choose a kernel with --kernel: fill, other")


def test_the_kernels_of_a_factory_take_their_top_level_names(cli):
    write(SEVERAL)
    kernels = compiled_kernels(cli, "compile k.py --target ptx")
    assert {name: each["cube_dim"][0] for name, each in kernels.items()} == {"small": 8, "large": 64}
    assert cli("bundle k.py --arch host -o k.bundle").status == 0
    done = cli("run k.bundle --device cpu --kernel large --cube-count 2 --arg y=zeros:2")
    assert done.out == "y = [1. 0.]\n"


def test_kernels_that_differ_in_mode_need_one_for_all(cli):
    write(SEVERAL + '@cubec.kernel(cube_dim=1, mode="checked")\ndef wide(y: MutBuffer[f64]): y[0] = 1\n')
    cli("compile k.py --target ptx").assert_failed(2, "large has validate, wide has checked); give --mode")
    assert len(compiled_kernels(cli, "compile k.py --target ptx --mode validate")) == 3
    table = [line.split() for line in cli("check k.py --arch sm_90 --arch apple7").out.splitlines()[:3]]
    assert table == [
        ["small", "large", "wide"],
        ["sm_90", *["ok"] * 3],
        ["apple7", "ok", "ok", "no", "[1-2]"],
    ]


def test_an_edit_to_an_imported_module_counts(folder):
    (folder / "code").mkdir()
    (folder / "code" / "k.py").write_text(HEAD + "import helper\n" + FILL.replace("= 7", "= helper.VALUE"))
    for value in ("1234", "5678"):
        (folder / "code" / "helper.py").write_text(f"VALUE = {value}\n")
        line = "cubec compile code/k.py --target msl -D T=i32 -D width=1"
        assert value in shell(line, CUBEC_CACHE="on", CUBEC_CACHE_DIR=str(folder / "cache")).out
    assert len(list(folder.glob("cache/*.cubec-entry"))) == 2
