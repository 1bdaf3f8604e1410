"""Writes small kernels in MLIR, and runs them."""

import subprocess

import numpy as np
import pytest

import cubec
from tests.helpers import require
from tests.standin import standin_client

SENTINEL = -77
DEVICES = ["cpu", "standin", "cuda"]
on_each_device = pytest.mark.parametrize("device", DEVICES)


def client_of(device):
    try:
        return standin_client() if device == "standin" else cubec.client(device)
    except cubec.DeviceError as error:
        pytest.skip(str(error))


def launch(device, module, cube_count, *args, name=None, **options):
    """Gives each array as the kernel left it."""
    client = client_of(device)
    placed = [client.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    client.kernel(module, name, **options).launch(cube_count, *placed)
    return [arg.numpy() for arg in placed if hasattr(arg, "numpy")]


def generic(text, *options):
    """So MLIR's own verifier has passed each kernel that a test writes in the custom form."""
    command = [require("mlir-opt"), *options, "--mlir-print-op-generic"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def kernel_text(params, body, block=4, memory="", beside=""):
    """The body has %i, the thread's global id, and the indices %c0 to %c8."""
    constants = "\n".join(f"%c{k} = arith.constant {k} : index" for k in range(9))
    return f"""gpu.module @m {{
      {beside}
      gpu.func @k({params}) {memory} kernel attributes {{known_block_size = array<i32: {block}, 1, 1>}} {{
        {constants}
        %i = gpu.global_id x
        {body}
        gpu.return
      }}
    }}"""


def kernel(params, body, **more):
    return cubec.parse(generic(kernel_text(params, body, **more)), "k.mlir")


def blank(*shape, dtype=np.float32):
    return np.full(shape, SENTINEL).astype(dtype)


def whole_numbers(*shape, seed=0, dtype=np.float32):
    """Their sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)
