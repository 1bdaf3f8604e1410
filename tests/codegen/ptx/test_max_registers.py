import re

import numpy as np
import pytest

import cubec
from cubec.ir import Builder
from cubec.lang import Comptime, MutBuffer, absolute_pos, f32, sync_cube
from tests.codegen.ptx.test_ptx import assemble, ptx

HELD = 100


@cubec.kernel(cube_dim="units", max_registers="registers", mode="unchecked")
def reverse(x: MutBuffer[f32], units: Comptime[int], registers: Comptime[int | None]):
    start = absolute_pos() * HELD
    held = [x[start + k] for k in range(HELD)]
    sync_cube()
    for k, value in enumerate(reversed(held)):
        x[start + k] = value


def code_of(units, registers):
    module = reverse.module(cubec.client("interp:sm_90").properties, units=units, registers=registers)
    return cubec.compile(module, target="ptx", arch="sm_90", mode="unchecked").code


def used(code, folder):
    return int(re.search(r"Used (\d+) registers", assemble(code, "sm_90", folder))[1])


def test_the_assembler_keeps_to_the_limit(tmp_path):
    assert used(code_of(64, 40), tmp_path) <= 40 < HELD < used(code_of(64, 255), tmp_path)
    assert ".maxnreg" not in code_of(64, None)


def test_the_limit_never_lets_a_cube_outgrow_the_register_file(tmp_path):
    assert used(code_of(1024, 255), tmp_path) <= 64
    assert ".maxnreg 168\n" in ptx("kernel @k() cube_dim(288) max_registers(255) { }").code


@pytest.mark.parametrize("name", ["cpu", "interp:sm_90"])
def test_other_targets_ignore_it(name):
    client = cubec.client(name)
    values = np.arange(8 * HELD, dtype=np.float32)
    x = client.array(values)
    reverse.launch(2, x, 4, 32)
    assert np.array_equal(x.numpy().reshape(8, HELD), values.reshape(8, HELD)[:, ::-1])


def test_the_text_form_and_the_builder_have_it():
    text = str(cubec.parse("comptime %n: index = 48\nkernel @k() max_registers(%n) cube_dim(32) { }"))
    assert "cube_dim(32) max_registers(%n) {" in text
    assert ".maxnreg 56\n" in ptx(text, constants={"n": 56}).code
    b = Builder()
    with b.kernel("k", {}, cube_dim=32, max_registers=64):
        pass
    assert "max_registers(64)" in str(b.module())


@pytest.mark.parametrize("written", ["(23)", "(256)", "(0)", "", "(32, 32)", "(many)"])
def test_a_limit_out_of_range_is_refused(written):
    with pytest.raises(cubec.CompileError, match="from 24 to 255"):
        cubec.parse(f"kernel @k() cube_dim(32) max_registers{written} {{ }}")


def test_it_conflicts_with_reallocation():
    with pytest.raises(cubec.CompileError, match=r"registers_lower sets .* has max_registers\(64\)"):
        ptx("kernel @k() cube_dim(128) max_registers(64) { registers_lower 40 }")


def test_a_wgmma_must_fit_under_it():
    text = """kernel @k() cube_dim(128) max_registers(40) {
      %s: shared<f16, 4096> = alloc; %acc: local<f32, 32> = alloc
      %t: tile<f16, 64> = wgmma_tile %s[0], 0
      wgmma %acc, %t, %t, true
    }"""
    with pytest.raises(cubec.CompileError, match=r"(?s)needs 58 registers.* a larger max_registers"):
        ptx(text)
