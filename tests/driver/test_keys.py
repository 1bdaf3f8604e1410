"""What hits the cache, and what misses it."""

import json
import shutil
from dataclasses import replace

import pytest

import cubec
from cubec.cache import fingerprint, store
from cubec.ir import Builder
from cubec.target.cpu import cpu_target
from tests.driver.kernels import SAXPY, TEXT, filled

pytestmark = pytest.mark.usefixtures("cache")


def build(text=TEXT, name="fill.cube", target="msl", **options):
    return cubec.compile(cubec.parse(text, name), target=target, **options)


@pytest.mark.parametrize("target", ["ptx", "msl", "mlir", "llvm", "asm", "obj"])
def test_a_hit_is_what_a_compile_gives(compiles, target):
    with store.bypassed():
        fresh = build(target=target, mode="validate")
    for _ in range(2):
        again = build(target=target, mode="validate")
        assert again == fresh
        assert json.dumps(again.manifest) == json.dumps(fresh.manifest)
    assert len(compiles) == 2


def test_each_change_misses(compiles):
    smaller = cubec.properties("apple7")
    smaller.hardware.max_vector_size = 2
    changes = [
        {},
        {"text": TEXT.replace("add %v", "mul %v")},
        {"text": TEXT.replace("cube_dim(4)", "cube_dim(8)")},
        {"text": "\n" + TEXT},
        {"name": "other.cube"},
        {"kernel": "fill"},
        {"mode": "unchecked"},
        {"opt_level": 1},
        {"arch": "apple8"},
        {"properties": smaller},
        {"target": "mlir"},
        {"target": "llvm"},
        *({"constants": {"n": n}} for n in (0.0, -0.0, 1, "2", float("nan"), -float("nan"))),
    ]
    for change in changes * 2:
        build(**change)
    assert len(compiles) == len(changes)


def test_true_is_not_served_the_code_for_one():
    build(constants={"n": 1})
    with pytest.raises(cubec.CompileError, match="true cannot stand for f32"):
        build(constants={"n": True})


def test_the_size_of_the_machine_does_not_count(compiles):
    larger = cubec.properties("sm_90")
    larger.memory.max_page_size = 1 << 30
    larger.hardware.num_streaming_multiprocessors = larger.hardware.num_cpu_cores = 999
    hit = build(target="ptx", arch="sm_90"), build(target="ptx", properties=larger)
    assert len(compiles) == 1
    with store.bypassed():
        assert hit[1] == build(target="ptx", properties=larger)


def test_another_host_misses(compiles, monkeypatch):
    host = cpu_target("host")
    for other in (host, replace(host, cpu="other"), replace(host, features=host.features[1:]), host):
        monkeypatch.setattr("cubec.target.cpu.cpu_target", lambda _, other=other: other)
        build(target="mlir")
    assert len(compiles) == 3


def test_a_built_module_counts_with_its_places(compiles):
    def site(line):
        b = Builder()
        with b.at("front.py", line), b.kernel("k", {"y": "mut buffer<u32>"}, cube_dim=1) as (y,):
            b.store(y[3], 1)
        (entry,) = cubec.compile(b.module(), target="msl", mode="validate").manifest["kernels"]
        return entry["sites"][0]["location"]

    assert [site(line) for line in (5, 6, 5)] == ["front.py:5:1", "front.py:6:1", "front.py:5:1"]
    assert len(compiles) == 2


def test_a_file_counts_by_its_content(cpu, file, compiles):
    assert [filled(cpu.kernel(file)) for _ in range(2)] == [2, 2]
    file.write_text(TEXT.replace("1.0", "3.0"))
    assert filled(cpu.kernel(file)) == 6
    assert len(compiles) == 2


def test_a_hit_still_needs_a_name_among_several_kernels(cli, cpu, file):
    shutil.copy(SAXPY, "two.cube")
    assert cli("compile two.cube --target obj -o two.o").status == 0
    with pytest.raises(cubec.CompileError, match="there are 2 kernels"):
        cpu.kernel("two.cube")
    cli("run two.cube --device cpu --cube-count 1").assert_failed(2, "choose a kernel with --kernel")


def test_a_library_counts_by_its_installed_version(tmp_path, monkeypatch):
    (tmp_path / "planted").mkdir()
    (tmp_path / "planted" / "__init__.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fingerprint, "_LIBRARIES", ["planted"])
    monkeypatch.setattr(fingerprint, "_PACKAGE", str(tmp_path / "planted"))
    compute = fingerprint.fingerprint.__wrapped__
    (record := tmp_path / "planted-1.0.dist-info").mkdir()
    before = compute()
    assert compute() == before
    record.rename(tmp_path / "planted-1.1.dist-info")
    assert (after := compute()) != before
    monkeypatch.setattr(fingerprint, "__version__", "99")
    assert compute() != after


def test_dumps_timings_and_the_selftest_bypass_it(cli, file, cache, compiles):
    line = "compile fill.cube --target msl"
    assert cli(line) == cli(line)
    assert len(compiles) == 1
    assert "code.metal" in cli(f"{line} --time-passes").err
    assert cli(f"{line} --dump-ir dump").status == 0
    assert (file.parent / "dump" / "00-input.cube").exists()
    assert cli("selftest --device cpu --only topology/positions/odd").status == 0
    assert len(compiles) > 3
    assert len(cache.entries()) == 1
