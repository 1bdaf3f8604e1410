"""Tiled kernels through the command line, the tuner, bound launches and other profiles."""

import json
import pickle

import numpy as np
import pytest

import cubec
from cubec import tile
from cubec.cli.main import main
from cubec.driver.compilation import Compilation
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, f32
from tests.lang.running import any_client

_TEXT = """
kernel @double(%x: aligned tensor<f32, 2>, %y: mut noalias aligned tensor<f32, 2>) tiled {
  %row = cube_pos_x
  %t: tile<4, f32> = tile_load %x[%row, 0], 0.0
  %sum = add %t, %t
  tile_store %y[%row, 0], %sum
}
"""
_PYTHON = """
from cubec import tile
from cubec.lang import Aligned, MutTensor, NoAlias, Tensor, cube_pos_x, f32

@tile.kernel
def double(x: Aligned[Tensor[f32, 2]], y: NoAlias[Aligned[MutTensor[f32, 2]]]):
    tile.store(y, (cube_pos_x(), 0), 2 * tile.load(x, (cube_pos_x(), 0), (4,)))
"""
_SPACE = [{"n": n, "units": units, "stages": 2} for n, units in [(1 << 21, 32), (32, 33), (32, 32), (64, 64)]]


@cubec.autotune(_SPACE, progress=False)
@tile.kernel(units="units", stages="stages")
def tuned(
    x: Tensor[f32, 1], y: MutTensor[f32, 1], n: Comptime[int], units: Comptime[int], stages: Comptime[int]
):
    tile.store(y, (cube_pos_x() * n,), 2 * tile.load(x, (cube_pos_x() * n,), (n,)))


@pytest.fixture
def samples(monkeypatch):
    """Of each compile that reaches an emitter, whether it had a launch to go by."""
    made, start = [], Compilation.__init__

    def recording(self, *args, sample=None, **keywords):
        start(self, *args, sample=sample, **keywords)
        run = self.run
        self.run = lambda: (made.append(sample is not None), run())[1]

    monkeypatch.setattr(Compilation, "__init__", recording)
    return made


@pytest.fixture(params=["k.cube", "k.py"])
def source(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / request.param).write_text(_PYTHON if request.param == "k.py" else _TEXT)
    return request.param


def test_run_compiles_only_for_its_launch(source, samples):
    np.save("x.npy", x := np.arange(12, dtype=np.float32).reshape(3, 4))
    np.save("y.npy", np.full_like(x, -1))
    given = "--device cpu --cube-count 3 --arg x=x.npy --arg y=y.npy --save y=out.npy"
    assert main(["run", source, *given.split()]) == 0
    np.testing.assert_array_equal(np.load("out.npy"), 2 * x)
    assert samples == [True]


def test_the_other_commands_take_tiles(source, tmp_path, capfd):
    assert (
        main(
            ["compile", source, *["--target", "obj", "-o", "k.o", "--manifest", "k.json", "--header", "k.h"]]
        )
        == 0
    )
    (kernel,) = json.loads((tmp_path / "k.json").read_text())["kernels"]
    assert kernel["tiled"] and [each["row_alignment"] for each in kernel["arguments"]] == [16, 16]
    assert main(["check", source, "--arch", "host"]) == 0
    assert main(["explore", source, "--target", "obj", "-o", "k.html"]) == 0
    assert "lower-tiles" in (tmp_path / "k.html").read_text()
    capfd.readouterr()
    assert main(["opt", source, "--arch", "host", "--passes", "inline,lower-tiles"]) == 0
    assert "tile_load" not in (lowered := capfd.readouterr().out) and "cube_dim(" in lowered


def test_tuning_skips_what_is_refused_and_compiles_no_general_code(client, samples):
    x, y = client.array(np.arange(100, dtype=np.float32)), client.array(np.full(100, -1, np.float32))

    def count(n):
        return -(-100 // n)

    assert tuned.winner(count, x, y) in _SPACE[2:] and samples == [True, True]
    tuned.bind(count, x, y)()
    assert y.numpy().tolist() == list(range(0, 200, 2)) and samples == [True, True]
    pickle.loads(pickle.dumps(tuned)).launch(count, y, x)
    assert x.numpy().tolist() == list(range(0, 400, 4))


def test_a_bound_launch_takes_arrays_of_another_layout(client):
    x, y = client.array(np.arange(256, dtype=np.float32)), client.zeros(128, np.float32)
    bound = tuned.kernel.bind(4, x[:128], y, 32, 32, 1)
    for part in [np.s_[:128], np.s_[1:129], np.s_[::2]] * 3:
        bound(x=x[part])
        np.testing.assert_array_equal(y.numpy(), 2 * np.arange(256)[part])


@pytest.mark.parametrize(("name", "arch"), [("cpu", "baseline"), ("cuda", "sm_75")])
def test_a_client_compiles_for_an_older_profile_on_the_same_arrays(name, arch):
    usual = any_client(name)
    if arch == "baseline":
        arch = (
            "aarch64"
            if "aarch64" in cubec.compile(cubec.parse(_TEXT), target="obj").manifest["triple"]
            else "x86-64"
        )
    older = cubec.client(name, properties=cubec.properties(arch))
    assert (
        older
        is cubec.client(usual.name, properties=cubec.properties(arch))
        is pickle.loads(pickle.dumps(older))
    )
    x, y = usual.array(np.arange(64, dtype=np.float32)), usual.array(np.full(64, -1, np.float32))
    for client in (older, older, older, usual):
        tuned.kernel.launch(2, x, y, 32, 32, 1, client=client)
    assert y.numpy().tolist() == list(range(0, 128, 2))
    for client in (older, usual):
        variant = tuned.kernel.load(x, y, 32, 32, 1, client=client)._variants.choices[0]
        assert variant.artifact.manifest["arch"] == client.properties.arch
    assert older.properties.arch == arch
