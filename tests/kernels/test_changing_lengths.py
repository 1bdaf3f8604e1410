"""Calls that differ only in their lengths share plans."""

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.clients.interp import InterpClient
from cubec.kernels.operations.operation import Operation
from cubec.runtime.faults import Launcher
from tests.kernels.devices import on, phantom, random
from tests.kernels.test_operation import plan_scale, scale
from tests.kernels.test_results import butterfly
from tests.sampling import sampled, slow


@pytest.fixture
def plans(monkeypatch):
    made, prepare = [], Operation._prepare
    monkeypatch.setattr(Operation, "_prepare", lambda *args: made.append(args[0]) or prepare(*args))
    return made


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


QUERY, CACHE = random((1, 2, 1, 16), seed=1), random((1, 2, 700, 16))
WEIGHTS, WIDE = random((16, 24), seed=2), random((3, 700))
CALLS = {
    "a slice of a cache": (
        lambda put, n: kernels.attention(put(QUERY), put(CACHE[:, :, :n]), put(CACHE[:, :, :n])),
        lambda n: softmax(QUERY @ CACHE[:, :, :n].swapaxes(2, 3) / 4) @ CACHE[:, :, :n],
    ),
    "a copy of a cache": (
        lambda put, n: kernels.attention(put(QUERY), *[put(CACHE[:, :, :n].copy())] * 2),
        lambda n: softmax(QUERY @ CACHE[:, :, :n].swapaxes(2, 3) / 4) @ CACHE[:, :, :n],
    ),
    "matmul": (
        lambda put, n: kernels.matmul(put(CACHE[0, 0, :n]), put(WEIGHTS)),
        lambda n: CACHE[0, 0, :n] @ WEIGHTS,
    ),
    "softmax": (lambda put, n: kernels.softmax(put(WIDE[:, :n])), lambda n: softmax(WIDE[:, :n])),
    "mean": (lambda put, n: kernels.mean(put(WIDE[:, :n]), 1), lambda n: WIDE[:, :n].mean(1)),
    "cumsum": (lambda put, n: kernels.cumsum(put(WIDE[:, :n])), lambda n: WIDE[:, :n].cumsum(1)),
    "map": (lambda put, n: kernels.map(abs, put(WIDE[:, :n])), lambda n: abs(WIDE[:, :n])),
    "transpose": (lambda put, n: kernels.transpose(put(CACHE[0, 0, :n])), lambda n: CACHE[0, 0, :n].T),
    "tiles": (
        lambda put, n: butterfly(*[put(CACHE[0, 0, :n])] * 2, 3.0, False)[0],
        lambda n: 4 * CACHE[0, 0, :n],
    ),
}


@sampled(one_in=4)
@on("cpu", "cuda")
@pytest.mark.parametrize("name", CALLS)
def test_a_growing_length_seldom_needs_a_plan(device, plans, name):
    call, expected = CALLS[name]
    for length in range(300, 460):
        np.testing.assert_allclose(call(device.put, length).numpy(), expected(length), rtol=1e-4, atol=1e-4)
    assert len(plans) <= 24


@on("cpu", "interp:sm_90", "cuda")
def test_out_overlaps_by_the_lengths_of_each_call(device, plans):
    host = random(600)
    for start in (0, 200):
        for length in range(4, 400, 12):
            whole, expected = device.put(host), host.copy()
            scale(whole[:length], 2, out=whole[start : start + length])
            expected[start : start + length] = 2 * host[:length]
            np.testing.assert_array_equal(whole.numpy(), expected)
    assert len(plans) <= 16


def test_what_a_planner_decides_from_a_length_still_follows_it():
    def planner(plan, x):
        if x.size > 100:
            raise plan.error("it is too long")
        plan_scale(plan, x, float(len(range(x.size // 16))))

    operation = Operation("scale", planner, ("x",))
    for length in (*range(100, -1, -1), *range(101)):
        x = random(length)
        assert (operation((x, None), (), None, None) == x * (length // 16)).all()
    with pytest.raises(Exception, match="too long"):
        operation((random(104), None), (), None, None)


def half(*shape):
    return phantom(shape, np.float16)


ON_TENSOR_CORES = {
    "decoding": lambda n: (kernels.attention, half(1, 4, 1, 64), half(1, 2, n, 64), half(1, 2, n, 64)),
    "rows": lambda n: (kernels.matmul, half(n, 256), half(512, 256).T),
    "sums": lambda n: (kernels.matmul, half(n, 256).T, half(n, 128)),
}


@slow
@pytest.mark.parametrize("name", ON_TENSOR_CORES)
def test_a_shared_plan_launches_what_a_plan_of_its_own_would(monkeypatch, plans, name):
    client, launches = InterpClient("interp:sm_90", cubec.properties("sm_90")), []
    scratch = client._device.allocate(256)
    monkeypatch.setattr(client._device, "allocate", lambda nbytes: scratch)
    recorder = Launcher(lambda *launch: launches.append(launch))
    monkeypatch.setattr(client._device.faults, "launcher", lambda code: recorder)

    def launched(function, *operands, out):
        launches.clear()
        function(*operands, out=out, client=client)
        return launches.copy()

    for length in range(900, 1100):
        function, *operands = ON_TENSOR_CORES[name](length)
        out = half(*operands[0].shape[:-1], operands[-1].shape[-1])
        shared = launched(function, *operands, out=out)
        with monkeypatch.context() as patch:
            patch.setattr(plans[-1], "_programs", {})
            patch.setattr(plans[-1], "_families", {})
            assert shared and launched(function, *operands, out=out) == shared
        del plans[-1]
    assert len(plans) <= 60
