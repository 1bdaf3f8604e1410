"""The C header for CUDA, over a driver that records launches, against the Python runtime over the same."""

import re
import struct
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cubec
from cubec.cli.main import main
from tests.artifact.test_header import KERNELS, ODD_FILE, ODD_KERNELS, ODD_TEXT, VERDICTS, launches
from tests.helpers import ROOT, require
from tests.release.programs import WARNINGS, Launch, compiler, program, run
from tests.runtime.handmade import run_python

CUDA_ONLY = Path(__file__).with_name("cuda_only.cube")
HEADERS = ['"k.h"', '"odd.h"', '"only.h"']
ODD_CONSTANT = "comptime %UNITS: i32 = 5; kernel @x_y_launch_COMPTIME() cube_dim(2) { }\n"


def artifacts():
    modules = [cubec.load(KERNELS), cubec.parse(ODD_CONSTANT + ODD_TEXT, ODD_FILE), cubec.load(CUDA_ONLY)]
    return [cubec.compile(module, target="ptx", arch="sm_90", mode="validate") for module in modules]


def cuda_launches():
    rows = np.arange(640, dtype=np.int32)[4:].copy()[:600].reshape(30, 20)
    return [
        *launches(),
        Launch("turn", [5, 3], np.int8(4), rows[1:, :18].T, np.ones(64, np.int32)),
        Launch("turn", [1000, 5], np.int8(4), rows[:2].T, np.ones(4, np.int32)),
        Launch("pairs", [3], np.ones(4, np.uint32)),
        Launch("pairs", [1024, 1024, 1024], np.ones(4, np.uint32)),
        Launch("mirror", [2], np.arange(5, 50, dtype=np.uint32)),
        Launch("tiles", [4], np.int8(4), rows[1:, :18], np.ones(16, np.int32).reshape(1, 16)),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    for header, artifact in zip(HEADERS, artifacts(), strict=True):
        (folder / header.strip('"')).write_text(artifact.header, encoding="ascii")
    source = Path(__file__).with_name("recording_driver.c")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    run(compiler("gcc"), *flags, source, "-o", "libcuda.so.1", cwd=folder)
    return folder


def settings(folder, log):
    fake = {"FAKE_LOG": str(log), "FAKE_DRIVER_VERSION": "12020", "FAKE_CHIP": "90"}
    return fake | {"LD_LIBRARY_PATH": str(folder)}


def run_c(folder, tmp_path, blocks, *flags, cc="gcc", headers=HEADERS):
    """Gives the lines of the output, and those of the driver's log."""
    (tmp_path / "main.c").write_text(program(headers, blocks))
    (log := tmp_path / "c.log").touch()
    run(compiler(cc), *flags, "-I", folder, "main.c", "-ldl", "-o", "main", cwd=tmp_path)
    done = run("./main", cwd=tmp_path, env=settings(folder, log) | {"FAKE_ALIGNED_MAPS": "1"})
    return done.stdout.splitlines()[1:], log.read_text().splitlines()


def loaded(stem, body):
    load = f"cubecuda_{stem}_kernel k; if (cubecuda_{stem}_load(&k, &error)) return puts(error.message), 1;"
    return f"{load}\n{body}\ncubecuda_{stem}_unload(&k);"


def launch_from_python():
    client, (plain, odd, only) = cubec.client("cuda"), artifacts()

    def on_gpu(array):
        interface = array.__array_interface__ | {"strides": array.strides}
        return SimpleNamespace(__cuda_array_interface__=interface, owner=array)

    for launch in cuda_launches():
        is_only = launch.kernel in ("mirror", "tiles", "turn", "pairs")
        artifact = odd if launch.kernel in ODD_KERNELS else only if is_only else plain
        args = [on_gpu(arg) if isinstance(arg, np.ndarray) else arg for arg in launch.args]
        client.kernel(artifact, launch.kernel).launch(launch.count, *args)


@pytest.fixture(scope="module")
def from_python(folder):
    pytest.importorskip("cuda.bindings")
    run_python(f"""
        import ctypes, os
        os.environ.update({settings(folder, folder / "python.log")})
        ctypes.CDLL({str(folder / "libcuda.so.1")!r})
        from tests.artifact.test_cuda_header import launch_from_python
        launch_from_python()""")
    return (folder / "python.log").read_text().splitlines()


@pytest.mark.parametrize(
    ("cc", "flags"),
    [
        ("gcc", "-std=c99 -O1"),
        ("gcc", "-xc++ -std=c++17"),
        ("clang", "-std=c99"),
        ("clang", "-xc++ -std=c++20"),
    ],
)
def test_c_launches_as_the_runtime_does(folder, from_python, tmp_path, cc, flags):
    blocks = [
        loaded(each.stem, re.sub(r"cubec(_\w+_launch\()", r"cubecuda\1&k, NULL, ", each.in_c()))
        for each in cuda_launches()
    ]
    headers = ["<errno.h>", "<signal.h>", "<math.h>", *HEADERS, '"k.h"']
    lines, log = run_c(folder, tmp_path, blocks, *WARNINGS, *flags.split(), cc=cc, headers=headers)
    assert {line for line in lines if ":" in line} == {"ok: "}
    assert log == from_python and len(log) == len(blocks) - 1
    assert [line.split()[1] for line in log[-6:-2]] == ["15,1,1", "1024,1,1", "4,1,1", "1200,1,1"]
    assert log[-6].endswith(
        "map(->24 2 0 0 2 0, 18 0 32 1, 29 80 1 1) map(->1 2 0 0 2 0, 64 0 32 1) 00000005 00000003 00000001"
    )
    assert log[-2].startswith("cube_mirror 2,1,1 of 64,1,1 shared 80000 ->5 0000002d")
    assert "attribute 6=1 04 map(->24 2 0 2 2 0, 18 0 16 1, 29 80 8 1) map(->1 " in log[-1]


ARRAYS = """
#define S(...) ((const size_t[]){__VA_ARGS__})
_Alignas(16) float f[8] = {0}; _Alignas(16) int16_t h[64] = {0}; _Alignas(16) int32_t v[64] = {0};
"""
CUBES, FROM, TO = "the cube count is too large", "parameter 'from'", "parameter 'to'"
CUDA_VERDICTS = {
    "vectors(1, 1, 1, v + 1, 4, v + 8, S(1, 4), NULL": "parameter 'x' is not aligned",
    "transpose(1u << 31, 1, 1, h, S(1, 1, 1), NULL, h, S(1, 1, 1), NULL": CUBES,
    "transpose(1, 65536, 1, h, S(1, 1, 1), NULL, h, S(1, 1, 1), NULL": CUBES,
    "transpose(1, 1, 65536, h, S(1, 1, 1), NULL, h, S(1, 1, 1), NULL": CUBES,
    "transpose(INT32_MAX, 65535, 65535, h, S(1, 1, 1), NULL, h, S(1, 1, 1), NULL": CUBES,
    "transpose(INT32_MAX, 65535, 2, h, S(1, 1, 1), NULL, h, S(1, 1, 1), NULL": "",
    "tiles(2, 1, 1, 0, v, S(2, 3), S(0, 1), v, S(1, 4), S(7, 1)": "",
    "tiles(3, 1, 1, 0, v, S(2, 4), NULL, v, S(2, 4), NULL": "the cube count is not a multiple of its",
    "tiles(2, 1, 1, 0, v + 1, S(2, 4), NULL, v, S(2, 4), NULL": f"{FROM} is not aligned",
    "tiles(2, 1, 1, 0, v, S(0, 4), NULL, v, S(2, 4), NULL": f"{FROM} must have from 1 to 2**31 - 1 items",
    "tiles(2, 1, 1, 0, v, S(1, 1u << 31), NULL, v, S(2, 4), NULL": f"{FROM} must have from 1 to 2**31",
    "tiles(2, 1, 1, 0, v, S(2, 4), S(8, 2), v, S(2, 4), NULL": f"{FROM} is a tensor map, so its last stride",
    "tiles(2, 1, 1, 0, v, S(2, 3), NULL, v, S(2, 4), NULL": f"{FROM} has a stride that is not a multiple",
    "tiles(2, 1, 1, 0, v, S(2, 4), NULL, v, S(2, 3), S(4, 1)": f"{TO} is stored to 16 bytes at a time",
    "tiles(2, 1, 1, 0, v, S(2, 4), NULL, v, S(2, 4), S(0, 1)": f"{TO} is written, but may overlap itself",
    "turn(1, 1, 1, 0, v + 1, S(4, 2), S(1, 4), v + 16, 4": f"{FROM} has a tensor map, so it must be aligned",
    "turn(1, 1, 1, 0, v, S(4, 4), NULL, v + 16, 4": f"{FROM} is a tensor map, so its last stride",
    "turn(1, 1, 1, 0, v, S(4, 2), S(1, 4), v + 16, 3": f"{TO} is stored to 16 bytes at a time",
    "turn(1, 65536, 1, 0, v, S(4, 2), S(1, 4), v + 16, 4": CUBES,
    "turn(1 << 30, 4, 1, 0, v, S(4, 2), S(1, 4), v + 16, 4": CUBES,
}


def test_a_wrong_call_is_refused_with_its_reason_and_launches_nothing(folder, tmp_path):
    verdicts, blocks = VERDICTS | CUDA_VERDICTS, []
    for call, problem in verdicts.items():
        stem, arguments = call.replace("CUBEC_", "CUBECUDA_").split("(", 1)
        status = "TOO_MANY_CUBES" if problem == CUBES else "BAD_ARGUMENT" if problem else "OK"
        test = f"assert(cubecuda_{stem}_launch(&k, NULL, {arguments}, %s) == CUBEC_{status});"
        blocks.append(loaded(stem, ARRAYS + test % "&error" + test % "NULL" + "puts(error.message);"))
    lines, log = run_c(folder, tmp_path, blocks, headers=["<assert.h>", *HEADERS])
    for line, (call, problem) in zip(lines, verdicts.items(), strict=True):
        assert line.startswith(f"kernel '{call.split('(')[0]}': {problem}") if problem else not line
    assert len(log) == 2 * list(verdicts.values()).count("")


def test_faults_and_output_are_reported_once(folder, tmp_path):
    (speak,) = (each for each in artifacts()[0].manifest["kernels"] if each["name"] == "speak")
    site = {each["text"][:20]: number for number, each in enumerate(speak["sites"])}
    (line,) = (number for text, number in site.items() if text.startswith("{} {} {}"))
    (unlucky,) = (number for text, number in site.items() if text.startswith("assertion"))
    record = [line, *struct.unpack("<12I", struct.pack("<IiiqQfd2i", 3, -4, 5, -6, 7, 0.5, 0.25, 8, 9))]
    words = " ".join(map(str, [1, unlucky, 1, 2, 3, 4, *[0] * 8, 2 * len(record), 0, *record, *record]))
    body = f"""int32_t x = 2;
    setenv("FAKE_WORDS", "{words}", 1);
    assert(cubecuda_speak_launch(&k, NULL, 1, 1, 1, &x, 1, 2, &error) == CUBEC_FAULT);
    puts(error.message);
    assert(cubecuda_speak_wait(&k, NULL, &error) == CUBEC_OK && !*error.message);
    assert(cubecuda_speak_enqueue(&k, NULL, 1, 1, 1, &x, 1, 2, &error) == CUBEC_OK);
    puts("queued");
    assert(cubecuda_speak_wait(&k, NULL, NULL) == CUBEC_FAULT);"""
    lines, _ = run_c(folder, tmp_path, [loaded("speak", body)], headers=["<assert.h>", *HEADERS])
    said = ['3 -4 5 -6 7 0.5 0.25 [8, 9] {} 100%d ??/ "é\\'] * 2
    place = speak["sites"][unlucky]["location"]
    fault = f"{place}: assertion failed: unlucky %s {{}} (kernel 'speak', cube (1, 2, 3), unit 4)"
    assert lines == [*said, fault, "queued", *said]


def test_contexts_streams_and_the_drivers_failures(folder, tmp_path):
    body = """
    #define FAILS(call, status) assert(call == status); puts(error.message)
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    int (*set_context)(uintptr_t) = dlsym(driver, "cuCtxSetCurrent");
    int (*get_context)(void **) = dlsym(driver, "cuCtxGetCurrent");
    int *waits = dlsym(driver, "waits"), *blocks = dlsym(driver, "plain_blocks");
    cubecuda_saxpy_kernel saxpy;
    cubecuda_mirror_kernel mirror;
    cubecuda_speak_kernel speak;
    float f[2] = {0};
    char address[32];

    setenv("FAKE_INIT_STATUS", "100", 1);
    FAILS(cubecuda_saxpy_load(&saxpy, &error), CUBEC_DRIVER_ERROR);
    unsetenv("FAKE_INIT_STATUS");
    setenv("FAKE_JIT_ERROR", "too new", 1);
    FAILS(cubecuda_saxpy_load(&saxpy, &error), CUBEC_DRIVER_ERROR);
    unsetenv("FAKE_JIT_ERROR");
    FAILS(cubecuda_saxpy_launch(&saxpy, NULL, 1, 1, 1, f, 1, f + 1, 1, 2, &error), CUBEC_BAD_ARGUMENT);
    setenv("FAKE_SHARED", "65536", 1);
    FAILS(cubecuda_mirror_load(&mirror, &error), CUBEC_DRIVER_ERROR);
    cubecuda_mirror_unload(&mirror);
    assert(!cubecuda_speak_load(&speak, NULL) && *blocks == 1);
    cubecuda_speak_unload(&speak);
    assert(*blocks == 0);
    setenv("FAKE_MOST_BLOCKS", "0", 1);
    FAILS(cubecuda_speak_load(&speak, &error), CUBEC_OUT_OF_MEMORY);
    FAILS(cubecuda_alloc(1, &error), NULL);

    set_context(11);
    assert(!cubecuda_saxpy_load(&saxpy, NULL));
    set_context(10);
    *waits = 0;
    assert(!cubecuda_saxpy_launch(&saxpy, (struct CUstream_st *)77, 1, 1, 1, f, 1, f + 1, 1, 2, NULL));
    get_context(&context);
    assert(*waits == 0 && context == (void *)10);
    setenv("FAKE_SYNC_STATUS", "700", 1);
    FAILS(cubecuda_saxpy_wait(&saxpy, NULL, &error), CUBEC_DRIVER_ERROR);

    sprintf(address, "%p", (void *)f);
    setenv("FAKE_HOST", address, 1);
    FAILS(cubecuda_saxpy_launch(&saxpy, NULL, 1, 1, 1, f, 1, f + 1, 1, 2, &error), CUBEC_BAD_ARGUMENT);
    setenv("FAKE_PAGEABLE", "1", 1);
    assert(!cubecuda_saxpy_load(&saxpy, NULL));
    assert(!cubecuda_saxpy_launch(&saxpy, NULL, 1, 1, 1, f, 1, f + 1, 1, 2, NULL));"""
    lines, log = run_c(folder, tmp_path, [body], headers=["<assert.h>", *HEADERS])
    refused = ": the fake refused (CUDA error {})".format
    assert lines == [
        "cannot start CUDA" + refused(100),
        "kernel 'saxpy': cannot load its code for sm_90" + refused(218),
        "too new",
        "the kernel is not loaded",
        "kernel 'mirror': cannot give it 80000 bytes of shared memory" + refused(1),
        "kernel 'speak': cannot allocate its fault buffer" + refused(2),
        "cannot allocate GPU memory" + refused(2),
        "kernel 'saxpy': the work on its stream failed" + refused(700),
        "kernel 'saxpy': parameter 'x' is not in memory that the GPU can reach; copy it there",
    ]
    assert ["stream 77" in line for line in log] == [True, False]


def test_a_cubin_is_held_whole_beside_the_same_kernels_for_the_cpu(tmp_path, capfd):
    require("ptxas")
    for target, name in ("cubin", "gpu.h"), ("obj -o /dev/null", "cpu.h"):
        assert (
            main(["compile", str(KERNELS), "--target", *target.split(), "--header", str(tmp_path / name)])
            == 0
        )
    assert capfd.readouterr().out == ""
    (code,) = set(re.findall(r"cubec2_code_\w+", (tmp_path / "gpu.h").read_text()))
    body = f'(void)error; show({code}, sizeof {code}); static_assert(CUBECUDA_saxpy_UNITS == 64, "");'
    (shown,), _ = run_c(tmp_path, tmp_path, [body], "-std=c11", *WARNINGS, headers=['"gpu.h"', '"cpu.h"'])
    cubin = cubec.compile(cubec.load(KERNELS), target="cubin").code
    assert bytes.fromhex(shown) == cubin + bytes(-len(cubin) % 8)


def test_the_declarations_of_the_driver_are_nvidias(folder, tmp_path):
    toolkit = Path("/usr/local/cuda/include").glob("cuda.h")
    found = next(Path(sysconfig.get_path("platlib")).glob("nvidia/*/include/cuda.h"), None) or next(
        toolkit, None
    )
    if not found:
        pytest.skip("needs cuda.h (the nvidia-cuda-runtime wheel)")
    text = (folder / "k.h").read_text()
    names, symbols = (
        re.findall(r"^  CUBEC2_(\w+) = ", text, re.MULTILINE),
        re.findall(r'X\(\w+, "(\w+)"', text),
    )
    assert len(names) > 10 and len(symbols) > 20
    facts = [f"(int)CUBEC2_{name} == (int){'CUDA' if 'ERROR_OUT' in name else 'CU'}_{name}" for name in names]
    facts += [f"sizeof &{symbol}" for symbol in symbols]
    members = {"block": "blockDimX", "shared_bytes": "sharedMemBytes", "stream": "hStream"}
    members |= {"attributes": "attrs", "attribute_count": "numAttrs"}
    facts += [
        f"offsetof(cubec2_launch_config, {a}) == offsetof(CUlaunchConfig, {b})" for a, b in members.items()
    ]
    facts += ["offsetof(cubec2_launch_attribute, value) == offsetof(CUlaunchAttribute, value)"]
    facts += ["sizeof(cubec2_launch_attribute) == sizeof(CUlaunchAttribute)", "sizeof(CUtensorMap) == 128"]
    body = "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    body += loaded("nothing", "CUstream stream = NULL; cubecuda_nothing_launch(&k, stream, 1, 1, 1, NULL);")
    _, log = run_c(
        folder, tmp_path, [body], "-Werror", "-isystem", found.parent, headers=["<cuda.h>", '"k.h"']
    )
    assert log == ["cube_nothing 1,1,1 of 1,1,1 shared 0"]


def test_a_tensor_map_with_no_tile_is_refused():
    artifact = cubec.compile(
        cubec.parse("kernel @k(%m: tensor_map) cube_dim(1) { }"), target="ptx", arch="sm_90"
    )
    with pytest.raises(cubec.CompileError, match="parameter 'm' fits no array"):
        _ = artifact.header


def test_the_example_builds_and_fails_where_no_kernel_runs(folder, tmp_path):
    source = ROOT / "examples" / "softmax.c"
    assert (
        main(
            [
                "compile",
                str(source.with_suffix(".cube")),
                "--target",
                "ptx",
                "--header",
                f"{tmp_path}/softmax.h",
            ]
        )
        == 0
    )
    run(compiler("gcc"), "-xc++", "-std=c++11", *WARNINGS, "-I.", "-fsyntax-only", source, cwd=tmp_path)
    run(compiler("gcc"), "-std=c99", *WARNINGS, "-I.", source, "-ldl", "-lm", "-o", "softmax", cwd=tmp_path)
    fake = settings(folder, tmp_path / "log")
    done = subprocess.run("./softmax", cwd=tmp_path, env=fake, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "0 of 64 rows are right\n")
    assert (tmp_path / "log").read_text().startswith("cube_softmax 64,1,1 of 256,1,1 shared 0 ")
