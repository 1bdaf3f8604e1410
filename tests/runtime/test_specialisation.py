"""Specialised code relies on conditions, and a launch that breaks one must get other code."""

import pickle
import random

import numpy as np
import pytest

import cubec
from cubec.artifact.conditions import MOST_VARIANTS, Condition
from cubec.driver.compilation import Compilation
from cubec.lang import Buffer, MutBuffer, MutTensor, Tensor, absolute_pos, absolute_pos_x, absolute_pos_y, i32
from tests.lang.running import client_or_skip

FAST = 3
"""Launches after which the fast launch is in use."""


@pytest.fixture(params=["cpu", "cuda"])
def client(request):
    return client_or_skip(request.param)


@pytest.fixture
def compiles(monkeypatch):
    """The compiles that reach an emitter."""
    made, run = [], Compilation.run
    monkeypatch.setenv("CUBEC_CACHE", "off")
    monkeypatch.setattr(Compilation, "run", lambda self: (made.append(self), run(self))[1])
    return made


def shift_kernel():
    @cubec.kernel(cube_dim=32)
    def shift(x: Buffer[i32], y: MutBuffer[i32], n: i32, by: i32):
        i = absolute_pos()
        if i < n:
            y[i] = x[i + by]

    return shift


def shifted(client, kernel, n, by, x_length, y_length=None, count=None):
    """What a launch leaves in `y` and beyond its end."""
    x, whole = client.array(np.arange(x_length, dtype=np.int32)), client.array(np.full(n + 9, -7, np.int32))
    try:
        kernel.launch(count or -(-n // 32), x, whole[: n if y_length is None else y_length], n, by)
        client.sync()
    except cubec.KernelFault as fault:
        return whole.numpy().tolist(), str(fault)
    return whole.numpy().tolist(), None


@pytest.mark.parametrize(
    ("by", "x_length", "y_length", "written", "words"),
    [
        (5, 104, 100, [*range(5, 104), 0], "index 104, but %x has length 104"),
        (5, 105, 99, [*range(5, 104), -7], "index 99, but %y has length 99"),
        (-1, 105, 100, [0, *range(99)], "index -1, but %x has length 105"),
        (2**31 - 1, 105, 100, [0] * 100, "but %x has length 105"),
    ],
)
def test_a_launch_that_needs_the_checks_gets_them(client, by, x_length, y_length, written, words):
    kernel = shift_kernel()
    for _ in range(FAST):
        assert shifted(client, kernel, 100, 5, 105) == ([*range(5, 105), *[-7] * 9], None)
    (variant,) = kernel._last[1]._variants.choices
    assert not variant.manifest["sites"]
    found, fault = shifted(client, kernel, 100, by, x_length, y_length)
    assert found == [*written, *[-7] * 9] and words in fault
    assert shifted(client, kernel, 100, 5, 105)[1] is None


def test_new_sizes_share_a_variant_and_another_grid_does_not(client, compiles):
    kernel = shift_kernel()
    for n, by in (100, 5), (33, 0), (1000, 77), (64, 1), (1, 1):
        assert shifted(client, kernel, n, by, n + by) == ([*range(by, n + by), *[-7] * 9], None)
    assert len(compiles) == 1
    assert shifted(client, kernel, 100, 5, 105, count=(2, 2)) == ([*range(5, 105), *[-7] * 9], None)
    assert len(compiles) == 2


def test_a_tensor_with_other_strides(client):
    @cubec.kernel(cube_dim=(16, 2))
    def copy(a: Tensor[i32, 2], b: MutTensor[i32, 2]):
        x, y = absolute_pos_x(), absolute_pos_y()
        if y < b.shape[0] and x + 1 < b.shape[1]:
            b[y, x] = a[y, x + 1]

    values = np.arange(80 * 80, dtype=np.int32).reshape(80, 80)
    views = [lambda a: a[:40, :40]] * FAST + [lambda a: a[::2, ::2], lambda a: a.T[:40, 1:41]]
    for view in views:
        out = client.array(np.full((40, 40), -7, np.int32))
        copy.launch((3, 20), view(client.array(values)), out)
        assert np.array_equal(out.numpy(), np.pad(view(values)[:, 1:], [(0, 0), (0, 1)], constant_values=-7))


def test_arguments_that_come_to_overlap(client):
    @cubec.kernel(cube_dim=32)
    def add_often(x: Buffer[i32], y: MutBuffer[i32], times: i32):
        i = absolute_pos()
        for _ in range(times):
            y[i] += x[i]

    x = client.array(np.full(64, 3, np.int32))
    for _ in range(FAST):
        add_often.launch(2, x, y := client.zeros(64, np.int32), 4)
        assert set(y.numpy()) == {12}
    add_often.launch(2, x, x, 4)
    assert set(x.numpy()) == {3 * 2**4}


def test_the_number_of_variants_is_bounded(compiles):
    @cubec.kernel(cube_dim=2)
    def pick(x: Buffer[i32], y: MutBuffer[i32], a: i32, b: i32, c: i32, d: i32, e: i32, f: i32, g: i32):
        i = absolute_pos()
        y[i] = x[i + a + b + c + d + e + f + g]

    x = np.arange(20, dtype=np.int32)
    for place in [*range(7)] * 2:
        y = np.full(4, -7, np.int32)
        pick.launch(2, x, y, *(-1 if each == place else 2 for each in range(7)))
        assert y.tolist() == [11, 12, 13, 14]
    assert len(compiles) == MOST_VARIANTS + 1


def test_a_trial_on_unusual_arrays_does_not_slow_later_launches(compiles):
    kernel, cpu = shift_kernel(), cubec.client("cpu")
    for _ in range(FAST):
        assert shifted(cpu, kernel, 100, -1, 105)[1]
    assert shifted(cpu, kernel, 100, 5, 105)[1] is None
    assert not kernel._last[1]._variants.choices[0].manifest["sites"]


def test_load_compiles_for_the_launch_and_its_artifact_takes_any_arguments(compiles):
    cpu, x, y = cubec.client("cpu"), np.arange(105, dtype=np.int32), np.zeros(100, np.int32)
    loaded = shift_kernel().load(x, y, 100, 5)
    assert shifted(cpu, loaded, 100, 5, 105)[1] is None and len(compiles) == 1
    for other in cpu.kernel(loaded.artifact), pickle.loads(pickle.dumps(loaded)):
        assert "index 104" in shifted(cpu, other, 100, 5, 104)[1]


def test_the_cache_gives_each_launch_its_own_variant(compiles, monkeypatch, tmp_path):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", str(tmp_path))
    for by in 5, -1, 5, -1:
        assert bool(shifted(cubec.client("cpu"), shift_kernel(), 100, by, 105)[1]) == (by < 0)
    assert len(compiles) == 2


def test_a_graph_and_a_count_in_memory(client):
    kernel, x = shift_kernel(), client.array(np.arange(105, dtype=np.int32))
    first, second = (client.array(np.full(100, -7, np.int32)) for _ in range(2))
    count = client.array(np.array([2, 2], np.uint32))
    with client.capture() as graph:
        kernel.launch(4, x, first, 100, 5)
        kernel.launch(count, x, second, 100, 5)
    graph.replay()
    assert first.numpy().tolist() == second.numpy().tolist() == [*range(5, 105)]


def test_a_dump_lists_the_conditions(monkeypatch, tmp_path):
    monkeypatch.setenv("CUBEC_DUMP_IR", str(tmp_path))
    shifted(cubec.client("cpu"), shift_kernel(), 100, 5, 104)
    (folder,) = tmp_path.iterdir()
    assert "y_length >= n\n" in (folder / "conditions.txt").read_text()
    assert "this load keeps its bounds check" in (folder / "remarks.txt").read_text()


def test_a_condition_means_the_same_as_its_source():
    numbers, outcomes = random.Random(0), set()

    def polynomial():
        return tuple((numbers.choice([-3, -1, 1, 2]), *numbers.sample(range(3), size)) for size in (0, 1, 2))

    for _ in range(200):
        values, low = [numbers.randint(-3, 4) for _ in range(3)], numbers.randint(0, 2)
        for condition in (
            Condition("within", (1, low, low + numbers.randint(0, 2))),
            Condition("multiple", (2, low + 1)),
            Condition("nonnegative", tuple(polynomial() for _ in range(numbers.randint(1, 2)))),
        ):
            assert eval(condition.source("abc"), dict(zip("abc", values, strict=True))) == condition.holds(
                values
            )
            outcomes.add((condition.kind, condition.holds(values)))
    assert len(outcomes) == 6
