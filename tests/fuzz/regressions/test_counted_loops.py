"""A `loop` that becomes a `for` keeps its meaning."""

import numpy as np

import cubec

SOURCE = """
kernel @k(%y: mut buffer<u32>) cube_dim(32) {
  %u = unit_pos
  %i: var<index> = alloc %u
  %total: var<u32> = alloc 0
  loop {
    %active = plane_sum 1: u32
    %at = load %i
    %more = lt %at, 20
    %done = not %more
    if %done { break }
    %old = load %total
    %new = add %old, %active
    store %total, %new
    %next = add %at, 4
    store %i, %next
  }
  %id = absolute_pos
  %sum = load %total
  store %y[%id], %sum
}
"""


def test_a_unit_that_is_about_to_leave_counts_in_a_plane_op_ahead_of_the_test():
    y = np.full(64, 7, np.uint32)
    cubec.client("cpu").kernel(cubec.parse(SOURCE)).launch(2, y)
    # All 32 units start the first iteration, 20 the second, and 4 fewer each later one.
    assert y.tolist() == np.repeat([88, 80, 68, 52, 32, 0, 0, 0] * 2, 4).tolist()
