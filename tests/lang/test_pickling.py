"""Kernels and funcs on their way to other processes."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import cubec
from cubec import lang
from cubec.lang import MutBuffer, absolute_pos, f32
from tests.sampling import sampled

cloudpickle = pytest.importorskip("cloudpickle")

SCRIPT = """
import math, multiprocessing, pickle, sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar
import cloudpickle, numpy as np
import cubec
from cubec.lang import Buffer, Comptime, MutBuffer, Vec, absolute_pos, f16, f32, i32, u8

if TYPE_CHECKING:
    from nowhere import Number

T = TypeVar("T")
Item = Vec[T, "width"]
TABLE = np.array([10, 20])

@dataclass(frozen=True)
class Gain:
    factor: int

    @cubec.func
    def of(self, x):
        return x * self.factor if x > 0 else 0

GAIN = Gain(3)

def offset():
    return int(TABLE[1] + math.sqrt(4))

@cubec.func
def even(x, n):
    return x if n == 0 else odd(x + 1, n - 1)

@cubec.func
def odd(x, n: "Number"):
    wrapped: u8 = x + 256
    return even(wrapped, n - 1)

@cubec.kernel(cube_dim=2)
def plain(x: MutBuffer[T]):
    x[absolute_pos()] = GAIN.of(even(i32(x[absolute_pos()]), 4)) + offset()

@cubec.autotune({"width": [1, 2]}, key=lambda x: x.shape, compare=lambda x: x, progress=False)
@cubec.kernel(cube_dim=2)
def tuned(x: MutBuffer[Item], width: Comptime[int]):
    x.padded[absolute_pos()] += 5

def factory(element, amount):
    @cubec.func
    def repeated(x, n):
        return x if n == 0 else repeated(x + amount, n - 1)

    @cubec.kernel(cube_dim=2)
    def made(x: MutBuffer[element]):
        x[absolute_pos()] = repeated(x[absolute_pos()], 2)
    return made

made = factory(f32, 4)

capped, negated = cubec.func(lambda x: x if x < 2 else 2), cubec.func(lambda x: -x if x else 5)

@cubec.kernel(cube_dim=2)
def with_lambdas(x: MutBuffer[f32]):
    x[absolute_pos()] = negated(capped(x[absolute_pos()]))

@cubec.kernel(cube_dim=2)
def wrong(x: MutBuffer[f32]):
    x[0] = missing_name

class Pair(NamedTuple):
    low: f32
    high: f32

@dataclass
class Window:
    bounds: Pair
    step: u8

    @cubec.kernel(cube_dim=2)
    def clip(self, x: MutBuffer[f32]):
        x[absolute_pos()] = min(max(x[absolute_pos()], self.bounds.low), self.bounds.high)

    @cubec.kernel(cube_dim=2)
    def clear(cls, x: MutBuffer[f32]):
        x[absolute_pos()] = 0

WINDOW = Window(Pair(1.0, 2.0), 7)

@cubec.kernel(cube_dim=2)
def structured(x: MutBuffer[f32], window: Window = WINDOW):
    x[absolute_pos()] = window.bounds.high + window.step

def run(kernel):
    x = np.arange(4, dtype=np.float32)
    kernel.launch(2, x)
    return x.tolist()

EXPECTED = {plain: [28, 31, 34, 37], tuned: [5, 6, 7, 8], made: [8, 9, 10, 11]}
EXPECTED |= {structured: [9] * 4, WINDOW.clip: [1, 1, 2, 2], Window.clear: [0] * 4}
EXPECTED |= {with_lambdas: [5, -1, -2, -2]}

if __name__ == "__main__":
    for each in (plain, tuned, tuned.kernel, made, even, Gain.of):
        assert all(pickle.loads(pickle.dumps(each, protocol)) is each for protocol in (2, 5))
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        assert pool.map(run, EXPECTED) == list(EXPECTED.values())
    sys.stdout.buffer.write(cloudpickle.dumps((run, list(EXPECTED.items()), wrong)))
"""


@sampled(one_in=2)
@pytest.mark.parametrize(
    ("opening", "start"), [("", "fork"), ("from __future__ import annotations", "spawn")]
)
def test_a_scripts_kernels_go_by_name_or_with_their_source(tmp_path, opening, start):
    script = tmp_path / "script.py"
    script.write_text(opening + SCRIPT)
    done = subprocess.run([sys.executable, script, start], capture_output=True)
    assert not done.returncode, done.stderr.decode()
    script.write_text("another = 'file'\n" * 100)
    # A worker may pass them on.
    run, cases, wrong = pickle.loads(cloudpickle.dumps(pickle.loads(done.stdout)))
    for kernel, expected in cases:
        assert run(kernel) == expected
    with pytest.raises(cubec.CompileError, match=r"x\[0\] = missing_name"):
        run(wrong)
    line = SCRIPT.splitlines().index("        x[absolute_pos()] = repeated(x[absolute_pos()], 2)") + 1
    with pytest.raises(cubec.KernelFault, match=f"script.py:{line}:"):
        cases[2][0].launch(3, np.zeros(4, np.float32))


def test_a_notebooks_kernel():
    cell = (
        "import sys, cloudpickle, cubec\n"
        "@cubec.kernel(cube_dim=1)\n"
        "def k(x: cubec.lang.MutBuffer[float]):\n"
        "    x[cubec.lang.absolute_pos()] = 2\n"
        "print(cloudpickle.dumps(k).hex())"
    )
    pytest.importorskip("IPython")
    code = f"import IPython; IPython.InteractiveShell.instance().run_cell({cell!r})"
    x = np.zeros(2, np.float32)
    pickle.loads(bytes.fromhex(subprocess.check_output([sys.executable, "-c", code], text=True))).launch(2, x)
    assert x.tolist() == [2, 2]


AMOUNT = 1


@cubec.kernel(cube_dim=1)
def importable(x: MutBuffer[f32]):
    x[absolute_pos()] = AMOUNT


def test_an_importable_kernel_goes_by_name_unless_its_module_goes_by_value(monkeypatch):
    assert pickle.loads(cloudpickle.dumps(importable)) is importable is copy.deepcopy(importable)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        for amount in (2, 3):
            monkeypatch.setitem(globals(), "AMOUNT", amount)
            x, sent = np.zeros(2, np.float32), pickle.loads(cloudpickle.dumps(importable))
            sent.launch(2, x)
            assert sent is not importable and x.tolist() == [amount] * 2
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_every_name_of_the_language_arrives_as_itself():
    for name in lang.__all__:
        assert pickle.loads(pickle.dumps(getattr(lang, name))) == getattr(lang, name)
