import errno
import json
import math
import os
import pickle
import pty
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import pytest

import cubec
from cubec.cli.main import main
from cubec.clients import Client
from cubec.lang import Buffer, Comptime, MutBuffer, MutTensor, Tensor, Vec, absolute_pos, f32, index
from cubec.runtime.kernel import Kernel

T = TypeVar("T")
Item = Vec[T, "width"]
SPACE = {"block": [8, 16], "width": [1, 4]}
STEP = 1


@cubec.kernel(cube_dim="block")
def bump(x: MutBuffer[Item], block: Comptime[int], width: Comptime[int]):
    if absolute_pos() < len(x):
        x[absolute_pos()] += STEP


@cubec.autotune({"block": [8, 16]})
@cubec.kernel(cube_dim="block")
def fussy(x: MutBuffer[f32], block: Comptime[int], faulty: Comptime[tuple] = ()):
    x[absolute_pos()] += 1
    if absolute_pos() == 0:
        print("ran with", block)
        assert block not in faulty, "no good"


def cubes(size):
    return lambda block, width=1: math.ceil(size / width / block)


def won(tuned, size, dtype=np.float32):
    """Checks one launch, and gives the winner's values."""
    x = np.arange(size, dtype=dtype)
    tuned.launch(cubes(size), x)
    np.testing.assert_array_equal(x, np.arange(size) + STEP)
    return tuple(tuned.winner(cubes(size), x).values())


@pytest.fixture(params=["cpu", "interp", "cuda"])
def client(request):
    if request.param == "cuda" and not any(each.client_name == "cuda:0" for each in cubec.devices()):
        pytest.skip("this machine has no CUDA device")
    return cubec.client(request.param)


@pytest.fixture
def clock(monkeypatch):
    """A launch takes `cost(cubes)` seconds, by default less for fewer. `runs` has each timed launch."""
    clock = SimpleNamespace(cost=lambda cubes: cubes * 1e-6, runs=[], last=None)
    launch = Kernel.launch

    def spy(kernel, count, *args, **options):
        clock.last = count, args
        return launch(kernel, count, *args, **options)

    @contextmanager
    def profile(client):
        result = SimpleNamespace()
        yield result
        clock.runs.append(clock.last)
        result.seconds = clock.cost(clock.last[0])

    monkeypatch.setattr(Kernel, "launch", spy)
    monkeypatch.setattr(Client, "profile", profile)
    return clock


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", str(tmp_path))
    return lambda: sorted(tmp_path.glob("*.json"))


def is_tuned(clock, tuned, size, dtype=np.float32):
    clock.runs.clear()
    won(tuned, size, dtype)
    return bool(clock.runs)


# The search


def test_the_fastest_wins_and_the_hopeless_stop_early(clock):
    clock.cost = lambda cubes: 1e-6 if cubes == 8 else 1e-5
    assert won(cubec.autotune(SPACE)(bump), 256) == (8, 4)
    counts = [count for count, _ in clock.runs]
    assert (counts.count(8), counts.count(4)) == (21, 4)


def test_a_list_of_candidates(clock):
    space = [{"block": 8, "width": 4}, {"block": 16, "width": 1}]
    assert won(cubec.autotune(space)(bump), 256) == (8, 4)
    assert {count for count, _ in clock.runs} == {8, 16}


def test_the_default_key_is_dtypes_and_rounded_sizes(clock):
    tuned = cubec.autotune(SPACE)(bump)
    assert [is_tuned(clock, tuned, size) for size in (256, 256, 132, 260, 256)] == [1, 0, 0, 1, 0]
    assert is_tuned(clock, tuned, 256, np.int32)


def test_the_default_key_has_index_scalars_but_no_others(clock):
    @cubec.autotune({"block": [8]})
    @cubec.kernel(cube_dim="block")
    def kernel(x: MutBuffer[f32], n: index, seed: int, block: Comptime[int]):
        x[absolute_pos()] = n + seed

    x, searches = np.zeros(16, np.float32), []
    for n, seed in (5, 1), (8, 1000), (9, 1):
        clock.runs.clear()
        kernel.launch(2, x, seed=seed, n=n)
        assert (x == n + seed).all()
        searches.append(bool(clock.runs))
    assert searches == [True, False, True]


def test_a_key_of_ones_own(clock):
    tuned = cubec.autotune(SPACE, key=lambda x: x.size > 200)(bump)
    assert [is_tuned(clock, tuned, size) for size in (256, 1024, 132, 64)] == [1, 0, 1, 0]


def test_a_winner_that_the_arguments_rule_out_gives_way(clock):
    tuned = cubec.autotune(SPACE)(bump)
    assert won(tuned, 256) == (16, 4)
    clock.runs.clear()
    assert [won(tuned, 255), won(tuned, 256)] == [(16, 1), (16, 4)]
    assert not clock.runs


def test_a_winner_that_the_cube_count_rules_out_gives_way(clock):
    tuned, x = cubec.autotune(SPACE)(bump), np.zeros(256, np.float32)
    tuned.launch(cubes(256), x)
    tuned.launch(lambda block, width: 2**40 if block == 16 else 256 // width // block, x)
    assert (x == 2).all()


def test_an_odd_size_first_does_not_bar_the_wide_candidates(clock):
    tuned = cubec.autotune(SPACE)(bump)
    assert [won(tuned, 255), won(tuned, 256)] == [(16, 1), (16, 4)]
    assert not is_tuned(clock, tuned, 255)


def test_what_the_device_refuses_is_passed_over(client):
    x = client.zeros(64, np.float32)
    cubec.autotune({"block": [1 << 20, 8], "width": [3, 1]})(bump).launch(cubes(64), x)
    assert (x.numpy() == 1).all()


def test_if_all_are_refused_it_says_why():
    tuned = cubec.autotune({"block": [8, 16], "width": [5, 4]})(bump)
    with pytest.raises(cubec.LaunchError, match="none of its 4 candidates") as caught:
        won(tuned, 255)
    for words in ("block=8, width=5 and 1 more", "cannot have 5 lanes", "has 255 elements"):
        assert words in str(caught.value)


def test_a_change_to_what_the_kernel_reads_is_tuned_again(clock, monkeypatch):
    tuned = cubec.autotune(SPACE)(bump)
    won(tuned, 256)
    monkeypatch.setitem(globals(), "STEP", 5)
    assert is_tuned(clock, tuned, 256)


def test_threads_share_one_search(capsys):
    tuned = cubec.autotune(SPACE)(bump)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: won(tuned, 256), range(4)))) == 1
    assert capsys.readouterr().err.count("cubec: tuned") == 1


def test_only_a_tuned_launch_can_be_captured(client):
    tuned, x = cubec.autotune(SPACE)(bump), client.zeros(64, np.float32)
    with pytest.raises(cubec.DeviceError, match="cannot tune a kernel while"), client.capture():
        tuned.launch(cubes(64), x)
    tuned.winner(cubes(64), x)
    with client.capture() as graph:
        tuned.launch(cubes(64), x)
    assert (x.numpy() == 0).all()
    graph.replay()
    assert (x.numpy() == 1).all()


def test_it_pickles_by_name():
    assert pickle.loads(pickle.dumps(fussy)) is fussy


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: cubec.autotune(bump), "no candidates"),
        (lambda x: cubec.autotune({"block": []}), "no candidates"),
        (lambda x: cubec.autotune({"block": range(10**9)}), "over 65,536 candidates"),
        (lambda x: cubec.autotune({"block": 8}), "list of values for 'block'"),
        (lambda x: cubec.autotune([{"block": 8}, {"width": 1}]), "different parameters"),
        (lambda x: cubec.autotune(SPACE, key=["x"]), "key is not a function"),
        (lambda x: cubec.autotune(SPACE)(won), "takes a kernel"),
        (lambda x: cubec.autotune({"blok": [8]})(bump).launch(1, x), "did you mean 'block'"),
        (lambda x: cubec.autotune(SPACE, key=lambda y: y)(bump).launch(1, x), "key is a function of 'y'"),
        (lambda x: fussy.launch(lambda tile: 1, x), "function of 'tile'; it may take any of block"),
        (lambda x: fussy.launch(1, x, block=8), "'block' is tuned"),
        (lambda x: fussy.launch(1), "missing a required argument: 'x'"),
        (lambda x: fussy.launch(1, [1.0]), "takes an array, not"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(cubec.CubecError, match=words):
        mistake(np.zeros(16, np.float32))


# The caller's arrays


def test_the_real_launch_alone_writes_and_prints(client, capsys):
    x = client.zeros(32, np.float32)
    fussy.launch(cubes(32), x, (8,))
    assert (x.numpy() == 1).all()
    out, err = capsys.readouterr()
    assert out == "ran with 16\n"
    assert "block=8 faulted" in err


def test_if_all_fault_the_arrays_are_untouched(client):
    x = client.zeros(32, np.float32)
    with pytest.raises(cubec.KernelFault, match="no good"):
        fussy.launch(cubes(32), x, (8, 16))
    assert (x.numpy() == 0).all()


def test_ctrl_c_leaves_no_trace(client, clock, disk, capsys):
    def interrupt(cubes):
        raise KeyboardInterrupt

    clock.cost, x = interrupt, client.zeros(128, np.float32)
    with pytest.raises(KeyboardInterrupt):
        fussy.launch(cubes(128), x)
    assert (x.numpy() == 0).all()
    assert (disk(), capsys.readouterr().out) == ([], "")


def test_an_earlier_fault_is_not_taken_for_a_trials(client, capsys):
    @cubec.kernel(cube_dim=8)
    def stray(x: MutBuffer[f32]):
        x[absolute_pos()] = 1

    short, x = client.zeros(8, np.float32), client.zeros(64, np.float32)
    with pytest.raises(cubec.KernelFault, match="kernel 'stray"):
        stray.launch(2, short)
        cubec.autotune(SPACE)(bump).launch(cubes(64), x)
    assert (x.numpy() == 0).all()
    assert "faulted" not in capsys.readouterr().err


def test_copies_keep_layout_alignment_and_overlap(client, clock):
    @cubec.autotune({"block": [1, 2]})
    @cubec.kernel(cube_dim="block")
    def shift(into: MutTensor[f32, 1], source: Tensor[f32, 1], apart: Buffer[f32], block: Comptime[int]):
        i = absolute_pos()
        assert into[i] == 3 + 8 * i, "a run did not start from the caller's data"
        into[i] = source[i] + apart[i]

    expected = np.arange(32, dtype=np.float32).reshape(4, 8)
    grid, apart = client.array(expected), client.array(np.full(4, 100, np.float32))
    shift.launch(cubes(4), grid[:, 3], grid[:, 1], apart)
    expected[:, 3] = expected[:, 1] + 100
    np.testing.assert_array_equal(grid.numpy(), expected)
    assert {count for count, _ in clock.runs} == {2, 4}
    for _, (into, source, third) in clock.runs:
        assert (into.strides, into.address - source.address) == ((32,), 8)
        assert into.address != grid.address + 12
        assert into.address % 256 == (grid.address + 12) % 256
        assert third is apart


def test_an_array_that_has_only_dlpack():
    x = np.zeros(64, np.float32)
    foreign = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    tuned = cubec.autotune(SPACE)(bump)
    for launches in (1, 2):
        tuned.launch(cubes(64), foreign)
        assert (x == launches).all()


@pytest.mark.parametrize("client", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_gpu_frameworks_array(client, clock, name):
    framework = pytest.importorskip(name)
    x = framework.zeros(260, dtype=framework.float32, **({"device": "cuda"} if name == "torch" else {}))
    tuned = cubec.autotune(SPACE)(bump)
    for part in x[:256], x[1:257], x[:256]:  # The second is too badly aligned for a vector.
        tuned.launch(cubes(256), part)
    assert x.tolist() == [2] + [3] * 255 + [1, 0, 0, 0]


def test_an_empty_array():
    assert won(cubec.autotune({"block": [8], "width": [4]})(bump), 0) == (8, 4)


# Progress


def test_progress_is_two_lines_or_none(clock, capsys):
    won(cubec.autotune(SPACE)(bump), 255)
    won(cubec.autotune(SPACE, progress=False)(bump), 255)
    assert capsys.readouterr().err.splitlines() == [
        "cubec: tuning bump(x: float32[256]) on cpu: 4 candidates",
        "cubec: tuned bump(x: float32[256]) on cpu: block=16, width=1 takes 16.0 us; passed over 2 of 4",
    ]


def test_on_a_terminal_one_line_is_rewritten(monkeypatch):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "w") as writer, monkeypatch.context() as m:
        m.setenv("TERM", "xterm")
        m.setattr(sys, "stderr", writer)
        won(cubec.autotune(SPACE)(bump), 256)
        shown = b""
        while b"\n" not in shown:
            shown += reader.read(4096)
    assert b"\r\x1b[Kcubec: tuning 4/4: block=16, width=4" in shown
    assert b"\r\x1b[Kcubec: tuned bump" in shown


# Winners on disk


def test_a_winner_is_kept_by_space_key_and_code(clock, disk, monkeypatch):
    won(cubec.autotune(SPACE)(bump), 256)
    assert not is_tuned(clock, cubec.autotune(SPACE)(bump), 256)
    assert not is_tuned(clock, cubec.autotune(SPACE)(bump), 255)
    assert is_tuned(clock, cubec.autotune(SPACE)(bump), 512)
    assert is_tuned(clock, cubec.autotune({**SPACE, "block": [16, 8]})(bump), 256)
    monkeypatch.setitem(globals(), "STEP", 5)
    assert is_tuned(clock, cubec.autotune(SPACE)(bump), 256)
    assert len(disk()) == 4


@pytest.fixture
def is_tuned_by(clock, disk, monkeypatch):
    def is_tuned_by(release, step):
        monkeypatch.setattr("cubec.lang.tuning.winners.fingerprint", lambda: release)
        monkeypatch.setitem(globals(), "STEP", step)
        is_tuned(clock, cubec.autotune(SPACE)(bump), 256)
        return len(clock.runs) > 2  # Two runs only compare another release's winner with a rival.

    return is_tuned_by


def test_an_edit_is_tuned_after_a_release_that_made_the_same_code(is_tuned_by):
    assert [is_tuned_by(b"old", 1), is_tuned_by(b"new", 1), is_tuned_by(b"new", 2)] == [1, 0, 1]


def test_a_new_release_takes_over_a_winner_once_unless_there_are_rivals(clock, is_tuned_by):
    assert [is_tuned_by(b"old", 1), is_tuned_by(b"new", 2), is_tuned_by(b"new", 2)] == [1, 0, 0]
    clock.cost = lambda cubes: 1e-3 / cubes
    assert [is_tuned_by(b"new", 3), is_tuned_by(b"newer", 4)] == [1, 1]


@pytest.mark.parametrize("step", [1, 2], ids=["same code", "other code"])
def test_another_releases_winner_must_agree(is_tuned_by, monkeypatch, step):
    is_tuned_by(b"old", 1)
    monkeypatch.setattr("cubec.lang.tuning.winners.fingerprint", lambda: b"new")
    monkeypatch.setitem(globals(), "STEP", step)
    x = np.zeros(256, np.float32)
    with pytest.raises(cubec.LaunchError, match="block=8, width=1"):
        cubec.autotune(SPACE)(bump).launch(4, x)  # Too few cubes for all but one candidate.
    assert not x.any()


DAMAGE = {
    "empty": "",
    "truncated": '{"version": 1, "or',
    "binary": "\0\xff",
    "a list": "[]",
    "nested": "[" * 100_000,
    "version": {"version": "1"},
    "too high": {"order": [4]},
    "no order": {"order": []},
    "untried": {"untried": 3},
    "code": {"code": ""},
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_tuned_again(clock, disk, damage):
    won(cubec.autotune(SPACE)(bump), 256)
    (path,) = disk()
    whole = path.read_text()
    path.write_text(damage if isinstance(damage, str) else json.dumps(json.loads(whole) | damage))
    assert is_tuned(clock, cubec.autotune(SPACE)(bump), 256)
    assert path.read_text() == whole


def test_a_later_versions_file_is_left_as_it_is(clock, disk):
    won(cubec.autotune(SPACE)(bump), 256)
    (path,) = disk()
    path.write_text(later := json.dumps(json.loads(path.read_text()) | {"version": 2}))
    assert is_tuned(clock, cubec.autotune(SPACE)(bump), 256)
    assert path.read_text() == later


@pytest.mark.parametrize("cause", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
def test_a_full_or_read_only_disk_loses_no_winner(clock, disk, tmp_path, monkeypatch, cause):
    def failing(path, mode):
        if cause == errno.ENOSPC:
            Path(path).write_bytes(b"{")
        raise OSError(cause, os.strerror(cause))

    won(cubec.autotune(SPACE)(bump), 256)
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr("cubec.support.files.open", failing, raising=False)
    tuned = cubec.autotune(SPACE)(bump)
    assert [is_tuned(clock, tuned, size) for size in (256, 512, 512)] == [0, 1, 0]
    assert sorted(tmp_path.iterdir()) == before


def test_with_the_cache_off_nothing_is_read_or_written(clock, disk, monkeypatch):
    won(cubec.autotune(SPACE)(bump), 256)
    monkeypatch.setenv("CUBEC_CACHE", "off")
    tuned = cubec.autotune(SPACE)(bump)
    assert [is_tuned(clock, tuned, size) for size in (256, 512, 256)] == [1, 1, 0]
    assert len(disk()) == 1


def test_a_folder_that_cannot_be_made_costs_only_time(clock, disk, monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE_DIR", os.path.join(os.devnull, "cache"))
    assert won(cubec.autotune(SPACE)(bump), 256) == (16, 4)


def test_the_command_counts_and_clears_them(disk, tmp_path, capsys):
    won(cubec.autotune(SPACE)(bump), 256)
    (tmp_path / "mine.json").touch()
    main(["cache"])
    assert "winners  1\n" in capsys.readouterr().out
    main(["cache", "--clear"])
    assert disk() == [tmp_path / "mine.json"]
