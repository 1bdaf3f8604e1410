import gc
import os

import pytest
from hypothesis import HealthCheck, settings

# Some tests plant faults in the compiler. A cache would hide those, or keep them.
os.environ["CUBEC_CACHE"] = "off"
# Its threads spin between products, which is slow where the tests already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest_plugins = ["tests.sampling", "tests.validation"]
pytest.register_assert_rewrite("tests.cli.calling", "tests.ir.texts", "tests.passes.running")

# The same few examples on every run. `pytest --hypothesis-profile=thorough` searches afresh.
_untimed = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow], database=None)
settings.register_profile("quick", _untimed, max_examples=50, derandomize=True)
settings.register_profile("thorough", _untimed, max_examples=2000, derandomize=False)
settings.load_profile("quick")


@pytest.fixture(scope="module", autouse=True)
def _freeze_survivors():
    """Imports, collected tests and caches live to the end, and searching them all would take seconds."""
    gc.collect()
    gc.freeze()
