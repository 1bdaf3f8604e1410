"""`CUBEC_TILE_DEVICES=cpu,standin pytest tests/tile` runs every case, on those devices alone."""

import os

import pytest

from tests.lang.running import any_client
from tests.sampling import skip_unless_drawn

pytest.register_assert_rewrite("tests.tile.running")

DEVICES = ["interp", "cpu", "interp:sm_90", "interp:sm_80", "standin", "cuda", "vulkan"]
_ONE_IN = {"interp": 3, "cpu": 50, "interp:sm_90": 80, "interp:sm_80": 120, "standin": 250, "cuda": 1}
_ONE_IN["vulkan"] = 100
"""The share of the cases that each device takes, by what a case costs there."""
_CHOSEN = os.environ.get("CUBEC_TILE_DEVICES")


@pytest.fixture(params=_CHOSEN.split(",") if _CHOSEN else DEVICES)
def device(request):
    """The client of each device. "interp" runs whole tiles, and "interp:sm_90" what they are lowered to."""
    if not _CHOSEN:
        skip_unless_drawn(request.node, _ONE_IN[request.param])
    return any_client(request.param)
