"""LLVM gives the same code wherever it runs, stops when it is told to, and gives its memory back."""

import ctypes
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import cubec
from cubec.codegen.mlir import workers
from cubec.diagnostics import InternalError
from tests.helpers import ROOT, WINDOWS
from tests.runtime.handmade import run_python


def scale(factor):
    body = f"%i = absolute_pos; %v = load %x[%i]; %w = mul %v, {factor}; store %x[%i], %w"
    return cubec.parse(f"kernel @k(%x: mut buffer<u32>) cube_dim(2) {{ {body} }}")


def slow(count=1300):
    """LLVM takes tens of seconds over it."""
    hops = "".join(f"%i{n + 1} = load %p[%i{n}]; store %x[%i{n + 1}], {n}\n" for n in range(count))
    return f"kernel @k(%x: mut buffer<u32>, %p: buffer<index>) cube_dim(64) {{ %i0 = absolute_pos\n{hops} }}"


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "off")


@pytest.fixture
def started(monkeypatch):
    """The processes that are started."""
    processes = []

    class Watched(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            processes.append(self)

    monkeypatch.setattr(subprocess, "Popen", Watched)
    return processes


@pytest.mark.parametrize("target", ["obj", "llvm", "ptx"])
def test_the_code_is_the_same_wherever_llvm_runs(target, monkeypatch, started):
    expected = cubec.compile(scale(3), target=target).code
    for threshold, processes in (("_SMALL_TEXT", 0), ("_SLOW_TEXT", 1)):
        monkeypatch.setattr(workers, threshold, 0)
        assert cubec.compile(scale(3), target=target).code == expected
        assert len(started) == processes


def test_an_error_comes_back_from_the_process(monkeypatch):
    monkeypatch.setattr(workers, "_SLOW_TEXT", 0)
    with pytest.raises(RuntimeError, match="parsing error"), workers.optimise("?", "nvptx64", "", "", 2):
        pass


def test_a_process_that_dies_is_an_error(monkeypatch, started, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(workers, "_SLOW_TEXT", 0)
    monkeypatch.setattr(workers.pickle, "dump", lambda *_: started[0].terminate())
    with pytest.raises(InternalError, match=f"LLVM's process ended with status {1 if WINDOWS else -15}"):
        cubec.compile(scale(3), target="ptx")


def interrupt_llvm():
    """Sends Ctrl-C just after LLVM is next given work in a process."""
    load = workers.pickle.load

    def waiting(file):
        workers.pickle.load = load
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        return load(file)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    workers.pickle.load = waiting


def test_ctrl_c_ends_llvm_and_the_session_goes_on(started):
    interrupt_llvm()
    with pytest.raises(KeyboardInterrupt):
        cubec.compile(cubec.parse(slow()), target="ptx")
    assert [process.returncode for process in started] == [1 if WINDOWS else -signal.SIGKILL]
    for thread in threading.enumerate():
        if thread.name == "cubec-llvm":
            thread.join(5)
            assert not thread.is_alive()
    x = np.arange(4, dtype=np.uint32)
    cubec.client("cpu").kernel(scale(3)).launch(2, x)
    assert x.tolist() == [0, 3, 6, 9]


def test_llvm_ends_with_its_parent():
    script = (
        "import os, cubec; from tests.codegen.mlir.test_llvm_workers import slow, workers\n"
        "workers.pickle.load = lambda _: os._exit(9)\n"
        "cubec.compile(cubec.parse(slow()), target='ptx')"
    )
    # The pipe stays open as long as either process has it.
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (9, b"")


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def growth_of_each():
    """Prints the bytes that each compile, and each load, leaves in the heap."""
    info, cpu = ctypes.CDLL(None).mallinfo2, cubec.client("cpu")
    info.restype, artifact = MallocInfo, cubec.compile(scale(3), target="obj")
    for count, work in (
        (20, lambda n: cubec.compile(scale(n), target="obj")),
        (20, lambda n: cubec.compile(scale(n), target="ptx")),
        (320, lambda n: cpu.kernel(artifact)),
    ):
        for _ in range(2):
            before = info().in_use
            for n in range(count):
                work(n)
        print((info().in_use - before) // count)


def test_compiles_and_loads_give_their_memory_back():
    if WINDOWS or not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("it counts the heap with glibc's mallinfo2")
    output = run_python("from tests.codegen.mlir.test_llvm_workers import growth_of_each; growth_of_each()")
    for_cpu, for_gpu, loading = map(int, output.split())
    # llvmlite loses 1.5 KB with each pass builder.
    assert for_cpu < 10_000 and for_gpu < 10_000 and loading < 2_000


def test_a_kernel_outlives_those_that_were_linked_with_it():
    cpu, artifact = cubec.client("cpu"), cubec.compile(scale(3), target="obj")
    kept = [cpu.kernel(artifact) for _ in range(100)][::50]
    x = np.arange(4, dtype=np.uint32)
    for kernel in kept:
        kernel.launch(2, x)
    assert x.tolist() == [0, 9, 18, 27]


def test_code_for_windows_reaches_its_constants_from_any_distance(monkeypatch):
    body = "%i = absolute_pos; %v = load %x[%i]; %w = mul %v, 1.7; store %x[%i], %w"
    module = cubec.parse(f"kernel @k(%x: mut buffer<f32>) cube_dim(8) {{ {body} }}")
    for system, is_relative in (("unknown-linux-gnu", True), ("pc-windows-msvc", False)):
        monkeypatch.setattr("cubec.target.cpu._triple", f"{{}}-{system}".format)
        assert ("(%rip)" in cubec.compile(module, target="asm", arch="x86-64-v3").code) == is_relative


def test_a_symbol_of_eight_letters_links_wherever_it_is():
    """Windows' object files end such a name with its address, and not with a zero."""
    names = {"add": 1, "two": 2, "six": 6, "ten": 10}
    kernel = "kernel @{}(%x: mut buffer<atomic<u32>>) cube_dim(1) {{ atomic_add %x[0], {} }}\n"
    artifact = cubec.compile(
        cubec.parse("".join(kernel.format(*each) for each in names.items())), target="obj"
    )
    x = np.full(1, 7, np.uint32)
    for name in names:
        cubec.client("cpu").kernel(artifact, name).launch(2, x)
    assert x[0] == 7 + 2 * 19
