"""`cubec.units`, in place of a cube count."""

import numpy as np
import pytest

import cubec
from cubec.lang import MutBuffer, MutTensor, absolute_pos_x, absolute_pos_y, absolute_pos_z, cube_count_x, i32


@cubec.kernel(cube_dim=4)
def count(out: MutBuffer[i32]):
    out[0] = cube_count_x()


@pytest.mark.parametrize("loaded", [False, True])
def test_it_gives_the_fewest_cubes(loaded):
    out = np.zeros(1, np.int32)
    kernel = count.load(out) if loaded else count
    for size, cubes in (1, 1), (4, 1), (5, 2), (np.int64(9), 3), ((13,), 4), (0, -1):
        out[0] = -1
        kernel.launch(cubec.units(size), out)
        assert out[0] == cubes


def test_the_axes_of_a_shape_are_x_y_and_z():
    @cubec.kernel(cube_dim=(4, 2))
    def mark(out: MutTensor[i32, 3]):
        out.padded[absolute_pos_x(), absolute_pos_y(), absolute_pos_z()] = 1

    for size in cubec.units(5, 3, 2), cubec.units((5, 3, 2)):
        mark.launch(size, out := np.zeros((9, 9, 9), np.int32))
        assert out[:8, :4, :2].all() and out.sum() == 8 * 4 * 2


def test_two_axes_are_rounded_up_at_every_launch():
    @cubec.kernel(cube_dim=(4, 2))
    def mark(out: MutTensor[i32, 2]):
        out.padded[absolute_pos_x(), absolute_pos_y()] = 1

    for size, marked in ((5, 3), 8 * 4), ((4, 5), 4 * 6), ((9, 2), 12 * 2), ((0, 3), 0), ((1, 1), 4 * 2):
        mark.launch(cubec.units(*size), out := np.zeros((20, 20), np.int32))
        assert out.sum() == marked
    with pytest.raises(cubec.LaunchError, match="not negative"):
        mark.launch(cubec.units(-1, 3), out)


def test_it_gives_whole_clusters():
    @cubec.kernel(cube_dim=32, cluster_dim=2)
    def clustered(out: MutBuffer[i32]):
        if absolute_pos_x() == 0:
            out[0] = cube_count_x()

    client = cubec.client("interp:sm_90")
    clustered.launch(cubec.units(65), out := client.zeros(1, np.int32))
    assert out.numpy()[0] == 4


@pytest.mark.parametrize("sizes", [(), (-1,), (2.5,), (1, 1, 1, 1), ((),), (None,), (True,)])
def test_a_bad_size_is_refused(sizes):
    with pytest.raises(cubec.LaunchError, match=r"cannot be units\(.*give 1 to 3 integers"):
        count.launch(cubec.units(*sizes), np.zeros(1, np.int32))
