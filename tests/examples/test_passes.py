"""The two examples of a user's pass."""

import runpy

import numpy as np
import pytest

import cubec
from examples.count_loads import count_loads, window_sums
from examples.licm import licm
from tests.fuzz.compare import _difference
from tests.fuzz.generator import generate
from tests.helpers import ROOT
from tests.ir.texts import PARAMS, kernel


def hoisted(body):
    """The opcodes that end up ahead of the first loop."""
    module = cubec.parse(kernel(body, params=PARAMS + ", %apart: noalias buffer<f32>"))
    opcodes = []
    cubec.run_passes(module, [licm, lambda kernel: opcodes.extend(each.opcode for each in kernel.body)])
    return " ".join(opcodes[: next(at for at, each in enumerate(opcodes) if each in ("for", "loop"))])


@pytest.mark.parametrize(
    ("body", "moved"),
    [
        ("for %k in range(%i) { %a = div %n, %n; %b = neg %a; %d = add %k, 1 }", "div neg"),
        ("for %j in range(%i) { for %k in range(%i) { %a = neg %f; %b = add %j, 1 } }", "neg"),
        ("for %k in range(4) { %a = load %x[0]; %b = neg %a; %d = load %x[%k] }", "load neg"),
        ("loop { %a = load %x[0]; if %c { break }; %b = load %x[1] }", "load"),
        ("for %k in range(4) { %a = load %apart[0]; store %y[%k], %a }", "load"),
        ("for %k in range(4) { %a = load %x[0]; store %y[%k], %a }", ""),
        ("for %k in range(4) { %a = load %y[0]; %s = slice %y, %k, 9; store %s[0], %a }", ""),
        ("%v = alloc %f; for %k in range(4) { %a = load %v; if %c { store %v, 1.0 } }", "alloc"),
        ("for %k in range(%i) { %a = load %x[0] }", ""),
        ("for %k in range(0, 4, %i) { %a = load %x[0] }", ""),
        ("for %k in range(0, 4, -1) { %a = load %x[0] }", ""),
        ("for %k in range(4) { if %c { %a = load %x[0] } }", ""),
        ("for %k in range(4) { %a = load %y[0]; sync_cube }", ""),
        ("for %k in range(4) { %a = load %y[0]; %b = atomic_load %m[0] }", ""),
        ("for %k in range(4) { %a = plane_sum %f; %v = alloc %f }", ""),
    ],
)
def test_licm_moves_only_what_it_may(body, moved):
    assert hoisted(body) == moved


def test_licm_keeps_the_meaning_of_random_kernels():
    client, changed = cubec.client("interp:sm_90"), 0
    for seed in range(80):
        case = generate(seed, client.properties)
        plain = cubec.run_passes(cubec.parse(case.source), "inline")
        moved = cubec.run_passes(plain, licm)
        if str(moved) != str(plain):
            changed += 1
            outcomes = (case.run(client, client.kernel(each, mode=case.mode)) for each in (plain, moved))
            assert not _difference(*outcomes), seed
    assert changed >= 10


@pytest.fixture(params=["cpu", "interp", "cuda"])
def client(request):
    try:
        return cubec.client(request.param)
    except cubec.DeviceError as error:
        pytest.skip(str(error))


def test_the_counter_runs_inside_a_launch(client):
    for size in (64, 150, 150, 7):
        x = np.arange(size + 4, dtype=np.float32)
        arrays = [client.array(each) for each in (x, np.full(size, -77, np.float32), np.uint32([10, 77]))]
        window_sums.launch(3, *arrays)
        assert arrays[1].numpy().tolist() == np.convolve(x, np.ones(5), "valid").tolist()
        assert arrays[2].numpy().tolist() == [10 + 5 * size, 77]


def test_the_counter_shows_what_licm_saves(client):
    body = "%i = absolute_pos; for %k in range(8) { %a = load %x[%i]; %b = load %y[%i]; %s = add %a, %b"
    params = "%x: noalias buffer<f32>, %y: mut buffer<f32>"
    module = cubec.parse(kernel(body + "; store %y[%i], %s }", "cube_dim(32)", params))
    for passes, each_unit in ([count_loads], 16), ([licm, count_loads], 9):
        x, y, loads = map(
            client.array, (np.ones(64, np.float32), np.full(64, -77, np.float32), np.uint32([0]))
        )
        client.kernel(module, passes=passes).launch(2, x, y, loads)
        assert (y.numpy().tolist(), loads.numpy().tolist()) == ([-69] * 64, [64 * each_unit])


@pytest.mark.parametrize("target", ["ptx", "msl"])
def test_both_compile_for_a_gpu(target):
    artifact = cubec.compile(
        cubec.load(ROOT / "examples" / "matmul.cube"), target=target, passes=[licm, count_loads]
    )
    assert artifact.manifest["kernels"][0]["arguments"][-1]["name"] == "loads" and "atom" in artifact.code


def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "count_loads.py"), run_name="__main__")
    assert capsys.readouterr().out == "5000 loads for 1000 sums\n"
