"""Loading, batching, failures, faults, streams, graphs, threads and fork."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubec
from cubec import CompileError, DeviceError, KernelFault
from tests.runtime import test_bound, test_scalar_arrays
from tests.runtime.metal.fake.objects import SECONDS_PER_COMMAND, ComputeEncoder
from tests.runtime.metal.kernels import ADD, SENTINEL, add_on, compiled, full

SHARED = """
kernel @mirror(%y: mut buffer<i32>) cube_dim(64) {
  %s: shared<i32, 8192> = alloc
  %i = unit_pos; %at = absolute_pos; %v: i32 = cast %at; %j = sub 8191, %i
  store %s[%j], %v
  sync_cube
  %k = add %i, 8128; %w = load %s[%k]; store %y[%at], %w
}"""


def test_a_compile_error_carries_the_compilers_text(metal):
    good = compiled(ADD)
    with pytest.raises(DeviceError, match=r"(?s)kernel 'add' on metal.*compiler refused.*no_such_type"):
        metal.kernel(cubec.Artifact(good.code + "no_such_type x;", good.manifest))
    with pytest.raises(DeviceError, match="no function 'cube_add'"):
        metal.kernel(cubec.Artifact("", good.manifest))
    with pytest.raises(DeviceError, match="language version 0x90001"):
        metal.kernel(cubec.Artifact(good.code, good.manifest | {"language_version": "9.1"}))


@pytest.mark.parametrize(
    ("knob", "value", "message"),
    [
        ("pipeline_threads", 63, "64 units in a cube, but Metal allows this code 63"),
        ("pipeline_padding", 16, "32784 bytes of shared memory .* the limit is 32768"),
        ("pipeline_width", 64, "planes of 32 units, but Metal runs 64"),
        ("pipeline_error", "exceeds available stack space", "pipeline of it:\nexceeds available stack"),
    ],
)
def test_a_pipeline_over_a_limit_is_refused_at_load(metal, gpu, knob, value, message):
    setattr(gpu, knob, value)
    with pytest.raises(DeviceError, match=message):
        metal.kernel(compiled(SHARED))


def test_a_pipeline_at_its_limits_runs(metal, gpu):
    gpu.pipeline_threads = 64
    mirror, y = metal.kernel(compiled(SHARED)), full(metal, size=129)
    assert mirror.resources.shared_bytes == 32768
    mirror.launch(2, y)
    assert y.numpy().tolist() == [*range(63, -1, -1), *range(127, 63, -1), SENTINEL]


def test_all_31_slots_are_used_and_no_more(metal):
    def source(inputs):
        params = "".join(f"%x{n}: buffer<i32>, " for n in range(inputs))
        body = f"%i = absolute_pos; %v = load %x{inputs - 1}[%i]; store %y[%i], %v"
        return cubec.parse(f"kernel @many({params}%y: mut buffer<i32>) cube_dim(4) {{ {body} }}")

    y = full(metal)
    metal.kernel(source(28), mode="validate").launch(2, *[full(metal, 1)] * 27, full(metal, 2), y)
    assert y.numpy().tolist() == [2] * 8
    with pytest.raises(CompileError, match="29"):
        metal.kernel(source(29))


def test_a_launch_starts_at_once_on_an_idle_gpu_and_is_batched_on_a_busy_one(metal, gpu):
    add, x, y = add_on(metal), full(metal, 0), full(metal)
    for trip in range(20):
        add.launch(2, x, y, 1)
        assert gpu.commits == (1 if trip < 16 else 2)
        add.launch(2, y, x, 1)
    assert x.numpy().tolist() == [40] * 8
    assert gpu.commits == 3
    add.launch(2, x, y, 1)
    gpu.catch_up()
    add.launch(2, y, x, 1)
    assert gpu.commits == 5


def test_finished_work_is_let_go_without_a_sync(metal):
    for _ in range(5000):
        metal.zeros(8, np.int32)
    assert len(metal._device.queue._running) <= 65


@pytest.mark.parametrize(
    "wait",
    [
        lambda metal, y: metal.sync(),
        lambda metal, y: metal.stream().sync(),
        lambda metal, y: y.copy_to(np.empty(8, np.int32)),
    ],
    ids=["client", "stream", "copy"],
)
def test_a_failed_command_buffer_is_raised_once_and_the_client_goes_on(metal, gpu, wait):
    add, x, y = add_on(metal), full(metal, 1), full(metal)
    gpu.failing.add("cube_add")
    add.launch(2, x, y, 1)
    metal.zeros(8, np.int32)
    with pytest.raises(DeviceError, match="failed to run kernel 'add': Caused GPU Timeout Error"):
        wait(metal, y)
    gpu.failing.clear()
    add.launch(2, x, y, 2)
    assert y.numpy().tolist() == [3] * 8


def test_an_interrupted_launch_ends_its_encoder(metal, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    add, x, y = add_on(metal), full(metal, 1), full(metal)
    with monkeypatch.context() as patch:
        patch.setattr(ComputeEncoder, "setBytes_length_atIndex_", interrupt)
        with pytest.raises(KeyboardInterrupt):
            add.launch(2, x, y, 1)
    add.launch(2, x, y, 2)
    assert y.numpy().tolist() == [3] * 8


def test_a_kernel_that_prints_does_so_at_the_next_sync_and_faults_at_its_launch(metal, capsys):
    text = """
    kernel @talk(%x: buffer<i32>, %n: i32) cube_dim(1) {
      %i = absolute_pos; %v = load %x[%i]; print "{} {}", %n, %v
    }"""
    talk, x = metal.kernel(compiled(text, mode="validate")), metal.array(np.array([5, 6], np.int32))
    for n in range(5):
        talk.launch(2, x, n)
    assert capsys.readouterr().out == ""
    metal.sync()
    assert capsys.readouterr().out.splitlines() == [f"{n} {v}" for n in range(5) for v in (5, 6)]
    with pytest.raises(KernelFault, match=r"cube \(2, 0, 0\)"):
        talk.launch(3, x, 0)
    assert capsys.readouterr().out == "0 5\n0 6\n0 0\n"
    metal.sync()


def test_streams_keep_the_order_of_an_arrays_uses(metal, gpu):
    add, x, y = add_on(metal), full(metal, 1), full(metal)
    first, second = metal.stream(), metal.stream()
    add.launch(2, x, y, 1, stream=first)
    add.launch(2, y, x, 10, stream=second)
    event = second.record()
    assert not event.done
    gpu.catch_up()
    assert event.done
    assert x.numpy().tolist() == [12] * 8


def test_a_profile_is_the_gpus_time_for_its_own_work(metal):
    add, x, y = add_on(metal), full(metal, 1), full(metal)
    for _ in range(2):
        add.launch(2, x, y, 1)
    with metal.profile() as idle:
        pass
    start = metal.default_stream.record()
    with metal.profile() as busy:
        for _ in range(3):
            add.launch(2, x, y, 1)
    end = metal.default_stream.record()
    add.launch(2, x, y, 1)
    assert (idle.seconds, busy.seconds) == (0, 3 * SECONDS_PER_COMMAND)
    assert start.seconds_since(end) == -busy.seconds


def test_a_graph_replays_on_what_its_arrays_hold_now(metal, gpu):
    add, x, y = add_on(metal), full(metal, 0), full(metal)
    with metal.capture() as graph:
        for _ in range(9):
            add.launch(2, x, y, 1)
            add.launch(2, y, x, 2)
    assert gpu.commits == 0
    del y, add
    graph.replay()
    assert x.numpy().tolist() == [27] * 8
    graph.replay()
    x.copy_from(np.full(8, 100, np.int32))
    graph.replay()
    assert x.numpy().tolist() == [127] * 8


def test_a_cube_count_is_read_after_the_kernel_that_writes_it(metal):
    add, count, y = add_on(metal), full(metal, 0, 1), full(metal, size=12)
    add.launch(1, full(metal, 0), count, 2)
    add.launch(count.view(np.uint32), full(metal, 1, 12), y, 1)
    assert y.numpy().tolist() == [2] * 8 + [SENTINEL] * 4


def test_threads_share_a_client(metal):
    add_on(metal)  # The stand-in compiles on one thread.

    def work(number):
        add, x = add_on(metal), full(metal, number)
        for _ in range(4):
            y = metal.zeros(8, np.int32)
            add.launch(2, x, y, 100)
            x = metal.array(y)
        return x.numpy().tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [[400 + number] * 8 for number in range(8)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_to_spawn(metal):
    add, x, y, unused = add_on(metal), full(metal, 1), full(metal), full(metal)
    for _ in range(3):
        add.launch(2, x, y, 1)
    metal.empty(8, np.int32)
    attempts = [
        lambda: add.launch(2, x, y, 1),
        lambda: metal.empty(8, np.int32),
        lambda: unused.copy_from(np.zeros(8, np.int32)),
        lambda: add_on(metal),
        metal.sync,
    ]
    if not (child := os.fork()):
        refused = 0
        try:
            for attempt in attempts:
                with pytest.raises(DeviceError, match="'spawn'"):
                    attempt()
                refused += 1
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == len(attempts)
    assert y.numpy().tolist() == [2] * 8


def test_bound_launches(metal):
    test_bound.test_streams_and_graphs(metal)


def test_scalars_in_arrays(metal):
    test_scalar_arrays.test_a_scalar_is_read_after_the_work_that_writes_it(metal)
    test_scalar_arrays.check_replays(metal)
