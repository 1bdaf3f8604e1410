"""The elements of one scatter may meet, and the sanitizer still finds every other race on their items."""

import numpy as np
import pytest

import cubec
from cubec.passes.lowering.tiles.registers.barriers import BarrierPlacement
from tests.lang.running import any_client
from tests.sampling import sampled
from tests.tile.running import CUBES, blank, numbers, run

SCATTER = "i = tile.arange(512)\ntile.scatter(out, ({row}, i // 3 % 4), i)"
ORDERED = {
    "two scatters": "tile.scatter(out, (n, i % 4), i)\ntile.scatter(out, (n, i // 64 % 4), 7)",
    "a loop": "for step in range(count):\n    tile.scatter(out, (n, (i // 64 + step) % 4), 6 + step)",
    "a store": "tile.scatter(out, (n, i // 64 % 4), i)\nfor at in range(4):\n    out[n, at] = 7",
    "a gather": (
        "tile.scatter(out, (n, i // 64 % 4), 3)\nt = tile.gather(out, (n, i % 4))\n"
        "tile.store(seen, (n, 0), t)\ntile.store(out, (n, 0), tile.full(4, 7))"
    ),
    "an atomic": "tile.scatter(out, (n, i // 64 % 4), -57)\ntile.scatter_add(out, (n, i % 4), 1)",
}


@pytest.mark.parametrize("name", ["interp", "interp:sm_90"])
def test_elements_meet_within_a_cube_and_race_between_cubes(name):
    out = blank((CUBES, 4), "i32")
    run(cubec.client(name), SCATTER.format(row="cube_pos()"), out=out)
    assert ((out // 3 % 4 == np.arange(4)) & (out >= 0) & (out < 512)).all()
    with pytest.raises(cubec.KernelFault, match=r"race on .* in cube"):
        run(cubec.client(name), SCATTER.format(row=0), out=out)


@pytest.mark.parametrize("name", ["interp", "interp:sm_90"])
@pytest.mark.parametrize("store", ["tile.store(out, (0,), tile.ones(4))", "out[0] = 1"])
def test_a_race_between_cubes_names_no_unit_and_its_hint_works(name, store):
    out = blank((4,))
    with pytest.raises(cubec.KernelFault, match=r"(?s)store in cube \(., 0, 0\).*let one cube") as fault:
        run(cubec.client(name), store, 2, out=out)
    assert "unit" not in str(fault.value)
    run(cubec.client(name), f"if cube_pos() == 0:\n    {store}", 2, out=out)
    assert out[0] == 1


@sampled(one_in=2)
@pytest.mark.parametrize("case", ORDERED)
def test_what_follows_a_scatter_races_without_its_barrier(case, monkeypatch):
    def attempt():
        body = f"n, i = cube_pos(), tile.arange(256)\n{ORDERED[case]}"
        out, seen = blank((CUBES, 4), "i32"), blank((CUBES, 256), "i32")
        run(cubec.client("interp:sm_80"), body, mutable="out seen", out=out, seen=seen, count=2)
        return out

    assert (attempt() == 7).all()
    monkeypatch.setattr(BarrierPlacement, "_conflict", lambda *touches: False)
    with pytest.raises(cubec.KernelFault, match=r"race on .* scatters to"):
        attempt()


def test_the_same_holds_where_planes_do_not_run_in_step():
    body = """
    n, i = cube_pos(), tile.arange(256)
    product = tile.load(a, (0, 0), (64, 16)) @ tile.load(a, (0, 0), (16, 16))
    tile.scatter(out, (n % rows, i // 3 % 4), product.sum())
    """
    client, a, out = cubec.client("interp:sm_90"), np.ones((64, 16), np.float16), blank((2, 4))
    run(client, body, 2, a=a, out=out, rows=2)
    assert (out == 64 * 16 * 16).all()
    with pytest.raises(cubec.KernelFault, match=r"race on .* scatters to"):
        run(client, body, 2, a=a, out=out, rows=1)


@pytest.mark.parametrize("device", ["interp:sm_90", "cuda"])
def test_a_stage_that_units_also_read_is_not_refilled_early(device):
    body = """
    row, acc, sums = cube_pos() * 64, tile.zeros((64, 16), f32), tile.zeros((64, 16), f32)
    for k in range(0, a.shape[1], 16):
        left = tile.load(a, (row, k), (64, 16))
        sums += left
        acc += left @ tile.load(a, (0, k), (16, 16)).T
    tile.store(out, (0, row, 0), acc)
    tile.store(out, (1, row, 0), sums)
    """
    a, out = numbers((128, 64), "f16"), blank((2, 128, 16))
    run(any_client(device), body, 2, hints="(stages=2)", a=a, out=out)
    assert (out == [a @ a[:16].T, a.reshape(128, 4, 16).sum(1)]).all()
