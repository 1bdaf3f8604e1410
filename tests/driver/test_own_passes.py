"""`passes=` and `--passes`: a user's pass in the pipeline, the dumps and the cache's key."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec.lang import Comptime, MutBuffer, absolute_pos, f32

TEXT = """
comptime %start: f32 = 1.0
func @put(%y: mut buffer<f32>, %i: index, %v: f32) { store %y[%i], %v }
kernel @fill(%y: mut buffer<f32>) cube_dim(2) {
  %i = absolute_pos
  call @put(%y, %i, %start)
}
"""
OWN = """
FACTOR = {}

def scale(kernel, *, more=1.0):
    for store in kernel.statements("store"):
        store.set_operand(-1, store.before().mul(store.operands[-1], FACTOR * more))

def breaks(kernel):
    first, *_, last = kernel.body
    first.move_after(last)
"""
FACTOR = 2


def scale(kernel, by=None):
    for store in kernel.statements("store"):
        store.set_operand(-1, store.before().mul(store.operands[-1], by or FACTOR))


def add_offset(kernel):
    offset = kernel.add_parameter("offset", "f32")
    for store in kernel.statements("store"):
        store.set_operand(-1, store.before().add(store.operands[-1], offset))


def launched(kernel, *args, size=4, **keywords):
    """The one value that it fills an array with."""
    y = np.full(size, -77, np.float32)
    kernel.launch(size // 2, y, *args, **keywords)
    (value,) = set(y.tolist())
    return value


def python_fill(*passes):
    @cubec.kernel(cube_dim=2, passes=passes)
    def fill(y: MutBuffer[f32], start: Comptime[float] = 1.0):
        y[absolute_pos()] = start

    return fill


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fill.cube").write_text(TEXT)
    Path("own.py").write_text(OWN.format(3))


@pytest.mark.parametrize("device", ["cpu", "interp"])
def test_passes_run_in_order_on_inlined_code_with_its_constants(device):
    module, client = cubec.parse(TEXT), cubec.client(device)
    before = str(module)
    assert (
        launched(client.kernel(module, passes=[scale, "fold", add_offset], constants={"start": 5}), 1) == 11
    )
    kernel = client.kernel(
        module, passes=[add_offset, lambda kernel: scale(kernel, 3)], constants={"start": 5}
    )
    assert launched(kernel, 1) == launched(pickle.loads(pickle.dumps(kernel)), 1) == 18
    assert kernel.artifact.manifest["options"]["constants"] == {"start": "5.0"} and str(module) == before


@pytest.mark.parametrize("specialise", [False, True])
def test_the_cache_goes_by_what_the_pass_made(cpu, cache, compiles, monkeypatch, specialise):
    def result(*passes):
        return launched(cpu.kernel(cubec.parse(TEXT), passes=passes, specialise=specialise))

    assert [result(), result(scale), result(partial(scale, by=3))] == [1, 2, 3]
    monkeypatch.setitem(globals(), "FACTOR", 4)
    assert result(scale) == 4 and len(compiles) == 4
    monkeypatch.setitem(globals(), "FACTOR", 2)
    assert [result(scale), result()] == [2, 1] and len(compiles) == 4


def test_a_pass_runs_once_for_all_variants_and_shows_in_each_dump(cpu, compiles, tmp_path):
    runs = []

    def counted(kernel):
        runs.append(kernel.name)
        scale(kernel)

    kernel = cpu.kernel(cubec.parse(TEXT), passes=counted, specialise=True, dump_ir=tmp_path)
    assert launched(kernel, size=64) == 2
    y = np.full(7, -77, np.float32)
    kernel.launch(9, y[1:6])
    assert y.tolist() == [-77, 2, 2, 2, 2, 2, -77] and runs == ["fill"] and len(compiles) > 1
    dumps = list(tmp_path.glob("*/02-own-counted.cube"))
    assert len(dumps) == len(compiles) and all("mul" in dump.read_text() for dump in dumps)


def test_a_python_kernel_runs_its_passes_again_when_what_they_read_changes(cpu, monkeypatch):
    runs, factor = [], 3

    def by_closure(kernel):
        runs.append(kernel.name)
        scale(kernel, factor)

    fill = python_fill(scale, by_closure)
    assert [launched(fill, size=size) for size in (4, 4, 64, 6)] == [6] * 4 and runs == ["fill"]
    factor = 5
    assert launched(fill) == 10
    monkeypatch.setitem(globals(), "FACTOR", 7)
    assert launched(fill) == launched(fill) == 35 and len(runs) == 3
    assert launched(cpu.kernel(fill.module(), passes=scale)) == 245


def test_a_python_kernel_follows_a_pass_that_reads_what_cannot_be_watched(files):
    fill = python_fill(lambda kernel: scale(kernel, float(Path("factor").read_text())))
    for factor in (2, 2, 3):
        Path("factor").write_text(str(factor))
        assert launched(fill) == factor


def test_an_added_parameter_takes_its_argument_by_name_or_last():
    fill = python_fill(add_offset)
    for offset in (1, 2, 3):
        assert launched(fill, 10.0, offset) == 10 + offset
    assert [launched(fill, offset=4), launched(fill, offset=5, start=20.0)] == [5, 25]
    for args, keywords, words in [
        ([], {}, r"\(y, start, offset\): there is no argument for 'offset', which a pass has added"),
        ([10.0], {}, "no argument for 'offset'"),
        ([], {"ofset": 1}, "did you mean 'offset'"),
        ([10.0, 1], {"offset": 1}, "multiple values"),
        ([10.0, 1, 2], {}, "too many"),
    ]:
        with pytest.raises(cubec.LaunchError, match=words):
            launched(fill, *args, **keywords)


def test_a_tuned_kernel_takes_passes_that_add_no_parameter():
    tuned = cubec.autotune({"start": [4.0]}, progress=False)
    assert launched(tuned(python_fill(scale))) == 8
    with pytest.raises(cubec.CompileError, match="a pass adds the parameter 'offset'"):
        launched(tuned(python_fill(add_offset)))


def test_wrong_passes(cpu):
    module = cubec.parse(TEXT)
    for passes, words in [
        ([None], "not NoneType"),
        ({scale}, "a set has none"),
        ("flod", "did you mean 'fold'"),
    ]:
        with pytest.raises(cubec.CompileError, match=words):
            cubec.compile(module, target="msl", passes=passes)
    with pytest.raises(cubec.CompileError, match="cannot set passes for an artifact"):
        cpu.kernel(cubec.compile(module, target="obj"), passes=[scale])
    with pytest.raises(ZeroDivisionError) as caught:
        cpu.kernel(module, passes=[lambda kernel: 1 / 0])
    assert caught.value.__notes__ == ["this came from the pass <lambda>"]


def test_the_commands_take_passes_and_see_an_edit(cli, cache, files):
    run = "--device cpu --cube-count 2 --arg y=zeros:4"
    assert cli(f"run fill.cube {run} --passes own.py:scale").out == "y = [3. 3. 3. 3.]\n"
    Path("own.py").write_text(OWN.format(4))
    assert cli(f"run fill.cube {run} --passes 'own.py:scale(more=2),dce'").out == "y = [8. 8. 8. 8.]\n"
    assert cli("bundle fill.cube --arch host --passes own.py:scale -D start=5 -o b.bundle").status == 0
    assert cli(f"run b.bundle {run}").out == "y = [20. 20. 20. 20.]\n"
    assert "4.0" in cli("compile fill.cube --target msl --passes own.py:scale").out
    assert cli("check fill.cube --arch sm_90 --passes own.py:scale").status == 0
    assert cli("explore fill.cube --target msl --passes own.py:scale -o page.html").status == 0
    assert "own-scale" in Path("page.html").read_text(encoding="utf-8")
    cli("compile fill.cube --target msl --passes own.py:scale -o own.py").assert_failed(2, "is an input")
    cli("compile fill.cube --target msl --passes flod").assert_failed(2, "did you mean 'fold'?")


def test_the_dumps_have_the_pass_or_the_stages_before_its_failure(cli, files):
    assert cli("compile fill.cube --target msl --passes own.py:scale --dump-ir good").status == 0
    names = sorted(path.name for path in Path("good").glob("[0-9]*"))
    assert names[:3] == ["00-input.cube", "01-inline.cube", "02-own-scale.cube"]
    assert [int(name[:2]) for name in names] == list(range(len(names))) and names[-1].endswith(".metal")
    failed = cli("compile fill.cube --target msl --passes own.py:scale,own.py:breaks --dump-ir bad")
    failed.assert_failed(1, "the pass breaks left it so")
    assert sorted(path.name for path in Path("bad").glob("[0-9]*")) == names[:3]
    with pytest.raises(cubec.CompileError, match="the pass <lambda>"):
        cubec.compile(cubec.parse(TEXT), target="msl", passes=lambda k: k.statements("nope"), dump_ir="api")
    assert sorted(path.name for path in Path("api").glob("*/[0-9]*")) == names[:2]


@pytest.mark.parametrize("source", ["def lazy(kernel): yield", "async def lazy(kernel): pass"])
def test_a_pass_whose_body_a_call_does_not_run_is_refused(cli, files, source):
    Path("lazy.py").write_text(source)
    Path("empty.cube").write_text("kernel @k() cube_dim(1) { }")
    outcome = cli("opt empty.cube --passes lazy.py:lazy")
    assert outcome.status == 1 and "cannot be a generator or async" in outcome.err
