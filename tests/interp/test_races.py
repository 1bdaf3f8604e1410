"""Races between units that run in step, and the syncs, fences and atomics that order them."""

import pickle
import tracemalloc

import numpy as np
import pytest

import cubec
from cubec import KernelFault
from cubec.interp import plans, shadows
from tests.interp.sanitized import needs_each, run
from tests.sampling import sampled

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=[1, 1 << 15], ids=["a cube at a time", "in one batch"])
def any_batch(request, monkeypatch):
    monkeypatch.setattr(plans, "_MOST_UNITS", request.param)


def launch(text, cubes, *args):
    client = cubec.client("interp")
    client.kernel(cubec.parse(text)).launch(cubes, *args)
    client.sync()


def test_a_race_names_both_lines_both_units_and_the_container():
    with pytest.raises(KernelFault) as fault:
        run("\nstore %s[%u], 1\n%part = slice %s, 2, 99\nload %part[%u]")
    assert str(fault.value).splitlines() == [
        "<text>:4:1: error: race on %part[0]: this load reads what the store in unit 2 writes, "
        "and nothing orders the two (kernel 'k', cube (0, 0, 0), unit 0)",
        "    4 | load %part[%u] }",
        "      | ^^^^^^^^^^^^^^",
        "<text>:2:1: note: that store, through %s",
        "    2 | store %s[%u], 1",
        "      | ^^^^^^^^^^^^^^^",
    ]
    assert str(pickle.loads(pickle.dumps(fault.value))) == str(fault.value)


SYNCED = [
    "store %s[%u], 1; «sync_cube;» load %s[%far]; «sync_cube;» store %s[%u], 2",
    "store %s[%u], 1; «sync_plane;» load %s[%near]; «sync_plane;» store %s[%u], 2",
    "store %s[%u], 1; sync_plane; «sync_cube;» load %s[%far]; sync_plane; «sync_cube;» store %s[%u], 2",
    "store %s[%u], 1; «sync_cube;» store %s[%far], 2",
    "store %x[%i], 1; «sync_cube;» %j = xor %i, 33; load %x[%j]; «sync_cube;» store %x[%i], 2",
    # The writer is the lowest, the highest or a middle one of many readers.
    *(
        f"load %x[%c]; «sync_cube;» %one = eq %u, {unit}; if %one {{ store %x[%c], 1 }}"
        for unit in (0, 17, 63)
    ),
    # Its own later read must not hide the others'.
    "load %x[%c]; if %leads { load %x[%c] }; «sync_cube;» if %leads { store %x[%c], 1 }",
    "store %s[%u], 1; if %first_plane { return }; «sync_cube;» load %s[%far]",
    "store %s[%u], 1; if %first_cube { sync_cube } else { «sync_cube» }; load %s[%far]",
    "store %s[%u], 1; sync_cube; load %s[%far]; if %first_cube { sync_cube } else { «sync_cube» }; "
    "store %s[%u], 2",
    # By bytes
    "%v: mut slice<u8, shared> = view %s; store %v[%u], 1; «sync_plane;» %j = div %u, 4; load %s[%j]",
    "store %s[%u], 1; «sync_plane;» %v: mut slice<u8, shared> = view %s; "
    "%j = fma %near, 4, 3; store %v[%j], 1",
    "store %s[%u], 1; «sync_plane;» %v: slice<vec<u32, 2>, shared> = view %s; %j = div %u, 2; load %v[%j]",
    # Part of a plane, and through a third unit
    "store %s[%u], 1; %low = lt %u, 4; if %low { «sync_plane;» load %s[%near] }",
    "store %s[%u], 1; %a = lt %u, 2; if %a { «sync_plane» }; %d = sub %u, 1; %e = lt %d, 2; "
    "if %e { «sync_plane;» load %s[0] }",
    "store %s[%u], 1; %j = and %u, 1; %odd = eq %j, 1; if %odd { sync_plane } else { sync_plane }; "
    "«sync_plane;» load %s[%near]",
]


@pytest.mark.parametrize("body", SYNCED, ids=range(len(SYNCED)))
def test_each_sync_is_needed_and_enough(body):
    needs_each(body, "race on", cubes=3)


def test_the_last_plane_may_be_short():
    needs_each("store %s[%u], 1; «sync_plane;» load %s[%near]", cubes=3, units=38)


@pytest.mark.parametrize(
    "store", ["if %leads { store %x[0], 7 }", "store %x[%u], 7", "store %x[0], 7", "store %s[0], 7"]
)
def test_storing_the_same_value_is_a_race_too(any_batch, store):
    with pytest.raises(
        KernelFault, match=r"(?s)store writes what the store .* even though the value is the same"
    ):
        run(store, cubes=2)


def test_storing_different_values_is_not_called_that():
    with pytest.raises(KernelFault, match=r"(?s)nothing orders the two(?!.*the value is the same)"):
        run("%v: u32 = cast %u; store %x[0], %v")


@pytest.mark.parametrize("step", [64, -64])
def test_no_sync_orders_two_cubes(any_batch, step):
    with pytest.raises(KernelFault, match=r"race on %x\[\d+\]") as fault:
        run(f"%j = add %i, {step % 2**32}; load %x[%j]; sync_cube; store %x[%i], 1", cubes=2)
    assert "cube (0, 0, 0)" in str(fault.value) and "cube (1, 0, 0)" in str(fault.value)


MOVE = """kernel @k(%from: buffer<u8>, %to: mut tensor<u32, 1>) cube_dim(4) {
  %i = absolute_pos; %j = mul %i, 4; %v = load %from[%j]; %w: u32 = cast %v; store %to[%i], %w
}"""


@pytest.mark.parametrize("paged", [False, True])
def test_arguments_that_overlap_are_one_memory(any_batch, monkeypatch, paged):
    if paged:
        monkeypatch.setattr(shadows, "_MOST_UNPAGED_BYTES", 0)
        monkeypatch.setattr(shadows, "_PAGE_BITS", 6)
    memory = np.zeros(300, np.uint32)
    launch(MOVE, 25, memory.view(np.uint8)[3:], memory)
    launch(MOVE, 25, memory[100:].view(np.uint8), memory[:100])
    with pytest.raises(KernelFault, match=r"(?s)race on %to\[99\].* through %from"):
        launch(MOVE, 25, memory[99:].view(np.uint8), memory)


@pytest.mark.parametrize(
    ("plain", "atomic", "races"),
    [
        ("load %x[%c]", "atomic_add %a[%c], 1", True),
        ("load %x[%c]", "atomic_load %a[%c]", False),
        ("if %leads { store %x[%c], 1 }", "atomic_load %a[%c]", True),
        ("if %leads { store %x[%c], 1 }", "atomic_max %a[%c], 1", True),
    ],
)
def test_plain_against_atomic(plain, atomic, races):
    head = "kernel @k(%x: mut buffer<u32>, %a: mut buffer<atomic<u32>>) cube_dim(4) {"
    head += "%c = cube_pos; %u = unit_pos; %leads = eq %u, 0"
    memory = np.zeros(2, np.uint32)
    for first, second in [(plain, atomic), (atomic, plain)]:
        launch(f"{head}; {first}; sync_cube; {second} }}", 2, memory, memory)
        if races:
            with pytest.raises(KernelFault, match=r"race on .* atomically"):
                launch(f"{head}; {first}; {second} }}", 2, memory, memory)
        else:
            launch(f"{head}; {first}; {second} }}", 2, memory, memory)


LAST_CUBE = """
store %x[%i], 1; {release}
if %leads {{ {own} %ticket = atomic_add %flags[0], 1; store %s[0], %ticket }}
sync_cube; %drawn = load %s[0]; %last = eq %drawn, {ticket}
if %last {{ «fence;» for %k in range(%u, 256, 64) {{ load %x[%k]; store %x[%k], 0 }} }}"""
APART = "tma_commit; "
"""Any asynchronous op makes the planes run apart."""


@sampled(one_in=2)
@pytest.mark.parametrize("how", ["", APART], ids=["in step", "apart"])
@pytest.mark.parametrize(("release", "own"), [("«fence;» «sync_cube;»", ""), ("«sync_cube;»", "«fence;»")])
def test_the_last_cube_may_read_what_the_others_fenced(any_batch, how, release, own):
    needs_each(how + LAST_CUBE.format(release=release, own=own, ticket=3), "race on %x", cubes=4)


def test_a_cube_that_is_not_the_last_may_not(any_batch):
    body = LAST_CUBE.format(release="fence; sync_cube", own="", ticket=2).replace("«fence;»", "fence;")
    with pytest.raises(KernelFault, match=r"race on %x\[192\]"):
        run(body, cubes=4)


def test_a_message_passes_along_a_chain_of_cubes():
    body = """
    loop { %turn = atomic_load %flags[0]; %mine: u32 = cast %c; %go = eq %turn, %mine; if %go { break } }
    «fence;» for %k in range(%c) { load %x[%k] }; store %x[%c], 1
    «fence;» %next: u32 = cast %c; %after = add %next, 1; atomic_store %flags[0], %after"""
    needs_each(body, "race on %x", cubes=5, units=1)


def test_a_lock_orders_its_holders_but_not_what_follows_the_fence():
    body = """
    loop { %held = atomic_cas %flags[0], 0, 1; %got = eq %held, 0; if %got { break } }
    «fence;» %v = load %x[0]; %w = add %v, 1; store %x[0], %w; «fence;» LATE atomic_store %flags[0], 0"""
    needs_each(body.replace("LATE", ""), "race on %x", cubes=3, units=1)
    with pytest.raises(KernelFault, match="race on %y"):
        run(body.replace("LATE", "store %y[0], 1;").replace("«fence;»", "fence;"), cubes=3, units=1)


MATRIX = "%m: matrix<f32, 16, 16, acc> = alloc; %w: mut slice<f32, shared> = view %s; "
ROWS = "%j = mul %u, 4; %f: vec<u32, 4> = const 1; "


@pytest.mark.parametrize(
    "body",
    [
        MATRIX + "matrix_fill %m, 1; matrix_store %m, %w[0], 16, 1; «sync_plane;» load %s[%u]",
        MATRIX + "for %k in range(%u, 256, 32) { store %s[%k], 1 }; «sync_plane;» "
        "matrix_load %m, %w[0], 16, 1; matrix_store %m, %w[0], 16, 1",
        ROWS + "stmatrix %s[%j], %f; «sync_plane;» load %s[%near]",
        ROWS + "for %k in range(4) { %at = add %j, %k; store %s[%at], 1 }; «sync_plane;» "
        "%g: vec<u32, 4> = ldmatrix %s[%j]; «sync_plane;» store %s[%j], 2",
    ],
    ids=["matrix_store", "matrix_load", "stmatrix", "ldmatrix"],
)
def test_the_accesses_of_a_whole_plane(body):
    needs_each(body, "race on", cubes=2, units=32)


def peak_bytes(*args):
    launch(*args)
    tracemalloc.start()
    launch(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_goes_only_to_what_is_touched_and_can_be_written():
    text = """kernel @k(%x: buffer<u8>, %y: mut buffer<u8>) cube_dim(64) {
      %i = absolute_pos; %far = mul %i, 1000; %v = load %x[%far]; %j = add %i, 200000000; store %y[%j], %v
    }"""
    assert peak_bytes(text, 100, np.zeros(1 << 23, np.uint8), np.zeros(1 << 28, np.uint8)) < 4e6
