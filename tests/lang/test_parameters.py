"""Parameters with a structure: tuples, named tuples, dataclasses, records, compounds, enums and optionals."""

import enum
import pickle
from dataclasses import dataclass
from typing import Literal, NamedTuple, Optional, TypeVar

import numpy as np
import pytest

import cubec
from cubec.cli.python_files import PythonFile
from cubec.lang import Buffer, Comptime, MutBuffer, Vec, absolute_pos, complex64, f32, f64, i32

T = TypeVar("T")
SENTINEL = -77


def run(kernel, *args, dtype="f4", device="cpu", **keywords):
    """What two cubes of one unit store. Later launches take the fast path, and must agree."""
    results = []
    for _ in range(4 if device == "cpu" else 1):
        out = np.full(3, SENTINEL, dtype)
        kernel.launch(
            2, out, *args, **keywords, **({} if device == "cpu" else {"client": cubec.client(device)})
        )
        assert out[2] == SENTINEL
        results.append(out[:2].tolist())
    assert all(each == results[0] for each in results)
    return results[0]


def names(module):
    return [param.name for param in module.functions[module.kernels[0]].params]


class Span(NamedTuple):
    low: float
    high: float

    @property
    def width(self):
        return self.high - self.low


@cubec.kernel(cube_dim=1)
def across(out: MutBuffer[f32], span: Span):
    out[absolute_pos()] = span.low + span.width * absolute_pos()


@dataclass
class Grid:
    nx: int
    values: Buffer[T]
    order: Comptime[int] = 2

    @cubec.func
    def at(self, i):
        return self.values[i] if i < self.nx else 0


@dataclass(frozen=True)
class Params:
    grid: Grid
    scale: T
    bias: Buffer[f32] | None = None


@cubec.kernel(cube_dim=1)
def nested(out: MutBuffer[f32], params: Params):
    i = absolute_pos()
    out[i] = params.grid.at(i) * params.scale + sum([1] * params.grid.order)
    if params.bias is not None:
        out[i] += params.bias[i]


@pytest.mark.parametrize("device", ["cpu", "interp"])
def test_a_named_tuple(device):
    assert run(across, Span(1.0, 4.0), device=device) == [1, 4]
    assert run(across, span=Span(2, 3), device=device) == [2, 3]
    assert run(across, (5.0, 7.0), device=device) == [5, 7]
    assert names(across.module()) == ["out", "span.low", "span.high"]


def test_each_part_of_a_nested_dataclass_takes_effect():
    grid = Grid(2, np.array([3, 5], np.float32))
    assert run(nested, Params(grid, 2)) == [8, 12]
    grid.nx = 1
    assert run(nested, Params(grid, 2)) == [8, 2]
    grid.order = 3
    assert run(nested, Params(grid, 2)) == [9, 3]
    assert run(nested, Params(grid, 2, np.ones(2, np.float32))) == [10, 4]
    assert run(nested, Params(grid, 2)) == [9, 3]
    grid.values = np.array([7, 7], np.int16)
    assert run(nested, Params(grid, 2)) == [17, 3]


def test_a_module_takes_choices_by_path():
    flat = ["out", "params.grid.nx", "params.grid.values", "params.scale"]
    assert names(nested.module(T=f32)) == [*flat, "params.bias"]
    module = nested.module(T=f32, **{"params.bias": None, "params.grid.order": 5})
    assert names(module) == flat
    assert run(cubec.client("cpu").kernel(module), 2, np.ones(2, np.float32), 3.0) == [8, 8]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (Params(Grid(1.5, np.ones(2, "f4")), 2), r"'params.grid.nx' \(i32\) takes an integer"),
        (Params(3, 2), "'params.grid' takes a Grid, not the int 3"),
        (Params(Grid(1, None), 2), "'params.grid.values' takes an array, not None"),
        (None, "'params' takes a Params, not None"),
    ],
)
def test_an_error_names_the_path(params, message):
    with pytest.raises(cubec.LaunchError, match=message):
        run(nested, params)


def test_a_field_of_no_kernel_type_is_named_and_may_be_made_comptime():
    def kernel_for(annotation):
        Named = NamedTuple("Named", [("label", annotation)])  # noqa: UP014

        @cubec.kernel(cube_dim=1)
        def k(out: MutBuffer[f32], named: Named):
            out[absolute_pos()] = len(named.label)

        return k, Named("abc")

    with pytest.raises(cubec.CompileError, match=r"(?s)in 'named.label'.*Comptime\[str\]"):
        run(*kernel_for(str))
    assert run(*kernel_for(Comptime[str])) == [3, 3]


@cubec.kernel(cube_dim=1)
def weighted(
    out: MutBuffer[f32], xs: tuple[Buffer[f32], ...], weights: tuple[f32, ...], ends: tuple[int, int]
):
    i = absolute_pos()
    out[i] = sum(x[i] * w for x, w in zip(xs, weights, strict=True)) + ends[1] - ends[0]


def test_tuples():
    x = np.array([1, 2], np.float32)
    assert run(weighted, (x, x), (1.0, 2.0), (1, 11)) == [13, 16]
    assert run(weighted, [x, x, x], np.ones(3, np.float32), [0, 0]) == [3, 6]
    assert run(weighted, (), (), (0, 1)) == [1, 1]
    with pytest.raises(cubec.LaunchError, match="'ends' takes 2 values, not 3"):
        run(weighted, (), (), (0, 1, 2))
    with pytest.raises(cubec.CompileError, match="give xs=3 for three items"):
        weighted.module()
    assert names(weighted.module(xs=1, weights=1)) == ["out", "xs.0", "weights.0", "ends.0", "ends.1"]


@pytest.mark.parametrize("annotation", [Buffer[f32] | None, Optional[Buffer[f32]], Buffer[f32]])  # noqa: UP045
def test_an_optional_array(annotation):
    @cubec.kernel(cube_dim=1)
    def k(out: MutBuffer[f32], bias: annotation = None):
        out[absolute_pos()] = 1 if bias is None else bias[0]

    bias = np.full(1, 3, np.float32)
    assert [run(k), run(k, bias), run(k, None), run(k, bias=bias), run(k)] == [
        [n, n] for n in (1, 3, 1, 3, 1)
    ]
    assert run(k.load(bias)) == [1, 1]
    with pytest.raises(cubec.LaunchError, match="'bias' was compiled for None; load the kernel again"):
        run(k.load(bias), bias)


def test_compounds_vectors_and_records():
    record = np.dtype([("mass", "f4"), ("at", "f4", 3), ("id", "i2")])

    @cubec.kernel(cube_dim=1)
    def k(out: MutBuffer[f32], z: complex64, v: Vec[f32, 3], w: Vec[T, 4], r: record):
        out[absolute_pos()] = (z * z).imag + v.z + w[3] + r.mass * r["at"][1] + r.id

    r = np.array([(2, (0, 500, 0), 10000)], record)[0]
    assert run(k, 1 + 2j, (0, 0, 10), [0, 0, 0, 100.5], r) == [11114.5] * 2
    assert run(k, np.complex64(1j), np.ones(3, "f4"), np.arange(4, dtype="i2"), r) == [11004] * 2
    assert run(k, 3, Vec[f32, 3](1, 2, 3), Vec[f32, 4](1, 2, 3, 4), r) == [11007] * 2
    with pytest.raises(cubec.LaunchError, match="'v' takes 3 values, not 2"):
        run(k, 1j, (0, 0), (0, 0, 0, 0), r)
    with pytest.raises(cubec.LaunchError, match="'r' takes a record with the fields mass, at, id"):
        run(k, 1j, (0, 0, 0), (0, 0, 0, 0), 1.0)


def test_any_leaf_of_f64_makes_the_default_float_f64():
    @cubec.kernel(cube_dim=1)
    def k(out: MutBuffer[i32], span: Span, z: complex, other: tuple[int, f64] | None):
        out[absolute_pos()] = span.low.type.size + z.real.type.size

    assert run(k, Span(0, 1), 1j, None, dtype="i4") == [8, 8]
    assert run(k, Span(0, 1), 1j, (1, 2.0), dtype="i4") == [16, 16]


class Mode(enum.IntEnum):
    ADD = 1
    SCALE = 2


class Edge(enum.Flag):
    LOW = 1
    HIGH = 2


def test_enums_and_literals():
    @cubec.kernel(cube_dim=1)
    def k(out: MutBuffer[f32], mode: Mode, edges: Edge, side: Literal["left", "right"] = "left"):
        out[absolute_pos()] = (mode is Mode.SCALE) + 10 * mode.value + 100 * (Edge.HIGH in edges) + len(side)

    assert run(k, Mode.ADD, Edge.LOW) == [14, 14]
    assert run(k, 2, Edge.LOW | Edge.HIGH, "right") == [126, 126]
    with pytest.raises(cubec.LaunchError, match=r"'mode' takes one of Mode.ADD, Mode.SCALE, not 7"):
        run(k, 7, Edge.LOW)


def test_a_loaded_kernel_takes_the_same_structures():
    loaded = across.load(np.zeros(1, np.float32), Span(0, 0))
    assert run(loaded, Span(3, 5)) == run(pickle.loads(pickle.dumps(loaded)), Span(3, 5)) == [3, 5]
    with pytest.raises(cubec.LaunchError, match="'span' is missing"):
        run(loaded)


def test_a_graph_keeps_the_fields():
    client = cubec.client("cpu")
    out = client.zeros(2, np.float32)
    across.load(out, Span(0, 0))
    with client.capture() as graph:
        across.launch(2, out, Span(3, 5))
    assert not out.numpy().any()
    graph.replay()
    assert out.numpy().tolist() == [3, 5]


class State(NamedTuple):
    out: MutBuffer[f32]
    scratch: MutBuffer[f32]
    step: float


def test_tuning_copies_and_compares_the_arrays_in_a_structure():
    @cubec.kernel(cube_dim="block")
    def k(state: State, block: Comptime[int]):
        state.out.padded[absolute_pos()] += state.step
        state.scratch[0] = block

    def state(size):
        return State(np.zeros(size, np.float32), np.zeros(1, np.float32), 2.0)

    with pytest.raises(cubec.LaunchError, match=r"disagree.*state.scratch\[0\]"):
        cubec.autotune({"block": [4, 8]}, progress=False)(k).launch(cubec.units(9), state(9))
    tuned = cubec.autotune({"block": [4, 8]}, compare=lambda state: state.out, progress=False)(k)
    for size in (9, 9, 9, 100, 9):
        tuned.launch(cubec.units(size), given := state(size))
        assert (given.out == 2).all()
    assert len(tuned._search._rankings) == 2


class Settings:
    size: int


@pytest.mark.parametrize(
    ("wrong", "hint", "right", "value"),
    [
        (np.ndarray, r"as in Buffer\[f32\]", Buffer[f32], np.ones(1, np.float32)),
        (tuple, r"tuple\[f32, ...\]", tuple[f32, ...], (1, 2)),
        (list, "say what it holds", list[f32], [1, 2]),
        (int | float, "use a TypeVar", T, 1),
        (
            Settings,
            r"make Settings a dataclass, or make it Comptime\[Settings\]",
            Comptime[Settings],
            Settings(),
        ),
        (Buffer[f32], r"add '\| None' to its annotation", Buffer[f32] | None, None),
    ],
)
def test_each_hint_works(wrong, hint, right, value):
    def kernel_for(annotation):
        @cubec.kernel(cube_dim=1)
        def k(out: MutBuffer[f32], given: annotation):
            out[absolute_pos()] = 1

        return k

    with pytest.raises(cubec.CubecError, match=hint):
        run(kernel_for(wrong), value)
    assert run(kernel_for(right), value) == [1, 1]


def test_a_complex_number_may_be_an_array_with_no_axes():
    @cubec.kernel(cube_dim=1)
    def k(out: MutBuffer[f32], z: complex64):
        out[absolute_pos()] = z.real + 10 * z.imag

    number = np.array(1 + 2j, np.complex64)
    assert run(k, number) == run(k, cubec.client("cpu").array(number)) == [21, 21]


def test_the_arguments_that_a_pass_adds_follow_the_structures():
    def add_parameter(kernel):
        kernel.add_parameter("extra", "f32")

    @cubec.kernel(cube_dim=1, passes=[add_parameter])
    def k(out: MutBuffer[f32], span: Span):
        out[absolute_pos()] = span.width

    assert run(k, Span(1, 3), 0.0) == run(k, Span(1, 3), extra=0.0) == [2, 2]
    assert run(k.load(np.zeros(1, np.float32), Span(0, 0), 0.0), Span(1, 4), 0.0) == [3, 3]


def test_the_command_takes_choices_by_path(tmp_path):
    (path := tmp_path / "k.py").write_text(
        "import cubec, typing\n"
        "from cubec.lang import *\n"
        "class P(typing.NamedTuple):\n"
        "    n: int\n"
        "    order: Comptime[int]\n"
        "@cubec.kernel(cube_dim=1)\n"
        "def k(out: MutBuffer[i32], p: P, xs: tuple[int, ...], bias: Buffer[i32] | None):\n"
        "    out[0] = p.order * p.n + sum(xs)\n"
    )
    choices = {"p.order": "3", "xs": "2", "bias": "None"}
    module = PythonFile(str(path), path.read_text(), None, choices).module(cubec.properties("host"))
    assert names(module) == ["out", "p.n", "xs.0", "xs.1"]
