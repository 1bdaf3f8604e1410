"""A fault reaches the thread that caused it, or else fails the process."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import cubec
from cubec import KernelFault, kernels
from tests.helpers import ROOT, forks, require
from tests.runtime.metal.conftest import gpu, install, metal  # noqa: F401
from tests.sampling import sampled

MARK = """kernel @mark(%y: mut buffer<i32>, %at: i32) cube_dim(1) {
  %cube = cube_pos; %last = eq %cube, 1
  if %last { %i = to_index %at; store %y[%i], 1 }
}"""
UNHEARD = "cubec: a kernel failed, and no later call of its thread raised that: "


@cache
def marker(client):
    return client.kernel(cubec.parse(MARK), mode="validate")


def stray(at):
    return pytest.raises(KernelFault, match=rf":3:.* index {at}, but %y has length 4 .*cube \(1, 0, 0\)")


@pytest.fixture(params=["metal", "cuda", "vulkan"])
def deferred(request):
    """A client whose launches return before they have run."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "metal", "cuda", "vulkan"])
def any_client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def elsewhere():
    """Calls a function on one other thread."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda function, *args: thread.submit(function, *args).result()


@pytest.mark.parametrize("device", ["cpu", "interp"])
def test_on_the_host_a_launch_or_a_replay_raises_its_own_fault(device, elsewhere):
    client, y = cubec.client(device), np.zeros(4, np.int32)
    with client.capture() as graph:
        marker(client).launch(2, y, 9)
    for at in range(4):  # The later rounds take the fast launch.
        with stray(-1 - at):
            marker(client).launch(2, y, -1 - at)
        with stray(9):
            elsewhere(graph.replay)
        marker(client).launch(2, y, at)
        assert y.sum() == at + 1
    client.sync()


CALLS = ["launch", "library", "download", "upload", "allocation", "replay", "stream", "event", "client"]


@pytest.mark.parametrize("call", CALLS)
def test_the_threads_next_call_raises_once_and_no_other_threads_does(deferred, elsewhere, call):
    mark, y, stream = marker(deferred), deferred.zeros(4, np.int32), deferred.stream()
    other, event = deferred.zeros(4, np.int32), stream.record()
    with deferred.capture() as graph:
        mark.launch(2, other, 0)
    action = {
        "launch": lambda: mark.launch(2, other, 0),
        "library": lambda: kernels.map(abs, other, out=other),
        "download": other.numpy,
        "upload": lambda: other.copy_from(np.zeros(4, np.int32)),
        "allocation": lambda: deferred.empty(4, np.int32),
        "replay": graph.replay,
        "stream": stream.sync,
        "event": event.sync,
        "client": deferred.sync,
    }[call]
    for _ in range(3):  # So that the call takes its fast launch.
        action()
    mark.launch(2, y, 7)
    elsewhere(deferred.sync)
    elsewhere(action)
    with stray(7):
        action()
    action()
    assert y.numpy().tolist() == [0] * 4


def test_threads_that_both_fault_hear_their_own(deferred, elsewhere):
    mark, ours, theirs = marker(deferred), deferred.zeros(4, np.int32), deferred.zeros(4, np.int32)
    mark.launch(2, ours, 5)
    elsewhere(mark.launch, 2, theirs, -6)
    with stray(-6):
        elsewhere(deferred.sync)
    with stray(5):
        deferred.sync()


@pytest.mark.parametrize("before", [0, 300])
def test_the_first_fault_survives_later_launches(any_client, before):
    mark, y = marker(any_client), any_client.zeros(4, np.int32)
    with stray(4):
        for at in [*[0] * before, 4, 5, *[0] * (300 - before)]:
            mark.launch(2, y, at)
        any_client.sync()
    any_client.sync()


def test_a_graphs_fault_goes_to_the_thread_that_replays_it(deferred, elsewhere):
    mark, y = marker(deferred), deferred.zeros(4, np.int32)
    with deferred.capture() as inner:
        mark.launch(2, y, 8)
    with deferred.capture() as outer:
        inner.replay()
    for graph in (inner, outer):
        elsewhere(graph.replay)
        deferred.sync()
        with stray(8):
            elsewhere(deferred.sync)
        graph.replay()
        elsewhere(deferred.sync)
        with stray(8):
            deferred.sync()


def test_a_validating_kernel_takes_the_fast_launch(any_client, monkeypatch):
    mark, y = marker(any_client), any_client.zeros(4, np.int32)
    for _ in range(3):
        mark.launch(2, y, 0)
    monkeypatch.setattr(type(mark), "_launch_checked", None)
    mark.launch(2, y, 2)
    with stray(4):
        mark.launch(2, y, 4)
        any_client.sync()
    assert y.numpy().tolist() == [1, 0, 1, 0]


def test_validating_kernels_run_at_the_same_time_on_the_cpu(cpu):
    text = """
    kernel @meet(%here: mut buffer<atomic<u32>>, %y: mut buffer<i32>, %at: index) cube_dim(1) {
      atomic_add %here[0], 1
      loop { %n = atomic_load %here[0]; %both = ge %n, 2; if %both { break } }
      store %y[%at], 1
    }"""
    meet, here, y = (
        cpu.kernel(cubec.parse(text), mode="validate"),
        np.zeros(1, np.uint32),
        np.zeros(4, np.int32),
    )
    with ThreadPoolExecutor(2) as threads:
        sound, faulty = (threads.submit(meet.launch, 1, here, y, at) for at in (1, 4))
        try:
            assert sound.exception(60) is None
            assert "index 4, but %y has length 4" in str(faulty.exception(60))
        finally:
            here.fill(2)
    assert y.tolist() == [0, 1, 0, 0]


def test_a_fault_with_pytorchs_tensors_is_raised_by_the_next_launch(cuda):
    torch = pytest.importorskip("torch", reason="needs torch")
    mark, y = marker(cuda), torch.zeros(4, dtype=torch.int32, device="cuda")
    for at in range(4):
        mark.launch(2, y, -1 - at)
        torch.cuda.synchronize()
        with stray(-1 - at):
            mark.launch(2, y, 0)
    assert y.tolist() == [0] * 4


def test_pytorchs_graph_captures_a_validating_kernel(cuda, elsewhere):
    torch = pytest.importorskip("torch", reason="needs torch")
    mark, y = marker(cuda), torch.zeros(4, dtype=torch.int32, device="cuda")

    def capture_and_replay():
        """On a new thread, which gets its fault buffer during the capture."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            mark.launch(2, y, 1)
            mark.launch(2, y, 6)
        cuda.sync()
        for _ in range(2):
            graph.replay()
            with stray(6):
                cuda.sync()

    elsewhere(capture_and_replay)
    assert y.tolist() == [0, 1, 0, 0]


# The end of a program

SCRIPT = """
import atexit, multiprocessing, sys, threading
from types import SimpleNamespace
import numpy as np
import cubec

def launch(at):
    if {device!r} == "metal":
        from tests.runtime.metal.fake import bridge, objects
        sys.modules["objc"] = SimpleNamespace(autorelease_pool=bridge.autorelease_pool)
        sys.modules.setdefault("Metal", objects.metal_module([objects.Gpu()]))
    client = cubec.client({device!r})
    client.kernel(cubec.parse({text!r}), mode="validate").launch(2, client.zeros(4, np.int32), at)
    return client

if __name__ == "__main__":
"""


@pytest.fixture
def program(deferred, tmp_path):
    """Runs statements in a new process. Gives its status, its output, and the faults that it did not hear."""

    if deferred.name.startswith("metal"):
        require("clang")

    def run(body):
        path, head = tmp_path / "program.py", SCRIPT.format(device=deferred.name.partition(":")[0], text=MARK)
        body = textwrap.indent(textwrap.dedent(body), "    ")
        path.write_text(f"import sys; sys.path.insert(0, {str(ROOT)!r}){head}{body}")
        done = subprocess.run(
            [sys.executable, path], capture_output=True, text=True, timeout=120, check=False
        )
        faults = [line for line in done.stderr.splitlines() if line.startswith(UNHEARD)]
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout, [line.split("index ")[1].split(",")[0] for line in faults]

    return run


def test_a_program_that_ends_first_fails_after_its_exit_handlers(program):
    assert program('atexit.register(print, "handled"); launch(7); print("end")') == (
        1,
        "end\nhandled\n",
        ["7"],
    )


def test_a_program_that_has_heard_its_fault_succeeds(program):
    body = """
        try:
            launch(7).sync()
        except cubec.KernelFault:
            launch(3)
            print("heard")"""
    assert program(body) == (0, "heard\n", [])


def test_the_fault_of_a_thread_that_has_ended_goes_to_no_other(program):
    body = """
        client = launch(0)
        syncs = lambda: launch(1).sync()
        for target in (lambda: launch(8), syncs, syncs, lambda: launch(9)):
            thread = threading.Thread(target=target)
            thread.start()
            thread.join()
        client.sync()
        print("end")"""
    assert program(body) == (1, "end\n", ["8", "9"])


@sampled(one_in=2)
@pytest.mark.parametrize("method", [pytest.param("fork", marks=forks), "spawn"])
def test_a_worker_that_ends_first_fails(program, method):
    body = f"""
        for at in (3, 7):
            worker = multiprocessing.get_context("{method}").Process(target=launch, args=[at])
            worker.start()
            worker.join()
            print(worker.exitcode, flush=True)"""
    assert program(body) == (0, "0\n1\n", ["7"])


def test_work_that_must_settle_raises_its_own_fault_and_leaves_the_threads(deferred):
    faults, stream, y = deferred._device.faults, deferred.stream(), deferred.zeros(4, np.int32)

    def settled(at, may_fault):
        def work():
            with deferred._device.launching_on(stream):
                marker(deferred).launch(2, y, at)

        return faults.raise_at_end(work, stream, may_fault)

    assert not faults.raise_at_end(lambda: None, stream, False)
    for at in range(4):  # The later rounds take the fast launch.
        with stray(-1 - at):
            settled(-1 - at, may_fault=at > 1)
        assert settled(at, may_fault=at > 1)
        assert y._memory._writer is stream
    assert y.numpy().tolist() == [1] * 4
    marker(deferred).launch(2, deferred.zeros(4, np.int32), 9)
    assert settled(0, may_fault=False)
    with stray(9):
        deferred.sync()
