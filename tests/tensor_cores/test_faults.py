"""What is undefined on a GPU, and what the interpreter makes of it even without its sanitizer."""

import threading

import numpy as np
import pytest

import cubec
from tests.tensor_cores import test_copies
from tests.tensor_cores.checkers import Out, noise, run
from tests.tensor_cores.snippets import BODY_LINE, kernel, launch

INTERP = cubec.client("interp:sm_90", sanitize=False)
FRESH = np.frombuffer(b"\xcd" * 4, np.float32)[0]


def ready(arrivals):
    return f"if %leads {{ barrier_init %b[0], {arrivals} }}; sync_cube; "


def load(size=1024, to="%s[0]", at="0, 0"):
    return (
        ready(1) + f"if %leads {{ barrier_arrive_expect %b[0], {size}; tma_load {to}, %map[{at}], %b[0] }}; "
    )


def computed(number):
    return f"%zero: u32 = const 0; %n = add %zero, {number}; "


WAIT = "barrier_wait_parity %b[0], 0"
TOKEN = "%k = barrier_arrive %b[0]; "
MULTICAST = ready(1) + "tma_multicast %s[0], %map[0, 0], %b[0], %n"
COPIED = "%pairs: mut slice<f32, shared> = view %s; copy_async %p, %pairs[%unit], %x[%unit]; "
LANDED = COPIED + "pipeline_commit %p; pipeline_wait %p, 0; "
STORE = "if %leads { tma_store %map[0, 0], %s[0]; tma_commit; tma_wait 0 }"
START = "wgmma_fence; wgmma %acc, %t, %t, true; "
FINISH = "wgmma_commit; wgmma_wait 0"
FIRST_PLANE = "%plane = plane_pos; %first = eq %plane, 0; "
TILE = "%q: tile<f16, 64> = wgmma_tile "
MULTIPLY = f"wgmma_fence; wgmma %acc, %q, %q, true; {FINISH}"

FAULTS = [
    (ready(129) + "barrier_arrive %b[0]; " + WAIT, "deadlock: this barrier_wait_parity can never end"),
    (
        ready(1) + FIRST_PLANE + f"if %first {{ {WAIT} }}; sync_cube",
        "(?s:this barrier_wait_parity .* note: another plane waits here)",
    ),
    (load(512) + WAIT, "deadlock"),
    (load(2048) + WAIT, "deadlock"),
    ("barrier_arrive %b[0]", "before its barrier_init"),
    (
        FIRST_PLANE + "if %first { barrier_arrive %b[0] } else { barrier_init %b[0], 32 }",
        "before its barrier_init",
    ),
    (ready(1) + "barrier_init %b[0], 1", "this barrier has had its barrier_init"),
    ("barrier_init %b[0], 128; sync_cube", "this barrier has had its barrier_init"),
    (f"for %i in range(2) {{ {ready(1)}sync_cube }}", "this barrier has had its barrier_init"),
    (computed(0) + ready("%n"), "takes from 1 to 1048575 as its arrivals, not 0"),
    (computed(1 << 20) + ready("%n"), "as its arrivals, not 1048576"),
    (computed(1 << 20) + load("%n"), "takes from 0 to 1048575 as its bytes, not 1048576"),
    (computed(0) + MULTICAST, "takes from 1 to 1 as its cubes, not 0"),
    (computed(0x10001) + MULTICAST, "as its cubes, not 65537"),
    (ready(64) + "barrier_arrive %b[0]", "one arrival too many: no wait has seen the last phase end"),
    (ready(1) + "if %leads { barrier_arrive %b[0]; pipeline_arrive %p, %b[0] }", "no wait has seen"),
    (
        ready(128)
        + f"{TOKEN}{WAIT}; barrier_arrive %b[0]; barrier_wait_parity %b[0], 1; barrier_wait %b[0], %k",
        "the token of a phase before the last",
    ),
    (
        "if %leads { barrier_init %b[1], 1 }; " + ready(128) + TOKEN + "barrier_wait %b[1], %k",
        "the token of another barrier",
    ),
    (ready(1) + "barrier_arrive_expect %b[0], 16", "one arrival too many"),
    (computed(1) + ready(1) + "barrier_arrive_at %b[0], %n", "takes from 0 to 0 as its cube, not 1"),
    # Alignment
    ("%v: f32 = ldmatrix %w[1]", r"ldmatrix starts at %w\[1\], which is not a multiple of 16 bytes"),
    ("%part = slice %w, 1, 100; stmatrix %part[0], %f4", "not a multiple of 16 bytes"),
    (load(to="%s[8]") + WAIT, "not a multiple of 128 bytes"),
    (load(at="0, 4") + WAIT, "a row must start on a multiple of 16 bytes"),
    ("tma_store %map[-1, 0], %s[0]", "no coordinate may be negative"),
    (TILE + "%s[64], 0", "start in a row that 8 divides"),
    ("%q: tile<f16, 64, transposed> = wgmma_tile %s[0], 64", "start in a row that 8 divides"),
    ("%i = mul %unit, 8; " + TILE + "%s[%i], 0", "differs between the units of a plane"),
    (
        "%i = mul %unit, 512; %q: tile<f16, 64, transposed> = wgmma_tile %s[0], %i",
        "differs between the units of a plane",
    ),
    ("%q: tile<f16, 64, transposed> = wgmma_tile %s[0], 131072", "131072 items apart do not fit"),
    # Bounds
    (TILE + "%s[512], 0; " + MULTIPLY, "wgmma reads past the end of %s"),
    ("%v: f32 = ldmatrix %w[4294967292]", "out of bounds"),
    # Fences and waits
    (f"wgmma %acc, %t, %t, true; {FINISH}", "needs a wgmma_fence"),
    (f"wgmma_fence; store %acc[0], 0; wgmma %acc, %t, %t, true; {FINISH}", "needs a wgmma_fence"),
    (START + "%v = load %acc[0]", "load touches an accumulator during a wgmma"),
    (START + "wgmma_wait 0; %v = load %acc[0]", "during a wgmma; add wgmma_commit"),
    (START + "wgmma_commit; wgmma_wait 1; store %acc[0], 0", "store touches an accumulator"),
    ("store %s[%unit], 2; sync_cube; " + STORE, "tma_store reads what the store wrote; add fence_async"),
    ("stmatrix %s[0], %h8; sync_cube; " + STORE, "tma_store reads what the stmatrix wrote"),
    (FIRST_PLANE + "store %s[%unit], 2; if %first { fence_async }; sync_cube; " + STORE, "add fence_async"),
    ("store %s[%unit], 2; sync_cube; " + TILE + "%s[0], 0; " + MULTIPLY, "wgmma reads what the store wrote"),
    (LANDED + "sync_cube; " + STORE, "tma_store reads what the copy_async wrote; add fence_async"),
    (COPIED + "pipeline_commit %p; fence_async; pipeline_wait %p, 0; sync_cube; " + STORE, "add fence_async"),
    ("store %s[%unit], 2; " + load() + WAIT, "tma_load overwrites what the store wrote; add fence_async"),
    # Ending too soon
    (START + "wgmma_commit", "the unit ends during this wgmma"),
    ("tma_store %map[0, 0], %s[0]; tma_wait 0", "the unit ends during this tma_store"),
    (load(), "the cube ends during this tma_load"),
    # Warpgroups
    (
        FIRST_PLANE + f"if %first {{ {START}{FINISH} }}",
        "only some planes of the warpgroup run this wgmma_fence",
    ),
    (
        FIRST_PLANE + "%i: index = select %first, 16, 0; " + TILE + "%s[%i], 0; " + MULTIPLY,
        "this wgmma's tiles or add differ within the warpgroup",
    ),
    (FIRST_PLANE + START.replace("true", "%first") + FINISH, "tiles or add differ within the warpgroup"),
    (START.replace("true", "%leads") + FINISH, "the add of a wgmma differs between the units of a plane"),
    ("registers_lower 24; registers_raise 64", "may come before another plane's last change of registers"),
    ("registers_raise 256", "deadlock: this registers_raise can never end"),
    ("registers_lower 24; registers_lower 64", "registers_lower 64 goes the wrong way: the unit has 24"),
]


@pytest.mark.parametrize(("body", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_names_its_line_and_leaves_the_client_working(body, message):
    with pytest.raises(cubec.KernelFault, match=f":{BODY_LINE}:.*{message}"):
        launch(INTERP, kernel(body))
    assert launch(INTERP, kernel("store %x[%unit], 2; tma_commit"), 1).tolist() == [2] * 128


@pytest.mark.parametrize(
    "body",
    [
        LANDED + "fence_async; sync_cube; " + STORE,
        ready(128) + COPIED + f"pipeline_arrive %p, %b[0]; {WAIT}; fence_async; sync_cube; " + STORE,
        "store %s[%unit], 2; fence_async; " + load() + WAIT,
        "registers_lower 24; sync_cube; registers_raise 64",
    ],
    ids=range(4),
)
def test_the_remedy_works(body):
    assert (launch(INTERP, kernel(body + "; store %x[%unit], 2")) == 2).all()


def test_a_fault_leaves_no_thread_behind():
    before = set(threading.enumerate())
    with pytest.raises(cubec.KernelFault, match="deadlock"):
        launch(INTERP, kernel(ready(1) + WAIT))
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


OUTSIDE = [
    (
        "%v: f32 = ldmatrix %w[4000000]",
        "ldmatrix is out of bounds: 4 items from index 4000000, but %w has length 128",
    ),
    ("%part = slice %w, 8, 14; stmatrix %part[4], %f4", "4 items from index 4, but %part has length 6"),
    ("copy_async %p, %w[128], %x[0]; pipeline_commit %p; pipeline_wait %p, 0", "copy_async .* index 128"),
    ("if %leads { barrier_init %b[2], 1 }", "barrier_init .* index 2, but %b has length 2"),
    (load(to="%s[3648]") + WAIT, "tma_load is out of bounds: 512 items from index 3648"),
    (STORE.replace("%s[0]", "%s[1000000]"), "tma_store is out of bounds: 512 items from index 1000000"),
]


@pytest.mark.parametrize(("body", "message"), OUTSIDE, ids=range(len(OUTSIDE)))
def test_validate_mode_reports_a_place_out_of_bounds(hopper, body, message):
    with pytest.raises(cubec.KernelFault, match=f":{BODY_LINE}:.*{message}"):
        launch(hopper, kernel(body), mode="validate")
    assert launch(hopper, kernel("store %x[%unit], 2"), 1).tolist() == [2] * 128


COPY = "copy_async %p, %w[%unit], %x[%unit]; "
READ = "; %v = load %w[%unit]; store %x[%unit], %v"


@pytest.mark.parametrize(
    ("waits", "value"),
    [
        ("sync_cube", FRESH),
        ("pipeline_wait %p, 0", FRESH),
        ("pipeline_commit %p; pipeline_wait %p, 1", FRESH),
        ("%other = pipeline_new; pipeline_commit %other; pipeline_wait %other, 0", FRESH),
        ("pipeline_commit %p; pipeline_commit %p; pipeline_wait %p, 1", 1),
    ],
)
def test_a_copy_lands_only_when_it_is_waited_for(waits, value):
    assert (launch(INTERP, kernel("store %w[%unit], 5; " + COPY + waits + READ), 1) == value).all()


def test_a_tile_lands_only_when_it_is_waited_for():
    read = "%v = load %s[%unit]; %wide: f32 = cast %v; store %x[%unit], %wide; "
    assert (launch(INTERP, kernel(load() + "sync_cube; " + read + "sync_cube; " + WAIT), 1) != 1).all()
    assert (launch(INTERP, kernel(load() + WAIT + "; " + read), 1) == 1).all()


def differs(text, data):
    with pytest.raises(AssertionError, match="differ"):
        run(INTERP, INTERP.kernel(cubec.parse(text)), 2, data, Out(data[..., ::-1]))


def test_a_wait_for_too_few_groups_shows():
    differs(test_copies.RING.format(left=2), noise((2, 4, 64), "u32"))


@pytest.mark.parametrize("producer", [0, 1])
@pytest.mark.parametrize("barrier", ["%empty", "%full"])
def test_an_arrival_that_comes_too_early_shows(barrier, producer):
    text = test_copies.ROLES.format(producer=producer, roles=test_copies.ARRANGEMENTS["if and else"])
    lines = text.splitlines()
    late = next(number for number, line in enumerate(lines) if f"barrier_arrive {barrier}" in line)
    lines[late - 1 : late + 1] = lines[late], lines[late - 1]
    differs("\n".join(lines), noise((2, 5, 32), "u32"))


def test_a_cube_may_not_end_while_another_can_reach_it():
    body = ready(128) + "sync_cluster; %rank = cube_pos_cluster; %second = eq %rank, 1; "
    with pytest.raises(cubec.KernelFault, match="reaches cube 0 of the cluster, which has ended"):
        launch(
            INTERP, kernel(body + "if %second { barrier_arrive_at %b[0], 0 }", attributes="cluster_dim(2)")
        )
