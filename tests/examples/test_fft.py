"""The FFT example agrees with NumPy on each kind of device."""

import runpy

import numpy as np
import pytest

from tests.helpers import ROOT
from tests.lang.running import any_client
from tests.sampling import sampled

SCRIPT = str(ROOT / "examples" / "fft.py")
fft = runpy.run_path(SCRIPT)["fft"]


@sampled(one_in=2)
@pytest.mark.parametrize(
    ("device", "n", "inverse"),
    [
        *((device, 512, False) for device in ("cpu", "interp", "standin", "cuda", "vulkan")),
        *((device, n, True) for device in ("cpu", "cuda") for n in (1, 2, 2048)),
    ],
)
def test_it_matches_numpy(device, n, inverse):
    x = np.random.default_rng(n).standard_normal((3, 2 * n), np.float32).view(np.complex64)
    wanted = (np.fft.ifft if inverse else np.fft.fft)(x.astype(np.complex128))
    assert np.linalg.norm(fft(x, any_client(device), inverse) - wanted) < 4e-7 * np.linalg.norm(wanted)


def test_the_script_checks_itself(capsys):
    runpy.run_path(SCRIPT, run_name="__main__")
    assert "match NumPy" in capsys.readouterr().out
