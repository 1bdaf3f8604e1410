"""CUDA 13.0 assembles a store of a float's low bits as a conversion, unless the PTX truncates first."""

import re

import numpy as np
import pytest

import cubec
from tests.lang.running import any_client

KERNEL = """
kernel @k(%x: buffer<f{wide}>, %out: mut buffer<u{narrow}>) cube_dim(2) {{
  %i = absolute_pos
  %given = load %x[%i]
  %sum = add %given, %given
  %bits: u{wide} = bitcast %sum
  %low: u{narrow} = cast %bits
  store %out[%i], %low
}}
"""
each_pair = pytest.mark.parametrize(
    ("wide", "narrow"), [(16, 8), (32, 8), (32, 16), (64, 8), (64, 16), (64, 32)]
)


@each_pair
def test_no_store_is_narrower_than_its_register(wide, narrow):
    module = cubec.parse(KERNEL.format(wide=wide, narrow=narrow))
    code = cubec.compile(module, target="ptx", arch="sm_90", mode="unchecked").code
    assert re.search(rf"cvt\.u{narrow}\.u{wide} low0, %\w+; st\.global\.b{narrow}\s+\[.*\], low0;", code)


@each_pair
@pytest.mark.parametrize("device", ["interp", "cuda"])
def test_the_low_bits_are_stored(device, wide, narrow):
    client, x = any_client(device), np.array([1.1, 2.3, 50.7, -3.9], f"f{wide // 8}")
    out = client.array(np.full(4, 77, f"u{narrow // 8}"))
    client.kernel(cubec.parse(KERNEL.format(wide=wide, narrow=narrow)), mode="unchecked").launch(
        2, client.array(x), out
    )
    assert out.numpy().tolist() == (x + x).view(f"u{wide // 8}").astype(out.dtype).tolist()
