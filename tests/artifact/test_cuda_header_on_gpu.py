"""C programs that launch kernels on a real GPU, from the header alone."""

import re
import subprocess

import pytest

import cubec
from cubec.cli.main import main
from tests.artifact.test_cuda_header import CUDA_ONLY, KERNELS, loaded
from tests.helpers import ROOT, require
from tests.release.programs import WARNINGS, compiler, program, run

SOFTMAX = ROOT / "examples" / "softmax.cube"
HELPERS = """
#define OK(call) if (call) return printf("line %d: %s\\n", __LINE__, error.message), 1
#define UPLOAD(name) void *name##_there = cubecuda_alloc(sizeof name, &error); OK(!name##_there); \\
  OK(cubecuda_copy(name##_there, name, sizeof name, &error))
#define DOWNLOAD(name) OK(cubecuda_copy(name, name##_there, sizeof name, &error))
#define S(...) ((const size_t[]){__VA_ARGS__})
"""


@pytest.fixture(scope="module")
def arch():
    if not any(device.client_name == "cuda:0" for device in cubec.devices()):
        pytest.skip("this machine has no CUDA device")
    return cubec.client("cuda").properties.arch


def write_header(source, header, options):
    assert main(["compile", str(source), *options.split(), "--header", str(header)]) == 0


def softmax(tmp_path, options, *arguments):
    write_header(SOFTMAX, tmp_path / "softmax.h", options)
    source = SOFTMAX.with_suffix(".c")
    run(compiler("gcc"), "-std=c99", *WARNINGS, "-I.", source, "-ldl", "-lm", "-o", "softmax", cwd=tmp_path)
    done = subprocess.run(["./softmax", *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    "options", ["ptx --arch sm_75", "ptx --arch native --mode validate", "cubin --arch native"]
)
def test_softmax(arch, tmp_path, options):
    if "cubin" in options:
        require("ptxas")
    assert softmax(tmp_path, f"--target {options}") == (0, "64 of 64 rows are right\n")


def test_softmax_of_a_row_too_many_faults(arch, tmp_path):
    status, said = softmax(tmp_path, f"--target ptx --arch {arch} --mode validate", "65")
    fault = r"softmax\.cube:\d+:\d+: .*index 64\d{3}, but %x has length 64000 .*'softmax', cube \(64, 0, 0\)"
    assert status == 1 and re.search(fault, said), said


def output_of(source, arch, tmp_path, blocks):
    write_header(source, tmp_path / "k.h", f"--target ptx --arch {arch} --mode validate")
    (tmp_path / "main.c").write_text(HELPERS + program(['"k.h"'], blocks))
    run(compiler("gcc"), "main.c", "-ldl", "-o", "main", cwd=tmp_path)
    return run("./main", cwd=tmp_path).stdout.splitlines()[1:]


def test_tensors_output_and_an_assertion(arch, tmp_path):
    transpose = """int16_t x[8] = {1, 2, 3, 0, 4, 5, 6, 0}, y[7] = {9, 9, 9, 9, 9, 9, 9};
    UPLOAD(x); UPLOAD(y);
    OK(cubecuda_transpose_launch(&k, NULL, 2, 2, 1, x_there, S(1, 2, 3), S(8, 4, 1), y_there, S(1, 3, 2),
                                 NULL, &error));
    DOWNLOAD(y);
    for (int i = 0; i < 7; i++) printf("%d%c", y[i], i < 6 ? ' ' : '\\n');"""
    speak = """int32_t x[2] = {2, 13};
    UPLOAD(x);
    OK(cubecuda_speak_launch(&k, NULL, 2, 1, 1, x_there, 2, 0, &error) != CUBEC_FAULT);
    puts(strstr(error.message, "assertion"));
    OK(cubecuda_speak_launch(&k, NULL, 1, 1, 1, x_there, 2, 2, &error));"""
    assert output_of(KERNELS, arch, tmp_path, [loaded("transpose", transpose), loaded("speak", speak)]) == [
        "1 4 2 5 3 6 9",
        "assertion failed: unlucky %s {} (kernel 'speak', cube (1, 0, 0), unit 0)",
        *['0 2 2 2 2 0.5 0.5 [2, 7] {} 100%d ??/ "é\\'] * 2,
    ]


def test_large_shared_memory_clusters_and_tensor_maps(arch, tmp_path):
    if not cubec.properties(arch).features.cube_cluster:
        pytest.skip("needs sm_90 or later")
    mirror = """static uint32_t x[40000];
    int right = 0;
    for (int i = 0; i < 40000; i++) x[i] = i;
    UPLOAD(x);
    OK(cubecuda_mirror_launch(&k, NULL, 2, 1, 1, x_there, 40000, &error));
    DOWNLOAD(x);
    for (int i = 0; i < 40000; i++) right += x[i] == i / 20000 * 20000 + 19999 - i % 20000;
    printf("%d\\n", right);"""
    tiles = """int32_t from[30][20], to[31][16], right = 0;
    for (int i = 0; i < 600; i++) from[i / 20][i % 20] = i;
    memset(to, -1, sizeof to);
    UPLOAD(from); UPLOAD(to);
    OK(cubecuda_tiles_launch(&k, NULL, 4, 1, 1, 4, from_there, S(30, 18), S(20, 1), to_there, S(30, 16), NULL,
                             &error));
    DOWNLOAD(to);
    for (int r = 0; r < 31; r++)
      for (int c = 0; c < 16; c++) right += to[r][c] == (r == 30 ? -1 : c < 14 ? from[r][c + 4] : 0);
    printf("%d\\n", right);"""
    turn = """static int32_t from[9000][36], to[9000][32];
    int right = 0;
    for (int i = 0; i < 9000 * 36; i++) from[i / 36][i % 36] = i + 1;
    UPLOAD(from); UPLOAD(to);
    OK(cubecuda_turn_launch(&k, NULL, 9000, 1, 1, 4, from_there, S(36, 9000), S(1, 36), to_there, 9000 * 32,
                            &error));
    DOWNLOAD(to);
    for (int i = 0; i < 9000 * 32; i++) right += to[i / 32][i % 32] == from[i / 32][i % 32 + 4];
    printf("%d\\n", right);"""
    pairs = """uint32_t started[1] = {0};
    UPLOAD(started);
    OK(cubecuda_pairs_launch(&k, NULL, 9001, 1, 1, started_there, 1, &error));
    DOWNLOAD(started);
    printf("%d\\n", started[0] % 2 == 0 && started[0] > 2 && started[0] < 1000);"""
    blocks = [loaded("mirror", mirror), loaded("tiles", tiles), loaded("turn", turn), loaded("pairs", pairs)]
    assert output_of(CUDA_ONLY, arch, tmp_path, blocks) == ["40000", "496", "288000", "1"]
