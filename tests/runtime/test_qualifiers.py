"""`contiguous` and `aligned`, from the text form to the launch."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import cubec
from cubec.artifact.consistency import check_manifest
from cubec.ir import Builder, Type
from cubec.lang import Aligned, Buffer, Contiguous, MutBuffer, NoAlias, Tensor, absolute_pos, f32
from tests.release.programs import WARNINGS, compiler, program, run

ROW_SUMS = """
kernel @k(%x: {} tensor<f32, 2>, %sums: mut noalias aligned buffer<f32>) cube_dim(2) {{
  %row = absolute_pos
  %rows = shape %x, 0
  %columns = shape %x, 1
  %inside = lt %row, %rows
  if %inside {{
    %sum: var<f32> = alloc 0.0
    for %column in range(0, %columns) {{
      %item = load %x[%row, %column]
      %old = load %sum
      %new = add %old, %item
      store %sum, %new
    }}
    %total = load %sum
    store %sums[%row], %total
  }}
}}"""


def row_sums(qualifier):
    return cubec.parse(ROW_SUMS.format(qualifier))


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("aligned noalias mut buffer<u8>", "mut noalias aligned buffer<u8>"),
        ("contiguous mut tensor<f32,2>", "mut contiguous tensor<f32, 2>"),
        ("contiguous aligned tensor<f32,1>", "aligned tensor<f32, 1>"),
    ],
)
def test_qualifiers_print_in_one_order(written, printed):
    b = Builder()
    with b.kernel("k", {"x": written}, cube_dim=1):
        pass
    assert Type(written) == printed and f"%x: {printed})" in str(b.module())


@pytest.mark.parametrize(
    ("ty", "cause"),
    [
        ("contiguous buffer<f32>", "always contiguous"),
        ("aligned f32", "cannot be aligned"),
        ("aligned slice<f32, global>", "cannot be aligned"),
        ("contigous tensor<f32, 1>", "did you mean 'contiguous'"),
    ],
)
def test_a_misplaced_qualifier_is_refused(ty, cause):
    with pytest.raises(cubec.CompileError, match=cause):
        cubec.parse(f"func @f(\n%x: {ty}\n) {{ }}")


@pytest.mark.parametrize("given", range(3))
@pytest.mark.parametrize("wanted", range(3))
def test_a_func_takes_what_promises_as_much_and_the_words_are_still_names(given, wanted):
    words = ["", "contiguous", "aligned"]
    text = f"""func @contiguous(%contiguous: {words[wanted]} tensor<f32, 2>) {{ }}
    kernel @aligned(%aligned: {words[given]} tensor<f32, 2>) cube_dim(1) {{ call @contiguous(%aligned) }}"""
    if given >= wanted:
        assert "call @contiguous(%aligned)" in str(cubec.parse(text))
    else:
        with pytest.raises(cubec.CompileError, match=f"{words[wanted]} tensor<f32, 2>"):
            cubec.parse(text)


def test_python_annotations(cpu):
    @cubec.kernel(cube_dim=2)
    def first(x: NoAlias[Contiguous[Tensor[f32, 2]]], y: Aligned[NoAlias[MutBuffer[f32]]]):
        y[absolute_pos()] = x[absolute_pos(), 1]

    x, y = np.arange(16, dtype=np.float32).reshape(4, 4), np.full(4, -1, np.float32)
    first.launch(2, x, y)
    assert y.tolist() == [1, 5, 9, 13]
    with pytest.raises(cubec.LaunchError, match=r"'x' \(noalias contiguous tensor<f32, 2>\) needs a cont"):
        first.launch(2, x.T, y)
    with pytest.raises(cubec.LaunchError, match=r"'y' \(mut noalias aligned buffer<f32>\) needs an address"):
        first.launch(2, x, np.zeros(5, np.float32)[1:])
    with pytest.raises(cubec.CubecError, match="always contiguous"):
        Contiguous[Buffer[f32]]


FITTING = {
    "whole": lambda x: x,
    "with gaps": lambda x: x[::2, 4:11],
    "one column": lambda x: x[:, 4::12],
    "one row": lambda x: x.reshape(8, 9)[:1],
    "no columns": lambda x: x[:, 1::2][:, :0],
    "no rows": lambda x: x.T[1:1],
}


@pytest.fixture(params=["contiguous", "aligned"])
def warm(request, client):
    kernel, x = client.kernel(row_sums(request.param)), client.array(np.arange(72, dtype=np.float32))
    for _ in range(2):
        kernel.launch(3, x.reshape(6, 12), client.zeros(6, np.float32))
    return kernel, x.reshape(6, 12), request.param


def test_a_layout_that_fits_gives_the_right_sums(client, warm):
    kernel, x, _ = warm
    for name, view in FITTING.items():
        sums, expected = client.array(np.full(7, -1, np.float32)), view(x.numpy()).sum(axis=1).tolist()
        kernel.launch(3, view(x), sums)
        assert sums.numpy().tolist() == expected + [-1] * (7 - len(expected)), name


def test_a_layout_that_does_not_fit_is_refused(client, warm):
    kernel, x, qualifier = warm
    wrong = [(x[:, ::3], "contiguous last axis, but its stride is 12 bytes; pass a C-contiguous copy")]
    if qualifier == "aligned":
        wrong += [
            (x[:, 1:5], "address aligned to 16 bytes"),
            (x.reshape(8, 9), "axis 0 is 36; pass part of an array whose rows are padded"),
            (x.reshape(8, 9)[:, :8], "axis 0 is 36; pass a C-contiguous copy"),
        ]
    sums = client.array(np.full(8, -1, np.float32))
    for view, cause in wrong:
        with pytest.raises(cubec.LaunchError, match=f"'x'.*{cause}"):
            kernel.launch(3, view, sums)
    assert set(sums.numpy().tolist()) == {-1}


@pytest.mark.parametrize("name", ["cpu", "interp"])
def test_a_stride_that_is_never_used_reads_as_promised(name):
    text = """kernel @k(%x: aligned tensor<f32, 2>, %out: mut buffer<index>) cube_dim(1) {
      %first = stride %x, 0; %last = stride %x, 1; %at = cube_pos; %is_first = eq %at, 0
      %step = select %is_first, %first, %last
      store %out[%at], %step
    }"""
    client = cubec.client(name)
    out = client.array(np.full(2, 99, np.uint32))
    client.kernel(cubec.parse(text)).launch(2, client.zeros((3, 5), np.float32)[:1, ::5], out)
    assert out.numpy().tolist() == [0, 1]


def test_numpy_may_report_any_stride_for_one_item(cpu):
    x, sums = np.arange(24, dtype=np.float32), np.full(6, -1, np.float32)
    cpu.kernel(row_sums("aligned")).launch(3, as_strided(x, (6, 1), (16, -7)), sums)
    assert sums.tolist() == [0, 4, 8, 12, 16, 20]


def test_ptx_relies_on_the_qualifiers():
    def facts(qualifier):
        code = cubec.compile(row_sums(qualifier), target="ptx", arch="sm_90").code
        reads_last_stride = bool(re.search(r"\[\w+_param_4\]", code))
        return reads_last_stride, "ld.global.nc" in code, bool(re.search(r"ld\.global\S*\.v4", code))

    assert facts("") == (True, True, False)
    assert facts("contiguous") == (False, True, False)
    assert facts("aligned") == (False, True, True)


def test_msl_does_not_read_the_last_stride():
    plain, contiguous = (cubec.compile(row_sums(word), target="msl").code for word in ("", "contiguous"))
    assert "params.x_stride1" in plain and "params.x_stride1" not in contiguous


def test_the_manifest_states_the_rules_and_a_bundle_keeps_them(cpu, tmp_path):
    artifact = cubec.compile(row_sums("aligned"), target="obj")
    x, sums = artifact.manifest["kernels"][0]["arguments"]
    assert (x["kind"], x["alignment"], x["row_alignment"]) == ("contiguous_tensor", 16, 16)
    assert (sums["kind"], sums["alignment"]) == ("buffer", 16)
    artifact.save(tmp_path / "k.cubec")
    with pytest.raises(cubec.LaunchError, match="rows aligned"):
        cpu.kernel(tmp_path / "k.cubec").launch(2, np.ones((3, 3), np.float32), np.ones(3, np.float32))
    del x["row_alignment"]
    with pytest.raises(ValueError, match="has no row_alignment"):
        check_manifest(artifact.manifest)


def test_the_c_header_checks_them(tmp_path):
    artifact = cubec.compile(row_sums("aligned"), target="obj")
    (tmp_path / "k.o").write_bytes(artifact.code)
    (tmp_path / "k.h").write_text(artifact.header)
    calls = {
        "x, S(3, 2), S(4, 1)": "1 9 17 ",
        "x, S(3, 4), NULL": "6 22 38 ",
        "x, S(3, 1), S(4, 7)": "0 4 8 ",
        "x, S(1, 3), S(5, 1)": "3 -1 -1 ",
        "x + 1, S(3, 0), S(5, 2)": "0 0 0 ",
        "x, S(3, 2), S(4, 2)": "-1 -1 -1 is contiguous, so its last stride must be 1",
        "x, S(3, 3), NULL": "-1 -1 -1 has rows that are not aligned",
        "x + 1, S(2, 2), S(4, 1)": "-1 -1 -1 is not aligned",
    }
    blocks = [
        f"""#define S(...) ((const size_t[]){{__VA_ARGS__}})
        _Alignas(16) float x[] = {{{str(list(range(12)))[1:-1]}}}, y[] = {{-1, -1, -1}};
        cubec_k_launch(2, 1, 1, {call}, y, 3, &error);
        printf("%g %g %g %s\\n", y[0], y[1], y[2], error.message);"""
        for call in calls
    ]
    (tmp_path / "main.c").write_text(program(['"k.h"'], blocks))
    run(compiler("gcc"), "-std=c11", *WARNINGS, "main.c", "k.o", "-lm", "-o", "main", cwd=tmp_path)
    said = run("./main", cwd=tmp_path).stdout.replace("kernel 'k': parameter 'x' ", "")
    assert said.splitlines()[1:] == list(calls.values())
