"""Choosing the interpreter, and what it refuses."""

import numpy as np
import pytest

import cubec
from cubec import CompileError, DeviceError, LaunchError
from tests.runtime.handmade import counter, run_python

SCALE = """
comptime %factor: f64 = 2.0
kernel @scale(%x: mut noalias buffer<f64>, %y: buffer<f64>) cube_dim(2) {
  %i = absolute_pos
  %v = load %y[%i]
  %w = mul %v, %factor
  store %x[%i], %w
}"""


def test_it_stands_in_for_a_profile_and_is_never_the_default():
    assert cubec.client("interp").properties == cubec.properties("host")
    hopper = cubec.properties("sm_90")
    hopper.features.inline_ptx = False
    assert cubec.client("interp:sm_90").properties == hopper
    assert cubec.client("interp") is cubec.client("interp:host")
    assert "interp" not in [cubec.client().name, *(device.client_name for device in cubec.devices())]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("interp:sm90", {}, "no device 'interp:sm90'.*did you mean 'sm_90'"),
        ("interp:", {}, "unknown architecture ''"),
        ("interpreter", {}, "did you mean 'interp'"),
        ("cpu", {"properties": cubec.properties("sm_90")}, "cannot run code for sm_90; the interpreter can"),
        ("interp:sm_80", {"properties": cubec.properties("sm_90")}, "a device's name with no architecture"),
        ("interp", {"properties": "sm_90"}, "takes DeviceProperties"),
    ],
)
def test_a_wrong_choice_is_explained(name, options, message):
    with pytest.raises(DeviceError, match=message):
        cubec.client(name, **options)


@pytest.mark.parametrize(
    "text",
    [
        SCALE,
        "kernel @k() cube_dim(4) { %u = unit_pos; %c = eq %u, 0; if %c { sync_cube } }",
        "kernel @k(%n: index) cube_dim(4) { unroll for %i in range(%n) { } }",
    ],
    ids=["support", "barrier", "unroll"],
)
def test_it_refuses_what_a_compile_refuses_in_the_same_words(text):
    module = cubec.parse(text)
    with pytest.raises(CompileError) as compiled:
        cubec.compile(module, target="msl")
    with pytest.raises(CompileError) as interpreted:
        cubec.client("interp:apple7").kernel(module)
    assert interpreted.value.diagnostics == compiled.value.diagnostics


def test_an_edited_profile_is_obeyed():
    small = cubec.properties("sm_90")
    small.hardware.max_cube_count = (3, 1, 1)
    scale = cubec.client("interp", properties=small).kernel(cubec.parse(SCALE), constants={"factor": 3})
    x, y = np.full(7, -1.0), np.arange(7.0)
    scale.launch(3, x, y)
    assert x.tolist() == [0, 3, 6, 9, 12, 15, -1]
    with pytest.raises(LaunchError, match="over the device's limit"):
        scale.launch(4, x, y)
    with pytest.raises(LaunchError, match="overlaps 'y'"):
        scale.launch(3, x, x)


def test_it_takes_no_compiled_code():
    with pytest.raises(DeviceError, match="give it the module"):
        cubec.client("interp").kernel(counter("cpu"))


def test_it_imports_neither_passes_nor_emitters():
    output = run_python("""
        import sys, cubec.interp.device
        print([name for name in sys.modules if name.startswith(("cubec.passes", "cubec.codegen"))])
    """)
    assert output == "[]\n"
