"""The CPU's thread pool. A pool of eight threads runs on any machine, however few its cores."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import psutil
import pytest

import cubec
from cubec import DeviceError
from cubec.clients import Client
from cubec.runtime.cpu.device import CpuDevice
from cubec.runtime.cpu.pool import Pool, pool_ir
from tests.helpers import WINDOWS, forks
from tests.runtime.handmade import buffer, build, counter, run_python

THREADS = 8
SLEEP, MILLISECOND, YIELD = ("Sleep", 1, "SwitchToThread") if WINDOWS else ("usleep", 1000, "sched_yield")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def wide():
    device = CpuDevice()
    device.pool = Pool(THREADS)
    return Client(device)


def rendezvous(cubes, then="", **fields):
    """Each cube waits until `cubes` of them have started, which they can only do on as many threads."""
    body = f"""
        %words = bitcast ptr %state.pointer to ptr
        atomicrmw add ptr %words, i64 1 seq_cst
        br label %wait
      wait:
        %tries = phi i32 [ 0, %start ], [ %next, %again ]
        %arrived = load atomic i64, ptr %words seq_cst, align 8
        %all = icmp uge i64 %arrived, {cubes}
        br i1 %all, label %met, label %again
      again:
        call void @{SLEEP}(i32 {MILLISECOND})
        %next = add i32 %tries, 1
        %hopeless = icmp eq i32 %next, 20000
        br i1 %hopeless, label %leave, label %wait
      met:
        %met.at = getelementptr i64, ptr %words, i64 1
        atomicrmw add ptr %met.at, i64 1 seq_cst
        {then}
        br label %leave
      leave:"""
    arguments = [buffer("state", "u64", mutable=True)]
    return build("cpu", arguments, body, declarations=f"declare void @{SLEEP}(i32)", **fields)


@pytest.mark.parametrize("cubes", [1, 2, 7, 8, 9, 33, 257, 1009, 65537])
def test_each_cube_runs_once(wide, cubes):
    kernel = wide.kernel(counter("cpu"))
    out = np.full(cubes + 1, 7, np.uint32)
    for _ in range(200):
        kernel.launch(cubes, out, 1)
    assert (out[:-1] == 207).all()
    assert out[-1] == 7


def test_sleeping_workers_wake_and_all_take_part(wide):
    kernel = wide.kernel(rendezvous(THREADS))
    for _ in range(5):
        state = np.zeros(2, np.uint64)
        kernel.launch(THREADS, state)
        assert state[1] == THREADS
        threading.Event().wait(0.02)


def test_a_cube_may_wait_for_the_one_before_it(wide):
    body = f"""
        br label %wait
      wait:
        call i32 @{YIELD}()
        %turn = load atomic i64, ptr %turn.pointer acquire, align 8
        %mine = icmp eq i64 %turn, %cube
        br i1 %mine, label %go, label %wait
      go:
        atomicrmw add ptr %turn.pointer, i64 1 release"""
    arguments = [buffer("turn", "u64", mutable=True)]
    turn = np.zeros(1, np.uint64)
    wide.kernel(build("cpu", arguments, body, declarations=f"declare i32 @{YIELD}()")).launch(500, turn)
    assert turn[0] == 500


@pytest.mark.parametrize("scratch_bytes", [1, 1000, 3_000_001])
def test_each_thread_has_aligned_scratch_of_its_own(wide, scratch_bytes):
    record = f"""
        call void @llvm.memset.p0.i64(ptr %scratch, i8 1, i64 {scratch_bytes}, i1 false)
        %slot = getelementptr [2 x i64], ptr %words, i64 1, i64 %cube
        store ptr %scratch, ptr %slot"""
    state = np.zeros(2 + THREADS, np.uint64)
    wide.kernel(rendezvous(THREADS, record, scratch_bytes=scratch_bytes)).launch(THREADS, state)
    addresses = np.sort(state[2:])
    assert addresses.all()
    assert not (addresses % 64).any()
    assert np.diff(addresses).min() >= scratch_bytes


@pytest.mark.parametrize("cubes", [1, 50])
def test_scratch_that_cannot_be_had_is_an_error(wide, cubes):
    out = np.full(cubes, 7, np.uint32)
    with pytest.raises(DeviceError, match=f"cannot allocate {2**60} bytes of scratch"):
        wide.kernel(counter("cpu", scratch_bytes=2**60)).launch(cubes, out, 1)
    wide.kernel(counter("cpu", scratch_bytes=64)).launch(cubes, out, 2)
    assert (out == 9).all()


def test_many_threads_load_and_launch_at_once(wide):
    artifact = counter("cpu", scratch_bytes=100)

    def work(step):
        kernel, out = wide.kernel(artifact), np.full(step * 97, 7, np.uint32)
        for _ in range(500):
            kernel.launch(out.size, out, step)
        return set(out.tolist())

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(work, range(1, 9))) == [{7 + 500 * step} for step in range(1, 9)]


def test_a_launch_holds_neither_the_gil_nor_other_launches(wide):
    blocked, other = wide.kernel(rendezvous(3)), wide.kernel(counter("cpu"))
    state, out = np.zeros(2, np.uint64), np.full(100, 7, np.uint32)
    thread = threading.Thread(target=blocked.launch, args=(2, state))
    thread.start()
    while state[0] < 2 and thread.is_alive():
        thread.join(0.001)
    other.launch(100, out, 1)
    state[0] = 3
    thread.join()
    assert state[1] == 2
    assert (out == 8).all()


@linux
def test_workers_start_on_first_need_match_the_affinity_and_sleep():
    output = run_python("""
        import os, time, numpy as np, cubec
        from concurrent.futures import ThreadPoolExecutor
        from pathlib import Path
        from tests.runtime.handmade import counter
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:3])
        kernel, out = cubec.client("cpu").kernel(counter("cpu")), np.zeros(100, np.uint32)
        tasks = lambda: set(Path("/proc/self/task").iterdir())
        before = tasks()
        kernel.launch(1, out, 1)
        while tasks() - before:  # The ticker ends, and workers never would.
            time.sleep(0.01)
        with ThreadPoolExecutor(1) as thread:  # Its launch has no ticker.
            before = thread.submit(tasks).result()
            thread.submit(kernel.launch, 100, out, 1).result()
            workers = tasks() - before
        print(len(workers))
        while any("State:\\tS" not in (worker / "status").read_text() for worker in workers):
            time.sleep(0.01)
    """)
    assert int(output) == min(3, len(os.sched_getaffinity(0))) - 1


@forks
def test_a_child_forked_during_a_launch_has_a_pool_of_its_own():
    output = run_python("""
        import os, signal, threading, numpy as np
        from cubec.clients import Client
        from cubec.runtime.cpu.device import CpuDevice
        from cubec.runtime.cpu.pool import Pool
        from tests.runtime.test_pool import rendezvous
        device = CpuDevice()
        device.pool = Pool(4)
        kernel, held = Client(device).kernel(rendezvous(4)), np.zeros(2, np.uint64)
        threading.Thread(target=kernel.launch, args=(3, held)).start()
        while held[0] < 3:
            pass
        if (child := os.fork()) == 0:
            signal.alarm(100)
            state = np.zeros(2, np.uint64)
            kernel.launch(4, state)
            os._exit(int(state[1]))
        held[0] = 4
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)
    assert output == "4\n"


def test_the_interpreter_exits_while_a_daemon_thread_launches():
    output = run_python("""
        import threading, numpy as np, cubec
        from tests.runtime.handmade import counter
        kernel, out = cubec.client("cpu").kernel(counter("cpu")), np.zeros(10_000, np.uint32)
        def forever():
            while True:
                kernel.launch(out.size, out, 1)
        threading.Thread(target=forever, daemon=True).start()
        while out[-1] < 10:
            pass
        print("done")
    """)
    assert output == "done\n"


def test_a_thread_with_a_small_stack_launches_a_kernel_at_the_limits():
    output = run_python("""
        import contextlib, threading, numpy as np, cubec
        from tests.runtime.test_pool import at_the_limits
        kernel, out = at_the_limits(cubec.client("cpu")), np.full(3 * 16, 77, np.uint32)
        def launch():
            kernel.launch(1, out, 5)
            kernel.launch(3, out, 5)
            print(set(out.tolist()))
        for size in (128 << 10, 64 << 10, 32 << 10):  # The least depends on the platform.
            with contextlib.suppress(ValueError):
                threading.stack_size(size)
        threading.Thread(target=launch).start()
    """)
    assert output == "{15}\n"


def test_threads_that_launch_in_turn_share_a_stack(wide):
    kernel, out = wide.kernel(counter("cpu")), np.full(1, 7, np.uint32)
    mapped = psutil.Process().memory_info().vms
    for _ in range(256):
        thread = threading.Thread(target=kernel.launch, args=(1, out, 1))
        thread.start()
        thread.join()
    assert out[0] == 7 + 256
    assert psutil.Process().memory_info().vms - mapped < 128 * (8 << 20)


def at_the_limits(client):
    """The small array goes on the stack, and alone would fill the smallest that Python allows."""
    hardware, small = client.properties.hardware, 512
    large, shared = hardware.max_local_memory_size // 4 - small, hardware.max_shared_memory_size // 4
    text = f"""
    kernel @k(%out: mut buffer<u32>, %at: index) cube_dim(16) {{
      %small: local<u32, {small}> = alloc
      %large: local<u32, {large}> = alloc
      %shared: shared<u32, {shared}> = alloc
      %v: u32 = cast %at
      for %i in range({small}) {{ store %small[%i], %v }}
      for %i in range({large}) {{ store %large[%i], %v }}
      %unit = unit_pos
      %own = sub {shared - 1}, %unit
      store %shared[%own], %v
      %a = load %small[%at]
      %b = load %large[%at]
      %c = load %shared[%own]
      %ab = add %a, %b
      %sum = add %ab, %c
      %place = absolute_pos
      store %out[%place], %sum
    }}"""
    return client.kernel(cubec.parse(text))


@pytest.mark.parametrize(
    ("triple", "hint"),
    [
        ("aarch64-unknown-linux-gnu", "isb"),
        ("arm64-apple-darwin", "isb"),
        ("x86_64-apple-darwin", "pause"),
        ("x86_64-pc-windows-msvc", "pause"),
    ],
)
def test_the_pool_compiles_for_other_machines(triple, hint):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(pool_ir(triple))
    module.triple = triple
    module.verify()
    assert hint in llvm.Target.from_triple(triple).create_target_machine().emit_assembly(module)
