"""The emulated `div`, `sqrt` and `fma` round correctly, however poor the estimates that Vulkan allows."""

import numpy as np
import pytest

import cubec
from cubec.interp.machine import Machine
from cubec.ir import ops
from tests.codegen.spirv.profiles import LoweredForVulkan, profile

COUNT = 1 << 14
KERNEL = """kernel @k(%a: buffer<{0}>, %b: buffer<{0}>, %c: buffer<{0}>, %out: mut buffer<{0}>)
cube_dim(256) {{
  %i = absolute_pos; %x = load %a[%i]; %y = load %b[%i]; %z = load %c[%i]
  %r = {1}; store %out[%i], %r
}}"""
OPS = {"div": "div %x, %y", "sqrt": "sqrt %x", "fma": "fma %x, %y, %z"}


def operands(dtype):
    """Any bits, moderate numbers, near cancellations, and every triple of special values."""
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    x = generator.integers(0, 256, (3, COUNT * info.bits // 8), np.uint8).view(dtype)
    x[:, : COUNT // 2] = generator.uniform(-4, 4, (3, COUNT // 2))
    x[2, : COUNT // 4] = -x[0, : COUNT // 4] * x[1, : COUNT // 4]
    below_two = np.nextafter(dtype(2), dtype(0))
    special = [0, -0.0, 1, -below_two, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 3]
    x[:, -1000:] = np.reshape(np.meshgrid(special, special, special), (3, -1))
    return x


def results(client, element, op, x):
    out = np.full(COUNT, -77, x.dtype)
    client.kernel(cubec.parse(KERNEL.format(element, OPS[op]))).launch(COUNT // 256, *x, out)
    return np.where(np.isnan(out), np.nan, out).tobytes()


def spoil_estimates(monkeypatch, units):
    """Each is then wrong by up to so many units in the last place."""
    execute, generator = Machine.execute, np.random.default_rng(1)

    def spoiled(machine, op, mask, values):
        result = execute(machine, op, mask, values)
        if op.detail != ops.APPROXIMATE:
            return result
        errors = generator.integers(-units, units + 1, result.shape, np.int32)
        return (result.view(np.int32) + errors * (np.abs(result) > 2.0**-120) * np.isfinite(result)).view(
            "f4"
        )

    monkeypatch.setattr(Machine, "execute", spoiled)


@pytest.mark.parametrize(
    ("element", "op"), [("f32", "div"), ("f64", "div"), ("f32", "sqrt"), ("f64", "sqrt"), ("f32", "fma")]
)
def test_the_emulation_has_the_interpreters_bits(element, op, monkeypatch):
    x = operands(np.float32 if element == "f32" else np.float64)
    expected = results(cubec.client("interp"), element, op, x)
    spoil_estimates(monkeypatch, 4)  # Vulkan allows 2.5 for a division, and 2 for an inverse root.
    client = LoweredForVulkan(profile(drop=["fused_fma"] * (op == "fma")))
    assert results(client, element, op, x) == expected
    assert f"= {OPS[op]}" not in client.lowered[0]


def test_far_worse_estimates_would_show(monkeypatch):
    x = operands(np.float32)
    expected = results(cubec.client("interp"), "f32", "div", x)
    spoil_estimates(monkeypatch, 1 << 15)
    assert results(LoweredForVulkan(profile()), "f32", "div", x) != expected
