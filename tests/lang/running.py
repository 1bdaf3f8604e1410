"""Makes kernels from text, so that a table can hold many."""

import linecache
import math
import textwrap
from itertools import count
from typing import TypeVar

import numpy as np
import pytest

import cubec
from cubec import lang
from tests.standin import standin_client
from tests.validation import vulkan_client

SENTINEL = -77
_numbers = count()


def define(source, **given):
    """The names that the source defines. It sees all of cubec.lang."""
    source, file = textwrap.dedent(source).strip() + "\n", f"<text {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    names = {name: getattr(lang, name) for name in lang.__all__}
    names |= {"__name__": "text", "cubec": cubec, "math": math, "np": np, "T": TypeVar("T"), **given}
    exec(compile(source, file, "exec", dont_inherit=True), names)
    return names


def kernel_of(body, before="", item="f64", **given):
    """In the body, `i` is the unit's position, `n` the same as an i32, and `x[i]` is 10 * i."""
    head = f"""
@cubec.kernel(cube_dim=2)
def k(x: Buffer[i32], out: MutBuffer[{item}]):
    i = absolute_pos()
    n = i32(i)
"""
    return define(textwrap.dedent(before) + head + textwrap.indent(textwrap.dedent(body), "    "), **given)[
        "k"
    ]


def results(kernel, device="interp"):
    """What four units in two cubes leave in `out`."""
    client = cubec.client(device)
    out = client.array(np.full(5, SENTINEL, np.float64))
    kernel.launch(2, client.array(np.arange(0, 40, 10, dtype=np.int32)), out, client=client)
    client.sync()
    out = out.numpy()
    assert out[4] == SENTINEL
    return out[:4].tolist()


def client_or_skip(device):
    if device == "vulkan":
        return vulkan_client()
    try:
        return cubec.client(device)
    except cubec.DeviceError as error:
        pytest.skip(str(error))


def any_client(device):
    """As `client_or_skip`, where "standin" is the stand-in for Metal."""
    return standin_client() if device == "standin" else client_or_skip(device)
