import numpy as np
import pytest

import cubec
from tests.lang.running import any_client

KERNEL = """
kernel @k(%out: mut buffer<index>) cube_dim(384) {{
  %s: shared<index, 256> = alloc
  %u = unit_pos
  %at = absolute_pos
  %takes_part = lt %u, {units}
  if %takes_part {{
    store %s[%u], %at padded
    sync_warpgroups {n}
    %other = xor %u, 128
    %theirs = load %s[%other] padded
    store %out[%at], %theirs
  }}
}}
"""


def run(device, units, n):
    client = any_client(device)
    out = client.array(np.full(2 * 384, 9999, np.uint32))
    client.kernel(cubec.parse(KERNEL.format(units=units, n=n))).launch(2, out)
    return out.numpy().reshape(2, 384)


@pytest.mark.parametrize("device", ["interp:sm_90", "cuda"])
def test_it_orders_its_warpgroups_and_does_not_wait_for_the_others(device):
    units = np.arange(384)
    assert (run(device, 256, 2) == np.where(units < 256, (units ^ 128) + [[0], [384]], 9999)).all()


@pytest.mark.parametrize(("units", "n", "words"), [(384, 2, "by a later warpgroup"), (128, 2, "deadlock")])
def test_the_wrong_warpgroups_are_reported(units, n, words):
    with pytest.raises(cubec.KernelFault, match=words):
        run("interp:sm_90", units, n)
