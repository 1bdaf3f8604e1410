"""The tutorial's scripts check their own results."""

import runpy

import pytest

import cubec
from tests.helpers import ROOT
from tests.sampling import slow

SCRIPTS = sorted((ROOT / "examples" / "tutorial").glob("*.py"))
OF_TILES = [script for script in SCRIPTS if "@tile.kernel" in script.read_text(encoding="utf-8")]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_matches_numpy_on_the_best_device(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert f"NumPy on {cubec.client().name}" in capsys.readouterr().out


@slow
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "apple7"])
@pytest.mark.parametrize("script", OF_TILES, ids=lambda script: script.stem)
def test_a_script_of_tiles_matches_numpy_as_it_is_lowered_for_a_gpu(script, arch, capsys, monkeypatch):
    client, autotune = cubec.client(f"interp:{arch}"), cubec.autotune
    monkeypatch.setattr(cubec, "client", lambda: client)
    # Interpreting the larger candidates would take a minute.
    monkeypatch.setattr(cubec, "autotune", lambda space: autotune(space[:1]))
    runpy.run_path(str(script), run_name="__main__")
    assert f"NumPy on {client.name}" in capsys.readouterr().out
