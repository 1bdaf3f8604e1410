"""A framework is known to one adapter, and an adapter is one file."""

import ast
import operator
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.lang import Buffer, Comptime, MutBuffer, absolute_pos, f32
from cubec.lang.inspection.snapshots import snapshot
from cubec.runtime.interop import frameworks, registry

PACKAGE = Path(cubec.__file__).parent
FRAMEWORKS = ("torch", "cupy", "jax")

TOY = """
from cubec.runtime.interop.adapter import Adapter, ArrayExpressions


class ToyAdapter(Adapter):
    packages = ("toy",)
    on_host = ArrayExpressions("@.values.dtype is dtype#", "@.pointer", "True", size="@.values.size")
    signature = "@.values.shape, @.values.strides, @.dtype"

    def check_concrete(self, array):
        if array.is_symbolic:
            raise BufferError("it is a toy's symbol")

    @staticmethod
    def tuning_key(a):
        return a.dtype, a.values.shape

    def snapshot(self, value, of_part):
        return of_part(value.values)


ADAPTER = ToyAdapter()
"""


class Toy:
    __module__ = "toy"
    dtype = np.dtype(np.float32)
    is_symbolic = False

    def __init__(self, fill):
        self.values = np.full(8, fill, np.float32)
        self.pointer, self.exports = self.values.ctypes.data, 0

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __dlpack__(self, **options):
        self.exports += 1
        return self.values.__dlpack__(**options)


@pytest.fixture
def toy_adapter(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setattr(frameworks, "__path__", [*frameworks.__path__, str(tmp_path)])
    before, registry.ADAPTERS[:] = list(registry.ADAPTERS), registry.find_adapters()
    registry.adapter_for.__self__.clear()
    yield
    registry.ADAPTERS[:] = before
    registry.adapter_for.__self__.clear()
    del sys.modules[f"{frameworks.__name__}.toy"]


@cubec.kernel(cube_dim=4)
def double(x: Buffer[f32], y: MutBuffer[f32], variant: Comptime[int] = 0):
    y[absolute_pos()] = 2 * x[absolute_pos()]


tuned = cubec.autotune({"variant": [0, 1]})(double)
CALLS = {
    "launch": lambda x, y: double.launch(2, x, y),
    "library": lambda x, y: kernels.map(operator.add, x, x, out=y),
    "autotune": lambda x, y: tuned.launch(2, x, y),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_new_adapter_spares_later_calls_the_exchange(toy_adapter, call):
    for _ in range(4):
        call(Toy(1), Toy(-1))
    x, y = Toy(3), Toy(-1)
    call(x, y)
    assert y.values.tolist() == [6] * 8
    assert x.exports == y.exports == 0


def test_a_new_adapter_refuses_its_symbols(toy_adapter):
    x = Toy(1)
    x.is_symbolic = True
    with pytest.raises(cubec.LaunchError, match="it is a toy's symbol"):
        cubec.client("cpu").kernel(double.module(cubec.properties("host"))).launch(2, x, Toy(-1))


def test_a_new_adapter_gives_the_guards_their_snapshots(toy_adapter):
    toy = Toy(1)
    before = snapshot(toy)
    assert before is not None and snapshot(toy) == before
    toy.values[7] = 2
    assert snapshot(toy) != before


def code_of(path):
    """Its text, without docstrings and comments."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree).lower()


def test_no_other_module_knows_a_framework():
    found = set()
    for path in PACKAGE.rglob("*.py"):
        place = path.relative_to(PACKAGE).with_suffix("").parts
        is_exempt = place[:2] == ("tools", "bench") or place[0] in FRAMEWORKS  # As `cubec.torch` is.
        if not is_exempt and re.search("|".join(FRAMEWORKS), path.read_text(), re.I):
            code = code_of(path)
            found |= {(name, place[:4]) for name in FRAMEWORKS if re.search(rf"(?<![a-z])(py)?{name}", code)}
    assert found == {(name, ("runtime", "interop", "frameworks", name)) for name in FRAMEWORKS}


def test_work_on_numpy_arrays_imports_no_other_framework():
    script = f"""
import sys

class Witness:
    def find_spec(name, *details):
        if name in {FRAMEWORKS}:
            print("imports", name)

sys.meta_path.insert(0, Witness)
import numpy as np, cubec
for _ in range(3):
    y = cubec.kernels.relu(cubec.client("cpu").array(np.float32([-1, 2])))
print(np.from_dlpack(y), cubec.kernels.relu(np.float32([3, -4])))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[0. 2.] [3. 0.]\n"
