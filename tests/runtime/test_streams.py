import gc
import multiprocessing
import threading

import numpy as np
import pytest

import cubec
from tests.runtime.kernels import CUBES, SIZE, load, slow_fill
from tests.sampling import sampled


def filled(client, value):
    return client.array(np.full(SIZE, value, np.float32))


def only_value(array):
    (value,) = set(array.numpy().tolist())
    return value


def test_a_reader_on_another_stream_waits_for_the_writer(client):
    x, y, first, second = filled(client, -1), filled(client, -2), client.stream(), client.stream()
    copy = load(client, "copy")
    slow_fill(client, x, 2.0, stream=first)
    copy.launch(CUBES, x, y, stream=second)
    assert only_value(y) == 2


def test_a_writer_waits_for_readers_on_other_streams(client):
    x, y, busy, stream = filled(client, 3), filled(client, -1), filled(client, 0), client.stream()
    add, copy = load(client, "add"), load(client, "copy")
    for _ in range(3):  # By now `add` has a fast launch, which must notice the other stream too.
        add.launch(CUBES, x, 0.0)
    slow_fill(client, busy, 1.0, stream=stream)
    copy.launch(CUBES, x, y, stream=stream)
    add.launch(CUBES, x, 5.0)
    assert (only_value(y), only_value(x)) == (3, 8)


@sampled(one_in=2)
@pytest.mark.parametrize("own_stream", [False, True])
def test_an_array_dropped_while_queued_is_not_reused(client, own_stream):
    stream = client.stream() if own_stream else None
    threes, result, busy, copy = (
        filled(client, 3),
        filled(client, -1),
        filled(client, 0),
        load(client, "copy"),
    )
    slow_fill(client, busy, 1.0, stream=stream)
    copy.launch(CUBES, threes, result, stream=stream)
    del threes, stream
    gc.collect()
    eights = filled(client, 8)
    assert (only_value(result), only_value(eights)) == (3, 8)


def test_events_mark_and_time_work(client):
    x, stream = filled(client, 0), client.stream()
    load(client, "slow_fill")
    start = stream.record()
    slow_fill(client, x, 2.0, stream=stream)
    end = stream.record()
    if client.name.startswith("cuda"):
        assert not end.done
    client.default_stream.wait(end)
    client.default_stream.sync()
    assert end.done
    assert end.seconds_since(start) > 0 > start.seconds_since(end)


def test_profile_uses_the_devices_timing_method(client):
    x = filled(client, 0)
    with client.profile() as profile:
        slow_fill(client, x, 2.0)
        with pytest.raises(cubec.DeviceError, match="until its with block has ended"):
            _ = profile.seconds
    assert profile.seconds > 0 and profile.timing_method is client.properties.timing_method


@pytest.mark.parametrize("stream", ["fast", -1, cubec.client("interp").stream()], ids=repr)
def test_what_is_not_the_devices_stream_is_refused(client, stream):
    x = filled(client, 1)
    with pytest.raises(cubec.LaunchError, match=r"is not a .*stream"):
        load(client, "add").launch(CUBES, x, 1.0, stream=stream)
    assert only_value(x) == 1


def test_a_kernel_that_prints_keeps_its_place_on_any_stream(client, capsys):
    x, stream, checked = filled(client, 0), client.stream(), load(client, "checked")
    checked.launch(1, x)
    slow_fill(client, x, 4.0, stream=stream)
    with pytest.raises(cubec.KernelFault, match="too large"):
        checked.launch(1, x, stream=stream)
    assert capsys.readouterr().out == "x[0] = 0.0\nx[0] = 4.0\n"


def test_threads_launch_one_kernel_on_their_own_streams(client):
    add, results = load(client, "add"), {}

    def work(number):
        x, stream = filled(client, 0), client.stream() if number % 2 else None
        for _ in range(300):
            add.launch(CUBES, x, float(number), stream=stream)
        results[number] = only_value(x)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: 300 * number for number in range(8)}


def test_a_graph_runs_only_when_replayed(client):
    x, y, add, copy = filled(client, 1), filled(client, -1), load(client, "add"), load(client, "copy")
    for _ in range(3):
        add.launch(CUBES, x, 0.0)
    with client.capture() as graph:
        add.launch(CUBES, x, 1.0)
        add.launch(CUBES, x, 10.0)
        add.launch(0, x, 100.0)
        copy.launch(CUBES, x, y)
    assert (only_value(x), only_value(y)) == (1, -1)
    slow_fill(client, x, 2.0)
    graph.replay(stream=client.stream())
    graph.replay()
    assert only_value(y) == 24


def test_a_graph_keeps_its_arrays_and_kernels(client):
    y, source = filled(client, -1), filled(client, 3)
    with client.capture() as graph:
        client.kernel(load(client, "copy").artifact).launch(CUBES, source, y)
    del source
    gc.collect()
    eights = filled(client, 8)
    graph.replay()
    assert (only_value(y), only_value(eights)) == (3, 8)


def test_a_graph_reports_faults_and_nests(client, capsys):
    x, add, checked = filled(client, 0), load(client, "add"), load(client, "checked")
    with client.capture() as step:
        add.launch(CUBES, x, 1.0)
        checked.launch(1, x)
    with client.capture() as twice:
        step.replay()
        step.replay()
    twice.replay()
    client.sync()
    with pytest.raises(cubec.KernelFault, match="too large"):
        step.replay()
    assert capsys.readouterr().out == "x[0] = 1.0\nx[0] = 2.0\nx[0] = 3.0\n"


def test_a_capture_refuses_what_it_cannot_record(client):
    x = filled(client, 1)
    for action in (client.sync, x.numpy, client.capture().__enter__, lambda: client.zeros(1, np.uint8)):
        with pytest.raises(cubec.DeviceError, match="being captured"), client.capture() as graph:
            action()
        with pytest.raises(cubec.DeviceError, match="cannot replay this graph"):
            graph.replay()
    assert only_value(x) == 1


def test_a_capture_leaves_other_threads_alone(client):
    x, add = filled(client, 1), load(client, "add")
    with client.capture():
        thread = threading.Thread(target=add.launch, args=(CUBES, x, 1.0))
        thread.start()
        thread.join()
    assert only_value(x) == 2


def test_the_cube_count_is_read_from_an_array_each_time(client):
    x, count, add = filled(client, 0), client.array(np.array([2, 1, 1], np.uint32)), load(client, "add")
    add.launch(count, x, 1.0)
    with client.capture() as graph:
        add.launch(count, x, 10.0)
    for cubes in (1, 0):
        count.copy_from(np.array([cubes, 1, 1], np.uint32))
        graph.replay()
    assert x.numpy().tolist() == [11] * 64 + [1] * 64 + [0] * 72


def test_a_cube_count_that_a_queued_kernel_writes_is_waited_for(client):
    x, words, stream = filled(client, 0), filled(client, 0), client.stream()
    threes = client.array(np.full(SIZE, 3, np.uint32)).view(np.float32)
    slow_fill(client, words, 2.0, stream=stream)
    load(client, "copy").launch(CUBES, threes, words, stream=stream)
    load(client, "add").launch(words.view(np.uint32)[:1], x, 1.0)
    assert x.numpy().tolist() == [1] * 192 + [0] * 8


@pytest.mark.parametrize(
    ("count", "cause"),
    [
        (np.ones(3, np.int32), "not 1 to 3 uint32"),
        (np.ones(4, np.uint32), "not 1 to 3 uint32"),
        (np.array([1 << 30], np.uint32), r"index\(64\)"),
    ],
)
def test_a_wrong_cube_count_in_an_array_is_refused(client, count, cause):
    with pytest.raises(cubec.LaunchError, match=cause):
        load(client, "add").launch(client.array(count), filled(client, 0), 1.0)


def test_a_reader_that_then_writes_waits_for_the_first_writers_reads(client):
    x, y, busy, first, second = (*(filled(client, 0) for _ in range(3)), client.stream(), client.stream())
    add, copy = load(client, "add"), load(client, "copy")
    add.launch(CUBES, x, 3.0, stream=first)
    copy.launch(CUBES, x, y, stream=second)
    slow_fill(client, busy, 1.0, stream=first)
    copy.launch(CUBES, x, busy, stream=first)
    add.launch(CUBES, x, 5.0, stream=second)
    assert (only_value(busy), only_value(x)) == (3, 8)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_in_no_capture(cpu):
    x, add, forking = np.zeros(SIZE, np.float32), load(cpu, "add"), multiprocessing.get_context("fork")
    result = forking.Value("d", -1)

    def child():
        add.launch(CUBES, x, 1.0)
        result.value = x.sum()

    with cpu.capture():
        process = forking.Process(target=child)
        process.start()
        process.join(30)
    assert result.value == SIZE


def test_a_graph_is_captured_once_even_if_empty(client):
    with client.capture() as graph:
        pass
    with pytest.raises(cubec.DeviceError, match="captured once"), graph:
        pass
