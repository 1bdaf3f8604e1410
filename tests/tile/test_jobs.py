"""Persistent kernels with more jobs than cubes, under the sanitizer and on a GPU."""

import numpy as np
import pytest

import cubec
from benchmarks.tiles.matmul import matmul
from tests.lang.running import any_client
from tests.sampling import sampled
from tests.tile.running import assert_same, blank, launch, numbers, run


@pytest.fixture(params=["interp:sm_90", "cuda"])
def few_cubes(request):
    """With how many times to repeat a problem, so that each cube gets several jobs."""
    if request.param == "cuda":
        return any_client("cuda"), 70
    properties = cubec.properties("sm_90")
    properties.hardware.num_streaming_multiprocessors = 2
    return cubec.client("interp", properties=properties), 1


@sampled(one_in=3)
@pytest.mark.parametrize("k", [8, 40, 72])
def test_results_that_leave_during_the_next_job(few_cubes, k):
    """The next job's loop is shorter than the stores, as long, or longer."""
    client, times = few_cubes
    a, b, c = numbers((250, k), "f16"), numbers((k, 264 * times), "f16", 1), blank((250, 264 * times), "f16")
    launch(client, matmul, (2, -(-b.shape[1] // 128)), a, b, c, 128, 128, 16)
    assert_same(c, a.astype(np.float32) @ b.astype(np.float32))


@sampled(one_in=3)
@pytest.mark.parametrize("divisor", [0, 1, 7])
def test_each_job_gets_its_position_and_its_quotients(few_cubes, divisor):
    client, times = few_cubes
    a, out = numbers((64, 16), "f16"), blank((2 * times, 5, 3, 3), "i32")
    body = """
        t = tile.load(a, (0, 0), (64, 16))
        at = cube_pos_z(), cube_pos_y(), cube_pos_x()
        out[(*at, 0)] = i32((t @ t.T).sum())
        out[(*at, 1)] = i32(cube_pos() // index(divisor))
        out[(*at, 2)] = i32(cube_pos() % index(divisor))
    """
    run(client, body, (3, 5, 2 * times), hints='(mode="checked")', a=a, out=out, divisor=divisor)
    jobs, total = np.arange(out.size // 3), (a.astype(int) @ a.astype(int).T).sum()
    expected = np.stack([jobs * 0 + total, *(divmod(jobs, divisor) if divisor else (jobs * 0, jobs))], axis=1)
    assert_same(out.reshape(-1, 3), expected)
