"""At the limits of the IR and of a profile, the interpreter works or says why it cannot."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubec
from cubec.ir.limits import MAX_NESTING
from tests.helpers import ROOT
from tests.sampling import slow

STORE = "store %y[%i], 1"
PARAMS = "%y: mut buffer<u32>, %i: index"
CHAIN = f"func @f1({PARAMS}) {{ {STORE} }}\n" + "".join(
    f"func @f{n + 1}({PARAMS}) {{ call @f{n}(%y, %i) }}\n" for n in range(1, MAX_NESTING)
)
DEEP = {
    "branches": "%c = lt %i, 99; " + "if %c { " * MAX_NESTING + STORE + "}" * MAX_NESTING,
    "loops": "".join(f"for %k{n} in range(1) {{ " for n in range(MAX_NESTING)) + STORE + "}" * MAX_NESTING,
    "calls": f"call @f{MAX_NESTING}(%y, %i)",
}
APART = "tma_commit; "


def run(body, units=2, cubes=2, attributes="", device="interp:sm_90"):
    """Gives how many units stored."""
    text = f"kernel @k(%y: mut buffer<u32>) cube_dim({units}) {attributes} {{ %i = absolute_pos; {body} }}"
    client, y = cubec.client(device), np.zeros(4096, np.uint32)
    client.kernel(cubec.parse(CHAIN * ("call" in body) + text)).launch(cubes, y)
    client.sync()
    return y.sum()


def local(size):
    return f"%own: local<u8, {size}> = alloc; store %own[%i], 1; load %own[%i]; {STORE}"


@pytest.mark.parametrize("how", ["", APART], ids=["in step", "apart"])
@pytest.mark.parametrize("shape", DEEP)
def test_the_deepest_nesting_runs_on_a_thread_with_a_small_stack(shape, how):
    before = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(run, how + DEEP[shape]).result() == 4
    finally:
        threading.stack_size(before)


def test_a_cube_too_large_to_hold_is_refused_before_it_runs():
    with pytest.raises(cubec.DeviceError, match=r"65536 units take 6553\d MiB, and it allows 1024"):
        run(local(1 << 20), units=1 << 16, device="interp")


def test_the_sanitizer_refuses_more_units_than_it_can_number():
    with pytest.raises(cubec.LaunchError, match=r"4294967298 units are more .* sanitize=False"):
        run(STORE, cubes=(2**31 + 1), attributes="index(64)", device="interp")


def under_a_cap():
    """With 512 MiB to spare. Each plane has its own 4 MiB of the array, and not the cube's 128."""
    import resource

    run(APART + STORE)
    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + (512 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    threading.stack_size(1 << 20)
    assert run(APART + local(1 << 17), units=1024, cubes=1) == 1024
    with pytest.raises(cubec.DeviceError, match="the interpreter ran out of memory"):
        run(local(1 << 19), units=1024, device="interp")
    threading.stack_size(64 << 20)
    with pytest.raises(cubec.DeviceError, match="the interpreter ran out of memory"):
        run(APART + STORE, units=1024)
    assert run(STORE) == 4


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, and needs a cap that is enforced")
def test_running_out_of_memory_is_an_error_that_leaves_the_client_working():
    command = [sys.executable, "-c", "from tests.interp.test_limits import under_a_cap; under_a_cap()"]
    environment = {**os.environ, "MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
