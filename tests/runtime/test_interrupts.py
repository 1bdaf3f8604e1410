"""Signals during a launch. Each scene plays in a process of its own, since a fault would hang it."""

import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import cubec
from cubec.clients import Client
from cubec.runtime.cpu.device import CpuDevice
from cubec.runtime.cpu.pool import Pool
from tests.runtime.handmade import run_python

MODULE = """
kernel @count(%state: mut buffer<atomic<u32>>) cube_dim(1) { atomic_add %state[0], 1 }

kernel @talk(%state: mut buffer<atomic<u32>>) cube_dim(1) {
  print "it began"
  loop { atomic_add %state[0], 1 }
}

// Cubes from `first` on count their trips until state[2] is set. The others wait for the first trip.
kernel @spin(%state: mut buffer<atomic<u32>>, %first: index) cube_dim(1) {
  %cube = cube_pos
  %spins = ge %cube, %first
  loop {
    if %spins { atomic_add %state[0], 1 } else {
      %trips = atomic_load %state[0]
      %begun = ne %trips, 0
      if %begun { break }
    }
    %flag = atomic_load %state[2]
    %set = ne %flag, 0
    if %set { break }
  }
  atomic_add %state[1], 1
}
"""


def load(client=None):
    if client is None:
        device = CpuDevice()
        device.pool = Pool(4)
        client = Client(device)
    module = cubec.parse(MODULE)
    return client, client.kernel(module, "count"), client.kernel(module, "spin")


@contextmanager
def signalled(number=signal.SIGINT):
    """Gives a state, and sends the signal once a kernel has written to it."""
    state = np.zeros(3, np.uint32)

    def send():
        while not state[0]:
            time.sleep(0.001)
        signal.raise_signal(number)

    sender = threading.Thread(target=send)
    sender.start()
    yield state
    sender.join()


def interrupt(kernel, cubes, *args):
    """Afterwards no thread may write to the state."""
    with signalled() as state, pytest.raises(KeyboardInterrupt):
        kernel.launch(cubes, state, *args)
    left = state.copy()
    time.sleep(0.02)
    assert (state == left).all()
    return state


def check_works(count):
    state = np.full(1, 7, np.uint32)
    count.launch(1000, state)
    assert state[0] == 1007


def ctrl_c():
    client, count, spin = load()
    assert interrupt(count, 2**32 - 1)[0] < 2**32 - 1
    assert interrupt(spin, 1, 0)[1] == 0
    interrupt(client.kernel(cubec.parse(MODULE), "talk"), 1)
    client.sync()
    assert interrupt(spin, 1000, 0)[1] == 0
    # The main thread ends its own cube, and sleeps until the worker's has ended.
    assert interrupt(spin, 2, 1)[1] <= 1
    check_works(count)
    if not hasattr(os, "fork"):
        return
    if (child := os.fork()) == 0:
        signal.alarm(100)
        interrupt(spin, 2, 0)
        os._exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def other_handlers():
    _, count, spin = load()

    def launch_and_release(number, frame):
        check_works(count)
        state[2] = 1

    def time_out(number, frame):
        raise TimeoutError

    signal.signal(signal.SIGINT, launch_and_release)
    for cubes, first in ((1, 0), (1000, 0), (2, 1)):
        with signalled() as state:
            spin.launch(cubes, state, first)
        assert state[1] == cubes
    signal.signal(signal.SIGTERM, time_out)
    with signalled(signal.SIGTERM) as state, pytest.raises(TimeoutError):
        spin.launch(4, state, 0)


LOOPS = {
    "counted": "for %i in range(%n) { WORK }",
    "falling by a step that is not known": "%step = neg %one; for %i in range(%n, 0, %step) { WORK }",
    "with a bound for each unit": "%stop = sub %n, %unit; for %i in range(%stop) { WORK }",
    "that some units leave": "for %i in range(%n) { WORK; %odd = eq %unit, 1; if %odd { break } }",
    "that continues": "loop { WORK; %go = ne %n, 0; if %go { continue }; break }",
    "with a barrier": "for %i in range(%n) { WORK; sync_cube }",
    "of literal bounds": "for %i in range(9999) { for %j in range(9999) { for %k in range(9999) { WORK } } }",
    "round a walk": "%m: u32 = cast %one; for %i in range(%n) { for %j in range(%m) { WORK; "
    "%at: index = cast %j; atomic_add %state[%at], 0 } }",
}


def every_kind_of_loop():
    """Each would take years. With one cube, only the kernel's own polls can stop it."""
    client = load()[0]
    work = "%old = load %x; %square = mul %old, %old; %new = add %square, 1; store %x, %new"
    for loop in LOOPS.values():
        text = f"""
        kernel @k(%state: mut buffer<atomic<u32>>, %n: i64, %one: i64) cube_dim(32) {{
          %position = unit_pos
          %unit: i64 = cast %position
          %first: u32 = cast %position
          %x: var<u32> = alloc %first
          %before = atomic_add %state[0], 1
          atomic_store %state[2], %before
          {loop.replace("WORK", work)}
          %last = load %x
          atomic_max %state[1], %last
        }}"""
        assert interrupt(client.kernel(cubec.parse(text)), 1, 2**62, 1)[1] == 0, loop


def counts_in_a_copy():
    """The thread counts in a copy, so nothing shows that it has begun. A signal may come too soon."""
    text = "kernel @k(%x: mut buffer<atomic<u32>>) cube_dim(8) { atomic_add %x[0], 5; loop { } }"
    kernel, x = load()[0].kernel(cubec.compile(cubec.parse(text), target="obj")), np.full(1, 7, np.uint32)
    for seconds in (0.1, 1, 10):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]).start()
            kernel.launch(1, x)
        if x[0] != 7:
            break
    assert x[0] == 47


def another_threads_launch():
    _, _, spin = load()
    theirs = np.zeros(3, np.uint32)
    thread = threading.Thread(target=spin.launch, args=(50, theirs, 0))
    thread.start()
    while not theirs[0]:
        time.sleep(0.001)
    interrupt(spin, 50, 0)
    theirs[2] = 1
    thread.join()
    assert theirs[1] == 50


IN_STRANDS = """
kernel @k(%state: mut buffer<atomic<u32>>) cube_dim(64) {
  %barrier: shared<barrier, 1> = alloc
  %unit = unit_pos
  %first = eq %unit, 0
  if %first { barrier_init %barrier[0], 1; print "in a fiber" }
  loop { atomic_add %state[0], 1 }
}
"""


def interpreted():
    hopper = cubec.client("interp:sm_90", sanitize=False)
    interrupt(hopper.kernel(cubec.parse(IN_STRANDS)), 1)
    assert threading.active_count() == 1
    hopper.sync()
    _, count, spin = load(cubec.client("interp", sanitize=False))
    interrupt(count, 2**31)
    interrupt(spin, 1, 0)
    check_works(count)


def a_handler_that_syncs():
    client, state = cubec.client("cpu"), np.zeros(1, np.uint32)
    waits = "loop { %v = atomic_load %s[0]; %set = ne %v, 0; if %set { break } }"
    text = f'kernel @k(%s: mut buffer<atomic<u32>>) cube_dim(1) {{ {waits}; assert false, "late" }}'
    kernel = client.kernel(cubec.parse(text))
    signal.signal(signal.SIGTERM, lambda *_: (client.sync(), state.fill(1)))
    threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()
    with pytest.raises(cubec.KernelFault, match="late"):
        kernel.launch(2, state)
    print("it faulted")


def on_a_stack_in_the_scratch():
    from cubec.codegen.cpu import emitter

    emitter.MOST_STACK_BYTES = 0
    other_handlers()


def play(*scenes):
    return run_python(f"""
        import signal
        from tests.runtime import test_interrupts
        for scene in {[scene.__name__ for scene in scenes]}:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            getattr(test_interrupts, scene)()
    """)


def test_ctrl_c_stops_the_main_threads_launch_and_keeps_what_it_printed():
    assert play(ctrl_c, another_threads_launch, interpreted) == "it began\nin a fiber\n"


def test_ctrl_c_stops_every_kind_of_loop_and_loses_no_count():
    play(every_kind_of_loop, counts_in_a_copy)


def test_a_handler_runs_during_a_launch_and_stops_it_only_by_raising():
    play(other_handlers)


def test_handlers_run_while_a_kernel_is_on_a_stack_in_its_scratch():
    play(on_a_stack_in_the_scratch)


def test_a_sync_in_a_handler_leaves_the_running_launch_its_faults():
    assert play(a_handler_that_syncs) == "it faulted\n"
