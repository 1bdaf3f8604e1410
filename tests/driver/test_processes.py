"""The cache and the compiler under new processes, many processes, threads and forks."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from tests.driver.kernels import filled

LAUNCH = """
    import sys, numpy as np, cubec
    y = np.zeros(4, np.float32)
    cubec.client("cpu").kernel("fill.cube", constants={"n": 2.5}).launch(1, y)
    print(y[0], sorted({"xdsl", "lark", "ml_dtypes"} & set(sys.modules)))
"""


def test_a_new_process_compiles_nothing_under_any_hash_seed(cache, file, python):
    assert "lark" in python(LAUNCH, PYTHONHASHSEED="1")
    assert len(cache.entries()) == 2  # The kernel, and the thread pool.
    no_llvm = "\n    import llvmlite.binding as llvm; llvm.parse_assembly = None"
    assert python(no_llvm + LAUNCH, PYTHONHASHSEED="2") == "5.0 []\n"


def test_an_edited_compiler_is_not_served_old_entries_and_leaves_no_mixed_ones(cache, package, python):
    script = """
        from cubec.cache.store import remembered
        {}
        print(remembered({!r}, lambda: {!r}).decode())
    """
    edit = f"open({str(package / 'passes' / 'fold.py')!r}, 'a').write('#')"
    assert python(script.format("", "k", b"first")) == "first\n"
    assert python(script.format("", "k", b"second")) == "first\n"
    assert python(script.format(f"import time; time.sleep(0.05); {edit}", "k", b"mixed")) == "mixed\n"
    assert python(script.format("", "k", b"edited")) == "edited\n"


def test_16_processes_share_an_empty_cache(cache, file, python):
    output = python("""
        import multiprocessing, numpy as np, cubec, cubec.driver.compilation, cubec.codegen.cpu.emitter
        cubec.load("fill.cube")
        cpu, context = cubec.client("cpu"), multiprocessing.get_context("fork")
        together = context.Barrier(16)

        def work(n):
            together.wait(60)
            for _ in range(2):
                y = np.zeros(4, np.float32)
                cpu.kernel("fill.cube", constants={"n": n}).launch(1, y)
                assert (y == 2 * n).all()

        workers = [context.Process(target=work, args=(number % 2,)) for number in range(16)]
        for worker in workers:
            worker.start()
        print([worker.join() or worker.exitcode for worker in workers])
    """)
    assert output == f"{[0] * 16}\n"
    assert len(cache.entries()) == 3
    assert len(os.listdir(cache.folder)) == 4


def test_writers_that_evict_each_other_never_tear_an_entry(cache, python):
    script = """
        import multiprocessing
        from cubec.cache.store import remembered

        def work(number):
            return all(remembered(n % 23, lambda: bytes([n % 23]) * 9000) == bytes([n % 23]) * 9000
                       for n in range(number, number + 20))

        with multiprocessing.get_context("fork").Pool(4) as pool:
            print(all(pool.map(work, range(8))))
    """
    assert python(script, CUBEC_CACHE_SIZE="128K") == "True\n"
    assert 0 < len(cache.entries()) < 23


def test_threads_that_ask_at_once_share_one_compile(cache, cpu, file, compiles):
    together = Barrier(8)

    def work(_):
        together.wait(60)
        return filled(cpu.kernel(file))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [2] * 8
    assert len(compiles) == 1


def test_8_threads_first_compile_and_launch_on_their_own_buffers(file, python):
    output = python("""
        import threading, numpy as np, cubec
        from concurrent.futures import ThreadPoolExecutor
        together = threading.Barrier(8)

        def work(number):
            together.wait(60)
            kernel = cubec.client("cpu").kernel("fill.cube")
            buffers = np.zeros((50, 4000 + 4 * number), np.float32)
            for y in buffers:
                kernel.launch(len(y) // 4, y)
            return bool((buffers == 2).all())

        print(list(ThreadPoolExecutor(8).map(work, range(8))))
    """)
    assert output == f"{[True] * 8}\n"


def test_a_child_forked_during_another_threads_first_compile_compiles_and_launches(file, python):
    output = python("""
        import os, signal, sys, threading, time, numpy as np, cubec
        cpu = cubec.client("cpu")

        def launch(n):
            y = np.zeros(4000, np.float32)
            cpu.kernel("fill.cube", constants={"n": n}).launch(1000, y)
            return (y == 2 * n).all()

        thread = threading.Thread(target=launch, args=(1,))
        thread.start()
        while "cubec.ir.core" not in sys.modules:
            time.sleep(0.001)
        for n in (2, 3):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(0 if launch(n) else 1)
            print(os.waitpid(child, 0)[1])
            thread.join()
    """)
    assert output == "0\n0\n"
