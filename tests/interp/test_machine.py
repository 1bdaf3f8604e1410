"""What is particular to running many cubes in step, on IR that no pass has prepared."""

import re
import tracemalloc

import numpy as np
import pytest

import cubec
from cubec import KernelFault
from cubec.interp import plans
from cubec.interp.cluster import NEED_FIBERS
from cubec.interp.machine import _rule_for
from cubec.ir.core import OPS
from cubec.ir.ops import Control, InlinePtx
from tests.sampling import slow

pytestmark = pytest.mark.filterwarnings("error")


def run(text, cube_count, *args, **options):
    client = cubec.client("interp")
    client.kernel(cubec.parse(text), **options).launch(cube_count, *args)
    client.sync()


def test_every_op_has_a_meaning():
    """The planes of a kernel that waits run apart, and tests/tensor_cores covers those ops."""
    assert all(_rule_for(op) for op in OPS.values() if not issubclass(op, (Control, InlinePtx, *NEED_FIBERS)))


@pytest.mark.parametrize("most_units", [1, 30, 1 << 15])
def test_the_size_of_a_batch_changes_nothing(monkeypatch, most_units):
    monkeypatch.setattr(plans, "_MOST_UNITS", most_units)
    out = np.full(3 * 2 * 2 * 6 + 1, 9999, np.uint32)
    text = """
    kernel @k(%out: mut buffer<index>) cube_dim(3, 2) plane_dim(4) {
      %s: shared<index, 1> = alloc
      %u = unit_pos; %c = cube_pos; %i = absolute_pos
      %last = eq %u, 5
      if %last { store %s[0], %c }
      sync_cube
      %cube = load %s[0]
      %sum = plane_sum %u
      %v = fma %cube, 100, %sum
      store %out[%i], %v
    }"""
    run(text, (3, 2, 2), out)
    z, y, x = np.indices((2, 4, 9)).reshape(3, -1)
    expected = 100 * (x // 3 + y // 2 * 3 + z * 6) + np.where(x % 3 + y % 2 * 3 < 4, 6, 9)
    assert out.tolist() == [*expected, 9999]


@slow
def test_a_batch_is_bounded_by_the_memory_of_its_units():
    out = np.full(4096, 7, np.uint8)
    text = """
    kernel @k(%out: mut buffer<u8>) cube_dim(32) {
      %big: local<u8, 500000> = alloc
      %i = absolute_pos
      store %big[%i], 1
      %v = load %big[%i]
      store %out[%i], %v
    }"""
    tracemalloc.start()
    run(text, 40, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert out.tolist() == [1] * 1280 + [7] * 2816
    assert peak < 300e6


def test_a_shared_array_is_one_for_each_call_site_however_often_it_is_reached():
    out = np.full(5, -1, np.int32)
    text = """
    func @count(%first: bool, %start: i32) -> i32 {
      %s: shared<i32, 1> = alloc
      if %first { store %s[0], %start }
      %old = load %s[0]; %new = add %old, 1
      store %s[0], %new
      return %new
    }
    func @outer(%first: bool, %start: i32) -> i32 { %n = call @count(%first, %start); return %n }
    kernel @k(%out: mut buffer<i32>) cube_dim(1) {
      %c = cube_pos; %i = mul %c, 2; %j = add %i, 1; %start: i32 = cast %c
      unroll for %trip in range(3) {
        %first = eq %trip, 0
        %a = call @outer(%first, %start); %b = call @outer(%first, 100)
        store %out[%i], %a; store %out[%j], %b
      }
    }"""
    run(text, 2, out)
    assert out.tolist() == [3, 103, 4, 103, -1]


def test_a_cube_may_wait_for_one_that_has_started():
    ticket, totals = np.zeros(1, np.uint32), np.array([1, 0, 0, 0, 0, 77], np.uint32)
    text = """
    kernel @k(%ticket: mut buffer<atomic<index>>, %totals: mut buffer<atomic<u32>>) cube_dim(1) {
      %mine = atomic_add %ticket[0], 1
      for %try in range(1000) {
        %before = atomic_load %totals[%mine]
        %ready = ne %before, 0
        if %ready { break }
      }
      %seen = atomic_load %totals[%mine]
      %next = add %mine, 1; %twice = mul %seen, 2
      atomic_store %totals[%next], %twice
    }"""
    run(text, 4, ticket, totals)
    assert totals.tolist() == [1, 2, 4, 8, 16, 77]


def test_units_that_meet_at_an_atomic_take_turns_in_order():
    cells, olds = np.array([2048, 0], np.float16), np.full(7, -1, np.float16)
    text = """
    kernel @k(%cells: mut buffer<atomic<f16>>, %olds: mut buffer<f16>) cube_dim(3) {
      %i = absolute_pos; %cell = and %i, 1
      %old = atomic_add %cells[%cell], 1.0
      store %olds[%i], %old
    }"""
    run(text, 2, cells, olds)
    assert (cells.tolist(), olds.tolist()) == ([2048, 3], [2048, 0, 2048, 1, 2048, 2, -1])


def test_numpy_is_silent_even_when_the_caller_made_it_strict():
    out = np.full(3, 7, np.int32)
    text = """
    kernel @k(%out: mut buffer<i32>, %zero: f32) cube_dim(1) {
      %i = absolute_pos
      %inf = div 1.0, %zero; %nan = mul %inf, %zero
      %a: i32 = cast %inf; %b: i32 = cast %nan
      %q = div %a, %b; %wrapped = add %a, 1; %v = add %wrapped, %q
      store %out[%i], %v
    }"""
    with np.errstate(all="raise"):
        run(text, 2, out, 0.0)
    assert out.tolist() == [-(2**31), -(2**31), 7]


STRAY = """func @put(%to: mut buffer<i32>, %i: index) {
  store %to[%i], 1 FLAG
}
kernel @k(%x: mut buffer<i32>) cube_dim(4) { %i = absolute_pos; call @put(%x, %i) }"""


@pytest.mark.parametrize(
    ("flag", "mode", "reason"),
    [
        ("", "validate", ""),
        ("", "unchecked", "; in unchecked mode that is undefined"),
        ("inbounds", "checked", "; it is marked inbounds"),
    ],
)
def test_a_stray_access_faults_once_at_its_launch_and_touches_nothing(flag, mode, reason):
    client, memory = cubec.client("interp"), np.full(8, 7, np.int32)
    kernel = client.kernel(cubec.parse(STRAY.replace("FLAG", flag)), mode=mode)
    message = f":2:3: store is out of bounds: index 6, but %x has length 6{reason} "
    with pytest.raises(KernelFault, match=re.escape(f"{message}(kernel 'k', cube (0, 1, 0), unit 2)")):
        kernel.launch((1, 2), memory[:6])
    client.sync()
    assert memory.tolist() == [1] * 6 + [7] * 2


@pytest.mark.parametrize(("flag", "mode"), [("", "checked"), ("padded", "validate"), ("padded", "unchecked")])
def test_a_padded_access_is_no_fault(flag, mode):
    memory = np.full(8, 7, np.int32)
    run(STRAY.replace("FLAG", flag), 2, memory[:6], mode=mode)
    assert memory.tolist() == [1] * 6 + [7] * 2


def test_output_waits_for_the_sync_and_is_bounded_as_on_other_devices(capsys):
    client = cubec.client("interp")
    text = 'kernel @k() cube_dim(256) { %i = absolute_pos; %v: vec<index, 64> = splat %i; print "{}", %v }'
    client.kernel(cubec.parse(text)).launch(20)
    assert capsys.readouterr().out == ""
    client.sync()
    out, err = capsys.readouterr()
    assert out.splitlines() == [str([i] * 64) for i in range((2**18 - 16) // 65)]
    assert "some output was dropped" in err
