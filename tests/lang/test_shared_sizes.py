"""Shared arrays whose lengths depend on a launch's arguments."""

import numpy as np
import pytest

import cubec
from cubec.lang import (
    Buffer,
    Comptime,
    MutBuffer,
    Tensor,
    cube_dim,
    cube_pos,
    f32,
    shared,
    sync_cube,
    unit_pos,
)
from tests.lang.running import client_or_skip, kernel_of, results

GPU = "interp:sm_90"


@cubec.kernel(cube_dim=32)
def ends(out: MutBuffer[f32], n: int):
    fixed, tile = shared(f32, 256), shared(f32, n)
    if unit_pos() == 0:
        fixed[0] = 1
        tile[n - 1] = len(tile)
    sync_cube()
    if unit_pos() == 1:
        out[cube_pos()] = tile[-1] + fixed[0]


def run(kernel, client, *args):
    out = client.array(np.full(2, -77, np.float32))
    kernel.launch(2, out, *args)
    first, second = out.numpy()
    assert first == second
    return first


@pytest.mark.parametrize("device", ["cpu", GPU, "cuda"])
def test_each_launch_has_its_own_length(device):
    client = client_or_skip(device)
    for n in (1, 1, 1, 256, 257, 3000, 1):
        assert run(ends, client, n) == n + 1


def test_nearby_sizes_share_code_and_waste_little():
    out = np.zeros(2, np.float32)
    variants = {n: ends._variant((out, n), {}, cubec.client(GPU))[0] for n in range(1030, 2040, 10)}
    assert len(set(variants.values())) == 4
    assert all(n <= variant.sizes.found[0].capacity <= 1.25 * n for n, variant in variants.items())


@pytest.mark.parametrize("device", [GPU, "cuda"])
def test_the_largest_size_fits_and_the_next_is_refused(device):
    client = client_or_skip(device)
    most = client.properties.hardware.max_shared_memory_size // 4 - 256
    assert run(ends, client, most) == most + 1
    for n in most + 1, 2**31 - 1:
        with pytest.raises(
            cubec.LaunchError, match=rf"with n = {n}, .*shared_sizes.py:\d+ has {n} items of 4"
        ):
            run(ends, client, n)
    with pytest.raises(cubec.LaunchError, match=r"with n = -1, .* negative"):
        run(ends, client, -1)


def test_lengths_from_shapes():
    @cubec.kernel(cube_dim=2)
    def k(out: MutBuffer[f32], a: Tensor[f32, 2], x: Buffer[f32], halo: f32):
        tile = shared(f32, (a.shape[0] + cube_dim(), max(len(x) // 2, int(halo))))
        if unit_pos() == 0:
            tile[-1, -1] = tile.size
            out[cube_pos()] = tile[-1, -1]

    for rows, length, halo in (1, 4, 0.5), (1, 4, 0.5), (1, 4, 0.5), (98, 40, 1.0), (98, 2, 30.5):
        arrays = np.zeros((rows, 1), "f4"), np.zeros(length, "f4")
        assert run(k, cubec.client("cpu"), *arrays, halo) == (rows + 2) * max(length // 2, int(halo))
    assert "shared<f32, 60>" in str(k.module(a=(4, 1), x=20, halo=0))


def test_loaded_bound_and_tuned_kernels():
    client, out = cubec.client("cpu"), np.zeros(2, np.float32)
    loaded = ends.load(out, 300)
    assert run(loaded, client, 5) == 6
    with pytest.raises(cubec.LaunchError, match="loaded for at most 320; load the kernel with the largest"):
        run(loaded, client, 321)
    assert run(ends.load(out, 321), client, 321) == 322
    bound = ends.bind(2, out, 5)
    for n in (5, 6, 7, 900):
        bound(n=n)
        assert out[0] == n + 1

    @cubec.autotune({"times": [1, 1 << 20]}, progress=False)
    @cubec.kernel(cube_dim=1)
    def tuned(out: MutBuffer[f32], n: int, times: Comptime[int]):
        out[cube_pos()] = len(shared(f32, n * times)) // times

    assert [run(tuned, client, n) for n in (700, 700, 2000)] == [700, 700, 2000]


@pytest.mark.parametrize("mode", ["validate", "checked", "unchecked"])
def test_a_module_needs_a_bound_and_faults_beyond_it(mode):
    with pytest.raises(cubec.CompileError, match="as n=256 to module"):
        ends.module()
    client = cubec.client("cpu")
    loaded = client.kernel(ends.module(n=256), mode=mode)
    assert run(loaded, client, 256) == 257
    with pytest.raises(cubec.KernelFault, match="compiled for at most 256 items"):
        run(loaded, client, 257)


def test_a_bound_that_nothing_needs_is_refused():
    with pytest.raises(cubec.CompileError, match="has no choice 'out'"):
        ends.module(n=4, out=2)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("shared(f32, i)", r"absolute_pos\(\)"),
        ("shared(f32, x[0])", "an array's item"),
        ("shared(f32, 4 if len(x) > 1 else 8)", "a variable that a run-time branch"),
        ("for j in range(len(x)): shared(f32, j)", "a loop's counter"),
    ],
)
def test_any_other_length_is_refused(body, cause):
    with pytest.raises(cubec.CompileError, match=f"(?s)but not on {cause}.*pass it as an argument"):
        results(kernel_of(body))
