"""Launches, their batches and barriers, events, graphs, and a device that fails."""

import ctypes
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import cubec
from cubec import DeviceError, KernelFault
from cubec.artifact import Artifact
from cubec.cli.main import main
from cubec.runtime.vulkan import code, commands
from cubec.runtime.vulkan import structs as vk
from cubec.target.device import TimingMethod
from tests.helpers import ROOT
from tests.runtime.handmade import run_python
from tests.runtime.kernels import load
from tests.runtime.vulkan.conftest import new_client
from tests.runtime.vulkan.handmade import step, stepped

START = np.arange(100, 110, dtype=np.uint32)


def spy(monkeypatch, client, name):
    """The arguments of each call of the driver's function."""
    api, calls = client._device.context.api, []
    function = getattr(api, name)
    monkeypatch.setattr(api, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.mark.parametrize("in_memory", [False, True])
def test_launches_and_replays_run_in_order_with_their_own_arguments(client, in_memory):
    y, kernel, other = client.array(START), client.kernel(step(in_memory)), client.kernel(step())
    with client.capture() as graph:
        kernel.launch(10, y, 1000)
        other.launch(10, y, 2000)
        kernel.launch(10, y, 3000)
    amounts = []
    for amount in range(40):
        kernel.launch(10, y, amount)
        graph.replay()
        amounts += [amount, 1000, 2000, 3000]
    del graph, kernel, other  # The queued work keeps what it needs.
    assert np.array_equal(y.numpy(), stepped(START, *amounts))


def test_a_barrier_comes_before_every_command_and_before_the_host_reads(monkeypatch):
    """The validation layer does not follow a kernel's pointers, and lavapipe needs no barriers."""
    client, log = new_client(cubec.runtime.DeviceKind.DISCRETE), []
    api = client._device.context.api

    def logged(name, function):
        return lambda *arguments: log.append((name, arguments)) or function(*arguments)

    unconverted = api.unconverted
    monkeypatch.setattr(api, "unconverted", lambda name: logged(name, unconverted(name)))
    work = "CmdCopyBuffer", "CmdFillBuffer", "CmdUpdateBuffer", "CmdExecuteCommands"
    for name in *work, "QueueSubmit":
        monkeypatch.setattr(api, name, logged(name, getattr(api, name)))
    y, kernel = client.zeros(10, np.uint32), client.kernel(step(in_memory=True))
    plain = client.kernel(step())
    y.copy_from(START)
    kernel.launch(10, y, 1)
    client.sync()
    monkeypatch.setattr(commands, "_SUBMIT_INTERVAL", 60)
    monkeypatch.setattr(commands, "_FLUSH_INTERVAL", 1)
    for amount in 4, 5, 6:
        plain.launch(10, y, amount)
    with client.capture() as graph:
        log.append(("CmdPipelineBarrier", log[0][1]))  # A replay has one before it.
        kernel.launch(10, y, 2)
        kernel.launch(10, y, 3)
    graph.replay()
    assert np.array_equal(client.array(y).numpy(), stepped(START, 1, 4, 5, 6, 2, 3))
    log = [each for each in log if each[0] not in ("CmdBindPipeline", "CmdPushConstants")]
    assert {name for name, _ in log} == {*work, "CmdDispatch", "CmdPipelineBarrier", "QueueSubmit"}
    stages = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.PIPELINE_STAGE_TRANSFER_BIT
    writes = vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT
    to_work = stages, writes | vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT
    to_host = vk.PIPELINE_STAGE_HOST_BIT, vk.ACCESS_HOST_READ_BIT | vk.ACCESS_HOST_WRITE_BIT
    compute, shader_write = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.ACCESS_SHADER_WRITE_BIT
    between_launches = (compute, shader_write), (compute, shader_write | vk.ACCESS_SHADER_READ_BIT)
    earlier, light = None, 0
    for (before, arguments), (name, _) in itertools.pairwise(log):
        if name != "CmdPipelineBarrier":
            assert before == "CmdPipelineBarrier", name
            barrier = arguments[5]._obj
            found = (arguments[1], barrier.srcAccessMask), (arguments[2], barrier.dstAccessMask)
            if earlier == name == "CmdDispatch":
                light += 1
                assert found == between_launches
            else:
                assert found == ((stages, writes), to_host if name == "QueueSubmit" else to_work)
            earlier = name
    assert light


def test_launches_share_a_submission_and_start_without_a_sync(monkeypatch):
    # The thread that submits held work sleeps until the launches have been made.
    launched = threading.Event()
    clock = SimpleNamespace(perf_counter=lambda: 0.0, sleep=lambda seconds: launched.wait(30))
    monkeypatch.setattr(commands, "time", clock)
    client = new_client()
    y, kernel, queue = client.array(START), client.kernel(step()), client._device.queue
    client.sync()
    submissions = spy(monkeypatch, client, "QueueSubmit")
    for amount in range(50):
        kernel.launch(10, y, amount)
    assert len(submissions) <= 1
    launched.set()
    for _ in range(3000):
        if is_done := queue.has_finished(queue.last):
            break
        time.sleep(0.01)
    assert is_done and len(submissions) <= 2
    assert np.array_equal(y.numpy(), stepped(START, *range(50)))


def test_the_host_waits_when_it_is_too_far_ahead(monkeypatch):
    monkeypatch.setattr(commands, "_MOST_IN_FLIGHT", 3)
    monkeypatch.setattr(commands, "_SUBMIT_INTERVAL", 0)
    client = new_client()
    y, kernel = client.array(START), client.kernel(step())
    for amount in range(100):
        kernel.launch(10, y, amount)
    assert np.array_equal(y.numpy(), stepped(START, *range(100)))
    assert len(client._device.queue._spare) <= 3


def test_a_launch_is_cut_into_the_dispatches_that_the_driver_allows(vulkan):
    start = np.arange(2 * 70_000, dtype=np.uint32)
    y = vulkan.array(start)
    vulkan.kernel(step()).launch((70_000, 2), y, 5)
    assert np.array_equal(y.numpy(), stepped(start, 5))


def test_threads_allocate_copy_launch_and_replay_at_once(client):
    kernel = client.kernel(step(in_memory=True))

    def work(number):
        y = client.array(START)
        with client.capture() as graph:
            kernel.launch(10, y, number)
        for _ in range(30):
            graph.replay()
            y.copy_from(client.array(client.array(y).numpy()))
            client.default_stream.record()
        return y.numpy()

    with ThreadPoolExecutor(4) as threads:
        for number, result in enumerate(threads.map(work, range(4))):
            assert np.array_equal(result, stepped(START, *[number] * 30))


def test_prints_and_faults_reach_the_host(client, capsys):
    kernel = load(client, "checked")
    kernel.launch(2, client.array(np.float32([2])))
    with pytest.raises(KernelFault, match="too large"):
        kernel.launch(1, client.array(np.float32([3])))
    assert capsys.readouterr().out.splitlines() == ["x[0] = 2.0", "x[0] = 2.0", "x[0] = 3.0"]


def test_a_bundle_runs(vulkan, tmp_path):
    bundle, arches = str(tmp_path / "saxpy.bundle"), ["--arch", "apple7", "--arch", "vulkan1.3"]
    assert main(["bundle", str(ROOT / "examples/saxpy.cube"), *arches, "-o", bundle]) == 0
    x, y = (vulkan.array(np.arange(300, dtype=np.float32)) for _ in range(2))
    vulkan.kernel(bundle, "saxpy").launch(2, x, y, 2.0)
    assert y.numpy().tolist() == list(range(0, 900, 3))


# Time


def test_ticks_have_the_drivers_period_and_wrap_at_its_valid_bits():
    stream = new_client(families={"timestampValidBits": 36}, timestampPeriod=40.0).default_stream
    start, end = stream.record(), stream.record()
    end.sync()
    assert 0 < start._stamp.ticks <= end._stamp.ticks
    start._stamp.ticks, end._stamp.ticks = 2**36 - 10, 15
    assert end.seconds_since(start) == -start.seconds_since(end) == pytest.approx(1e-6)


def test_a_queue_without_timestamps_is_timed_by_the_host(monkeypatch):
    client = new_client(families={"timestampValidBits": 0})
    y, kernel, stamps = (
        client.array(START),
        client.kernel(step()),
        spy(monkeypatch, client, "CmdWriteTimestamp"),
    )
    with client.profile() as profile:
        kernel.launch(10, y, 1)
    assert not client._device.queue._unfinished and not stamps
    assert profile.timing_method is TimingMethod.System and profile.seconds > 0


# Loading


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"requires": ["subnormals_f32", "float64"]}, "requires subnormals_f32, which the device lacks"),
        ({"subgroup_size": 256}, "needs subgroups of 256, but the device's have"),
        ({"shared_bytes": 1 << 24}, "16777216 bytes of shared memory"),
        ({"push_constant_bytes": 8192}, "8192 bytes of push constants"),
        ({"cube_dim": [64, 64, 1]}, "4096 units in a cube"),
        ({"symbol": "absent"}, "no entry point 'absent'"),
    ],
)
def test_code_that_the_driver_would_not_check_is_refused(vulkan, options, reason):
    with pytest.raises(DeviceError, match=f"cannot load kernel 'step' on vulkan.*{reason}"):
        vulkan.kernel(step(**options))


def test_code_that_is_not_spirv_is_refused(vulkan):
    with pytest.raises(DeviceError, match="its code is not SPIR-V"):
        vulkan.kernel(Artifact(b"junk" * 9, step().manifest))


def test_a_pipeline_that_the_driver_cannot_make_harms_nothing(vulkan, answer, monkeypatch):
    answer(vulkan, "CreateComputePipelines", vk.ERROR_UNKNOWN)
    with pytest.raises(DeviceError, match=r"cannot make a pipeline of kernel 'step' .*VK_ERROR_UNKNOWN"):
        vulkan.kernel(step())
    monkeypatch.undo()
    vulkan.kernel(step()).launch(10, y := vulkan.array(START), 1)
    assert np.array_equal(y.numpy(), stepped(START, 1))


@pytest.mark.parametrize(("units", "full"), [(2, True), (2.5, False)])
def test_a_pipeline_asks_for_its_subgroup_size_where_there_are_several(vulkan, monkeypatch, units, full):
    size, stages = vulkan.properties.hardware.plane_size_max, []
    monkeypatch.setattr(code, "subgroup_sizes", lambda adapter: [size // 2, size])
    declared = vk.PipelineShaderStageCreateInfo
    monkeypatch.setattr(vk, declared.__name__, lambda **fields: stages.append(fields) or declared(**fields))
    vulkan.kernel(step(units=int(units * size), subgroup_size=size))
    vulkan.kernel(step(units=int(units * size)))
    asking, indifferent = stages
    assert asking["pNext"].requiredSubgroupSize == size
    assert asking["flags"] == full * vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
    assert (indifferent["pNext"], indifferent["flags"]) == (None, 0)


# A lost device


def check_lost(client, kernel, y, cause):
    """The first error has the cause. Nothing works afterwards, and no array is read."""
    with pytest.raises(DeviceError, match=f"is lost, and its arrays with it: cannot {cause}"):
        kernel.launch(10, y, 1)
        y.numpy()
    host = np.full(10, 7, np.uint32)
    for use in (
        *(client.sync, y.numpy, client.default_stream.record, client.memory_cleanup),
        *(lambda: y.copy_to(host), lambda: y.copy_from(host), lambda: kernel.launch(10, y, 1)),
        *(lambda: client.zeros(1, np.uint8), lambda: client.kernel(step())),
    ):
        with pytest.raises(DeviceError, match="was lost earlier; start a new process"):
            use()
    assert set(host) == {7}


@pytest.fixture
def doomed():
    """A device of its own, whose launches take the fast path."""
    client = new_client()
    y, kernel = client.array(START), client.kernel(step())
    for _ in range(3):
        kernel.launch(10, y, 0)
    client.sync()
    return client, kernel, y


@pytest.mark.parametrize(
    ("function", "result", "cause"),
    [
        (
            "QueueSubmit",
            vk.ERROR_DEVICE_LOST,
            "submit work: .*LOST. A kernel may have run past",
        ),
        ("QueueSubmit", vk.ERROR_OUT_OF_DEVICE_MEMORY, "submit work: .*MEMORY. The work .* has not run"),
        ("EndCommandBuffer", vk.ERROR_OUT_OF_HOST_MEMORY, "submit work: .*MEMORY. The work .* has not run"),
        ("WaitSemaphores", vk.ERROR_DEVICE_LOST, "finish its work: VK_ERROR_DEVICE_LOST"),
        ("GetSemaphoreCounterValue", vk.ERROR_DEVICE_LOST, "finish its work: VK_ERROR_DEVICE_LOST"),
    ],
)
def test_work_that_goes_missing_loses_the_device(doomed, answer, function, result, cause):
    answer(doomed[0], function, result)
    check_lost(*doomed, cause)


def test_a_loss_that_the_driver_calls_success_is_noticed(doomed, monkeypatch):
    api = doomed[0]._device.context.api
    submit = api.QueueSubmit

    def only_signal(queue, count, info, fence):
        info._obj.commandBufferCount = 0
        return submit(queue, count, info, fence)

    monkeypatch.setattr(api, "QueueSubmit", only_signal)
    check_lost(*doomed, "finish its work")


def test_a_loss_that_only_a_wait_for_the_whole_queue_shows_is_noticed(doomed, answer, monkeypatch):
    monkeypatch.setattr(commands, "_SUSPECT_SECONDS", 0.01)
    answer(doomed[0], "WaitSemaphores", vk.TIMEOUT)
    answer(doomed[0], "QueueWaitIdle", vk.ERROR_DEVICE_LOST)
    check_lost(*doomed, "finish its work: VK_ERROR_DEVICE_LOST")


def test_a_semaphore_at_its_highest_value_is_a_loss(doomed, monkeypatch):
    def highest(device, semaphore, value):
        ctypes.memset(value, 0xFF, 8)
        return vk.SUCCESS

    monkeypatch.setattr(doomed[0]._device.context.api, "GetSemaphoreCounterValue", highest)
    check_lost(*doomed, "finish its work")


def test_a_wait_that_lacks_memory_can_be_tried_again(vulkan, answer, monkeypatch):
    vulkan.kernel(step()).launch(10, y := vulkan.array(START), 1)
    answer(vulkan, "WaitSemaphores", vk.ERROR_OUT_OF_HOST_MEMORY)
    with pytest.raises(DeviceError, match=r"cannot wait for work .*VK_ERROR_OUT_OF_HOST_MEMORY"):
        y.numpy()
    monkeypatch.undo()
    assert np.array_equal(y.numpy(), stepped(START, 1))


@pytest.mark.usefixtures("vulkan")
def test_a_forked_child_is_refused_once_its_parent_has_started_a_device():
    output = run_python("""
        import os, sys, warnings
        import numpy as np
        import cubec
        from tests.runtime.kernels import load

        warnings.simplefilter("ignore", DeprecationWarning)

        def in_child(*uses):
            sys.stdout.flush()
            if not os.fork():
                for use in uses:
                    try:
                        print(use())
                    except cubec.DeviceError as error:
                        print("spawn" in str(error))
                sys.exit()
            assert os.wait()[1] == 0

        cubec.devices()
        in_child(lambda: cubec.client("vulkan").array([5]).item())
        client = cubec.client("vulkan")
        x, add = client.zeros(64, np.float32), load(client, "add")
        for _ in range(100):
            add.launch(1, x, 1.0)
        in_child(lambda: add.launch(1, x, 1.0), x.numpy, lambda: client.empty(1, np.uint8), client.sync)
        print(x.numpy()[0])
        add.launch(1, x, 1.0)  # The program may end with work queued.
    """)
    assert output.split() == ["5", "True", "True", "True", "True", "100.0"]
