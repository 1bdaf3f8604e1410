"""What needs a process of its own: several devices, the persistent cache, Ctrl-C and exit."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import ROOT
from tests.sampling import slow

pytest.importorskip("jax", reason="needs jax")
pytestmark = slow

PRELUDE = """
import sys
sys.path.append(".")
import jax, jax.numpy as jnp, numpy as np
import cubec.jax
from cubec import kernels
"""


@pytest.fixture
def start(tmp_path, request):
    def start(code, *args):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(code))
        process = subprocess.Popen(
            [sys.executable, tmp_path / "script.py", *map(str, args)],
            cwd=ROOT,
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        request.addfinalizer(process.kill)
        return process

    return start


def output_of(process):
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return output.split()


def test_several_devices(start):
    code = """
    from jax.sharding import AxisType, PartitionSpec as P
    from tests.jax.test_operators import product

    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((8, 16), np.float32), rng.standard_normal((16, 4), np.float32)

    def ours(x, w):
        y = kernels.matmul(x, w)
        return product(y, y)

    def gradients(layer):
        return jax.grad(lambda x, w: jnp.sin(layer(x, w) / 16).sum(), (0, 1))

    def check(function, *arrays):
        for found, wanted in zip(function(*arrays), expected):
            np.testing.assert_allclose(found, wanted, atol=1e-4)
        print("right")

    expected = gradients(lambda x, w: (x @ w) ** 2)(x, w)
    for kind in AxisType.Auto, AxisType.Explicit:
        with jax.set_mesh(jax.make_mesh((4,), ("rows",), axis_types=(kind,))):
            arrays = jax.device_put(x, P("rows")), jax.device_put(w, P())
            by_shard = jax.shard_map(ours, in_specs=(P("rows"), P()), out_specs=P("rows"))
            by_row = lambda x, w: jax.vmap(kernels.matmul, (0, None))(x, w) ** 2
            for layer in by_shard, ours, by_row:
                check(jax.jit(gradients(layer)), *arrays)
            check(gradients(ours), *arrays)
    check(jax.jit(gradients(ours)), *jax.device_put((x, w), jax.devices()[2]))
    assert kernels.relu(jax.device_put(x, jax.devices()[2])).device == jax.devices()[2]
    """
    assert output_of(start(code)) == ["right"] * 9


def test_a_cached_executable_calls_this_processs_kernels(start, tmp_path):
    code = """
    from cubec.lang import MutBuffer, absolute_pos, f32

    jax.config.update("jax_compilation_cache_dir", sys.argv[1])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))

    @cubec.kernel(cube_dim=4)
    def add(y: MutBuffer[f32], a: f32):
        y[absolute_pos()] += a * STEP

    def by(factor):
        @cubec.jax.op
        def function(x):
            y = cubec.jax.mutable(kernels.map(lambda item: item * factor, x))
            add.launch(cubec.units(8), y, 1.0)
            return y
        return jax.jit(function)

    for factor in map(int, sys.argv[2:]):
        events.clear()
        y = np.asarray(by(factor)(np.ones(8, np.float32)))
        print(int(y.sum()), any("cache_hits" in name for name in events))
    """
    cache = tmp_path / "cache"
    assert output_of(start(code.replace("STEP", "10"), cache, 2, 3)) == ["96", "False", "104", "False"]
    found = output_of(start(code.replace("STEP", "20"), cache, 5, 3, 2))
    assert found == ["200", "False", "184", "True", "176", "True"]


def test_another_processs_executable_is_refused(start, tmp_path):
    code = """
    import os, pickle
    from jax.experimental import serialize_executable

    class Factor:
        def __call__(self, item):
            return item * int(sys.argv[2])

    x = np.ones(8, np.float32)
    own = jax.jit(lambda x: kernels.map(Factor(), x)).lower(x).compile()
    if not os.path.exists(sys.argv[1]):
        pickle.dump(serialize_executable.serialize(own), open(sys.argv[1], "wb"))
        sys.exit()
    parts = pickle.load(open(sys.argv[1], "rb"))
    try:
        print(serialize_executable.deserialize_and_load(*parts, execution_devices=jax.devices()[:1])(x))
    except jax.errors.JaxRuntimeError as error:
        print(error)
    """
    assert output_of(start(code, tmp_path / "saved", 2)) == []
    assert "which this process has not traced" in " ".join(output_of(start(code, tmp_path / "saved", 3)))


ENDLESS = """
    endless = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: kernels.relu(x), jnp.cos(x)))
    x = endless(jnp.ones(100_000), 1).block_until_ready()
"""


def test_python_may_exit_with_calls_still_queued(start):
    code = """
    {}
    import time
    # XLA leaves a call to its own threads if an operand is not yet ready.
    slowly = jax.jit(lambda x: jnp.sort(jnp.sin(jnp.outer(jnp.arange(20.0), x)))[0])
    endless(slowly(x), 2**30)
    time.sleep(1)
    print("left")
    """
    assert output_of(start(code.format(ENDLESS))) == ["left"]


def test_ctrl_c_fails_a_call_on_the_main_thread(start):
    code = """
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    {}
    # XLA would give a long cosine to its threads, which may then go on with the loop.
    x = endless(jnp.ones(8), 1).block_until_ready()
    import threading
    threading.Timer(0.5, print, ["running"], dict(flush=True)).start()
    try:
        endless(x, 2**30).block_until_ready()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        print(str(error).split()[-1], kernels.sum(np.ones(3)))
    """
    process = start(code.format(ENDLESS))
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == ["interrupted", "3.0"]
