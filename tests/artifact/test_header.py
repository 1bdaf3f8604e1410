"""The C header, compiled, linked and run, against the CPU client."""

import contextlib
import io
import platform
import shlex
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec.cli.main import main
from tests.release.programs import LANGUAGES, WARNINGS, Launch, compiler, program, run

KERNELS = Path(__file__).with_name("called_from_c.cube")
ARCH = "x86-64" if platform.machine() == "x86_64" else "host"

ODD_FILE = 'a*/b??/"%s\\\né.cube'
ODD_NAMES = (
    "int class linux NULL stdin I si_ptr faults error params extents cubes_x a.b a_b a__b _ 0 é u00e9 数"
)
ODD_KERNELS = {"main": "main", "x.y": "x_y", "x_y": "x_y_1", "x_y_launch": "x_y_launch", "я": "u044f"}
ODD_TEXT = "comptime %EOF: i32 = -1\ncomptime %ü: i32 = 3\n" + "".join(
    f"""kernel @{name}(%{ODD_NAMES.replace(" ", ": i32, %")}: i32, %errno: mut buffer<i32>) cube_dim(1) {{
      %at = cube_pos
      %weights: constant<i32, 2> = alloc [{number}, 1]
      %weight = load %weights[%at]
      %v = sub %a.b, %a_b; %w = mul %v, %数; %sum = add %w, %weight
      store %errno[%at], %sum
      %ok = ne %sum, 0
      assert %ok, "*/ \\u0000 \\u202e {"long " * 1000}"
    }}
    """
    for number, name in enumerate(ODD_KERNELS)
)


def launches():
    def ramp(size, dtype):
        return (np.arange(size) * 7 % 251).astype(dtype)

    def sentinels(size, dtype):
        return np.full(size, 99, dtype)

    scalars = [
        np.int8(-5),
        np.uint64(2**63 + 2**20),
        np.True_,
        np.int16(-300),
        np.float64(0.1),
        np.uint8(200),
    ]
    scalars += [np.int32(-70000), np.float16(1.5), np.int64(-(2**40)), np.uint16(60000), np.float32(0.3)]
    scalars += [ml_dtypes.float8_e4m3fn(-2.5), np.uint32(2**31 + 1), ml_dtypes.bfloat16(3.25), np.uint32(77)]
    pages = ramp(400, np.int16)[3:363].reshape(2, 18, 10)[:, ::3, 1:8]
    rows = sentinels(48, np.int32).reshape(4, 12)[:3, :8]
    odd = [np.int32(number * number) for number in range(len(ODD_NAMES.split()))]
    return [
        Launch("saxpy", [3], ramp(150, np.float32), ramp(160, np.float32)[:150], np.float32(0.3)),
        Launch("saxpy", [4, 0], ramp(4, np.float32), sentinels(4, np.float32), np.float32(2)),
        Launch("scalars", [2], *scalars, sentinels(31, np.float64)),
        Launch("transpose", [2, 3, 2], pages, sentinels(90, np.int16)[:84].reshape(2, 7, 6)),
        Launch(
            "transpose",
            [1, 2, 1],
            ramp(12, np.int16).reshape(1, 3, 4),
            sentinels(12, np.int16).reshape(3, 4, 1).T,
        ),
        Launch("vectors", [4], ramp(20, np.int32), rows),
        Launch("reverse", [3], ramp(192, np.uint8), np.ones(192, bool), sentinels(1, np.uint64)),
        Launch("speak", [1], np.array([-40001], np.int32), np.uint32(2)),
        Launch("speak", [2], np.array([1, 13], np.int32), np.uint32(0)),
        Launch("speak", [1, 2, 2], np.array([1, 2, 3], np.int32), np.uint32(0)),
        Launch("nothing", [2]),
        *(Launch(name, [2], *odd, sentinels(3, np.int32), stem=stem) for name, stem in ODD_KERNELS.items()),
        Launch("main", [2], *odd, sentinels(1, np.int32)),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two compiles, by the command and from Python, and what the client makes of the launches."""
    folder = tmp_path_factory.mktemp("c")
    options = ["--target", "obj", "--arch", ARCH, "--mode", "validate"]
    assert main(["compile", str(KERNELS), *options, "-o", f"{folder}/k.o", "--header", f"{folder}/k.h"]) == 0
    odd = cubec.compile(cubec.parse(ODD_TEXT, ODD_FILE), target="obj", arch=ARCH, mode="validate")
    (folder / "odd.o").write_bytes(odd.code)
    (folder / "odd.h").write_text(odd.header, encoding="ascii")
    headers = ["<errno.h>", "<signal.h>", '"k.h"', '"odd.h"', '"k.h"']
    (folder / "main.c").write_text(program(headers, [launch.in_c() for launch in launches()]))

    client = cubec.client("cpu")
    plain = cubec.compile(cubec.load(KERNELS), target="obj", arch=ARCH, mode="validate")
    with contextlib.redirect_stdout(io.StringIO("")) as said:
        print()
        for launch in launches():
            kernel = client.kernel(odd if launch.kernel in ODD_KERNELS else plain, launch.kernel)
            try:
                kernel.launch(launch.count, *launch.args)
                client.sync()
                print("ok: ")
            except cubec.KernelFault as fault:
                print(f"fault: {fault}")
            for flat in launch.flats:
                print(flat.tobytes().hex())
    (folder / "expected.txt").write_text(said.getvalue(), encoding="utf-8")
    return folder


def test_the_launches_print_and_fault(folder):
    expected = (folder / "expected.txt").read_text(encoding="utf-8")
    assert "0 -65 25535 -40001 18446744073709511615 -10000.25 -10000.25 [-40001, 7] {} 100%d ??/" in expected
    assert "assertion failed: unlucky %s {} (kernel 'speak', cube (1, 0, 0), unit 0)" in expected
    assert "index 3, but %x has length 3 (kernel 'speak', cube (0, 1, 1), unit 0)" in expected
    assert r'fault: a*/b??/"%s\\né.cube:' in expected and expected.count("fault: ") == 3


@pytest.mark.parametrize(
    ("name", "language", "level", "linked"),
    [
        ("gcc", "c11", "-O2", "pie"),
        ("gcc", "c++17", "-O0", "shared"),
        ("clang", "c11", "-O0", "shared"),
        ("clang", "c++17", "-O1", "pie"),
    ],
)
def test_c_gives_what_the_client_does(folder, tmp_path, name, language, level, linked):
    cc, code = compiler(name), [folder / "k.o", folder / "odd.o", "-lm"]
    if linked == "shared":
        run(cc, "-shared", *code, "-o", tmp_path / "libk.so", cwd=tmp_path)
        code = [tmp_path / "libk.so"]
    source = [*LANGUAGES[language], folder / "main.c", "-xnone"]
    built = run(cc, *WARNINGS, level, "-fPIE", "-pie", *source, *code, "-o", "main", cwd=tmp_path)
    assert built.stderr == "", "the linker warned"
    assert run("./main", cwd=tmp_path).stdout == (folder / "expected.txt").read_text(encoding="utf-8")


def run_c(folder, tmp_path, body, *flags):
    (tmp_path / "main.c").write_text(program(['"k.h"', '"odd.h"'], [body]))
    code = [folder / "k.o", "-lm"]
    run(compiler("gcc"), "-std=c11", *flags, "-I", folder, "main.c", *code, "-o", "main", cwd=tmp_path)
    done = run("./main", cwd=tmp_path)
    return done.stdout.splitlines()[1:], done.stderr


ARRAYS = """
#define S(...) ((const size_t[]){__VA_ARGS__})
float f[8] = {0}; int16_t h[64] = {0}; int32_t v[64] = {0}; cubec_status status;
"""
X, Y, CUBES = "parameter 'x'", "parameter 'y'", "the cube count is too large"
TOO_LONG = "has more items than the kernel's index can count"
OVERLAPS = "is written, but may overlap itself"
VERDICTS = {
    "saxpy(1, 1, 1, NULL, 0, NULL, 0, 1": "",
    "saxpy(1, 1, 1, f, 4, f + 4, 4, 1": "",
    "saxpy(1, 1, 1, f + 1, 0, f, 4, 1": "",
    "saxpy(1, 1, 1, f, 5, f + 4, 4, 1": f"{X} overlaps another",
    "saxpy(1, 1, 1, f + 3, 5, f, 4, 1": f"{X} overlaps another",
    "saxpy(1, 1, 1, f, 4, NULL, 1, 1": f"{Y} is null, but not empty",
    "saxpy(0, 1, 1, (float *)((char *)f + 1), 1, f + 4, 1, 1": f"{X} is not aligned",
    "saxpy(1, 1, 1, f, (size_t)1 << 32, f, 0, 1": f"{X} {TOO_LONG}",
    "saxpy(CUBEC_saxpy_MAX_CUBES + 1, 1, 1, f, 4, f + 4, 4, 1": CUBES,
    "saxpy(1 << 13, 1 << 12, 2, f, 4, f + 4, 4, 1": CUBES,
    "saxpy(-1, 1, 1, f, 4, f + 4, 4, 1": CUBES,
    "transpose(1ull << 32, 1, 1, h, S(1, 1, 1), NULL, h, S(1, 1, 1), NULL": CUBES,
    "transpose(1u << 31, 1u << 31, 4, h, S(1, 1, 1), NULL, h, S(1, 1, 1), NULL": CUBES,
    "transpose(1, 1, 1, h, S(2, 2, 2), S(0, 0, 0), h + 8, S(1, 2, 2), S(-1, 1, 2)": "",
    "transpose(1, 1, 1, NULL, S(2, 0, 2), NULL, NULL, S(0, 2, 2), S(0, 0, 0)": "",
    "transpose(1, 1, 1, h, NULL, NULL, h, S(1, 1, 1), NULL": f"{X} has no shape",
    "transpose(1, 1, 1, h, S(1, 2, 1), S(1, -1, 1), h, S(1, 1, 1), NULL": f"{X} {TOO_LONG}",
    "transpose(1, 1, 1, h, S(1 << 30, 1 << 30, 1 << 30), NULL, h, S(1, 1, 1), NULL": f"{X} {TOO_LONG}",
    "transpose(1, 1, 1, h, S(1, 1, 1), NULL, h, S(1, 2, 3), S(1, 2, 1)": f"{Y} {OVERLAPS}",
    "transpose(1, 1, 1, h, S(1, 1, 1), NULL, h, S(2, 1, 1), S(0, 1, 1)": f"{Y} {OVERLAPS}",
    "vectors(1, 1, 1, v, 6, v, S(1, 4), NULL": f"{X} does not hold whole vectors",
    "vectors(1, 1, 1, v, 4, v, S(2, 4), S(8, 2)": f"{Y} holds vectors, so its last stride must be 1",
    "vectors(1, 1, 1, v, 4, v, S(2, 4), S(6, 1)": f"{Y} has a stride that is not whole vectors",
}


def test_a_wrong_call_is_refused_with_its_reason(folder, tmp_path):
    calls, expected = [], []
    for call, problem in VERDICTS.items():
        call = "cubec_" + call.replace("(", "_launch(", 1)
        status = (
            "CUBEC_TOO_MANY_CUBES" if problem == CUBES else "CUBEC_BAD_ARGUMENT" if problem else "CUBEC_OK"
        )
        calls.append(f"status = {call}, &error); assert(status == {status}); puts(error.message);")
        calls.append(f"assert({call}, NULL) == {status});")
        expected.append(problem and f"kernel '{call.split('_')[1]}': {problem}")
    assert run_c(folder, tmp_path, ARRAYS + "\n".join(calls)) == (expected, "")


def test_no_memory_for_scratch_is_a_status(folder, tmp_path):
    body = """uint8_t x[64] = {1}; bool odd[64]; uint64_t total = 5;
    assert(cubec_reverse_launch(1, 1, 1, x, 64, odd, 64, &total, 1, &error) == CUBEC_OUT_OF_MEMORY);
    assert(x[0] == 1 && total == 5);
    puts(error.message);"""
    (tmp_path / "full.c").write_text("void *none(unsigned long alignment, unsigned long size) { return 0; }")
    lines, _ = run_c(folder, tmp_path, body, "-Daligned_alloc=none", "full.c")
    assert lines == ["kernel 'reverse': there is no memory for its scratch"]


def test_output_past_the_buffer_is_dropped_in_whole_lines(folder, tmp_path):
    body = "int32_t x = 2; assert(cubec_speak_launch(1, 1, 1, &x, 1, 100000, NULL) == CUBEC_OK);"
    lines, errors = run_c(folder, tmp_path, body)
    assert set(lines) == {'0 2 2 2 2 0.5 0.5 [2, 7] {} 100%d ??/ "é\\'}
    assert len(lines) == (2**18 - 16) // 13
    assert errors == "cubec: some output was dropped\n"


def test_bound_params_run_range_by_range_and_the_constants_are_given(folder, tmp_path):
    body = """
    static_assert(CUBEC_saxpy_CUBE_DIM_X == 64 && CUBEC_saxpy_COMPTIME_block == 64, "");
    static_assert(CUBEC_transpose_CUBE_DIM_Y == 2 && CUBEC_transpose_UNITS == 8, "");
    static_assert(CUBEC_saxpy_COMPTIME_least == INT64_MIN && CUBEC_saxpy_COMPTIME_most == UINT64_MAX, "");
    static_assert(CUBEC_saxpy_COMPTIME_precise && 1 - CUBEC_main_COMPTIME_EOF == 2, "");
    static_assert(CUBEC_saxpy_FAULT_WORDS == 0 && CUBEC_reverse_FAULT_WORDS == 16, "");
    static uint8_t x[192];
    alignas(64) char scratch[CUBEC_reverse_SCRATCH_BYTES];
    uint32_t faults[CUBEC_reverse_FAULT_WORDS] = {0};
    const uint32_t count[3] = {3, 1, 1};
    bool odd[192];
    uint64_t total = 0;
    cubec_reverse_params params;
    x[0] = 1, x[64] = 2, x[128] = 4;
    assert(cubec_reverse_bind(&params, x, 192, odd, 192, &total, 1, &error) == CUBEC_OK);
    params.faults = faults;
    cube_reverse(&params, count, 1, 3, scratch);
    printf("%d %d %d %d %d\\n", x[63], x[127], x[191], (int)total, (int)faults[0]);"""
    assert run_c(folder, tmp_path, body, *WARNINGS) == (["0 2 4 6 0"], "")


def test_code_that_no_header_launches(capsys, tmp_path):
    module = cubec.parse("kernel @k() cube_dim(1) { }")
    assert cubec.compile(module, target="asm").header.count("void cube_k(") == 1
    with pytest.raises(cubec.CompileError, match="llvm for sm_90 has no C header"):
        _ = cubec.compile(module, target="llvm", arch="sm_90").header
    for options, words in [
        ("msl", "--header goes with --target obj for the CPU, or ptx or cubin for CUDA, not msl"),
        ("llvm --arch sm_90", "not llvm for sm_90"),
        ("obj", "taken by another output"),
    ]:
        assert (
            main(shlex.split(f"compile {KERNELS} --target {options} -o {tmp_path}/k --header {tmp_path}/k"))
            == 2
        )
        assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
