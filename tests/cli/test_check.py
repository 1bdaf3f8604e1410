"""`cubec check`, `cubec properties`, and diagnostics as JSON."""

import json
from pathlib import Path

import pytest

import cubec
from cubec.cli import compile as compile_command
from cubec.target.registry import profile_names

TWO = """\
func @twice(%a: f64) { %s = add %a, %a }
kernel @wide() cube_dim(32) {
  call @twice(1.0)
}
kernel @big() cube_dim(32) {
  %s: shared<f32, 20000> = alloc
}
"""

PYTHON = """\
import cubec
from cubec.lang import MutBuffer, absolute_pos
from typing import TypeVar

T = TypeVar("T")

@cubec.kernel(cube_dim=32)
def double(x: MutBuffer[T]):
    x[absolute_pos()] *= 2
"""


@pytest.fixture(autouse=True)
def two(folder):
    Path("two.cube").write_text(TWO)


def test_the_table_shows_each_refusal_once(cli):
    status, out, err = cli("check two.cube --arch sm_75 --arch sm_90 --arch apple7 --arch apple9")
    table, *refusals = out.split("\n\n")
    assert (status, err) == (1, "")
    assert table.splitlines() == [
        "        wide    big",
        "sm_75   ok      no [2]",
        "sm_90   ok      ok",
        "apple7  no [1]  no [3]",
        "apple9  no [1]  no [3]",
    ]
    assert [refusal.splitlines()[:2] for refusal in refusals] == [
        ["[1] on apple7, apple9", "two.cube:1:24: error: the device does not support f64 arithmetic"],
        [
            "[2] on sm_75",
            "two.cube:6:3: error: @big needs 80000 bytes of shared memory, but the device has 65536",
        ],
        [
            "[3] on apple7, apple9",
            "two.cube:6:3: error: @big needs 80000 bytes of shared memory, but the device has 32768",
        ],
    ]


def test_a_survey_fails_only_for_a_kernel_that_runs_nowhere(cli):
    status, out, _ = cli("check two.cube")
    assert status == 0
    assert len(out.split("\n\n")[0].splitlines()) == 1 + len(profile_names())
    Path("stuck.cube").write_text(
        "kernel @k() cube_dim(8) { %u = unit_pos; %c = lt %u, 2; if %c { sync_cube } }"
    )
    status, out, _ = cli("check stuck.cube")
    assert (status, out.count("no [1]"), out.count("error:")) == (1, len(profile_names()), 1)


def test_kernels_and_constants_are_chosen(cli):
    Path("n.cube").write_text("comptime %n: index = 32\nkernel @k() cube_dim(%n) { }")
    assert cli("check n.cube --arch sm_80").status == 0
    assert "2048 units in a cube" in cli("check n.cube --arch sm_80 -D n=2048").out
    assert cli("check two.cube --arch sm_75 --kernel wide") == (0, "       wide\nsm_75  ok\n", "")


def test_many_kernels_go_in_several_grids(cli):
    names = [f"a_kernel_with_a_long_name_{n}" for n in range(7)]
    Path("many.cube").write_text("".join(f"kernel @{name}() cube_dim(1) {{ }}\n" for name in names))
    out = cli("check many.cube --arch sm_80").out
    assert [word for word in out.split() if word not in ("sm_80", "ok")] == names
    assert max(map(len, out.splitlines())) <= 100


def test_tiles_that_do_not_fit_are_refused_as_by_a_compile(cli):
    Path("k.cube").write_text("""kernel @k(%x: mut tensor<f32, 2>) tiled {
      %t: tile<1024, 1024, f32> = tile_load %x[0, 0], 0; tile_store %x[1, 0], %t }""")
    refusal = cli("compile k.cube --target ptx --arch sm_90").err.splitlines()[0]
    done = cli("check k.cube --arch sm_90")
    assert done.status == 1
    assert "registers" in refusal and refusal.replace("sm_90", "the device") in done.out


def test_a_kernel_in_python(cli):
    Path("k.py").write_text(PYTHON)
    status, out, _ = cli("check k.py -D T=f64 --arch sm_80 --arch apple7")
    assert status == 1
    assert out.split()[:5] == ["double", "sm_80", "ok", "apple7", "no"]
    assert "k.py:9:" in out
    cli("check k.py").assert_failed(1, "T")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("check two.cube --kernel bug", 1, "did you mean 'big'?"),
        ("check two.cube --arch sm90", 2, "did you mean 'sm_90'?"),
        ("check two.cube --properties two.cube", 1, "two.cube:1:1: error"),
        ("check /dev/null", 1, "the module has no kernel"),
        ("properties apple", 2, "is not one of"),
        ("properties sm_90 -o missing/p.json", 1, "cannot write it"),
    ],
)
def test_wrong_calls(cli, line, status, words):
    cli(line).assert_failed(status, words)


def test_a_printed_profile_is_edited_and_taken_back(cli):
    assert cubec.DeviceProperties.from_json(cli("properties apple8").out) == cubec.properties("apple8")
    assert cli("properties sm_90 -o p.json") == (0, "", "")
    assert cli("check two.cube --properties p.json").status == 0
    profile = json.loads(Path("p.json").read_text())
    del profile["features"]["storage_types"]["f64"]
    Path("p.json").write_text(json.dumps(profile))
    status, out, _ = cli("check two.cube --properties p.json --arch sm_90")
    assert (status, out.splitlines()[1:3]) == (1, ["sm_90   ok      ok", "p.json  no [1]  ok"])


def test_the_table_as_json(cli):
    status, out, err = cli("check two.cube --kernel wide --arch sm_80 --arch apple7 --json")
    report = json.loads(out)
    assert (status, err, report["version"]) == (1, "", 1)
    assert report["results"] == [
        {"kernel": "wide", "profile": "sm_80", "ok": True, "diagnostics": []},
        {"kernel": "wide", "profile": "apple7", "ok": False, "diagnostics": [0]},
    ]
    (refusal,) = report["diagnostics"]
    assert refusal["place"] == {"file": "two.cube", "line": 1, "column": 24, "length": 15}
    call, remedy = refusal["notes"]
    assert (call["message"], call["place"]["line"], remedy["place"]) == ("in this call", 3, None)


@pytest.mark.parametrize(
    "line",
    [
        "compile bad.cube --target ptx --json",
        "run bad.cube --cube-count 1 --device interp --json",
        "bundle bad.cube --arch sm_80 -o b --json",
        "opt bad.cube --passes dce --json",
        "check bad.cube --json",
        "fmt bad.cube --json",
        "reduce bad.cube --json -- false",
    ],
)
def test_diagnostics_as_json(cli, line):
    Path("bad.cube").write_text("kernel @k() cube_dim(1) {\n  %a = unit_pso\n}\n")
    status, out, err = cli(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert json.loads(err) == {
        "version": 1,
        "diagnostics": [
            {
                "place": {"file": "bad.cube", "line": 2, "column": 8, "length": 8},
                "severity": "error",
                "message": "unknown op 'unit_pso'",
                "notes": [{"place": None, "message": "did you mean 'unit_pos'?"}],
            }
        ],
    }


def test_every_failure_ends_in_json(cli, monkeypatch):
    def last(line):
        status, _, err = cli(f"{line} --json")
        (diagnostic,) = json.loads(err.splitlines()[-1])["diagnostics"]
        return status, diagnostic["severity"], diagnostic["place"]

    whole_file = {"file": "none.cube", "line": None, "column": None, "length": None}
    assert last("compile none.cube --target ptx") == (1, "error", whole_file)
    assert last("compile saxpy.cube --target pxt") == (2, "error", None)
    assert last("run saxpy.cube --device cuda:999 --cube-count 1") == (1, "error", None)
    Path("no.cube").write_text('kernel @k() cube_dim(1) {\n  assert false, "no"\n}')
    place = {"file": "no.cube", "line": 2, "column": 3, "length": 1}
    assert last("run no.cube --device interp --cube-count 1") == (1, "error", place)
    monkeypatch.setattr(compile_command, "SourceFile", None)
    assert last("compile saxpy.cube --target ptx") == (70, "bug", None)


def test_a_crash_names_its_reproducer_in_json(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(compile_command, "SourceFile", None)
    (bug,) = json.loads(cli("compile saxpy.cube --target ptx --json").err)["diagnostics"]
    (reproducer,) = tmp_path.glob("cubec-crash-*.cube")
    assert bug["message"].startswith("internal error: TypeError")
    assert str(reproducer) in bug["notes"][0]["message"]
