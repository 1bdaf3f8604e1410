"""A tiled kernel gets a variant for each layout. Here the lowering only stores what it is told."""

import pickle
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import cubec
from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal
from cubec.ir.writer import Writer
from cubec.runtime import variants

_TEXT = "kernel @k(%x: {} tensor<f32, 2>, %n: i32, %answers: mut buffer<u32>) tiled {{ }}"
QUESTIONS = {
    "rows": lambda launch, x, n: launch.has_unit_stride(x, 1) and launch.is_aligned(x, 16),
    "columns": lambda launch, x, n: launch.has_unit_stride(x, 0) and launch.is_aligned(x, 16, 0),
    "map": lambda launch, x, n: launch.suits_tensor_map(x, (0, 1)),
    "stored map": lambda launch, x, n: launch.suits_tensor_map(x, (0, 1), stores=True),
    "length": lambda launch, x, n: launch.has_length_multiple(x, 0, 8),
    "scalar": lambda launch, x, n: launch.is_scalar_multiple(n, 4),
    "count": lambda launch, x, n: launch.has_count_multiple(0, 2),
}
USUAL = set(QUESTIONS) - {"columns"}


@pytest.fixture
def lowerings(monkeypatch):
    made = []

    def lower(kernel, context):
        x, n, answers = kernel.params
        made.append({name for name, ask in QUESTIONS.items() if ask(context.launch, x, n)})
        kernel.settings = replace(kernel.settings, cube_dim=(64 if "rows" in made[-1] else 32,))
        writer = Writer(kernel.body, kernel.index_bits, kernel.loc)
        with writer.if_(writer.op(ops.Eq, writer.op(ops.AbsolutePos), Literal(t.INDEX, 0))):
            for place, name in enumerate(QUESTIONS):
                writer.store(answers, Literal(t.INDEX, place), Literal(t.U32, int(name in made[-1])))

    for module in ("loops", "registers"):
        monkeypatch.setitem(
            sys.modules, f"cubec.passes.lowering.tiles.{module}", SimpleNamespace(lower=lower)
        )
    return made


def told(client, kernel, x, n=8, count=4):
    answers = client.array(np.full(len(QUESTIONS), 7, np.uint32))
    kernel.launch(count, x, n, answers)
    assert set(answers.numpy()) <= {0, 1}
    return {name for name, answer in zip(QUESTIONS, answers.numpy(), strict=True) if answer}


def launches(client):
    """With what each should be told."""
    whole = client.zeros((16, 32), np.float32)
    unaligned = USUAL - {"rows", "map", "stored map"}
    return [
        ({"x": whole[:, 1:]}, unaligned),
        ({"x": whole}, USUAL),
        ({"x": whole.T}, unaligned | {"columns"}),
        ({"x": whole[:, :30]}, USUAL - {"stored map"}),
        ({"x": client.zeros((1, 3), np.float32)}, USUAL - {"stored map", "length"}),
        ({"x": whole[:0]}, USUAL - {"map", "stored map"}),
        ({"x": whole, "n": -6}, USUAL - {"scalar"}),
        ({"x": whole, "count": (3, 2)}, USUAL - {"count"}),
    ]


@pytest.mark.parametrize(
    ("name", "opt_level"), [("interp:sm_90", 2), ("interp:apple7", 2), ("cpu", 2), ("cpu", 0)]
)
def test_each_layout_is_lowered_once_whatever_came_before(lowerings, name, opt_level):
    client = cubec.client(name)
    kernel = client.kernel(cubec.parse(_TEXT.format("")), opt_level=opt_level)
    assert not lowerings
    for given, expected in launches(client) * 3:
        assert told(client, kernel, **given) == expected
    assert lowerings == [expected for _, expected in launches(client)]
    assert [each.manifest["cube_dim"][0] for each in kernel._variants.choices[:2]] == [32, 64]


def test_with_no_room_left_a_launch_takes_the_variant_that_knows_most(lowerings, monkeypatch):
    monkeypatch.setattr(variants, "MOST_TILED_VARIANTS", 3)
    client = cubec.client("interp:sm_90")
    kernel, x = client.kernel(cubec.parse(_TEXT.format(""))), client.zeros((16, 32), np.float32)
    for given in ({"x": x[:, 1:]}, {"x": x, "n": 1}, {"x": x.T}):
        told(client, kernel, **given)
    for _ in range(3):
        assert told(client, kernel, x) == USUAL - {"scalar"}
        assert told(client, kernel, x, count=3) == set()
    assert len(lowerings) == 4


def test_variants_come_back_from_the_cache_and_kernels_from_a_pickle(lowerings, cpu, monkeypatch, tmp_path):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", str(tmp_path))
    kernel, again = (cpu.kernel(cubec.parse(_TEXT.format(""))) for _ in range(2))
    for each, order in (kernel, 1), (again, -1):
        for given, expected in launches(cpu)[:3][::order]:
            assert told(cpu, each, **given) == expected
    assert len(lowerings) == 3
    assert told(cpu, pickle.loads(pickle.dumps(kernel)), cpu.zeros((8, 8), np.float32)) == USUAL


def test_a_count_in_an_array_is_specialised_too(lowerings, cpu):
    kernel, x = cpu.kernel(cubec.parse(_TEXT.format(""))), cpu.zeros((8, 8), np.float32)
    assert told(cpu, kernel, x, count=cpu.array(np.uint32([4]))) == USUAL
    assert len(lowerings) == 1


def test_a_variant_holds_the_count_to_its_own_units(lowerings, cpu):
    kernel, x = cpu.kernel(cubec.parse(_TEXT.format(""))), cpu.zeros((8, 8), np.float32)
    for _ in range(3):
        told(cpu, kernel, x)
    with pytest.raises(cubec.LaunchError, match=r"give the kernel the attribute index\(64\)"):
        told(cpu, kernel, x, count=1 << 26)


@pytest.mark.parametrize(("qualifier", "known"), [("", set()), ("aligned", {"rows", "map", "stored map"})])
def test_ahead_of_time_only_qualifiers_answer(lowerings, qualifier, known):
    artifact = cubec.compile(cubec.parse(_TEXT.format(qualifier)), target="ptx", arch="sm_90")
    (kernel,) = artifact.manifest["kernels"]
    assert lowerings == [known]
    assert kernel["tiled"] and kernel["cube_dim"] == [64 if known else 32, 1, 1]
