"""Where a kernel polls for Ctrl-C, and that polling changes no result."""

import numpy as np
import pytest

import cubec
from cubec.codegen.cpu import polls


def kernel_of(body, ty="i32"):
    params = f"%x: mut buffer<u32>, %start: {ty}, %stop: {ty}, %step: {ty}"
    return cubec.parse(f"kernel @k({params}) cube_dim(8) {{ %at = absolute_pos; {body} }}")


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("store %x[%at], 1", 0),
        ("%few = and %stop, 15; for %i in range(%few) { %v: u32 = cast %i; store %x[%at], %v }", 0),
        # One after the cube, and one after the loop or in it.
        ("for %i in range(%stop) { %j: index = cast %i; store %x[%j], 1 }", 2),
        ("loop { %v = load %x[0]; %set = ne %v, 0; if %set { break } }", 2),
    ],
)
def test_only_a_kernel_that_may_be_long_polls(body, count):
    artifact = cubec.compile(kernel_of(body), target="mlir", opt_level=1)
    assert artifact.code.count("llvm.load volatile") == count
    assert ("polling_symbol" in artifact.manifest["kernels"][0]) == bool(count)


@pytest.mark.parametrize("ty", ["u8", "i32", "u64"])
def test_a_strip_mined_loop_runs_the_same_iterations(monkeypatch, ty):
    monkeypatch.setattr(polls, "_OPS_BETWEEN_POLLS", 40)
    body = """
        %hash: var<u32> = alloc 1
        for %i in range(%start, %stop, %step) {
          %old = load %hash; %more = mul %old, 31; %low: u32 = cast %i; %new = add %more, %low
          store %hash, %new
        }
        %last = load %hash
        store %x[%at], %last"""
    module = kernel_of(body, ty)
    assert "^strip" in cubec.compile(module, target="mlir").code
    kernel, limits = (
        cubec.client("cpu").kernel(module),
        np.iinfo(ty.replace("u", "uint").replace("i32", "int32")),
    )
    low, high = int(limits.min), int(limits.max)
    ranges = [(3, stop, step) for stop in range(40) for step in (1, 3)]
    ranges += [
        (high - 100, high, 7),
        (low + 100, low, -1),
        (low, high, high // 50),
        (high, low, -(high // 9)),
    ]
    for start, stop, step in [*ranges, (0, 100, 0), (100, 0, 1)]:
        expected, out = 1, np.full(16, 77, np.uint32)
        for i in range(start, stop, step) if step else ():
            expected = (expected * 31 + i) % 2**32
        kernel.launch(2, out, start, stop, step % (high + 1) if low == 0 else step)
        assert (out == expected).all(), (start, stop, step)
