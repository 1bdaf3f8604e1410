"""A Python kernel's dump reads like handwritten IR, and stands in for the kernel."""

import pickle
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec.ir.parsing.formatter import format_text
from cubec.ir.printer import print_module
from cubec.lang import Buffer, MutBuffer, Tensor, absolute_pos, f32, f64, i32


@cubec.kernel(cube_dim=2)
def peak(x: Tensor[f32, 2], y: MutBuffer[f32]):
    top = -1.0
    for k in range(x.shape[1]):
        _unused = 3 * top if k else 0.0
        top = max(top, 2 * x[absolute_pos(), k])
    y[absolute_pos()] = top


FIRST = peak._func.function.__code__.co_firstlineno


def dumps_of(kernel, folder, target="msl"):
    artifact = cubec.compile(kernel.module(), target=target, mode="validate", dump_ir=folder)
    return artifact, sorted(folder.glob("*/*.cube"))


def test_the_first_dump_has_only_what_the_kernel_does(tmp_path):
    body = dumps_of(peak, tmp_path)[1][0].read_text().splitlines()[3:-1]
    assert body == [
        f'  line "{__file__}", {FIRST + 3} // for k in range(x.shape[1]):',
        "  %0: index = shape %x, 1",
        "  %top: var<f32> = alloc -1.0",
        "  for %k: index in range(0, %0) {",
        f"    line {FIRST + 5} // top = max(top, 2 * x[absolute_pos(), k])",
        "    %1: f32 = load %top",
        "    %2: index = absolute_pos",
        "    %3: f32 = load %x[%2, %k]",
        "    %4: f32 = mul 2.0, %3",
        "    %top.1: f32 = max %1, %4",
        "    store %top, %top.1",
        "  }",
        f"  line {FIRST + 3} // for k in range(x.shape[1]):",
        "  %5: f32 = load %top",
        f"  line {FIRST + 6} // y[absolute_pos()] = top",
        "  %6: index = absolute_pos",
        "  store %y[%6], %5",
    ]


def test_a_dump_replays_to_the_same_code_and_text(tmp_path):
    artifact, (first, *_) = dumps_of(peak, tmp_path, "ptx")
    module, text = cubec.load(first), first.read_text()
    assert cubec.compile(module, target="ptx", mode="validate").code == artifact.code
    assert str(module) == str(peak.module()) == re.sub(" //.*", "", text)
    assert format_text(text, "k.cube") == text


def test_a_pass_is_marked_if_and_only_if_it_changed_nothing(tmp_path):
    files = dumps_of(peak, tmp_path)[1]
    same = [old.read_text() == new.read_text() for old, new in pairwise(files)]
    assert ["-unchanged-by-" in file.name for file in files[1:]] == same
    assert set(same) == {True, False}


def test_a_fault_in_any_dump_names_the_python_line(tmp_path):
    client = cubec.client("interp")
    for text in {file.read_text() for file in dumps_of(peak, tmp_path)[1]}:
        x, y = client.array(np.ones((3, 2), np.float32)), client.array(np.zeros(4, np.float32))
        with pytest.raises(cubec.CubecError, match=f"{Path(__file__).name}:{FIRST + 5}:"):
            client.kernel(cubec.parse(text), mode="validate").launch(2, x, y)
            client.sync()


def test_an_error_in_a_dump_underlines_the_python_line():
    @cubec.kernel(cube_dim=2)
    def wide(y: MutBuffer[f32]):
        y[0] = f64(y[1]) / 3

    with pytest.raises(cubec.CompileError, match=r"\| +y\[0\] = f64.*\n +\| {9}\^{20}\n"):
        cubec.compile(cubec.parse(str(wide.module())), target="msl")


def test_an_unused_load_still_faults():
    @cubec.kernel(cube_dim=2)
    def probe(x: Buffer[i32]):
        x[absolute_pos()] + 1

    with pytest.raises(cubec.CubecError, match="index 3"):
        probe.launch(2, np.zeros(3, np.int32))


def test_a_pickle_keeps_the_columns():
    module = peak.module()
    exact = print_module(module, locations=True)
    assert print_module(pickle.loads(pickle.dumps(module)), locations=True) == exact
    assert f"{FIRST + 5}, 28, 20)" in exact


def test_a_loc_overrides_a_line_and_only_python_is_quoted(tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")
    body = f'line "{tmp_path}/notes.txt", 1\nfence\nfence loc("b", 7, 2)\nloop {{ line 3; break }}\nfence'
    module = cubec.parse(f"kernel @k() cube_dim(1) {{\n{body}\n}}")
    assert [op.loc.line for op in module.functions["k"].body.all_ops()] == [1, 7, 1, 3, 3]
    assert "private" not in print_module(module, for_reading=True)


@pytest.mark.parametrize("line", ["line", "line 3", 'line "a"', 'line "a", 1, 2', 'line "a", 1 padded'])
def test_a_wrong_line_is_refused(line):
    with pytest.raises(cubec.CompileError, match="2:1: error: line takes a file and a number"):
        cubec.parse(f"kernel @k() cube_dim(1) {{\n{line}\n}}")


def test_the_variants_of_a_kernel_are_numbered_and_describe_their_launch(tmp_path, monkeypatch):
    @cubec.kernel(cube_dim=2)
    def copy(x: Buffer[i32], y: MutBuffer[i32]):
        if absolute_pos() < len(y):
            y[absolute_pos()] = x.padded[absolute_pos()]

    monkeypatch.setenv("CUBEC_DUMP_IR", str(tmp_path))
    for length in 4, 3:
        copy.launch(2, np.zeros(length, np.int32), np.zeros(4, np.int32))
    first, second = sorted(tmp_path.iterdir())
    assert second.name == first.name.replace("-variant1", "-variant2")
    assert "  x_length = 4\n" in (first / "launch.txt").read_text()
    assert "  x_length = 3\n" in (second / "launch.txt").read_text()
    assert "kernel @copy(%x: buffer<i32>, " in (second / "launch.txt").read_text()
