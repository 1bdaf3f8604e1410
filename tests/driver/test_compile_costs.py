"""What keeps the compiler quick, pinned by counting rather than by a clock."""

import cProfile
import gc
import os
import pstats
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import cubec
from cubec.driver.compilation import Compilation
from cubec.options import CompileOptions
from cubec.support.gc_pause import collector_paused

_EXAMPLES = Path(__file__).parents[2] / "examples"


def loaded_by(script, cache):
    environment = os.environ | {"CUBEC_CACHE": "on", "CUBEC_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, env=environment, cwd=_EXAMPLES, text=True).split())


def test_a_compile_to_ptx_loads_only_what_it_uses(tmp_path):
    arguments = ["compile", "--target", "ptx", "softmax.cube", "-o", str(tmp_path / "out.ptx")]
    loaded = loaded_by(f"from cubec.cli.main import main; assert main({arguments}) == 0", tmp_path)
    assert "llvmlite" in loaded
    assert not loaded & {"numpy", "ml_dtypes", "jinja2", "rich", "psutil", "xdsl"}


def test_a_kernel_in_python_needs_no_parser(tmp_path):
    script = "import cubec, in_python; cubec.compile(in_python.softmax.module(), target='mlir')"
    loaded = loaded_by(script, tmp_path)
    assert "cubec.driver.compilation" in loaded and "lark" not in loaded


def test_the_early_returns_of_a_func_take_linear_work():
    def calls(count):
        exits = "".join(f"%c{k} = gt %a, {k}.0; if %c{k} {{ return {k}.0 }}\n" for k in range(count))
        module = cubec.parse(f"""
            func @f(%a: f32) -> f32 {{ {exits} return %a }}
            kernel @k(%y: mut buffer<f32>, %a: f32) cube_dim(1) {{ %r = call @f(%a); store %y[0], %r }}
        """)
        profile = cProfile.Profile()
        profile.runcall(Compilation(module, CompileOptions.choose("ptx")).check)
        return pstats.Stats(profile).total_calls

    calls(2)
    assert calls(400) < 4.2 * calls(100)


def test_the_collector_rests_during_a_compile_and_is_left_as_it_was():
    module, seen = cubec.load(_EXAMPLES / "saxpy.cube"), set()
    Compilation(module, CompileOptions.choose("mlir"), lambda *_: seen.add(gc.isenabled())).run()
    assert seen == {False} and gc.isenabled()
    with pytest.raises(cubec.CompileError):
        cubec.parse("kernel")
    assert gc.isenabled()
    gc.disable()
    try:
        cubec.parse("")
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_pauses_that_overlap_in_two_threads_end():
    inside, release = threading.Event(), threading.Event()

    def pause():
        with collector_paused():
            inside.set()
            release.wait()

    other = threading.Thread(target=pause)
    with collector_paused():
        other.start()
        inside.wait()
    release.set()
    other.join()
    assert gc.isenabled()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_pause_collects():
    with collector_paused():
        if (child := os.fork()) == 0:
            os._exit(0 if gc.isenabled() else 1)
    assert os.waitpid(child, 0)[1] == 0
